//! What an operator sees of a command: its span, its count and its duration.

use tokio::time::Instant;
use tracing::Span;
use tracing::field::Empty;

use super::address::Address;
use super::error::RequestError;
use super::metrics::{OUTCOMES, Outcome};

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

impl Drop for Trace {
    fn drop(&mut self) {
        self.span.record("outcome", OUTCOMES[self.outcome as usize]);
        if let Some(directory) = &self.entity.directory {
            directory.metrics.outcomes[self.outcome as usize].increment(1);
        }
    }
}
