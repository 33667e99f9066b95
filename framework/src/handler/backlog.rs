//! An index of the events that wait behind a shard's dead letters.
//!
//! The shard sees a parked key's events go by, and notes their offsets, so a retry reads only
//! those commits. What it has not seen since it started, or had no room to note, is a *gap*. One
//! scan of the journal fills the gaps of all keys, whichever of them asked for it.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::dead_letter::Undeliverable;
use super::event::{HandlerKey, Offset};
use crate::base::Failure;
use crate::domain::Position;

/// The index has room for this many offsets, and for as many again of keys that are being retried.
const MOST_OFFSETS: usize = 262_144;
/// The most events that one task replays. A commit has fewer, so none is read more than twice.
const REPLAYED_AT_ONCE: usize = 16_384;

#[derive(Default)]
pub(super) struct Backlogs {
    by_key: HashMap<HandlerKey, KeyBacklog>,
    /// The count of offsets in all.
    indexed: usize,
    /// The keys whose replay has come to a gap.
    awaiting_scan: HashSet<HandlerKey>,
}

struct KeyBacklog {
    /// Every event of the key below this is dealt with.
    start: Offset,
    offsets: BTreeSet<Offset>,
    gap: Option<BacklogGap>,
}

/// A range of the journal that may have events which the index lacks.
struct BacklogGap {
    after: Position,
    through: Position,
    /// The next commit, if a scan could not get past it.
    unreadable: Option<Box<Failure>>,
}

/// The events of one page of a scan.
pub(super) struct ScannedPage {
    pub after: Position,
    pub through: Position,
    pub events: Vec<(HandlerKey, Offset)>,
    /// The commit after `through`, if its keys cannot be told.
    pub unreadable: Option<Box<Failure>>,
}

/// How a key's replay goes on.
pub(super) enum NextInBacklog {
    Events(Vec<Offset>),
    Scan,
    Unreadable(Box<Undeliverable>),
    CaughtUp,
}

impl KeyBacklog {
    fn widen_gap(&mut self, first: Position, last: Position) {
        let gap = self.gap.get_or_insert(BacklogGap {
            after: first.before(),
            through: last,
            unreadable: None,
        });
        if first <= gap.after {
            (gap.after, gap.unreadable) = (first.before(), None);
        }
        gap.through = gap.through.max(last);
    }
}

impl Backlogs {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn contains(&self, key: &HandlerKey) -> bool {
        self.by_key.contains_key(key)
    }

    /// Starts a backlog. The caller will [`record`](Self::record) its events above `unseen_through`.
    pub fn insert(&mut self, key: HandlerKey, start: Offset, unseen_through: Position) {
        let mut backlog = KeyBacklog { start, offsets: BTreeSet::new(), gap: None };
        if start.position <= unseen_through {
            backlog.widen_gap(start.position, unseen_through);
        }
        self.by_key.insert(key, backlog);
    }

    pub fn remove(&mut self, key: &HandlerKey) {
        self.indexed -= self.by_key.remove(key).map_or(0, |backlog| backlog.offsets.len());
    }

    pub fn record(&mut self, key: &HandlerKey, offset: Offset) {
        match self.by_key.get_mut(key).filter(|backlog| offset >= backlog.start) {
            Some(backlog) if self.indexed < MOST_OFFSETS => {
                self.indexed += usize::from(backlog.offsets.insert(offset));
            }
            Some(backlog) => backlog.widen_gap(offset.position, offset.position),
            None => {}
        }
    }

    /// Takes note that all of a key's events below `start` are dealt with.
    pub fn advance(&mut self, key: &HandlerKey, start: Offset) {
        let Some(backlog) = self.by_key.get_mut(key) else { return };
        backlog.start = backlog.start.max(start);
        while backlog.offsets.first().is_some_and(|first| *first < start) {
            backlog.offsets.pop_first();
            self.indexed -= 1;
        }
    }

    /// Takes back the extra room that a key had while it was retried.
    pub fn shrink(&mut self, key: &HandlerKey) {
        let Some(backlog) = self.by_key.get_mut(key).filter(|_| self.indexed > MOST_OFFSETS) else {
            return;
        };
        let offsets = std::mem::take(&mut backlog.offsets);
        self.indexed -= offsets.len();
        if let (Some(first), Some(last)) = (offsets.first(), offsets.last()) {
            backlog.widen_gap(first.position, last.position);
        }
    }

    pub fn next(&mut self, key: &HandlerKey) -> NextInBacklog {
        let Some(KeyBacklog { start, offsets, gap }) = self.by_key.get_mut(key) else {
            return NextInBacklog::CaughtUp;
        };
        let is_before_gap =
            |offset: &Offset| gap.as_ref().is_none_or(|gap| offset.position <= gap.after);
        let events: Vec<_> =
            offsets.iter().copied().take_while(is_before_gap).take(REPLAYED_AT_ONCE).collect();
        if !events.is_empty() {
            return NextInBacklog::Events(events);
        }
        let Some(gap) = gap else { return NextInBacklog::CaughtUp };
        let Some(failure) = gap.unreadable.take() else {
            self.awaiting_scan.insert(key.clone());
            return NextInBacklog::Scan;
        };
        let index = if failure.position == start.position { start.index } else { 0 };
        NextInBacklog::Unreadable(Box::new(Undeliverable { failure: *failure, index }))
    }

    /// Whether replays should empty the index before it is given another page.
    pub fn is_overfull(&self) -> bool {
        self.indexed >= 2 * MOST_OFFSETS
    }

    pub fn is_scan_awaited(&self) -> bool {
        !self.awaiting_scan.is_empty()
    }

    /// Where the next page starts: at the first gap of any key, so that no page is read twice.
    pub fn scan_after(&self) -> Option<Position> {
        let keys = self.by_key.iter().filter(|(key, _)| self.has_room_for(key));
        let gaps = keys.filter_map(|(_, backlog)| backlog.gap.as_ref());
        gaps.filter(|gap| gap.unreadable.is_none()).map(|gap| gap.after).min()
    }

    fn has_room_for(&self, key: &HandlerKey) -> bool {
        self.indexed < MOST_OFFSETS || self.awaiting_scan.contains(key)
    }

    /// Fills the gaps that start within a page, and gives the keys that were waiting for one.
    pub fn scanned(&mut self, page: ScannedPage) -> HashSet<HandlerKey> {
        let awaiting = std::mem::take(&mut self.awaiting_scan);
        let has_room = self.indexed < MOST_OFFSETS;
        let is_filled = |key: &HandlerKey, gap: &BacklogGap| {
            (page.after..=page.through).contains(&gap.after) && (has_room || awaiting.contains(key))
        };
        for (key, offset) in &page.events {
            if let Some(KeyBacklog { start, offsets, gap: Some(gap) }) = self.by_key.get_mut(key)
                && is_filled(key, gap)
                && *offset >= *start
                && offset.position <= gap.through
            {
                self.indexed += usize::from(offsets.insert(*offset));
            }
        }
        for (key, backlog) in &mut self.by_key {
            if let Some(gap) = backlog.gap.take_if(|gap| is_filled(key, gap))
                && gap.through > page.through
            {
                let unreadable = page.unreadable.clone();
                backlog.gap =
                    Some(BacklogGap { after: page.through, through: gap.through, unreadable });
            }
        }
        awaiting
    }
}
