//! What every part of the runtime stands on: errors, settings, time and tasks.

mod backoff;
mod clock;
mod error;
mod propagation;
mod settings;
mod tasks;
#[cfg(feature = "opentelemetry")]
pub(crate) mod trace_context;
#[cfg(not(feature = "opentelemetry"))]
pub(crate) mod trace_context {
    use crate::domain::Metadata;

    pub fn is_entry(_: &str) -> bool {
        false
    }

    pub fn inject(_: &tracing::Span, _: &mut Option<Box<Metadata>>) {}

    pub fn continued<F>(_: &Metadata, work: F) -> F {
        work
    }
}

pub use clock::Clock;
pub use error::{Error, Failure, Obstacle, OpenError, PurgeBlocker, SendError};

pub(crate) use backoff::Backoff;
pub(crate) use propagation::Propagated;
pub(crate) use settings::Settings;
pub(crate) use tasks::{Tasks, deadline_after, guarded_async};

/// Lets a type be an actor's message when a host has turned on ractor's `cluster` feature.
macro_rules! local_message {
    ($type:ty $(where $parameter:ident: $bound:path)?) => {
        #[cfg(feature = "cluster")]
        impl$(<$parameter: $bound>)? ractor::Message for $type {}
    };
}
pub(crate) use local_message;
