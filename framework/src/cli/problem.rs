//! Why a command failed, and the exit code that says so.

use std::fmt::Display;
use std::io;

use crate::base::{Error, Obstacle};
use crate::store::{StoreError, StoreErrorKind};

#[derive(Debug, thiserror::Error)]
pub enum CliError {
    /// As in `evenfold tail | head`, which is no failure.
    #[error("the output was closed")]
    ReaderLeft,
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Usage(String),
    #[error("{0}; nothing was imported")]
    Input(String),
    #[error("{0}; stop that app first, or ask it, as with `App::status` and `App::backup`")]
    InUse(StoreError),
    #[error("{0}")]
    Unsound(String),
}

impl CliError {
    pub const USAGE: u8 = 2;

    pub fn code(&self) -> u8 {
        match self {
            Self::ReaderLeft => 0,
            Self::Failed(_) => 1,
            Self::Usage(_) => Self::USAGE,
            Self::Input(_) => 3,
            Self::InUse(_) => 4,
            Self::Unsound(_) => 5,
        }
    }

    pub fn io(what: impl Display, error: io::Error) -> Self {
        Self::Failed(format!("{what}: {error}"))
    }
}

impl From<StoreError> for CliError {
    fn from(error: StoreError) -> Self {
        match error.kind() {
            StoreErrorKind::Unavailable | StoreErrorKind::Closed => Self::Failed(error.to_string()),
            StoreErrorKind::Locked => Self::InUse(error),
            StoreErrorKind::Unusable => Self::Usage(error.to_string()),
            StoreErrorKind::Damaged => Self::Unsound(error.to_string()),
        }
    }
}

impl From<Error> for CliError {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(Obstacle::Store(error)) => error.into(),
            Error::Invalid(invalid) => Self::Usage(invalid.to_string()),
            other => Self::Failed(other.to_string()),
        }
    }
}
