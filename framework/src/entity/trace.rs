//! What an operator sees of a command: its span, its count and its duration.

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};
use tokio::time::Instant;
use tracing::Span;
use tracing::field::Empty;

use super::call::Address;
use super::request::RequestError;
use crate::base::SendError;

/// How a command ended, as its caller saw it.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Accepted,
    Repeated,
    Rejected,
    NotApplied,
    InDoubt,
    Invalid,
    Unawaited,
}

/// Each outcome's label, in their order.
const OUTCOMES: [&str; 7] =
    ["accepted", "repeated", "rejected", "not_applied", "in_doubt", "invalid", "unawaited"];

/// One aggregate's metrics. They are registered once, so that a command looks nothing up.
pub(super) struct Metrics {
    outcomes: [Counter; OUTCOMES.len()],
    commands: Histogram,
    pub loads: Histogram,
    pub live: Gauge,
}

impl Metrics {
    pub fn of(aggregate: &'static str) -> Self {
        let label = &[("aggregate", aggregate)];
        let count = |outcome: &'static str| {
            counter!("evenfold_commands_total", &[label[0], ("outcome", outcome)])
        };
        Self {
            outcomes: OUTCOMES.map(count),
            commands: histogram!("evenfold_command_seconds", label),
            loads: histogram!("evenfold_entity_load_seconds", label),
            live: gauge!("evenfold_live_entities", label),
        }
    }
}

/// Goes with a command's caller, and counts the command when it is dropped.
pub(super) struct Trace {
    pub entity: Address,
    pub span: Span,
    pub outcome: Outcome,
    began: Instant,
}

impl Trace {
    pub fn begin(entity: Address, command: &'static str) -> Self {
        let span = tracing::debug_span!(
            "command",
            command,
            aggregate = entity.key.aggregate(),
            id = entity.key.id(),
            participants = Empty,
            commit = Empty,
            position = Empty,
            outcome = Empty,
        );
        Self { entity, span, began: Instant::now(), outcome: Outcome::Unawaited }
    }

    /// Passes on an error that ends the command.
    pub fn failed(&mut self, error: RequestError) -> RequestError {
        self.outcome = Outcome::of::<()>(&error.clone().into());
        error
    }

    /// Records the duration of a command that was admitted.
    pub fn answered(&self) {
        if let Some(directory) = &self.entity.directory {
            directory.metrics.commands.record(self.began.elapsed());
        }
    }
}

impl Outcome {
    pub fn of<R>(error: &SendError<R>) -> Self {
        match error {
            SendError::Rejected(_) => Self::Rejected,
            SendError::NotApplied(_) => Self::NotApplied,
            SendError::InDoubt(_) => Self::InDoubt,
            SendError::Invalid(_) => Self::Invalid,
        }
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.span.record("outcome", OUTCOMES[self.outcome as usize]);
        if let Some(directory) = &self.entity.directory {
            directory.metrics.outcomes[self.outcome as usize].increment(1);
        }
    }
}
