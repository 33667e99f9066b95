//! An entity's states before and after each event of a commit, for the projections that ask.
//!
//! They are never stored. An entity gives them to its own commits, and the tail's follower replays
//! them for other nodes' commits. A shard replays whatever is missing, on its own copy of the commit.

use std::any::Any;
use std::sync::Arc;

use super::selection::AnyState;
use super::tag_queue::Tags;
use super::{Entry, Schema, Selection};
use crate::domain::{Invalid, guarded, limits};

/// A state that no longer changes.
#[derive(Clone)]
pub(crate) struct SharedState {
    value: Arc<dyn Any + Send + Sync>,
    /// About how many bytes it takes.
    pub(super) size: usize,
}

/// The state before a commit, and then the one after each of its events.
#[derive(Default)]
pub(crate) struct States {
    all: Vec<SharedState>,
    pub size: usize,
}

impl SharedState {
    /// `size` is what the value was measured at.
    pub fn new(value: AnyState, size: usize) -> Self {
        /// The allocation, and the pointers to it.
        const OVERHEAD: usize = 64;
        Self { size: OVERHEAD + size.max(size_of_val(&*value)), value: value.into() }
    }

    pub(super) fn initial(schema: &Schema) -> Result<Self, Invalid> {
        Self::measured(schema, guarded("default", schema.initial)?)
    }

    fn measured(schema: &Schema, value: AnyState) -> Result<Self, Invalid> {
        let size = guarded("measuring", || (schema.measure)(&*value))?;
        Ok(Self::new(value, size))
    }

    /// The state after these events, each given by its commit and its index.
    pub(super) fn evolved<'a>(
        &self,
        schema: &Schema,
        events: impl IntoIterator<Item = (&'a Entry, usize)>,
    ) -> Result<Self, Invalid> {
        let mut value = guarded("clone", || (schema.clone_state)(&*self.value))?;
        for (entry, index) in events {
            schema.evolve(&mut value, entry, index)?;
        }
        Self::measured(schema, value)
    }
}

impl States {
    /// Larger states do not go onto the tail, where they would evict too much else.
    pub const MOST_ON_TAIL: usize = 16 * 1024 * 1024;

    /// The states of a commit, given the one before it. They may take `limit` bytes together.
    pub(super) fn of_commit(
        schema: &Schema,
        mut state: SharedState,
        entry: &Entry,
        limit: usize,
    ) -> Result<Self, Invalid> {
        let mut states = Self::default();
        states.push(state.clone());
        for index in 0..entry.event_count() {
            for part in schema.parts(entry, index)? {
                let mut value = guarded("clone", || (schema.clone_state)(&*state.value))?;
                (schema.evolve_part)(&mut value, entry, index, part)?;
                state = SharedState::measured(schema, value)?;
                states.push(state.clone());
                limits::check("the memory for a commit's states", states.size, limit)?;
            }
        }
        Ok(states)
    }

    pub fn push(&mut self, state: SharedState) {
        self.size += state.size;
        self.all.push(state);
    }

    /// The states before and after the event with this index, counting each part.
    pub(super) fn around<A: Any>(&self, index: usize) -> Option<(&A, &A)> {
        let [before, after] = self.all.get(index..index + 2)? else { return None };
        Some((before.value.downcast_ref()?, after.value.downcast_ref()?))
    }

    /// The computed tags of each event of the commit whose states these are.
    pub(super) fn tags(&self, schema: &Schema, entry: &Entry) -> Result<Tags, Invalid> {
        let mut after = self.all.iter().skip(1);
        let of_event = |index| {
            let mut tags = Vec::new();
            for (part, state) in schema.parts(entry, index)?.zip(&mut after) {
                tags.extend((schema.tags)(&*state.value, entry, index, part)?);
            }
            Ok(tags)
        };
        (0..entry.event_count()).map(of_event).collect()
    }

    pub(super) fn last(&self) -> Option<&SharedState> {
        self.all.last()
    }
}

/// All of one entity's commits, with their states if `selection` wants those.
pub(crate) fn history_with_states(
    selection: &Selection,
    history: &[Arc<Entry>],
) -> Result<Vec<Arc<Entry>>, Invalid> {
    let mut latest = None;
    let with_states = |entry: &Arc<Entry>| {
        let Some(schema) = selection.states_schema(entry) else { return Ok(entry.clone()) };
        let before = latest.take().map_or_else(|| SharedState::initial(schema), Ok)?;
        let states = States::of_commit(schema, before, entry, limits::STATES_PER_COMMIT)?;
        latest = states.last().cloned();
        Ok(entry.with_states(states))
    };
    history.iter().map(with_states).collect()
}
