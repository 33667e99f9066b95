//! Keeps pending commits for readers that hold rows from before the shards' present checkpoints.
//!
//! Such a reader could start again, but under steady writes it might never finish. A pin holds
//! nobody up: what it keeps is still dropped when the tail is full.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::tables::RunningTable;
use crate::domain::{Position, Slices};
use crate::journal::{Pace, TailReader};

/// How many readers have pinned each position.
#[derive(Default)]
pub(super) struct Pins(Mutex<BTreeMap<Position, usize>>);

pub(super) struct Pin<'a> {
    pins: &'a Pins,
    /// Rows that are read from now on have checkpoints at least this high.
    pub position: Position,
    _on_tail: Arc<TailReader>,
}

impl Pins {
    pub fn pin(&self, run: &RunningTable) -> Pin<'_> {
        let position = {
            let mut counts = self.0.lock();
            let position = run.processor.lowest(Slices::ALL);
            *counts.entry(position).or_default() += 1;
            position
        };
        Pin { pins: self, position, _on_tail: run.processor.node.tail.reader(position, Pace::Free) }
    }

    /// The position up to which no reader needs commits folded for it.
    pub fn unneeded(&self, run: &RunningTable) -> Position {
        let counts = self.0.lock();
        let confirmed = run.processor.lowest(Slices::ALL);
        counts.keys().next().map_or(confirmed, |pinned| confirmed.min(*pinned))
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        let mut counts = self.pins.0.lock();
        match counts.get_mut(&self.position) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&self.position)),
        }
    }
}
