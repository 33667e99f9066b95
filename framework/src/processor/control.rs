//! A set of shards: pausing and stopping them, and waiting for their checkpoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::ShardState;
use super::backlog::BacklogCounter;
use super::lazy::LazyCheckpoints;
use crate::base::{Error, Failure};
use crate::domain::{Position, Slices};
use crate::journal::{Node, PageCache, Selection, TailReader};
use crate::store::Checkpoints;

pub(crate) struct Processor {
    pub node: Arc<Node>,
    pub name: String,
    pub selection: Arc<Selection>,
    pub(super) needs_every_commit: bool,
    pub(super) shards: Vec<Slices>,
    pub(super) pages: Arc<PageCache>,
    pub(super) desired: watch::Sender<Desired>,
    pub(super) progress: watch::Sender<ShardProgress>,
    /// The stored checkpoints, whenever they are found to be behind those that were reported.
    pub rewound: watch::Sender<Checkpoints>,
    /// When this node's leases run out, if it needs any.
    pub(super) leased_until: Mutex<Option<Instant>>,
    /// Starts the next round of the node's leases at once, if it needs any.
    pub(super) next_round: Option<Arc<Notify>>,
    /// When the last round began whose roster has been applied.
    pub(super) renewed: watch::Sender<Option<Instant>>,
    pub(super) generation: u16,
    /// Whether this node has met something that it cannot read.
    pub(super) has_declined: AtomicBool,
    /// Whether a node of the first release runs the processor too.
    pub(super) has_old_peers: AtomicBool,
    pub(super) lazy: Option<LazyCheckpoints>,
    pub(super) backlog: BacklogCounter,
    pub(super) on_tail: Arc<TailReader>,
}

/// What the operator and the roster want of the shards.
pub(super) struct Desired {
    pub is_paused: bool,
    pub is_stopped: bool,
    pub owned: Vec<bool>,
}

/// What the shards have done, and are doing.
pub(super) struct ShardProgress {
    /// No more than is stored.
    pub checkpoints: Checkpoints,
    pub states: Vec<ShardState>,
    pub halted_elsewhere: Vec<(Vec<Slices>, Failure)>,
    /// Whether this node may still be in the roster.
    pub is_member: bool,
}

impl ShardProgress {
    pub fn failure(&self, shards: &[Slices], among: Slices) -> Option<&Failure> {
        let here = shards.iter().zip(&self.states).filter_map(|(slices, state)| match state {
            ShardState::Halted(failure) => Some((slices, &**failure)),
            _ => None,
        });
        let elsewhere = self
            .halted_elsewhere
            .iter()
            .flat_map(|(shards, failure)| shards.iter().map(move |slices| (slices, failure)));
        here.chain(elsewhere).find(|(slices, _)| slices.overlaps(among)).map(|(_, failure)| failure)
    }
}

impl Processor {
    pub fn checkpoints(&self) -> Checkpoints {
        self.progress.borrow().checkpoints.clone()
    }

    pub fn lowest(&self, slices: Slices) -> Position {
        self.progress.borrow().checkpoints.lowest(slices)
    }

    /// Takes note of stored checkpoints, whichever node stored them.
    pub fn report(&self, stored: &Checkpoints) {
        self.progress.send_if_modified(|progress| {
            let merged = progress.checkpoints.merged(stored);
            std::mem::replace(&mut progress.checkpoints, merged) != progress.checkpoints
        });
        // This comes second, so that a read never finds the tail gone and the checkpoint behind.
        self.on_tail.pass(self.lowest(Slices::ALL));
    }

    pub fn failure(&self, among: Slices) -> Option<Failure> {
        self.progress.borrow().failure(&self.shards, among).cloned()
    }

    /// Whether no other node can have taken over this one's shards yet.
    pub fn holds_lease(&self) -> bool {
        self.leased_until.lock().is_none_or(|until| Instant::now() < until)
    }

    pub fn has_old_peers(&self) -> bool {
        self.has_old_peers.load(SeqCst)
    }

    /// Waits until `slices` have passed `position`, or one of them halts short of it.
    pub async fn reach(&self, slices: Slices, position: Position) -> Result<(), Error> {
        let mut failure = None;
        let reached = self.until(|progress| {
            let mut behind =
                progress.checkpoints.within(slices).filter(|run| run.1 < position).peekable();
            let is_there = behind.peek().is_none();
            failure =
                behind.find_map(|(slices, _)| progress.failure(&self.shards, slices).cloned());
            is_there || failure.is_some()
        });
        let request = async {
            self.request_checkpoint(slices, position).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            reached = reached => reached?,
            () = request => {}
        }
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Has the shards of `slices` defer nothing until they have reached `position`.
    pub(super) async fn request_checkpoint(&self, slices: Slices, position: Position) {
        let Some(lazy) = &self.lazy else { return };
        // A request for a position that never comes would keep them from deferring for good.
        self.node.tail.until(|tail| tail.last >= position).await;
        let is_elsewhere = (self.shards.iter().zip(&self.desired.borrow().owned))
            .any(|(shard, is_owned)| !is_owned && shard.overlaps(slices));
        lazy.request(position, is_elsewhere);
    }

    /// Waits until one of `slices` is further than in `seen`, which may be ahead of what this node
    /// has been told.
    pub async fn moved(&self, slices: Slices, seen: &Checkpoints) -> Result<(), Error> {
        self.until(|progress| progress.checkpoints.is_ahead_of(seen, slices)).await
    }

    async fn until(&self, is_met: impl FnMut(&ShardProgress) -> bool) -> Result<(), Error> {
        let mut progress = self.progress.subscribe();
        self.node.tasks.unless_stopped(async { drop(progress.wait_for(is_met).await) }).await
    }

    /// Returns once no shard on this node is at work, or someone else has resumed them.
    pub async fn pause(&self) {
        self.desired.send_modify(|desired| desired.is_paused = true);
        let mut desired = self.desired.subscribe();
        tokio::select! {
            _ = self.until(|progress| !progress.states.iter().any(ShardState::is_active)) => {}
            () = async { drop(desired.wait_for(|desired| !desired.is_paused).await) } => {}
        }
    }

    /// Lets paused shards go on, and halted ones try again.
    pub fn resume(&self) {
        self.has_declined.store(false, SeqCst);
        self.desired.send_modify(|desired| desired.is_paused = false);
        // A halted shard waits for this change, so one that halts later stays halted.
        self.progress.send_modify(|progress| {
            let halted =
                progress.states.iter_mut().filter(|state| matches!(state, ShardState::Halted(_)));
            halted.for_each(|state| *state = ShardState::Running);
        });
    }

    pub fn is_stopping(&self) -> bool {
        self.desired.borrow().is_stopped
    }

    /// Returns once every shard has ended and the leases are given up.
    pub async fn stop(&self) {
        self.desired.send_modify(|desired| desired.is_stopped = true);
        let _ = self.until(|progress| progress.has_stopped() && !progress.is_member).await;
        self.on_tail.leave();
    }
}

impl ShardProgress {
    pub fn has_stopped(&self) -> bool {
        self.states.iter().all(|state| *state == ShardState::Stopped)
    }
}
