//! Actor-based CQRS and event sourcing. Once a command is acknowledged it is on disk, and every
//! view shows it without waiting for the read side.
//!
//! - Write the rules with [`Event`](trait@Event), [`Aggregate`](trait@Aggregate), [`Evolve`] and
//!   [`Decide`], and test them with [`testing`].
//! - Say what is to be read with [`Projection`](trait@Projection) and [`Project`].
//! - Open an [`App`], send commands through an [`Entity`], and read or watch a [`View`].
//! - Change several entities at once with [`App::transact`], and keep a value [`unique`].
//! - Keep [`personal`] data so that it can be erased.
//! - End an entity's life with [`Effect::close`] and [`App::purge`].
//! - React with a [`Handler`], a [`ReadModel`] or a subscription to [`Commits`].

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
