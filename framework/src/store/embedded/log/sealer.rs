//! Moves the log's older chunks into segments, so that its engine stays small.
//!
//! The engine keeps a chunk until its segment is durable, so a failure here loses nothing, and the
//! work is tried again as the log grows.

use super::chunk::Chunk;
use super::database::LogDatabase;
use super::segments::Segments;
use crate::store::StoreError;

/// Finds where the next segment ends, without reading any chunk twice for that.
pub struct SegmentSealer<'a> {
    pub to: &'a Segments,
    /// The first chunk that has not been measured, and the unsealed bytes before it.
    next: u64,
    size: usize,
    is_between_groups: bool,
}

impl<'a> SegmentSealer<'a> {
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
