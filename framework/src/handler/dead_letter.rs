//! An event on which a handler gave up, and what an operator has decided about it.

use serde::{Deserialize, Serialize};

use super::event::Offset;
use crate::base::Failure;
use crate::domain::Timestamp;

/// An event on which a handler gave up. Its key's later events wait behind it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The key that is parked.
    pub key: String,
    /// The event's commit, and the last attempt's error.
    pub failure: Failure,
    /// The event's index in its commit.
    pub index: usize,
    /// When the handler gave up.
    pub parked_at: Timestamp,
    // The serialized name is released.
    #[serde(rename = "verdict")]
    pub(crate) resolution: Option<Resolution>,
}

/// What an operator has decided about a dead letter. The shard that owns its key carries it out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Resolution {
    Retry,
    Discard,
}

impl DeadLetter {
    /// Its event, which cannot be retried because the handler now gives it the key `today`.
    pub(super) fn rekeyed(&self, today: &str) -> Box<Undeliverable> {
        let reason = format!(
            "the handler's key for this event has changed to {today:?}: retry it in a release with \
            the former key, or discard it, which also drops the events that wait behind it"
        );
        let failure = Failure { reason, ..self.failure.clone() };
        Box::new(Undeliverable { failure, index: self.index })
    }

    pub(super) fn offset(&self) -> Offset {
        Offset { position: self.failure.position, index: self.index }
    }
}

/// An event that failed for the last time, or whose commit cannot be read.
pub(super) struct Undeliverable {
    pub failure: Failure,
    pub index: usize,
}

impl Undeliverable {
    pub fn offset(&self) -> Offset {
        Offset { position: self.failure.position, index: self.index }
    }
}

/// A compare-and-swap on a key's dead letter.
pub(super) struct DeadLetterChange {
    pub key: String,
    pub seen: Option<DeadLetter>,
    /// The event at which the key is parked now, or `None` if it has caught up.
    pub new: Option<Box<Undeliverable>>,
    /// To be stored first, since a restart could meet the event that `seen` discards.
    pub discard: Option<DiscardChange>,
}

/// A compare-and-swap on a key's latest discarded event.
#[derive(Clone, Copy)]
pub(super) struct DiscardChange {
    pub seen: Option<Offset>,
    pub new: Offset,
}
