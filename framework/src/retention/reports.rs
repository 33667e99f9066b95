//! How nodes that each have their own rows let a purge know how far those are.
//!
//! A node keeps a mark with its tables' checkpoints, if it has a policy or knows that entities are
//! being closed. It rewrites the mark for as long as a table is behind a closing commit. So a mark that is behind
//! and stays the same for a lease is that of a node which has gone, and is removed.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Purger;
use crate::base::Error;
use crate::domain::Position;
use crate::journal::Node;
use crate::store::mark::NODE_ROWS;
use crate::store::{Sharing, StoreError, Swap, encode_record, read_mark};
use crate::view::{TableNeed, table_needs};

/// The shortest and the longest pause between two of a node's reports.
const PAUSE_RANGE: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));
/// The time that the other nodes have to make their first reports, before a store's first purge.
const FIRST_REPORTS: Duration = Duration::from_secs(1);

/// A number that makes each differ from the last, and the node's tables.
type NeedsReport = (u64, Vec<TableNeed>);

#[derive(Default)]
pub(super) struct Reports {
    /// The reports that were behind, and since when each has been the same.
    behind: Mutex<HashMap<String, (Vec<u8>, Instant)>>,
    first_asked: std::sync::OnceLock<Instant>,
    /// Held while the node's own report is changed.
    has_reported: tokio::sync::Mutex<Reported>,
}

#[derive(Default, PartialEq)]
enum Reported {
    #[default]
    Never,
    Maybe,
    Withdrawn,
}

fn mark_of(node: &Node) -> String {
    format!("{NODE_ROWS}{:016x}", node.id)
}

impl Reports {
    /// The tables of the other nodes that are alive, of which those that are behind `through` matter.
    pub async fn of_other_nodes(
        &self,
        node: &Node,
        through: Position,
    ) -> Result<Vec<TableNeed>, StoreError> {
        if node.store.sharing != Sharing::Journal {
            return Ok(Vec::new());
        }
        if !node.purges().await?.has_any() {
            sleep_until(*self.first_asked.get_or_init(Instant::now) + FIRST_REPORTS).await;
        }
        let (marks, mut needs) = (&node.store.marks, Vec::new());
        let listed = marks.list(NODE_ROWS).await?;
        self.behind
            .lock()
            .retain(|mark, (seen, _)| listed.iter().any(|it| (&it.0, &it.1) == (mark, seen)));
        for (mark, value) in listed.into_iter().filter(|(mark, _)| *mark != mark_of(node)) {
            let (_, tables): NeedsReport = read_mark(&mark, &value)?;
            if tables.iter().all(|table| table.after >= through) {
                continue;
            }
            let first_seen = (value.clone(), Instant::now());
            let since = self.behind.lock().entry(mark.clone()).or_insert(first_seen).1;
            let is_silent = since.elapsed() >= node.settings.lease;
            if !(is_silent && marks.swap(&mark, Some(&value), None).await? == Swap::Done) {
                needs.extend(tables);
            }
        }
        Ok(needs)
    }
}

impl Purger {
    pub(super) async fn start_reporting(self: &Arc<Self>, has_policy: bool) {
        if self.node.store.sharing != Sharing::Journal || self.views.is_empty() {
            return;
        }
        let (node, purger) = (&self.node, self.clone());
        let mut markers = node.last_marker.subscribe();
        // Entities that were closed before the node opened can be purged at any time.
        let is_due = has_policy
            || *markers.borrow() > Position::START
            || node.purges().await.map_or(true, |purges| purges.has_any());
        if is_due {
            let _ = timeout(node.settings.timeout, self.report()).await;
        }
        node.tasks.spawn(async move {
            if !is_due {
                let _ = markers.changed().await;
            }
            let longest = PAUSE_RANGE.1.min(purger.node.settings.lease / 5);
            let mut pause = PAUSE_RANGE.0.min(longest);
            loop {
                let needed = purger.node.opened_at.max(*markers.borrow_and_update());
                let reported = purger.report().await;
                sleep(pause).await;
                pause = longest.min(2 * pause);
                match reported {
                    Ok(reached) if reached < needed => {}
                    Ok(_) if markers.has_changed().unwrap_or(false) => {}
                    Ok(_) => {
                        let _ = markers.changed().await;
                        pause = PAUSE_RANGE.0.min(longest);
                    }
                    Err(error) => {
                        tracing::warn!(%error, "purges were not told of this node's rows")
                    }
                }
            }
        });
    }

    /// Gives the position that all the node's tables have reached.
    async fn report(&self) -> Result<Position, Error> {
        let (node, mut reported) = (&*self.node, self.reports.has_reported.lock().await);
        let tables = table_needs(node, &self.views).await?;
        let reached = tables.iter().map(|table| table.after).min();
        node.store.rows.sync().await?;
        if *reported != Reported::Withdrawn {
            *reported = Reported::Maybe;
            let report: NeedsReport = (fastrand::u64(..), tables);
            replace(node, Some(&encode_record(&report))).await?;
        }
        Ok(reached.unwrap_or(Position::new(u64::MAX)))
    }

    /// Takes this node's report back, so that no purge waits to find that it has gone.
    pub async fn stop(&self) {
        let mut reported = self.reports.has_reported.lock().await;
        if std::mem::replace(&mut *reported, Reported::Withdrawn) == Reported::Maybe {
            let _ = replace(&self.node, None).await;
        }
    }
}

async fn replace(node: &Node, report: Option<&[u8]>) -> Result<(), StoreError> {
    let (marks, mark) = (&node.store.marks, mark_of(node));
    while marks.swap(&mark, marks.get(&mark).await?.as_deref(), report).await? == Swap::Stale {}
    Ok(())
}
