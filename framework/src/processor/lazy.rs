//! Lazy checkpoints. On a server each checkpoint is a transaction, so a shard defers the batches in
//! which its processor wants nothing.
//!
//! Whoever waits for a checkpoint asks for it, on any node, and then it moves at once.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::watch;
use xxhash_rust::xxh3::xxh3_64;

use crate::domain::Position;
use crate::journal::Node;
use crate::store::{CheckpointRequest, CheckpointRequests};

type WantedPosition = watch::Sender<Position>;

/// One processor's side of the requests.
pub(super) struct LazyCheckpoints {
    id: u64,
    requests: CheckpointRequests,
    /// The highest position that anyone has waited for.
    pub wanted: Arc<WantedPosition>,
    /// The highest position that this node has asked the others for.
    sent: AtomicU64,
}

/// Hands the other nodes' requests to this node's processors.
struct Router(Mutex<HashMap<u64, Weak<WantedPosition>>>);

impl Router {
    fn start(node: &Node, requests: &CheckpointRequests) -> Arc<Self> {
        let router = Arc::new(Self(Mutex::default()));
        let (routes, mut incoming) = (router.clone(), requests.subscribe());
        node.tasks.spawn(async move {
            loop {
                match incoming.recv().await {
                    Ok(CheckpointRequest { processor, position }) => {
                        let wanted = routes.0.lock().get(&processor).and_then(Weak::upgrade);
                        wanted.inspect(|wanted| raise(wanted, position));
                    }
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return,
                }
            }
        });
        router
    }
}

fn raise(wanted: &WantedPosition, to: Position) {
    wanted.send_if_modified(|wanted| std::mem::replace(wanted, to.max(*wanted)) < to);
}

impl LazyCheckpoints {
    /// `None` if the store cannot carry requests, so that every checkpoint must move at once.
    pub fn new(node: &Node, roster: &str) -> Option<Self> {
        let requests = node.store.checkpoint_requests.clone()?;
        let (id, wanted) = (xxh3_64(roster.as_bytes()), Arc::<WantedPosition>::default());
        let router = node.extension(|| Router::start(node, &requests));
        let mut routes = router.0.lock();
        routes.retain(|_, wanted| wanted.strong_count() > 0);
        routes.insert(id, Arc::downgrade(&wanted));
        Some(Self { id, requests, wanted, sent: AtomicU64::new(0) })
    }

    /// Asks this node's shards for a checkpoint, and the other nodes' if one `is_elsewhere`.
    pub fn request(&self, position: Position, is_elsewhere: bool) {
        raise(&self.wanted, position);
        if is_elsewhere && self.sent.fetch_max(position.get(), Relaxed) < position.get() {
            self.requests.send(CheckpointRequest { processor: self.id, position });
        }
    }
}
