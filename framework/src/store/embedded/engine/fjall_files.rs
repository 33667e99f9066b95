//! Checks a fjall database before fjall opens it, because its recovery destroys evidence.
//!
//! fjall cuts a journal off at the first entry that it cannot parse, deletes a keyspace that has
//! lost its `current` file, and deletes the tables that an unchecked version file does not name.
//! Yet it refuses for good a last entry that a power cut has torn in the middle.
//!
//! ```text
//! write = 1  u32 items (1)  u64 number  item  3  u64 xxh3 of the item  "FJL" 3
//! item  = 2  u8 kind  u8 compression  u64 keyspace  u16 key length  u32 value length
//!         u32 stored length  key  stored value
//! ```
//!
//! The two lengths differ if the value is compressed, as in format 1 under a host with `fjall/lz4`.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::Database;
use super::disk::{SYNCED, has_intact_version, io_error, open_file, refusal};
use crate::store::StoreError;
use crate::store::embedded::errors::damaged;
use crate::store::framing::{add_checksum, strip_checksum};

const START_MARKER_BYTES: usize = 13;
const ITEM_HEADER: usize = 21;
const END_MARKER_BYTES: usize = 13;
/// Far above the seam's limit, and low enough that a damaged length costs nothing.
const LONGEST_VALUE: usize = 1024 * 1024;
/// fjall syncs a journal, and begins the next, only past this length.
const FULL_JOURNAL: u64 = 64_000_000;
/// The folders of fjall's own keyspace, and of ours.
const KEYSPACES: [&str; 2] = ["keyspaces/0", "keyspaces/1"];

/// Says that, if `journal` is still the newest, it holds a write with at least this number.
#[derive(Clone, Copy)]
pub struct WritePlace {
    pub journal: u64,
    pub number: u64,
}

impl WritePlace {
    pub fn encode(self) -> Vec<u8> {
        add_checksum(&[&self.journal.to_le_bytes(), &self.number.to_le_bytes()])
    }

    fn decode(framed: &[u8]) -> Option<Self> {
        let (journal, number) = strip_checksum(framed)?.split_first_chunk()?;
        let number = u64::from_le_bytes(*number.first_chunk()?);
        Some(Self { journal: u64::from_le_bytes(*journal), number })
    }
}

/// Makes a database safe for fjall to open, and gives the place of its last write. One that is
/// damaged is refused, and not changed.
pub fn prepare(path: &Path, database: Database) -> Result<Option<WritePlace>, StoreError> {
    let failed = |error| io_error(path, error);
    let lost = |name: &str| damaged(format_args!("{} has lost its `{name}`", path.display()));
    let synced = WritePlace::decode(&fs::read(path.join(SYNCED)).unwrap_or_default());
    let mut journals = journals(path).map_err(failed)?;
    let least = synced.map_or(0, |synced| synced.journal);
    let newest = journals.pop().filter(|&newest| newest >= least);
    let newest = newest.ok_or_else(|| lost(&format!("{least}.jnl")))?;
    if let Some(name) = ["version", "lock"].into_iter().find(|name| !path.join(name).exists()) {
        return Err(lost(name));
    }
    for keyspace in KEYSPACES.map(|keyspace| path.join(keyspace)) {
        if !has_intact_version(&keyspace).map_err(failed)? {
            let what = format_args!("{} has a lost or damaged list of tables", keyspace.display());
            return Err(damaged(what));
        }
    }

    if let Some(stray) = stray_folder(path).map_err(failed)? {
        return Err(damaged(format_args!("{} is not of this database", stray.display())));
    }

    for file in journals.into_iter().map(|journal| journal_path(path, journal)) {
        let (length, _) = intact_writes(&file).map_err(failed)?;
        if length < FULL_JOURNAL || !is_blank_from(&file, length).map_err(failed)? {
            return Err(refusal(&file, length, database));
        }
    }
    let file = journal_path(path, newest);
    let (length, last) = intact_writes(&file).map_err(failed)?;
    if synced.is_some_and(|synced| synced.journal == newest && last < Some(synced.number)) {
        return Err(refusal(&file, length, database));
    }
    open_file(&file, false).and_then(|file| file.set_len(length)).map_err(failed)?;
    Ok(last.map(|number| WritePlace { journal: newest, number }))
}

/// The numbers of the journals, in order.
pub fn journals(path: &Path) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name();
        let number = name.to_str().and_then(|name| name.strip_suffix(".jnl"));
        numbers.extend(number.and_then(|number| number.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// Whether `journal` is no longer the newest.
pub fn has_moved_on(path: &Path, journal: u64) -> bool {
    journal_path(path, journal + 1).exists() || !journal_path(path, journal).exists()
}

fn journal_path(path: &Path, journal: u64) -> PathBuf {
    path.join(format!("{journal}.jnl"))
}

/// A folder on which recovery would panic twice over, which ends the process.
fn stray_folder(path: &Path) -> io::Result<Option<PathBuf>> {
    let known = KEYSPACES.map(|keyspace| path.join(keyspace));
    let tables = known.iter().map(|keyspace| keyspace.join("tables"));
    for parent in tables.chain([path.join("keyspaces")]).filter(|parent| parent.exists()) {
        for entry in fs::read_dir(parent)? {
            let entry = entry?;
            if !entry.file_type()?.is_file() && !known.contains(&entry.path()) {
                return Ok(Some(entry.path()));
            }
        }
    }
    Ok(None)
}

/// The length of the intact writes that a journal starts with, and the last one's number.
fn intact_writes(file: &Path) -> io::Result<(u64, Option<u64>)> {
    let mut journal = BufReader::with_capacity(1 << 16, File::open(file)?);
    let (mut before, mut intact) = ((0, None), (0, None));
    let mut bytes = Vec::new();
    while let Some(number) = next_write(&mut journal, &mut bytes)? {
        // No checksum covers the numbers, so either of two that are out of order may be wrong.
        if Some(number) <= intact.1 {
            return Ok(before);
        }
        (before, intact) = (intact, (intact.0 + bytes.len() as u64, Some(number)));
    }
    Ok(intact)
}

/// Reads a write into `bytes`, and gives its number if it is intact.
fn next_write(journal: &mut impl Read, bytes: &mut Vec<u8>) -> io::Result<Option<u64>> {
    bytes.clear();
    journal.take((START_MARKER_BYTES + ITEM_HEADER) as u64).read_to_end(bytes)?;
    let Some((number, body)) = header(bytes) else { return Ok(None) };
    journal.take((body + END_MARKER_BYTES) as u64).read_to_end(bytes)?;
    let is_intact = bytes[START_MARKER_BYTES..].split_at_checked(ITEM_HEADER + body).is_some_and(
        |(item, end)| end == [&[3], &xxh3_64(item).to_le_bytes()[..], b"FJL\x03"].concat(),
    );
    Ok(is_intact.then_some(number))
}

/// A write's number, and the length of its key and stored value.
fn header(bytes: &[u8]) -> Option<(u64, usize)> {
    let (number, item) = bytes.strip_prefix(&[1, 1, 0, 0, 0])?.split_first_chunk()?;
    let (key, lengths) = item.get(11..)?.split_first_chunk()?;
    let value = u32::from_le_bytes(*lengths.get(4..)?.first_chunk()?) as usize;
    let body = usize::from(u16::from_le_bytes(*key)) + value;
    (value <= LONGEST_VALUE).then_some((u64::from_le_bytes(*number), body))
}

fn is_blank_from(file: &Path, offset: u64) -> io::Result<bool> {
    let (mut file, mut rest) = (File::open(file)?, Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    file.read_to_end(&mut rest)?;
    Ok(rest.iter().all(|&byte| byte == 0))
}
