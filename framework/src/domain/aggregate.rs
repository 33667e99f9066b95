//! Aggregates: the types whose instances are entities.

use std::fmt::{self, Debug, Display};
use std::str::FromStr;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Codec, Event, Revision, round_trip};

/// The state of a kind of entity, such as an account. Its default value is that of a new entity.
///
/// [Derive](macro@crate::Aggregate) it, and write its rules as [`Evolve`] and
/// [`Decide`](crate::Decide).
///
/// ```no_run
/// use evenfold::{Aggregate, Event, Evolve};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Clone, Serialize, Deserialize, Event)]
/// enum AccountEvent {
///     Deposited { amount: u64 },
///     Withdrawn { amount: u64 },
/// }
///
/// #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
/// #[aggregate(name = "account", event = AccountEvent)]
/// struct Account {
///     balance: u64,
/// }
///
/// impl Evolve for Account {
///     fn evolve(&mut self, event: &AccountEvent) {
///         match event {
///             AccountEvent::Deposited { amount } => self.balance += amount,
///             AccountEvent::Withdrawn { amount } => self.balance -= amount,
///         }
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an aggregate",
    note = "add `#[derive(Aggregate)]` and `#[aggregate(name = \"...\", event = ...)]`"
)]
pub trait Aggregate:
    Default + Clone + Serialize + DeserializeOwned + Send + Sync + 'static
{
    /// The name under which its entities are stored. It is the first that it had, which the derive
    /// takes from `was` after a rename.
    const NAME: &'static str;

    /// Its present name, if it has been renamed.
    const RENAMED_TO: Option<&'static str> = None;

    /// How its snapshots, timers and the outcomes of keyed commands are stored.
    const CODEC: Codec = Codec::MessagePack;

    /// When its state is snapshotted.
    const SNAPSHOTS: SnapshotPolicy<Self> = SnapshotPolicy::standard();

    /// How many of an entity's latest command keys are remembered.
    const KEY_WINDOW: usize = 2000;

    /// The revision of [`tags`](Self::tags), or 0 if it computes none. Events stored under
    /// another revision have their tags computed again when something selects by tag.
    const TAGS_REVISION: u16 = 0;

    /// The revision of its [`Timer`](Self::Timer), and how pending timers of earlier ones are read.
    const TIMER_REVISION: Revision = Revision::FIRST;

    /// The revision of its [`Rejection`](Self::Rejection), and how those are read that keyed
    /// commands stored under earlier ones.
    const REJECTION_REVISION: Revision = Revision::FIRST;

    /// What tells its entities apart.
    type Id: Id;

    /// What can happen to it.
    type Event: Event;

    /// Why it may refuse a command, or [`NoRejection`].
    type Rejection: Debug + Send + Sync + 'static;

    /// The command that its timers come back as, or [`NoTimer`].
    type Timer: Serialize + DeserializeOwned + Send + 'static;

    /// Tags for `event`, beside its fixed ones. `self` is the state after the event.
    fn tags(&self, event: &Self::Event) -> Vec<String> {
        let _ = event;
        Vec::new()
    }
}

/// How an aggregate's state follows from its events.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say how events change it",
    note = "write `impl Evolve for {Self}` with `fn evolve(&mut self, event: &Self::Event)`"
)]
pub trait Evolve: Aggregate {
    /// Applies one event. It must depend on nothing else, and may run more than once per event.
    fn evolve(&mut self, event: &Self::Event);
}

/// Encodes a state for a snapshot, unless it would not read back equal.
pub(crate) fn encode_state<A: Aggregate>(state: &A) -> Result<Vec<u8>, String> {
    let (mut out, (differs, converted)) = (Vec::new(), A::SNAPSHOTS.comparison);
    let copy = const { A::CODEC.encoder() }.read_back(state, &mut out)?;
    round_trip::compare(A::CODEC, state, &copy)?;
    if differs(state, &copy) { Err(round_trip::unseen_difference(converted)) } else { Ok(out) }
}

/// An entity's id: any type whose text form parses back to it. `#[derive(Id)]` makes a newtype one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an entity's id",
    note = "an id has `Clone`, `Display` and `FromStr`; for a newtype, add `#[derive(Clone, Id)]`"
)]
pub trait Id: Clone + Display + FromStr + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Display + FromStr + Send + Sync + 'static> Id for T {}

/// The rejection type of an aggregate that accepts every command. Unlike `Infallible` it can be
/// serialized, as the outcome of a keyed command must be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum NoRejection {}

/// The timer type of an aggregate that sets none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoTimer {}

/// Names one entity, whatever its type.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EntityKey {
    aggregate: SmolStr,
    id: SmolStr,
}

impl EntityKey {
    /// The entity of this aggregate whose id has this text form.
    pub fn new(aggregate: &str, id: &str) -> Self {
        Self { aggregate: aggregate.into(), id: id.into() }
    }

    pub(crate) fn of<A: Aggregate>(id: &A::Id) -> Self {
        let id = smol_str::format_smolstr!("{id}");
        Self { aggregate: SmolStr::new_static(A::NAME), id }
    }

    /// The aggregate's name.
    pub fn aggregate(&self) -> &str {
        &self.aggregate
    }

    /// The text form of the entity's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its id, if it is an entity of `A`.
    pub fn id_of<A: Aggregate>(&self) -> Option<A::Id> {
        if self.aggregate == A::NAME { self.id.parse().ok() } else { None }
    }
}

impl Display for EntityKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.aggregate, self.id)
    }
}

/// When an entity's state is snapshotted. Conditions add up: any one of them is enough.
pub struct SnapshotPolicy<A: Aggregate> {
    pub(crate) revision: u32,
    pub(crate) every: Option<u64>,
    pub(crate) after: Option<Duration>,
    pub(crate) when: Option<fn(&A, &A::Event) -> bool>,
    pub(crate) on_passivation: bool,
    pub(crate) allows_skipped: bool,
    /// The field that serde skips, for which this policy has been made [`never`](Self::never).
    pub(crate) skipped: Option<&'static str>,
    pub(crate) comparison: Comparison<A>,
}

/// Whether two states are known to differ, and the fields that serde converts.
type Comparison<A> = (fn(&A, &A) -> bool, &'static [&'static str]);

impl<A: Aggregate> SnapshotPolicy<A> {
    /// No snapshots, until a condition is added.
    pub const fn never() -> Self {
        Self {
            revision: 1,
            every: None,
            after: None,
            when: None,
            on_passivation: false,
            allows_skipped: false,
            skipped: None,
            comparison: (|_, _| false, &[]),
        }
    }

    /// The policy of an aggregate that states none: every 500 events.
    pub const fn standard() -> Self {
        Self::never().every(500)
    }

    /// Once this many events have followed the last snapshot. A commit without events counts as one.
    pub const fn every(self, events: u64) -> Self {
        Self { every: Some(events), ..self }
    }

    /// With the first commit that comes this long after the oldest one not yet in a snapshot.
    pub const fn after(self, time: Duration) -> Self {
        Self { after: Some(time), ..self }
    }

    /// When `predicate` holds for an event and the state after it.
    pub const fn when(self, predicate: fn(&A, &A::Event) -> bool) -> Self {
        Self { when: Some(predicate), ..self }
    }

    /// When the entity leaves memory, because it is unused or evicted, or the app shuts down.
    pub const fn on_passivation(self) -> Self {
        Self { on_passivation: true, ..self }
    }

    /// Sets the state's revision. Raise it when `evolve` changes: snapshots of any other revision
    /// are passed over, and mirrors and views with states are rebuilt.
    pub const fn revision(self, revision: u32) -> Self {
        Self { revision, ..self }
    }

    /// Takes snapshots although the state has fields that serde skips. They are lost each time an
    /// entity is loaded from one, so no decision may depend on them.
    pub const fn allow_skipped(self) -> Self {
        Self { allows_skipped: true, ..self }
    }

    /// The derive calls this, with `!=` if the state has that.
    #[doc(hidden)]
    pub const fn compared(
        self,
        differs: fn(&A, &A) -> bool,
        converted: &'static [&'static str],
    ) -> Self {
        if self.allows_skipped { self } else { Self { comparison: (differs, converted), ..self } }
    }

    /// The derive calls this last, for each field that serde skips.
    #[doc(hidden)]
    pub const fn skipping<T>(self, field: &'static str) -> Self {
        match self.allows_skipped || self.is_never() || size_of::<T>() == 0 {
            true => self,
            false => Self { revision: self.revision, skipped: Some(field), ..Self::never() },
        }
    }

    /// The least version at which an entity can have a snapshot, if each of its commits has events.
    pub(crate) const fn first_version(&self) -> u64 {
        let is_irregular = self.after.is_some() || self.when.is_some() || self.on_passivation;
        match self.every {
            _ if is_irregular => 0,
            Some(every) => every,
            None => u64::MAX,
        }
    }

    pub(crate) const fn is_never(&self) -> bool {
        self.every.is_none() && self.after.is_none() && self.when.is_none() && !self.on_passivation
    }
}

impl<A: Aggregate> Debug for SnapshotPolicy<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SnapshotPolicy")
            .field("revision", &self.revision)
            .field("every", &self.every)
            .field("after", &self.after)
            .field("when", &self.when.is_some())
            .field("on_passivation", &self.on_passivation)
            .finish()
    }
}
