//! The one thread that writes the log. It takes all the work that is waiting, and syncs once.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::chunk::{Chunk, RecordGroup, chunk_key};
use super::cut::Cut;
use super::encoded::EncodedAppends;
use super::purge::Purge;
use super::recovery::{MARK_SYNCS, Recovered};
use super::shared::LogShared;
use super::witness::Witness;
use super::work::{Done, LEAST_ROOM, LogWork};
use super::{background, marks};
use crate::store::embedded::derived::{HeadChanges, LogEnd, seconds_now};
use crate::store::embedded::engine::{KeyValue, Volume};
use crate::store::framing::encode_checksummed;
use crate::store::{Outcome, StoreError, StoreErrorKind, Swap};

/// Room is measured again after this long or this many bytes.
const MEASURE_AFTER: (Duration, usize) = (Duration::from_millis(20), 1024 * 1024);

/// How many sealed chunks leave the engine between two looks at the inbox, at the least.
const EVICTIONS: u64 = 4;
/// The keys of this many chunks are reserved ahead, while chunks are full enough to be worth it.
const RESERVED_AHEAD: u64 = 64;

/// The work that shares one sync.
#[derive(Default)]
struct SyncBatch {
    appends: Vec<(EncodedAppends, oneshot::Sender<Vec<Outcome>>)>,
    swaps: Vec<(marks::MarkChange, oneshot::Sender<Result<Swap, StoreError>>)>,
    purges: Vec<(Purge, Done)>,
    replaced: Vec<(Vec<Chunk>, Done)>,
}

pub struct LogWriter {
    log: Arc<LogShared>,
    volume: Arc<dyn Volume>,
    end: LogEnd,
    mark_syncs: u64,
    /// The engine has no chunk below this one.
    first_in_engine: u64,
    /// The first chunk whose key has not been reserved.
    unreserved: u64,
    /// When room was last found, and the bytes written since.
    measured: Option<(Instant, usize)>,
}

impl LogWriter {
    pub fn new(log: Arc<LogShared>, volume: Arc<dyn Volume>, from: &Recovered) -> Self {
        let Recovered { end, mark_syncs, first_in_engine } = *from;
        Self { log, volume, end, mark_syncs, first_in_engine, unreserved: 0, measured: None }
    }

    /// Runs until it is told to stop, with the sealer beside it.
    pub fn run(mut self, inbox: Receiver<LogWork>, own_inbox: Sender<LogWork>) {
        let (log, volume, (to_sealer, ends)) = (self.log.clone(), self.volume.clone(), channel());
        std::thread::scope(|scope| {
            let (log, volume) = (&*log, &*volume);
            let seal = move || background::run(log, volume, &ends, &own_inbox);
            let thread = std::thread::Builder::new().name("evenfold-seal".to_owned());
            if let Err(error) = thread.spawn_scoped(scope, seal) {
                tracing::warn!(%error, "no segments are written until the store is opened again");
            }
            self.serve_all(&inbox, to_sealer);
            // The sealer may be waiting for an answer.
            drop(inbox);
        });
        log.db.close();
    }

    fn serve_all(&mut self, inbox: &Receiver<LogWork>, to_sealer: Sender<u64>) {
        let tell_every =
            self.log.db.segments.as_ref().map_or(u64::MAX, |to| to.size() as u64 >> 16);
        let (mut stop, mut told, mut written) = (false, None, 0);
        while !stop {
            if told.is_none_or(|told| self.end.next_chunk - told > tell_every) {
                told = Some(self.end.next_chunk);
                let _ = to_sealer.send(self.end.next_chunk);
            }
            // More go than have come, so that the engine shrinks under any load.
            let first = match self.evict(written + EVICTIONS) {
                true => inbox.try_recv().ok(),
                false => inbox.recv().ok(),
            };
            let (mut batch, before) = (SyncBatch::default(), self.end.next_chunk);
            for work in first.into_iter().chain(inbox.try_iter()) {
                match work {
                    LogWork::Append(group, reply) => batch.appends.push((group, reply)),
                    LogWork::Swap(change, reply) => batch.swaps.push((change, reply)),
                    LogWork::Purge(purge, reply) => batch.purges.push((purge, reply)),
                    LogWork::Replace(chunks, reply) => batch.replaced.push((chunks, reply)),
                    LogWork::Cut(reply) => drop(reply.send(self.cut())),
                    LogWork::Evict => {}
                    LogWork::Stop => stop = true,
                }
            }
            // The sealer must hear of new garbage.
            told = told.filter(|_| batch.purges.is_empty());
            self.serve(batch);
            written = self.end.next_chunk - before;
            if written > 1 {
                self.reserve();
            }
        }
    }

    /// Removes up to `count` sealed chunks from the engine, and says whether more are left.
    fn evict(&mut self, count: u64) -> bool {
        let sealed = self.first_in_engine..self.log.db.first_unsealed();
        if sealed.is_empty() || self.log.check().is_err() || self.find_room(0).is_err() {
            return false;
        }
        self.first_in_engine = sealed.end.min(sealed.start + count);
        match (sealed.start..self.first_in_engine).try_for_each(|number| self.log.db.evict(number))
        {
            Ok(()) => self.first_in_engine < sealed.end,
            Err(error) => {
                self.stop_after(&error);
                false
            }
        }
    }

    fn reserve(&mut self) {
        let numbers =
            self.unreserved.max(self.end.next_chunk)..self.end.next_chunk + RESERVED_AHEAD;
        self.unreserved = numbers.end;
        if let Err(error) = numbers.map(chunk_key).try_for_each(|key| self.log.db.reserve(&key)) {
            self.stop_after(&error);
        }
    }

    fn stop_after(&self, error: &StoreError) -> StoreError {
        tracing::error!(%error, "the log cannot be written, and takes no more writes");
        let message = format_args!("the store stopped after a failed write: {error}");
        self.log.failure.get_or_init(|| StoreErrorKind::Closed.because(message)).clone()
    }

    fn cut(&self) -> Result<Cut, StoreError> {
        self.log.check()?;
        Cut::take(&self.log, self.end)
    }

    fn serve(&mut self, SyncBatch { appends, swaps, purges, replaced }: SyncBatch) {
        if appends.is_empty() && swaps.is_empty() && purges.is_empty() && replaced.is_empty() {
            return;
        }
        let (replaced, mut waiting): (Vec<_>, Vec<_>) = replaced.into_iter().unzip();
        let size = appends.iter().map(|(group, _)| group.bytes.len()).sum();
        if let Err(error) = self.admit(size) {
            for (group, reply) in appends {
                let _ = reply.send(vec![Outcome::Refused(error.clone()); group.appends.len()]);
            }
            swaps.into_iter().for_each(|(_, reply)| drop(reply.send(Err(error.clone()))));
            waiting.extend(purges.into_iter().map(|(_, reply)| reply));
            waiting.into_iter().for_each(|reply| drop(reply.send(Err(error.clone()))));
            return;
        }

        let mut group = RecordGroup::new(self.end.next_chunk, 2 * size);
        let count = appends.iter().map(|(group, _)| group.appends.len()).sum();
        let (mut heads, mut end) = (HeadChanges::with_capacity(count), self.end);
        let appended: Vec<_> = appends
            .into_iter()
            .map(|(encoded, reply)| {
                (encoded.place(&self.log.derived, &mut group, &mut heads, &mut end), reply)
            })
            .collect();
        let mut placed = Vec::new();
        for (purge, reply) in purges {
            match purge.place(&self.log.derived, &mut group, &mut heads) {
                Ok(purge) => {
                    placed.push(purge);
                    waiting.push(reply);
                }
                Err(error) => drop(reply.send(Err(error))),
            }
        }
        let (changes, swap_replies): (Vec<_>, Vec<_>) = swaps.into_iter().unzip();
        let log = self.log.clone();
        let _held = (!changes.is_empty()).then(|| log.unsynced_marks.write());

        match self.write(&group, &mut end, &changes, &replaced) {
            Ok(swapped) => {
                if group.size() > 0 {
                    let _held =
                        (!placed.is_empty()).then(|| log.garbage.add(&placed, seconds_now()));
                    log.derived.move_heads(heads, end, || _ = log.end.send_replace(end.position));
                }
                self.end = end;
                self.volume.set_witness(&Witness::encode(&end, self.mark_syncs));
                appended.into_iter().for_each(|(outcomes, reply)| drop(reply.send(outcomes)));
                swap_replies.into_iter().zip(swapped).for_each(|(to, swap)| drop(to.send(swap)));
                waiting.into_iter().for_each(|reply| drop(reply.send(Ok(()))));
            }
            Err(error) => {
                let failure = self.stop_after(&error);
                for (outcomes, reply) in appended {
                    let unknown = |outcome| match outcome {
                        Outcome::Refused(_) => outcome,
                        _ => Outcome::Unknown(failure.clone()),
                    };
                    let _ = reply.send(outcomes.into_iter().map(unknown).collect());
                }
                swap_replies.into_iter().for_each(|reply| drop(reply.send(Err(failure.clone()))));
                waiting.into_iter().for_each(|reply| drop(reply.send(Err(failure.clone()))));
            }
        }
    }

    fn admit(&mut self, size: usize) -> Result<(), StoreError> {
        self.log.check()?;
        self.log.derived.block_until_room_for_heads()?;
        self.find_room(size)
    }

    fn find_room(&mut self, size: usize) -> Result<(), StoreError> {
        self.measured = match self.measured {
            Some((at, since))
                if at.elapsed() < MEASURE_AFTER.0 && since + size < MEASURE_AFTER.1 =>
            {
                Some((at, since + size))
            }
            _ => (self.volume.room() >= LEAST_ROOM + 4 * size as u64).then(|| (Instant::now(), 0)),
        };
        self.measured.map(drop).ok_or_else(|| {
            let megabytes = LEAST_ROOM >> 20;
            StoreErrorKind::Unavailable
                .because(format_args!("the disk is full: writing needs {megabytes} MiB free"))
        })
    }

    fn write(
        &mut self,
        group: &RecordGroup,
        end: &mut LogEnd,
        changes: &[marks::MarkChange],
        replaced: &[Vec<Chunk>],
    ) -> Result<Vec<Result<Swap, StoreError>>, StoreError> {
        let (hash, chunks) = group.chunks(end.time);
        for (number, chunk) in chunks {
            self.log.db.put(&chunk_key(number), &chunk)?;
            (end.next_chunk, end.group) = (number + 1, hash);
        }
        for chunk in replaced.iter().flatten() {
            self.log.db.put(&chunk_key(chunk.number), chunk.encoded())?;
        }
        let mut swapped = Vec::new();
        for change in changes {
            let swap = change.check(&self.log.db);
            if swap == Ok(Swap::Done) {
                change.write(&self.log.db)?;
            }
            swapped.push(swap);
        }
        let marked = swapped.contains(&Ok(Swap::Done));
        if marked {
            self.mark_syncs = self.mark_syncs.saturating_add(1);
            self.log.db.put(MARK_SYNCS, &encode_checksummed(&self.mark_syncs))?;
        }
        if marked || group.size() > 0 || !replaced.is_empty() {
            self.log.db.sync()?;
        }
        Ok(swapped)
    }
}
