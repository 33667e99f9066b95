//! The bounds on what waits to be flushed and compacted.

use crate::store::embedded::errors::closed;
use crate::store::error::StoreError;

/// A flush starts once rows or heads take this much memory. Their writers wait at twice as much.
pub const FLUSH_ROWS_AT: usize = 24 * 1024 * 1024;
const FLUSH_HEADS_AT: usize = 12 * 1024 * 1024;
/// With this many unmerged batches, rows wait for the compaction.
const MOST_UNMERGED_FOR_ROWS: usize = 20;
/// With this many, flushes wait too. Rows cannot bring that about, so the log never waits for them.
pub const MOST_UNMERGED: usize = 64;

/// The work that is waiting for the threads.
#[derive(Default)]
pub struct FlushBacklog {
    /// The bytes in memory that no flush has taken yet.
    pub rows: usize,
    pub heads: usize,
    pub unmerged: usize,
    pub has_flushed: bool,
    /// Whether the last flush came before its pause was over.
    pub is_busy: bool,
    /// Why flushes are not going on, and why compactions are not.
    pub flush_error: Option<StoreError>,
    pub compaction_error: Option<StoreError>,
    pub is_closing: bool,
    /// How often a flush has been asked for, and how many of those requests are met.
    pub syncs_asked: u64,
    pub syncs_done: u64,
}

impl FlushBacklog {
    pub fn takes_rows(&self) -> Result<bool, StoreError> {
        self.takes(self.rows < 2 * FLUSH_ROWS_AT, self.unmerged < MOST_UNMERGED_FOR_ROWS)
    }

    pub fn takes_heads(&self) -> Result<bool, StoreError> {
        self.takes(self.heads < 2 * FLUSH_HEADS_AT, self.unmerged < MOST_UNMERGED)
    }

    /// A writer waits only for work that is going on, and is otherwise told why it is not.
    pub fn takes(&self, is_flushed: bool, is_merged: bool) -> Result<bool, StoreError> {
        match (&self.flush_error, &self.compaction_error) {
            _ if self.is_closing => Err(closed()),
            (Some(error), _) if !is_flushed => Err(error.clone()),
            (_, Some(error)) if !is_merged => Err(error.clone()),
            _ => Ok(is_flushed && is_merged),
        }
    }

    pub fn may_flush(&self) -> bool {
        self.unmerged < MOST_UNMERGED
            && self.flush_error.as_ref().is_none_or(StoreError::is_transient)
    }

    pub fn is_flush_due(&self) -> bool {
        let is_large = self.rows >= FLUSH_ROWS_AT || self.heads >= FLUSH_HEADS_AT;
        let is_asked_for = self.syncs_asked > self.syncs_done;
        self.is_closing
            || (is_large || is_asked_for) && self.may_flush() && self.flush_error.is_none()
    }
}
