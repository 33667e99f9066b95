//! The log: commits in chunks, and marks.
//!
//! No key is written per event. Each commit points to its entity's previous one, and only the
//! ends of those chains are indexed, in the derived database.

mod background;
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
mod shared;
mod sieve;
mod witness;
mod work;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

pub use self::cut::Cut;
pub use self::database::LogDatabase;
pub use self::encoded::EncodedAppends;
use self::garbage::Garbage;
use self::purge::{Purge, measure};
pub use self::reader::LogReader;
pub use self::shared::LogShared;
pub use self::work::LogWork;
use self::writer::LogWriter;
use super::derived::{Derived, OpenEngine};
use super::engine::Volume;
use super::errors::closed;
use super::threads::spawn_thread;
use crate::domain::{EntityKey, Position};
use crate::store::StoreError;

pub struct Log {
    pub shared: Arc<LogShared>,
    inbox: Sender<LogWork>,
    writer: Mutex<Option<JoinHandle<()>>>,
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
        let shared = Arc::new(LogShared { db, derived, garbage, end, failure, unsynced_marks });
        let (inbox, work) = channel();
        let (writer, own_inbox) =
            (LogWriter::new(shared.clone(), volume, &recovered), inbox.clone());
        let writer = spawn_thread("evenfold-log", move || writer.run(work, own_inbox))?;
        Ok(Self { shared, inbox, writer: Mutex::new(Some(writer)) })
    }

    pub fn submit(&self, work: LogWork) -> Result<(), StoreError> {
        self.inbox.send(work).map_err(|_| closed())
    }

    /// It blocks. The chains are walked here, so that the writer has little to do.
    pub fn purge(&self, tombstones: Vec<(EntityKey, Position)>) -> Result<(), StoreError> {
        let (db, derived) = (&self.shared.db, &self.shared.derived);
        let (mut reader, mut garbage) = (LogReader::new(db), BTreeMap::new());
        let (mut due, mut with_waypoints) = (Vec::new(), Vec::new());
        for (entity, position) in tombstones {
            let head = derived.load_head(&entity)?;
            if head.position != position || position == Position::START {
                return Err(StoreError::no_tombstone(&entity, position));
            }
            if head.purged_at().is_none() {
                measure(db, &mut reader, (&entity, position), &mut garbage)?;
                with_waypoints.extend(head.has_waypoints().then(|| entity.clone()));
                due.push((entity, position));
            }
        }
        if due.is_empty() {
            return Ok(());
        }
        // A flush that has the purge then has this too, and a replay of the purge repeats it.
        derived.remove_snapshots(due.iter().map(|(entity, _)| entity))?;
        let purge = Purge { tombstones: due, garbage: garbage.into_values().collect() };
        let (reply, done) = oneshot::channel();
        self.submit(LogWork::Purge(purge, reply))?;
        done.blocking_recv().map_err(|_| closed())??;
        with_waypoints.iter().try_for_each(|entity| derived.remove_waypoints(entity))
    }

    /// Finishes the waiting work, and releases both databases. It blocks.
    pub fn close(&self) {
        let mut writer = self.writer.lock();
        if let Some(writer) = writer.take() {
            let _ = self.submit(LogWork::Stop);
            let _ = writer.join();
        }
        let _ = self.shared.failure.set(closed());
        self.shared.derived.close();
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let _ = self.submit(LogWork::Stop);
    }
}
