//! Actor-based CQRS and event sourcing. Once a command is acknowledged it is on disk, and every
//! view shows it without waiting for the read side.
//!
//! ```
//! use evenfold::{Aggregate, App, Context, Decide, Decision, Event, Evolve, Projection, emit};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Clone, Serialize, Deserialize, Event)]
//! enum AccountEvent {
//!     Deposited { amount: u64 },
//! }
//!
//! // `mirror` gives the aggregate a view, with a row for each account.
//! #[derive(Default, Clone, PartialEq, Serialize, Deserialize, Aggregate, Projection)]
//! #[aggregate(name = "account", event = AccountEvent)]
//! #[projection(name = "accounts", mirror)]
//! struct Account {
//!     #[index]
//!     balance: u64,
//! }
//!
//! impl Evolve for Account {
//!     fn evolve(&mut self, AccountEvent::Deposited { amount }: &AccountEvent) {
//!         self.balance += amount;
//!     }
//! }
//!
//! struct Deposit(u64);
//!
//! impl Decide<Deposit> for Account {
//!     type Reply = ();
//!
//!     fn decide(&self, &Deposit(amount): &Deposit, _: &Context<Self>) -> Decision<Self> {
//!         Ok(emit(AccountEvent::Deposited { amount }))
//!     }
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let builder = App::builder().aggregate::<Account>().projection::<Account>();
//!     let app = builder.open("memory:").await?; // Use "./data" to keep it on disk.
//!
//!     app.entity::<Account>("ada").send(Deposit(50)).await?;
//!     app.entity::<Account>("bo").send(Deposit(70)).await?;
//!
//!     let richest = app.view::<Account>().by(Account::BALANCE).descending().limit(1).await?;
//!     assert_eq!(richest.value.items[0].key, "bo");
//!
//!     app.shutdown().await;
//!     Ok(())
//! }
//! ```
//!
//! # Where to look
//!
//! - Write the rules with [`Event`](trait@Event), [`Aggregate`](trait@Aggregate), [`Evolve`] and
//!   [`Decide`], and test them with [`testing`].
//! - Define views with [`Projection`](trait@Projection) and [`Project`].
//! - Open an [`App`], send commands through an [`Entity`], and read or watch a [`View`].
//! - Change several entities at once with [`App::transact`], and keep a value [`unique`].
//! - Set timers with an [`Effect`].
//! - Keep [`personal`] data so that it can be erased.
//! - End an entity's life with [`Effect::close`] and [`App::purge`].
//! - React with a [`Handler`], a [`ReadModel`] or a subscription to [`Commits`].
//!
//! Most examples in these pages share an `Account` aggregate with a `balance`, whose commands
//! `Deposit` and `Withdraw` reply with the new balance, and a `Statement` view with `paid_in`.
//!
//! # Features
//!
//! None is on by default. The stores in memory and on sled need none.
//!
//! | Feature | What it adds |
//! |---|---|
//! | `postgres` | the store on PostgreSQL |
//! | `nats` | the store on NATS JetStream |
//! | `fjall` | the embedded store on fjall |
//! | `axum` | the `web` module: helpers for HTTP routes, and the operators' console |
//! | `sqlx` | `SqlReadModel`, a read model over your own sqlx pool |
//! | `opentelemetry` | trace context that follows commands through handlers and timers |
//! | `uuid`, `rust_decimal` | those crates' types as keys and index values |
//! | `chrono`, `jiff`, `time` | dates and times as keys and index values, and as [`Timestamp`]s |
//! | `cli` | the `evenfold` command-line tool |
//! | `cluster` | support for hosts that turn on ractor's feature of the same name |

#![warn(missing_docs, missing_debug_implementations, unnameable_types)]

// The derives name this crate as `::evenfold`, inside it too.
extern crate self as evenfold;

mod app;
mod base;
#[cfg(feature = "cli")]
mod cli;
mod domain;
mod entity;
mod handler;
mod journal;
mod keyring;
pub mod personal;
mod processor;
mod retention;
pub mod store;
pub mod testing;
mod timer;
pub mod unique;
mod view;
#[cfg(feature = "axum")]
pub mod web;

pub use app::{App, Builder, Credit, Finding, Report, Status, pipe};
/// The attribute for implementations of [`Handle`], [`ReadModel`] and the store traits.
pub use async_trait::async_trait;
pub use base::{Clock, Error, Failure, Obstacle, OpenError, PurgeBlocker, SendError};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::run_tool;
#[doc(hidden)]
pub use domain::round_trip::equality as __equality;
pub use domain::{
    Aggregate, AnyIndex, Codec, CommitId, Context, Decide, Decision, Denial, Effect, EntityKey,
    Event, EventKind, Evolve, Fact, Id, Index, IntoKey, Invalid, Key, Metadata, NoRejection,
    NoTimer, OnFailure, Position, Prefix, Project, Projection, Revision, Route, Row, Slice, Slices,
    SnapshotPolicy, Sources, Timestamp, TransactionPart, Unreadable, Upcaster, Word, emit,
    emit_all, limits, reply,
};
pub use entity::{
    Entity, Envelope, IntoParticipants, Participant, Participants, Pending, Receipt, Rejected,
    RejectedAt, RejectedBy, Sending, Transaction, TransactionReceipt,
};
pub use evenfold_macros::{Aggregate, Event, Id, Key, Projection};
#[cfg(feature = "sqlx")]
pub use handler::SqlReadModel;
pub use handler::{
    Batch, DeadLetter, Delivery, Handle, Handler, HandlerError, Processing, ReadModel, Start,
    Target,
};
pub use journal::{Bookmarks, Commits, Moment, Recorded, Subscription, Versioned};
pub use processor::{
    ProcessorStatus, RebuildEnd, RebuildStatus, ShardState, ShardStatus, StuckDelivery,
};
pub use retention::RetentionStatus;
pub use timer::{BrokenTimer, PendingTimer};
pub use view::{Cursor, Item, Page, Query, Read, Seen, Update, View, Watch};

#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Readme;
