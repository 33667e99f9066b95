//! The typed side of a command, whether a caller's or a timer's, and of a read.

use std::any::Any;
use std::fmt;

use serde::de::DeserializeOwned;
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::body::Body;
use super::decision::DecisionContext;
use super::job::Response;
use super::typed::{EntityState, downcast, downcast_mut};
use crate::base::SendError;
use crate::domain::personal::scope;
use crate::domain::{
    Aggregate, Context, Decide, Decision, Effect, Encoded, Event, Evolve, Invalid, Metadata,
    Position, Revision, TimerEffect, ValueCodec, guarded,
};
use crate::journal::{Decoded, Entry};
use crate::store::{Head, Keyed, KeyedOutcome, TimerRecord};

/// The proof that a command was accepted and is durable.
#[non_exhaustive]
pub struct Receipt<A: Aggregate, Reply = ()> {
    /// What the aggregate replied.
    pub reply: Reply,
    /// The events that were stored.
    pub events: Vec<A::Event>,
    /// The entity's version after them.
    pub version: u64,
    /// A position that includes the command. Give it to a view's `after`, on any node.
    pub position: Position,
    /// Whether the command's key had been used before, so that this is the first use's receipt.
    pub repeated: bool,
}

impl<A: Aggregate, Reply: fmt::Debug> fmt::Debug for Receipt<A, Reply> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt")
            .field("reply", &self.reply)
            .field("events", &self.events.iter().map(|event| event.kind().name).collect::<Vec<_>>())
            .field("version", &self.version)
            .field("position", &self.position)
            .field("repeated", &self.repeated)
            .finish()
    }
}

/// `{"reply", "version", "position", "repeated"}`. The events stay on the server.
impl<A: Aggregate, Reply: Serialize> Serialize for Receipt<A, Reply> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut fields = to.serialize_struct("Receipt", 4)?;
        fields.serialize_field("reply", &self.reply)?;
        fields.serialize_field("version", &self.version)?;
        fields.serialize_field("position", &self.position)?;
        fields.serialize_field("repeated", &self.repeated)?;
        // Opening a receipt opens its events too.
        if scope::is_finding() {
            fields.serialize_field("events", &self.events)?;
        }
        fields.end()
    }
}

pub(super) type Sent<A, Reply> = Result<Receipt<A, Reply>, SendError<<A as Aggregate>::Rejection>>;
type ReplyOrRejection<A, Reply> = Result<Reply, <A as Aggregate>::Rejection>;

/// How a keyed command's outcome is stored and read again. No other command needs serde.
pub(super) struct OutcomeCodec<A: Aggregate, Reply> {
    encode: fn(&Decision<A, Reply>) -> EncodedOutcome,
    first_receipt: fn(&Entry) -> Sent<A, Reply>,
}

pub(super) type EncodedOutcome = Result<(KeyedOutcome, Encoded), Invalid>;

impl<A, Reply> OutcomeCodec<A, Reply>
where
    A: Aggregate<Rejection: Serialize + DeserializeOwned>,
    Reply: Serialize + DeserializeOwned,
{
    /// For a reply that has only its first revision.
    pub const NEW: Self = Self {
        encode: |decision| Self::encode(decision, &Self::REPLIES),
        first_receipt: |first| Self::first_receipt(first, &Self::REPLIES),
    };

    const REPLIES: ValueCodec<Reply> = ValueCodec::new(A::CODEC, Revision::FIRST);
    const REJECTIONS: ValueCodec<A::Rejection> = ValueCodec::new(A::CODEC, A::REJECTION_REVISION);

    /// For the outcomes of the command `C`.
    pub const fn of<C>() -> Self
    where
        A: Decide<C>,
    {
        match A::REPLY_REVISION.number() {
            1 => Self::NEW,
            _ => Self {
                encode: |decision| {
                    Self::encode(decision, &const { ValueCodec::new(A::CODEC, A::REPLY_REVISION) })
                },
                first_receipt: |first| {
                    Self::first_receipt(
                        first,
                        &const { ValueCodec::new(A::CODEC, A::REPLY_REVISION) },
                    )
                },
            },
        }
    }

    fn encode(decision: &Decision<A, Reply>, replies: &ValueCodec<Reply>) -> EncodedOutcome {
        guarded("encoding", || match decision {
            Ok(effect) => Ok((KeyedOutcome::Replied, replies.encode(&effect.reply)?)),
            Err(rejection) => Ok((KeyedOutcome::Rejected, Self::REJECTIONS.encode(rejection)?)),
        })?
    }

    fn first_receipt(first: &Entry, replies: &ValueCodec<Reply>) -> Sent<A, Reply> {
        let keyed = first.stored.commit.keyed.as_deref();
        let Keyed { outcome, codec, value, .. } = keyed.expect("it was found by its key");
        let read: Result<Option<ReplyOrRejection<A, Reply>>, _> =
            guarded("decoding", || match outcome {
                KeyedOutcome::Replied => Ok(replies.decode(*codec, value)?.map(Ok)),
                KeyedOutcome::Rejected => Ok(Self::REJECTIONS.decode(*codec, value)?.map(Err)),
            })?;
        let reply = match read {
            Ok(Some(outcome)) => outcome.map_err(SendError::Rejected)?,
            other => return Err(unreadable_outcome(*outcome, other.err()).into()),
        };
        let events = first.events::<A>()?;
        let events = guarded("clone", || events.to_vec())?;
        let (version, position) = (first.stored.version, first.position());
        Ok(Receipt { reply, events, version, position, repeated: true })
    }
}

/// Without a `reason`, an upcaster has dropped it.
fn unreadable_outcome(outcome: KeyedOutcome, reason: Option<String>) -> Invalid {
    let reason = reason.unwrap_or_else(|| "an upcaster drops it".to_owned());
    match outcome {
        KeyedOutcome::Replied => Invalid::malformed(
            "the command's key",
            format_args!(
                "it was first used for another command, or else this one has been accepted and its \
                 reply's type has changed, and needs a `REPLY_REVISION` with an upcaster: {reason}"
            ),
        ),
        KeyedOutcome::Rejected => {
            let hint =
                "if its type has changed, declare `rejection_revision` and `rejection_upcasters`";
            Invalid::Undecodable { what: "a stored rejection", reason: format!("{reason}; {hint}") }
        }
    }
}

pub(super) struct CommandBody<A: Decide<C>, C> {
    /// It is dropped when the entity is done with it, however long the caller leaves the answer.
    command: Option<C>,
    result: CommandResult<A, A::Reply>,
}

/// The part of a command that its caller reads, which is the same for all with one type of reply.
struct CommandResult<A: Aggregate, Reply: 'static> {
    codec: Option<&'static OutcomeCodec<A, Reply>>,
    decision: Option<Decision<A, Reply>>,
}

impl<A: Decide<C>, C> CommandBody<A, C> {
    pub fn new(command: C, codec: Option<&'static OutcomeCodec<A, A::Reply>>) -> Self {
        Self { command: Some(command), result: CommandResult { codec, decision: None } }
    }
}

impl<A: Decide<C>, C: Send + 'static> Body for CommandBody<A, C> {
    fn command(&self) -> Option<&dyn Any> {
        Some(self.command.as_ref()?)
    }

    fn decide(&mut self, on: &mut DecisionContext) -> Result<(), Invalid> {
        let Some(command) = &self.command else { return Ok(()) };
        on.life.check_open(on.entity)?;
        self.result.keep(decide(on, command)?, on)
    }

    fn finish(&mut self, _: &dyn EntityState) {
        self.command = None;
    }

    fn outcome(&mut self) -> &mut dyn Any {
        &mut self.result.decision
    }
}

impl<A: Evolve, Reply> CommandResult<A, Reply> {
    fn keep(
        &mut self,
        decision: Decision<A, Reply>,
        on: &mut DecisionContext,
    ) -> Result<(), Invalid> {
        if let Some(codec) = self.codec {
            let (outcome, value) = (codec.encode)(&decision)?;
            on.store_outcome(outcome, value);
        }
        match self.decision.insert(decision) {
            Ok(effect) => {
                stage(on, &effect.events, &effect.timers, effect.closes)?;
                // The receipt shows them as replay will, without what serde skips or rounds.
                let stored = on.decoded.as_ref().and_then(Decoded::events::<A>).unwrap_or_default();
                guarded("clone", || effect.events.clone_from_slice(stored))
            }
            Err(_) => stage::<A>(on, &[], &[], false),
        }
    }
}

fn decide<A: Decide<C>, C>(
    on: &DecisionContext,
    command: &C,
) -> Result<Decision<A, A::Reply>, Invalid> {
    let metadata = on.draft.metadata.as_deref().unwrap_or(Metadata::NONE);
    let context =
        Context { id: downcast(on.durable.id()), version: on.version, now: on.now, metadata };
    guarded("decide", || downcast::<A>(on.state).decide(command, &context))
}

/// Completes the draft with a decision's events and timers, and evolves the tentative state.
pub(super) fn stage<A: Evolve>(
    on: &mut DecisionContext,
    events: &[A::Event],
    timers: &[TimerEffect<A>],
    closes: bool,
) -> Result<(), Invalid> {
    let events = on.draft.encode(events, timers)?;
    scope::check_sealed()?;
    if closes {
        on.close()?;
    }
    if !on.draft.is_empty() {
        on.check_timers()?;
        on.has_evolved = true;
        for (index, event) in events.iter().enumerate() {
            if index == 0 {
                on.copy_state();
            }
            on.draft.evolve::<A>(downcast_mut(on.state), index, event)?;
            on.copy_state();
        }
        on.decoded = Some(Decoded::of::<A>(downcast(on.durable.id()), events));
    }
    Ok(())
}

/// What the sender of a command makes of its entity's response.
pub(super) fn receipt<A: Aggregate, Reply: 'static>(
    response: Response,
    codec: Option<&OutcomeCodec<A, Reply>>,
) -> Sent<A, Reply> {
    match response {
        Response::Decided(mut request, Head { version, position }) => {
            let decision: &mut Option<Decision<A, Reply>> = downcast_mut(request.body.outcome());
            match decision.take().expect("a command is answered once it is decided") {
                Ok(Effect { reply, events, .. }) => {
                    Ok(Receipt { reply, events, version, position, repeated: false })
                }
                Err(rejection) => Err(SendError::Rejected(rejection)),
            }
        }
        Response::Repeated(first, _) => {
            (codec.expect("only a keyed command is repeated").first_receipt)(&first)
        }
    }
}

/// Decides a timer's command. If that is rejected or dropped, the timer is only removed.
pub(super) fn fire<A: Decide<<A as Aggregate>::Timer>>(
    on: &mut DecisionContext,
    timer: &TimerRecord,
) -> Result<(), Invalid> {
    let Some(command) = timer.command::<A>()? else { return stage::<A>(on, &[], &[], false) };
    match decide::<A, _>(on, &command)? {
        Ok(effect) => stage(on, &effect.events, &effect.timers, effect.closes),
        Err(_) => stage::<A>(on, &[], &[], false),
    }
}

/// A read. Its outcome is what `look` gave.
pub(super) struct ReadBody<F, T> {
    pub look: Option<F>,
    pub value: Option<Result<T, Invalid>>,
}

impl<F: FnOnce(&dyn EntityState) -> T + Send, T: Send + 'static> Body for ReadBody<F, T> {
    fn decide(&mut self, on: &mut DecisionContext) -> Result<(), Invalid> {
        on.life.check_readable(on.entity)
    }

    fn finish(&mut self, state: &dyn EntityState) {
        if let Some(look) = self.look.take() {
            self.value = Some(guarded("read", || look(state)));
        }
    }

    fn outcome(&mut self) -> &mut dyn Any {
        &mut self.value
    }
}
