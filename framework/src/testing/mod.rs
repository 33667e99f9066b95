//! Kits for testing what is built on Evenfold: aggregates, transactions, projections, releases and
//! stores.
//!
//! All but the last need no store and no runtime. They run the code that an app runs, so every
//! event, state and row makes the round trip through its codec.

mod aggregate;
mod baseline;
pub mod conformance;
mod projection;
mod results;
mod samples;
mod transaction;

pub use aggregate::{Given, Scenario, Then};
pub use baseline::Baseline;
pub use projection::{Projected, Rows};
pub use transaction::{Scenarios, transact};
