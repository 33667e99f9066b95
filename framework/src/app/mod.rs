//! The wiring: building an app, supervising its actors, reporting on it and stopping it.

mod aliases;
mod authorization;
mod builder;
pub(crate) mod changes;
mod check;
mod handle;
mod pipe;
mod program;
mod reading;
mod report;
mod settled;
#[cfg(feature = "sqlx")]
mod sql;
mod status;
mod supervisor;
mod validation;

pub use builder::Builder;
pub use handle::App;
pub use pipe::{Credit, pipe};
pub use report::{Finding, Report};
pub use status::Status;

pub(crate) use reading::Reading;
