//! Follows the tail while a view is watched, and wakes the watches that each commit concerns.
//!
//! A commit's keys are known at once. Its rows' places in the indexes take a read of those rows,
//! which is done once for all watches, and which holds up no watch of a key.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::DropGuard;

use super::interests::{Interests, Staleness, WatchId, WatchScope};
use super::spawn_guarded;
use crate::base::{Error, guarded_async};
use crate::domain::Position;
use crate::journal::{Entry, Pace, TailBounds};
use crate::view::Touches;
use crate::view::core::Core;
use crate::view::question::{AnswerValue, Dependencies, Question, hash_of};
use crate::view::reader::Freshness;

/// How many rows are read at once.
const ROWS_AT_ONCE: usize = 1024;
/// With more rows than this to read, or after waiting this long for some, every watch of an index
/// reads for itself.
const MOST_UNPLACED: usize = 65_536;
const MATCH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Matcher {
    state: Arc<MatcherState>,
    _task: DropGuard,
}

struct MatcherState {
    core: Arc<Core>,
    interests: Mutex<Interests>,
    /// The rows whose places are still to be found, each with the last commit that touched it.
    unplaced: Mutex<HashMap<Vec<u8>, Position>>,
    has_unplaced: Notify,
}

impl Matcher {
    pub fn start(core: &Arc<Core>) -> Arc<Self> {
        let from = core.node.tail.extent();
        let state = Arc::new(MatcherState {
            core: core.clone(),
            interests: Mutex::new(Interests::new(from.last)),
            unplaced: Mutex::default(),
            has_unplaced: Notify::new(),
        });
        let running = state.clone();
        let task = spawn_guarded(core, async move {
            tokio::join!(running.follow(from), running.place_rows());
        });
        Arc::new(Self { state, _task: task })
    }

    pub fn register(self: Arc<Self>, question: &Question) -> WatchRegistration {
        let scope = match question {
            Question::Keys(keys) => WatchScope::Keys(keys.iter().map(|key| hash_of(key)).collect()),
            // The first read refuses an index that the view does not have.
            Question::Range(query) => {
                let index = query.index.and_then(|name| self.state.core.fold.index_number(name));
                WatchScope::Span(index, query.watched_span())
            }
        };
        let wake = Arc::new(Notify::new());
        let id = self.state.interests.lock().add(scope, wake.clone());
        WatchRegistration { matcher: self, id, wake }
    }

    pub fn refresh_all(&self) {
        self.state.interests.lock().reset_all();
    }
}

impl MatcherState {
    async fn follow(&self, mut seen: TailBounds) {
        let tail = &self.core.node.tail;
        let (on_tail, mut touches) = (tail.reader(seen.through, Pace::Free), Touches::default());
        loop {
            tail.until(|now| (now.through, now.last) != (seen.through, seen.last)).await;
            let (now, entries) = tail.since(seen.through, seen.last);
            if now.start > seen.through {
                self.interests.lock().touch_all(now.start);
            }
            // One of this node's own commits is met again when the followed part reaches it.
            for entry in entries.iter().filter(|entry| !entry.own || entry.position() > seen.last) {
                self.match_keys(entry, &mut touches);
                tokio::task::coop::consume_budget().await;
            }
            seen = now;
            on_tail.pass(seen.through);
            tokio::task::yield_now().await;
        }
    }

    fn match_keys(&self, entry: &Entry, touches: &mut Touches) {
        let (fold, position) = (&self.core.fold, entry.position());
        if fold.selection.awaits_replay(entry) || fold.route(entry, touches).is_err() {
            return self.interests.lock().touch_all(position);
        }
        for (_, key) in touches.iter() {
            let mut interests = self.interests.lock();
            interests.touch_row(key, position);
            if interests.has_indexes() {
                let mut unplaced = self.unplaced.lock();
                let last = unplaced.entry(key.to_vec()).or_default();
                *last = position.max(*last);
                if unplaced.len() > MOST_UNPLACED {
                    interests
                        .touch_indexes(unplaced.drain().map(|row| row.1).fold(position, Ord::max));
                }
                self.has_unplaced.notify_one();
            }
        }
    }

    async fn place_rows(&self) {
        loop {
            self.has_unplaced.notified().await;
            let unplaced = std::mem::take(&mut *self.unplaced.lock());
            let (keys, positions): (Vec<_>, Vec<_>) = unplaced.into_iter().unzip();
            for (keys, touched) in keys.chunks(ROWS_AT_ONCE).zip(positions.chunks(ROWS_AT_ONCE)) {
                let matched = guarded_async("a watch", self.match_places(keys, touched));
                if !matches!(timeout(MATCH_TIMEOUT, matched).await, Ok(Ok(Ok(())))) {
                    let last = positions.iter().copied().max().unwrap_or_default();
                    self.interests.lock().touch_indexes(last);
                    break;
                }
            }
        }
    }

    async fn match_places(&self, keys: &[Vec<u8>], touched: &[Position]) -> Result<(), Error> {
        let answer = self.core.look_up(keys, Freshness::default()).await?;
        let AnswerValue::Rows(rows) = answer.seen.value else {
            unreachable!("rows were asked for")
        };
        let indexes = self.interests.lock().indexes();
        for ((key, row), position) in keys.iter().zip(&rows).zip(touched) {
            for &index in &indexes {
                for mut place in self.core.fold.index_values(index, row)? {
                    place.extend_from_slice(key);
                    self.interests.lock().touch_place(Some(index), &place, *position);
                }
            }
        }
        Ok(())
    }
}

/// One shared watch's entry in the matcher, which it keeps running.
pub(super) struct WatchRegistration {
    matcher: Arc<Matcher>,
    id: WatchId,
    wake: Arc<Notify>,
}

impl WatchRegistration {
    fn interests(&self) -> parking_lot::MutexGuard<'_, Interests> {
        self.matcher.state.interests.lock()
    }

    pub async fn until(&self, cause: Staleness) {
        loop {
            let woken = self.wake.notified();
            if self.interests().is_stale(self.id, cause) {
                return;
            }
            woken.await;
        }
    }

    pub fn begin_read(&self, is_confirmed: bool) {
        self.interests().begin_read(self.id, is_confirmed);
    }

    /// The answer has every commit up to `included`.
    pub fn end_read(&self, dependencies: Dependencies, included: Position, is_confirmed: bool) {
        self.interests().end_read(self.id, dependencies, included, is_confirmed);
    }
}

impl Drop for WatchRegistration {
    fn drop(&mut self) {
        self.interests().remove(self.id);
    }
}
