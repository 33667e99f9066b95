//! Reads of the stored journal, shared by the shards of one processor while they catch up.
//!
//! A page is read and decoded once, and kept until every shard has taken it. The fastest shard
//! waits when it is a few pages ahead, but only for shards that are moving. One that has halted or
//! paused has no cursor, and one that stalls is left behind, to read for itself later.

use std::sync::Arc;

use foldhash::HashMap;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::node::PAGE;
use super::transactions::read_whole;
use super::{Entry, FeedBatch, Node, Selection};
use crate::base::{Error, deadline_after, guarded_async};
use crate::domain::Position;

/// How many pages the fastest reader may be ahead of the slowest.
const WINDOW: usize = 4;
/// Nobody waits for a reader that has not asked for a page for the app's timeout divided by this.
const PARTS_OF_TIMEOUT: u32 = 5;

type PageRead = Shared<BoxFuture<'static, Result<Arc<FeedBatch>, Error>>>;

pub(crate) struct PageCache {
    pub(super) node: Arc<Node>,
    pub(super) selection: Arc<Selection>,
    /// Whether the next page is read while one is worked on, and passed ones stay for late readers.
    is_shared: bool,
    state: Mutex<PageCacheState>,
    moved: Notify,
}

#[derive(Default)]
struct PageCacheState {
    /// Oldest first.
    pages: Vec<CachedPage>,
    /// Each reader's position, and the time at which it counts as stalled.
    cursors: HashMap<u64, (Position, Instant)>,
    last_id: u64,
}

struct CachedPage {
    after: Position,
    read: PageRead,
}

impl CachedPage {
    /// Where it ends, once it has been read and holds something.
    fn through(&self) -> Option<Position> {
        Some(self.read.peek()?.as_ref().ok()?.through).filter(|through| *through > self.after)
    }
}

impl PageCacheState {
    fn find(&self, after: Position) -> Option<&CachedPage> {
        self.pages
            .iter()
            .find(|page| page.after == after || page.after < after && page.through() > Some(after))
    }

    /// The cached pages that a reader at `after` will take, in order.
    fn chain(&self, after: Position) -> impl Iterator<Item = &CachedPage> {
        std::iter::successors(self.find(after), |page| self.find(page.through()?))
    }

    fn moving_cursors(&self) -> impl Iterator<Item = &(Position, Instant)> {
        let now = Instant::now();
        self.cursors.values().filter(move |(_, stalls_at)| *stalls_at > now)
    }

    /// If a moving reader is a whole window behind `after`, the time at which it counts as stalled.
    fn blocked_until(&self, after: Position) -> Option<Instant> {
        let is_far_behind = |(position, _): &&(Position, Instant)| {
            self.chain(*position).skip(WINDOW - 1).any(|page| page.through() == Some(after))
        };
        self.moving_cursors().filter(is_far_behind).map(|(_, stalls_at)| *stalls_at).min()
    }

    /// Drops the oldest pages that no moving reader will take, while there are more than `keep`.
    fn evict(&mut self, keep: usize) {
        let chains = self.moving_cursors().flat_map(|(position, _)| self.chain(*position));
        let needed: Vec<_> = chains.map(|page| page.after).collect();
        let mut excess = self.pages.len().saturating_sub(keep);
        self.pages.retain(|page| {
            let is_evicted = excess > 0 && !needed.contains(&page.after);
            excess -= usize::from(is_evicted);
            !is_evicted
        });
    }
}

impl PageCache {
    /// A cache for several readers of one selection, which also reads ahead.
    pub fn shared(node: Arc<Node>, selection: Arc<Selection>) -> Arc<Self> {
        Arc::new(Self { is_shared: true, ..Self::private(node, selection) })
    }

    /// A cache for one reader, which keeps nothing that has been taken.
    pub(super) fn private(node: Arc<Node>, selection: Arc<Selection>) -> Self {
        Self { node, selection, is_shared: false, state: Mutex::default(), moved: Notify::new() }
    }

    pub(super) fn cursor(self: &Arc<Self>, after: Position) -> PageCursor {
        let state = &mut *self.state.lock();
        state.last_id += 1;
        state.cursors.insert(state.last_id, (after, self.stall_deadline()));
        PageCursor { cache: self.clone(), id: state.last_id }
    }

    fn stall_deadline(&self) -> Instant {
        deadline_after(self.node.settings.timeout / PARTS_OF_TIMEOUT)
    }

    /// The read of the page that holds what follows `after`, or until when to wait for others.
    fn request(&self, after: Position) -> Result<PageRead, Instant> {
        let state = &mut *self.state.lock();
        // A read that failed, or found nothing, is made again.
        state.pages.retain(|page| page.read.peek().is_none() || page.through().is_some());
        if let Some(page) = state.find(after) {
            return Ok(page.read.clone());
        }
        if let Some(deadline) = state.blocked_until(after) {
            return Err(deadline);
        }
        let read = self.start_read(after);
        state.pages.push(CachedPage { after, read: read.clone() });
        Ok(read)
    }

    fn start_read(&self, after: Position) -> PageRead {
        let (journal, selection) = (self.node.store.journal.clone(), self.selection.clone());
        let read = self.node.tasks.detached(async move {
            // A panic would poison the shared future for all its readers.
            let read = read_whole(&*journal, after, &selection.aggregates, PAGE);
            let page = guarded_async("reading the journal", read).await??;
            let entries = page.commits.into_iter().map(Entry::read).collect();
            Ok(Arc::new(FeedBatch { entries, through: page.through }))
        });
        read.map(Result::flatten).boxed().shared()
    }
}

/// One reader's place in the cache.
pub(super) struct PageCursor {
    cache: Arc<PageCache>,
    id: u64,
}

impl PageCursor {
    /// The commits that follow `after`, up to the end of a page.
    pub async fn read(&self, after: Position) -> Result<FeedBatch, Error> {
        let cache = &self.cache;
        let page = loop {
            self.move_to(after);
            let moved = cache.moved.notified();
            match cache.request(after) {
                Ok(read) => break read.await?,
                Err(deadline) => drop(timeout_at(deadline, moved).await),
            }
        };
        self.move_to(page.through);
        if cache.is_shared && page.through < cache.node.tail.extent().start {
            let _ = cache.request(page.through);
        }
        let passed = page.entries.partition_point(|entry| entry.position() <= after);
        Ok(FeedBatch { entries: page.entries[passed..].to_vec(), through: page.through })
    }

    fn move_to(&self, position: Position) {
        let state = &mut *self.cache.state.lock();
        let before = state.cursors.insert(self.id, (position, self.cache.stall_deadline()));
        state.evict(if self.cache.is_shared { WINDOW } else { 0 });
        if before.is_none_or(|(before, _)| before != position) {
            self.cache.moved.notify_waiters();
        }
    }
}

impl Drop for PageCursor {
    fn drop(&mut self) {
        let state = &mut *self.cache.state.lock();
        state.cursors.remove(&self.id);
        state.evict(0);
        self.cache.moved.notify_waiters();
    }
}
