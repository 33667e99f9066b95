//! The task that holds a node's lease, and keeps the node in the roster of each of its processors.
//!
//! A round lists all lease marks and renews the node's own, however many processors there are.
//! Leases only save duplicate work. What makes a stalled former owner harmless is that every
//! checkpoint moves by compare-and-swap.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::timeout;

use super::Processor;
use super::heartbeat::Heartbeat;
use super::membership::{Membership, Round};
use crate::journal::Node;
use crate::store::mark::LEASE;
use crate::store::{Sharing, StoreError};

const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Leases {
    joining: mpsc::UnboundedSender<Membership>,
    /// Each membership that has not settled yet holds a receiver.
    unsettled: watch::Sender<()>,
    /// Has the next round start now.
    pub next_round: Arc<Notify>,
}

pub(super) fn interval(lease: Duration) -> Duration {
    (lease / 5).min(LONGEST_INTERVAL)
}

/// Waits until the other nodes can see this one in its rosters, and those with an older selection
/// have let go. Only then may it store events that they would skip, or halt at.
pub(crate) async fn until_joined(node: &Arc<Node>) {
    if node.store.sharing != Sharing::Exclusive {
        let time_limit = node.settings.lease.min(node.settings.timeout);
        let _ = timeout(time_limit, Leases::of(node).unsettled.closed()).await;
    }
}

impl Leases {
    pub fn of(node: &Arc<Node>) -> Arc<Self> {
        node.extension(|| {
            let ((joining, joined), next_round) =
                (mpsc::unbounded_channel(), Arc::<Notify>::default());
            let task = LeaseTask {
                node: node.clone(),
                heartbeat: Heartbeat::new(),
                memberships: Vec::new(),
            };
            node.tasks.spawn(task.run(joined, next_round.clone()));
            Arc::new(Self { joining, unsettled: watch::Sender::new(()), next_round })
        })
    }

    /// Keeps this node in the roster under `mark` until the processor has stopped.
    pub fn join(&self, processor: Arc<Processor>, mark: String) {
        let _ = self.joining.send(Membership::new(processor, mark, self.unsettled.subscribe()));
        self.next_round.notify_one();
    }
}

struct LeaseTask {
    node: Arc<Node>,
    heartbeat: Heartbeat,
    memberships: Vec<Membership>,
}

impl LeaseTask {
    async fn run(
        mut self,
        mut joined: mpsc::UnboundedReceiver<Membership>,
        next_round: Arc<Notify>,
    ) {
        let lease = self.node.settings.lease;
        loop {
            self.memberships.extend(std::iter::from_fn(|| joined.try_recv().ok()));
            self.leave_stopped().await;
            if self.memberships.is_empty() {
                next_round.notified().await;
                continue;
            }
            let renewed = timeout(lease / 2, self.renew()).await;
            if !matches!(renewed, Ok(Ok(()))) {
                tracing::warn!(?renewed, "leases were not renewed");
                self.memberships.iter_mut().for_each(Membership::give_up_if_expired);
            }
            let pause = interval(lease).mul_f64(0.75 + fastrand::f64() / 4.0);
            let _ = timeout(pause, next_round.notified()).await;
        }
    }

    async fn renew(&mut self) -> Result<(), StoreError> {
        let began = Instant::now();
        let marks = self.node.store.marks.list(LEASE).await?.into_iter().collect();
        let listed = Instant::now();
        let alive = self.heartbeat.renew(&self.node, &marks, listed).await?;
        let Heartbeat { beat, epoch, .. } = self.heartbeat;
        let round = Round { began, listed, marks, alive, beat, epoch };
        let renewed = join_all(self.memberships.iter_mut().map(|it| it.renew(&round))).await;
        renewed.into_iter().collect()
    }

    async fn leave_stopped(&mut self) {
        let stopped: Vec<_> = self.memberships.extract_if(.., |it| it.has_stopped()).collect();
        if stopped.is_empty() {
            return;
        }
        let leave = async {
            let left = join_all(stopped.iter().map(Membership::leave)).await;
            if self.memberships.is_empty() {
                self.heartbeat.release(&self.node).await?;
            }
            left.into_iter().collect::<Result<(), _>>()
        };
        let left = timeout(self.node.settings.lease / 2, leave).await;
        if !matches!(left, Ok(Ok(()))) {
            tracing::warn!(?left, "leases were not given up, and are left to run out");
        }
        stopped.into_iter().for_each(Membership::end);
    }
}
