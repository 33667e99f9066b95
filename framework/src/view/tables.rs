//! Keeps a view's running shards in step with the store's list of tables.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::choice::{Candidate, Choice, Chooser};
use super::core::Core;
use super::ownership::Ownership;
use super::shape::Shape;
use super::sink::RowSinks;
use crate::base::Backoff;
use crate::domain::{Position, Slices};
use crate::journal::{Node, Pace};
use crate::processor::{Plan, Processor, RebuildEnd, until_deserted};
use crate::store::mark::LEASE;
use crate::store::{Sharing, StoreError, Table, TableId, TableSpec};

/// A table whose shards are running.
pub(super) struct RunningTable {
    pub table: TableId,
    pub target: Position,
    pub processor: Arc<Processor>,
}

impl RunningTable {
    pub fn is_complete(&self) -> bool {
        self.processor.lowest(Slices::ALL) >= self.target
    }

    pub fn progress(&self) -> f64 {
        (self.processor.lowest(Slices::ALL).get() as f64 / self.target.get().max(1) as f64).min(1.0)
    }
}

#[derive(Clone, Default)]
pub(super) struct ViewTables {
    /// What reads use. `None` once the view's rows are removed.
    pub serving: Option<Arc<RunningTable>>,
    pub building: Option<Arc<RunningTable>>,
    /// A complete table of another shape, while `serving` is not complete.
    pub outdated: Option<(TableId, Arc<Shape>)>,
    /// No read gets a row from before this, so that a restart or a switch turns no view back.
    pub least_checkpoint: Position,
}

impl ViewTables {
    pub fn runs(&self) -> impl Iterator<Item = &Arc<RunningTable>> {
        self.serving.iter().chain(&self.building)
    }

    pub fn serves(&self, table: TableId) -> bool {
        self.serving.as_ref().is_some_and(|run| run.table == table)
    }

    fn ids(&self) -> [Option<TableId>; 3] {
        let id = |run: &Option<Arc<RunningTable>>| run.as_ref().map(|run| run.table);
        [id(&self.serving), id(&self.building), self.outdated.as_ref().map(|table| table.0)]
    }
}

/// When to make a new table.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Create {
    Never,
    IfNone,
    Always,
}

/// What the operator last asked of the view's shards.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ShardMode {
    Running,
    Paused,
    Stopped,
}

/// What only the one who is reconciling may touch.
pub(super) struct Upkeep {
    pub mode: ShardMode,
    pub chooser: Chooser,
    pub ownership: Ownership,
    /// Whether new rows were being built at the last look.
    pub is_building: bool,
}

/// Removes every table of a view, and says whether there was one.
pub(crate) async fn remove_tables(node: &Node, view: &str) -> Result<bool, StoreError> {
    let tables = node.tables_of(view, Duration::ZERO).await?;
    for table in &tables {
        node.store.rows.remove(table.id).await?;
    }
    Ok(!tables.is_empty())
}

async fn remove_replaced(node: &Arc<Node>, view: &str, table: TableId) -> Result<(), StoreError> {
    if shares_rows(node) {
        // Nodes of another release may be reading it still.
        until_deserted(node, &roster(table)).await;
        // Another node may have cancelled the rebuild just as this one took it for finished.
        if node.tables_of(view, Duration::ZERO).await?.iter().all(|other| other.id == table) {
            return Ok(());
        }
    }
    node.store.rows.remove(table).await
}

pub(super) fn shares_rows(node: &Node) -> bool {
    node.store.sharing == Sharing::Everything
}

pub(super) fn roster(table: TableId) -> String {
    format!("{LEASE}view/{}", table.0)
}

impl Core {
    pub(super) async fn reconcile(&self, create: Create) -> Result<(), StoreError> {
        self.reconcile_with(create, Duration::ZERO).await
    }

    /// The same with a list of up to `max_age`, so that all the node's views share one poll.
    pub(super) async fn reconcile_with(
        &self,
        create: Create,
        max_age: Duration,
    ) -> Result<(), StoreError> {
        let mut upkeep = self.upkeep.lock().await;
        if upkeep.mode == ShardMode::Stopped {
            return Ok(());
        }
        let Upkeep { chooser, ownership, .. } = &mut *upkeep;
        let listed = self.list(ownership, create, max_age).await?;
        let Choice { serving, building, outdated, replaced } = chooser.choose(&listed, ownership);
        let before = self.tables.borrow().clone();
        let run = |candidate: Candidate| {
            let running = before.runs().find(|run| run.table == candidate.table.id).cloned();
            running.unwrap_or_else(|| self.start(candidate, upkeep.mode))
        };
        let (serving, building) = (serving.map(run), building.map(run));
        let after = ViewTables { serving, building, outdated, ..before };
        let is_building =
            after.building.is_some() || after.serving.iter().any(|run| !run.is_complete());
        // A rebuild of an empty journal ends as it begins.
        let was_building = std::mem::replace(&mut upkeep.is_building, is_building);
        if (was_building || create == Create::Always) && !is_building {
            let finished = match &before.building {
                Some(built) => after.serving.as_ref().is_some_and(|run| run.table >= built.table),
                None => after.serving.is_some(),
            };
            let time = self.node.settings.clock.now();
            *self.last_rebuild.lock() = Some(RebuildEnd { time, finished });
        }
        if before.ids() != after.ids() {
            self.switch(&before, after);
        }
        for table in replaced {
            let (node, view) = (self.node.clone(), self.name());
            self.node.tasks.spawn(async move {
                if let Err(error) = remove_replaced(&node, view, table).await {
                    tracing::warn!(view, %error, "replaced rows stay until the next start");
                }
            });
        }
        Ok(())
    }

    fn switch(&self, before: &ViewTables, mut after: ViewTables) {
        let is_kept = |old: &Arc<RunningTable>| after.runs().any(|run| run.table == old.table);
        for ended in before.runs().filter(|old| !is_kept(old)).cloned() {
            self.node.tasks.spawn(async move { ended.processor.stop().await });
        }
        let replaced = before.serving.as_ref().filter(|old| !is_kept(old));
        let reported = replaced.map(|old| old.processor.checkpoints().highest(Slices::ALL));
        self.tables.send_modify(|tables| {
            if let Some(reported) = reported {
                // The old shards are still at work, so a read may have seen more than they report.
                let shown = Position::new(self.shown.load(Relaxed));
                after.least_checkpoint = after.least_checkpoint.max(reported).max(shown);
            }
            *tables = after;
        });
        self.watches.refresh_all();
    }

    async fn list(
        &self,
        ownership: &mut Ownership,
        create: Create,
        max_age: Duration,
    ) -> Result<Vec<Table>, StoreError> {
        let mut all = self.node.tables_of(self.name(), max_age).await?;
        let mut must_create = create == Create::Always;
        // Another node can take the generation first, perhaps for another shape.
        loop {
            ownership.examine(&*self.node.store.rows, &self.fold, &all).await?;
            if !must_create && (create == Create::Never || all.iter().any(|it| ownership.owns(it)))
            {
                return Ok(all);
            }
            let generation = all.iter().map(|table| table.spec.generation + 1).max().unwrap_or(1);
            let description = ownership.describe(self.node.store.journal.end().await?, &all);
            let spec = TableSpec::new(self.name().to_owned(), generation, description);
            self.node.store.rows.create(&spec).await?;
            (all, must_create) = (self.node.tables_of(self.name(), Duration::ZERO).await?, false);
            all.iter().filter(|table| table.spec == spec).for_each(|table| ownership.claim(table));
        }
    }

    fn start(&self, Candidate { table, target }: Candidate, mode: ShardMode) -> Arc<RunningTable> {
        let plan = Plan {
            name: self.name().to_owned(),
            selection: self.fold.selection.clone(),
            shards: self.fold.projection.shards,
            checkpoints: table.checkpoints.clone(),
            roster: shares_rows(&self.node).then(|| roster(table.id)),
            generation: 0,
            is_paused: mode == ShardMode::Paused,
            pace: Pace::SlowsWrites,
            needs_every_commit: self.fold.needs_every_commit(),
        };
        let sinks = Arc::new(RowSinks { fold: self.fold.clone(), table: table.id });
        let processor = Processor::start(&self.node, &self.supervisor, plan, sinks);
        if shares_rows(&self.node) {
            self.node.tasks.spawn(follow_checkpoints(processor.clone(), table.id));
        }
        Arc::new(RunningTable { table: table.id, target, processor })
    }
}

/// Tells this node's waiters about the checkpoints that other nodes move, and its shards about
/// those that a crash of the server has taken back.
async fn follow_checkpoints(processor: Arc<Processor>, table: TableId) {
    let (rows, mut backoff) = (&processor.node.store.rows, Backoff::FOR_STORES);
    while !processor.is_stopping() {
        rows.wait(table, &processor.checkpoints()).await;
        let known = processor.checkpoints();
        let Ok(fetched) = rows.get(table, &[]).await else {
            backoff.wait().await;
            continue;
        };
        let Some(fetched) = fetched else { return };
        processor.report(&fetched.checkpoints);
        if known.is_ahead_of(&fetched.checkpoints, Slices::ALL) {
            processor.rewound.send_replace(fetched.checkpoints);
            backoff.wait().await;
        } else {
            backoff = Backoff::FOR_STORES;
        }
    }
}
