//! What a check has found.

use std::fmt;

use serde::Serialize;

/// Whether a program is compatible with what a store holds, as
/// [`Builder::check`](crate::Builder::check) found. Printing it gives a line for each finding.
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # #[tokio::main] async fn main() -> Outcome {
/// # let store = evenfold::store::Store::memory();
/// let app = App::builder().aggregate::<Account>().open(store.clone()).await?;
/// app.entity::<Account>("ada").send(Deposit(50)).await?;
/// app.shutdown().await;
///
/// // The next release has lost the aggregate, whose events are still stored.
/// let report = App::builder().check(store).await?;
/// println!("{report}");
/// assert!(!report.is_ok());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[must_use = "a report may hold problems: ask `is_ok`"]
pub struct Report {
    /// How many commits were read.
    pub commits: u64,
    /// The problems, and then the notes.
    pub findings: Vec<Finding>,
}

impl Report {
    pub(crate) fn new(commits: u64, mut findings: Vec<Finding>) -> Self {
        findings.sort_by_key(|finding| !finding.is_problem());
        Self { commits, findings }
    }

    /// Whether none of its findings is a problem.
    pub fn is_ok(&self) -> bool {
        !self.findings.iter().any(Finding::is_problem)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.findings {
            writeln!(f, "{}: {finding}", if finding.is_problem() { "problem" } else { "note" })?;
        }
        let problems = self.findings.iter().filter(|finding| finding.is_problem()).count();
        write!(f, "commits read: {}; problems: {problems}", self.commits)
    }
}

/// One thing that a check has found. Aggregates and handlers have the names that they are stored
/// under. Each of its `changes` is a line of a shape, after `-` if it has gone or `+` if it is new.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "finding", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields are")]
pub enum Finding {
    /// A problem: stored events of one name and revision do not decode.
    #[error(
        "{count} of {aggregate}'s {event} events of revision {revision} cannot be read, so add \
         an upcaster or `was`; for example, {example}"
    )]
    #[non_exhaustive]
    UnreadableEvents {
        aggregate: String,
        event: String,
        revision: u16,
        count: u64,
        example: String,
    },
    /// A problem: pending timers do not decode, and would not fire.
    #[error(
        "{count} of {aggregate}'s pending timers cannot be read, so raise their revision and add \
         an upcaster; for example, {example}"
    )]
    #[non_exhaustive]
    UnreadableTimers { aggregate: String, count: u64, example: String },
    /// A problem: no value of the id's type stands for some stored entities.
    #[error(
        "{count} of {aggregate}'s entities cannot be reached, so use an id type that parses and \
         prints their ids unchanged; for example, {example:?}"
    )]
    #[non_exhaustive]
    UnreadableIds { aggregate: String, count: u64, example: String },
    /// A problem: an event that is stored by position has its fields in another order.
    #[error(
        "{aggregate}'s {event} is stored in bincode, and its fields or variants have changed \
         places, so put them back, or raise its revision and add an upcaster"
    )]
    #[non_exhaustive]
    FieldsReordered { aggregate: String, event: String },
    /// A problem: the store has commits of an aggregate that the program lacks.
    #[error(
        "the aggregate {name} is not in the program (commits: {commits}); if it was renamed, \
         declare `was = \"{name}\"`, and otherwise `ignoring(\"{name}\")`"
    )]
    #[non_exhaustive]
    UnknownAggregate { name: String, commits: u64 },
    /// A problem: a handler has run, and the program lacks it.
    #[error(
        "the handler {name} has run and is not in the program: if it was renamed, declare \
         `was(\"{name}\")`, and otherwise `ignoring(\"{name}\")`"
    )]
    #[non_exhaustive]
    UnknownHandler { name: String },
    /// A problem: a view or a handler would have to read commits that have been purged.
    #[error(
        "{name} would halt, since it needs the events of entities of {aggregate} that have been \
         purged; to go on without those, declare `accept_purged`"
    )]
    #[non_exhaustive]
    NeedsPurged { name: String, aggregate: String },
    /// A problem in a [`Baseline`](crate::testing::Baseline): a fold gives another result for the
    /// same events, and its caches would be kept.
    #[error("the same events now give {name} other {results}, so raise {revision}")]
    #[non_exhaustive]
    RevisionNotRaised { name: String, results: &'static str, revision: &'static str },
    /// A problem in a [`Baseline`](crate::testing::Baseline): a fold fails on a sample.
    #[error("{name} fails on a sample: {reason}")]
    #[non_exhaustive]
    FoldFails { name: String, reason: String },
    /// A problem in a [`Baseline`](crate::testing::Baseline): its file is missing, or lacks the
    /// latest changes.
    #[error("{file} is not up to date: run this test with EVENFOLD_BASELINE=update, and commit it")]
    #[non_exhaustive]
    BaselineOutdated { file: String },
    /// A view has no rows yet.
    #[error("the view {name} is new, and will be built")]
    #[non_exhaustive]
    NewView { name: String },
    /// A view's rows are of another shape.
    #[error("the view {name} will be rebuilt{}", listed(changes))]
    #[non_exhaustive]
    ViewRebuilt { name: String, changes: Vec<String> },
    /// A view's rows cannot be made again from the journal, now or once a policy has purged.
    #[error(
        "the view {name} cannot be built again once entities of {aggregate} are purged, so keep \
         its rows, or declare `accept_purged`"
    )]
    #[non_exhaustive]
    NotRebuildable { name: String, aggregate: String },
    /// The store has rows of a view that the program lacks.
    #[error("the view {name} is not in the program, and its rows stay until `remove_view`")]
    #[non_exhaustive]
    UnknownView { name: String },
    /// An aggregate's snapshots are of another shape.
    #[error("the snapshots of {aggregate} will be passed over{}", listed(changes))]
    #[non_exhaustive]
    SnapshotsPassedOver { aggregate: String, changes: Vec<String> },
    /// An aggregate's entities are loaded by a full replay, whatever its policy says.
    #[error(
        "{aggregate} takes no snapshots, since serde skips its field `{field}`; if no decision \
         depends on that, declare `#[snapshot(allow_skipped)]`"
    )]
    #[non_exhaustive]
    NoSnapshots { aggregate: String, field: String },
    /// An aggregate's events have changed. A field that was renamed without an alias shows here.
    #[error("the events of {aggregate} have changed{}", listed(changes))]
    #[non_exhaustive]
    EventsChanged { aggregate: String, changes: Vec<String> },
    /// A handler or a read model has not run before.
    #[error("the handler {name} is new")]
    #[non_exhaustive]
    NewHandler { name: String },
    /// A handler selects other events.
    #[error("the handler {name} selects other events from its checkpoint on{}", listed(changes))]
    #[non_exhaustive]
    HandlerChanged { name: String, changes: Vec<String> },
}

fn listed(changes: &[String]) -> String {
    changes.iter().flat_map(|change| ["\n    ", change]).collect()
}

impl Finding {
    /// Whether the program should not be deployed as it is. The others say what it will do.
    pub fn is_problem(&self) -> bool {
        matches!(
            self,
            Self::UnreadableEvents { .. }
                | Self::UnreadableTimers { .. }
                | Self::UnreadableIds { .. }
                | Self::FieldsReordered { .. }
                | Self::UnknownAggregate { .. }
                | Self::UnknownHandler { .. }
                | Self::NeedsPurged { .. }
                | Self::RevisionNotRaised { .. }
                | Self::FoldFails { .. }
                | Self::BaselineOutdated { .. }
        )
    }
}
