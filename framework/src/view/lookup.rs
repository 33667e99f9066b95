//! Reading rows by their keys: pending commits first, then the rows with their checkpoints.
//!
//! In that order no commit is missed, because one leaves the overlay only after a checkpoint has
//! passed it. None shows twice, because only those above the row's checkpoint are folded.

use std::sync::Arc;

use super::Seen;
use super::core::Core;
use super::overlay::Taken;
use super::question::{AnswerValue, Dependencies, ViewAnswer};
use super::reader::{Basis, Freshness, ViewReader};
use super::row::Folded;
use super::tables::{RunningTable, shares_rows};
use crate::base::{Error, Failure};
use crate::domain::{Position, Slice};
use crate::store::Fetched;

/// What was taken from the overlay, as one.
#[derive(Default)]
struct PendingCommits {
    /// For each key in turn. A confirmed read has none at all.
    rows: Vec<Option<Taken>>,
    through: Position,
    /// The checkpoint that rows must have for nothing to be missing between them and these.
    base: Position,
    unroutable: Option<Failure>,
}

impl Core {
    pub(super) async fn look_up(
        &self,
        keys: &[Vec<u8>],
        how: Freshness,
    ) -> Result<ViewAnswer, Error> {
        let store = &self.node.store.rows;
        if let Some((table, _)) = self.outdated(how)
            && let Some(fetched) = store.get(table, keys).await?
        {
            return self.latest_rows(keys, fetched, PendingCommits::default(), true);
        }
        let mut reader = ViewReader::new(self, Some(keys), how);
        loop {
            let run = reader.table().await?;
            let _pin = (!how.is_confirmed && keys.len() > 1).then(|| self.pins.pin(&run));
            let mut pending = match how.is_confirmed {
                true => PendingCommits::default(),
                false => self.pending_commits(keys, &run, &mut reader).await?,
            };
            if !reader.require_for_now(&run, pending.base) {
                continue;
            }
            let fetched = store.get(run.table, keys).await?;
            let Some(fetched) = fetched.filter(|it| reader.accepts(&it.checkpoints)) else {
                reader.recover().await?;
                continue;
            };
            if !how.is_confirmed && reader.align(&fetched.checkpoints) > pending.through {
                pending = self.pending_commits(keys, &run, &mut reader).await?;
            }
            let lowest = reader.lowest(&fetched.checkpoints);
            if lowest < pending.base {
                if !reader.is_answered_by(&fetched.checkpoints) {
                    reader.require(&run, pending.base);
                    continue;
                }
                pending = PendingCommits { through: lowest, ..PendingCommits::default() };
            }
            if !self.may_show(&run, &fetched.checkpoints) {
                continue;
            }
            return match pending.unroutable.take_if(|failure| failure.position > lowest) {
                Some(failure) => Err(failure.into()),
                None => self.latest_rows(keys, fetched, pending, false),
            };
        }
    }

    async fn pending_commits(
        &self,
        keys: &[Vec<u8>],
        run: &RunningTable,
        reader: &mut ViewReader<'_>,
    ) -> Result<PendingCommits, Error> {
        loop {
            {
                let mut overlay = self.overlay.lock();
                overlay.retire(self.pins.unneeded(run));
                overlay.sync(&self.fold, &self.node.tail, shares_rows(&self.node));
                if let Some(last) = reader.last_to_show(overlay.extent) {
                    return Ok(PendingCommits {
                        rows: keys.iter().map(|key| overlay.take(key, last)).collect(),
                        through: overlay.extent.through,
                        base: overlay.retired,
                        unroutable: overlay.unroutable.clone(),
                    });
                }
            }
            reader.follow().await?;
        }
    }

    fn latest_rows(
        &self,
        keys: &[Vec<u8>],
        Fetched { checkpoints, rows: stored }: Fetched,
        pending: PendingCommits,
        is_outdated: bool,
    ) -> Result<ViewAnswer, Error> {
        let (mut rows, mut taken) = (Vec::with_capacity(keys.len()), pending.rows.into_iter());
        let (mut position, mut unconfirmed) = (Position::START, Vec::new());
        for (key, stored) in keys.iter().zip(stored) {
            let slice = Slice::of_encoded(key);
            let checkpoint = checkpoints.of(slice);
            let taken = taken.next().flatten().filter(|taken| taken.last > checkpoint);
            position = position.max(taken.as_ref().map_or(checkpoint, |taken| taken.last));
            rows.push(match taken {
                None => self.fold.decode(key, stored.as_deref())?,
                Some(taken) => {
                    unconfirmed.push((slice.into(), taken.last));
                    self.fold_over(key, stored.as_deref(), checkpoint, taken, pending.through)?
                }
            });
        }
        let seen = Seen {
            position,
            provisional: !unconfirmed.is_empty(),
            incomplete: rows.iter().any(|row| row.is_incomplete),
            outdated: is_outdated,
            value: AnswerValue::Rows(rows),
        };
        let basis = Basis { checkpoints, through: pending.through, is_outdated };
        Ok(ViewAnswer { seen, basis, unconfirmed, dependencies: Dependencies::default() })
    }

    fn fold_over(
        &self,
        key: &[u8],
        stored: Option<&[u8]>,
        checkpoint: Position,
        Taken { memo, steps, .. }: Taken,
        through: Position,
    ) -> Result<Folded, Error> {
        let mut folded = match memo.filter(|(position, _)| *position > checkpoint) {
            Some((_, memo)) => (*memo).clone(),
            None => self.fold.decode(key, stored)?,
        };
        let steps = &steps[steps.partition_point(|step| step.0.position() <= checkpoint)..];
        let (followed, ahead) =
            steps.split_at(steps.partition_point(|step| step.0.position() <= through));
        self.fold.apply(&mut folded, followed)?;
        if followed.len() > 1 {
            let memo = Arc::new(folded.clone());
            self.overlay.lock().remember(key, through, memo);
        }
        self.fold.apply(&mut folded, ahead)?;
        Ok(folded)
    }
}
