//! The log's state, which its threads share.

use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use tokio::sync::watch;

use super::database::LogDatabase;
use super::garbage::Garbage;
use crate::domain::Position;
use crate::store::embedded::derived::Derived;
use crate::store::error::StoreError;

/// What the writer shares with readers.
pub struct LogShared {
    pub db: LogDatabase,
    pub derived: Arc<Derived>,
    pub garbage: Garbage,
    /// The position of the last durable commit.
    pub end: watch::Sender<Position>,
    /// Set by the first failed write, after which what the disk holds is unknown.
    pub(super) failure: OnceLock<StoreError>,
    /// Held from the first write of a mark until it is synced, or `failure` is set.
    pub(super) unsynced_marks: RwLock<()>,
}

impl LogShared {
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
