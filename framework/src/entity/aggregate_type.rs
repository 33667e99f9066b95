//! The table that hides an aggregate's type from the runtime.

use std::time::Duration;

use super::decision::DecisionContext;
use super::live::LiveEntity;
use super::typed::EntityState;
use crate::domain::{Codec, EntityKey, Invalid};
use crate::store::TimerRecord;

type DecodeState = fn(Codec, &[u8]) -> Result<Box<dyn EntityState>, String>;

/// An aggregate's constants, and those of its functions that need no state.
pub(super) struct AggregateType {
    pub name: &'static str,
    pub codec: Codec,
    pub key_window: usize,
    pub tags_revision: u16,
    pub snapshots: SnapshotRules,
    /// Makes an entity that has not been loaded.
    pub cold: fn(&'static Self, &EntityKey) -> Result<Box<LiveEntity>, Invalid>,
    /// Reads a snapshot's state. `None` if the aggregate takes no snapshots.
    pub decode_state: Option<DecodeState>,
    /// Decides a stored timer's command.
    pub fire: fn(&mut DecisionContext, &TimerRecord) -> Result<(), Invalid>,
    /// Completes a draft that has only a key or a marker.
    pub stage_nothing: fn(&mut DecisionContext) -> Result<(), Invalid>,
}

/// A [`SnapshotPolicy`](crate::SnapshotPolicy) without its predicate, which [`EntityState::apply`]
/// runs.
pub(super) struct SnapshotRules {
    pub revision: u32,
    pub every: Option<u64>,
    pub after: Option<Duration>,
    pub on_passivation: bool,
    pub first_version: u64,
}
