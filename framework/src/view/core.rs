//! A running view: its tables, what is pending over them, and what an operator can ask of it.

use std::any::TypeId;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::Poll;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use ractor::ActorCell;
use tokio::sync::watch;

use super::choice::Chooser;
use super::fold::Fold;
use super::overlay::Overlay;
use super::ownership::Ownership;
use super::pins::Pins;
use super::shape::Shape;
use super::snapshot::SharedPending;
use super::tables::{Create, RunningTable, ShardMode, Upkeep, ViewTables, shares_rows};
use super::watch::Watches;
use crate::base::{Error, Obstacle};
use crate::domain::{Invalid, Position, Slices};
use crate::journal::{Node, PartKind};
use crate::processor::{ProcessorStatus, RebuildEnd, RebuildStatus};
use crate::store::StoreError;

const UPKEEP_EVERY: Duration = Duration::from_millis(500);
const UPKEEP_IN_REBUILD: Duration = Duration::from_millis(50);

pub(crate) struct Core {
    pub(super) node: Arc<Node>,
    pub(super) supervisor: ActorCell,
    pub(super) fold: Arc<Fold>,
    pub(super) shape: Arc<Shape>,
    pub(super) tables: watch::Sender<ViewTables>,
    pub(super) upkeep: tokio::sync::Mutex<Upkeep>,
    /// The highest checkpoint that a read has rested on. Changed only while `tables` is borrowed.
    pub(super) shown: AtomicU64,
    /// The pending commits of each row, for reads by key.
    pub(super) overlay: Mutex<Overlay>,
    /// The pending rows, folded and indexed, for queries.
    pub(super) pending: SharedPending,
    pub(super) pins: Pins,
    pub(super) watches: Watches,
    pub(super) last_rebuild: Mutex<Option<RebuildEnd>>,
}

impl Core {
    pub async fn open(
        node: &Arc<Node>,
        supervisor: ActorCell,
        fold: Fold,
    ) -> Result<Arc<Self>, StoreError> {
        let shape = Arc::new(Shape::of(&fold));
        let chooser = Chooser::new(shape.clone(), fold.items, shares_rows(node));
        let ownership = Ownership::new(&fold, node.stamps.of(PartKind::View, fold.name()));
        let tables = ViewTables { least_checkpoint: node.opened_at, ..ViewTables::default() };
        let core = Arc::new(Self {
            node: node.clone(),
            supervisor,
            shape,
            fold: Arc::new(fold),
            tables: watch::Sender::new(tables),
            upkeep: Upkeep { mode: ShardMode::Running, chooser, ownership, is_building: false }
                .into(),
            shown: AtomicU64::new(0),
            overlay: Mutex::default(),
            pending: SharedPending::default(),
            pins: Pins::default(),
            watches: Watches::default(),
            last_rebuild: Mutex::default(),
        });
        core.reconcile(Create::IfNone).await?;
        node.tasks.spawn(core.clone().keep_up());
        Ok(core)
    }

    pub(super) fn find(views: &[Arc<Self>], projection: TypeId) -> Option<Arc<Self>> {
        views.iter().find(|view| view.fold.projection.type_id == projection).cloned()
    }

    pub fn name(&self) -> &'static str {
        self.fold.name()
    }

    pub(super) fn serving(&self) -> Result<Arc<RunningTable>, Error> {
        let serving = self.tables.borrow().serving.clone();
        serving.ok_or_else(|| Error::Removed { name: self.name().to_owned() })
    }

    /// Switches tables, notices other nodes' tables, and frees what is pending no more.
    async fn keep_up(self: Arc<Self>) {
        let mut changes = self.tables.subscribe();
        loop {
            let tables = changes.borrow_and_update().clone();
            let is_changing = tables.building.is_some() || tables.outdated.is_some();
            let pause = if is_changing { UPKEEP_IN_REBUILD } else { UPKEEP_EVERY };
            let _ = tokio::time::timeout(pause, changes.changed()).await;
            if let Err(error) = self.reconcile_with(Create::Never, pause).await {
                tracing::warn!(view = self.name(), %error, "cannot list the view's tables");
            }
            if let Err(error) = self.drop_overtaken_rebuild().await {
                tracing::warn!(view = self.name(), %error, "cannot look into a halted rebuild");
            }
            let unneeded = self.serving().map(|run| self.pins.unneeded(&run));
            let unneeded = self.node.tail.extent().start.max(unneeded.unwrap_or_default());
            self.overlay.lock().retire(unneeded);
            self.pending.retire(unneeded);
        }
    }

    pub(super) fn runs(&self) -> Vec<Arc<RunningTable>> {
        self.tables.borrow().runs().cloned().collect()
    }

    /// Runs a caller's request so that it holds nothing up if the caller stops polling.
    pub(super) fn detached<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> BoxFuture<'static, Result<T, Error>> {
        let (core, mut work) = (self.clone(), Box::pin(work));
        Box::pin(async move {
            // Most reads find all that they need in memory, and are spared a task.
            match poll_fn(|context| Poll::Ready(work.as_mut().poll(context))).await {
                Poll::Ready(result) => result,
                Poll::Pending => core.node.tasks.detached(work).await?,
            }
        })
    }

    pub async fn status(&self) -> ProcessorStatus {
        let ViewTables { serving, building, .. } = self.tables.borrow().clone();
        let mut status = match &serving {
            Some(run) => run.processor.status().await,
            None => ProcessorStatus::new(self.name(), Vec::new()),
        };
        let can_cancel = building.is_some();
        if let Some(run) = building.or(serving.filter(|run| !run.is_complete())) {
            let shards = run.processor.status().await.shards;
            status.rebuild = Some(RebuildStatus { progress: run.progress(), shards, can_cancel });
        }
        status.last_rebuild = *self.last_rebuild.lock();
        status
    }

    async fn set_mode(&self, mode: ShardMode) {
        let mut upkeep = self.upkeep.lock().await;
        if upkeep.mode != ShardMode::Stopped {
            upkeep.mode = mode;
        }
    }

    pub fn pause(self: &Arc<Self>) -> BoxFuture<'static, Result<(), Error>> {
        let core = self.clone();
        self.detached(async move {
            core.set_mode(ShardMode::Paused).await;
            for run in core.runs() {
                run.processor.pause().await;
            }
            Ok(())
        })
    }

    pub fn resume(self: &Arc<Self>) -> BoxFuture<'static, Result<(), Error>> {
        let core = self.clone();
        self.detached(async move {
            core.set_mode(ShardMode::Running).await;
            core.runs().iter().for_each(|run| run.processor.resume());
            core.watches.refresh_all();
            Ok(())
        })
    }

    pub fn rebuild(self: &Arc<Self>) -> BoxFuture<'static, Result<(), Error>> {
        let core = self.clone();
        self.detached(async move {
            if core.fold.needs_every_commit()
                && let purges = core.node.purges().await?
                && let Some(refusal) =
                    purges.refusal(core.name(), &core.fold.selection, Position::START)
            {
                let reason = format_args!("in {}, {}", core.name(), refusal.reason);
                return Err(Invalid::malformed("the rebuild", reason).into());
            }
            Ok(core.node.tasks.unless_stopped(core.reconcile(Create::Always)).await??)
        })
    }

    pub fn cancel_rebuild(self: &Arc<Self>) -> BoxFuture<'static, Result<bool, Error>> {
        let core = self.clone();
        self.detached(async move {
            let mut was_building = false;
            // On shared rows, a rebuild that a later one has replaced would go on in its place.
            loop {
                core.check_running()?;
                core.reconcile(Create::Never).await?;
                // Held through the removal, so that this node does not switch to those rows.
                let upkeep = core.upkeep.lock().await;
                if upkeep.mode == ShardMode::Stopped {
                    return Err(Obstacle::Stopped.into());
                }
                let Some(run) = core.tables.borrow().building.clone() else {
                    return Ok(was_building);
                };
                core.node.store.rows.remove(run.table).await?;
                was_building = true;
            }
        })
    }

    /// Looks at the store's tables now.
    pub fn refresh(self: &Arc<Self>) -> BoxFuture<'static, Result<(), Error>> {
        let core = self.clone();
        self.detached(async move { Ok(core.reconcile(Create::Never).await?) })
    }

    pub fn caught_up(self: &Arc<Self>) -> BoxFuture<'static, Result<(), Error>> {
        let core = self.clone();
        self.detached(async move {
            let end = core.node.store.journal.end().await?;
            let mut changes = core.tables.subscribe();
            loop {
                let building = changes.borrow_and_update().building.clone();
                let run = building.clone().map_or_else(|| core.serving(), Ok)?;
                tokio::select! {
                    _ = changes.changed() => continue,
                    reached = run.processor.reach(Slices::ALL, end.max(run.target)) => reached?,
                }
                if building.is_none() {
                    return Ok(());
                }
                let _ = core.node.tasks.unless_stopped(changes.changed()).await?;
            }
        })
    }

    pub async fn stop(&self) {
        self.set_mode(ShardMode::Stopped).await;
        for run in self.runs() {
            run.processor.stop().await;
        }
    }
}
