//! Deciding on an entity's tentative state, ahead of what is durable.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::decision::DecisionContext;
use super::kernel::Draft;
use super::keys::CommandKey;
use super::life::Life;
use super::live::{LiveEntity, Tentative};
use super::options::SendOptions;
use crate::domain::{CommitId, Invalid, Timestamp, guarded};
use crate::journal::{Decoded, States};
use crate::store::Commit;

/// Staging stops once the staged commits carry this many bytes of states for views.
pub(super) const MOST_STAGED_STATES: usize = 1024 * 1024;

/// A commit that has been decided, and is not yet durable.
pub(super) struct Staged {
    pub commit: Commit,
    pub decoded: Decoded,
}

impl Staged {
    /// The bytes of the states that it carries for views.
    pub fn states_size(&self) -> usize {
        self.decoded.states.as_ref().map_or(0, |states| states.size)
    }
}

/// What later decisions must know of an entity's commits that are not yet durable.
#[derive(Default)]
pub(super) struct Unsettled {
    keys: HashSet<u64>,
    /// How many changes to timers they have.
    pub timers: usize,
}

/// One commit's part of [`Unsettled`].
#[derive(Clone, Copy)]
pub(super) struct UnsettledPart {
    key: Option<u64>,
    timers: usize,
}

impl Unsettled {
    pub fn add(&mut self, commit: &Commit, key: Option<&CommandKey>) -> UnsettledPart {
        let part = UnsettledPart { key: key.map(CommandKey::hash), timers: commit.timers.len() };
        self.keys.extend(part.key);
        self.timers += part.timers;
        part
    }

    pub fn remove(&mut self, UnsettledPart { key, timers }: UnsettledPart) {
        if let Some(key) = key {
            self.keys.remove(&key);
        }
        self.timers -= timers;
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.timers = 0;
    }

    pub fn has_key(&self, hash: u64) -> bool {
        self.keys.contains(&hash)
    }
}

/// What a decision is made under, beside the entity's state.
pub(super) struct DecisionInputs<'a> {
    pub options: &'a SendOptions,
    /// The key that the commit is to keep. Of a transaction's commits only the first has one.
    pub key: Option<&'a CommandKey>,
    pub now: Timestamp,
    pub unsettled_timers: usize,
}

impl LiveEntity {
    /// Whether it has had the command with this key. An unsettled key counts, because all that is
    /// decided on a failed append is decided again.
    pub fn has_had(&self, key: u64, unsettled: &Unsettled) -> bool {
        unsettled.has_key(key) || self.durable.system.keys.remembers(key)
    }

    /// Makes sure that there is a tentative state, and that it is at the `expected` version.
    /// Without one, no commit of the entity may be unsettled.
    pub fn prepare(&mut self, expected: Option<u64>) -> Result<(), Invalid> {
        let Self { key, tentative, durable, .. } = self;
        let &mut Tentative { version: actual, life, .. } = match tentative {
            Some(tentative) => tentative,
            None => {
                let state = guarded("clone", || durable.state().clone_boxed())?;
                let (version, life) = (durable.head().version, durable.system.life);
                tentative.insert(Tentative { state, version, life, timer_keys: VecDeque::new() })
            }
        };
        match expected.filter(|expected| *expected != actual) {
            Some(expected) => {
                // Reading it again would not help.
                life.check_open(key)?;
                Err(Invalid::WrongVersion { entity: key.clone(), expected, actual })
            }
            None => Ok(()),
        }
    }

    /// Runs `decide` on the tentative state, which must have been [prepared](Self::prepare), and
    /// gives what is to be stored. After an error that state may have been discarded.
    pub fn stage(
        &mut self,
        DecisionInputs { options, key, now, unsettled_timers }: DecisionInputs,
        id: impl FnOnce() -> CommitId,
        decide: impl FnOnce(&mut DecisionContext) -> Result<(), Invalid>,
    ) -> Result<Option<Staged>, Invalid> {
        options.check_not_refused()?;
        let Self { key: entity, tentative, durable, shares_states, .. } = self;
        let Tentative { state, version, life, timer_keys } =
            tentative.as_mut().expect("an entity is prepared before it decides");
        while timer_keys.len() > unsettled_timers {
            timer_keys.pop_front();
        }
        let copies_states = *shares_states && 2 * durable.state_size() <= States::MOST_ON_TAIL;
        let mut on = DecisionContext {
            entity,
            durable,
            life: *life,
            unsettled_timer_keys: timer_keys,
            state: &mut **state,
            version: *version,
            unsettled_timers,
            now: options.happened_at().unwrap_or(now),
            key,
            draft: Draft::default(),
            has_evolved: false,
            decoded: None,
            states: copies_states.then(Box::default),
        };
        on.draft.metadata.clone_from(&options.metadata);
        let decided = decide(&mut on);
        let DecisionContext { draft, has_evolved, decoded, states, .. } = on;
        let Some(decoded) = decided.map(|()| decoded).transpose() else { return Ok(None) };
        let staged = decoded.and_then(|mut decoded| {
            decoded.states = states;
            Ok(Staged {
                commit: draft.commit(id(), now, durable.aggregate.tags_revision)?,
                decoded,
            })
        });
        match &staged {
            Ok(Staged { commit, .. }) => {
                (*version, *life) = (*version + commit.event_count(), Life::after(commit));
                timer_keys.extend(commit.timers.iter().map(|change| change.key.clone()));
            }
            Err(_) => drop(tentative.take_if(|_| has_evolved)),
        }
        staged.map(Some)
    }
}
