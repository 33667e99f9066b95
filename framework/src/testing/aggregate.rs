//! Given, when, then, for an aggregate.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug};
use std::sync::Arc;

use super::transaction::UntypedScenario;
use crate::domain::personal::scope;
use crate::domain::{
    AggregateOutline, CommitId, Context, Decide, Decision, Effect, EntityKey, Event, Evolve,
    IntoKey, Invalid, Metadata, Position, Timestamp, emit_all, encode_state,
};
use crate::entity::Draft;
use crate::journal::Entry;
use crate::store::{Stored, TimerRecord};

/// Starts a test of an aggregate: `Account::given([…]).when(Withdraw(30)).then([…]).replies(20)`.
pub trait Given: Evolve {
    /// An entity to which these events have happened.
    #[track_caller]
    fn given(events: impl IntoIterator<Item = Self::Event>) -> Scenario<Self> {
        Scenario::new(None).and(events)
    }

    /// The entity with this id, to which these events have happened.
    #[track_caller]
    fn given_for(
        id: impl IntoKey<Self::Id>,
        events: impl IntoIterator<Item = Self::Event>,
    ) -> Scenario<Self> {
        Scenario::new(Some(id.into_key())).and(events)
    }
}

impl<A: Evolve> Given for A {}

/// An entity with a past. Its methods panic where an app would fail.
#[must_use = "a scenario checks nothing until `when` and `then`"]
pub struct Scenario<A: Evolve> {
    id: Option<A::Id>,
    state: A,
    version: u64,
    now: Timestamp,
    metadata: Metadata,
    timers: BTreeMap<String, TimerRecord>,
    pub(super) commits: Vec<Arc<Entry>>,
}

impl<A: Evolve + Debug> Debug for Scenario<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scenario")
            .field("state", &self.state)
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}

#[track_caller]
pub(super) fn or_panic<T>(result: Result<T, impl std::fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

impl<A: Evolve> Scenario<A> {
    fn new(id: Option<A::Id>) -> Self {
        let (state, metadata, timers, commits) = Default::default();
        let id = id.or_else(|| "1".parse().ok());
        Self { id, state, version: 0, now: Timestamp::EPOCH, metadata, timers, commits }
    }

    /// Adds more events to the past.
    #[track_caller]
    pub fn and(mut self, events: impl IntoIterator<Item = A::Event>) -> Self {
        for event in events {
            self.store(&emit_all([event]));
        }
        self
    }

    /// Adds to the past an event as an earlier release stored it, to be read through the upcasters.
    /// `Old` is that release's event type, or one with the variants that the test needs.
    #[track_caller]
    pub fn and_stored<Old: Event>(mut self, event: Old) -> Self {
        let (mut draft, _sealing) = (Draft::default(), scope::testing());
        or_panic(draft.encode_event(&event));
        // Its tags are computed as they would be for a commit of another revision.
        let unread = Entry::read(self.stored(draft.clone()));
        for event in or_panic(unread.events::<A>()) {
            or_panic(draft.evolve(&mut self.state, 0, event));
        }
        self.append(draft);
        self
    }

    /// Sets the time for what follows. At first it is the start of 1970.
    pub fn at(self, now: Timestamp) -> Self {
        Self { now, ..self }
    }

    /// Adds an entry to the metadata of what follows.
    pub fn metadata(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.entries.insert(name.into(), value.into());
        self
    }

    /// Decides a command, on the state as it would come back from a snapshot, if it has any.
    #[track_caller]
    pub fn when<C>(mut self, command: C) -> Then<A, A::Reply>
    where
        A: Decide<C>,
    {
        assert!(!self.is_closed(), "the entity is closed, and takes no more commands");
        self.restore();
        let _sealing = scope::testing();
        let (id, metadata) = (self.id(), &self.metadata);
        let context = Context { id, version: self.version, now: self.now, metadata };
        let decision = self.state.decide(&command, &context);
        self.decided(decision)
    }

    fn is_closed(&self) -> bool {
        self.commits.iter().any(|entry| entry.stored.commit.closes())
    }

    /// Replaces the state by what a snapshot of it would give.
    #[track_caller]
    fn restore(&mut self) {
        if !A::SNAPSHOTS.is_never() && AggregateOutline::of::<A>().skipped().is_none() {
            let stored = encode_state(&self.state);
            let stored =
                or_panic(stored.map_err(|reason| Invalid::unstorable("the state", reason)));
            self.state = or_panic(A::CODEC.decode(&stored));
        }
    }

    #[track_caller]
    fn id(&self) -> &A::Id {
        let Some(id) = &self.id else { panic!("\"1\" is no id of {}: use `given_for`", A::NAME) };
        id
    }

    /// What a transaction is decided on.
    #[track_caller]
    pub(super) fn past(&mut self) -> UntypedScenario<'_> {
        self.restore();
        let Self { state, version, now, metadata, .. } = &*self;
        UntypedScenario {
            id: self.id(),
            state,
            version: *version,
            is_closed: self.is_closed(),
            now: *now,
            metadata,
        }
    }

    #[track_caller]
    pub(super) fn decided<Reply>(mut self, decision: Decision<A, Reply>) -> Then<A, Reply> {
        let outcome = match decision {
            Ok(effect) => Ok((self.store(&effect), effect.reply)),
            Err(rejection) => Err(rejection),
        };
        Then { scenario: self, outcome }
    }

    #[track_caller]
    fn store<Reply>(&mut self, effect: &Effect<A, Reply>) -> Arc<Entry> {
        let (mut draft, _sealing) = (Draft::default(), scope::testing());
        let events = or_panic(draft.encode(&effect.events, &effect.timers));
        for (index, event) in events.iter().enumerate() {
            or_panic(draft.evolve(&mut self.state, index, event));
        }
        if effect.closes {
            or_panic(draft.close(self.timers.keys().cloned().collect()));
        }
        self.append(draft)
    }

    /// The commit that would come next.
    #[track_caller]
    fn stored(&self, mut draft: Draft) -> Stored {
        draft.metadata = Some(Box::new(self.metadata.clone()));
        let serial = self.commits.len() as u64 + 1;
        let commit =
            or_panic(draft.commit(CommitId { node: 0, serial }, self.now, A::TAGS_REVISION));
        let entity =
            self.id.as_ref().map_or_else(|| EntityKey::new(A::NAME, "1"), EntityKey::of::<A>);
        Stored::new(entity, Position::new(serial), self.version + commit.event_count(), commit)
    }

    #[track_caller]
    fn append(&mut self, draft: Draft) -> Arc<Entry> {
        let entry = Entry::read(self.stored(draft));
        for change in &entry.stored.commit.timers {
            match &change.set {
                Some(timer) => self.timers.insert(change.key.clone(), timer.clone()),
                None => self.timers.remove(&change.key),
            };
        }
        self.version = entry.stored.version;
        self.commits.push(entry.clone());
        entry
    }
}

/// A decided command. Each method is an assertion, and panics if it does not hold.
pub struct Then<A: Evolve, Reply> {
    scenario: Scenario<A>,
    outcome: Result<(Arc<Entry>, Reply), A::Rejection>,
}

impl<A: Evolve + Debug, Reply: Debug> Debug for Then<A, Reply> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = self.outcome.as_ref().map(|(_, reply)| reply);
        f.debug_struct("Then").field("scenario", &self.scenario).field("outcome", &outcome).finish()
    }
}

impl<A: Evolve, Reply> Then<A, Reply> {
    #[track_caller]
    fn accepted(&self) -> &(Arc<Entry>, Reply) {
        or_panic(self.outcome.as_ref().map_err(|why| format!("the command was rejected: {why:?}")))
    }

    /// It was accepted, and exactly these events are read back from its commit.
    #[track_caller]
    pub fn then(self, events: impl IntoIterator<Item = A::Event>) -> Self
    where
        A::Event: PartialEq + Debug,
    {
        let stored = or_panic(self.accepted().0.events::<A>());
        assert_eq!(stored, Vec::from_iter(events), "the events are not the expected ones");
        self
    }

    /// It was accepted with this reply.
    #[track_caller]
    pub fn replies(self, reply: Reply) -> Self
    where
        Reply: PartialEq + Debug,
    {
        assert_eq!(self.accepted().1, reply, "the reply is not the expected one");
        self
    }

    /// It was rejected for this reason.
    #[track_caller]
    pub fn rejects(self, rejection: A::Rejection) -> Self
    where
        A::Rejection: PartialEq,
    {
        assert_eq!(
            self.outcome.as_ref().err(),
            Some(&rejection),
            "the rejection is not the expected one"
        );
        self
    }

    /// It was accepted, and [closes](Effect::close) the entity.
    #[track_caller]
    pub fn closes(self) -> Self {
        assert!(self.accepted().0.stored.commit.closes(), "the command does not close the entity");
        self
    }

    /// After it, the entity still takes commands.
    #[track_caller]
    pub fn stays_open(self) -> Self {
        assert!(!self.scenario.is_closed(), "the entity is closed");
        self
    }

    /// Its events have exactly these tags between them, fixed or computed.
    #[track_caller]
    pub fn tagged<'a>(self, tags: impl IntoIterator<Item = &'a str>) -> Self {
        let events = &self.accepted().0.stored.commit.events;
        let stored: BTreeSet<&str> =
            events.iter().flat_map(|event| &event.tags).map(|tag| &**tag).collect();
        assert_eq!(stored, tags.into_iter().collect(), "the tags are not the expected ones");
        self
    }

    /// After it, exactly these timers are pending: each with its key, due time and command.
    #[track_caller]
    pub fn timers<'a>(
        self,
        timers: impl IntoIterator<Item = (&'a str, Timestamp, A::Timer)>,
    ) -> Self
    where
        A::Timer: PartialEq + Debug,
    {
        let read = |timer: &TimerRecord| (timer.due, or_panic(timer.command::<A>()));
        let pending: BTreeMap<_, _> =
            self.scenario.timers.iter().map(|(key, timer)| (&**key, read(timer))).collect();
        let expected: BTreeMap<&str, _> =
            timers.into_iter().map(|(key, due, timer)| (key, (due, Some(timer)))).collect();
        assert_eq!(pending, expected, "the timers are not the expected ones");
        self
    }

    /// The state after it.
    pub fn state(&self) -> &A {
        &self.scenario.state
    }

    /// Goes on to another command, with this one in the past.
    pub fn next(self) -> Scenario<A> {
        self.scenario
    }
}
