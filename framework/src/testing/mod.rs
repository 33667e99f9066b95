//! Kits for testing aggregates, transactions, projections, releases and stores.
//!
//! ```
//! # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
//! # use bank::*;
//! use evenfold::testing::{Given, Projected};
//!
//! Account::given([AccountEvent::Deposited { amount: 50 }])
//!     .when(Withdraw(30))
//!     .then([AccountEvent::Withdrawn { amount: 30 }])
//!     .replies(20)
//!     .next()
//!     .when(Withdraw(30))
//!     .rejects(Refusal::InsufficientFunds);
//!
//! Statement::from_events(Account::given_for("ada", [AccountEvent::Deposited { amount: 5 }]))
//!     .has("ada", Statement { paid_in: 5 })
//!     .has("bo", None);
//! ```
//!
//! Only the kit for stores needs a store and a runtime. The others run the code that an app runs,
//! so every event, state and row is serialized and read back.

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
