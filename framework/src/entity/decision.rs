//! The context in which a request is decided.

use std::collections::{BTreeSet, VecDeque};

use super::durable::Durable;
use super::kernel::Draft;
use super::keys::CommandKey;
use super::life::Life;
use super::typed::EntityState;
use crate::domain::{Aggregate, Encoded, EntityKey, Invalid, Timestamp, guarded, limits};
use crate::journal::{Decoded, SharedState, States};
use crate::keyring::Erasures;
use crate::store::{Keyed, KeyedOutcome, TimerChange};

/// What a request is decided on, and what its decision is about to store.
pub(super) struct DecisionContext<'a> {
    pub entity: &'a EntityKey,
    pub durable: &'a Durable,
    /// The tentative state: the durable one, with the commits that are on their way.
    pub state: &'a mut dyn EntityState,
    pub version: u64,
    pub life: Life,
    /// The changes to timers among those commits.
    pub unsettled_timers: usize,
    pub unsettled_timer_keys: &'a VecDeque<String>,
    pub now: Timestamp,
    pub key: Option<&'a CommandKey>,
    pub draft: Draft,
    /// Whether `state` may have changed, so that it must be discarded after an error.
    pub has_evolved: bool,
    /// The draft's events, once it is complete. It stays `None` if there is nothing to store.
    pub decoded: Option<Decoded>,
    /// The states around the draft's events so far. `None` if they are not kept.
    pub states: Option<Box<States>>,
}

impl DecisionContext<'_> {
    /// Adds a keyed command's encoded reply or rejection to the draft.
    pub fn store_outcome(&mut self, outcome: KeyedOutcome, value: Encoded) {
        let Encoded { codec, bytes: value } = value;
        self.draft.keyed = self.key.map(|key| {
            Box::new(Keyed { key: key.text.clone(), origin: key.origin(), outcome, codec, value })
        });
    }

    /// Adds the tentative state to `states`. If that fails or they grow too large, they are left to
    /// the view's shards: a view never fails a command.
    pub fn copy_state(&mut self) {
        let Some(states) = &mut self.states else { return };
        match guarded("clone", || (self.state.clone_boxed(), self.state.memory())) {
            Ok((copy, size)) if states.size + size <= States::MOST_ON_TAIL => {
                states.push(SharedState::new(copy, size));
            }
            _ => self.states = None,
        }
    }

    /// Ends the draft with the marker, and has it cancel every timer that may be pending.
    pub fn close(&mut self) -> Result<(), Invalid> {
        if self.entity.aggregate() == Erasures::NAME {
            let reason = "the record of erasures is never closed";
            return Err(Invalid::malformed("the request", reason));
        }
        let timers = self.durable.system.timers.keys().chain(self.unsettled_timer_keys);
        self.draft.close(timers.cloned().collect::<BTreeSet<_>>())
    }

    /// Refuses a draft that would give the entity too many timers.
    pub fn check_timers(&self) -> Result<(), Invalid> {
        let pending = &self.durable.system.timers;
        let is_new =
            |change: &&TimerChange| change.set.is_some() && !pending.contains_key(&change.key);
        match self.draft.timers.iter().filter(is_new).count() {
            0 => Ok(()),
            new => {
                let count = pending.len() + self.unsettled_timers + new;
                limits::check("the count of timers", count, limits::TIMERS_PER_ENTITY)
            }
        }
    }
}
