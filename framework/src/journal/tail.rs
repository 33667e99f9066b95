//! The bounded list of recent commits, from which views are brought up to date without waiting.
//!
//! It has two parts. The *followed* part holds every commit above `start`, up to `through`. On a
//! shared store this node's own commits can lie *ahead* of it, with others' missing between them.

use std::collections::VecDeque;
use std::collections::vec_deque::Iter;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Entry;
use super::readers::{Pace, Readers, TailReader};
use crate::domain::Position;
use crate::store::Page;

/// The tail's room in bytes is this much for each commit that it has room for.
const ORDINARY_COMMIT: usize = 512;

/// This many commits stay although no processor needs them, for subscriptions that keep pace.
const SPARE_COMMITS: usize = 2048;
/// The delay for each commit while a running view is about to fall off the tail.
const LONGEST_DELAY: Duration = Duration::from_micros(200);

pub(crate) struct Tail {
    state: Mutex<TailState>,
    grew: Notify,
    capacity: usize,
}

#[derive(Default)]
struct TailState {
    followed: VecDeque<Arc<Entry>>,
    ahead: VecDeque<Arc<Entry>>,
    extent: TailBounds,
    size: usize,
    evicted: u64,
    readers: Readers,
}

/// The tail's bounds at one moment. None of them ever falls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct TailBounds {
    /// Nothing at or below this is held.
    pub start: Position,
    /// Nothing between `start` and this is missing.
    pub through: Position,
    /// The highest position of either part.
    pub last: Position,
    /// The highest commit that an entity has relied on without this node having pushed it.
    pub floor: Position,
}

fn above(part: &VecDeque<Arc<Entry>>, after: Position) -> Iter<'_, Arc<Entry>> {
    // Most readers keep pace, so the search starts at the end.
    let mut reach = 1;
    while reach < part.len() && part[part.len() - reach].position() > after {
        reach *= 2;
    }
    let (mut low, mut high) = (part.len().saturating_sub(reach), part.len());
    while low < high {
        let middle = low.midpoint(high);
        if part[middle].position() <= after { low = middle + 1 } else { high = middle }
    }
    part.range(low..)
}

impl Tail {
    pub fn new(end: Position, capacity: usize) -> Self {
        let extent = TailBounds { start: end, through: end, last: end, floor: end };
        let state = TailState { extent, ..TailState::default() };
        Self { state: Mutex::new(state), grew: Notify::new(), capacity }
    }

    pub fn extent(&self) -> TailBounds {
        self.state.lock().extent
    }

    /// Adds this node's commits, in order. If it is `alone`, nothing lies between them.
    pub(super) fn push(&self, entries: impl Iterator<Item = Arc<Entry>>, alone: bool) {
        self.grow(alone, |state| {
            for entry in entries {
                if entry.position() <= state.extent.through {
                    continue;
                }
                state.size += entry.size;
                state.extent.last = entry.position();
                if alone {
                    state.extent.through = entry.position();
                    state.followed.push_back(entry);
                } else {
                    state.ahead.push_back(entry);
                }
            }
        });
    }

    /// Adds a page that was read after some earlier value of `through`. Those of its commits that
    /// are among `with_states` are taken from there.
    pub(super) fn follow(&self, page: Page, mut with_states: VecDeque<Arc<Entry>>) {
        self.grow(false, |state| {
            let through = state.extent.through;
            with_states.retain(|entry| entry.position() > through);
            for stored in page.commits.into_iter().filter(|stored| stored.position > through) {
                let own = state.ahead.pop_front_if(|own| own.position() == stored.position);
                let replayed = with_states.pop_front_if(|it| it.position() == stored.position);
                state.followed.push_back(own.unwrap_or_else(|| {
                    let entry = replayed.unwrap_or_else(|| Entry::read(stored));
                    state.size += entry.size;
                    entry
                }));
            }
            state.extent.through = through.max(page.through);
            state.extent.last = state.extent.last.max(page.through);
        });
    }

    /// Starts again at `position`. Readers that are behind it go on from the store.
    pub(super) fn skip_to(&self, position: Position) {
        self.grow(false, |TailState { followed, ahead, extent, size, evicted, .. }| {
            for part in [followed, ahead] {
                while let Some(entry) = part.pop_front_if(|entry| entry.position() <= position) {
                    (*size, *evicted) = (*size - entry.size, *evicted + 1);
                }
            }
            for bound in [&mut extent.start, &mut extent.through, &mut extent.last] {
                *bound = position.max(*bound);
            }
        });
    }

    /// A node that is not `alone` keeps all that fits, since watchers check their guesses on it.
    fn grow(&self, alone: bool, add: impl FnOnce(&mut TailState)) {
        // Freed outside the lock.
        let mut evicted = Vec::new();
        {
            let state = &mut *self.state.lock();
            add(state);
            let unneeded = if alone { state.readers.lowest() } else { Position::START };
            let is_spare = |followed: &VecDeque<Arc<Entry>>| {
                followed.len() > SPARE_COMMITS && followed[0].position() <= unneeded
            };
            while (is_spare(&state.followed)
                || state.followed.len() + state.ahead.len() > self.capacity
                || state.size > self.capacity.saturating_mul(ORDINARY_COMMIT))
                && let Some(oldest) = state.followed.pop_front().or_else(|| state.ahead.pop_front())
            {
                state.size -= oldest.size;
                state.extent.start = oldest.position();
                state.extent.through = state.extent.through.max(oldest.position());
                state.evicted += 1;
                evicted.push(oldest);
            }
        }
        self.grew.notify_waiters();
    }

    /// Keeps the commits above `after`, as far as they fit, until the reader has passed them.
    pub fn reader(&self, after: Position, pace: Pace) -> Arc<TailReader> {
        self.state.lock().readers.add(after, pace)
    }

    /// How long the writer pauses for each commit, so that views can keep up.
    ///
    /// It grows with the square of the slowest view's lag, from nothing at half of the tail. A view
    /// that has fallen off the tail or has stalled slows nobody.
    pub(super) fn delay_per_commit(&self) -> Duration {
        let state = &mut *self.state.lock();
        let held = state.followed.len() + state.ahead.len();
        let fill = held.max(state.size / ORDINARY_COMMIT) as f64 / self.capacity.max(1) as f64;
        let slowest = (fill > 0.5).then(|| state.readers.slowest_moving(state.extent.start));
        let Some(after) = slowest.flatten() else { return Duration::ZERO };
        let behind = above(&state.followed, after).len() + above(&state.ahead, after).len();
        let lag = fill * behind as f64 / held.max(1) as f64;
        LONGEST_DELAY.mul_f64((2.0 * lag - 1.0).clamp(0.0, 1.0).powi(2))
    }

    pub fn raise_floor(&self, to: Position) {
        let extent = &mut self.state.lock().extent;
        extent.floor = extent.floor.max(to);
    }

    /// Waits until `is_met` holds.
    pub async fn until(&self, is_met: impl Fn(TailBounds) -> bool) {
        loop {
            let grew = self.grew.notified();
            if is_met(self.extent()) {
                return;
            }
            grew.await;
        }
    }

    /// Up to `limit` followed commits above `after` and the rest of the last one's transaction, with
    /// the position that they reach; or `None` if some of them have been evicted.
    pub fn read(&self, after: Position, limit: usize) -> Option<(Vec<Arc<Entry>>, Position)> {
        let state = self.state.lock();
        if after < state.extent.start {
            return None;
        }
        let mut later = above(&state.followed, after);
        let mut entries: Vec<_> = later.by_ref().take(limit).cloned().collect();
        if let Some(last) = entries.last().cloned() {
            entries.extend(later.take_while(|next| next.is_joined_to(&last)).cloned());
        }
        let through = match entries.last() {
            Some(last) if entries.len() >= limit => last.position(),
            _ => state.extent.through.max(after),
        };
        Some((entries, through))
    }

    /// The extent, with the followed commits above one position and those ahead above another.
    pub fn since(&self, followed: Position, ahead: Position) -> (TailBounds, Vec<Arc<Entry>>) {
        let state = self.state.lock();
        let entries = above(&state.followed, followed).chain(above(&state.ahead, ahead));
        (state.extent, entries.cloned().collect())
    }

    /// How many commits it has ever held.
    pub fn count(&self) -> u64 {
        let state = self.state.lock();
        state.evicted + (state.followed.len() + state.ahead.len()) as u64
    }

    /// How many commits it holds above `after`.
    pub fn count_above(&self, after: Position) -> usize {
        let state = self.state.lock();
        above(&state.followed, after).len() + above(&state.ahead, after).len()
    }
}
