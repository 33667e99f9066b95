//! What an operator sees of a command: its span, its count and its duration.

use tokio::time::Instant;
use tracing::Span;
use tracing::field::Empty;

use super::address::Address;
use super::error::RequestError;
use super::metrics::{CommandOutcome, OUTCOMES};

/// Goes with a command's caller, and counts the command when it is dropped.
pub(super) struct CommandTrace {
    pub entity: Address,
    pub span: Span,
    pub outcome: CommandOutcome,
    began: Instant,
}

impl CommandTrace {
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
        Self { entity, span, began: Instant::now(), outcome: CommandOutcome::Unawaited }
    }

    /// Passes on an error that ends the command.
    pub fn failed(&mut self, error: RequestError) -> RequestError {
        self.outcome = CommandOutcome::of::<()>(&error.clone().into());
        error
    }

    /// Records the duration of a command that was admitted.
    pub fn answered(&self) {
        if let Some(directory) = &self.entity.directory {
            directory.metrics.commands.record(self.began.elapsed());
        }
    }
}

impl Drop for CommandTrace {
    fn drop(&mut self) {
        self.span.record("outcome", OUTCOMES[self.outcome as usize]);
        if let Some(directory) = &self.entity.directory {
            directory.metrics.outcomes[self.outcome as usize].increment(1);
        }
    }
}
