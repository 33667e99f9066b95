//! One entity, as a transaction's closure sees it.

use std::cell::OnceCell;
use std::fmt;

use super::Rejected;
use super::parts::{Effects, UntypedParticipant};
use crate::domain::{
    Context, Decide, Effect, EntityKey, Evolve, Invalid, Metadata, Timestamp, emit_all,
    encode_event,
};
use crate::entity::command::stage;
use crate::entity::decision::DecisionContext;
use crate::entity::typed::{downcast, downcast_mut};

impl<A: Evolve> Effects for Effect<A> {
    #[expect(private_interfaces)]
    fn stage(&self, on: &mut DecisionContext) -> Result<(), Invalid> {
        stage(on, &self.events, &self.timers, self.closes)
    }
}

/// An entity inside a [transaction](crate::App::transact).
///
/// Nothing else changes it while the closure runs. All that it is sent goes into one commit.
pub struct Participant<'a, A: Evolve> {
    index: usize,
    id: &'a A::Id,
    before: &'a A,
    /// The state with this transaction's events. Most transactions never ask for it.
    after: OnceCell<A>,
    version: u64,
    is_closed: bool,
    now: Timestamp,
    metadata: &'a Metadata,
    effects: &'a mut Option<Box<dyn Effects>>,
}

impl<'a, A: Evolve> Participant<'a, A> {
    pub(super) fn new(
        index: usize,
        part: UntypedParticipant<'a>,
        now: Timestamp,
        metadata: &'a Metadata,
    ) -> Self {
        let UntypedParticipant { id, state, version, is_closed, effects } = part;
        let (id, before, after) = (downcast(id), downcast(state), OnceCell::new());
        Self { index, id, before, after, version, is_closed, now, metadata, effects }
    }

    /// Its id.
    pub fn id(&self) -> &A::Id {
        self.id
    }

    /// Its state, with the commands that this transaction has sent it so far.
    pub fn state(&self) -> &A {
        let Some(effects) = self.effects.as_deref() else { return self.before };
        self.after.get_or_init(|| {
            let mut state = self.before.clone();
            evolve(&mut state, &downcast::<Effect<A>>(effects).events);
            state
        })
    }

    /// How many events it has, with those of this transaction so far.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Whether it has been closed, before this transaction or by it.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Closes it from outside its rules, unless it is closed.
    pub fn close(&mut self) {
        if !self.is_closed {
            self.add(emit_all([]).close());
        }
    }

    /// Decides a command by the aggregate's own rules, and gives the reply.
    ///
    /// If the entity is closed, returning the error fails the transaction with
    /// [`Closed`](Invalid::Closed).
    pub fn send<C>(&mut self, command: C) -> Result<A::Reply, Rejected>
    where
        A: Decide<C>,
    {
        let Self { index, id, version, now, metadata, .. } = *self;
        if self.is_closed {
            return Err(Rejected::closed(index, EntityKey::of::<A>(id)));
        }
        match self.state().decide(&command, &Context { id, version, now, metadata }) {
            Ok(Effect { events, timers, closes, reply }) => {
                self.add(Effect { events, timers, closes, reply: () });
                Ok(reply)
            }
            Err(rejection) => Err(self.reject(rejection)),
        }
    }

    /// A rejection in this participant's name, for a rule that only the transaction knows.
    pub fn reject(&self, rejection: A::Rejection) -> Rejected {
        Rejected { index: self.index, rejection: Box::new(rejection) }
    }

    fn add(&mut self, mut effect: Effect<A>) {
        if effect.events.is_empty() && effect.timers.is_empty() && !effect.closes {
            return;
        }
        self.version += effect.events.len() as u64 + u64::from(effect.closes);
        self.is_closed = effect.closes;
        if let Some(state) = self.after.get_mut() {
            evolve(state, &effect.events);
        }
        let all = self.effects.get_or_insert_with(|| Box::new(emit_all::<A>([])));
        let all: &mut Effect<A> = downcast_mut(&mut **all);
        all.events.append(&mut effect.events);
        all.timers.append(&mut effect.timers);
        all.closes = effect.closes;
    }
}

/// Evolves by the events as a replay will read them. One that cannot be stored fails the
/// transaction later.
fn evolve<A: Evolve>(state: &mut A, events: &[A::Event]) {
    for event in events {
        state.evolve(encode_event(event).as_ref().map_or(event, |(_, read_back)| read_back));
    }
}

impl<A: Evolve> fmt::Debug for Participant<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Participant")
            .field("id", &self.id.to_string())
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}
