//! Notices a journal that is no longer the one that this node has been reading and writing.
//!
//! The server knows a stream only by its name, and a new one counts its messages from 1 again.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::api::{Info, StoredMessage};
use super::ledger;
use super::setup::{self, StreamLabel};
use super::stream::{ALL, Stream};
use super::write::Written;
use crate::store::{StoreError, StoreErrorKind};

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Continuity {
    identity: u128,
    /// The highest sequence that a leader has named.
    reached: AtomicU64,
    checked: Mutex<Instant>,
    /// The highest format that this node has needed.
    format: AtomicU32,
    allows_batches: AtomicBool,
}

impl Continuity {
    pub fn new(identity: u128) -> Self {
        let (reached, format, allows_batches) = Default::default();
        Self { identity, reached, checked: Mutex::new(Instant::now()), format, allows_batches }
    }

    /// Brings the journal to at least `format`.
    pub async fn raise_format(&self, stream: &Stream, format: u32) -> Result<(), StoreError> {
        self.upgrade(stream, format, false).await
    }

    /// Makes the journal fit for an atomic batch of `format`, unless it is known to be.
    pub async fn allow_batches(&self, stream: &Stream, format: u32) -> Result<(), StoreError> {
        if !self.allows_batches.load(SeqCst) || self.format.load(SeqCst) < format {
            self.upgrade(stream, format, true).await?;
            self.allows_batches.store(true, SeqCst);
        }
        Ok(())
    }

    /// A batch was refused, perhaps because someone has turned them off.
    pub fn doubt_batches(&self) {
        self.allows_batches.store(false, SeqCst);
    }

    async fn upgrade(&self, stream: &Stream, format: u32, batches: bool) -> Result<(), StoreError> {
        let info = stream.info(json!({})).await?.ok_or_else(|| stream.gone())?;
        let found = self.check(stream, &info)?.format;
        if found < format || (batches && info.config["allow_atomic"] != true) {
            setup::upgrade(stream, info, format.max(found)).await?;
        }
        self.format.fetch_max(format, SeqCst);
        Ok(())
    }

    /// Makes a write, which must land above all that this node has seen.
    pub async fn write(&self, stream: &Stream, write: impl Future<Output = Written>) -> Written {
        let before = self.reached.load(SeqCst);
        match write.await {
            Written::At(sequence) if sequence <= before => Written::Unknown(replaced(stream)),
            Written::At(sequence) => {
                self.reached.fetch_max(sequence, SeqCst);
                Written::At(sequence)
            }
            other => other,
        }
    }

    /// Reads the last message with commits, which must not lie below any that this node has seen.
    pub async fn last(&self, stream: &Stream) -> Result<Option<StoredMessage>, StoreError> {
        let (before, format) = (self.reached.load(SeqCst), self.format.load(SeqCst));
        let last = last_with_commits(stream).await?;
        let sequence = last.as_ref().map_or(0, |last| last.sequence);
        if (sequence < before || self.is_due())
            && let Some(info) = stream.info(json!({})).await?
            && self.check(stream, &info)?.format < format
        {
            // Updates are unconditional, so one made at the same moment has undone this node's.
            setup::upgrade(stream, info, format).await?;
        }
        if sequence < before {
            return Err(stream.error(
                StoreErrorKind::Unavailable,
                format_args!(
                    "has gone back from message {before} to {sequence}: either its leader is cut \
                     off, or it was restored and every node must be restarted"
                ),
            ));
        }
        self.reached.fetch_max(sequence, SeqCst);
        Ok(last)
    }

    /// The journal's label. If the journal is another store's, or a newer node has raised its
    /// format too far, this and every later call fail.
    fn check(&self, stream: &Stream, info: &Info) -> Result<StreamLabel, StoreError> {
        if setup::identity(info) != Some(self.identity) {
            return Err(replaced(stream));
        }
        setup::label(stream, info).map_err(|error| stream.link.poison(error))
    }

    fn is_due(&self) -> bool {
        let mut checked = self.checked.lock();
        let is_due = checked.elapsed() >= CHECK_EVERY;
        if is_due {
            *checked = Instant::now();
        }
        is_due
    }
}

/// Only the ledger's entries can follow it.
async fn last_with_commits(stream: &Stream) -> Result<Option<StoredMessage>, StoreError> {
    let mut absent = None;
    loop {
        let Some(last) = last_of_whole_append(stream).await? else { return Ok(None) };
        let end = ledger::end_at(stream, &last)?;
        if end == last.sequence {
            return Ok(Some(last));
        }
        match stream.next(ALL, end).await? {
            Some(found) if found.sequence == end => return Ok(Some(found)),
            _ if absent.replace(end) == Some(end) => return Err(stream.missing(end)),
            // It may just have been purged, and then the journal has a later end.
            _ => {}
        }
    }
}

/// The server shows a batch all at once, and completes one that a crash has interrupted. If it could
/// not, this node stops, so that it builds nothing on half of a transaction.
async fn last_of_whole_append(stream: &Stream) -> Result<Option<StoredMessage>, StoreError> {
    let mut unfinished = None;
    loop {
        match stream.last_for_sure(ALL).await? {
            Some(last) if last.part.is_some_and(|part| part.remaining() > 0) => {
                if unfinished.replace(last.sequence) == Some(last.sequence) {
                    return Err(stream.link.poison(half_an_append(stream, &last)));
                }
                sleep(CHECK_EVERY).await;
            }
            last => return Ok(last),
        }
    }
}

pub(super) fn half_an_append(stream: &Stream, message: &StoredMessage) -> StoreError {
    let sequence = message.sequence;
    let what = format_args!("has only part of the atomic append with its message {sequence}");
    stream.error(StoreErrorKind::Damaged, what)
}

fn replaced(stream: &Stream) -> StoreError {
    let what = "was replaced or has lost messages while this node ran; restart every node";
    stream.link.poison(stream.error(StoreErrorKind::Damaged, what))
}
