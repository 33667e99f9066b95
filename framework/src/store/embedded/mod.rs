//! The store for one process: one layout over a small ordered key-value seam.
//!
//! The *log* database holds what cannot be recomputed, and is synced before any reply. The
//! *derived* database holds entities' heads, snapshots and view rows, and is written behind.

mod backup;
mod derived;
mod engine;
mod errors;
mod journal;
mod keys;
mod log;
mod rows;
mod threads;
mod upgrade;
mod vault;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

pub use engine::{Database, File, Files, KeyValue, Volume};

pub(super) use engine::LogEngine;

use self::derived::{BlockEngine, Derived, OpenEngine};
use self::engine::{Folder, Memory};
use self::journal::LogJournal;
use self::log::Log;
use self::rows::EmbeddedRows;
use self::threads::blocking;
use self::vault::{FileVault, MemoryVault};
use super::{Sharing, Snapshots, Store, StoreError};
use crate::domain::EntityKey;

impl Store {
    /// A store that keeps everything in memory, in the embedded layout.
    ///
    /// Several apps can open its clones at once, and then behave as nodes on one server.
    ///
    /// # Panics
    ///
    /// If the system cannot start a thread.
    pub fn memory() -> Self {
        let store =
            on_volume(Arc::new(Memory), true).expect("an empty memory store needs only threads");
        let vault = Arc::new(MemoryVault::new(store.journal.clone()));
        Self { sharing: Sharing::Everything, vault, ..store }
    }

    /// Opens the embedded layout on an engine of your own.
    pub async fn embedded(volume: impl Volume) -> Result<Self, StoreError> {
        blocking(|| on_volume(Arc::new(volume), false)).await
    }
}

/// Without an `engine`, the folder's own is used, and a new folder gets the default one.
pub(super) async fn open_folder(
    path: PathBuf,
    engine: Option<LogEngine>,
    create: bool,
) -> Result<Store, StoreError> {
    blocking(move || {
        let engine = engine.map_or_else(|| LogEngine::of(&path), Ok)?;
        let folder = Arc::new(Folder::for_store(&path, engine, create)?);
        let vault = FileVault::new(folder.clone(), Some(folder.vault_files()));
        assemble(folder.clone(), vault, &|| upgrade::open_derived(&folder), engine, true)
    })
    .await
}

/// A copy of a store's folder, which goes when it is dropped.
pub(super) async fn copy_folder(path: PathBuf) -> Result<tempfile::TempDir, StoreError> {
    blocking(move || engine::temporary_copy(&path)).await
}

fn on_volume(volume: Arc<dyn Volume>, is_in_newest_format: bool) -> Result<Store, StoreError> {
    let vault = FileVault::new(volume.clone(), volume.files());
    let derived = || BlockEngine::open(&*volume);
    assemble(volume.clone(), vault, &derived, LogEngine::Sled, is_in_newest_format)
}

fn assemble(
    volume: Arc<dyn Volume>,
    vault: FileVault,
    derived: OpenEngine,
    backups_on: LogEngine,
    is_in_newest_format: bool,
) -> Result<Store, StoreError> {
    let log = Log::open(volume, derived)?;
    let derived = log.shared.derived.clone();
    // An opening that fails must leave no thread behind, to write under the next one.
    let tables = EmbeddedRows::load(derived.clone()).inspect_err(|_| log.close())?;
    let vault = Arc::new(vault);
    let journal = Arc::new(LogJournal::new(log, vault.clone(), backups_on, is_in_newest_format));
    Ok(Store {
        rows: Arc::new(tables),
        journal: journal.clone(),
        marks: journal,
        snapshots: derived,
        vault,
        sharing: Sharing::Exclusive,
        checkpoint_requests: None,
        failure: None,
    })
}

/// Rows that this node folds from a journal elsewhere, in `folder` or a temporary one.
///
/// Rows that were folded from another journal, or from beyond this one's end, are discarded.
#[cfg(feature = "nats")]
pub(crate) async fn local_rows(
    folder: Option<PathBuf>,
    journal_identity: u128,
    journal_end: crate::domain::Position,
) -> Result<Arc<dyn super::Rows>, StoreError> {
    blocking(move || {
        let folder = Arc::new(Folder::for_views(folder.as_deref())?);
        let identity = journal_identity.to_be_bytes();
        let derived = Derived::open(folder.clone(), &|| upgrade::open_derived(&folder), |rows| {
            Ok(rows.get(keys::LOG_END)?.is_some_and(|stored| *stored == identity)
                && EmbeddedRows::furthest(rows)? <= journal_end)
        })?;
        derived.write(|batch| batch.put(keys::LOG_END, &identity));
        Ok(Arc::new(EmbeddedRows::load(derived.clone()).inspect_err(|_| derived.close())?) as _)
    })
    .await
}

#[async_trait]
impl Snapshots for Derived {
    async fn load(&self, entity: &EntityKey) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.snapshot()?.fetch(vec![keys::snapshot(entity)]).await?.pop().flatten())
    }

    async fn save(&self, entity: &EntityKey, snapshot: Vec<u8>) -> Result<(), StoreError> {
        self.room().await?;
        self.write(|batch| batch.put(&keys::snapshot(entity), &snapshot));
        Ok(())
    }

    async fn remove(&self, entities: &[EntityKey]) -> Result<(), StoreError> {
        let (snapshot, keys) =
            (self.snapshot()?, Vec::from_iter(entities.iter().map(keys::snapshot)));
        // Most entities have none, and a removal takes room too.
        let held = move |key: Vec<u8>| snapshot.get(&key).map(|it| it.map(|_| key)).transpose();
        let held: Vec<_> = blocking(move || keys.into_iter().filter_map(held).collect()).await?;
        for key in held {
            self.room().await?;
            self.write(|batch| batch.remove(&key));
        }
        Ok(())
    }
}
