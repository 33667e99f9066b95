//! What one read must wait for: the shards, the tail, and a table that can be trusted.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::{Instant, timeout_at};

use super::core::Core;
use super::shape::Shape;
use super::tables::{Create, RunningTable};
use crate::base::{Backoff, Error, Obstacle, deadline_after};
use crate::domain::{Position, Slice, Slices};
use crate::journal::TailBounds;
use crate::store::{Checkpoints, TableId};

/// How fresh an answer must be.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Freshness {
    pub is_confirmed: bool,
    pub after: Position,
    pub allows_outdated: bool,
}

/// Which commits an answer reflects.
#[derive(Clone, Default)]
pub(super) struct Basis {
    pub checkpoints: Checkpoints,
    /// Every commit up to here is included. Above it, only this node's own are.
    pub through: Position,
    pub is_outdated: bool,
}

/// The needs of one read. They only rise while it tries again.
pub(super) struct ViewReader<'a> {
    core: &'a Core,
    /// The rows that it reads, or `None` for any.
    keys: Option<&'a [Vec<u8>]>,
    is_confirmed: bool,
    pub deadline: Instant,
    /// What the checkpoints of its rows must have reached.
    checkpoint: Position,
    /// What the followed part of the tail must have reached.
    followed: Position,
    /// Where the journal ended when it first had to wait for commits that it cannot fold. More of
    /// those may keep coming, and it need not show them.
    horizon: Option<Position>,
    has_met_gap: bool,
    has_tried: bool,
    backoff: Backoff,
}

impl<'a> ViewReader<'a> {
    pub fn new(core: &'a Core, keys: Option<&'a [Vec<u8>]>, how: Freshness) -> Self {
        Self {
            core,
            keys,
            is_confirmed: how.is_confirmed,
            deadline: deadline_after(core.node.settings.timeout),
            checkpoint: if how.is_confirmed { how.after } else { Position::START },
            followed: how.after,
            horizon: None,
            has_met_gap: false,
            has_tried: false,
            backoff: Backoff::FOR_STORES,
        }
    }

    fn slices(&self) -> impl Iterator<Item = Slices> + use<'a> {
        let of_keys = self.keys.into_iter().flatten().map(|key| Slice::of_encoded(key).into());
        of_keys.chain(self.keys.is_none().then_some(Slices::ALL))
    }

    /// The lowest checkpoint of its rows.
    pub fn lowest(&self, checkpoints: &Checkpoints) -> Position {
        self.slices().map(|slices| checkpoints.lowest(slices)).min().unwrap_or(self.checkpoint)
    }

    /// Begins an attempt. It gives the served table, once its shards are as far as the read needs.
    pub async fn table(&mut self) -> Result<Arc<RunningTable>, Error> {
        loop {
            self.core.check_running()?;
            let run = self.core.serving()?;
            if !self.is_confirmed
                && let Some(failure) = self.slices().find_map(|it| run.processor.failure(it))
            {
                return Err(failure.into());
            }
            let least = self.core.tables.borrow().least_checkpoint;
            self.checkpoint = self.checkpoint.max(run.target).max(least);
            match self.behind(&run) {
                Some(slices) => Box::pin(self.wait(&run, slices)).await?,
                None if self.has_tried && Instant::now() >= self.deadline => {
                    return Err(Obstacle::TimedOut.into());
                }
                None => {
                    self.has_tried = true;
                    return Ok(run);
                }
            }
        }
    }

    fn behind(&self, run: &RunningTable) -> Option<Slices> {
        self.slices().find(|slices| run.processor.lowest(*slices) < self.checkpoint)
    }

    /// Notes that the commits up to `position` can come only from the table, and says whether the
    /// shards are known to have stored them. If not, the next attempt waits for that.
    pub fn require(&mut self, run: &RunningTable, position: Position) -> bool {
        self.checkpoint = self.checkpoint.max(position);
        self.behind(run).is_none()
    }

    /// As [`require`](Self::require), but it waits for nothing beyond the horizon.
    pub fn require_for_now(&mut self, run: &RunningTable, position: Position) -> bool {
        let before = self.checkpoint;
        self.require(run, position) || {
            self.checkpoint = before;
            let horizon = self.horizon();
            self.require(run, position.min(horizon))
        }
    }

    /// Fixes the horizon, unless that has been done.
    pub fn horizon(&mut self) -> Position {
        let TailBounds { last, floor, .. } = self.core.node.tail.extent();
        *self.horizon.get_or_insert(last.max(floor).max(self.followed))
    }

    /// Whether stored rows are a latest answer by themselves: past the horizon, and at one position.
    pub fn is_answered_by(&self, checkpoints: &Checkpoints) -> bool {
        self.horizon.is_some_and(|horizon| {
            let lowest = self.lowest(checkpoints);
            lowest >= horizon && self.slices().all(|slices| checkpoints.highest(slices) == lowest)
        })
    }

    /// Whether rows with these checkpoints are as far as the read needs.
    pub fn accepts(&self, checkpoints: &Checkpoints) -> bool {
        self.lowest(checkpoints) >= self.checkpoint
    }

    /// Prepares another attempt after the table has gone, or has gone back with its server.
    pub async fn recover(&mut self) -> Result<(), Error> {
        if Instant::now() >= self.deadline {
            return Err(Obstacle::TimedOut.into());
        }
        Box::pin(self.core.reconcile(Create::Never)).await?;
        self.backoff.wait().await;
        Ok(())
    }

    /// Has the answer show all its rows at one position. If their checkpoints differ, the others
    /// must be folded as far as the furthest, so this gives what the tail must have followed.
    pub fn align(&mut self, checkpoints: &Checkpoints) -> Position {
        let highest = self.slices().map(|slices| checkpoints.highest(slices)).max();
        let highest = highest.filter(|highest| *highest > self.lowest(checkpoints));
        self.followed = self.followed.max(highest.unwrap_or_default());
        self.followed
    }

    /// The last commit of a tail that the read may show, or `None` if it must
    /// [`follow`](Self::follow) first.
    pub fn last_to_show(&mut self, tail: TailBounds) -> Option<Position> {
        // Below the floor, a commit that lies ahead may lack one that it was decided on.
        // Once all that lay ahead at first has been followed, the rest can be left out.
        let has_gap = tail.through < tail.floor;
        if has_gap && !std::mem::replace(&mut self.has_met_gap, true) {
            self.followed = self.followed.max(tail.floor).max(tail.last);
        }
        (tail.through >= self.followed).then_some(if has_gap { tail.through } else { tail.last })
    }

    pub async fn follow(&self) -> Result<(), Error> {
        Box::pin(self.core.follow_to(self.followed, self.deadline)).await
    }

    /// Waits until `slices` are far enough, or another table is served.
    async fn wait(&self, run: &RunningTable, slices: Slices) -> Result<(), Error> {
        let mut tables = self.core.tables.subscribe();
        let switched = async { drop(tables.wait_for(|tables| !tables.serves(run.table)).await) };
        let (name, needed) = (self.core.name().to_owned(), self.checkpoint);
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(self.deadline) => Err(match run.is_complete() {
                true => Error::Behind { name, reached: run.processor.lowest(slices), needed },
                false => Error::Rebuilding { name, progress: run.progress() },
            }),
            reached = run.processor.reach(slices, needed) => reached,
            () = switched => Ok(()),
        }
    }
}

impl Core {
    pub(super) fn check_running(&self) -> Result<(), Obstacle> {
        if self.node.tasks.stopped.is_cancelled() { Err(Obstacle::Stopped) } else { Ok(()) }
    }

    /// The previous revision's table, if the read may use it and the present one is not complete.
    pub(super) fn outdated(&self, how: Freshness) -> Option<(TableId, Arc<Shape>)> {
        let tables = how.allows_outdated.then(|| self.tables.borrow())?;
        tables
            .outdated
            .clone()
            .filter(|_| tables.serving.as_ref().is_some_and(|run| !run.is_complete()))
    }

    /// Whether `run` is still served. If so, the table that replaces it will not show less.
    pub(super) fn may_show(&self, run: &RunningTable, checkpoints: &Checkpoints) -> bool {
        let (tables, highest) = (self.tables.borrow(), checkpoints.highest(Slices::ALL).get());
        if self.shown.load(Relaxed) < highest {
            self.shown.fetch_max(highest, Relaxed);
        }
        tables.serves(run.table)
    }

    pub(super) async fn follow_to(&self, needed: Position, deadline: Instant) -> Result<(), Error> {
        let followed =
            self.node.tasks.unless_stopped(self.node.tail.until(|tail| tail.through >= needed));
        timeout_at(deadline, followed).await.map_err(|_| Error::Behind {
            name: self.name().to_owned(),
            reached: self.node.tail.extent().through,
            needed,
        })?
    }
}
