//! Groups the loads that are waiting into one call to the store, as the writer groups appends.

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit, mpsc, oneshot};

use crate::domain::EntityKey;
use crate::journal::Node;
use crate::store::{Load, Loaded, StoreError, StoreErrorKind};

const MOST_IN_GROUP: usize = 256;
const GROUPS_AT_ONCE: usize = 2;
/// A snapshot's size is not known before it is read, so few are read at once.
const SNAPSHOTS_AT_ONCE: usize = 16;

type LoadRequest = (Load, oneshot::Sender<Result<Loaded, StoreError>>);

pub(super) struct Loader {
    pub node: Arc<Node>,
    snapshot_permits: Semaphore,
    /// `None` if the store gains nothing by groups, which would only wait for their slowest load.
    /// It is bounded by the busy entities, each of which has one load in flight.
    requests: Option<mpsc::UnboundedSender<LoadRequest>>,
}

fn no_answer() -> StoreError {
    StoreErrorKind::Unavailable.because("the store gave no answer to a load")
}

impl Loader {
    pub fn start(node: &Arc<Node>) -> Self {
        let requests = node.store.journal.capabilities().grouped_loads.then(|| {
            let (sender, requests) = mpsc::unbounded_channel();
            node.tasks.spawn(load_all(node.clone(), requests));
            sender
        });
        Self { node: node.clone(), snapshot_permits: Semaphore::new(SNAPSHOTS_AT_ONCE), requests }
    }

    pub async fn load(&self, load: Load) -> Result<Loaded, StoreError> {
        let Some(requests) = &self.requests else {
            return self.node.store.journal.load(&[load]).await.pop().ok_or_else(no_answer)?;
        };
        let (reply, loaded) = oneshot::channel();
        let _ = requests.send((load, reply));
        loaded.await.map_err(|_| no_answer())?
    }

    /// A permit to read a snapshot, which is kept until that has been decoded.
    pub async fn snapshot_permit(&self) -> Option<SemaphorePermit<'_>> {
        self.snapshot_permits.acquire().await.ok()
    }

    pub async fn snapshot(&self, entity: &EntityKey) -> Result<Option<Vec<u8>>, StoreError> {
        self.node.store.snapshots.load(entity).await
    }
}

async fn load_all(node: Arc<Node>, mut requests: mpsc::UnboundedReceiver<LoadRequest>) {
    let (permits, mut group) = (Arc::new(Semaphore::new(GROUPS_AT_ONCE)), Vec::new());
    while let Ok(permit) = permits.clone().acquire_owned().await
        && requests.recv_many(&mut group, MOST_IN_GROUP).await > 0
    {
        let (loads, replies): (Vec<_>, Vec<_>) = group.drain(..).unzip();
        let journal = node.store.journal.clone();
        node.tasks.spawn(async move {
            let results = journal.load(&loads).await;
            drop(permit);
            replies.into_iter().zip(results).for_each(|(reply, loaded)| drop(reply.send(loaded)));
        });
    }
}
