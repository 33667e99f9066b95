//! A vault's records in a file of their own.
//!
//! ```text
//! evenfold keys 1 VAULT    the format, and the vault's id
//! NAME VALUE               a line for each record
//! end COUNT CHECK          the CRC-32 of the id and of each name and value
//! ```
//!
//! Ids, names, values and the check are hexadecimal. Everything here blocks.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use crc32fast::Hasher;
use tempfile::NamedTempFile;

use crate::store::{StoreError, StoreErrorKind, VaultChange, VaultName};

const FORMAT: &str = "1";
const LONGEST_LINE: u64 = 1024;

pub(super) type VaultRecords = Vec<(VaultName, Vec<u8>)>;

fn failed(doing: &str, path: &Path, error: io::Error) -> StoreError {
    let kind = match error.kind() {
        ErrorKind::NotFound | ErrorKind::AlreadyExists => StoreErrorKind::Unusable,
        ErrorKind::PermissionDenied | ErrorKind::IsADirectory => StoreErrorKind::Unusable,
        _ => StoreErrorKind::Unavailable,
    };
    kind.because(format_args!("cannot {doing} {}: {error}", path.display()))
}

/// The file gets its name only when it is whole, and only its owner can ever read it.
pub(super) struct KeysWriter {
    path: PathBuf,
    draft: BufWriter<NamedTempFile>,
    count: u64,
    check: Hasher,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl KeysWriter {
    pub fn create(path: &Path, vault: &[u8]) -> Result<Self, StoreError> {
        let create = || {
            if path.try_exists()? {
                return Err(io::Error::new(ErrorKind::AlreadyExists, "it exists; name a new file"));
            }
            let draft = NamedTempFile::with_prefix_in(".evenfold-draft-", folder_of(path))?;
            let (mut draft, mut check) = (BufWriter::new(draft), Hasher::new());
            writeln!(draft, "evenfold keys {FORMAT} {}", hex::encode(vault))?;
            check.update(vault);
            Ok(Self { path: path.to_owned(), draft, count: 0, check })
        };
        create().map_err(|error| failed("write", path, error))
    }

    pub fn write(mut self, records: VaultRecords) -> Result<Self, StoreError> {
        for (name, value) in records {
            writeln!(self.draft, "{} {}", hex::encode(name), hex::encode(&value))
                .map_err(|error| failed("write", &self.path, error))?;
            self.check.update(&name);
            self.check.update(&value);
            self.count += 1;
        }
        Ok(self)
    }

    /// Gives the count of records.
    pub fn finish(self) -> Result<u64, StoreError> {
        let Self { path, mut draft, count, check } = self;
        let finish = || {
            writeln!(draft, "end {count} {:08x}", check.finalize())?;
            let draft = draft.into_inner()?;
            draft.as_file().sync_all()?;
            draft.persist_noclobber(&path)?;
            if cfg!(unix) { File::open(folder_of(&path))?.sync_all() } else { Ok(()) }
        };
        finish().map(|()| count).map_err(|error| failed("write", &path, error))
    }
}

/// A file that has been read to its end, and found whole.
pub(crate) struct KeysFile {
    pub vault: Vec<u8>,
    /// A name may be there twice, if its record changed while the vault was listed.
    pub(super) records: VaultRecords,
}

impl KeysFile {
    /// A fault in the file is [`StoreErrorKind::Damaged`]. No message quotes the file.
    pub fn read(path: &Path) -> Result<Self, StoreError> {
        let input = File::open(path).map_err(|error| failed("read", path, error))?;
        let mut lines = KeysFileLines { path, input: BufReader::new(input), number: 0 };
        let header = lines.next()?.unwrap_or_default();
        let vault = match words(&header)[..] {
            ["evenfold", "keys", FORMAT, vault] => hex::decode(vault).ok(),
            ["evenfold", "keys", format, ..] if format != FORMAT => {
                return Err(lines.bad("its format needs a newer Evenfold"));
            }
            _ => None,
        };
        let vault = vault.ok_or_else(|| lines.bad("`evenfold keys backup` did not write this"))?;

        let (mut records, mut check) = (VaultRecords::new(), Hasher::new());
        check.update(&vault);
        let promised = loop {
            let line = lines.next()?;
            let line = line.ok_or_else(|| lines.bad("it is cut short here: no `end` follows"))?;
            let record = match words(&line)[..] {
                ["end", count, sum] => break (count.parse(), u32::from_str_radix(sum, 16)),
                [name, value] => record(name, value),
                _ => None,
            };
            let (name, value) = record.ok_or_else(|| lines.bad("it is cut short or damaged"))?;
            check.update(&name);
            check.update(&value);
            records.push((name, value));
        };
        if promised != (Ok(records.len()), Ok(check.finalize())) {
            return Err(lines.bad("the count or the check differs, so the file has been altered"));
        }
        match lines.next()? {
            Some(_) => Err(lines.bad("it comes after the `end`")),
            None => Ok(Self { vault, records }),
        }
    }
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

fn record(name: &str, value: &str) -> Option<(VaultName, Vec<u8>)> {
    let value = hex::decode(value).ok().filter(|it| it.len() <= VaultChange::MOST_BYTES)?;
    Some((hex::decode(name).ok()?.try_into().ok()?, value))
}

struct KeysFileLines<'a> {
    path: &'a Path,
    input: BufReader<File>,
    number: u64,
}

impl KeysFileLines<'_> {
    /// The next line that is not blank.
    fn next(&mut self) -> Result<Option<String>, StoreError> {
        loop {
            let mut bytes = Vec::new();
            let read = (&mut self.input).take(LONGEST_LINE).read_until(b'\n', &mut bytes);
            if read.map_err(|error| failed("read", self.path, error))? == 0 {
                return Ok(None);
            }
            self.number += 1;
            let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
            let text = text.ok_or_else(|| self.bad("it is not text in ASCII or UTF-8"))?;
            let text = text.trim_start_matches('\u{feff}').trim();
            if text.contains('\r') {
                return Err(self.bad("each line must end in LF or CRLF"));
            }
            if !text.is_empty() {
                return Ok(Some(text.to_owned()));
            }
        }
    }

    fn bad(&self, reason: impl Display) -> StoreError {
        let (path, number) = (self.path.display(), self.number.max(1));
        StoreErrorKind::Damaged.because(format_args!("{path}, line {number}: {reason}"))
    }
}
