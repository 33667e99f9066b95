//! Projections: row types with the pure fold that builds them from events.

use std::fmt;
use std::ops::{Deref, DerefMut};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{AnyIndex, Codec, Evolve, Fact, Key};

/// The type of a view's rows. [Derive](macro@crate::Projection) it, and implement [`Project`] for
/// each source.
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # use evenfold::testing::{Given, Projected};
/// #[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
/// #[projection(name = "statement", from = Account)]
/// struct Statement {
///     #[index]
///     paid_in: u64,
/// }
///
/// impl Project<Account> for Statement {
///     fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
///         if let AccountEvent::Deposited { amount } = fact.event {
///             row.paid_in += amount;
///         }
///     }
/// }
///
/// Statement::from_events(Account::given_for("ada", [AccountEvent::Deposited { amount: 5 }]))
///     .has("ada", Statement { paid_in: 5 });
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a projection",
    note = "add `#[derive(Projection)]` and `#[projection(name = \"...\", from = ...)]`"
)]
pub trait Projection:
    Default + Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static
{
    /// The name under which its rows are stored.
    const NAME: &'static str;

    /// Raise it when the fold changes, and the view is built again. A change to the row's fields
    /// does that by itself.
    const REVISION: u32 = 1;

    /// How many actors fold its rows. It can change between runs without a rebuild.
    const SHARDS: u16 = 1;

    /// If there are any, only events with one of these tags or [names](Self::EVENTS) are folded.
    const TAGS: &'static [&'static str] = &[];

    /// If there are any, only events with one of these names or [tags](Self::TAGS) are folded.
    const EVENTS: &'static [&'static str] = &[];

    /// How its rows are stored.
    const CODEC: Codec = Codec::MessagePack;

    /// What happens when `project` panics.
    const ON_FAILURE: OnFailure = OnFailure::Halt;

    /// Whether its facts have the entity's state [before](Fact::before) and
    /// [after](Fact::after) their event.
    const STATES: bool = false;

    /// Whether it may be built without the events of [purged](crate::App::purge) entities. A view
    /// with one row for each entity loses nothing by that, and need not say so.
    const ACCEPTS_PURGED: bool = false;

    /// The fields that serde skips or converts, of which an error may have to name one.
    #[doc(hidden)]
    const INEXACT_FIELDS: &'static [&'static str] = &[];

    /// Whether the derive has written its [`Route`].
    #[doc(hidden)]
    const ROUTED_BY_ID: bool = false;

    /// What tells its rows apart.
    type Key: Key;

    /// Names each aggregate whose events it folds.
    fn sources(sources: &mut impl Sources<Self>);

    /// Its secondary indexes.
    fn indexes() -> Vec<AnyIndex<Self>> {
        Vec::new()
    }
}

/// What a projection or a handler does about an event on which it fails.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailure {
    /// The shard stops before that event's commit, and says why.
    #[default]
    Halt,
    /// The shard goes on. A view marks the row incomplete until it is rebuilt; a handler keeps
    /// the event as a dead letter, with its key's later events behind it.
    Park,
}

/// Collects the aggregates that a projection folds.
pub trait Sources<P> {
    /// Adds the aggregate `A`.
    fn add<A: Evolve>(&mut self)
    where
        P: Project<A>;
}

/// Which rows an event of `A` touches.
///
/// The derive writes this for a projection with one source and no `key`: one row per entity.
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # use evenfold::testing::{Given, Projected};
/// // How often each amount was deposited, over all accounts.
/// #[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
/// #[projection(name = "amounts", from = Account, key = u64)]
/// struct Amount {
///     deposits: u64,
/// }
///
/// impl Route<Account> for Amount {
///     fn keys(fact: &Fact<Account>) -> Vec<u64> {
///         match fact.event {
///             AccountEvent::Deposited { amount } => vec![*amount],
///             AccountEvent::Withdrawn { .. } => vec![],
///         }
///     }
/// }
///
/// impl Project<Account> for Amount {
///     fn project(row: &mut Row<Self>, _: &Fact<Account>) {
///         row.deposits += 1;
///     }
/// }
///
/// Amount::from_events(Account::given_for("ada", [AccountEvent::Deposited { amount: 50 }]))
///     .and(Account::given_for("bo", [AccountEvent::Deposited { amount: 50 }]))
///     .has(50_u64, Amount { deposits: 2 });
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say which rows an event of `{A}` touches",
    note = "write `impl Route<{A}> for {Self}` with `fn keys(fact: &Fact<{A}>) -> Vec<Self::Key>`"
)]
pub trait Route<A: Evolve>: Projection {
    /// The keys of the rows to which `fact` is projected. A repeated key counts once.
    fn keys(fact: &Fact<A>) -> Vec<Self::Key>;
}

/// How an event of `A` changes a row.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say how an event of `{A}` changes a row",
    note = "write `impl Project<{A}> for {Self}` with `fn project(row: &mut Row<Self>, fact: &Fact<{A}>)`"
)]
pub trait Project<A: Evolve>: Route<A> {
    /// Folds one event into one row. It must depend on nothing else, because the same fold
    /// serves latest reads, confirmed rows and rebuilds.
    fn project(row: &mut Row<Self>, fact: &Fact<A>);
}

/// A row being folded. It derefs to the row's value, and only mutable access creates the row.
#[derive(Clone)]
pub struct Row<P: Projection> {
    key: P::Key,
    value: P,
    exists: bool,
}

impl<P: Projection<Key: fmt::Debug> + fmt::Debug> fmt::Debug for Row<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Row").field("key", &self.key).field("value", &self.value()).finish()
    }
}

impl<P: Projection> Row<P> {
    pub(crate) fn new(key: P::Key, value: Option<P>) -> Self {
        Self { key, exists: value.is_some(), value: value.unwrap_or_default() }
    }

    /// The row's key.
    pub fn key(&self) -> &P::Key {
        &self.key
    }

    /// Whether the view has this row. One that it does not have reads as the default value.
    pub fn exists(&self) -> bool {
        self.exists
    }

    /// Takes the row out of the view.
    pub fn remove(&mut self) {
        (self.value, self.exists) = (P::default(), false);
    }

    pub(crate) fn value(&self) -> Option<&P> {
        self.exists.then_some(&self.value)
    }

    pub(crate) fn into_parts(self) -> (P::Key, Option<P>) {
        (self.key, self.exists.then_some(self.value))
    }

    /// For a row that is known to exist.
    pub(crate) fn into_key_and_value(self) -> (P::Key, P) {
        (self.key, self.value)
    }
}

impl<P: Projection> Deref for Row<P> {
    type Target = P;

    fn deref(&self) -> &P {
        &self.value
    }
}

impl<P: Projection> DerefMut for Row<P> {
    fn deref_mut(&mut self) -> &mut P {
        self.exists = true;
        &mut self.value
    }
}
