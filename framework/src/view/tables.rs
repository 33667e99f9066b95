//! Which of a view's tables is read, which is being built, and when one replaces the other.
//!
//! Nothing records a switch. A table is complete once its checkpoints pass the journal's end at
//! its creation, and the newest complete table of the program's shape is the one that is read.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::core::Core;
use super::fold::Fold;
use super::sink::RowSinks;
use crate::base::Backoff;
use crate::domain::{Position, Projection, Slices, decode_record, encode_record};
use crate::journal::Node;
use crate::processor::{Plan, Processor};
use crate::store::mark::LEASE;
use crate::store::{Sharing, StoreError, Table, TableId, TableSpec};

/// All that is declared about a projection and changes its rows.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Shape {
    revision: u32,
    pub indexes: Vec<String>,
    /// Each source's name, the revision of its computed tags, and its wanted kinds of event.
    sources: Vec<(String, u16, Vec<String>)>,
    tags: Vec<String>,
}

impl Shape {
    pub fn of<P: Projection>(fold: &Fold<P>) -> Self {
        fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
            std::collections::BTreeSet::from_iter(items).into_iter().collect()
        }
        let selection = &fold.selection;
        let sources = selection.schemas.iter().map(|schema| {
            let wanted = schema.kinds.iter().filter(|kind| selection.picks(kind));
            let tags_revision = if selection.tags.is_empty() { 0 } else { schema.tags_revision };
            (schema.name.to_owned(), tags_revision, sorted(wanted.map(|kind| kind.name.to_owned())))
        });
        Self {
            revision: P::REVISION,
            indexes: fold.indexes.iter().map(|index| index.name.to_owned()).collect(),
            sources: sorted(sources),
            tags: sorted(selection.tags.iter().cloned()),
        }
    }

    fn aggregates(&self) -> impl Iterator<Item = &String> {
        self.sources.iter().map(|(name, ..)| name)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Description {
    pub shape: Shape,
    /// The journal's end when the table was made.
    pub target: Position,
}

/// A table whose shards are running.
pub(super) struct Run {
    pub table: TableId,
    pub target: Position,
    pub processor: Arc<Processor>,
}

impl Run {
    pub fn is_complete(&self) -> bool {
        self.processor.lowest(Slices::ALL) >= self.target
    }

    pub fn progress(&self) -> f64 {
        (self.processor.lowest(Slices::ALL).get() as f64 / self.target.get().max(1) as f64).min(1.0)
    }
}

#[derive(Clone, Default)]
pub(super) struct Tables {
    /// What reads use. `None` once the view's rows are removed.
    pub serving: Option<Arc<Run>>,
    pub building: Option<Arc<Run>>,
    /// A complete table of another shape, while `serving` is not complete.
    pub outdated: Option<(TableId, Arc<Shape>)>,
    /// No read gets a row from before this, so that a restart or a switch turns no view back.
    pub floor: Position,
}

impl Tables {
    pub fn runs(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.serving.iter().chain(&self.building)
    }
}

/// When to make a new table.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Create {
    Never,
    IfNone,
    Always,
}

/// What only the one who is reconciling may touch.
#[derive(Default)]
pub(super) struct Upkeep {
    pub is_paused: bool,
    pub is_stopped: bool,
    /// Where the served table stood a moment ago. A new table takes over when it gets there.
    bar: Option<Position>,
    removed: Vec<TableId>,
}

async fn tables_of(node: &Node, view: &str) -> Result<Vec<Table>, StoreError> {
    Ok(node
        .store
        .rows
        .tables()
        .await?
        .into_iter()
        .filter(|table| table.spec.view == view)
        .collect())
}

/// Removes every table of a view, and says whether there was one.
pub(crate) async fn remove_tables(node: &Node, view: &str) -> Result<bool, StoreError> {
    let tables = tables_of(node, view).await?;
    for table in &tables {
        node.store.rows.remove(table.id).await?;
    }
    Ok(!tables.is_empty())
}

fn describe(table: &Table) -> Option<Description> {
    decode_record(&table.spec.description).ok().map(|(description, _)| description)
}

impl<P: Projection> Core<P> {
    /// Makes the running shards and the served table agree with the store's list of tables.
    pub(super) async fn reconcile(&self, create: Create) -> Result<(), StoreError> {
        let mut upkeep = self.upkeep.lock().await;
        if upkeep.is_stopped {
            return Ok(());
        }
        let all = self.list(create).await?;
        let described = || all.iter().filter_map(|table| Some((table, describe(table)?)));
        let reaches = |table: &Table, position| table.checkpoints.lowest(Slices::ALL) >= position;
        let own: Vec<_> = described().filter(|(_, found)| found.shape == *self.shape).collect();
        let before = self.tables.borrow().clone();

        let served = |id| before.serving.as_ref().is_some_and(|run| run.table == id);
        let mut serving = own.iter().find(|(table, _)| served(table.id)).or(own.first());
        let mut building =
            own.last().filter(|(newest, _)| serving.is_some_and(|(table, _)| table.id < newest.id));
        if let (Some((old, old_found)), Some((new, new_found))) = (serving, building) {
            let now = old.checkpoints.lowest(Slices::ALL);
            let bar = upkeep.bar.replace(now).unwrap_or(now).max(new_found.target);
            if reaches(new, bar) || !reaches(old, old_found.target) {
                (serving, upkeep.bar) = (building.take(), None);
            }
        }
        let is_complete = serving.is_some_and(|(table, found)| reaches(table, found.target));
        let outdated = described()
            .rfind(|(table, found)| {
                !is_complete && found.shape != *self.shape && reaches(table, found.target)
            })
            .map(|(table, found)| (table.id, Arc::new(found.shape)));

        let run = |(table, found): &(&Table, Description)| {
            let running = before.runs().find(|run| run.table == table.id).cloned();
            running.unwrap_or_else(|| self.start(table, found.target, upkeep.is_paused))
        };
        let mut after = Tables {
            serving: serving.map(run),
            building: building.map(run),
            outdated,
            floor: before.floor,
        };
        let is_kept = |old: &&Arc<Run>| after.runs().any(|run| run.table == old.table);
        let ended: Vec<_> = before.runs().filter(|old| !is_kept(old)).cloned().collect();
        let is_switch = ended.iter().any(|ended| served(ended.table));
        for ended in ended {
            if served(ended.table) {
                after.floor = after.floor.max(ended.processor.checkpoints().highest(Slices::ALL));
            }
            self.node.tasks.spawn(async move { ended.processor.stop().await });
        }
        let ids = |tables: &Tables| {
            (
                tables.runs().map(|run| run.table).collect::<Vec<_>>(),
                tables.outdated.as_ref().map(|table| table.0),
            )
        };
        if ids(&before) != ids(&after) {
            self.tables.send_modify(|tables| {
                // The old shards are still at work, so a read may have seen more than they report.
                let shown = if is_switch { self.shown.load(Relaxed) } else { 0 };
                after.floor = after.floor.max(Position::new(shown));
                *tables = after.clone();
            });
            self.overlay.lock().wake_all();
        }
        if is_complete {
            self.remove_replaced(&all, &after, &mut upkeep);
        }
        Ok(())
    }

    async fn list(&self, create: Create) -> Result<Vec<Table>, StoreError> {
        let is_own =
            |table: &Table| describe(table).is_some_and(|found| found.shape == *self.shape);
        let mut all = tables_of(&self.node, P::NAME).await?;
        let mut must_create = create == Create::Always;
        // Another node can take the generation first, perhaps for another shape.
        while must_create || create != Create::Never && !all.iter().any(is_own) {
            let generation = all.iter().map(|table| table.spec.generation + 1).max().unwrap_or(1);
            let target = self.node.store.journal.end().await?;
            let description = encode_record(&Description { shape: (*self.shape).clone(), target });
            self.node
                .store
                .rows
                .create(&TableSpec::new(P::NAME.to_owned(), generation, description))
                .await?;
            (all, must_create) = (tables_of(&self.node, P::NAME).await?, false);
        }
        Ok(all)
    }

    /// Removes the tables that nobody reads any more. On shared rows, those of a later revision,
    /// and those made later, may belong to another release that is running beside this one.
    fn remove_replaced(&self, all: &[Table], kept: &Tables, upkeep: &mut Upkeep) {
        let Some(serving) = &kept.serving else { return };
        upkeep.removed.retain(|id| all.iter().any(|table| table.id == *id));
        for table in all.iter().filter(|table| !kept.runs().any(|run| run.table == table.id)) {
            let is_replaced = |Description { shape, .. }| {
                shape.revision <= P::REVISION
                    && (!self.fold.varies_by_node || shape.aggregates().eq(self.shape.aggregates()))
            };
            let is_older = table.id < serving.table && describe(table).is_some_and(is_replaced);
            if (is_older || !self.shares_rows()) && !upkeep.removed.contains(&table.id) {
                upkeep.removed.push(table.id);
                let (rows, id) = (self.node.store.rows.clone(), table.id);
                self.node.tasks.spawn(async move {
                    if let Err(error) = rows.remove(id).await {
                        tracing::warn!(view = P::NAME, %error, "replaced rows stay until the next start");
                    }
                });
            }
        }
    }

    pub(super) fn shares_rows(&self) -> bool {
        self.node.store.sharing == Sharing::Everything
    }

    fn start(&self, table: &Table, target: Position, is_paused: bool) -> Arc<Run> {
        let plan = Plan {
            name: P::NAME.to_owned(),
            selection: self.fold.selection.clone(),
            shards: P::SHARDS,
            checkpoints: table.checkpoints.clone(),
            roster: self.shares_rows().then(|| format!("{LEASE}view/{}", table.id.0)),
            is_paused,
        };
        let sinks = Arc::new(RowSinks { fold: self.fold.clone(), table: table.id });
        let processor = Processor::start(&self.node, &self.supervisor, plan, sinks);
        if self.shares_rows() {
            self.node.tasks.spawn(follow_checkpoints(processor.clone(), table.id));
        }
        Arc::new(Run { table: table.id, target, processor })
    }
}

/// Tells this node's waiters about the checkpoints that other nodes move.
async fn follow_checkpoints(processor: Arc<Processor>, table: TableId) {
    let (rows, mut seen) = (&processor.node.store.rows, processor.checkpoints());
    let mut backoff = Backoff::FOR_STORES;
    while !processor.is_stopping() {
        rows.wait(table, &seen).await;
        match rows.get(table, &[]).await {
            Ok(Some(fetched)) => (seen, backoff) = (fetched.checkpoints, Backoff::FOR_STORES),
            Ok(None) => return,
            Err(_) => backoff.wait().await,
        }
        processor.report(&seen);
    }
}
