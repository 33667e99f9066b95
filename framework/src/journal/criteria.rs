//! A selection in a form that can be stored, so that a later release can tell how its own differs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Entry, Feed, Node, Selection};
use crate::base::Error;
use crate::domain::Position;
use crate::store::encode_record;

/// Tags and events are kept as hashes, so that any number of them that a program has fits in a mark.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Criteria {
    aggregates: BTreeSet<String>,
    tags: BTreeSet<u64>,
    /// Each name of each kind of event that is picked by its name or by a fixed tag.
    kinds: BTreeSet<u64>,
    /// The revisions of the aggregates that compute tags, if any tag is wanted.
    tags_revisions: BTreeMap<String, u16>,
}

fn kind_hash(aggregate: &str, name: &str) -> u64 {
    xxh3_64_with_seed(name.as_bytes(), xxh3_64(aggregate.as_bytes()))
}

impl Selection {
    pub fn criteria(&self) -> Criteria {
        let (mut kinds, mut tags_revisions) = (BTreeSet::new(), BTreeMap::new());
        for schema in self.schemas.iter().filter(|schema| self.has_aggregate(schema.name)) {
            for kind in schema.kinds.iter().filter(|kind| self.picks(kind)) {
                let names = kind.former_names.iter().chain([&kind.name]);
                kinds.extend(names.map(|name| kind_hash(schema.name, name)));
            }
            if schema.tags_revision != 0 && !self.tags.is_empty() {
                tags_revisions.insert(schema.name.to_owned(), schema.tags_revision);
            }
        }
        Criteria {
            aggregates: self.aggregates.iter().cloned().collect(),
            tags: self.tags.iter().map(|tag| xxh3_64(tag.as_bytes())).collect(),
            kinds,
            tags_revisions,
        }
    }
}

impl Criteria {
    pub fn fingerprint(&self) -> u64 {
        xxh3_64(&encode_record(self))
    }

    /// Whether these selected an event, or `None` if that took a rule for tags which is gone.
    fn selected(&self, entry: &Entry, index: usize) -> Option<bool> {
        let (aggregate, commit) = (entry.aggregate(), &entry.stored.commit);
        if !self.aggregates.is_empty() && !self.aggregates.contains(aggregate) {
            return Some(false);
        }
        let event = &commit.events[index];
        if self.tags.is_empty() && self.kinds.is_empty()
            || self.kinds.contains(&kind_hash(aggregate, &event.name))
        {
            return Some(true);
        }
        let has_its_tags =
            self.tags_revisions.get(aggregate).is_none_or(|it| *it == commit.tags_revision);
        let is_wanted = |tag: &str| self.tags.contains(&xxh3_64(tag.as_bytes()));
        has_its_tags.then(|| event.tags.iter().any(|tag| is_wanted(tag)))
    }

    /// The first commit up to `through` of which `today` may select other events than these did.
    pub async fn first_difference(
        &self,
        node: &Arc<Node>,
        name: &str,
        today: &Selection,
        through: Position,
    ) -> Result<Option<Position>, Error> {
        let criteria = today.criteria();
        if criteria == *self {
            return Ok(None);
        }
        let has_same_tags =
            (&criteria.tags, &criteria.tags_revisions) == (&self.tags, &self.tags_revisions);
        let differs = |entry: &Entry, index| match self.selected(entry, index) {
            _ if entry.is_marker(index) => false,
            None if has_same_tags && criteria.selected(entry, index).is_none() => false,
            before => {
                let now = today.has_aggregate(entry.aggregate())
                    && today.selects(entry, index) != Ok(false);
                before != Some(now)
            }
        };
        let mut either = today.clone();
        match self.aggregates.is_empty() || today.aggregates.is_empty() {
            true => either.aggregates.clear(),
            false => either.aggregates = Vec::from_iter(&self.aggregates | &criteria.aggregates),
        }
        let mut feed = Feed::new(node.clone(), name, Arc::new(either), Position::START);
        while feed.after < through {
            let batch = feed.next().await?;
            let mut passed = batch.entries.iter().take_while(|entry| entry.position() <= through);
            if let Some(entry) = passed.find(|it| (0..it.event_count()).any(|at| differs(it, at))) {
                return Ok(Some(entry.position()));
            }
        }
        Ok(None)
    }
}
