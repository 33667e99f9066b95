//! Gives back the space of purged commits: decides when that is worth a rewrite, and makes it.
//!
//! Reads pass over those commits already, so a failure here loses nothing and shows nothing.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::mpsc::Sender;

use tokio::sync::oneshot;

use super::garbage::{GarbageEntry, RewriteTask};
use super::segments::Segments;
use super::shared::LogShared;
use super::sieve::Sieve;
use super::work::{LEAST_ROOM, LogWork};
use crate::store::embedded::derived::seconds_now;
use crate::store::embedded::engine::Volume;
use crate::store::embedded::errors::closed;
use crate::store::{StoreError, StoreErrorKind};

/// A segment is rewritten when half of it is garbage, or one part in this many once it has had no
/// purge for [`SETTLED`] seconds. That bounds what is written for each byte that comes back.
const LEAST_SHARE: u64 = 8;
const SETTLED: u64 = 2;
/// The seconds that garbage waits in an engine whose chunks are likely to be sealed soon.
const BEFORE_SEALING: u64 = 60;
/// The writer replaces this many of the engine's chunks in one sync.
const CHUNKS_AT_ONCE: usize = 32;
/// The seconds until a failed rewrite is tried again, and one that met damage.
const RETRY_AFTER: (u64, u64) = (1, 3600);

pub struct Rewriter<'a> {
    log: &'a LogShared,
    volume: &'a dyn Volume,
    writer: &'a Sender<LogWork>,
    /// The bytes of the segments that have garbage, by first chunk.
    sizes: HashMap<u64, u64>,
    is_failing: bool,
}

impl<'a> Rewriter<'a> {
    pub fn new(log: &'a LogShared, volume: &'a dyn Volume, writer: &'a Sender<LogWork>) -> Self {
        Self { log, volume, writer, sizes: HashMap::new(), is_failing: false }
    }

    /// Rewrites one segment or one run of the engine's chunks, and says whether one was due. No
    /// segment may be sealed meanwhile.
    ///
    /// A seal that has failed may yet leave a file, which would bring back what is removed from
    /// the engine. So the engine is left alone while `is_seal_in_doubt`.
    pub fn step(&mut self, is_seal_in_doubt: bool) -> bool {
        let LogShared { db, garbage, .. } = self.log;
        db.segments.iter().for_each(|segments| garbage.align(segments));
        let reach = if is_seal_in_doubt { db.first_unsealed() } else { u64::MAX };
        let entries = garbage.entries().into_iter();
        let due = entries.filter(|entry| entry.extent.first < reach && self.is_due(entry));
        let due = due.max_by_key(|entry| entry.extent.bytes).filter(|_| self.log.check().is_ok());
        let Some(task) = due.and_then(|entry| garbage.begin(entry.extent.first)) else {
            return false;
        };
        let _span = tracing::debug_span!("rewrite").entered();
        let rewritten = match self.segment_of(task.extent.first) {
            // A purge has come since the entries were aligned.
            Some((_, chunks))
                if task.extent.first > chunks.start || task.extent.last >= chunks.end =>
            {
                return true;
            }
            Some((segments, chunks)) => self.rewrite_segment(segments, chunks, &task),
            None => self.rewrite_in_engine(&task),
        };
        self.sizes.remove(&task.extent.first);
        match &rewritten {
            Ok(()) => garbage.finish(&task),
            Err(error) => {
                if !self.is_failing && error.kind() != StoreErrorKind::Closed {
                    tracing::warn!(%error, "the space of purged commits cannot be given back yet");
                }
                let is_damage = error.kind() == StoreErrorKind::Damaged;
                garbage.postpone(&task, if is_damage { RETRY_AFTER.1 } else { RETRY_AFTER.0 });
            }
        }
        self.is_failing = rewritten.is_err();
        true
    }

    fn segment_of(&self, chunk: u64) -> Option<(&'a Segments, Range<u64>)> {
        let segments = self.log.db.segments.as_ref()?;
        Some((segments, segments.around(chunk)?))
    }

    fn is_due(&mut self, entry: &GarbageEntry) -> bool {
        let (now, longest) = (seconds_now(), self.volume.rewrite_within().as_secs());
        // A clock that was set back must not put the rewrite off.
        let (age, quiet) = (now.abs_diff(entry.oldest), now.abs_diff(entry.newest));
        if (now + 1..=now + RETRY_AFTER.1).contains(&entry.retry_at) {
            return false;
        }
        let Some((segments, chunks)) = self.segment_of(entry.extent.first) else {
            return age
                >= longest.min(if self.log.db.segments.is_some() { BEFORE_SEALING } else { 1 });
        };
        // If the size cannot be had, the rewrite will say why.
        let size = self.sizes.entry(chunks.start);
        let size = *size.or_insert_with(|| segments.file_size(&chunks).unwrap_or(0));
        let parts = if quiet >= SETTLED { LEAST_SHARE } else { 2 };
        age >= longest || entry.extent.bytes >= size / parts
    }

    fn rewrite_segment(
        &self,
        segments: &Segments,
        chunks: Range<u64>,
        task: &RewriteTask,
    ) -> Result<(), StoreError> {
        // It makes room, so it may go on where commands are refused.
        if self.volume.room() < LEAST_ROOM / 2 + self.sizes.get(&chunks.start).unwrap_or(&0) {
            return Err(StoreErrorKind::Unavailable.because("the disk is full"));
        }
        let mut sieve = Sieve::new(&self.log.db, &self.log.derived, &chunks, task.horizon);
        segments.replace(&chunks, |number| Ok(sieve.chunk(number)?.0))
    }

    /// Each chunk is replaced by itself, and any mixture of old and new ones can be read.
    fn rewrite_in_engine(&self, task: &RewriteTask) -> Result<(), StoreError> {
        let db = &self.log.db;
        let (first, last) = (db.chunk(task.extent.first)?, db.chunk(task.extent.last)?);
        let chunks = first.group_start()..last.group_start() + u64::from(last.count);
        let mut sieve = Sieve::new(db, &self.log.derived, &chunks, task.horizon);
        let mut changed = Vec::new();
        for number in chunks.clone() {
            let (chunk, has_changed) = sieve.chunk(number)?;
            changed.extend(has_changed.then_some(chunk));
            if changed.len() >= CHUNKS_AT_ONCE || number + 1 == chunks.end && !changed.is_empty() {
                let (reply, done) = oneshot::channel();
                let work = LogWork::Replace(std::mem::take(&mut changed), reply);
                self.writer.send(work).map_err(|_| closed())?;
                done.blocking_recv().map_err(|_| closed())??;
            }
        }
        Ok(())
    }
}
