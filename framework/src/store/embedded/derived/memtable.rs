//! The writes that no flush has taken yet.

use super::bytes::Bytes;

/// What an entry costs in memory, beside its key and value.
pub const ENTRY_OVERHEAD: usize = 96;
/// Changes by key. Clones share their memory.
pub type Memtable = imbl::OrdMap<Bytes, Option<Bytes>>;

#[derive(Default)]
pub struct Memtables {
    pub newer: Memtable,
    /// The last batch, which the engine may not have yet.
    pub older: Memtable,
    pub is_closed: bool,
}

/// Writes that become visible, and durable, together.
pub struct WriteBatch<'a> {
    pub(super) memtable: &'a mut Memtable,
    pub(super) growth: isize,
}

impl WriteBatch<'_> {
    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.set(key, Some(value.into()));
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.set(key, None);
    }

    fn set(&mut self, key: &[u8], value: Option<Bytes>) {
        let size = |value: &Option<Bytes>| value.as_ref().map_or(0, |value| value.len() as isize);
        self.growth += size(&value);
        match self.memtable.insert(key.into(), value) {
            Some(old) => self.growth -= size(&old),
            None => self.growth += (key.len() + ENTRY_OVERHEAD) as isize,
        }
    }
}
