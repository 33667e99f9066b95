//! The whole view at one position, for a query: a frozen table under the pending rows.
//!
//! Whichever query comes first folds the new commits into the pending rows, and all others share
//! that work. So a query's cost does not depend on how far the shards lag.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::Touches;
use super::core::Core;
use super::pending::{PendingLayer, PendingRow, PendingRows};
use super::reader::{Basis, Freshness, ViewReader};
use super::shape::Shape;
use super::tables::{RunningTable, shares_rows};
use crate::base::{Error, Obstacle};
use crate::domain::{Position, Slice, Slices};
use crate::journal::{Entry, TailBounds};
use crate::store::Frozen;

/// About how many commits, and rows, are folded between two turns for other tasks.
const YIELD_EVERY: usize = 1024;

pub(super) struct ViewSnapshot {
    pub frozen: Box<dyn Frozen>,
    pub pending: PendingRows,
    pub shape: Arc<Shape>,
    pub basis: Basis,
}

#[derive(Default)]
pub(super) struct SharedPending {
    layer: Mutex<PendingLayer>,
    /// Whoever changes the layer holds this.
    folding: tokio::sync::Mutex<()>,
}

impl SharedPending {
    pub fn retire(&self, position: Position) {
        if let Ok(_folding) = self.folding.try_lock() {
            self.layer.lock().retire(position);
        }
    }
}

/// Why pending commits were not folded.
enum FoldError {
    /// The commits up to here are not at hand, so the table must have them.
    NeedsCheckpoint(Position),
    Failed(Error),
}

impl<T: Into<Error>> From<T> for FoldError {
    fn from(error: T) -> Self {
        Self::Failed(error.into())
    }
}

/// The items of some commits, by the rows that they touch.
type StepsByRow<'a> = HashMap<Arc<[u8]>, Vec<(&'a Entry, usize)>>;

impl Core {
    /// The previous revision's rows serve only if they have `index`.
    pub(super) async fn snapshot(
        &self,
        index: Option<&str>,
        how: Freshness,
    ) -> Result<ViewSnapshot, Error> {
        let store = &self.node.store.rows;
        if let Some((table, shape)) = self.outdated(how)
            && index.is_none_or(|name| shape.index_number(name).is_some())
            && let Some(frozen) = store.freeze(table).await?
        {
            let checkpoints = frozen.checkpoints().clone();
            let basis = Basis { checkpoints, is_outdated: true, ..Basis::default() };
            return Ok(ViewSnapshot { frozen, pending: PendingRows::default(), shape, basis });
        }
        let mut reader = ViewReader::new(self, None, how);
        loop {
            let run = reader.table().await?;
            let pin = (!how.is_confirmed).then(|| self.pins.pin(&run));
            if let Some(pin) = &pin {
                // Most waiting is done here, because a frozen table may hold a connection.
                reader.align(&run.processor.checkpoints());
                let (tail, _) = self.tail_for(&mut reader).await?;
                if !reader.require(&run, tail.start.max(pin.position)) {
                    continue;
                }
            }
            let frozen = store.freeze(run.table).await?;
            let Some(frozen) = frozen.filter(|it| reader.accepts(it.checkpoints())) else {
                reader.recover().await?;
                continue;
            };
            let folded = match how.is_confirmed {
                true => Ok(Default::default()),
                false => {
                    PendingFolder { core: self, run: &run, frozen: &*frozen }
                        .latest(&mut reader)
                        .await
                }
            };
            let checkpoints = frozen.checkpoints().clone();
            match folded {
                Ok((pending, through)) if self.may_show(&run, &checkpoints) => {
                    let basis = Basis { checkpoints, through, is_outdated: false };
                    return Ok(ViewSnapshot { frozen, pending, shape: self.shape.clone(), basis });
                }
                Ok(_) => {}
                Err(FoldError::NeedsCheckpoint(position)) => {
                    reader.horizon();
                    reader.require(&run, position);
                }
                Err(FoldError::Failed(error)) => return Err(error),
            }
        }
    }

    /// The tail once it has all that a read needs, and the commits ahead that the read may show.
    async fn tail_for(
        &self,
        reader: &mut ViewReader<'_>,
    ) -> Result<(TailBounds, Vec<Arc<Entry>>), Error> {
        loop {
            let (tail, mut ahead) = self.node.tail.since(Position::new(u64::MAX), Position::START);
            if let Some(last) = reader.last_to_show(tail) {
                ahead.retain(|entry| entry.position() <= last);
                return Ok((tail, ahead));
            }
            reader.follow().await?;
        }
    }
}

/// Folds pending commits over one state of a table.
struct PendingFolder<'a> {
    core: &'a Core,
    run: &'a RunningTable,
    frozen: &'a dyn Frozen,
}

impl PendingFolder<'_> {
    fn confirmed(&self) -> Position {
        self.frozen.checkpoints().lowest(Slices::ALL)
    }

    /// The pending rows, and the position through which no commit is missing from them.
    async fn latest(
        &self,
        reader: &mut ViewReader<'_>,
    ) -> Result<(PendingRows, Position), FoldError> {
        if reader.is_answered_by(self.frozen.checkpoints()) {
            return Ok((PendingRows::default(), self.confirmed()));
        }
        reader.align(self.frozen.checkpoints());
        let (tail, ahead) = self.core.tail_for(reader).await?;
        let (mut rows, through) = match self.confirmed() >= tail.through {
            true => (PendingRows::default(), self.confirmed()),
            false => self.shared(tail.through, reader.deadline).await?,
        };
        // Others' commits may yet come before these, so they go into this read's copy alone.
        let mut ahead = &ahead[ahead.partition_point(|entry| entry.position() <= through)..];
        while !ahead.is_empty() {
            let steps = self.route(&mut ahead)?;
            let known = steps.keys().map(|key| rows.get(key).cloned()).collect();
            self.fold(steps, known).await?.into_iter().for_each(|row| rows.insert(row));
        }
        Ok((rows, through))
    }

    async fn shared(
        &self,
        needed: Position,
        deadline: Instant,
    ) -> Result<(PendingRows, Position), FoldError> {
        let SharedPending { layer, folding } = &self.core.pending;
        let ready = || {
            let layer = layer.lock();
            let fits = layer.table == Some(self.run.table) && layer.base <= self.confirmed();
            (fits && layer.has_reached(needed)).then(|| (layer.rows.clone(), layer.through))
        };
        if let Some(ready) = ready() {
            return Ok(ready);
        }
        let _folding =
            timeout_at(deadline, folding.lock()).await.map_err(|_| Obstacle::TimedOut)?;
        let mut has_time = true;
        loop {
            match ready() {
                Some(ready) => return Ok(ready),
                None if has_time => self.advance().await?,
                None => return Err(Obstacle::TimedOut.into()),
            }
            has_time = Instant::now() < deadline;
        }
    }

    /// Folds one stride of the tail into the shared layer.
    async fn advance(&self) -> Result<(), FoldError> {
        let Core { node, pending: SharedPending { layer, .. }, pins, .. } = self.core;
        let unneeded = pins.unneeded(self.run).max(node.tail.extent().start);
        let after = {
            let mut layer = layer.lock();
            if layer.table != Some(self.run.table) {
                *layer = PendingLayer::of(self.run.table);
            }
            layer.retire(unneeded);
            if layer.base > self.confirmed() {
                return Err(FoldError::NeedsCheckpoint(layer.base));
            }
            layer.through
        };
        let Some((entries, through)) = node.tail.read(after, YIELD_EVERY) else { return Ok(()) };
        let mut rest = &entries[..];
        let steps = match self.route(&mut rest) {
            Err(FoldError::NeedsCheckpoint(position)) => {
                layer.lock().retire(position);
                return Ok(());
            }
            routed => routed?,
        };
        let known = {
            let layer = layer.lock();
            steps.keys().map(|key| layer.rows.get(key).cloned()).collect()
        };
        let rows = self.fold(steps, known).await?;
        layer.lock().advance(rows, rest.first().map_or(through, |next| next.position().before()));
        if !rest.is_empty() || entries.len() >= YIELD_EVERY {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Takes commits from the front of `entries`, until they touch a stride of rows. It stops
    /// between transactions, because other readers may take the layer after any stride.
    fn route<'e>(&self, entries: &mut &'e [Arc<Entry>]) -> Result<StepsByRow<'e>, FoldError> {
        let (mut steps, mut touches) = (StepsByRow::default(), Touches::default());
        let mut last = None;
        while let Some(entry) = entries.first()
            && (steps.len() < YIELD_EVERY || last.is_some_and(|last| entry.is_joined_to(last)))
        {
            (last, *entries) = (Some(&**entry), &entries[1..]);
            // The replay for its tags or states is left to the shards.
            if self.core.fold.selection.awaits_replay(entry) {
                return Err(FoldError::NeedsCheckpoint(entry.position()));
            }
            match self.core.fold.route(entry, &mut touches) {
                Ok(()) => {}
                // A node that can read it has folded it, or may yet.
                Err(failure)
                    if entry.position() <= self.confirmed()
                        || failure.is_unreadable && shares_rows(&self.core.node) =>
                {
                    return Err(FoldError::NeedsCheckpoint(entry.position()));
                }
                Err(failure) => return Err(failure.into()),
            }
            for (index, key) in touches.iter() {
                steps.entry(key.into()).or_default().push((entry, index));
            }
        }
        Ok(steps)
    }

    /// `known` has, for each row of `steps` in turn, what is pending for it already.
    async fn fold(
        &self,
        steps: StepsByRow<'_>,
        known: Vec<Option<Arc<PendingRow>>>,
    ) -> Result<Vec<PendingRow>, Error> {
        let fold = &self.core.fold;
        let missing = steps.keys().zip(&known).filter(|(_, known)| known.is_none());
        let missing: Vec<_> = missing.map(|(key, _)| key.to_vec()).collect();
        let stored =
            if missing.is_empty() { Vec::new() } else { self.frozen.get(&missing).await? };
        let (mut stored, mut rows) = (stored.into_iter(), Vec::with_capacity(known.len()));
        for ((key, steps), known) in steps.iter().zip(known) {
            let Some(&(last, _)) = steps.last() else { continue };
            let (mut folded, loaded_at) = match known {
                Some(row) => (fold.decode(key, row.encoded.as_deref())?, row.loaded_at),
                None => (
                    fold.decode(key, stored.next().flatten().as_deref())?,
                    self.frozen.checkpoints().of(Slice::of_encoded(key)),
                ),
            };
            let first_new = steps.partition_point(|step| step.0.position() <= loaded_at);
            fold.apply(&mut folded, &steps[first_new..])?;
            let blame = |why| fold.failure(last, why);
            let encoded = fold.encode(&folded).map_err(blame)?;
            let entries = fold.index_entries(&folded).map_err(blame)?;
            rows.push(PendingRow::new(key.clone(), encoded, entries, last.position(), loaded_at));
        }
        Ok(rows)
    }
}
