//! One running app's hold on its store.

use std::any::Any;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, watch};

use super::appends::AnyAppend;
use super::catalog::TableListing;
use super::purges::{CachedPurges, RECORD_LEASE};
use super::state_replay::StateReplay;
use super::tail::Tail;
use super::transactions::read_whole;
use super::writer::{self, AppendListener, AppendResult, Submission, Write};
use super::{Schema, Selection, Stamps};
use crate::base::{Backoff, Settings, Tasks};
use crate::domain::{CommitId, Position};
use crate::store::{Page, Sharing, Store, StoreError, StoreErrorKind, format};

/// The most commits that a reader takes at once.
pub(super) const PAGE: usize = 4096;

pub(crate) struct Node {
    /// Drawn at random on each opening.
    pub id: u64,
    pub store: Store,
    pub settings: Settings,
    /// What its snapshots and tables are stamped with.
    pub stamps: Stamps,
    pub tasks: Tasks,
    pub tail: Tail,
    /// The journal's end when the app opened.
    pub opened_at: Position,
    /// Turns for long scans of shared rows, each of which holds a connection.
    pub long_scans: Semaphore,
    /// Turns for watched queries to read again, so that they leave commands most of the processor.
    pub watch_reads: Semaphore,
    /// The aggregates whose commits go onto the tail with their states.
    state_schemas: OnceLock<Vec<Schema>>,
    /// The aggregates that compute tags by which a view selects.
    tag_schemas: OnceLock<Vec<Schema>>,
    /// The last commit that it has followed which closes an entity or is a tombstone.
    pub last_marker: watch::Sender<Position>,
    /// Whether an entity can be closed without raising the store's format first.
    takes_markers: AtomicBool,
    pub(super) cached_purges: CachedPurges,
    pub(super) catalog: TableListing,
    extensions: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
    is_alone: AtomicBool,
    serial: AtomicU64,
    /// Bounded by the busy entities, each of which has one append in flight.
    writer: mpsc::UnboundedSender<Submission>,
}

impl Node {
    pub async fn start(
        store: Store,
        settings: Settings,
        stamps: Stamps,
    ) -> Result<Arc<Self>, StoreError> {
        let opened_at = store.journal.end().await?;
        let (writer, submissions) = mpsc::unbounded_channel();
        let node = Arc::new(Self {
            id: getrandom::u64().map_err(|error| StoreErrorKind::Unavailable.because(error))?,
            tail: Tail::new(opened_at, settings.tail),
            tasks: Tasks::on_this_runtime(),
            long_scans: Semaphore::new(2),
            watch_reads: Semaphore::new(2 * Handle::current().metrics().num_workers()),
            state_schemas: OnceLock::new(),
            tag_schemas: OnceLock::new(),
            last_marker: watch::Sender::default(),
            // Where no format can be raised, an older release fails on the marker itself.
            takes_markers: AtomicBool::new(!store.journal.capabilities().format_upgrades),
            cached_purges: CachedPurges::default(),
            catalog: TableListing::default(),
            extensions: Mutex::default(),
            is_alone: AtomicBool::new(true),
            serial: AtomicU64::new(0),
            store,
            settings,
            stamps,
            opened_at,
            writer,
        });
        if node.store.sharing != Sharing::Exclusive {
            node.expect_others();
        }
        node.stop_with_the_store();
        node.tasks.spawn(writer::run(node.clone(), submissions));
        Ok(node)
    }

    fn stop_with_the_store(&self) {
        let Some(mut failure) = self.store.failure.clone() else { return };
        let tasks = self.tasks.clone();
        self.tasks.spawn(async move {
            if let Ok(Some(error)) = failure.wait_for(Option::is_some).await.as_deref() {
                tasks.fail(error);
            }
        });
    }

    /// Whether every commit in the journal has been reported by this node's writer. Then cached
    /// entities are current, and the tail has no gaps.
    pub fn is_alone(&self) -> bool {
        self.is_alone.load(SeqCst)
    }

    /// From now on the journal may have commits that the writer did not report.
    pub(super) fn expect_others(self: &Arc<Self>) {
        if self.is_alone.swap(false, SeqCst) {
            self.tasks.spawn(self.clone().follow());
        }
    }

    /// Hears what the node's views select, once, before any entity is loaded.
    pub fn keep_states_for<'a>(&self, views: impl Iterator<Item = &'a Selection> + Clone) {
        let by_tag = views.clone().filter(|view| !view.tags.is_empty());
        let computing = by_tag.flat_map(|view| &view.schemas).filter(|it| it.tags_revision != 0);
        let _ = self.tag_schemas.set(computing.copied().collect());
        let schemas = views.filter(|view| view.states).flat_map(|view| &view.schemas);
        let _ = self.state_schemas.set(schemas.copied().collect());
    }

    pub(super) fn state_schemas(&self) -> &[Schema] {
        self.state_schemas.get().map_or(&[], Vec::as_slice)
    }

    pub(super) fn tag_schemas(&self) -> &[Schema] {
        self.tag_schemas.get().map_or(&[], Vec::as_slice)
    }

    /// An aggregate's schema, if some view wants its states.
    pub fn state_schema(&self, aggregate: &str) -> Option<&Schema> {
        self.state_schemas().iter().find(|schema| schema.name == aggregate)
    }

    /// The node's one `T`, made on first use. It lets a higher layer keep state for each node.
    /// A `T` must not hold the node, or neither would be freed.
    pub fn extension<T: Any + Send + Sync>(&self, make: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let mut all = self.extensions.lock();
        all.iter().find_map(|found| found.clone().downcast().ok()).unwrap_or_else(|| {
            let made = make();
            all.push(made.clone());
            made
        })
    }

    pub fn next_commit_id(&self) -> CommitId {
        CommitId { node: self.id, serial: self.serial.fetch_add(1, Relaxed) }
    }

    /// Hands an append to the writer. If the app has stopped, nobody is left to tell.
    pub fn submit(
        self: &Arc<Self>,
        write: Write<impl Into<AnyAppend>>,
        listener: Arc<dyn AppendListener>,
    ) {
        let write = Write { append: write.append.into(), decoded: write.decoded, size: write.size };
        if write.append.has_marker() && !self.takes_markers.load(SeqCst) {
            return self.tasks.spawn(self.clone().raise_format_for(Submission { write, listener }));
        }
        let _ = self.writer.send(Submission { write, listener });
    }

    async fn raise_format_for(self: Arc<Self>, submission: Submission) {
        match self.store.journal.raise_format(format::WITH_MARKERS).await {
            Ok(()) => {
                self.takes_markers.store(true, SeqCst);
                let _ = self.writer.send(submission);
            }
            Err(error) => submission.listener.completed(AppendResult::Refused(error)),
        }
    }

    /// The page after `after`, and whether a purge may have taken commits out of it.
    ///
    /// Only rows of the node's own can be behind a purge: it waits for all other readers of the tail.
    async fn next_page(&self, after: Position) -> Result<(Page, bool), StoreError> {
        let page = read_whole(&*self.store.journal, after, &[], PAGE).await?;
        let may_have_holes = self.store.sharing == Sharing::Journal
            && page.through > after
            && after < self.purges_within(RECORD_LEASE).await?.horizon();
        Ok((page, may_have_holes))
    }

    /// Reads others' commits into the tail.
    async fn follow(self: Arc<Self>) {
        let (mut backoff, mut replay) = (Backoff::FOR_STORES, StateReplay::default());
        loop {
            let after = self.tail.extent().through;
            self.store.journal.wait(after).await;
            match self.next_page(after).await {
                Ok((page, may_have_holes)) => {
                    backoff = Backoff::FOR_STORES;
                    if let Some(marker) = page.commits.iter().rfind(|it| it.commit.has_marker()) {
                        self.last_marker.send_replace(marker.position);
                    }
                    if may_have_holes {
                        self.tail.skip_to(page.through);
                        continue;
                    }
                    let with_states = replay.for_tail(&self, &page.commits).await;
                    self.tail.follow(page, with_states);
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot follow the journal");
                    backoff.wait().await;
                }
            }
        }
    }
}
