//! Computes the tags of commits that were stored under another revision of their aggregate's rule.
//!
//! That takes the entity's state at each commit. Recent states are cached. When one is missing, the
//! entity's history is replayed to its end and the tags of its later commits are queued. So no
//! history is replayed twice, however many entities take turns in the journal.

use hashlink::LruCache;

use super::selection::AnyState;
use super::tag_queue::{TagQueue, Tags};
use super::{Entry, History, Node, Schema, Selection};
use crate::base::Error;
use crate::domain::{EntityKey, Invalid, Position};
use crate::store::StoreErrorKind;

const CACHED_STATES: usize = 16_384;

pub(super) struct Retagger {
    /// Entities' versions and states.
    states: LruCache<EntityKey, (u64, AnyState)>,
    queue: TagQueue,
}

impl Retagger {
    pub fn new() -> Self {
        Self { states: LruCache::new(CACHED_STATES), queue: TagQueue::default() }
    }

    /// Gives a commit today's tags, if `selection` needs them. Commits should come in order.
    pub async fn retag(
        &mut self,
        node: &Node,
        selection: &Selection,
        entry: &Entry,
    ) -> Result<(), Error> {
        let Some(schema) = selection.retag_schema(entry) else { return Ok(()) };
        let tags = match self.queue.take(entry.position()).await {
            Some(tags) => tags,
            None => match self.evolve_cached(schema, entry)? {
                Some(tags) => tags,
                None => self.replay(node, selection, schema, entry).await?,
            },
        };
        let _ = entry.fresh_tags.set(tags);
        Ok(())
    }

    /// The commit's tags, if the state before it is at hand.
    fn evolve_cached(&mut self, schema: &Schema, entry: &Entry) -> Result<Option<Tags>, Invalid> {
        let (entity, before) = (&entry.stored.entity, entry.stored.version_of(0) - 1);
        let mut state = match self.states.remove(entity) {
            Some((version, state)) if version == before => state,
            _ if before == 0 => (schema.initial)(),
            _ => return Ok(None),
        };
        let tags = evolve_and_tag(schema, &mut state, entry)?;
        self.states.insert(entity.clone(), (entry.stored.version, state));
        Ok(Some(tags))
    }

    async fn replay(
        &mut self,
        node: &Node,
        selection: &Selection,
        schema: &Schema,
        wanted: &Entry,
    ) -> Result<Tags, Error> {
        let (entity, end) = (&wanted.stored.entity, node.tail.extent().last.max(wanted.position()));
        let mut history = History::new(node, entity, Position::START);
        let (mut state, mut version, mut found) = ((schema.initial)(), 0, None);
        while let Some(entry) = history.next().await?.filter(|entry| entry.position() <= end) {
            let needs_tags =
                entry.position() >= wanted.position() && selection.retag_schema(&entry).is_some();
            let evolved = match needs_tags {
                true => evolve_and_tag(schema, &mut state, &entry).map(Some),
                false => (0..entry.event_count())
                    .try_for_each(|index| schema.evolve(&mut state, &entry, index))
                    .map(|()| None),
            };
            match evolved {
                Ok(Some(tags)) if entry.position() == wanted.position() => found = Some(tags),
                Ok(Some(tags)) => self.queue.push(entry.position(), tags).await,
                Ok(None) => {}
                // A later commit's failure is reported when the reader gets there.
                Err(invalid) => return found.ok_or(invalid.into()),
            }
            version = entry.stored.version;
        }
        self.states.insert(entity.clone(), (version, state));
        found.ok_or_else(|| {
            let position = wanted.position();
            let reason = format!("the history of {entity} lacks its commit at {position}");
            StoreErrorKind::Damaged.because(reason).into()
        })
    }
}

fn evolve_and_tag(schema: &Schema, state: &mut AnyState, entry: &Entry) -> Result<Tags, Invalid> {
    let of_event = |index| {
        let mut tags = Vec::new();
        for part in schema.parts(entry, index)? {
            (schema.evolve_part)(state, entry, index, part)?;
            tags.extend((schema.tags)(&**state, entry, index, part)?);
        }
        Ok(tags)
    };
    (0..entry.event_count()).map(of_event).collect()
}
