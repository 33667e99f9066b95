//! Where an app keeps things: five narrow traits over bytes, and the stores that implement them.
//!
//! An application needs only a location to open. This module is for those who write a store, or
//! wrap one to test their application against its failures.

mod atomic;
mod capabilities;
mod checkpoints;
mod commit;
mod detached;
mod embedded;
mod error;
pub(crate) mod format;
mod framing;
mod journal;
mod load;
mod location;
mod marks;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "postgres")]
mod postgres;
mod requests;
mod rows;
mod snapshots;
#[cfg(any(feature = "postgres", feature = "nats"))]
mod spawning;
mod vault;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::domain::Position;

pub use atomic::AtomicAppend;
pub use capabilities::Capabilities;
pub use checkpoints::Checkpoints;
pub use commit::{Commit, Stored};
pub use embedded::{Database, File, Files, KeyValue, Volume};
pub use error::{StoreError, StoreErrorKind};
pub use journal::{Append, Head, Journal, Outcome, Page};
pub use load::{Load, Loaded};
pub use location::Location;
pub use marks::{Marks, Swap};
pub use rows::{Advance, Change, Fetched, Frozen, Hit, IndexEntry, Rows, Scan};
pub use rows::{Table, TableId, TableSpec};
pub use snapshots::Snapshots;
pub use vault::{Vault, VaultChange, VaultName, VaultPage};

pub(crate) use commit::{EventRecord, Keyed, KeyedOutcome, TimerChange, TimerRecord};
pub(crate) use detached::detach;
pub(crate) use framing::{
    add_checksum, decode_record, encode_record, encode_record_into, strip_checksum,
};
#[cfg(feature = "cli")]
pub(crate) use location::{as_folder, is_address};
pub(crate) use marks::{mark, read_mark};
pub(crate) use requests::{CheckpointRequest, CheckpointRequests};

pub(crate) const HALF_IMPORTED: &str =
    "an import into this store has not finished; if it was cut short, run `evenfold import` again";

/// An open store: one implementation of each storage trait.
///
/// An app can be opened on one. In a test, that lets data outlive a restart:
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// use evenfold::store::Store;
///
/// # #[tokio::main] async fn main() -> Outcome {
/// let store = Store::memory();
/// let app = App::builder().aggregate::<Account>().open(store.clone()).await?;
/// app.entity::<Account>("ada").send(Deposit(50)).await?;
/// app.shutdown().await;
///
/// let app = App::builder().aggregate::<Account>().open(store).await?;
/// assert_eq!(app.entity::<Account>("ada").read(|account| account.balance).await?.value, 50);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct Store {
    /// The commits.
    pub journal: Arc<dyn Journal>,
    /// The views' rows.
    pub rows: Arc<dyn Rows>,
    /// Bookmarks, handlers' checkpoints, dead letters and leases.
    pub marks: Arc<dyn Marks>,
    /// Entities' snapshots.
    pub snapshots: Arc<dyn Snapshots>,
    /// The keys of personal values.
    pub vault: Arc<dyn Vault>,
    /// What other nodes may change.
    pub sharing: Sharing,
    /// How nodes ask each other for checkpoints, on a server where those are lazy.
    pub(crate) checkpoint_requests: Option<CheckpointRequests>,
    /// Why the store has stopped for good, on a server that may lose commits. The app then stops.
    pub(crate) failure: Option<tokio::sync::watch::Receiver<Option<StoreError>>>,
}

/// What other nodes may change in a store while an app has it open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sharing {
    /// Nothing: the app is its only user, and closes it when it stops.
    Exclusive,
    /// All but the rows, which each node folds for itself.
    Journal,
    /// Everything, so views' shards are leased too.
    Everything,
}

impl Store {
    /// A store in which one value implements all traits but [`Vault`]. It refuses personal values
    /// until its [`vault`](Self::vault) is set.
    pub fn new<S>(store: Arc<S>, sharing: Sharing) -> Self
    where
        S: Journal + Rows + Marks + Snapshots,
    {
        Self {
            journal: store.clone(),
            rows: store.clone(),
            marks: store.clone(),
            snapshots: store,
            vault: Arc::new(vault::NoVault),
            sharing,
            checkpoint_requests: None,
            failure: None,
        }
    }

    /// Copies an embedded store, as it is at one moment, into a new or empty folder, and gives the
    /// position at which the copy ends. Writes go on meanwhile.
    ///
    /// Every record is checked as it is read, and again in the copy, which gets its name only
    /// then. The copy is a store: to restore it, open it and back it up to where it is needed.
    pub async fn backup(&self, folder: impl AsRef<Path>) -> Result<Position, StoreError> {
        self.journal.backup(folder.as_ref()).await
    }

    pub(crate) async fn is_half_imported(&self) -> Result<bool, StoreError> {
        Ok(self.marks.get(mark::IMPORT).await?.is_some())
    }

    /// Releases the store's folder or connections. Later calls through any clone fail.
    pub async fn close(&self) {
        self.journal.close().await;
        self.rows.close().await;
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("sharing", &self.sharing).finish_non_exhaustive()
    }
}
