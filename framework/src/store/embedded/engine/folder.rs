//! A store's folder: its two databases, and the witness of the log's length.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use super::disk::{SYNCED, create_folder, io_error, open_file, overwrite, remove_tree};
use super::disk::{sync_folder, sync_tree, unless_missing};
use super::files::FilesIn;
use super::label::{self, claim};
use super::sled::Sled;
use super::{Database, Files, KeyValue, Volume};
use crate::store::StoreError;
use crate::store::StoreErrorKind::{Damaged, Unusable};

const WITNESS: &str = "witness";
const LOG: &str = "log";
const NEW_LOG: &str = "log.new";
const DERIVED: &str = "derived";
const OLD_DERIVED: &str = "derived.old";
/// The LSM tree, in the derived database's folder.
const TREE: &str = "tree";
/// The kind of a folder that has no log.
const VIEWS: &str = "views";

/// The engine of a folder's log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogEngine {
    Sled,
    #[cfg(feature = "fjall")]
    Fjall,
}

impl LogEngine {
    /// The engine of the store in `path`, or the default one.
    pub fn of(path: &Path) -> Result<Self, StoreError> {
        match label::kind_of(path).as_deref() {
            Some("fjall") => Self::fjall(path),
            _ => Ok(Self::Sled),
        }
    }

    #[cfg(feature = "fjall")]
    pub fn fjall(_: &Path) -> Result<Self, StoreError> {
        Ok(Self::Fjall)
    }

    #[cfg(not(feature = "fjall"))]
    pub fn fjall(path: &Path) -> Result<Self, StoreError> {
        Err(Unusable.because(format_args!(
            "{} needs fjall, and this program was built without Evenfold's `fjall` feature",
            path.display()
        )))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Sled => "sled",
            #[cfg(feature = "fjall")]
            Self::Fjall => "fjall",
        }
    }

    fn open(self, path: &Path, database: Database) -> Result<Box<dyn KeyValue>, StoreError> {
        Ok(match self {
            Self::Sled => Box::new(Sled::open(path, database)?),
            #[cfg(feature = "fjall")]
            Self::Fjall => Box::new(super::fjall::Fjall::open(path, database)?),
        })
    }
}

pub struct Folder {
    path: PathBuf,
    engine: LogEngine,
    witness: Option<File>,
    first_witness: Once,
    /// Holds the lock.
    label: File,
    _temporary: Option<tempfile::TempDir>,
}

impl Folder {
    pub fn for_store(path: &Path, engine: LogEngine, create: bool) -> Result<Self, StoreError> {
        let label = claim(path, engine.name(), create)?;
        let failed = |error| io_error(path, error);
        if !path.join(LOG).exists() {
            if path.join(WITNESS).exists() {
                let message = format_args!("{} has lost its `{LOG}` folder", path.display());
                return Err(Damaged.because(message));
            }
            // Made under another name, because an engine may not survive a cut while it is new.
            let new = path.join(NEW_LOG);
            remove_tree(&new).map_err(failed)?;
            drop(engine.open(&new, Database::Log)?);
            sync_tree(&new).and_then(|()| fs::rename(&new, path.join(LOG))).map_err(failed)?;
            sync_folder(path).map_err(failed)?;
        }
        if !path.join(WITNESS).exists() {
            // Removing the witness accepts a loss, so nothing else may vouch for what is lost.
            unless_missing(fs::remove_file(path.join(LOG).join(SYNCED))).map_err(failed)?;
        }
        let witness = Some(open_file(&path.join(WITNESS), true).map_err(failed)?);
        let (path, first_witness) = (path.to_owned(), Once::new());
        Ok(Self { path, engine, witness, first_witness, label, _temporary: None })
    }

    /// Has `fill` make a folder beside `path`, which takes that name only once it is complete.
    pub fn fill<T>(
        path: &Path,
        fill: impl FnOnce(&Path) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let failed = |error| io_error(path, error);
        let is_free =
            !path.exists() || fs::read_dir(path).is_ok_and(|mut in_it| in_it.next().is_none());
        let whole = std::path::absolute(path).ok().filter(|_| is_free);
        let Some(parent) = whole.as_deref().and_then(Path::parent) else {
            return Err(Unusable.because(format_args!("{path:?} is not a new or empty folder")));
        };
        create_folder(parent).map_err(failed)?;
        let draft =
            tempfile::TempDir::with_prefix_in(".evenfold-draft-", parent).map_err(failed)?;
        let filled = fill(draft.path())?;
        sync_tree(draft.path())
            .and_then(|()| unless_missing(fs::remove_dir(path)))
            .and_then(|()| fs::rename(draft.path(), path))
            .and_then(|()| sync_folder(parent))
            .map_err(failed)?;
        Ok(filled)
    }

    /// A folder with only a derived database, which is removed with it if there is no `path`.
    #[cfg(feature = "nats")]
    pub fn for_views(path: Option<&Path>) -> Result<Self, StoreError> {
        let (path, temporary) = match path {
            Some(path) => (path.to_owned(), None),
            None => {
                let folder = tempfile::TempDir::with_prefix("evenfold-views-");
                let folder = folder.map_err(|error| io_error(&std::env::temp_dir(), error))?;
                (folder.path().to_owned(), Some(folder))
            }
        };
        let label = claim(&path, VIEWS, true)?;
        let (engine, first_witness) = (LogEngine::Sled, Once::new());
        Ok(Self { path, engine, witness: None, first_witness, label, _temporary: temporary })
    }

    pub fn raise_format(&self) -> Result<(), StoreError> {
        let kind = if self.witness.is_some() { self.engine.name() } else { VIEWS };
        label::raise_format(&self.label, kind).map_err(|error| io_error(&self.path, error))
    }

    /// The vault's files lie outside `log`, so that a copy of the journal has no keys.
    pub fn vault_files(&self) -> Arc<dyn Files> {
        Arc::new(FilesIn(self.path.clone()))
    }

    /// The folder for the derived database's tree, which is made if it is missing.
    pub fn tree_path(&self) -> Result<PathBuf, StoreError> {
        let path = self.path.join(DERIVED).join(TREE);
        create_folder(&path).map_err(|error| io_error(&path, error))?;
        Ok(path)
    }

    /// The files of a derived database of format 1, which was in the log's engine.
    fn block_files(&self) -> impl Iterator<Item = PathBuf> {
        const NAMES: [&str; 7] = ["blobs", "conf", "db", "keyspaces", "lock", "version", SYNCED];
        let entries = fs::read_dir(self.path.join(DERIVED)).into_iter().flatten().flatten();
        let is_one = |entry: &fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            NAMES.contains(&&*name) || name.starts_with("snap.") || name.ends_with(".jnl")
        };
        entries.filter(is_one).map(|entry| entry.path())
    }

    pub fn has_blocks(&self) -> bool {
        self.block_files().next().is_some()
    }

    pub fn remove_blocks(&self) -> Result<(), StoreError> {
        self.block_files().try_for_each(|path| {
            let removed = if path.is_dir() { remove_tree(&path) } else { fs::remove_file(&path) };
            removed.map_err(|error| io_error(&path, error))
        })
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Some(witness) = &self.witness {
            let _ = witness.sync_data();
        }
    }
}

impl Volume for Folder {
    fn open(&self, database: Database) -> Result<Box<dyn KeyValue>, StoreError> {
        let name = match database {
            Database::Log => LOG,
            Database::Derived => DERIVED,
        };
        let path = self.path.join(name);
        let db = self.engine.open(&path, database)?;
        sync_folder(&self.path).map_err(|error| io_error(&self.path, error))?;
        Ok(db)
    }

    fn discard_derived(&self) -> Result<(), StoreError> {
        // Renamed first, so that a crash leaves all of it or none.
        let old = self.path.join(OLD_DERIVED);
        remove_tree(&old)
            .and_then(|()| unless_missing(fs::rename(self.path.join(DERIVED), &old)))
            .and_then(|()| remove_tree(&old))
            .map_err(|error| io_error(&self.path, error))
    }

    fn witness(&self) -> Result<Vec<u8>, StoreError> {
        let path = self.path.join(WITNESS);
        fs::read(&path).map_err(|error| io_error(&path, error))
    }

    fn set_witness(&self, witness: &[u8]) {
        // A witness that stays behind only vouches for less.
        if let Some(file) = &self.witness {
            overwrite(file, witness);
            // An empty one accepts losses, so a power cut must not leave it empty.
            self.first_witness.call_once(|| drop(file.sync_data()));
        }
    }

    fn files(&self) -> Option<Arc<dyn Files>> {
        Some(Arc::new(FilesIn(self.path.join(LOG))))
    }

    fn room(&self) -> u64 {
        fs4::available_space(&self.path).unwrap_or(u64::MAX)
    }
}
