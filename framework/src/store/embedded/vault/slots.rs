//! The vault's file: a slot for each record, which is overwritten in place and never copied.
//!
//! ```text
//! file   = header  header  redo area  slot*
//! header = crc32  u64 id  u32 slots  u32 removals
//! slot   = crc32  u32 number  name  u8 length  value
//! ```
//!
//! New slots go at the end, with one sync. A header counts them a little later, and is synced with
//! whatever comes next. So only a slot beyond that count can be torn, and any other bad one is damaged.
//!
//! A slot that changes is first synced to the redo area, which has only new values, and is wiped
//! as soon as they are in their places.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::store::StoreErrorKind::{Closed, Unavailable, Unusable};
use crate::store::embedded::engine::{File, Files, VAULT_PREFIX, io_error};
use crate::store::embedded::errors::damaged;
use crate::store::framing::{add_checksum, strip_checksum};
use crate::store::{StoreError, VaultChange, VaultName};

pub const FILE: &str = VAULT_PREFIX;
const DRAFT: &str = "vault.draft";
pub const SLOT: usize = 128;
const HEADER_BYTES: usize = 20;
/// Each header has a page of its own.
const DISK_PAGE: usize = 4096;
const REDO_START: u64 = 2 * DISK_PAGE as u64;
const REDO_SLOTS: usize = 512;
const SLOTS_START: u64 = REDO_START + (REDO_SLOTS * SLOT) as u64;
/// The file grows by zeros ahead of its slots, because a sync that extends it takes twice as long.
const MOST_GROWTH: u64 = 1024 * 1024;
/// How many slots one call reads.
pub const RUN: u32 = 2048;

/// A record with the number of its slot. One that was removed has zeros for a name, and no value.
pub struct Slot {
    pub number: u32,
    pub name: VaultName,
    pub value: Option<Vec<u8>>,
}

impl Slot {
    fn encode(&self) -> Vec<u8> {
        let value = self.value.as_deref().unwrap_or_default();
        let name = if value.is_empty() { [0; 16] } else { self.name };
        let padding = &[0; SLOT][25 + value.len()..];
        add_checksum(&[&self.number.to_le_bytes(), &name, &[value.len() as u8], value, padding])
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (number, rest) = strip_checksum(bytes)?.split_first_chunk()?;
        let (name, rest) = rest.split_first_chunk()?;
        let (&length, rest) = rest.split_first()?;
        let value = rest.get(..VaultChange::MOST_BYTES)?.get(..length.into())?;
        let value = (length > 0).then(|| value.to_vec());
        Some(Self { number: u32::from_le_bytes(*number), name: *name, value })
    }
}

/// What a header says. A later one is greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct VaultHeader {
    pub id: u64,
    pub slots: u32,
    /// Changes with each removal, which tells an index that has missed one.
    pub removals: u32,
}

impl VaultHeader {
    pub fn encode(self) -> Vec<u8> {
        add_checksum(&[
            &self.id.to_le_bytes(),
            &self.slots.to_le_bytes(),
            &self.removals.to_le_bytes(),
        ])
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (id, rest) = strip_checksum(bytes.get(..HEADER_BYTES)?)?.split_first_chunk()?;
        let (slots, removals) = rest.split_first_chunk()?;
        let [slots, removals] = [*slots, removals.try_into().ok()?].map(u32::from_le_bytes);
        Some(Self { id: u64::from_le_bytes(*id), slots, removals })
    }
}

/// Every call blocks.
pub struct Slots {
    file: Box<dyn File>,
    path: PathBuf,
    size: u64,
    pub header: VaultHeader,
    /// The header that may be torn, because the other is synced.
    spare_header: usize,
    is_header_unsynced: bool,
    /// Whether there are slots that no header counts.
    has_uncounted: bool,
    /// Set by the first failed write, after which what the disk holds is unknown.
    failure: Option<StoreError>,
}

fn offset(number: u32) -> u64 {
    SLOTS_START + u64::from(number) * SLOT as u64
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

impl Slots {
    /// Makes the file. It gets its name only once it is whole, so a short one is a damaged one.
    pub fn create(files: &dyn Files) -> Result<(), StoreError> {
        let id = getrandom::u64().map_err(|why| Unavailable.because(why))?;
        let mut page = VaultHeader { id, slots: 0, removals: 0 }.encode();
        page.resize(DISK_PAGE, 0);
        let mut bytes = page.repeat(2);
        bytes.resize(SLOTS_START as usize, 0);
        let make = || {
            let draft = files.open(DRAFT, true)?;
            draft.write_at(0, &bytes).and_then(|()| draft.sync())?;
            drop(draft);
            files.rename(DRAFT, FILE)
        };
        make().map_err(|error| io_error(&files.path(FILE), error))
    }

    /// Opens the file, finishes what a crash interrupted, and leaves all of it durable.
    pub fn open(files: &dyn Files) -> Result<Self, StoreError> {
        let path = files.path(FILE);
        let failed = |error| io_error(&path, error);
        let file = files.open(FILE, false).map_err(failed)?;
        // What a killed process left in the system's cache must not be shown or built upon.
        let size = file.sync().and_then(|()| files.sync()).and_then(|()| file.size());
        let size = size.map_err(failed)?;
        let mut start = vec![0; SLOTS_START as usize];
        file.read_at(0, &mut start).map_err(|error| read_error(&path, size, error))?;
        let headers =
            (0..2).filter_map(|at| Some((VaultHeader::decode(&start[at * DISK_PAGE..])?, at)));
        let (header, at) = headers.max().ok_or_else(|| damage(&path, 0))?;
        if size < offset(header.slots) {
            return Err(damage(&path, size));
        }
        let (spare_header, (is_header_unsynced, has_uncounted, failure)) = (1 - at, <_>::default());
        let mut slots = Self {
            file,
            path,
            size,
            header,
            spare_header,
            is_header_unsynced,
            has_uncounted,
            failure,
        };
        slots.write(|slots| slots.recover(&start[REDO_START as usize..]))?;
        Ok(slots)
    }

    fn recover(&mut self, redo: &[u8]) -> io::Result<()> {
        let (found, mut is_torn) = (self.header, false);
        let mut bytes = Vec::new();
        for at in (offset(found.slots)..self.size).step_by(MOST_GROWTH as usize) {
            bytes.resize((self.size - at).min(MOST_GROWTH) as usize, 0);
            self.file.read_at(at, &mut bytes)?;
            let whole = bytes.chunks_exact(SLOT).zip(self.header.slots..u32::MAX);
            let whole = whole.take_while(|(bytes, number)| {
                !is_torn && Slot::decode(bytes).is_some_and(|slot| slot.number == *number)
            });
            let count = whole.count();
            self.header.slots += count as u32;
            // Nobody was told of what follows a torn slot, and it must not turn up later.
            let rest = &mut bytes[count * SLOT..];
            is_torn |= !rest.is_empty();
            if !is_blank(rest) {
                rest.fill(0);
                self.file.write_at(at + (count * SLOT) as u64, rest)?;
                self.sync()?;
            }
        }
        let mut redone: Vec<_> = redo.chunks_exact(SLOT).filter_map(Slot::decode).collect();
        redone.retain(|slot| slot.number < self.header.slots);
        self.count_removals(&redone);
        if self.header != found || !is_blank(redo) {
            self.write_header()?;
            self.put_in_place(&redone, REDO_SLOTS)?;
            self.sync()?;
        }
        Ok(())
    }

    pub fn check(&self) -> Result<(), StoreError> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// The slots with these numbers, which must exist.
    pub fn read(&self, numbers: Range<u32>) -> Result<Vec<Slot>, StoreError> {
        let (start, mut bytes) = (offset(numbers.start), vec![0; numbers.len() * SLOT]);
        self.file
            .read_at(start, &mut bytes)
            .map_err(|error| read_error(&self.path, start, error))?;
        let decode = |(bytes, number)| {
            let slot = Slot::decode(bytes).filter(|slot| slot.number == number);
            slot.ok_or_else(|| damage(&self.path, offset(number)))
        };
        bytes.chunks_exact(SLOT).zip(numbers).map(decode).collect()
    }

    /// Whether so many new slots need more of the disk.
    pub fn must_grow_for(&self, count: usize) -> Result<bool, StoreError> {
        let end = u32::try_from(count).ok().and_then(|count| self.header.slots.checked_add(count));
        let full = || Unusable.because(format_args!("{} has no more slots", self.path.display()));
        Ok(offset(end.ok_or_else(full)?) > self.size)
    }

    /// Durably adds slots, whose numbers follow the last one's.
    pub fn append(&mut self, new: &[Slot]) -> Result<(), StoreError> {
        let (start, mut bytes) = (offset(self.header.slots), encode_all(new));
        let end = start + bytes.len() as u64;
        if end > self.size {
            self.size = (end + end.min(MOST_GROWTH)).next_multiple_of(DISK_PAGE as u64);
            bytes.resize((self.size - start) as usize, 0);
        }
        self.write(|slots| {
            slots.file.write_at(start, &bytes)?;
            slots.sync()?;
            slots.header.slots += new.len() as u32;
            slots.has_uncounted = true;
            Ok(())
        })
    }

    /// Writes a header that counts every slot, without waiting for the disk.
    pub fn count_slots(&mut self) -> Result<(), StoreError> {
        if self.has_uncounted { self.write(Self::write_header) } else { Ok(()) }
    }

    /// Durably writes over slots, whose old values are then nowhere in the file.
    pub fn overwrite(&mut self, changed: &[Slot]) -> Result<(), StoreError> {
        self.write(|slots| {
            changed.chunks(REDO_SLOTS).try_for_each(|part| {
                slots.count_removals(part);
                slots.write_header()?;
                slots.file.write_at(REDO_START, &encode_all(part))?;
                slots.sync()?;
                slots.put_in_place(part, part.len())
            })
        })
    }

    fn count_removals(&mut self, changed: &[Slot]) {
        let has_any = changed.iter().any(|slot| slot.value.is_none());
        self.header.removals = self.header.removals.wrapping_add(has_any.into());
    }

    /// The wiping needs no sync of its own: until the next one, redoing these changes nothing.
    fn put_in_place(&mut self, changed: &[Slot], redo_slots: usize) -> io::Result<()> {
        for run in changed.chunk_by(|one, next| one.number + 1 == next.number) {
            self.file.write_at(offset(run[0].number), &encode_all(run))?;
        }
        self.sync()?;
        self.file.write_at(REDO_START, &vec![0; redo_slots * SLOT])
    }

    /// Makes the header vouch for every slot.
    pub fn close(mut self) -> Result<(), StoreError> {
        self.count_slots()?;
        if self.is_header_unsynced { self.write(Self::sync) } else { Ok(()) }
    }

    fn write_header(&mut self) -> io::Result<()> {
        (self.is_header_unsynced, self.has_uncounted) = (true, false);
        self.file.write_at((self.spare_header * DISK_PAGE) as u64, &self.header.encode())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync()?;
        self.spare_header ^= usize::from(std::mem::take(&mut self.is_header_unsynced));
        Ok(())
    }

    fn write(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) -> Result<(), StoreError> {
        self.check()?;
        work(self).map_err(|error| {
            let path = self.path.display();
            let message =
                format_args!("the vault has stopped after a failed write: {path}: {error}");
            self.failure.insert(Closed.because(message)).clone()
        })
    }
}

fn encode_all(slots: &[Slot]) -> Vec<u8> {
    slots.iter().map(Slot::encode).collect::<Vec<_>>().concat()
}

fn damage(path: &Path, offset: u64) -> StoreError {
    damaged(format_args!(
        "{} is damaged or cut short at byte {offset}; move it away, and restore the keys with \
         `evenfold keys restore`",
        path.display()
    ))
}

fn read_error(path: &Path, offset: u64, error: io::Error) -> StoreError {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => damage(path, offset),
        _ => io_error(path, error),
    }
}
