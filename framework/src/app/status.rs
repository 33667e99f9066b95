//! What an app says about itself.

use serde::Serialize;

use super::App;
use crate::domain::Position;
use crate::processor::ProcessorStatus;
use crate::retention::{Retention, RetentionStatus};
use crate::timer::{BrokenTimer, Timers};

/// The state of one node.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The last position that it has seen.
    pub end: Position,
    /// The commits that it has seen since it opened, other nodes' included.
    pub commits: u64,
    /// The entities that have an actor.
    pub live_entities: usize,
    /// The commands and entity reads that are queued or in flight.
    pub pending_commands: usize,
    /// Its views, in the order of their declaration.
    pub views: Vec<ProcessorStatus>,
    /// Its handlers, and then its read models.
    pub handlers: Vec<ProcessorStatus>,
    /// What has stopped the app, if anything has: a panic in a background task, or a server that
    /// has lost commits.
    pub failure: Option<String>,
    /// The timers that it has failed to fire, and will try again: the 100 that were due first.
    pub broken_timers: Vec<BrokenTimer>,
    /// The aggregates that the store had when the app opened, and that the program neither knows
    /// nor [ignores](crate::Builder::ignoring). One that was renamed needs `was`.
    pub unknown_aggregates: Vec<String>,
    /// Its [policies](crate::Builder::purge_after), with what their purges wait for.
    pub retention: Vec<RetentionStatus>,
}

impl App {
    /// Each shard's state, checkpoint, lag and pending count, with stuck deliveries and broken timers.
    pub async fn status(&self) -> Status {
        let mut status = Status {
            end: self.node().tail.extent().last,
            commits: self.node().tail.count(),
            live_entities: self.0.entities.live(),
            pending_commands: self.0.entities.pending(),
            unknown_aggregates: self.0.unknown_aggregates.clone(),
            retention: self.0.retention.as_ref().map(Retention::status).unwrap_or_default(),
            views: Vec::new(),
            handlers: Vec::new(),
            failure: self.node().tasks.failure().map(str::to_owned),
            broken_timers: self.0.timers.as_ref().map(Timers::broken).unwrap_or_default(),
        };
        for view in &self.0.views {
            status.views.push(view.status().await);
        }
        for handler in &self.0.handlers {
            status.handlers.push(handler.status().await);
        }
        status
    }
}
