//! Which formats of stores and exports this release reads.
//!
//! | Of | Has format 2, and not 1, with |
//! |---|---|
//! | A folder | Its new layout: segments, an LSM tree and a vault. Opening gives it that |
//! | PostgreSQL | The markers of closed and purged entities |
//! | NATS | Those markers; checks and links in atomic appends; the gaps and ledger of purges |
//! | An export | Those markers; a command's own time; a value with `types`; a timer or an outcome above revision 1; the vault's id; the records of purges and of read models |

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
