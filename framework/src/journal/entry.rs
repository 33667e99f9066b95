//! A stored commit, shared between its readers and decoded at most once.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::States;
use crate::domain::{
    Aggregate, Fact, Invalid, Payload, Position, Projection, Unreadable, decode_event, guarded,
};
use crate::store::{EventRecord, Stored};

pub(crate) struct Entry {
    pub stored: Stored,
    /// Whether this node's writer pushed it onto the tail.
    pub own: bool,
    /// The size of its commit, with its states.
    pub size: usize,
    pub(super) states: Option<Box<States>>,
    decoded: OnceLock<AnyEvents>,
    /// Each event's computed tags by today's rule, if it was stored under another.
    pub(super) fresh_tags: OnceLock<Box<[Vec<String>]>>,
}

/// Which of a commit's decoded events a stored one stands for, or why it is unreadable.
type EventRange = Result<Range<usize>, String>;

/// A commit's entity id and events, in the types of its aggregate.
pub(crate) struct Decoded {
    typed: AnyEvents,
    /// The entity's states around the events, if a view wants them.
    pub states: Option<Box<States>>,
}

/// A commit's [`TypedEvents`].
type AnyEvents = Box<dyn Any + Send + Sync>;

struct TypedEvents<A: Aggregate> {
    id: Option<A::Id>,
    events: SmallVec<[A::Event; 1]>,
    /// One for each stored event, or none at all if each stands for one event.
    spans: Box<[EventRange]>,
}

/// The entity's id, all of a commit's events, and those that one stored event stands for.
type EventsOf<'a, A> = (&'a <A as Aggregate>::Id, &'a [<A as Aggregate>::Event], Range<usize>);

/// Decodes a payload behind so many events, and says how many there are then.
type DecodePayload<'a> = dyn FnMut(&Payload, usize) -> Result<usize, String> + 'a;

impl Decoded {
    /// From events that are known to be what their commit decodes to.
    pub fn of<A: Aggregate>(id: &A::Id, events: SmallVec<[A::Event; 1]>) -> Self {
        let id = guarded("clone", || id.clone()).ok();
        let typed = TypedEvents::<A> { id, events, spans: Box::default() };
        Self { typed: Box::new(typed), states: None }
    }

    /// The events that it was made of.
    pub fn events<A: Aggregate>(&self) -> Option<&[A::Event]> {
        Some(&self.typed.downcast_ref::<TypedEvents<A>>()?.events)
    }
}

fn payload(record: &EventRecord) -> Result<Payload<'_>, String> {
    if record.flags != 0 {
        return Err("it was written by a newer release".to_owned());
    }
    let (name, bytes) = (&record.name, record.payload.as_slice().into());
    Ok(Payload { name, revision: record.revision, codec: record.codec, bytes })
}

impl Entry {
    fn new(stored: Stored, states: Option<Box<States>>) -> Self {
        let size = stored.commit.size() + states.as_ref().map_or(0, |states| states.size);
        let (decoded, fresh_tags) = Default::default();
        Self { stored, own: false, size, states, decoded, fresh_tags }
    }

    /// An entry for a commit that this node has just written.
    pub fn written(stored: Stored, Decoded { typed, states }: Decoded) -> Arc<Self> {
        Arc::new(Self { own: true, decoded: typed.into(), ..Self::new(stored, states) })
    }

    /// An entry for a commit that was read from the store.
    pub fn read(stored: Stored) -> Arc<Self> {
        Arc::new(Self::new(stored, None))
    }

    /// A copy that has states. The original's size may have been counted, so it cannot grow.
    pub(super) fn with_states(&self, states: States) -> Arc<Self> {
        let copy = Self::new(self.stored.clone(), Some(Box::new(states)));
        Arc::new(Self { own: self.own, fresh_tags: self.fresh_tags.clone(), ..copy })
    }

    /// The size of its commit alone.
    pub fn commit_size(&self) -> usize {
        self.size - self.states.as_ref().map_or(0, |states| states.size)
    }

    pub fn position(&self) -> Position {
        self.stored.position
    }

    pub fn aggregate(&self) -> &str {
        self.stored.entity.aggregate()
    }

    /// Whether both are commits of one transaction, so that no checkpoint may fall between them.
    pub fn is_joined_to(&self, other: &Self) -> bool {
        self.stored.commit.id.is_joined_to(other.stored.commit.id)
    }

    pub fn event_count(&self) -> usize {
        self.stored.commit.events.len()
    }

    /// Whether its event with this index is Evenfold's own, and so stands for none of the aggregate's.
    pub fn is_marker(&self, index: usize) -> bool {
        self.stored.commit.events[index].is_marker()
    }

    /// The id of its entity. It must have an event.
    pub fn id<A: Aggregate>(&self) -> Result<&A::Id, Invalid> {
        Ok(self.decoded::<A>(0)?.0)
    }

    /// What its event with this index stands for: itself, or as many parts as upcasters make of it.
    pub fn parts<A: Aggregate>(&self, index: usize) -> Result<&[A::Event], Invalid> {
        let (_, events, span) = self.decoded::<A>(index)?;
        Ok(&events[span])
    }

    /// A part of its event with this index, or `None` if upcasters make no such part.
    pub fn fact<A: Aggregate>(
        &self,
        index: usize,
        part: usize,
    ) -> Result<Option<Fact<'_, A>>, Invalid> {
        let Stored { position, commit, .. } = &self.stored;
        let (id, events, span) = self.decoded::<A>(index)?;
        let Some(event) = events[span].get(part) else { return Ok(None) };
        Ok(Some(Fact {
            id,
            event,
            version: self.stored.version_of(index),
            part,
            position: *position,
            time: commit.happened_at(),
            metadata: commit.metadata(),
            states: None,
        }))
    }

    /// That part as `P` gets it. Only a projection that asks for states has them, so that none
    /// depends on what others ask for.
    pub fn fact_for<P: Projection, A: Aggregate>(
        &self,
        index: usize,
        part: usize,
    ) -> Result<Option<Fact<'_, A>>, Invalid> {
        let mut fact = self.fact(index, part)?;
        if P::STATES
            && let Some(fact) = &mut fact
        {
            let ordinal = self.decoded::<A>(index)?.2.start + part;
            let states = self.states.as_ref().and_then(|states| states.around(ordinal));
            let missing = || self.unreadable(index, "its entity has not been replayed");
            fact.states = Some(states.ok_or_else(missing)?);
        }
        Ok(fact)
    }

    /// Its events as today's program reads them.
    pub fn events<A: Aggregate>(&self) -> Result<&[A::Event], Invalid> {
        let mut all = &[][..];
        for index in 0..self.event_count() {
            (_, all, _) = self.decoded::<A>(index)?;
        }
        Ok(all)
    }

    fn decoded<A: Aggregate>(&self, index: usize) -> Result<EventsOf<'_, A>, Invalid> {
        let decoded = self.decoded.get_or_init(|| Box::new(self.decode::<A>()));
        match decoded.downcast_ref::<TypedEvents<A>>() {
            Some(TypedEvents { id: Some(id), events, .. }) if self.is_marker(index) => {
                Ok((id, events, events.len()..events.len()))
            }
            Some(TypedEvents { id: Some(id), events, spans }) => {
                Ok((id, events, self.span(spans, index)?))
            }
            Some(_) => Err(self.unreadable(index, "the entity's id does not parse")),
            None => {
                Err(self.unreadable(index, "two of the program's aggregates have the same name"))
            }
        }
    }

    fn span(&self, spans: &[EventRange], index: usize) -> Result<Range<usize>, Invalid> {
        let span = spans.get(index).cloned().unwrap_or(Ok(index..index + 1));
        span.map_err(|reason| self.unreadable(index, &reason))
    }

    fn decode<A: Aggregate>(&self) -> TypedEvents<A> {
        let mut events = SmallVec::with_capacity(self.event_count());
        let spans = self.decode_each(&mut |payload, start| {
            // An event that failed may have left some of its parts.
            events.truncate(start);
            decode_event(payload, &mut events)?;
            Ok(events.len())
        });
        let id = guarded("parsing", || self.stored.entity.id().parse().ok());
        TypedEvents { id: id.ok().flatten(), events, spans }
    }

    fn decode_each(&self, decode: &mut DecodePayload) -> Box<[EventRange]> {
        let (mut spans, mut start) = (Vec::new(), 0);
        for (index, record) in self.stored.commit.events.iter().enumerate() {
            let end = payload(record).and_then(|payload| {
                guarded("decoding", || decode(&payload, start))
                    .map_err(|panic| panic.to_string())?
            });
            let span = end.map(|end| std::mem::replace(&mut start, end)..end);
            if !spans.is_empty() || span != Ok(index..index + 1) {
                spans.extend((spans.len()..index).map(|earlier| Ok(earlier..earlier + 1)));
                spans.push(span);
            }
        }
        spans.into()
    }

    fn unreadable(&self, index: usize, reason: &str) -> Invalid {
        let record = &self.stored.commit.events[index];
        Invalid::Unreadable(Box::new(Unreadable {
            entity: self.stored.entity.clone(),
            version: self.stored.version_of(index),
            name: record.name.to_string(),
            revision: record.revision,
            reason: reason.to_owned(),
        }))
    }
}
