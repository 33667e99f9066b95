//! Records by name: the slots, their index, and in memory the names that it does not have yet.

use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::index::{self, SlotEntry, SlotIndex};
use super::slots::{self, RUN, SLOT, Slot, Slots, VaultHeader};
use crate::store::StoreErrorKind::{Damaged, Unavailable, Unusable};
use crate::store::embedded::engine::{Files, Volume, io_error};
use crate::store::{StoreError, Swap, VaultChange, VaultName, VaultPage};

/// They take 6 MB.
const MOST_UNINDEXED: usize = 131_072;
/// A new index is given so many entries at a time, which take 8 MB.
const REBUILD_STEP: usize = 1024 * 1024;
/// New records are refused below this, as commits are. Erasing needs no room.
const LEAST_ROOM: u64 = 64 * 1024 * 1024;

/// Every call blocks.
pub struct RecordFile {
    volume: Arc<dyn Volume>,
    files: Arc<dyn Files>,
    pub slots: Slots,
    index: Option<SlotIndex>,
    /// The records in the slots that the index does not cover.
    unindexed: HashMap<VaultName, u32>,
    /// What the last read did not find, which the next swap is likely to add.
    absent: HashSet<VaultName>,
}

impl RecordFile {
    /// Gives `None` if there is no vault, and it is not to `create` one.
    pub fn open(
        volume: &Arc<dyn Volume>,
        files: &Arc<dyn Files>,
        create: bool,
    ) -> Result<Option<Self>, StoreError> {
        let names = files.list().map_err(|error| io_error(&files.path(""), error))?;
        let exists = |file| names.iter().any(|name| name == file);
        match (exists(slots::FILE), create) {
            (false, false) => return Ok(None),
            (false, true) => Slots::create(&**files)?,
            (true, _) => {}
        }
        let (volume, files, slots) = (volume.clone(), files.clone(), Slots::open(&**files)?);
        let (index, unindexed, absent) = Default::default();
        let mut records = Self { volume, files, slots, index, unindexed, absent };
        let header = records.slots.header;
        if exists(index::FILE) {
            let fits = |&SlotIndex { covers, .. }: &SlotIndex| {
                (covers.id, covers.removals) == (header.id, header.removals)
                    && covers.slots <= header.slots
            };
            records.index = unless_damaged(SlotIndex::open(&*records.files))?.filter(fits);
        }
        let rest = records.indexed()..header.slots;
        if rest.len() > 2 * MOST_UNINDEXED || (exists(index::FILE) && records.index.is_none()) {
            records.rebuild_index()?;
        } else {
            scan(&records.slots, rest, |slot| {
                _ = records.unindexed.insert(slot.name, slot.number)
            })?;
        }
        Ok(Some(records))
    }

    pub fn get(&mut self, names: &[VaultName]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        self.slots.check()?;
        let values = names.iter().map(|name| Ok(self.find(name)?.and_then(|slot| slot.value)));
        let values: Vec<_> = values.collect::<Result<_, StoreError>>()?;
        let absent = names.iter().zip(&values).filter(|(_, value)| value.is_none());
        self.absent = absent.map(|(name, _)| *name).collect();
        Ok(values)
    }

    /// A page is named by its first slot. Records never move, so each is listed once.
    pub fn list(&self, page: Option<&[u8]>) -> Result<VaultPage, StoreError> {
        self.slots.check()?;
        let first = page.map_or(Ok([0; 4]), <[u8; 4]>::try_from);
        let first = first.map_err(|_| Unusable.because("this vault has named no such page"))?;
        let count = self.slots.header.slots;
        let first = u32::from_be_bytes(first).min(count);
        let (end, mut records) = (first.saturating_add(RUN).min(count), Vec::new());
        scan(&self.slots, first..end, |slot| records.extend(slot.value.map(|it| (slot.name, it))))?;
        Ok(VaultPage::new(records, (end < count).then(|| end.to_be_bytes().into())))
    }

    pub fn swap(&mut self, changes: Vec<VaultChange>) -> Result<Vec<Swap>, StoreError> {
        self.slots.check()?;
        let (mut swaps, mut added, mut changed) = (Vec::new(), Vec::new(), Vec::new());
        let absent = std::mem::take(&mut self.absent);
        for VaultChange { name, seen, new: value } in changes {
            let found = if absent.contains(&name) { None } else { self.find(&name)? };
            let is_as_seen = found.as_ref().and_then(|slot| slot.value.as_ref()) == seen.as_ref();
            swaps.push(if is_as_seen { Swap::Done } else { Swap::Stale });
            match found {
                _ if !is_as_seen || value == seen => {}
                Some(Slot { number, .. }) => changed.push(Slot { number, name, value }),
                None => {
                    let number = self.slots.header.slots.saturating_add(added.len() as u32);
                    added.push(Slot { number, name, value });
                }
            }
        }
        if !changed.is_empty() {
            self.overwrite(changed)?;
        }
        added.chunks(MOST_UNINDEXED).try_for_each(|part| self.add(part))?;
        Ok(swaps)
    }

    pub fn close(mut self) -> Result<(), StoreError> {
        self.slots.check()?;
        // With everything indexed, a slot that is damaged later costs only its own record.
        let indexed = if self.unindexed.is_empty() { Ok(()) } else { self.update_index() };
        self.slots.close().and(indexed)
    }

    fn find(&mut self, name: &VaultName) -> Result<Option<Slot>, StoreError> {
        let numbers = match self.unindexed.get(name) {
            Some(&number) => vec![number],
            None => self.in_index(name)?,
        };
        for number in numbers.into_iter().filter(|&number| number < self.slots.header.slots) {
            let slot = self.slots.read(number..number + 1)?.pop();
            if let Some(slot) = slot.filter(|slot| slot.name == *name && slot.value.is_some()) {
                return Ok(Some(slot));
            }
        }
        Ok(None)
    }

    fn in_index(&mut self, name: &VaultName) -> Result<Vec<u32>, StoreError> {
        let Some(index) = &self.index else { return Ok(Vec::new()) };
        let hash = hash(self.slots.header, name);
        match unless_damaged(index.find(hash))? {
            Some(numbers) => Ok(numbers),
            None => self.rebuild_index()?.find(hash),
        }
    }

    fn add(&mut self, added: &[Slot]) -> Result<(), StoreError> {
        let most = (self.files.segment_size() / SLOT).min(MOST_UNINDEXED);
        if (self.slots.header.slots - self.indexed()) as usize >= most.max(1) {
            self.update_index()?;
        }
        if self.slots.must_grow_for(added.len())? {
            self.find_room((added.len() * SLOT) as u64)?;
        }
        self.slots.append(added)?;
        self.unindexed.extend(added.iter().map(|slot| (slot.name, slot.number)));
        Ok(())
    }

    fn overwrite(&mut self, mut changed: Vec<Slot>) -> Result<(), StoreError> {
        changed.sort_unstable_by_key(|slot| slot.number);
        self.slots.overwrite(&changed)?;
        let (header, mut removed) = (self.slots.header, Vec::new());
        for slot in changed.iter().filter(|slot| slot.value.is_none()) {
            self.unindexed.remove(&slot.name);
            removed.push(SlotEntry { hash: hash(header, &slot.name), slot: slot.number });
        }
        if let Some(index) = self.index.as_mut().filter(|_| !removed.is_empty())
            && unless_damaged(index.remove(removed, header.removals))?.is_none()
        {
            self.rebuild_index()?;
        }
        Ok(())
    }

    fn indexed(&self) -> u32 {
        self.index.as_ref().map_or(0, |index| index.covers.slots)
    }

    fn update_index(&mut self) -> Result<(), StoreError> {
        let header = self.slots.header;
        self.find_room(index::size_for(header.slots))?;
        let index = match &mut self.index {
            Some(index) => index,
            None => self.index.insert(SlotIndex::create(&*self.files, header)?),
        };
        let entry = |(name, &slot)| SlotEntry { hash: hash(header, name), slot };
        let entries = self.unindexed.iter().map(entry).collect();
        if unless_damaged(index.add(&*self.files, entries, header))?.is_none() {
            self.rebuild_index()?;
        }
        self.unindexed.clear();
        Ok(())
    }

    /// Until it succeeds, the old index stays in use, and so no record goes missing.
    fn rebuild_index(&mut self) -> Result<&SlotIndex, StoreError> {
        tracing::warn!("making the vault's index again, which is missing, damaged or out of date");
        let header = self.slots.header;
        let mut index = SlotIndex::create(&*self.files, header)?;
        for first in (0..header.slots).step_by(REBUILD_STEP) {
            let end = first.saturating_add(REBUILD_STEP as u32).min(header.slots);
            let mut entries = Vec::new();
            scan(&self.slots, first..end, |slot| {
                entries.push(SlotEntry { hash: hash(header, &slot.name), slot: slot.number });
            })?;
            index.add(&*self.files, entries, VaultHeader { slots: end, ..header })?;
        }
        self.unindexed.clear();
        Ok(self.index.insert(index))
    }

    fn find_room(&self, size: u64) -> Result<(), StoreError> {
        match self.volume.room() >= LEAST_ROOM + size {
            true => Ok(()),
            false => Err(Unavailable.because("the disk is full, so the vault takes no new keys")),
        }
    }
}

/// Visits the slots among these that hold a record.
fn scan(slots: &Slots, numbers: Range<u32>, mut visit: impl FnMut(Slot)) -> Result<(), StoreError> {
    for first in numbers.clone().step_by(RUN as usize) {
        let run = slots.read(first..first.saturating_add(RUN).min(numbers.end))?;
        run.into_iter().filter(|slot| slot.value.is_some()).for_each(&mut visit);
    }
    Ok(())
}

/// It has the vault's random id as its seed, so that nobody can choose names that fill a bucket.
fn hash(header: VaultHeader, name: &VaultName) -> u32 {
    xxh3_64_with_seed(name, header.id) as u32
}

fn unless_damaged<T>(result: Result<T, StoreError>) -> Result<Option<T>, StoreError> {
    match result {
        Err(error) if error.kind() == Damaged => Ok(None),
        result => result.map(Some),
    }
}
