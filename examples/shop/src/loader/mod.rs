//! Reads sales from CSV files, as people save them.
//!
//! A file is in UTF-8, UTF-16 or Windows-1252, with commas, semicolons or tabs. Its header may
//! follow a title, and names these columns in any order and case, among any others: `InvoiceNo`,
//! `StockCode`, `Description`, `Quantity`, `UnitPrice`, `CustomerID` and `Country`.

mod cells;
mod error;
mod number;
mod table;
mod text;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use error::LoadError;

pub(crate) use cells::{description, name};
pub(crate) use number::Notation;

use crate::sale::Row;
use error::Problem;
use table::{Column, Table};

/// The size of the largest file, which has some three million rows. A file is read whole.
pub const MAX_FILE_BYTES: u64 = 256 * 1024 * 1024;

/// The files to read: each given file, and each given folder's `.csv` and `.tsv` files by name.
pub fn files(paths: &[impl AsRef<Path>]) -> Result<Vec<PathBuf>, LoadError> {
    let mut files = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        files.extend(files_at(path).map_err(|problem| problem.in_file(path))?);
    }
    Ok(files)
}

/// All the rows of a file, or the first thing that is wrong with it.
///
/// The rows' keys do not depend on the file's folder, its extension or the way it was saved.
pub fn read(file: &Path) -> Result<Vec<Row>, LoadError> {
    rows_of(file).map_err(|problem| problem.in_file(file))
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        // macOS and Excel keep notes about a file beside it, under such names.
        !name.starts_with(['.', '~']) && (name.ends_with(".csv") || name.ends_with(".tsv"))
    });
    files.sort();
    if files.is_empty() {
        return Err(Problem::new("this folder has no .csv or .tsv files"));
    }
    Ok(files)
}

fn rows_of(file: &Path) -> Result<Vec<Row>, Problem> {
    let table = Table::find(&text::decode(&bytes_of(file)?)?)?;
    let notation = Notation::shown_by(table.column(Column::UnitPrice));
    let name = file.file_stem().unwrap_or_default().to_string_lossy();
    let rows = table.records().zip(1..);
    rows.map(|(record, number)| Ok(Row::new(&name, number, cells::sale(&record?, notation)?)))
        .collect()
}

fn bytes_of(file: &Path) -> Result<Vec<u8>, Problem> {
    let (file, mut bytes) = (File::open(file)?, Vec::new());
    // A pipe shows its size only by being read.
    if file.metadata()?.len() > MAX_FILE_BYTES
        || file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES
    {
        return Err(Problem::new(format!("it is over {} MiB; split it", MAX_FILE_BYTES >> 20)));
    }
    Ok(bytes)
}
