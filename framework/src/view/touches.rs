//! The rows that one commit touches.

use std::ops::Range;

use crate::domain::{Invalid, Key, limits};

/// Pairs of an item's index in a commit and a row's encoded key. Every shard and overlay finds
/// them for every commit, so the keys share one buffer, which is used again.
#[derive(Default)]
pub(crate) struct Touches {
    keys: Vec<u8>,
    pairs: Vec<(usize, Range<usize>)>,
}

impl Touches {
    pub fn clear(&mut self) {
        self.keys.clear();
        self.pairs.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.pairs.iter().map(|(index, key)| (*index, &self.keys[key.clone()]))
    }

    pub fn push(&mut self, index: usize, key: &impl Key) {
        let start = self.keys.len();
        key.encode(&mut self.keys);
        self.pairs.push((index, start..self.keys.len()));
    }

    /// Keeps each row of the last item once, and checks them against the limits.
    pub(super) fn finish_item(&mut self, index: usize) -> Result<(), Invalid> {
        let first = self.pairs.partition_point(|pair| pair.0 < index);
        if self.pairs.len() - first > 1 {
            let mut added = self.pairs.split_off(first);
            added.sort_unstable_by_key(|(_, key)| &self.keys[key.clone()]);
            added.dedup_by_key(|(_, key)| &self.keys[key.clone()]);
            self.pairs.append(&mut added);
        }
        let added = &self.pairs[first..];
        limits::check("the count of rows for one event", added.len(), limits::ROWS_PER_EVENT)?;
        added.iter().try_for_each(|(_, key)| limits::check("a row's key", key.len(), limits::KEY))
    }
}
