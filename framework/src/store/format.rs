//! Which formats of stores and exports this release reads.
//!
//! | Format | Changes |
//! |---|---|
//! | 1 | |
//! | 2 | The layout of an embedded store's folder; on NATS, checks and links in atomic appends, and the gaps and ledger of purges; in an export, read models' records |

use super::{StoreError, StoreErrorKind};

/// The format of new exports and of new stores on a server, so that older releases can read them.
pub(crate) const FIRST: u32 = 1;

/// The first format in which an entity can be closed.
pub(crate) const WITH_MARKERS: u32 = 2;

/// The highest format that this release reads.
pub(crate) const NEWEST: u32 = 2;

/// Why a format cannot be read. Its message follows the name of whatever has that format.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UnreadableFormat {
    #[error("has format {0}, which needs a newer Evenfold: this one reads {FIRST} to {NEWEST}")]
    Newer(i64),
    #[error("has format {0}, which no Evenfold writes")]
    Invalid(i64),
}

/// The format with this number, if this release reads it.
pub(crate) fn readable(found: i64) -> Result<u32, UnreadableFormat> {
    match u32::try_from(found) {
        Ok(format @ FIRST..=NEWEST) => Ok(format),
        _ if found > NEWEST.into() => Err(UnreadableFormat::Newer(found)),
        _ => Err(UnreadableFormat::Invalid(found)),
    }
}

/// Refuses to raise a store to a format in which this release could not open it again.
pub(crate) fn check_target(format: u32) -> Result<u32, StoreError> {
    readable(format.into()).map_err(|reason| {
        StoreErrorKind::Unusable.because(format_args!("cannot make a store that {reason}"))
    })
}
