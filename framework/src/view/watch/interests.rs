//! Which watches a change of a row concerns.
//!
//! An answer changes only if one of its rows does, or if another row comes to lie in the part of
//! its span that it was read from. So watches are indexed by their rows' keys, and by the bytes
//! with which all places of their spans start. Both go by hash: a collision costs one more read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::Notify;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::domain::Position;
use crate::view::question::{Dependencies, hash_of};
use crate::view::span::KeySpan;

/// How many buckets of keys remember when they were last touched.
const BUCKETS: usize = 32_768;

pub(super) type WatchId = u64;
/// The number of an index, or `None` for the order of the keys.
pub(super) type Order = Option<u8>;

/// What a watch has asked about.
pub(super) enum WatchScope {
    Keys(Vec<u64>),
    Span(Order, KeySpan),
}

/// Why a watch should read again. A reset counts as a touch too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Staleness {
    /// A commit that concerns it is not in its answer.
    Touched,
    /// The view has another table, or has been resumed.
    Reset,
}

struct Interest {
    wake: Arc<Notify>,
    span: Option<(Order, KeySpan)>,
    /// Its keys are sorted.
    dependencies: Dependencies,
    /// Its answer has every commit up to here.
    included: Position,
    /// The last commit that concerned it.
    touched: Position,
    is_reset: bool,
    read: Option<ReadInFlight>,
}

/// The new answer may depend on more than the old one, so this keeps what it may be missing.
struct ReadInFlight {
    began: u64,
    /// The nearest place beyond the old answer's bound at which a row has changed.
    nearest: Option<Vec<u8>>,
}

impl Interest {
    fn touch(&mut self, position: Position) {
        self.touched = self.touched.max(position);
        if position > self.included {
            self.wake.notify_waiters();
        }
    }

    fn reaches(&self, place: &[u8]) -> bool {
        let bound = self.span.as_ref().zip(self.dependencies.bound.as_ref());
        bound.is_none_or(|((_, span), bound)| !span.precedes(bound, place))
    }
}

pub(super) struct Interests {
    watches: HashMap<WatchId, Interest>,
    next_id: WatchId,
    by_key: BTreeSet<(u64, WatchId)>,
    /// Those with too many rows to list.
    of_every_row: BTreeSet<WatchId>,
    by_prefix: BTreeSet<(u64, WatchId)>,
    /// How many spans of each order have a common prefix of each length.
    prefix_lengths: BTreeMap<(Order, usize), usize>,
    /// Counts the touches of rows.
    clock: u64,
    touched_at: Box<[u64]>,
    /// The last commit that may have touched a row.
    latest: Position,
}

fn hash_of_prefix(order: Order, prefix: &[u8]) -> u64 {
    xxh3_64_with_seed(prefix, order.map_or(0, |index| u64::from(index) + 1))
}

fn under(set: &BTreeSet<(u64, WatchId)>, hash: u64) -> impl Iterator<Item = &WatchId> {
    set.range((hash, 0)..=(hash, WatchId::MAX)).map(|(_, id)| id)
}

impl Interests {
    /// It is told of every commit after `latest`.
    pub fn new(latest: Position) -> Self {
        let (watches, by_key, of_every_row, by_prefix, prefix_lengths) = Default::default();
        let touched_at = vec![0; BUCKETS].into();
        Self {
            watches,
            next_id: 0,
            by_key,
            of_every_row,
            by_prefix,
            prefix_lengths,
            clock: 0,
            touched_at,
            latest,
        }
    }

    pub fn add(&mut self, scope: WatchScope, wake: Arc<Notify>) -> WatchId {
        let id = self.next_id;
        self.next_id += 1;
        let (keys, span) = match scope {
            WatchScope::Keys(keys) => (keys, None),
            WatchScope::Span(order, span) => {
                let prefix = span.common_prefix();
                self.by_prefix.insert((hash_of_prefix(order, prefix), id));
                *self.prefix_lengths.entry((order, prefix.len())).or_default() += 1;
                (Vec::new(), Some((order, span)))
            }
        };
        self.by_key.extend(keys.iter().map(|key| (*key, id)));
        let (dependencies, included, touched) =
            (Dependencies { keys, bound: None }, Position::START, Position::START);
        let interest =
            Interest { wake, span, dependencies, included, touched, is_reset: false, read: None };
        self.watches.insert(id, interest);
        id
    }

    pub fn remove(&mut self, id: WatchId) {
        let Some(Interest { span, dependencies, .. }) = self.watches.remove(&id) else { return };
        self.of_every_row.remove(&id);
        for key in dependencies.keys {
            self.by_key.remove(&(key, id));
        }
        let Some((order, span)) = span else { return };
        let prefix = span.common_prefix();
        self.by_prefix.remove(&(hash_of_prefix(order, prefix), id));
        match self.prefix_lengths.get_mut(&(order, prefix.len())) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.prefix_lengths.remove(&(order, prefix.len()))),
        }
    }

    pub fn is_stale(&self, id: WatchId, cause: Staleness) -> bool {
        self.watches.get(&id).is_some_and(|watch| {
            watch.is_reset || cause == Staleness::Touched && watch.touched > watch.included
        })
    }

    /// A latest read includes all that has touched the watch so far, and a confirmed one may not.
    pub fn begin_read(&mut self, id: WatchId, is_confirmed: bool) {
        let Some(watch) = self.watches.get_mut(&id) else { return };
        if !is_confirmed {
            watch.touched = Position::START;
        }
        (watch.is_reset, watch.read) =
            (false, Some(ReadInFlight { began: self.clock, nearest: None }));
    }

    pub fn end_read(
        &mut self,
        id: WatchId,
        mut new: Dependencies,
        included: Position,
        is_confirmed: bool,
    ) {
        let Some(watch) = self.watches.get_mut(&id) else { return };
        let Some(ReadInFlight { began, nearest }) = watch.read.take() else { return };
        let is_first = std::mem::replace(&mut watch.included, included) == Position::START;
        let (mut has_missed, mut has_changed) = (false, is_first);
        if watch.span.is_some() {
            if new.keys.len() > Dependencies::MOST_KEYS {
                new.keys.clear();
                has_changed |= self.of_every_row.insert(id);
                has_missed |= has_changed && self.clock > began;
            } else {
                has_changed |= self.of_every_row.remove(&id);
            }
            new.keys.sort_unstable();
            let old = &watch.dependencies;
            has_changed |= old.keys != new.keys || old.bound != new.bound;
            for key in old.keys.iter().filter(|key| new.keys.binary_search(key).is_err()) {
                self.by_key.remove(&(*key, id));
            }
            for key in new.keys.iter().filter(|key| old.keys.binary_search(key).is_err()) {
                self.by_key.insert((*key, id));
                has_missed |= self.touched_at[*key as usize % BUCKETS] > began;
            }
            watch.dependencies = new;
            has_missed |= nearest.is_some_and(|place| watch.reaches(&place));
        }
        // The commits that a confirmed answer lacks were matched against what it depended on then.
        if has_missed || is_confirmed && has_changed {
            watch.touch(self.latest);
        }
    }

    /// The indexes of which some span is watched.
    pub fn indexes(&self) -> BTreeSet<u8> {
        self.prefix_lengths.keys().filter_map(|(order, _)| *order).collect()
    }

    pub fn has_indexes(&self) -> bool {
        self.prefix_lengths.last_key_value().is_some_and(|((order, _), _)| order.is_some())
    }

    /// A commit has touched the row under `key`.
    pub fn touch_row(&mut self, key: &[u8], position: Position) {
        let hash = hash_of(key);
        (self.clock, self.latest) = (self.clock + 1, self.latest.max(position));
        self.touched_at[hash as usize % BUCKETS] = self.clock;
        for id in under(&self.by_key, hash).chain(&self.of_every_row) {
            self.watches.get_mut(id).into_iter().for_each(|watch| watch.touch(position));
        }
        self.touch_place(None, key, position);
    }

    /// A row that a commit has touched now has this place.
    pub fn touch_place(&mut self, order: Order, place: &[u8], position: Position) {
        for (&(_, length), _) in self.prefix_lengths.range((order, 0)..=(order, place.len())) {
            for id in under(&self.by_prefix, hash_of_prefix(order, &place[..length])) {
                let Some(watch) = self.watches.get_mut(id) else { continue };
                let is_reached = watch.reaches(place);
                let Some((_, span)) =
                    watch.span.as_ref().filter(|it| it.0 == order && it.1.contains(place))
                else {
                    continue;
                };
                if is_reached {
                    watch.touch(position);
                } else if let Some(ReadInFlight { nearest, .. }) = &mut watch.read
                    && nearest.as_ref().is_none_or(|nearest| span.precedes(place, nearest))
                {
                    *nearest = Some(place.to_vec());
                }
            }
        }
    }

    /// Commits up to `position` have touched rows that are not known.
    pub fn touch_all(&mut self, position: Position) {
        self.latest = self.latest.max(position);
        self.watches.values_mut().for_each(|watch| watch.touch(position));
    }

    /// Commits up to `position` have touched rows whose places in the indexes are not known.
    pub fn touch_indexes(&mut self, position: Position) {
        let is_indexed = |watch: &&mut Interest| matches!(watch.span, Some((Some(_), _)));
        self.watches.values_mut().filter(is_indexed).for_each(|watch| watch.touch(position));
    }

    pub fn reset_all(&mut self) {
        for watch in self.watches.values_mut() {
            watch.is_reset = true;
            watch.wake.notify_waiters();
        }
    }
}
