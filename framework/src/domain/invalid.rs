//! Failures that retrying cannot help.

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Denial, EntityKey};

/// Something is wrong with the request, the program or the stored data: retrying cannot help.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Invalid {
    /// One of the [`limits`](crate::limits) was passed.
    #[error("{what} is too large: {size}, where the limit is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// What was measured.
        what: &'static str,
        /// Its size, in the limit's unit.
        size: usize,
        /// The largest size accepted.
        limit: usize,
    },
    /// A value does not have the form that it must have.
    #[error("{what} is not valid: {reason}")]
    #[non_exhaustive]
    Malformed {
        /// What the value was meant to be.
        what: &'static str,
        /// What is wrong with it.
        reason: String,
    },
    /// The entity is not at the version that the sender expected.
    #[error("{entity} is at version {actual}, not at the expected {expected}: read it again")]
    #[non_exhaustive]
    WrongVersion {
        /// The entity that was addressed.
        entity: EntityKey,
        /// The version that the sender named.
        expected: u64,
        /// The version that the entity has.
        actual: u64,
    },
    /// A [checked](crate::Sending::check_payload) command differs from the one that first used its
    /// key, and has not run.
    #[error("the key {key:?} was first used for another command: send this one under a new key")]
    #[non_exhaustive]
    KeyReused {
        /// The command's key.
        key: String,
    },
    /// The app's [hook](crate::Builder::authorize) has refused the command.
    #[error("the command was denied: {0}")]
    Denied(Denial),
    /// A decision has a new personal value about a subject that has been erased.
    #[error(
        "the subject {subject:?} has been erased, and nothing is stored about it until it is readmitted"
    )]
    #[non_exhaustive]
    SubjectErased {
        /// The subject.
        subject: String,
    },
    /// The entity has been [closed](crate::Effect::close). It can still be read.
    #[error("{entity} is closed, and takes no more commands")]
    #[non_exhaustive]
    Closed {
        /// The entity that was addressed.
        entity: EntityKey,
    },
    /// The entity has been [purged](crate::App::purge).
    #[error("{entity} has been purged: its history is gone, and its id cannot be used again")]
    #[non_exhaustive]
    Purged {
        /// The entity that was addressed.
        entity: EntityKey,
    },
    /// The application's code panicked.
    #[error("{during} panicked: {message}")]
    #[non_exhaustive]
    Panicked {
        /// The function that panicked.
        during: &'static str,
        /// The panic's message.
        message: String,
    },
    /// A value could not be encoded, or would not be read back as it is.
    #[error("{what} cannot be stored: {reason}")]
    #[non_exhaustive]
    Unstorable {
        /// The value's type or name.
        what: String,
        /// What the codec said.
        reason: String,
    },
    /// A stored event does not decode.
    #[error(transparent)]
    Unreadable(Box<Unreadable>),
    /// A stored row, timer or outcome does not decode as the program's type.
    #[error("{what} does not decode: {reason}")]
    #[non_exhaustive]
    Undecodable {
        /// What was read.
        what: &'static str,
        /// What the codec said.
        reason: String,
    },
    /// The app has no such aggregate, projection, index, handler or bookmark.
    #[error("there is no {kind} named {name:?}")]
    #[non_exhaustive]
    Unknown {
        /// The kind of thing that was asked for.
        kind: &'static str,
        /// Its name.
        name: String,
    },
}

impl Invalid {
    /// Whether it is about something stored, which another release of the program may be able to read.
    pub(crate) fn is_unreadable(&self) -> bool {
        matches!(self, Self::Unreadable(_) | Self::Undecodable { .. })
    }

    pub(crate) fn malformed(what: &'static str, reason: impl Display) -> Self {
        Self::Malformed { what, reason: reason.to_string() }
    }

    pub(crate) fn unstorable(what: impl Display, reason: impl Display) -> Self {
        Self::Unstorable { what: what.to_string(), reason: reason.to_string() }
    }

    pub(crate) fn unknown(kind: &'static str, name: &str) -> Self {
        Self::Unknown { kind, name: name.to_owned() }
    }

    pub(crate) fn panicked(during: &'static str, payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let message = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Self::Panicked { during, message: message.unwrap_or("no message").to_owned() }
    }
}

/// A stored event that the program's types and upcasters cannot read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("event {version} of {entity}, a {name} of revision {revision}, is unreadable: {reason}")]
#[non_exhaustive]
pub struct Unreadable {
    /// The entity that stored it.
    pub entity: EntityKey,
    /// Its number in that entity.
    pub version: u64,
    /// The name that it was stored under.
    pub name: String,
    /// The revision that it was stored under.
    pub revision: u16,
    /// Why it does not decode.
    pub reason: String,
}

/// Runs the application's code, turning a panic into an error.
///
/// The caller must discard whatever `code` could have left half changed.
pub(crate) fn guarded<T>(during: &'static str, code: impl FnOnce() -> T) -> Result<T, Invalid> {
    // `map_err` would be two more functions to compile for each caller.
    match catch_unwind(AssertUnwindSafe(code)) {
        Ok(value) => Ok(value),
        Err(payload) => Err(Invalid::panicked(during, &*payload)),
    }
}
