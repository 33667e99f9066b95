//! Async code with side effects, fed confirmed events on the processor mechanism.
//!
//! A shard's [`machine`] decides what to deliver, its [`sink`] does the I/O, and the
//! [`dispatcher`] calls the application's code.

mod backlog;
mod dead_letter;
mod declaration;
mod delivery;
mod dispatcher;
mod event;
mod in_flight;
mod machine;
mod marks;
mod needs;
mod processing;
mod provenance;
mod read_model;
mod running;
mod settled;
mod sink;
#[cfg(feature = "sqlx")]
mod sql;
#[cfg(feature = "sqlx")]
mod sql_checkpoint;
mod window;

pub use dead_letter::DeadLetter;
pub use declaration::{Handle, Handler, HandlerError, Start};
pub use delivery::{Delivery, Target};
pub use processing::Processing;
pub use read_model::{Batch, ReadModel};
#[cfg(feature = "sqlx")]
pub use sql::SqlReadModel;

#[cfg(feature = "cli")]
pub(crate) use dead_letter::Resolution;
pub(crate) use declaration::Declaration;
pub(crate) use needs::{HandlerNeeds, remove_marks};
#[cfg(feature = "cli")]
pub(crate) use provenance::Fed;
pub(crate) use read_model::ReadModelDeclaration;
pub(crate) use running::Running;
#[cfg(feature = "sqlx")]
pub(crate) use sql::Checkpointed;

use declaration::explain;
