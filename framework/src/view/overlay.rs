//! The tail, indexed by one view's row keys.
//!
//! The index is brought up to date only when the view is read by key. It is never undone:
//! a reader folds what lies above its row's checkpoint, and entries are dropped once all slices
//! have passed them.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::Touches;
use super::fold::Fold;
use super::row::Folded;
use crate::base::Failure;
use crate::domain::Position;
use crate::journal::{Entry, Tail, TailBounds};

#[derive(Default)]
pub(super) struct Overlay {
    rows: HashMap<Arc<[u8]>, RowCommits>,
    /// Each commit and row in the order in which they were indexed, which is nearly the journal's.
    arrivals: VecDeque<(Position, Arc<[u8]>)>,
    /// The first commit whose rows are unknown, because its events or their keys failed.
    pub unroutable: Option<Failure>,
    /// The tail's extent when it was last indexed.
    pub extent: TailBounds,
    /// Commits up to here may have been dropped, so a row must have a checkpoint this high.
    pub retired: Position,
}

/// A commit, and the index of one of its items.
pub(super) type PendingStep = (Arc<Entry>, usize);

struct RowCommits {
    /// In the journal's order.
    steps: VecDeque<PendingStep>,
    /// The row's true value at some position, so that a busy row is not folded again by each read.
    memo: Option<(Position, Arc<Folded>)>,
}

/// What a reader takes away for one row.
pub(super) struct Taken {
    pub memo: Option<(Position, Arc<Folded>)>,
    /// The steps above the memo.
    pub steps: Vec<PendingStep>,
    /// The position of the row's last pending commit.
    pub last: Position,
}

impl RowCommits {
    fn take(&self, up_to: Position) -> Option<Taken> {
        let count_through =
            |position| self.steps.partition_point(|step| step.0.position() <= position);
        let end = count_through(up_to);
        let last = self.steps.get(end.checked_sub(1)?)?.0.position();
        let start = self.memo.as_ref().map_or(0, |memo| count_through(memo.0).min(end));
        Some(Taken {
            memo: self.memo.clone(),
            steps: self.steps.range(start..end).cloned().collect(),
            last,
        })
    }
}

impl Overlay {
    /// Indexes what has reached the tail. With `shares_rows`, another node may fold what this one
    /// cannot read.
    pub fn sync(&mut self, fold: &Fold, tail: &Tail, shares_rows: bool) {
        let before = self.extent;
        let entries;
        (self.extent, entries) = tail.since(before.through.max(self.retired), before.last);
        self.retire(self.extent.start);
        let mut touches = Touches::default();
        for entry in entries {
            // One of this node's own commits is met again when the followed part reaches it.
            let is_known = entry.own && entry.position() <= before.last;
            if is_known || entry.position() <= self.retired {
                continue;
            }
            // Its tags or states take a replay, which is I/O, so readers wait for the shards.
            if fold.selection.awaits_replay(&entry) {
                self.retire(entry.position());
            } else if let Err(failure) = fold.route(&entry, &mut touches) {
                if failure.is_unreadable && shares_rows {
                    self.retire(entry.position());
                } else if self
                    .unroutable
                    .as_ref()
                    .is_none_or(|first| first.position > failure.position)
                {
                    self.unroutable = Some(failure);
                }
            } else {
                touches.iter().for_each(|(index, key)| self.insert(key, (entry.clone(), index)));
            }
        }
    }

    fn insert(&mut self, key: &[u8], step: PendingStep) {
        let key = self.rows.get_key_value(key).map_or_else(|| key.into(), |(key, _)| key.clone());
        let position = step.0.position();
        self.arrivals.push_back((position, key.clone()));
        let steps = &mut self
            .rows
            .entry(key)
            .or_insert_with(|| RowCommits { steps: VecDeque::new(), memo: None })
            .steps;
        match steps.back() {
            Some(last) if last.0.position() > position => {
                steps.insert(steps.partition_point(|other| other.0.position() <= position), step);
            }
            _ => steps.push_back(step),
        }
    }

    /// Drops the commits up to `position`.
    pub fn retire(&mut self, position: Position) {
        let retired = self.retired.max(position);
        self.retired = retired;
        self.unroutable.take_if(|failure| failure.position <= retired);
        while let Some((_, key)) = self.arrivals.pop_front_if(|arrival| arrival.0 <= retired) {
            let Some(RowCommits { steps, .. }) = self.rows.get_mut(&key) else { continue };
            while steps.pop_front_if(|step| step.0.position() <= retired).is_some() {}
            if steps.is_empty() {
                self.rows.remove(&key);
            }
        }
    }

    pub fn take(&self, key: &[u8], up_to: Position) -> Option<Taken> {
        self.rows.get(key)?.take(up_to)
    }

    /// Keeps a row's value at a position through which no commit is missing.
    pub fn remember(&mut self, key: &[u8], position: Position, folded: Arc<Folded>) {
        if let Some(RowCommits { memo, .. }) = self.rows.get_mut(key)
            && memo.as_ref().is_none_or(|memo| memo.0 < position)
        {
            *memo = Some((position, folded));
        }
    }
}
