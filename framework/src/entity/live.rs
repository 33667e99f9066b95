//! What is kept of an entity in memory, whether it has an actor or not.

use std::collections::VecDeque;

use super::aggregate_type::AggregateType;
use super::durable::Durable;
use super::fairness::Fairness;
use super::life::Life;
use super::typed::{EntityState, Instance};
use crate::domain::EntityKey;

/// An idle entity keeps its second copy of a state only if that is larger than this. Copying a
/// small one again costs less than keeping it.
const CHEAP_TO_COPY: usize = 4096;
/// What an entity costs in the cache, beside this struct and its id's text.
const OVERHEAD: usize = 192;

pub(super) struct LiveEntity<I: ?Sized = dyn Instance> {
    pub key: EntityKey,
    /// Whether `durable` is loaded, and believed to be at the entity's head.
    pub is_current: bool,
    /// What it is with the commits that are on their way. It is `None` until a job needs
    /// it, and after a failed `evolve`.
    pub tentative: Option<Tentative>,
    /// Kept only where other nodes may write.
    pub fairness: Option<Box<Fairness>>,
    /// Whether a view wants its states with each commit.
    pub shares_states: bool,
    pub durable: Durable<I>,
}

pub(super) struct Tentative {
    pub state: Box<dyn EntityState>,
    pub version: u64,
    pub life: Life,
    /// The keys of its latest changes to timers, among which are all that are not yet durable.
    pub timer_keys: VecDeque<String>,
}

impl<I> LiveEntity<I> {
    pub fn cold(aggregate: &'static AggregateType, key: &EntityKey, instance: I) -> Self {
        let durable = Durable::unloaded(aggregate, instance);
        let (is_current, tentative, fairness, shares_states) = Default::default();
        Self { key: key.clone(), is_current, tentative, fairness, shares_states, durable }
    }
}

impl LiveEntity {
    /// About how many bytes it takes.
    pub fn size(&mut self) -> usize {
        let own = size_of_val(self) + 2 * self.key.id().len() + OVERHEAD;
        let copies = 1 + usize::from(self.tentative.is_some());
        own + copies * self.durable.state_size() + self.durable.system.size()
    }

    /// Drops what an entity without jobs is better off without.
    pub fn shrink(&mut self) {
        if self.durable.state_size() <= CHEAP_TO_COPY {
            self.tentative = None;
        }
    }
}
