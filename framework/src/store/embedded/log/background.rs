//! The thread beside the log's writer, which seals segments and rewrites what purges have left.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::rewriter::Rewriter;
use super::sealer::SegmentSealer;
use super::shared::LogShared;
use super::work::{LEAST_ROOM, LogWork};
use crate::store::embedded::engine::Volume;

/// While there is garbage, this is how often to see whether a rewrite is due.
const TICK: Duration = Duration::from_millis(250);
/// A seal that has failed holds up rewrites, so it is tried again after this long.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Seals what lies below each durable end that it is sent, until the sender is dropped. When there
/// is nothing to seal, it rewrites what purges have left.
pub fn run(log: &LogShared, volume: &dyn Volume, ends: &Receiver<u64>, writer: &Sender<LogWork>) {
    let (db, mut rewriter) = (&log.db, Rewriter::new(log, volume, writer));
    let (mut sealer, mut failed) =
        (db.segments.as_ref().map(SegmentSealer::new), None::<(Instant, u64)>);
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
                let _ = writer.send(LogWork::Evict);
                due = Some(end);
            }
        }
        has_worked = due.is_some() || rewriter.step(failed.is_some());
    }
}
