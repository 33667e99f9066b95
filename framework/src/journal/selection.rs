//! Which events a projection, a handler or a subscription is given.

use std::any::{Any, TypeId};
use std::ops::Range;

use smallvec::SmallVec;

use super::{Entry, evolve};
use crate::domain::{
    AggregateOutline, Event, EventKind, Evolve, Fact, Invalid, Upcaster, check_revisions,
    check_upcasters, guarded, has_upcaster, memory_of,
};
use crate::store::TimerRecord;

/// An entity's state, of the type of its aggregate.
pub(crate) type AnyState = Box<dyn Any + Send + Sync>;

const OF_ITS_SCHEMA: &str = "a state goes only to the schema of its own aggregate";

type TagsOf = fn(&dyn Any, &Entry, usize, usize) -> Result<Vec<String>, Invalid>;
type Kinds = SmallVec<[&'static EventKind; 2]>;

/// The fields of each part of an event as the program reads them, in MessagePack.
#[cfg(feature = "axum")]
type Repack = fn(&Entry, usize) -> Result<Vec<Vec<u8>>, Invalid>;

/// What selection needs to know about an aggregate, without its type.
#[derive(Clone, Copy)]
pub(crate) struct Schema {
    /// The name under which it is stored.
    pub name: &'static str,
    pub present_name: &'static str,
    pub type_id: TypeId,
    pub kinds: &'static [EventKind],
    pub tags_revision: u16,
    pub outline: &'static AggregateOutline,
    /// The kinds of the parts of a commit's event, or why this program cannot read it.
    pub kinds_of: fn(&Entry, usize) -> Result<Kinds, Invalid>,
    /// Says why this program cannot read a pending timer, unless it can.
    pub check_timer: fn(&TimerRecord) -> Result<(), Invalid>,
    upcasters: fn() -> Vec<Upcaster>,
    check_upcasters: fn() -> Result<(), String>,
    pub initial: fn() -> AnyState,
    pub(super) clone_state: fn(&dyn Any) -> AnyState,
    pub(super) measure: fn(&dyn Any) -> usize,
    /// Applies a part of a commit's event to a state that came from `initial`.
    pub evolve_part: fn(&mut AnyState, &Entry, usize, usize) -> Result<(), Invalid>,
    /// The computed tags of a part of a commit's event, given the state after it.
    pub tags: TagsOf,
    #[cfg(feature = "axum")]
    pub repack: Repack,
}

impl Schema {
    pub fn of<A: Evolve>() -> Self {
        Self {
            name: A::NAME,
            present_name: A::RENAMED_TO.unwrap_or(A::NAME),
            type_id: TypeId::of::<A>(),
            kinds: A::Event::KINDS,
            tags_revision: A::TAGS_REVISION,
            outline: const { &AggregateOutline::of::<A>() },
            kinds_of: |entry, index| {
                let mut kinds = Kinds::new();
                for event in entry.parts::<A>(index)? {
                    kinds.push(event.kind());
                }
                Ok(kinds)
            },
            check_timer: |timer| timer.command::<A>().map(drop),
            upcasters: A::Event::upcasters,
            check_upcasters: || check_upcasters::<A::Event>().and(check_revisions::<A>()),
            initial: || Box::<A>::default(),
            clone_state: |state| Box::new(state.downcast_ref::<A>().expect(OF_ITS_SCHEMA).clone()),
            measure: |state| memory_of(state.downcast_ref::<A>().expect(OF_ITS_SCHEMA)),
            evolve_part: |state, entry, index, part| {
                let state = state.downcast_mut::<A>().expect(OF_ITS_SCHEMA);
                evolve(state, &entry.parts::<A>(index)?[part..=part])
            },
            tags: |state, entry, index, part| {
                let state = state.downcast_ref::<A>().expect(OF_ITS_SCHEMA);
                let event = &entry.parts::<A>(index)?[part];
                guarded("tags", || state.tags(event))
            },
            #[cfg(feature = "axum")]
            repack: |entry, index| {
                use crate::domain::{Codec, Fields};
                let (encoder, mut parts) = (const { Codec::MessagePack.encoder() }, Vec::new());
                for event in entry.parts::<A>(index)? {
                    match guarded("encoding", || encoder.encode(&Fields(event)))? {
                        Ok(fields) => parts.push(fields),
                        Err(reason) => return Err(Invalid::unstorable("the event", reason)),
                    }
                }
                Ok(parts)
            },
        }
    }

    /// Refuses upcasters that would be ignored.
    pub fn check(&self) -> Result<(), Invalid> {
        (self.check_upcasters)().map_err(|reason| {
            Invalid::malformed("a list of upcasters", format_args!("in {}, {reason}", self.name))
        })
    }

    /// The numbers of the parts of a commit's event.
    pub fn parts(&self, entry: &Entry, index: usize) -> Result<Range<usize>, Invalid> {
        Ok(0..(self.kinds_of)(entry, index)?.len())
    }

    /// Applies a commit's event to a state that came from `initial`.
    pub(super) fn evolve(
        &self,
        state: &mut AnyState,
        entry: &Entry,
        index: usize,
    ) -> Result<(), Invalid> {
        self.parts(entry, index)?.try_for_each(|part| (self.evolve_part)(state, entry, index, part))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Selection {
    /// The aggregates wanted; all, if there are none.
    pub aggregates: Vec<String>,
    /// With neither tags nor names, every event is wanted; otherwise those that match any.
    pub tags: Vec<String>,
    pub names: Vec<String>,
    /// The aggregates whose types are known. Others' events are taken as they were stored.
    pub schemas: Vec<Schema>,
    /// Whether the entity's states are wanted with each event.
    pub states: bool,
}

impl Selection {
    pub fn add<A: Evolve>(&mut self) {
        self.add_schema(Schema::of::<A>());
    }

    fn add_schema(&mut self, schema: Schema) {
        self.aggregates.push(schema.name.to_owned());
        self.schemas.push(schema);
    }

    pub fn has_aggregate(&self, name: &str) -> bool {
        self.aggregates.is_empty() || self.aggregates.iter().any(|wanted| wanted == name)
    }

    pub fn takes_every_event(&self) -> bool {
        self.tags.is_empty() && self.names.is_empty()
    }

    /// Refuses a name or a tag that no event can have, which must be a typo.
    pub fn check(&self) -> Result<(), Invalid> {
        let kinds = || self.schemas.iter().flat_map(|schema| schema.kinds);
        if let Some(name) = self.names.iter().find(|name| !kinds().any(|kind| kind.name == *name)) {
            return Err(Invalid::unknown("event", name));
        }
        let is_computed = self.schemas.iter().any(|schema| schema.tags_revision != 0);
        let is_fixed = |tag: &str| kinds().any(|kind| kind.tags.contains(&tag));
        match self.tags.iter().find(|tag| !is_computed && !is_fixed(tag)) {
            Some(tag) => Err(Invalid::unknown("tag", tag)),
            None => Ok(()),
        }
    }

    pub(super) fn schema(&self, entry: &Entry) -> Option<&Schema> {
        self.schemas.iter().find(|schema| schema.name == entry.aggregate())
    }

    /// The schema by which a commit must be tagged again before this selection can judge it.
    pub(super) fn retag_schema(&self, entry: &Entry) -> Option<&Schema> {
        if self.tags.is_empty() || !entry.stored.commit.has_events() {
            return None;
        }
        let stored = entry.stored.commit.tags_revision;
        self.schema(entry).filter(|schema| ![0, stored].contains(&schema.tags_revision))
    }

    /// The schema of a commit that this selection wants with its states.
    pub(super) fn states_schema(&self, entry: &Entry) -> Option<&Schema> {
        (self.states && entry.stored.commit.has_events()).then(|| self.schema(entry))?
    }

    /// Whether a commit is of no use until a feed has replayed its entity, for its tags or states.
    pub fn awaits_replay(&self, entry: &Entry) -> bool {
        self.retag_schema(entry).is_some() && entry.fresh_tags.get().is_none()
            || self.states_schema(entry).is_some() && entry.states.is_none()
    }

    /// Whether the event with this index is wanted, in a commit of a wanted aggregate.
    ///
    /// An event has the fixed tags that its kind has today, so a tag that was added later also
    /// selects the events from before. One that the program has no way to read is judged by the name
    /// and the tags that it was stored with, so that it stops only the readers that want it.
    pub fn selects(&self, entry: &Entry, index: usize) -> Result<bool, Invalid> {
        let record = &entry.stored.commit.events[index];
        if self.takes_every_event() || record.is_marker() {
            return Ok(!record.is_marker());
        }
        let is_tag = |tag: &str| self.tags.iter().any(|wanted| wanted == tag);
        let is_name = |name: &str| self.names.iter().any(|wanted| wanted == name);
        let is_tagged = match entry.fresh_tags.get().filter(|_| self.retag_schema(entry).is_some())
        {
            Some(fresh) => fresh[index].iter().any(|tag| is_tag(tag)),
            None => record.tags.iter().any(|tag| is_tag(tag)),
        };
        let Some(schema) = self.schema(entry) else {
            return Ok(is_tagged || is_name(&record.name));
        };
        let is_current =
            |kind: &&EventKind| kind.revision == record.revision && kind.is_called(&record.name);
        let is_picked = |kind: &EventKind| is_tagged || self.picks(kind);
        let is_upcast =
            || has_upcaster(&(schema.upcasters)(), schema.kinds, (&record.name, record.revision));
        Ok(match schema.kinds.iter().find(is_current) {
            Some(kind) => is_picked(kind),
            None if guarded("upcasters", is_upcast)? => {
                (schema.kinds_of)(entry, index)?.into_iter().any(is_picked)
            }
            None => {
                is_tagged
                    || schema.kinds.iter().any(|it| it.is_called(&record.name) && self.picks(it))
            }
        })
    }

    /// Whether a commit of a wanted aggregate is wanted: all are, unless it picks events. An event
    /// that cannot be judged counts as picked, so that reading it gives the error. The end of
    /// an entity concerns whoever wants any of its events.
    pub fn selects_commit(&self, entry: &Entry) -> bool {
        self.takes_every_event()
            || entry.stored.commit.has_marker()
            || (0..entry.event_count()).any(|index| self.selects(entry, index) != Ok(false))
    }

    /// Whether it names this kind of event, or one of its fixed tags.
    pub fn picks(&self, kind: &EventKind) -> bool {
        self.names.iter().any(|name| name == kind.name)
            || self.tags.iter().any(|tag| kind.tags.contains(&tag.as_str()))
    }

    /// The wanted events of a commit of `A`.
    pub fn facts<'a, A: Evolve>(&self, entry: &'a Entry) -> Result<Vec<Fact<'a, A>>, Invalid> {
        let mut facts = Vec::new();
        for index in 0..entry.event_count() {
            for part in self.parts(entry, index)? {
                facts.extend(entry.fact(index, part)?);
            }
        }
        Ok(facts)
    }
}
