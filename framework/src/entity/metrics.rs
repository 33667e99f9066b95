//! An aggregate's metrics, and the outcomes by which its commands are counted.

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use crate::base::SendError;

/// How a command ended, as its caller saw it.
#[derive(Clone, Copy)]
pub(super) enum CommandOutcome {
    Accepted,
    Repeated,
    Rejected,
    NotApplied,
    InDoubt,
    Invalid,
    Unawaited,
}

impl CommandOutcome {
    pub fn of<R>(error: &SendError<R>) -> Self {
        match error {
            SendError::Rejected(_) => Self::Rejected,
            SendError::NotApplied(_) => Self::NotApplied,
            SendError::InDoubt(_) => Self::InDoubt,
            SendError::Invalid(_) => Self::Invalid,
        }
    }
}

/// Each outcome's label, in their order.
pub(super) const OUTCOMES: [&str; 7] =
    ["accepted", "repeated", "rejected", "not_applied", "in_doubt", "invalid", "unawaited"];

/// One aggregate's metrics. They are registered once, so that a command looks nothing up.
pub(super) struct Metrics {
    pub outcomes: [Counter; OUTCOMES.len()],
    pub commands: Histogram,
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
