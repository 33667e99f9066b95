//! Purging closed entities: by hand, or by a policy once their time has come.
//!
//! A purge waits until nothing needs the entity's commits, notes in the store that they are about
//! to go, appends the tombstone, and removes the rest. Whoever finds the note later finishes it.

mod closed;
mod needs;
mod policy;
mod purger;
mod recovery;
mod reports;
mod settled;

pub use policy::RetentionStatus;

pub(crate) use closed::ClosedEntities;
pub(crate) use policy::{Policy, Retention};
pub(crate) use purger::Purger;
