//! The write side: an actor for each entity that has work, around a pure state machine, and a
//! coordinator for transactions.
//!
//! Generic code is compiled again in the application's crate, for each of its types. So only
//! `typed`, `registration`, `command`, `kernel`, `sending`, `handle` and `transaction` know an
//! aggregate's type. The rest works through `typed`'s traits, `body` and `aggregate_type`.

mod actor;
mod address;
mod admission;
mod aggregate_type;
mod authorization;
mod body;
mod budget;
mod cache;
mod call;
mod closing;
mod command;
mod coordinator;
mod decision;
mod directory;
mod durable;
mod envelope;
mod error;
mod fairness;
mod fingerprint;
mod fire;
mod handle;
#[cfg(feature = "axum")]
mod inspect;
mod job;
mod kernel;
mod keys;
mod life;
mod live;
mod loader;
mod machine;
mod metrics;
mod options;
mod permits;
mod recovery;
mod registration;
mod registry;
mod request;
mod sealing;
mod sending;
mod snapshots;
mod staging;
mod trace;
mod transaction;
mod typed;

pub use command::Receipt;
pub use envelope::Envelope;
pub use handle::Entity;
pub use sending::{Pending, Sending};
pub use transaction::{
    IntoParticipants, Participant, Participants, Rejected, RejectedAt, RejectedBy, Transaction,
    TransactionReceipt,
};

pub(crate) use authorization::Hook;
pub(crate) use closing::not_closed;
pub(crate) use kernel::Draft;
pub(crate) use keys::Cause;
pub(crate) use life::Life;
pub(crate) use registration::Registration;
pub(crate) use registry::Entities;
pub(crate) use transaction::{
    Effects, ParticipantNames, UntypedParticipant, UntypedParticipants, run as run_transaction,
};
