//! Counts the commits above a checkpoint that lies before the tail.
//!
//! Positions are not dense, so only reading the journal gives a count. That is done once for all of
//! a processor's shards, in the background, and only after a status has asked for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::domain::Position;
use crate::journal::Node;

/// The commits between two milestones, which is the most that a status reads for one shard.
const COMMITS_PER_MILESTONE: usize = 512;
/// Beyond this, every other milestone is dropped.
const MOST_MILESTONES: usize = 65_536;

#[derive(Default)]
pub(super) struct BacklogCounter(Arc<Mutex<Milestones>>);

#[derive(Default)]
struct Milestones {
    /// For each position, how many commits lie between a common origin and it.
    milestones: BTreeMap<Position, usize>,
    is_scanning: bool,
}

type Milestone = (Position, usize);

impl Milestones {
    fn last(&self) -> Option<Milestone> {
        self.milestones.last_key_value().map(|(position, count)| (*position, *count))
    }

    /// Notes that `count` commits lie between `from` and `to`, unless `from` has been forgotten.
    fn add(&mut self, from: Milestone, to: Position, count: usize) {
        if self.milestones.get(&from.0) == Some(&from.1) {
            self.milestones.insert(to, from.1 + count);
        }
        if self.milestones.len() > MOST_MILESTONES {
            let (mut is_kept, last) = (false, self.last());
            self.milestones.retain(|position, count| {
                is_kept = !is_kept;
                is_kept || last == Some((*position, *count))
            });
        }
    }
}

impl BacklogCounter {
    /// Keeps the count going from `lowest`, the processor's lowest checkpoint, or ends it if the
    /// tail reaches that far back.
    pub fn follow(&self, node: &Arc<Node>, lowest: Position) {
        let state = &mut *self.0.lock();
        if lowest >= node.tail.extent().start {
            return state.milestones.clear();
        }
        match state.milestones.range(..=lowest).next_back() {
            Some((&needed, _)) => state.milestones = state.milestones.split_off(&needed),
            None => state.milestones = BTreeMap::from([(lowest, 0)]),
        }
        if !std::mem::replace(&mut state.is_scanning, true) {
            node.tasks.spawn(scan(node.clone(), self.0.clone()));
        }
    }

    /// The commits above `checkpoint` that have been counted, and whether those are all.
    pub async fn count_above(&self, node: &Arc<Node>, checkpoint: Position) -> (usize, bool) {
        let in_tail = node.tail.count_above(checkpoint);
        if checkpoint >= node.tail.extent().start {
            return (in_tail, true);
        }
        self.place_milestone(node, checkpoint).await;
        let state = self.0.lock();
        let (Some((&first, below)), Some((last, total))) =
            (state.milestones.range(checkpoint..).next(), state.last())
        else {
            return (in_tail, false);
        };
        let count = total.saturating_sub(*below) + node.tail.count_above(last);
        // The tail's start only rises, so it was no higher during the count.
        (count, first == checkpoint && last >= node.tail.extent().start)
    }

    /// Counts from the milestone below `checkpoint` up to it, if the scan has passed it.
    async fn place_milestone(&self, node: &Arc<Node>, checkpoint: Position) {
        let below = {
            let state = self.0.lock();
            let is_passed = state.last().is_some_and(|(last, _)| last > checkpoint);
            let below = state.milestones.range(..=checkpoint).next_back();
            below.map(|(at, count)| (*at, *count)).filter(|(at, _)| is_passed && *at < checkpoint)
        };
        let Some(below) = below else { return };
        let journal = node.store.journal.clone();
        let read = async move { journal.read(below.0, &[], COMMITS_PER_MILESTONE).await };
        if let Ok(Ok(page)) = node.tasks.detached(read).await {
            let count = page.commits.partition_point(|stored| stored.position <= checkpoint);
            self.0.lock().add(below, page.through.min(checkpoint), count);
        }
    }
}

/// Adds milestones up to the tail's end. After a failure, the next status starts it again.
async fn scan(node: Arc<Node>, state: Arc<Mutex<Milestones>>) {
    let end = node.tail.extent().through;
    // Once the processor is gone, this task alone holds the state.
    while Arc::strong_count(&state) > 1 {
        let Some(last) = state.lock().last().filter(|(last, _)| *last < end) else { break };
        let (count, through) = match node.tail.read(last.0, COMMITS_PER_MILESTONE) {
            Some((entries, through)) => (entries.len(), through),
            None => match node.store.journal.read(last.0, &[], COMMITS_PER_MILESTONE).await {
                Ok(page) if page.through > last.0 => (page.commits.len(), page.through),
                _ => break,
            },
        };
        state.lock().add(last, through, count);
        tokio::task::yield_now().await;
    }
    state.lock().is_scanning = false;
}
