//! A node's one lease: a mark that it keeps changing, and that others remove when it stops.
//!
//! Nodes time each other's beats on their own clocks, so their clocks need not agree.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use crate::journal::Node;
use crate::store::mark::NODE_LEASE;
use crate::store::{StoreError, Swap, encode_record};

/// Each node's last beat, and when this node first saw it.
pub(super) struct FailureDetector<Beat>(HashMap<u64, (Beat, Instant)>);

impl<Beat: PartialEq> FailureDetector<Beat> {
    pub fn new() -> Self {
        Self(HashMap::default())
    }

    /// Takes note of all beats as they were at `now`, and gives the nodes whose beat has not
    /// changed for a whole `lease`.
    pub fn silent(
        &mut self,
        beats: impl Iterator<Item = (u64, Beat)>,
        now: Instant,
        lease: Duration,
    ) -> HashSet<u64> {
        let mut before = std::mem::take(&mut self.0);
        for (node, beat) in beats {
            let unchanged = before.remove(&node).filter(|(old, _)| *old == beat);
            self.0.insert(node, unchanged.unwrap_or((beat, now)));
        }
        let silent = self.0.iter().filter(|(_, (_, since))| now.duration_since(*since) >= lease);
        silent.map(|(node, _)| *node).collect()
    }
}

pub(super) struct Heartbeat {
    /// Raised for each renewal.
    pub beat: u64,
    /// Raised each time that the mark is found missing. Others may then have taken this node's shards.
    pub epoch: u64,
    others: FailureDetector<Vec<u8>>,
}

pub(super) fn mark_of(node: u64) -> String {
    format!("{NODE_LEASE}{node:016x}")
}

fn node_of(mark: &str) -> Option<u64> {
    u64::from_str_radix(mark.strip_prefix(NODE_LEASE)?, 16).ok()
}

impl Heartbeat {
    pub fn new() -> Self {
        Self { beat: 0, epoch: 0, others: FailureDetector::new() }
    }

    /// Renews this node's lease, and ends those of silent nodes. `marks` were listed by `now`.
    /// Gives the other nodes that still have one.
    pub async fn renew(
        &mut self,
        node: &Node,
        marks: &HashMap<String, Vec<u8>>,
        now: Instant,
    ) -> Result<HashSet<u64>, StoreError> {
        let (store, own) = (&node.store.marks, mark_of(node.id));
        let mut seen = marks.get(&own).cloned();
        self.beat += 1;
        loop {
            self.epoch += u64::from(seen.is_none());
            let new = encode_record(&self.beat);
            if store.swap(&own, seen.as_deref(), Some(&new)).await? == Swap::Done {
                break;
            }
            seen = store.get(&own).await?;
        }

        let others = marks.iter().filter_map(|(mark, beat)| Some((node_of(mark)?, beat.clone())));
        let others: HashMap<_, _> = others.filter(|(id, _)| *id != node.id).collect();
        let mut alive: HashSet<_> = others.keys().copied().collect();
        for id in self.others.silent(others.clone().into_iter(), now, node.settings.lease) {
            // Either this swap fails, or that node's next renewal finds its mark missing.
            let seen = others.get(&id).map(Vec::as_slice);
            if store.swap(&mark_of(id), seen, None).await? == Swap::Done {
                alive.remove(&id);
            }
        }
        Ok(alive)
    }

    pub async fn release(&self, node: &Node) -> Result<(), StoreError> {
        let (store, own) = (&node.store.marks, mark_of(node.id));
        store.swap(&own, store.get(&own).await?.as_deref(), None).await.map(drop)
    }
}
