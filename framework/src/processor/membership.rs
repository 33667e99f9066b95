//! This node's place in one processor's roster.
//!
//! A member is alive while its node holds a lease, so a roster is rewritten only when it changes.
//! Nodes of the first release hold no such lease: they beat in each roster, and expect the same of
//! the others. So while a roster has one of them, this node beats there too.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use tokio::sync::watch;

use super::heartbeat::FailureDetector;
use super::roster::{Precedence, Roster};
use super::{Processor, ShardState};
use crate::store::{StoreError, Swap, encode_record};

/// What one renewal of the node's lease has found.
pub(super) struct Round {
    pub began: Instant,
    /// When `marks` came back.
    pub listed: Instant,
    pub marks: HashMap<String, Vec<u8>>,
    /// The other nodes that hold a lease.
    pub alive: HashSet<u64>,
    pub beat: u64,
    pub epoch: u64,
}

pub(super) struct Membership {
    processor: Arc<Processor>,
    mark: String,
    beats: FailureDetector<u64>,
    /// The lease's epoch when the roster was last written. In a new one it is written again, which
    /// conflicts with any node that is about to evict this one.
    epoch: Option<u64>,
    /// Held until it is in the roster, and no node with an older selection has a shard.
    joining: Option<watch::Receiver<()>>,
}

impl Membership {
    pub fn new(processor: Arc<Processor>, mark: String, joining: watch::Receiver<()>) -> Self {
        Self { processor, mark, beats: FailureDetector::new(), epoch: None, joining: Some(joining) }
    }

    pub fn has_stopped(&self) -> bool {
        self.processor.progress.borrow().has_stopped()
    }

    pub async fn renew(&mut self, round: &Round) -> Result<(), StoreError> {
        let node = self.processor.node.clone();
        let (mut seen, mut now) = (round.marks.get(&self.mark).cloned(), round.listed);
        loop {
            let mut roster = Roster::decode(&self.mark, seen.as_deref())?;
            let beats = roster.members.iter().map(|(id, member)| (*id, member.beat));
            let silent = self.beats.silent(beats, now, node.settings.lease);
            let has_lease = |id: &u64| *id == node.id || round.alive.contains(id);
            roster.members.retain(|id, _| has_lease(id) || !silent.contains(id));
            let has_old_peers = !roster.members.keys().all(has_lease);
            let owned = self.claim(&mut roster);

            let is_changed = seen != Some(encode_record(&roster));
            if is_changed || has_old_peers || self.epoch != Some(round.epoch) {
                roster.members.entry(node.id).or_default().beat = round.beat;
                if self.swap(seen.as_deref(), &roster).await? == Swap::Stale {
                    (seen, now) = (node.store.marks.get(&self.mark).await?, Instant::now());
                    continue;
                }
                self.epoch = Some(round.epoch);
            }
            self.processor.has_old_peers.store(has_old_peers, SeqCst);
            let is_blocked = roster.members.iter().any(|(id, other)| {
                *id != node.id
                    && other.precedence.generation() < self.processor.generation
                    && !other.claims.is_empty()
            });
            self.apply(roster, owned, round.began);
            self.joining.take_if(|_| !is_blocked);
            return Ok(());
        }
    }

    /// Puts this node's claims and halted shards in the roster, and says which shards it is to run.
    fn claim(&self, roster: &mut Roster) -> Vec<bool> {
        let Processor { node, shards, desired, progress, .. } = &*self.processor;
        let owned = desired.borrow().owned.clone();
        let states = progress.borrow().states.clone();
        let is_busy = owned.iter().zip(&states).map(|(owned, state)| *owned || state.is_active());
        let owned = roster.rebalance(
            node.id,
            self.processor.precedence(),
            shards,
            &Vec::from_iter(is_busy),
        );
        let mut halted = None;
        for (slices, state) in shards.iter().zip(states) {
            if let ShardState::Halted(failure) = state {
                halted.get_or_insert((Vec::new(), *failure)).0.push(*slices);
            }
        }
        roster.members.entry(node.id).or_default().halted = halted;
        owned
    }

    /// Tells the processor what the stored roster says.
    fn apply(&self, mut roster: Roster, owned: Vec<bool>, renewed: Instant) {
        let Processor { node, desired, progress, leased_until, .. } = &*self.processor;
        *leased_until.lock() = renewed.checked_add(node.settings.lease.mul_f64(0.9));
        desired.send_if_modified(|desired| {
            std::mem::replace(&mut desired.owned, owned) != desired.owned
        });
        let mine = roster.members.remove(&node.id).unwrap_or_default().precedence;
        // A node that has declined is about to give its halted shards to one that has not.
        roster.members.retain(|_, other| {
            other.precedence != Precedence::DECLINED || other.precedence == mine
        });
        let halted = roster.members.into_values().filter_map(|other| other.halted).collect();
        progress.send_if_modified(|progress| {
            std::mem::replace(&mut progress.halted_elsewhere, halted) != progress.halted_elsewhere
        });
        self.processor.renewed.send_replace(Some(renewed));
    }

    /// After a round that failed.
    pub fn give_up_if_expired(&mut self) {
        self.joining = None;
        if !self.processor.holds_lease() {
            self.processor.desired.send_modify(|desired| desired.owned.fill(false));
        }
    }

    pub async fn leave(&self) -> Result<(), StoreError> {
        let node = &self.processor.node;
        loop {
            let seen = node.store.marks.get(&self.mark).await?;
            let mut roster = Roster::decode(&self.mark, seen.as_deref())?;
            if roster.members.remove(&node.id).is_none()
                || self.swap(seen.as_deref(), &roster).await? == Swap::Done
            {
                return Ok(());
            }
        }
    }

    pub fn end(self) {
        self.processor.progress.send_modify(|progress| progress.is_member = false);
    }

    async fn swap(&self, seen: Option<&[u8]>, roster: &Roster) -> Result<Swap, StoreError> {
        let new = (!roster.members.is_empty()).then(|| encode_record(roster));
        self.processor.node.store.marks.swap(&self.mark, seen, new.as_deref()).await
    }
}
