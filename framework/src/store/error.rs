//! What a store says when it cannot do something.

use std::fmt::Display;
use std::sync::Arc;

/// A store's failure. Its message never holds a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    kind: StoreErrorKind,
    message: Arc<str>,
}

/// What can be done about a [`StoreError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The store cannot be reached or has no room just now. Try again.
    Unavailable,
    /// Another process has the folder open.
    Locked,
    /// The location is malformed, or holds no store that this release can open.
    Unusable,
    /// Stored bytes are not what was written. Restore a backup.
    Damaged,
    /// The store was closed, or has stopped after a failed write. Open it again.
    Closed,
}

impl StoreErrorKind {
    /// An error of this kind.
    pub fn because(self, message: impl Display) -> StoreError {
        StoreError { kind: self, message: message.to_string().into() }
    }
}

impl StoreError {
    /// What can be done about it.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        self.kind == StoreErrorKind::Unavailable
    }

    /// The refusal of a purge that names something other than an entity's last commit and tombstone.
    pub(super) fn no_tombstone(entity: &impl Display, position: impl Display) -> Self {
        StoreErrorKind::Unusable.because(format_args!(
            "cannot purge {entity}: it does not end in a tombstone at {position}"
        ))
    }
}
