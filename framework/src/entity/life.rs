//! Whether an entity is open, closed or purged.

use crate::domain::{EntityKey, Invalid};
use crate::store::Commit;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Life {
    #[default]
    Open,
    Closed,
    Purged,
}

impl Life {
    pub(super) fn after(commit: &Commit) -> Self {
        match commit.has_marker() {
            false => Self::Open,
            true if commit.closes() => Self::Closed,
            true => Self::Purged,
        }
    }

    pub(crate) fn check_open(self, entity: &EntityKey) -> Result<(), Invalid> {
        match self {
            Self::Open => Ok(()),
            Self::Closed => Err(Invalid::Closed { entity: entity.clone() }),
            Self::Purged => Err(Invalid::Purged { entity: entity.clone() }),
        }
    }

    pub(super) fn check_readable(self, entity: &EntityKey) -> Result<(), Invalid> {
        if self == Self::Purged { self.check_open(entity) } else { Ok(()) }
    }
}
