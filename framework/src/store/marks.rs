//! Small named values that cannot be recomputed from the journal.

use async_trait::async_trait;
use serde::de::DeserializeOwned;

use super::framing::decode_record;
use super::{StoreError, StoreErrorKind};

/// Small, durable, named values, changed by compare-and-swap.
///
/// A name is any text of up to 512 bytes, and a value has up to 16 KiB. Reads are never stale.
/// Names that start with `app/` are the application's; all others are kept for Evenfold.
/// As with a [`Journal`](super::Journal), a call that is no longer polled should hold nothing.
#[async_trait]
pub trait Marks: Send + Sync + 'static {
    /// The value under `name`.
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError>;

    /// Every mark whose name starts with `prefix`, in the order of the names' bytes.
    async fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError>;

    /// Durably replaces `seen` by `new`, where `None` is no value. After an error, it may or may
    /// not have.
    async fn swap(
        &self,
        name: &str,
        seen: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<Swap, StoreError>;
}

/// How the names of marks start, by what they hold.
pub(crate) mod mark {
    /// A bookmark's position.
    pub const BOOKMARK: &str = "bookmark/";
    /// A handler's checkpoints.
    pub const HANDLER: &str = "handler/";
    /// A dead letter.
    pub const DEAD: &str = "dead/";
    /// A discarded event that its handler's checkpoint has yet to pass.
    pub const DISCARDED: &str = "discarded/";
    /// The first name of an aggregate or a handler, under one of its later names.
    pub const ALIAS: &str = "alias/";
    /// One shape of a part of the programs that have opened the store.
    pub const PROGRAM: &str = "program/";
    /// How far a read model has been fed, and with what.
    pub const MODEL: &str = "model/";
    /// The selections that a handler or a read model has had on a shared store.
    pub const SELECTIONS: &str = "selections/";
    /// A roster or a lease of the running nodes, which means nothing in another store.
    pub const LEASE: &str = "lease/";
    /// One node's lease.
    pub const NODE_LEASE: &str = "lease/node/";
    /// How far the views of a node with rows of its own have got. Purges wait for them.
    pub const NODE_ROWS: &str = "lease/rows/";
    /// The whole name of the mark that says how far each aggregate has been purged.
    pub const PURGES: &str = "purges";
    /// The whole name of the mark that a store has while an import into it is unfinished.
    pub const IMPORT: &str = "import";
    /// The whole name of the mark that says which vault has the keys of this journal's values.
    pub const VAULT: &str = "vault";
    /// Whatever the application keeps.
    #[cfg(feature = "cli")]
    pub const APP: &str = "app/";
}

/// The result of a compare-and-swap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Swap {
    /// The change was made.
    Done,
    /// What the caller had seen is no longer there, so nothing was changed.
    Stale,
}

/// Decodes one of the runtime's own marks.
pub(crate) fn read_mark<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T, StoreError> {
    decode_record(bytes).map(|(value, _)| value).map_err(|reason| {
        StoreErrorKind::Damaged.because(format_args!("the mark {name:?} does not decode: {reason}"))
    })
}
