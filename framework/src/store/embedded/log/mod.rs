//! The log: commits in chunks, and marks.
//!
//! No key is written per event. Each commit points to its entity's previous one, and only the
//! ends of those chains are indexed, in the derived database.

mod chunk;
mod cut;
mod database;
mod encoded;
mod garbage;
pub mod marks;
mod purge;
mod reader;
mod recovery;
mod rewriter;
mod ring;
mod sealer;
mod segments;
mod sieve;
mod writer;

use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

pub use self::cut::Cut;
pub use self::database::LogDatabase;
pub use self::encoded::Encoded;
use self::garbage::Garbage;
pub use self::reader::Reader;
pub use self::writer::Work;
use self::writer::Writer;
use super::derived::{Derived, OpenEngine};
use super::engine::Volume;
use super::{closed, spawn_thread};
use crate::domain::Position;
use crate::store::StoreError;

pub struct Log {
    pub shared: Arc<Shared>,
    inbox: Sender<Work>,
    writer: Mutex<Option<JoinHandle<()>>>,
}

/// What the writer shares with readers.
pub struct Shared {
    pub db: LogDatabase,
    pub derived: Arc<Derived>,
    pub garbage: Garbage,
    /// The position of the last durable commit.
    pub end: watch::Sender<Position>,
    /// Set by the first failed write, after which what the disk holds is unknown.
    failure: OnceLock<StoreError>,
    /// Held from the first write of a mark until it is synced, or `failure` is set.
    unsynced_marks: RwLock<()>,
}

impl Log {
    pub fn open(volume: Arc<dyn Volume>, derived: OpenEngine) -> Result<Self, StoreError> {
        let db = LogDatabase::open(&*volume, None)?;
        let derived = Derived::open(volume.clone(), derived, |found| recovery::fits(&db, found))?;
        let garbage = Garbage::load(derived.clone()).inspect_err(|_| derived.close())?;
        let recovered = recovery::recover(&db, &derived, &garbage, &*volume);
        let recovered = recovered.inspect_err(|_| derived.close())?;

        let (end, (failure, unsynced_marks)) =
            (watch::Sender::new(recovered.end.position), Default::default());
        let shared = Arc::new(Shared { db, derived, garbage, end, failure, unsynced_marks });
        let (inbox, work) = channel();
        let (writer, own_inbox) = (Writer::new(shared.clone(), volume, &recovered), inbox.clone());
        let writer = spawn_thread("evenfold-log", move || writer.run(work, own_inbox))?;
        Ok(Self { shared, inbox, writer: Mutex::new(Some(writer)) })
    }

    pub fn submit(&self, work: Work) -> Result<(), StoreError> {
        self.inbox.send(work).map_err(|_| closed())
    }

    /// Finishes the waiting work, and releases both databases. It blocks.
    pub fn close(&self) {
        let mut writer = self.writer.lock();
        if let Some(writer) = writer.take() {
            let _ = self.submit(Work::Stop);
            let _ = writer.join();
        }
        let _ = self.shared.failure.set(closed());
        self.shared.derived.close();
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let _ = self.submit(Work::Stop);
    }
}

impl Shared {
    /// Fails once the log is closed, or may hold commits that its heads do not show.
    pub fn check(&self) -> Result<(), StoreError> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Gives marks that have just been read, once they are known to be durable. It blocks.
    pub fn once_synced<T>(&self, marks: T) -> Result<T, StoreError> {
        drop(self.unsynced_marks.read());
        self.check().map(|()| marks)
    }
}
