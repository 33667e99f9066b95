//! The events that a shard holds in memory. Its checkpoint stays before the first of them.

use std::collections::BTreeMap;

use super::event::HandlerEvent;
use crate::domain::Position;

/// A shard reads no further while it holds this many events, or bytes of them.
const MOST_EVENTS: usize = 65_536;
const MOST_BYTES: usize = 64 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Window {
    events_at: BTreeMap<Position, usize>,
    events: usize,
    bytes: usize,
}

impl Window {
    pub fn has_room(&self) -> bool {
        self.events < MOST_EVENTS && self.bytes < MOST_BYTES
    }

    pub fn first(&self) -> Option<Position> {
        self.events_at.keys().next().copied()
    }

    pub fn add(&mut self, event: &HandlerEvent) {
        *self.events_at.entry(event.entry.position()).or_default() += 1;
        self.events += 1;
        self.bytes += event.size();
    }

    pub fn remove(&mut self, event: &HandlerEvent) {
        let position = event.entry.position();
        match self.events_at.get_mut(&position) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.events_at.remove(&position)),
        }
        self.events -= 1;
        self.bytes -= event.size();
    }
}
