//! The node's one writer: it groups what is waiting, and reports what became of each append.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join;
use metrics::{counter, histogram};
use tokio::sync::mpsc::UnboundedReceiver;

use super::Node;
use super::appends::{AnyAppend, DecodedCommits, Entries};
use crate::store::{Append, AtomicAppend, Journal, Outcome, StoreError, StoreErrorKind};

const MOST_APPENDS: usize = 4096;
const MOST_BYTES: usize = 4 * 1024 * 1024;

/// What became of an append, for good.
pub(crate) enum AppendResult {
    /// It is durable, and a latest read on this node shows it.
    Committed(Entries),
    /// Another writer came first, and it will never be stored.
    Conflict,
    /// The store refused it, and it will never be stored.
    Refused(StoreError),
    /// The store has failed for good, and nobody can tell.
    InDoubt(StoreError),
}

/// Is told what became of an append.
pub(crate) trait AppendListener: Send + Sync {
    fn completed(&self, result: AppendResult);
}

/// An append, with what its sender knows about it already.
pub(crate) struct Write<A = Append> {
    pub append: A,
    /// The events of each commit.
    pub decoded: DecodedCommits,
    pub size: usize,
}

pub(super) struct Submission {
    pub write: Write<AnyAppend>,
    pub listener: Arc<dyn AppendListener>,
}

#[derive(Default)]
struct AppendGroup {
    appends: Vec<Append>,
    /// Once a group has an atomic append, all its appends are here, so that they share one sync.
    atomic: Vec<AtomicAppend>,
    listeners: Vec<(Arc<dyn AppendListener>, DecodedCommits)>,
    outcomes: Vec<Outcome>,
}

impl AppendGroup {
    fn fill(&mut self, first: Submission, waiting: &mut UnboundedReceiver<Submission>) {
        let (mut next, mut size) = (Some(first), 0);
        while let Some(Submission { write, listener }) = next.take() {
            size += write.size;
            match write.append {
                AnyAppend::Single(append) if self.atomic.is_empty() => self.appends.push(append),
                AnyAppend::Single(append) => self.atomic.push(append.into()),
                AnyAppend::Atomic(append) => {
                    self.atomic.extend(self.appends.drain(..).map(Into::into).chain([append]));
                }
            }
            self.listeners.push((listener, write.decoded));
            if self.listeners.len() < MOST_APPENDS && size < MOST_BYTES {
                next = waiting.try_recv().ok();
            }
        }
    }

    async fn append_to(&self, journal: &dyn Journal) -> Vec<Outcome> {
        match self.atomic.is_empty() {
            true => journal.append(&self.appends).await,
            false => journal.append_atomic(&self.atomic).await,
        }
    }

    /// How many of its commits the store has taken.
    fn stored(&self) -> u32 {
        let count = |outcome: &Outcome| match outcome {
            Outcome::Committed(positions) => positions.len() as u32,
            _ => 0,
        };
        self.outcomes.iter().map(count).sum()
    }
}

pub(super) async fn run(node: Arc<Node>, mut submissions: UnboundedReceiver<Submission>) {
    let (mut next, mut completed) = (AppendGroup::default(), AppendGroup::default());
    let (sizes, times) =
        (histogram!("evenfold_group_commits"), histogram!("evenfold_group_seconds"));
    let commits = counter!("evenfold_commits_total");
    let (mut delay, delays) = (Duration::ZERO, histogram!("evenfold_write_delay_seconds"));
    loop {
        // A timer cannot wait for less, so shorter delays add up.
        if delay >= Duration::from_millis(1) {
            report(&node, &mut completed);
            delays.record(delay);
            tokio::time::sleep(std::mem::take(&mut delay)).await;
        }
        let mut first = submissions.try_recv().ok();
        if first.is_none() {
            report(&node, &mut completed);
            first = submissions.recv().await;
        }
        let Some(first) = first else { return };
        next.fill(first, &mut submissions);
        // The store is handed the next group first, so that it works while this one is reported.
        let began = Instant::now();
        let appended = next.append_to(&*node.store.journal);
        (next.outcomes, ()) = join(appended, async { report(&node, &mut completed) }).await;
        let stored = next.stored();
        delay += node.tail.delay_per_commit() * stored;
        times.record(began.elapsed());
        sizes.record(stored);
        commits.increment(stored.into());
        std::mem::swap(&mut next, &mut completed);
    }
}

/// Tells a group's entities what became of their appends, and leaves the group empty.
fn report(
    node: &Arc<Node>,
    AppendGroup { appends, atomic, listeners, outcomes }: &mut AppendGroup,
) {
    if listeners.is_empty() {
        return;
    }
    let mut results = Vec::with_capacity(outcomes.len());
    let mut committed = Vec::with_capacity(outcomes.len());
    let mut outcomes = outcomes.drain(..);
    let appends = appends.drain(..).map(AnyAppend::from).chain(atomic.drain(..).map(Into::into));
    for (append, (listener, decoded)) in appends.zip(listeners.drain(..)) {
        let result = match outcomes.next().unwrap_or_else(no_outcome) {
            Outcome::Committed(positions) => {
                let entries = append.into_entries(decoded, positions);
                committed.extend(entries.iter().cloned());
                AppendResult::Committed(entries)
            }
            Outcome::Refused(error) => AppendResult::Refused(error),
            Outcome::Conflict => {
                counter!("evenfold_conflicts_total").increment(1);
                node.expect_others();
                AppendResult::Conflict
            }
            Outcome::Unknown(error) => {
                tracing::warn!(%error, entity = %append.first_entity(), "settling an append");
                node.expect_others();
                let settler = node.clone();
                node.tasks.spawn(async move {
                    listener.completed(append.settle(&settler, decoded).await)
                });
                continue;
            }
        };
        results.push((listener, result));
    }
    // The tail comes before the replies, so that whoever has a reply can read its effect.
    committed.sort_by_key(|entry| entry.position());
    node.tail.push(committed.into_iter(), node.is_alone());
    results.into_iter().for_each(|(listener, result)| listener.completed(result));
}

pub(super) fn no_outcome() -> Outcome {
    Outcome::Unknown(StoreErrorKind::Unavailable.because("the store gave no outcome"))
}
