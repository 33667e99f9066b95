//! The write side: an actor for each entity that has work, around a pure state machine, and a
//! coordinator for transactions.
//!
//! Generic code is compiled again in the application's crate, for each of its types. So only
//! `typed`, `command`, `kernel`, `sending`, `handle` and `transaction` know an aggregate's type, and the rest works
//! through the traits and the table that `typed` and `request` declare.

mod actor;
mod admission;
mod authorization;
mod budget;
mod cache;
mod call;
mod command;
mod coordinator;
mod directory;
mod durable;
mod envelope;
mod fairness;
mod fingerprint;
mod handle;
mod job;
mod kernel;
mod keys;
mod life;
mod live;
mod loader;
mod machine;
mod permits;
mod recovery;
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
pub(crate) use kernel::Draft;
pub(crate) use keys::Cause;
pub(crate) use life::{Life, not_closed};
pub(crate) use registry::{Entities, Registration};
pub(crate) use transaction::{Effects, Names, Part, Parts, run as run_transaction};
