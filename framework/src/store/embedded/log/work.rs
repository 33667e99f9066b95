//! What the log's writer can be asked to do.

use tokio::sync::oneshot;

use super::chunk::Chunk;
use super::cut::Cut;
use super::encoded::EncodedAppends;
use super::marks;
use super::purge::Purge;
use crate::store::error::StoreError;
use crate::store::journal::Outcome;
use crate::store::marks::Swap;

/// Writes are refused while the disk has less room, because an engine cannot recover from a
/// failed one. It leaves the derived database the room that it needs to catch up.
pub const LEAST_ROOM: u64 = 64 * 1024 * 1024;

pub enum LogWork {
    Append(EncodedAppends, oneshot::Sender<Vec<Outcome>>),
    Swap(marks::MarkChange, oneshot::Sender<Result<Swap, StoreError>>),
    Cut(oneshot::Sender<Result<Cut, StoreError>>),
    Purge(Purge, Done),
    /// Chunks of the engine, without their purged commits.
    Replace(Vec<Chunk>, Done),
    /// A segment has been sealed.
    Evict,
    Stop,
}

pub type Done = oneshot::Sender<Result<(), StoreError>>;
