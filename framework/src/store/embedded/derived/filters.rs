//! What the LSM tree's compactions ask about each entry.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

use lsm_tree::compaction::filter::Context;
use lsm_tree::compaction::{CompactionFilter, Factory, ItemAccessor, Verdict};

#[derive(Default)]
pub struct Filters {
    /// The prefixes of removed tables' rows, sorted. Files that hold nothing else are dropped at
    /// once, and compactions leave out the rest. A table's id is never used again.
    removed: RwLock<Vec<Vec<u8>>>,
    /// A merge of all files can take minutes, and only a filter's error can end it early.
    pub is_merging_all: AtomicBool,
    pub is_interrupted: Arc<AtomicBool>,
}

impl Filters {
    /// Says whether the prefix is new.
    pub fn remove_prefix(&self, prefix: &[u8]) -> bool {
        let Ok(mut sorted) = self.removed.write() else { return false };
        let place = sorted.binary_search_by(|known| known[..].cmp(prefix));
        place.map_err(|place| sorted.insert(place, prefix.to_vec())).is_err()
    }
}

impl Factory for Filters {
    fn name(&self) -> &str {
        "removed tables"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(RemovedTablesFilter {
            removed: self.removed.read().map(|sorted| sorted.clone()).unwrap_or_default(),
            is_interrupted: self.is_merging_all.load(Relaxed).then(|| self.is_interrupted.clone()),
        })
    }
}

struct RemovedTablesFilter {
    removed: Vec<Vec<u8>>,
    is_interrupted: Option<Arc<AtomicBool>>,
}

impl CompactionFilter for RemovedTablesFilter {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        if self.is_interrupted.as_ref().is_some_and(|flag| flag.load(Relaxed)) {
            return Err(io::Error::other("the store is closing").into());
        }
        let key = &item.key()[..];
        let below = &self.removed[..self.removed.partition_point(|prefix| &prefix[..] <= key)];
        let is_removed = below.last().is_some_and(|prefix| key.starts_with(prefix));
        Ok(if is_removed { Verdict::Destroy } else { Verdict::Keep })
    }
}
