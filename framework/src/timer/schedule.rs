//! The soonest timers of one lane, as a state machine without I/O.
//!
//! It holds every pending timer up to a *frontier*, and commits keep those up to date. Later ones
//! are only in the view, from which the next page is read when no timer is left to wait for. So
//! each timer is read once, and one that fails is retried from memory, beside the sound ones.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::Serialize;
use tokio::time::Instant;

use super::PendingTimer;
use crate::base::Backoff;
use crate::domain::{EntityKey, Timestamp};
use crate::view::Cursor;

/// How many timers are read from the view at once. A longer page would take a second fetch, and on
/// a server it would wait its turn among the application's long scans.
pub(super) const PAGE: usize = 1000;
/// When this many timers wait, the later half is left to the view.
const MOST_WAITING: usize = 8 * PAGE;
/// Failed timers beyond this many are left to the view, and read again after the longest pause.
const MOST_BACKING_OFF: usize = 16_384;
/// First attempts and retries have their own bounds, so that neither holds up the other.
const FIRED_AT_ONCE: usize = 256;
const RETRIED_AT_ONCE: usize = 64;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), LONGEST_PAUSE);

/// A timer that is due, and whose last attempt to fire failed. It is tried again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BrokenTimer {
    /// The entity that set it.
    pub entity: EntityKey,
    /// The key under which it was set.
    pub key: String,
    /// When it should have fired.
    pub due: Timestamp,
    /// How often this node has tried to fire it.
    pub attempts: u32,
    /// The last attempt's error, cut to 1 KiB.
    pub last_error: String,
}

/// An entity, and the key of one of its timers.
pub(super) type TimerId = Arc<(EntityKey, String)>;

/// One attempt to fire a timer.
pub(super) struct Firing {
    pub id: TimerId,
    /// Tells this attempt from those for a timer that has replaced this one meanwhile.
    serial: u64,
    is_retry: bool,
}

pub(super) enum FireOutcome {
    Fired,
    /// The entity has no such timer that is due. Either a commit that says so is on its way, or
    /// the clock has been set back, so the timer is kept and tried again.
    NotDue,
    Failed(String),
}

/// Where the next page of the view starts.
#[derive(Clone)]
pub(super) struct Frontier {
    /// Every timer that is due before this is in memory, and so are those before the cursor.
    pub due: Timestamp,
    pub cursor: Option<Cursor>,
}

struct ScheduledTimer {
    due: Timestamp,
    state: TimerState,
    attempts: u32,
    backoff: Backoff,
    last_error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TimerState {
    Waiting,
    InFlight { serial: u64 },
    BackingOff { until: Instant },
}

pub(super) struct TimerSchedule {
    timers: HashMap<TimerId, ScheduledTimer>,
    /// The timers in each of these two states, in the order in which they are to be fired.
    waiting: BTreeSet<(Timestamp, TimerId)>,
    backing_off: BTreeSet<(Instant, TimerId)>,
    /// `None` if all of the lane's timers are in memory.
    frontier: Option<Frontier>,
    /// When to read again the failed timers for which there was no room, and the first one's time.
    rescan: Option<(Instant, Timestamp)>,
    first_attempts_in_flight: usize,
    retries_in_flight: usize,
    serial: u64,
}

impl Default for TimerSchedule {
    fn default() -> Self {
        Self {
            timers: HashMap::default(),
            waiting: BTreeSet::new(),
            backing_off: BTreeSet::new(),
            frontier: Some(Frontier { due: Timestamp::from_micros(i64::MIN), cursor: None }),
            rescan: None,
            first_attempts_in_flight: 0,
            retries_in_flight: 0,
            serial: 0,
        }
    }
}

impl TimerSchedule {
    /// A commit has set a timer for `due`, or else has cancelled or fired it.
    pub fn changed(&mut self, entity: &EntityKey, key: &str, due: Option<Timestamp>) {
        let id = (entity.clone(), key.to_owned());
        if let Some((id, timer)) = self.timers.remove_entry(&id) {
            match timer.state {
                TimerState::Waiting => drop(self.waiting.remove(&(timer.due, id))),
                TimerState::BackingOff { until } => drop(self.backing_off.remove(&(until, id))),
                TimerState::InFlight { .. } => {}
            }
        }
        let is_held = |due: &Timestamp| match &self.frontier {
            Some(Frontier { due: last, cursor: Some(_) }) => due <= last,
            Some(Frontier { due: next, cursor: None }) => due < next,
            None => true,
        };
        let Some(due) = due.filter(is_held) else { return };
        self.insert(id, due);
        if self.waiting.len() >= MOST_WAITING
            && let Some(&(middle, _)) = self.waiting.iter().nth(MOST_WAITING / 2)
        {
            self.rewind(middle);
        }
    }

    /// Where to read the view, if that is needed now. Then call [`loaded`](Self::loaded).
    pub fn next_page(&self) -> Option<Frontier> {
        self.frontier.as_ref().filter(|_| self.waiting.is_empty()).cloned()
    }

    pub fn loaded(&mut self, page: Vec<PendingTimer>, next: Option<Cursor>) {
        let last = page.last().map(|timer| timer.due);
        self.frontier = last.zip(next).map(|(due, next)| Frontier { due, cursor: Some(next) });
        for PendingTimer { entity, key, due } in page {
            let id = (entity, key);
            if !self.timers.contains_key(&id) {
                self.insert(id, due);
            }
        }
    }

    /// The timers to fire now. Call [`completed`](Self::completed) for each.
    pub fn start_firings(&mut self, time: Timestamp, now: Instant) -> Vec<Firing> {
        let is_due = |waiting: &BTreeSet<(Timestamp, TimerId)>| {
            waiting.first().is_some_and(|(due, _)| *due <= time)
        };
        // Not before the lane has caught up, or it might never get past the failed timers.
        let has_caught_up = !is_due(&self.waiting) && self.next_page().is_none();
        if let Some((_, due)) = self.rescan.take_if(|(at, _)| *at <= now && has_caught_up) {
            self.rewind(due);
        }
        let mut firings = Vec::new();
        while self.first_attempts_in_flight < FIRED_AT_ONCE
            && is_due(&self.waiting)
            && let Some((_, id)) = self.waiting.pop_first()
        {
            firings.push(self.start(id, false));
        }
        while self.next_retry().is_some_and(|until| until <= now)
            && let Some((_, id)) = self.backing_off.pop_first()
        {
            firings.push(self.start(id, true));
        }
        firings
    }

    pub fn completed(&mut self, firing: Firing, outcome: FireOutcome, now: Instant) {
        let Firing { id, serial, is_retry } = firing;
        *self.in_flight(is_retry) -= 1;
        let is_current =
            |timer: &&mut ScheduledTimer| timer.state == TimerState::InFlight { serial };
        let Some(timer) = self.timers.get_mut(&id).filter(is_current) else { return };
        timer.last_error = match outcome {
            FireOutcome::Fired => return drop(self.timers.remove(&id)),
            FireOutcome::NotDue => None,
            FireOutcome::Failed(reason) => {
                Some(reason[..reason.floor_char_boundary(1024)].to_owned())
            }
        };
        if is_retry || self.backing_off.len() + self.retries_in_flight < MOST_BACKING_OFF {
            let until = now + timer.backoff.pause();
            timer.state = TimerState::BackingOff { until };
            self.backing_off.insert((until, id));
        } else {
            let (_, first) = self.rescan.get_or_insert((now + LONGEST_PAUSE, timer.due));
            *first = timer.due.min(*first);
            self.timers.remove(&id);
        }
    }

    /// When there is more to do even if no firing ends: by the app's clock, and in real time.
    pub fn wake_at(&self) -> (Option<Timestamp>, Option<Instant>) {
        if self.next_page().is_some() {
            return (Some(Timestamp::from_micros(i64::MIN)), None);
        }
        if self.first_attempts_in_flight == FIRED_AT_ONCE {
            return (None, self.next_retry());
        }
        let rescan = self.rescan.map(|(at, _)| at);
        let due = self.waiting.first().map(|(due, _)| *due);
        (due, self.next_retry().into_iter().chain(rescan).min())
    }

    /// The `limit` failed timers that were due first.
    pub fn broken(&self, limit: usize) -> Vec<BrokenTimer> {
        let mut failed: Vec<_> =
            self.timers.iter().filter(|(_, timer)| timer.last_error.is_some()).collect();
        if failed.len() > limit {
            failed.select_nth_unstable_by_key(limit, |&(id, timer)| (timer.due, id));
            failed.truncate(limit);
        }
        failed.sort_unstable_by_key(|&(id, timer)| (timer.due, id));
        let show = |(id, timer): (&TimerId, &ScheduledTimer)| BrokenTimer {
            entity: id.0.clone(),
            key: id.1.clone(),
            due: timer.due,
            attempts: timer.attempts,
            last_error: timer.last_error.clone().unwrap_or_default(),
        };
        failed.into_iter().map(show).collect()
    }

    fn insert(&mut self, id: (EntityKey, String), due: Timestamp) {
        let (id, state) = (Arc::new(id), TimerState::Waiting);
        self.waiting.insert((due, id.clone()));
        self.timers.insert(
            id,
            ScheduledTimer { due, state, attempts: 0, backoff: BACKOFF, last_error: None },
        );
    }

    /// Leaves the waiting timers that are due at or after `due` to the view.
    fn rewind(&mut self, due: Timestamp) {
        while self.waiting.last().is_some_and(|(last, _)| *last >= due)
            && let Some((_, id)) = self.waiting.pop_last()
        {
            self.timers.remove(&id);
        }
        if self.frontier.as_ref().is_none_or(|frontier| due <= frontier.due) {
            self.frontier = Some(Frontier { due, cursor: None });
        }
    }

    fn next_retry(&self) -> Option<Instant> {
        let first = self.backing_off.first().filter(|_| self.retries_in_flight < RETRIED_AT_ONCE);
        first.map(|(until, _)| *until)
    }

    fn start(&mut self, id: TimerId, is_retry: bool) -> Firing {
        self.serial += 1;
        *self.in_flight(is_retry) += 1;
        if let Some(timer) = self.timers.get_mut(&id) {
            timer.state = TimerState::InFlight { serial: self.serial };
            timer.attempts = timer.attempts.saturating_add(1);
        }
        Firing { id, serial: self.serial, is_retry }
    }

    fn in_flight(&mut self, is_retry: bool) -> &mut usize {
        if is_retry { &mut self.retries_in_flight } else { &mut self.first_attempts_in_flight }
    }
}
