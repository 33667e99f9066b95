//! Snapshots: their format, and the queue that writes them off the command path.
//!
//! ```text
//! snapshot = crc32  header  origin  system state, as MessagePack  state, in the header's codec
//! ```
//!
//! Format 1 has no origin.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::aggregate_type::AggregateType;
use super::durable::{Durable, EntitySnapshot, SystemState};
use crate::domain::{Codec, CommitId, Digest, EntityKey, Invalid, guarded, limits};
use crate::journal::{Node, PartKind, Stamp, last_if_tombstone};
use crate::store::{StoreError, add_checksum, decode_record, encode_record, strip_checksum};

/// The bytes of copies that may wait. An entity that finds the queue full tries again later.
const MOST_QUEUED: usize = 32 * 1024 * 1024;
/// The bytes that may wait with the states of passivated entities. Further ones are not snapshotted.
const MOST_WITH_PASSIVATED: usize = 4 * MOST_QUEUED;
/// What a queued snapshot costs beside its state.
const OVERHEAD: usize = 512;
/// Snapshots are encoded together up to this count, and until they have this many bytes.
const GROUP_LIMITS: (usize, usize) = (64, 4 * 1024 * 1024);
const SAVES_AT_ONCE: usize = 4;

#[derive(Serialize, Deserialize)]
struct SnapshotHeader {
    revision: u32,
    key_window: u64,
    codec: Codec,
    system_length: u32,
}

/// Set in a header's key window if a [`SnapshotOrigin`] follows. A release that knows only format 1
/// takes it for another window, and passes the snapshot over.
const HAS_ORIGIN: u64 = 1 << 63;

/// What a snapshot was made from.
#[derive(Serialize, Deserialize)]
struct SnapshotOrigin {
    /// The last commit that it covers.
    commit: Option<CommitId>,
    /// Of the state's shape, and of the upcasters that its events went through.
    fingerprint: u64,
}

fn encode(
    EntitySnapshot { aggregate, system, state }: &EntitySnapshot,
    node: &Node,
) -> Result<Vec<u8>, String> {
    let fingerprint = node.stamps.of(PartKind::State, aggregate.name).fingerprint;
    let origin = encode_record(&SnapshotOrigin { commit: system.commit, fingerprint });
    let system = rmp_serde::to_vec(system).map_err(|error| error.to_string())?;
    let header = encode_record(&SnapshotHeader {
        revision: aggregate.snapshots.revision,
        key_window: aggregate.key_window as u64 | HAS_ORIGIN,
        codec: aggregate.codec,
        system_length: system.len() as u32,
    });
    let snapshot = add_checksum(&[&header, &origin, &system, &state.encode()?]);
    limits::check("the snapshot", snapshot.len(), limits::SNAPSHOT).map_err(|e| e.to_string())?;
    Ok(snapshot)
}

/// Reads a snapshot, or says why it is passed over.
pub(super) fn decode(
    aggregate: &'static AggregateType,
    stamp: Stamp,
    bytes: &[u8],
) -> Result<EntitySnapshot, String> {
    let decode_state = aggregate.decode_state.ok_or("the aggregate takes none")?;
    let (header, rest): (SnapshotHeader, _) =
        decode_record(strip_checksum(bytes).ok_or("it is damaged")?)?;
    let expected = (aggregate.snapshots.revision, aggregate.key_window as u64 | HAS_ORIGIN);
    if (header.revision, header.key_window | HAS_ORIGIN) != expected {
        return Err("it is of another revision".to_owned());
    }
    let (origin, rest) = match header.key_window & HAS_ORIGIN {
        0 => (None, rest),
        _ => decode_record::<SnapshotOrigin>(rest).map(|(origin, rest)| (Some(origin), rest))?,
    };
    if !origin.as_ref().map_or(stamp.owns_unstamped, |it| it.fingerprint == stamp.fingerprint) {
        return Err("it is of another shape".to_owned());
    }
    let (system, stored) =
        rest.split_at_checked(header.system_length as usize).ok_or("it is cut")?;
    let mut system: SystemState = Codec::MessagePack.decode(system)?;
    system.commit = origin.as_ref().and_then(|origin| origin.commit);
    let state =
        guarded("decoding", || decode_state(header.codec, stored)).map_err(|e| e.to_string())??;
    if origin.is_none() || stamp.is_partial {
        let written = guarded("encoding", || state.encode()).map_err(|e| e.to_string())??;
        if header.codec != aggregate.codec || !Digest::same_fields(header.codec, stored, &written) {
            return Err("it has other fields".to_owned());
        }
    }
    Ok(EntitySnapshot { aggregate, system, state })
}

enum SnapshotWork {
    /// With the bytes that it has reserved in the queue.
    Save(EntityKey, Result<Box<EntitySnapshot>, Invalid>, usize),
    Flush(oneshot::Sender<()>),
}

pub(super) struct Snapshotter {
    queue: mpsc::UnboundedSender<SnapshotWork>,
    /// The bytes of the states that have been queued, and not saved yet.
    queued: Arc<AtomicUsize>,
}

impl Snapshotter {
    pub fn start(node: &Arc<Node>) -> Self {
        let ((sender, queue), queued) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
        node.tasks.spawn(save_all(node.clone(), queue, queued.clone()));
        Self { queue: sender, queued }
    }

    /// An empty queue takes a state of any size.
    fn reserve(&self, size: usize, most: usize) -> bool {
        let fitted = |queued| Some(queued + size).filter(|&sum| queued == 0 || sum <= most);
        self.queued.fetch_update(Relaxed, Relaxed, fitted).is_ok()
    }

    /// Queues a copy of the entity if there is room, and says whether there was.
    pub fn offer(&self, entity: &EntityKey, durable: &mut Durable) -> bool {
        let size = durable.state_size() + durable.system.size() + OVERHEAD;
        let has_room = self.reserve(size, MOST_QUEUED);
        if has_room {
            let copy = durable.snapshot().map(Box::new);
            let _ = self.queue.send(SnapshotWork::Save(entity.clone(), copy, size));
        }
        has_room
    }

    /// Queues an entity that is leaving. Without a `size`, it does not count towards the bound.
    pub fn save(&self, entity: &EntityKey, snapshot: EntitySnapshot, size: Option<usize>) {
        if size.is_none_or(|size| self.reserve(size, MOST_WITH_PASSIVATED)) {
            let save =
                SnapshotWork::Save(entity.clone(), Ok(Box::new(snapshot)), size.unwrap_or(0));
            let _ = self.queue.send(save);
        }
    }

    /// Waits until all that is queued has been saved.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.queue.send(SnapshotWork::Flush(done));
        let _ = flushed.await;
    }
}

async fn save_all(
    node: Arc<Node>,
    mut queue: mpsc::UnboundedReceiver<SnapshotWork>,
    queued: Arc<AtomicUsize>,
) {
    while let Some(first) = queue.recv().await {
        // Only an entity's newest snapshot is worth saving, and it must not be overtaken.
        let (mut saves, mut flushes, mut bytes) = (foldhash::HashMap::default(), Vec::new(), 0);
        let mut next = Some(first);
        while let Some(work) = next {
            match work {
                SnapshotWork::Save(entity, snapshot, size) => {
                    saves.insert(entity, snapshot);
                    bytes += size;
                }
                SnapshotWork::Flush(done) => flushes.push(done),
            }
            next = (saves.len() < GROUP_LIMITS.0 && bytes < GROUP_LIMITS.1)
                .then(|| queue.try_recv().ok())
                .flatten();
        }
        let shared = node.clone();
        let encoded = tokio::task::spawn_blocking(move || {
            let node = &*shared;
            let run = |copy: Result<Box<EntitySnapshot>, Invalid>| {
                let encoded =
                    copy.and_then(|copy| guarded("encoding", move || encode(&copy, node)));
                encoded.map_err(|e| e.to_string()).flatten()
            };
            saves.into_iter().map(|(entity, copy)| (entity, run(copy))).collect::<Vec<_>>()
        });
        let encoded = encoded.await.unwrap_or_default();
        let entities: Vec<_> = encoded.iter().map(|(entity, _)| entity.clone()).collect();
        stream::iter(encoded)
            .for_each_concurrent(SAVES_AT_ONCE, |(entity, snapshot)| save(&node, entity, snapshot))
            .await;
        if let Err(error) = remove_purged(&node, entities).await {
            tracing::warn!(%error, "snapshots were saved, and their entities may have been purged");
        }
        queued.fetch_sub(bytes, Relaxed);
        flushes.into_iter().for_each(|done| _ = done.send(()));
    }
}

/// Takes back the snapshots that came too late. A node may hold an entity's old state, and save it
/// after another has purged the entity. Either that purge's removal comes after the save, or its
/// tombstone shows here.
async fn remove_purged(node: &Node, mut saved: Vec<EntityKey>) -> Result<(), StoreError> {
    if saved.is_empty() {
        return Ok(());
    }
    let purges = node.purges().await?;
    saved.retain(|entity| purges.has_purged(entity.aggregate()));
    let journal = &*node.store.journal;
    let found = try_join_all(saved.iter().map(|entity| last_if_tombstone(journal, entity))).await?;
    let purged: Vec<_> = found.into_iter().flatten().map(|tombstone| tombstone.entity).collect();
    if purged.is_empty() { Ok(()) } else { node.store.snapshots.remove(&purged).await }
}

async fn save(node: &Node, entity: EntityKey, snapshot: Result<Vec<u8>, String>) {
    let saved = match snapshot {
        Ok(bytes) => node.store.snapshots.save(&entity, bytes).await.map_err(|e| e.to_string()),
        Err(reason) => Err(reason),
    };
    if let Err(error) = saved {
        tracing::warn!(%entity, error, "a snapshot was not saved");
    }
}
