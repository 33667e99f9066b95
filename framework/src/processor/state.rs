//! What a shard can be doing.

use serde::Serialize;

use crate::base::Failure;

/// What a shard is doing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum ShardState {
    /// It is processing commits, or waiting for some.
    Running,
    /// It was told to pause.
    Paused,
    /// Something failed for this reason, and it will try again.
    Retrying(String),
    /// It cannot get past a commit, and waits to be resumed.
    Halted(Box<Failure>),
    /// This node does not hold its lease.
    Elsewhere,
    /// It has ended.
    Stopped,
}

impl ShardState {
    pub(super) fn is_active(&self) -> bool {
        matches!(self, Self::Running | Self::Retrying(_))
    }
}
