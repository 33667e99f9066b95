//! The log as it was between two syncs.

use std::sync::Arc;

use super::chunk::{FIRST_CHUNK, chunk_key, position};
use super::database::LogDatabase;
use super::marks;
use super::sealer::SegmentSealer;
use super::shared::LogShared;
use super::sieve::Sieve;
use crate::domain::Position;
use crate::store::StoreError;
use crate::store::embedded::derived::LogEnd;
use crate::store::embedded::engine::{KeyValue, Volume};

/// Chunks change only by rewrites, which wait for it. So only the marks have to be kept.
pub struct Cut {
    end: LogEnd,
    marks: Vec<(String, Vec<u8>)>,
    has_garbage: bool,
    _holds_rewrites: Arc<()>,
}

impl Cut {
    /// Only the writer can call this, since nothing may be written meanwhile.
    pub(super) fn take(log: &LogShared, end: LogEnd) -> Result<Self, StoreError> {
        let (marks, has_garbage) = (marks::list(&log.db, "")?, log.garbage.first_from(0).is_some());
        Ok(Self { end, marks, has_garbage, _holds_rewrites: log.garbage.hold() })
    }

    pub fn end(&self) -> Position {
        self.end.position
    }

    /// Fills an empty volume, checking each chunk on the way and leaving out purged commits. It blocks.
    pub fn copy(&self, log: &LogShared, to: &dyn Volume) -> Result<(), StoreError> {
        let (from, all) = (&log.db, FIRST_CHUNK..self.end.next_chunk);
        let mut sieve = Sieve::new(from, &log.derived, &all, position(all.end, 0).before());
        let mut chunk = |number| match self.has_garbage {
            true => Ok(sieve.chunk(number)?.0),
            false => from.chunk(number),
        };
        let to = LogDatabase::open(to, Some(self.end.log))?;
        if let Some(mut sealer) = to.segments.as_ref().map(SegmentSealer::new) {
            while sealer.seal_next(from, self.end.next_chunk, &mut chunk)? {}
        }
        for number in to.first_unsealed()..self.end.next_chunk {
            to.put(&chunk_key(number), chunk(number)?.encoded())?;
        }
        self.marks.iter().try_for_each(|(name, value)| marks::put(&to, name, value))?;
        to.sync()
    }
}
