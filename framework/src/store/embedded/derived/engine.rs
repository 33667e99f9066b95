//! What the derived database asks of the engine that takes its batches.

use std::ops::Range;
use std::sync::Arc;

use super::bytes::Bytes;
use crate::domain::successor;
use crate::store::error::StoreError;

/// A key with its new value, or with `None` to remove it.
pub type KeyChange = (Bytes, Option<Bytes>);
pub type Pairs<'a> = Box<dyn Iterator<Item = Result<(Bytes, Bytes), StoreError>> + 'a>;
pub type OpenEngine<'a> = &'a dyn Fn() -> Result<Box<dyn Engine>, StoreError>;
/// Every key is below this one.
pub const TOP: &[u8] = &[u8::MAX];

/// Where the batches go. Every call but [`version`](Self::version) may block.
pub trait Engine: Send + Sync {
    /// What it holds now.
    fn version(&self) -> Arc<dyn EngineVersion>;

    /// Applies changes, which are in the order of their keys, atomically and durably. If that
    /// disturbs earlier versions, it waits for their readers only until it `is_urgent`.
    fn write(&self, changes: &[KeyChange], is_urgent: &dyn Fn() -> bool) -> Result<(), StoreError>;

    /// Its compaction, if it has any. That also drops the rows of removed tables.
    fn compaction(&self) -> Option<&dyn Compaction> {
        None
    }

    fn close(&self);
}

pub trait Compaction {
    /// Does one step, and says whether there was one to do.
    fn step(&self) -> Result<bool, StoreError>;

    /// Merges all files, which leaves out all that was removed. It says whether it got to the end.
    fn merge_all(&self) -> Result<bool, StoreError>;

    /// Has [`merge_all`](Self::merge_all) give up, now and from now on.
    fn interrupt(&self);

    /// How many values and removals its files hold.
    fn entries(&self) -> u64;

    /// How many batches have not been merged yet. A read may have to look into each.
    fn unmerged(&self) -> usize;

    /// The bytes of the engine's files.
    fn size(&self) -> u64;
}

/// What an engine held at one time. Every call may block.
pub trait EngineVersion: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StoreError>;

    /// The entries of a range. It may leave out those whose keys are `hidden` by a memtable.
    fn range<'a>(
        &'a self,
        range: Range<Vec<u8>>,
        descending: bool,
        hidden: &'a dyn Fn(&[u8]) -> bool,
    ) -> Pairs<'a>;
}

/// The range of the keys that start with `prefix`.
pub fn starting_with(prefix: &[u8]) -> Range<Vec<u8>> {
    prefix.to_vec()..successor(prefix).unwrap_or_else(|| TOP.to_vec())
}
