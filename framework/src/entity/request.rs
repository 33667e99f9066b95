//! What an entity is asked to do, whatever the types of its command and its answer.

use std::any::Any;
use std::collections::VecDeque;

use tracing::Span;

use super::call::Address;
use super::durable::Durable;
use super::kernel::Draft;
use super::keys::CommandKey;
use super::life::Life;
use super::sealing::RequestKeys;
use super::transaction::{Named, Parts};
use super::typed::State;
use crate::base::{Error, Obstacle, Propagated, SendError};
use crate::domain::{Encoded, EntityKey, Invalid, Metadata, Timestamp, guarded, limits};
use crate::journal::{Decoded, SharedState, States};
use crate::store::{Keyed, KeyedOutcome, StoreError, TimerChange};

/// It travels to the entity in a box, and comes back in the same box with its outcome.
pub(super) struct Request<B: ?Sized = dyn Body> {
    pub options: Options,
    pub span: Span,
    pub body: B,
}

/// What the sender of a command has said about it.
#[derive(Default)]
pub(super) struct Options {
    pub key: Option<Box<CommandKey>>,
    pub expected_version: Option<u64>,
    /// The hash of the key of a command that must have come before it.
    pub follows: Option<u64>,
    pub metadata: Option<Box<Metadata>>,
    /// Why what was asked for cannot be done.
    pub refusal: Option<Box<Invalid>>,
    pub keys: Option<Box<RequestKeys>>,
    /// Whether Evenfold itself sends it, so that it is not the application's to authorize.
    pub is_internal: bool,
    /// It is there if the request is a transaction.
    pub participants: Option<Box<Named>>,
}

/// The part of a request that knows the application's types.
pub(super) trait Body: Send {
    /// Whether it must wait until no change to a timer is on its way.
    fn reads_timers(&self) -> bool {
        false
    }

    /// The application's command, if it is one.
    fn command(&self) -> Option<&dyn Any> {
        None
    }

    /// Runs a transaction's closure, keeps the outcome, and says whether it was accepted.
    fn transact(&mut self, _parts: Parts) -> Result<bool, Invalid> {
        unreachable!("only a transaction has participants")
    }

    /// Decides, and keeps the outcome until it may be told. It is called again after a conflict.
    fn decide(&mut self, on: &mut DecisionContext) -> Result<(), Invalid>;

    /// Hears that its outcome, and all that it was decided on, is durable.
    fn finish(&mut self, state: &dyn State);

    /// Where its caller finds the outcome.
    fn outcome(&mut self) -> &mut dyn Any;
}

/// What a request is decided on, and what its decision is about to store.
pub(super) struct DecisionContext<'a> {
    pub entity: &'a EntityKey,
    pub durable: &'a Durable,
    /// The tentative state: the durable one, with the commits that are on their way.
    pub state: &'a mut dyn State,
    pub version: u64,
    pub life: Life,
    /// The changes to timers among those commits.
    pub unsettled_timers: usize,
    pub unsettled_timer_keys: &'a VecDeque<String>,
    pub now: Timestamp,
    pub key: Option<&'a CommandKey>,
    pub draft: Draft,
    /// Whether `state` may have changed, so that it must be discarded after an error.
    pub has_evolved: bool,
    /// The draft's events, once it is complete. It stays `None` if there is nothing to store.
    pub decoded: Option<Decoded>,
    /// The states around the draft's events so far. `None` if they are not kept.
    pub states: Option<Box<States>>,
}

impl<B> Request<B> {
    /// A request that is not a command.
    pub fn plain(body: B) -> Box<Self> {
        Box::new(Self { options: Options::default(), span: Span::none(), body })
    }
}

impl Options {
    /// A transaction's entities.
    pub fn participants(&self) -> &[Address] {
        self.participants.as_ref().map_or(&[], |named| &named.addresses)
    }

    pub fn metadata_mut(&mut self) -> &mut Metadata {
        self.metadata.get_or_insert_default()
    }

    /// Entries may come straight from a request's headers, and those must not backdate a command.
    pub fn add_metadata(&mut self, name: String, value: String) {
        if name == Metadata::HAPPENED_AT {
            let reason = format_args!("the name {name} is reserved; use `happened_at`");
            self.refusal = Some(Box::new(Invalid::malformed("the metadata", reason)));
        }
        self.metadata_mut().entries.insert(name, value);
    }

    pub fn set_happened_at(&mut self, time: Timestamp) {
        self.metadata_mut().entries.insert(Metadata::HAPPENED_AT.to_owned(), time.to_string());
    }

    pub fn happened_at(&self) -> Option<Timestamp> {
        self.metadata.as_ref()?.happened_at()
    }

    pub fn check(&self) -> Result<(), Invalid> {
        if let Some(refusal) = &self.refusal {
            return Err((**refusal).clone());
        }
        if let Some(metadata) = &self.metadata {
            limits::check("the metadata", metadata.size(), limits::METADATA)?;
        }
        let Some(key) = &self.key else { return Ok(()) };
        limits::check_text("a command's key", &key.text, limits::COMMAND_KEY)
    }
}

impl DecisionContext<'_> {
    /// Adds a keyed command's encoded reply or rejection to the draft.
    pub fn store_outcome(&mut self, outcome: KeyedOutcome, value: Encoded) {
        let Encoded { codec, bytes: value } = value;
        self.draft.keyed = self.key.map(|key| {
            Box::new(Keyed { key: key.text.clone(), origin: key.origin(), outcome, codec, value })
        });
    }

    /// Adds the tentative state to `states`. If that fails or they grow too large, they are left to
    /// the view's shards: a view never fails a command.
    pub fn copy_state(&mut self) {
        let Some(states) = &mut self.states else { return };
        match guarded("clone", || (self.state.clone_boxed(), self.state.memory())) {
            Ok((copy, size)) if states.size + size <= States::MOST_ON_TAIL => {
                states.push(SharedState::new(copy, size));
            }
            _ => self.states = None,
        }
    }

    /// Refuses a draft that would give the entity too many timers.
    pub fn check_timers(&self) -> Result<(), Invalid> {
        let pending = &self.durable.system.timers;
        let is_new =
            |change: &&TimerChange| change.set.is_some() && !pending.contains_key(&change.key);
        match self.draft.timers.iter().filter(is_new).count() {
            0 => Ok(()),
            new => {
                let count = pending.len() + self.unsettled_timers + new;
                limits::check("the count of timers", count, limits::TIMERS_PER_ENTITY)
            }
        }
    }
}

/// A timer that fires. Its outcome is whether it was still pending and due.
pub(super) struct FireTimer {
    pub key: String,
    pub propagated: Propagated,
    pub has_fired: bool,
}

/// The entity, not the scheduler, knows whether a timer is pending, so none fires twice.
impl Body for FireTimer {
    fn reads_timers(&self) -> bool {
        true
    }

    fn decide(&mut self, on: &mut DecisionContext) -> Result<(), Invalid> {
        let Durable { aggregate, system, .. } = on.durable;
        let timer = system.timers.get(&self.key).filter(|timer| timer.record.due <= on.now);
        // A view that has missed the commit which closed the entity still has its timers.
        self.has_fired = timer.is_some() || on.life != Life::Open;
        let Some(timer) = timer else { return Ok(()) };
        // First, so that the decision can set the same key again.
        on.draft.timers.push(TimerChange { key: self.key.clone(), set: None });
        let entries = timer.entries.iter().flatten().map(|(name, value)| (name, value));
        let entries = self.propagated.among(entries);
        let metadata = Metadata::caused_by(timer.set_by, timer.correlation.as_deref(), entries);
        on.draft.metadata = Some(Box::new(metadata));
        (aggregate.fire)(on, &timer.record)
    }

    fn finish(&mut self, _: &dyn State) {}

    fn outcome(&mut self) -> &mut dyn Any {
        &mut self.has_fired
    }
}

/// The ways to fail that every request has in common.
#[derive(Debug, Clone)]
pub(super) enum RequestError {
    NotApplied(Obstacle),
    InDoubt(Obstacle),
    Invalid(Invalid),
}

impl From<Invalid> for RequestError {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid)
    }
}

impl From<Obstacle> for RequestError {
    fn from(obstacle: Obstacle) -> Self {
        Self::NotApplied(obstacle)
    }
}

impl From<StoreError> for RequestError {
    fn from(error: StoreError) -> Self {
        Self::NotApplied(error.into())
    }
}

impl<R> From<RequestError> for SendError<R> {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::NotApplied(obstacle) => Self::NotApplied(obstacle),
            RequestError::InDoubt(obstacle) => Self::InDoubt(obstacle),
            RequestError::Invalid(invalid) => Self::Invalid(invalid),
        }
    }
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::NotApplied(obstacle) | RequestError::InDoubt(obstacle) => obstacle.into(),
            RequestError::Invalid(invalid) => invalid.into(),
        }
    }
}
