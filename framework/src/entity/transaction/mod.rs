//! Transactions as an application writes them. The coordinator runs them.

mod body;
mod participant;
mod participants;
mod parts;
mod rejection;
mod sending;

pub use body::TransactionReceipt;
pub use participant::Participant;
pub use participants::{IntoParticipants, Participants};
pub use rejection::{Rejected, RejectedAt, RejectedBy};
pub use sending::Transaction;

pub(crate) use participants::{ParticipantNames, run};
pub(crate) use parts::{Effects, UntypedParticipant, UntypedParticipants};
