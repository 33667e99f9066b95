//! Replays entities to give commits their states, for one reader that takes commits in order.
//!
//! Each entity's latest state is cached, so a history is read only for one that has been evicted
//! or not been met before.

use std::collections::VecDeque;
use std::sync::Arc;

use hashlink::LinkedHashMap;
use tokio::time::{Instant, timeout_at};

use super::states::{SharedState, States};
use super::{Entry, Node, Schema};
use crate::base::{Error, deadline_after};
use crate::domain::{EntityKey, Position};
use crate::store::{Head, StoreErrorKind, Stored};

/// Every reader of the tail waits for its follower, which therefore replays a page for at most
/// the app's timeout divided by this.
const PARTS_OF_TIMEOUT: u32 = 100;
/// What an entity costs in the cache, beside its state and its id's text.
const OVERHEAD: usize = 160;

#[derive(Default)]
pub(super) struct StateReplay {
    /// The least recently used comes first.
    cache: LinkedHashMap<EntityKey, (Head, SharedState), foldhash::fast::RandomState>,
    size: usize,
}

impl StateReplay {
    /// The commit with its states, which may take `limit` bytes.
    pub async fn with_states(
        &mut self,
        node: &Node,
        schema: &Schema,
        entry: &Arc<Entry>,
        limit: usize,
    ) -> Result<Arc<Entry>, Error> {
        let entry = match entry.states {
            Some(_) => entry.clone(),
            None => {
                let before = self.state_before(node, schema, &entry.stored).await?;
                entry.with_states(States::of_commit(schema, before, entry, limit)?)
            }
        };
        if let Some(after) = entry.states.as_ref().and_then(|states| states.last()) {
            let head = Head::new(entry.stored.version, entry.position());
            self.remember(node, &entry.stored.entity, head, after.clone());
        }
        Ok(entry)
    }

    /// Those commits of a followed page that a view of this node cannot use as they are, with their
    /// states, and with today's tags if another release has stored them.
    /// A commit that fails or takes too long is left to the view's shards.
    pub async fn for_tail(&mut self, node: &Node, page: &[Stored]) -> VecDeque<Arc<Entry>> {
        let mut found = VecDeque::new();
        if node.state_schemas().is_empty() && node.tag_schemas().is_empty() {
            return found;
        }
        let (_, own) = node.tail.since(Position::new(u64::MAX), Position::START);
        let (deadline, mut size) = (deadline_after(node.settings.timeout / PARTS_OF_TIMEOUT), 0);
        for stored in page {
            let for_states = node.state_schema(stored.entity.aggregate());
            let for_tags = node.tag_schemas().iter().find(|schema| {
                schema.name == stored.entity.aggregate()
                    && schema.tags_revision != stored.commit.tags_revision
            });
            let schema = for_states.or(for_tags);
            let Some(schema) = schema.filter(|_| stored.commit.has_events()) else {
                continue;
            };
            let entry = match own.binary_search_by_key(&stored.position, |own| own.position()) {
                Ok(at) if own[at].states.is_some() => own[at].clone(),
                Ok(_) => continue,
                Err(_) => Entry::read(stored.clone()),
            };
            let replay = self.with_states(node, schema, &entry, States::MOST_ON_TAIL);
            if let Ok(Ok(entry)) = timeout_at(deadline, replay).await
                && !entry.own
            {
                let states = entry.states.as_ref().filter(|_| for_tags.is_some());
                let tags = states.and_then(|states| states.tags(schema, &entry).ok());
                let entry = if for_states.is_some() { entry } else { Entry::read(stored.clone()) };
                if let Some(tags) = tags {
                    let _ = entry.fresh_tags.set(tags);
                }
                size += entry.size;
                found.push_back(entry);
            }
            if size > States::MOST_ON_TAIL || Instant::now() >= deadline {
                break;
            }
        }
        found
    }

    /// It caches the state after each page of the history, so a cancelled replay is not in vain.
    async fn state_before(
        &mut self,
        node: &Node,
        schema: &Schema,
        wanted: &Stored,
    ) -> Result<SharedState, Error> {
        let (entity, version) = (&wanted.entity, wanted.version_of(0) - 1);
        let (mut head, mut state) = match self.cache.get(entity) {
            Some(cached) if cached.0.version <= version => cached.clone(),
            _ => (Head::new(0, Position::START), SharedState::initial(schema)?),
        };
        while head.version < version {
            let page = node.store.journal.history(entity, head.position).await?;
            let mut reached = head.version;
            for stored in page.iter().take_while(|stored| stored.position <= wanted.position) {
                stored.check_follows(std::mem::replace(&mut reached, stored.version))?;
            }
            let earlier = page.into_iter().take_while(|stored| stored.position < wanted.position);
            let earlier: Vec<_> = earlier.map(Entry::read).collect();
            let Some(last) = earlier.last() else {
                let reason = format!("the history of {entity} ends early");
                return Err(StoreErrorKind::Unavailable.because(reason).into());
            };
            let events = earlier
                .iter()
                .flat_map(|entry| (0..entry.event_count()).map(move |index| (&**entry, index)));
            state = state.evolved(schema, events)?;
            head = Head::new(last.stored.version, last.position());
            self.remember(node, entity, head, state.clone());
        }
        Ok(state)
    }

    /// The last entity stays whatever its size, as in the entities' own cache.
    fn remember(&mut self, node: &Node, entity: &EntityKey, head: Head, state: SharedState) {
        let size_of = |key: &EntityKey, state: &SharedState| OVERHEAD + key.id().len() + state.size;
        self.size += size_of(entity, &state);
        if let Some((_, replaced)) = self.cache.insert(entity.clone(), (head, state)) {
            self.size -= size_of(entity, &replaced);
        }
        while self.size > node.settings.entity_memory
            && self.cache.len() > 1
            && let Some((evicted, (_, state))) = self.cache.pop_front()
        {
            self.size -= size_of(&evicted, &state);
        }
    }
}
