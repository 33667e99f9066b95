//! A store's folder: its label and lock, its two databases, and the witness of the log's length.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, Instant};

use super::ring::Ring;
use super::sled::Sled;
use super::{Database, KeyValue, Volume};
use crate::store::StoreErrorKind::{Damaged, Locked, Unavailable, Unusable};
use crate::store::embedded::REMEDY;
use crate::store::{FORMAT, StoreError};

const LABEL: &str = "evenfold";
const WITNESS: &str = "witness";
const LOG: &str = "log";
const NEW_LOG: &str = "log.new";
const DERIVED: &str = "derived";
const OLD_DERIVED: &str = "derived.old";
/// In a database's folder, says how far its engine has synced. It is written without waiting.
pub const SYNCED: &str = "synced";

/// The engine of a folder's databases.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Sled,
    #[cfg(feature = "fjall")]
    Fjall,
}

impl Engine {
    /// The engine of the store in `path`, or the default one. [`claim`] checks the label properly.
    pub fn of(path: &Path) -> Result<Self, StoreError> {
        let label = File::open(path.join(LABEL)).and_then(|label| read_label(&label));
        match label.is_ok_and(|text| text.trim_ascii() == label_text("fjall").trim().as_bytes()) {
            true => Self::fjall(path),
            false => Ok(Self::Sled),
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
    engine: Engine,
    witness: Option<File>,
    first_witness: Once,
    /// Holds the lock.
    _label: File,
    _temporary: Option<tempfile::TempDir>,
}

impl Folder {
    pub fn for_store(path: &Path, engine: Engine, create: bool) -> Result<Self, StoreError> {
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
        Ok(Self { path, engine, witness, first_witness, _label: label, _temporary: None })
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
        let label = claim(&path, "views", true)?;
        let (engine, first_witness) = (Engine::Sled, Once::new());
        Ok(Self {
            path,
            engine,
            witness: None,
            first_witness,
            _label: label,
            _temporary: temporary,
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
        let mut db = self.engine.open(&path, database)?;
        if database == Database::Log {
            db = Box::new(Ring::open(db, &path, self.witness()?.is_empty())?);
        }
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

    fn room(&self) -> u64 {
        fs4::available_space(&self.path).unwrap_or(u64::MAX)
    }
}

/// Locks the folder and checks its label. Nothing is changed in a folder that is refused.
fn claim(path: &Path, kind: &str, create: bool) -> Result<File, StoreError> {
    let shown = path.display();
    let failed = |error| io_error(path, error);
    let label_path = path.join(LABEL);
    let foreign = || {
        Unusable.because(format_args!(
            "{shown} holds other files and is not an Evenfold store: name a new or empty folder"
        ))
    };
    if path.as_os_str().is_empty() {
        return Err(Unusable.because("the store's location is empty"));
    }
    if path.exists() && !path.is_dir() {
        return Err(Unusable.because(format_args!("{shown} is a file, not a store's folder")));
    }
    if !label_path.is_file() {
        if holds_more_than_label(path).map_err(failed)? {
            return Err(foreign());
        }
        if !create {
            return Err(Unusable.because(format_args!("there is no Evenfold store at {shown}")));
        }
        create_folder(path).map_err(failed)?;
    }

    let mut label = open_file(&label_path, create).map_err(failed)?;
    let held = |error: &TryLockError| matches!(error, TryLockError::WouldBlock);
    patiently(|| label.try_lock(), held).map_err(|error| match error {
        TryLockError::WouldBlock => Locked.because(format_args!(
            "{shown} is locked: another app has it open, and a folder serves one at a time"
        )),
        TryLockError::Error(error) => failed(error),
    })?;

    let text = read_label(&label).map_err(failed)?;
    let words: Vec<&str> = str::from_utf8(&text).unwrap_or_default().split_whitespace().collect();
    match words[..] {
        ["evenfold", "format", format, ..] if format != FORMAT.to_string() => Err(Unusable
            .because(format_args!(
                "{shown} has format {format}, which needs a newer Evenfold: this one reads {FORMAT}"
            ))),
        ["evenfold", "format", _, found] if found == kind => Ok(label),
        ["evenfold", "format", _, found] => Err(Unusable
            .because(format_args!("{shown} is a {found} folder, and was opened as a {kind} one"))),
        // The label is written before anything else, so this is a creation that was cut short.
        _ if text.iter().all(|&byte| byte == 0)
            && !holds_more_than_label(path).map_err(failed)? =>
        {
            let text = label_text(kind);
            label.rewind().and_then(|()| label.write_all(text.as_bytes())).map_err(failed)?;
            label.sync_all().and_then(|()| sync_folder(path)).map_err(failed)?;
            Ok(label)
        }
        _ => Err(foreign()),
    }
}

fn label_text(kind: &str) -> String {
    format!("evenfold format {FORMAT} {kind}\n")
}

fn read_label(label: &File) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    label.take(256).read_to_end(&mut text).map(|_| text)
}

fn holds_more_than_label(path: &Path) -> io::Result<bool> {
    // What file systems, desktops and version control leave in an empty folder.
    const LITTER: [&str; 6] =
        ["lost+found", ".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", ".gitignore"];
    if !path.exists() {
        return Ok(false);
    }
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let name = entry.file_name();
        let is_label = name == LABEL && entry.file_type()?.is_file();
        if !is_label && !LITTER.iter().any(|litter| name == *litter) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Tries again for a short while, because a store that has just been dropped closes behind.
pub fn patiently<T, E>(
    attempt: impl Fn() -> Result<T, E>,
    is_held: impl Fn(&E) -> bool,
) -> Result<T, E> {
    let deadline = Instant::now() + Duration::from_secs(3);
    loop {
        match attempt() {
            Err(error) if is_held(&error) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}

pub fn io_error(path: &Path, error: io::Error) -> StoreError {
    use io::ErrorKind::{NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    let lasting = matches!(error.kind(), NotADirectory | PermissionDenied | ReadOnlyFilesystem);
    let kind = if lasting { Unusable } else { Unavailable };
    kind.because(format_args!("{}: {error}", path.display()))
}

pub fn in_use(path: &Path) -> StoreError {
    Locked.because(format_args!("{} is in use", path.display()))
}

pub fn damage_in(file: &Path, offset: u64) -> String {
    format!("{} is damaged at byte {offset}", file.display())
}

/// The error for damage that was found before the engine saw the file.
pub fn refusal(file: &Path, offset: u64, database: Database) -> StoreError {
    let place = damage_in(file, offset);
    match database {
        Database::Log => Damaged.because(format_args!("{place}, and was left as it is; {REMEDY}")),
        Database::Derived => Damaged.because(place),
    }
}

/// Writes over the start of a file, for callers to whom a failure does no harm.
pub fn overwrite(mut file: &File, bytes: &[u8]) {
    let _ = file.rewind().and_then(|()| file.write_all(bytes));
}

pub fn open_file(path: &Path, create: bool) -> io::Result<File> {
    File::options().read(true).write(true).create(create).truncate(false).open(path)
}

/// Makes a folder and its missing parents, so that they survive a loss of power.
fn create_folder(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

pub fn sync_tree(path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true => sync_tree(&entry.path())?,
            false => open_file(&entry.path(), false)?.sync_all()?,
        }
    }
    sync_folder(path)
}

/// Only Unix can sync a folder.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}

fn remove_tree(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_dir_all(path))
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
