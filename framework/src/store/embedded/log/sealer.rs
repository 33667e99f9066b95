//! Moves the log's older chunks into segments, so that its engine stays small.
//!
//! The engine keeps a chunk until its segment is durable, so a failure here loses nothing, and the
//! work is tried again as the log grows.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::Shared;
use super::chunk::Chunk;
use super::database::LogDatabase;
use super::rewriter::Rewriter;
use super::segments::Segments;
use super::writer::{LEAST_ROOM, Work};
use crate::store::StoreError;
use crate::store::embedded::engine::Volume;

/// While there is garbage, this is how often to see whether a rewrite is due.
const TICK: Duration = Duration::from_millis(250);
/// A seal that has failed holds up rewrites, so it is tried again after this long.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Finds where the next segment ends, without reading any chunk twice for that.
pub struct Sealer<'a> {
    to: &'a Segments,
    /// The first chunk that has not been measured, and the unsealed bytes before it.
    next: u64,
    size: usize,
    is_between_groups: bool,
}

impl<'a> Sealer<'a> {
    pub fn new(to: &'a Segments) -> Self {
        Self { to, next: to.end(), size: 0, is_between_groups: false }
    }

    /// Seals one segment, if the chunks below `end` fill one, and says whether they did. It is
    /// given each of its chunks by `chunk`, in order.
    pub fn seal_next(
        &mut self,
        from: &LogDatabase,
        end: u64,
        chunk: impl FnMut(u64) -> Result<Chunk, StoreError>,
    ) -> Result<bool, StoreError> {
        let most = end.saturating_sub(self.to.end()).saturating_mul(Chunk::LARGEST as u64);
        // A segment holds whole groups, so that dropping a torn one never reaches into it.
        while self.size < self.to.size() || !self.is_between_groups {
            if self.next >= end || most < self.to.size() as u64 {
                return Ok(false);
            }
            let chunk = from.chunk(self.next)?;
            (self.next, self.size) = (self.next + 1, self.size + chunk.encoded().len());
            self.is_between_groups = chunk.ends_group();
        }
        self.to.seal(self.next, chunk)?;
        (self.size, self.is_between_groups) = (0, false);
        Ok(true)
    }
}

/// Seals what lies below each durable end that it is sent, until the sender is dropped. When there
/// is nothing to seal, it rewrites what purges have left.
pub fn run(log: &Shared, volume: &dyn Volume, ends: &Receiver<u64>, writer: &Sender<Work>) {
    let (db, mut rewriter) = (&log.db, Rewriter::new(log, volume, writer));
    let (mut sealer, mut failed) = (db.segments.as_ref().map(Sealer::new), None::<(Instant, u64)>);
    let (mut due, mut has_worked) = (None, false);
    loop {
        let told = match (has_worked, log.garbage.first_from(0)) {
            (true, _) => ends.recv_timeout(Duration::ZERO),
            (false, Some(_)) => ends.recv_timeout(TICK),
            (false, None) => ends.recv().map_err(RecvTimeoutError::from),
        };
        match told {
            Ok(end) => due = Some(ends.try_iter().last().unwrap_or(end)),
            Err(RecvTimeoutError::Timeout) => {
                due = due.or(failed.filter(|(at, _)| at.elapsed() >= RETRY_AFTER).map(|it| it.1));
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if let (Some(sealer), Some(end)) = (&mut sealer, due.take())
            && volume.room() >= LEAST_ROOM + 2 * sealer.to.size() as u64
        {
            let step = sealer.seal_next(db, end, |number| db.chunk(number));
            if let (Err(error), None) = (&step, failed) {
                tracing::warn!(%error, "a segment cannot be sealed, so its commits stay in the engine");
            }
            failed = step.is_err().then(|| (Instant::now(), end));
            if step == Ok(true) {
                let _ = writer.send(Work::Evict);
                due = Some(end);
            }
        }
        has_worked = due.is_some() || rewriter.step(failed.is_some());
    }
}
