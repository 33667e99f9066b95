//! Starting a processor: its shards, and its place in a roster.

use std::sync::Arc;

use parking_lot::Mutex;
use ractor::ActorCell;
use tokio::sync::watch;

use super::backlog::BacklogCounter;
use super::control::{Desired, Processor, ShardProgress};
use super::lazy::LazyCheckpoints;
use super::leases::Leases;
use super::shard;
use super::sink::Sinks;
use super::state::ShardState;
use crate::domain::Slices;
use crate::journal::{Node, Pace, PageCache, Selection};
use crate::store::Checkpoints;

/// What a processor is started with.
pub(crate) struct Plan {
    pub name: String,
    pub selection: Arc<Selection>,
    pub shards: u16,
    pub checkpoints: Checkpoints,
    /// The mark through which nodes share out the shards, if they do.
    pub roster: Option<String>,
    /// Nodes with a higher one take all shards. See [`generation`](super::generation).
    pub generation: u16,
    pub is_paused: bool,
    pub pace: Pace,
    /// Whether it halts where it would miss the commits of purged entities.
    pub needs_every_commit: bool,
}

impl Processor {
    pub fn start(
        node: &Arc<Node>,
        supervisor: &ActorCell,
        plan: Plan,
        sinks: Arc<dyn Sinks>,
    ) -> Arc<Self> {
        let Plan {
            name, selection, shards, checkpoints, roster, generation, is_paused, pace, ..
        } = plan;
        let on_tail = node.tail.reader(checkpoints.lowest(Slices::ALL), pace);
        let shards: Vec<_> = Slices::split(shards).collect();
        let (count, is_member) = (shards.len(), roster.is_some());
        let desired = Desired { is_paused, is_stopped: false, owned: vec![!is_member; count] };
        let states =
            vec![if is_member { ShardState::Elsewhere } else { ShardState::Running }; count];
        let progress =
            ShardProgress { checkpoints, states, halted_elsewhere: Vec::new(), is_member };
        let leases = roster.as_ref().map(|_| Leases::of(node));
        let processor = Arc::new(Self {
            node: node.clone(),
            pages: PageCache::shared(node.clone(), selection.clone()),
            name,
            selection,
            needs_every_commit: plan.needs_every_commit,
            shards,
            desired: watch::Sender::new(desired),
            progress: watch::Sender::new(progress),
            rewound: watch::Sender::default(),
            leased_until: Mutex::new(None),
            next_round: leases.as_ref().map(|leases| leases.next_round.clone()),
            renewed: watch::Sender::new(None),
            generation,
            has_declined: false.into(),
            has_old_peers: false.into(),
            lazy: roster.as_ref().and_then(|mark| LazyCheckpoints::new(node, mark)),
            backlog: BacklogCounter::default(),
            on_tail,
        });
        (0..count).for_each(|index| shard::spawn(&processor, index, sinks.clone(), supervisor));
        if let (Some(leases), Some(mark)) = (leases, roster) {
            leases.join(processor.clone(), mark);
        }
        processor
    }
}
