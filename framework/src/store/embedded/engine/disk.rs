//! Calls to the file system that survive a loss of power, and the errors for their failures.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use super::Database;
use crate::store::StoreError;
use crate::store::StoreErrorKind::{Damaged, Locked, Unavailable, Unusable};
use crate::store::embedded::errors::REMEDY;

/// In a database's folder, says how far its engine has synced. It is written without waiting.
pub const SYNCED: &str = "synced";
/// Ends the names of segment files, which are synced before they get them.
pub const SEGMENT_SUFFIX: &str = ".segment";

/// Tries again for a short while, because a store that has just been dropped closes behind.
pub fn patiently<T, E>(
    attempt: impl Fn() -> Result<T, E>,
    is_held: impl Fn(&E) -> bool,
) -> Result<T, E> {
    let deadline = Instant::now() + Duration::from_secs(3);
    loop {
        match attempt() {
            Err(error) if is_held(&error) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}

pub fn io_error(path: &Path, error: io::Error) -> StoreError {
    use io::ErrorKind::{NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    let lasting = matches!(error.kind(), NotADirectory | PermissionDenied | ReadOnlyFilesystem);
    let kind = if lasting { Unusable } else { Unavailable };
    kind.because(format_args!("{}: {error}", path.display()))
}

pub fn in_use(path: &Path) -> StoreError {
    Locked.because(format_args!("{} is in use", path.display()))
}

pub fn damage_in(file: &Path, offset: u64) -> String {
    format!("{} is damaged at byte {offset}", file.display())
}

/// The error for damage that was found before the engine saw the file.
pub fn refusal(file: &Path, offset: u64, database: Database) -> StoreError {
    let place = damage_in(file, offset);
    match database {
        Database::Log => Damaged.because(format_args!("{place}, and was left as it is; {REMEDY}")),
        Database::Derived => Damaged.because(place),
    }
}

/// Writes over the start of a file, for callers to whom a failure does no harm.
pub fn overwrite(mut file: &File, bytes: &[u8]) {
    let _ = file.rewind().and_then(|()| file.write_all(bytes));
}

pub fn open_file(path: &Path, create: bool) -> io::Result<File> {
    File::options().read(true).write(true).create(create).truncate(false).open(path)
}

/// Makes a folder and its missing parents, so that they survive a loss of power.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

pub fn sync_tree(path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => sync_tree(&entry.path())?,
            false if entry.file_name().to_string_lossy().ends_with(SEGMENT_SUFFIX) => {}
            false => open_file(&entry.path(), false)?.sync_all()?,
        }
    }
    sync_folder(path)
}

/// Only Unix can sync a folder.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}

pub fn remove_tree(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_dir_all(path))
}

pub fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Whether an LSM tree's list of tables is there and intact. `current` holds the number of that
/// file, and its hash.
pub fn has_intact_version(tree: &Path) -> io::Result<bool> {
    let read = |name: &str| match fs::read(tree.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read,
    };
    let current = read("current")?;
    let Some((number, hash)) = current.split_first_chunk() else { return Ok(false) };
    let version = read(&format!("v{}", u64::from_le_bytes(*number)))?;
    Ok(hash.starts_with(&xxhash_rust::xxh3::xxh3_128(&version).to_le_bytes()))
}
