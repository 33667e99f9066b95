//! Events: what happened, as declared and as read back.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Aggregate, Codec, Metadata, Position, Timestamp, Upcaster};

/// The events of an aggregate: usually an enum, with `#[derive(Event)]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an event type",
    note = "add `#[derive(Clone, Serialize, Deserialize, Event)]`"
)]
pub trait Event: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// One kind for each variant, in the order of their declaration.
    const KINDS: &'static [EventKind];

    /// How new events are stored. Older ones are read with the codec that wrote them.
    const CODEC: Codec = Codec::MessagePack;

    /// The derive turns this off for a type without upcasters, which then compiles to less.
    #[doc(hidden)]
    const MAY_UPCAST: bool = true;

    /// This event's element of [`KINDS`](Self::KINDS).
    fn kind(&self) -> &'static EventKind;

    /// The steps that bring events of earlier revisions up to date.
    fn upcasters() -> Vec<Upcaster> {
        Vec::new()
    }
}

/// What is declared about one variant of an event type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventKind {
    /// The name under which it is stored.
    pub name: &'static str,
    /// The revision of its fields, from 1.
    pub revision: u16,
    /// Its fixed tags.
    pub tags: &'static [&'static str],
    /// Names under which it was stored before.
    pub former_names: &'static [&'static str],
}

impl EventKind {
    /// A kind at revision 1, without tags.
    pub const fn new(name: &'static str) -> Self {
        Self { name, revision: 1, tags: &[], former_names: &[] }
    }

    /// Sets the revision. Events stored under an earlier one need an [`Upcaster`].
    pub const fn revision(self, revision: u16) -> Self {
        Self { revision, ..self }
    }

    /// Sets the fixed tags. They also select events that were stored before the tag was added.
    pub const fn tags(self, tags: &'static [&'static str]) -> Self {
        Self { tags, ..self }
    }

    /// Sets the names under which this kind was stored before.
    pub const fn was(self, former_names: &'static [&'static str]) -> Self {
        Self { former_names, ..self }
    }

    pub(crate) fn is_called(&self, name: &str) -> bool {
        self.name == name || self.former_names.contains(&name)
    }
}

/// A stored event, with what is known about it.
#[non_exhaustive]
pub struct Fact<'a, A: Aggregate> {
    /// The entity to which it happened.
    pub id: &'a A::Id,
    /// What happened.
    pub event: &'a A::Event,
    /// The event's number in its entity, from 1.
    pub version: u64,
    /// Its place among the events into which an upcaster has [split](Upcaster::splitting) a stored
    /// one, from 0. They all have that one's version. For any other event it is 0.
    pub part: usize,
    /// Its commit's place in the journal.
    pub position: Position,
    /// When it happened: the time that its command was [given](crate::Sending::happened_at), or else
    /// when that was decided.
    pub time: Timestamp,
    /// Its command's metadata.
    pub metadata: &'a Metadata,
    /// The entity's states before and after it, for a projection that asks for them.
    pub(crate) states: Option<(&'a A, &'a A)>,
}

const NO_STATES: &str = "a fact has its entity's states only under `#[projection(states)]`";

impl<'a, A: Aggregate> Fact<'a, A> {
    /// The entity's state just before this event.
    ///
    /// # Panics
    ///
    /// Unless the fact was given to a projection with [`STATES`](crate::Projection::STATES).
    #[track_caller]
    pub fn before(&self) -> &'a A {
        let Some((before, _)) = self.states else { panic!("{NO_STATES}") };
        before
    }

    /// The entity's state just after this event.
    ///
    /// # Panics
    ///
    /// Unless the fact was given to a projection with [`STATES`](crate::Projection::STATES).
    #[track_caller]
    pub fn after(&self) -> &'a A {
        let Some((_, after)) = self.states else { panic!("{NO_STATES}") };
        after
    }
}

impl<A: Aggregate<Event: fmt::Debug>> fmt::Debug for Fact<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fact")
            .field("id", &self.id.to_string())
            .field("event", self.event)
            .field("version", &self.version)
            .field("part", &self.part)
            .field("position", &self.position)
            .field("time", &self.time)
            .field("metadata", self.metadata)
            .finish()
    }
}
