//! The log, as the runtime sees it: a journal and marks.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use tokio::sync::{Semaphore, oneshot};

use super::errors::closed;
use super::log::{EncodedAppends, Log, LogReader, LogShared, LogWork, marks};
use super::threads::blocking;
use super::vault::FileVault;
use super::{LogEngine, backup};
use crate::domain::{EntityKey, Position, Timestamp};
use crate::store::StoreErrorKind::Unusable;
use crate::store::{
    Append, AtomicAppend, Capabilities, Head, Journal, Load, Loaded, Marks, Outcome, Page,
};
use crate::store::{StoreError, Stored, Swap, format};

/// How many reads of one kind run at once. Each takes a thread.
const MOST_READERS: usize = 8;
/// A group of loads is shared between threads, so that their reads of the disk overlap.
const THREADS_PER_LOAD: usize = MOST_READERS / 2;
const SMALLEST_PART: usize = 8;
/// A part is given no more commits once it has this many bytes.
const LOAD_BYTES: usize = 1024 * 1024;
/// The writer takes this many entities of a purge at once, so that appends do not wait for long.
const PURGED_AT_ONCE: usize = 512;

pub struct LogJournal {
    log: Arc<Log>,
    /// It is closed with the log.
    vault: Arc<FileVault>,
    backups_on: LogEngine,
    /// Whether no earlier release can open it, so that every feature may be used.
    is_in_newest_format: bool,
    /// Reads of entities have their own turns, so that no command waits behind a scan.
    loads: Arc<Semaphore>,
    scans: Arc<Semaphore>,
    /// A backup can take minutes, and marks must not wait for it.
    backups: Arc<Semaphore>,
    purges: Arc<Semaphore>,
}

impl LogJournal {
    pub fn new(
        log: Log,
        vault: Arc<FileVault>,
        backups_on: LogEngine,
        is_in_newest_format: bool,
    ) -> Self {
        let [loads, scans, backups, purges] =
            [(); 4].map(|()| Arc::new(Semaphore::new(MOST_READERS)));
        Self {
            log: Arc::new(log),
            vault,
            backups_on,
            is_in_newest_format,
            loads,
            scans,
            backups,
            purges,
        }
    }

    async fn write(&self, group: EncodedAppends) -> Vec<Outcome> {
        let ((reply, outcomes), count) = (oneshot::channel(), group.appends.len());
        match self.log.submit(LogWork::Append(group, reply)) {
            Ok(()) => outcomes.await.unwrap_or_else(|_| vec![Outcome::Unknown(closed()); count]),
            Err(error) => vec![Outcome::Refused(error); count],
        }
    }

    /// Runs `read` on a thread. Its turn never rests with the caller, who may not poll again.
    async fn read_in_turn<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        read: impl FnOnce(&LogShared) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (log, turns) = (self.log.shared.clone(), turns.clone());
        log.check()?;
        let run = move |turn| {
            let _turn = turn;
            read(&log)
        };
        if let Ok(turn) = turns.clone().try_acquire_owned() {
            return blocking(move || run(turn)).await;
        }
        let (reply, result) = oneshot::channel();
        tokio::spawn(async move {
            if let Ok(turn) = turns.acquire_owned().await
                && !reply.is_closed()
            {
                let _ = reply.send(blocking(move || run(turn)).await);
            }
        });
        result.await.map_err(|_| closed())?
    }
}

fn load_all(log: &LogShared, group: &[Load]) -> Vec<Result<Loaded, StoreError>> {
    let (mut reader, mut size) = (LogReader::new(&log.db), 0);
    let load = |load: &Load| {
        let mut head = log.derived.load_head(&load.entity)?;
        let mut commits = Vec::new();
        if load.wants_commits(head.to_head()) && size < LOAD_BYTES {
            (head, commits) = reader.history(&log.derived, &load.entity, head, load.after)?;
            commits.retain(|_| load.wants_commits(head.to_head()));
            size += commits.iter().map(|stored| stored.commit.size()).sum::<usize>();
        }
        Ok(Loaded::new(head.to_head(), commits))
    };
    group.iter().map(load).collect()
}

#[async_trait]
impl Journal for LogJournal {
    async fn append(&self, group: &[Append]) -> Vec<Outcome> {
        self.write(EncodedAppends::new(group)).await
    }

    async fn append_atomic(&self, group: &[AtomicAppend]) -> Vec<Outcome> {
        self.write(EncodedAppends::atomic(group)).await
    }

    async fn head(&self, entity: &EntityKey) -> Result<Head, StoreError> {
        self.log.shared.check()?;
        if let Some(head) = self.log.shared.derived.recent_head(entity) {
            return Ok(head.to_head());
        }
        let entity = entity.clone();
        self.read_in_turn(&self.loads, move |log| Ok(log.derived.head(&entity)?.to_head())).await
    }

    async fn end(&self) -> Result<Position, StoreError> {
        self.log.shared.check()?;
        Ok(*self.log.shared.end.borrow())
    }

    async fn seek(&self, time: Timestamp) -> Result<Position, StoreError> {
        let end = self.end().await?;
        self.read_in_turn(&self.scans, move |log| LogReader::new(&log.db).seek(time, end)).await
    }

    async fn history(
        &self,
        entity: &EntityKey,
        after: Position,
    ) -> Result<Vec<Stored>, StoreError> {
        let entity = entity.clone();
        self.read_in_turn(&self.loads, move |log| {
            let head = log.derived.head(&entity)?;
            Ok(LogReader::new(&log.db).history(&log.derived, &entity, head, after)?.1)
        })
        .await
    }

    async fn load(&self, group: &[Load]) -> Vec<Result<Loaded, StoreError>> {
        let size = group.len().div_ceil(THREADS_PER_LOAD).max(SMALLEST_PART);
        let parts = group.chunks(size).map(|part| async move {
            let loads = part.to_vec();
            let loaded = self.read_in_turn(&self.loads, move |log| Ok(load_all(log, &loads))).await;
            loaded.unwrap_or_else(|error| vec![Err(error); part.len()])
        });
        join_all(parts).await.into_iter().flatten().collect()
    }

    async fn read(
        &self,
        after: Position,
        aggregates: &[String],
        limit: usize,
    ) -> Result<Page, StoreError> {
        let end = self.end().await?;
        if end <= after {
            return Ok(Page::new(Vec::new(), after));
        }
        let aggregates = aggregates.to_vec();
        let page = move |log: &LogShared| LogReader::page(log, after, end, &aggregates, limit);
        self.read_in_turn(&self.scans, page).await
    }

    async fn wait(&self, after: Position) {
        let _ = self.log.shared.end.subscribe().wait_for(|end| *end > after).await;
    }

    async fn backup(&self, folder: &Path) -> Result<Position, StoreError> {
        let (log, folder, engine) = (self.log.clone(), folder.to_owned(), self.backups_on);
        // A cut holds up rewrites, so it must not rest with the caller.
        self.read_in_turn(&self.backups, move |shared| {
            let (reply, cut) = oneshot::channel();
            log.submit(LogWork::Cut(reply))?;
            backup::write(shared, &cut.blocking_recv().map_err(|_| closed())??, &folder, engine)
        })
        .await
    }

    async fn purge(&self, tombstones: &[(EntityKey, Position)]) -> Result<(), StoreError> {
        self.log.shared.check()?;
        for some in tombstones.chunks(PURGED_AT_ONCE) {
            let (log, some) = (self.log.clone(), some.to_vec());
            self.read_in_turn(&self.purges, move |_| log.purge(some)).await?;
        }
        Ok(())
    }

    async fn raise_format(&self, format: u32) -> Result<(), StoreError> {
        self.log.shared.check()?;
        match self.is_in_newest_format {
            true => format::check_target(format).map(drop),
            false => Err(Unusable.because("a volume has no label in which to raise its format")),
        }
    }

    fn capabilities(&self) -> Capabilities {
        let format_upgrades = self.is_in_newest_format;
        Capabilities { grouped_loads: true, format_upgrades, atomic_appends: true }
    }

    async fn close(&self) {
        let (log, vault) = (self.log.clone(), self.vault.clone());
        let close = move || {
            vault.close();
            log.close();
        };
        let _ = tokio::task::spawn_blocking(close).await;
    }
}

#[async_trait]
impl Marks for LogJournal {
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let name = name.to_owned();
        self.read_in_turn(&self.scans, move |log| log.once_synced(marks::get(&log.db, &name)?))
            .await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let prefix = prefix.to_owned();
        let list = move |log: &LogShared| log.once_synced(marks::list(&log.db, &prefix)?);
        self.read_in_turn(&self.scans, list).await
    }

    async fn swap(
        &self,
        name: &str,
        seen: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<Swap, StoreError> {
        let (seen, new) = (seen.map(<[u8]>::to_vec), new.map(<[u8]>::to_vec));
        let (reply, swapped) = oneshot::channel();
        self.log
            .submit(LogWork::Swap(marks::MarkChange { name: name.to_owned(), seen, new }, reply))?;
        swapped.await.map_err(|_| closed())?
    }
}
