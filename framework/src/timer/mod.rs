//! Durable timers: a view of those that are pending, and shards that fire them when they are due.
//!
//! The view is only a hint. The entity knows whether its timer is pending, and firing is a
//! commit, so a timer fires once however often the view is rebuilt.

mod pending;
mod schedule;
mod scheduler;
mod settled;

pub use pending::PendingTimer;
pub use schedule::BrokenTimer;

pub(crate) use scheduler::Timers;
