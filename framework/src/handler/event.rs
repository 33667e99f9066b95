//! An event on its way to a handler, and its offset in the journal.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::domain::Position;
use crate::journal::Entry;

/// What [`Handle::key`](super::Handle::key) gave.
pub(super) type HandlerKey = SmolStr;

/// Where an event is among all events. It is stored in the marks of discarded events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Offset {
    pub position: Position,
    /// The event's index in its commit.
    pub index: usize,
}

impl Offset {
    /// The lowest offset above this one. No event need have it.
    pub fn next(self) -> Self {
        Self { index: self.index + 1, ..self }
    }
}

#[derive(Clone)]
pub(super) struct HandlerEvent {
    pub entry: Arc<Entry>,
    pub index: usize,
}

impl HandlerEvent {
    pub fn offset(&self) -> Offset {
        Offset { position: self.entry.position(), index: self.index }
    }

    pub fn size(&self) -> usize {
        self.entry.stored.commit.events[self.index].payload.len()
    }
}
