//! Commands: how an aggregate decides, and what a decision holds.

use std::fmt;

use super::{Aggregate, Event, Evolve, Metadata, NoTimer, Revision, Timestamp};

/// How an aggregate answers commands of type `C`.
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # use evenfold::testing::Given;
/// struct Withdraw(u64);
///
/// impl Decide<Withdraw> for Account {
///     type Reply = u64;
///
///     fn decide(&self, &Withdraw(amount): &Withdraw, _: &Context<Self>) -> Decision<Self, u64> {
///         let left = self.balance.checked_sub(amount).ok_or(Refusal::InsufficientFunds)?;
///         Ok(emit(AccountEvent::Withdrawn { amount }).reply(left))
///     }
/// }
///
/// Account::given([AccountEvent::Deposited { amount: 50 }]).when(Withdraw(30)).replies(20);
/// Account::given([]).when(Withdraw(30)).rejects(Refusal::InsufficientFunds);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not accept the command `{C}`",
    note = "write `impl Decide<{C}> for {Self}`"
)]
pub trait Decide<C>: Evolve {
    /// The revision of its [`Reply`](Self::Reply). Commands with an idempotency key store their
    /// replies, so it also has the upcasters that read those of earlier revisions.
    const REPLY_REVISION: Revision = Revision::FIRST;

    /// What the sender is told when the command is accepted.
    type Reply: Send + 'static;

    /// Accepts or rejects a command. It must have no side effects: it runs again if another node
    /// wrote first.
    fn decide(&self, command: &C, context: &Context<Self>) -> Decision<Self, Self::Reply>;
}

#[diagnostic::do_not_recommend]
impl<A: Evolve> Decide<NoTimer> for A {
    type Reply = ();

    fn decide(&self, timer: &NoTimer, _: &Context<Self>) -> Decision<Self> {
        match *timer {}
    }
}

/// With `NoTimer` as an aggregate's only command, the compiler would infer it for every send, and
/// report a missing `Decide` as a command of the wrong type. A second one prevents that.
enum NoCommand {}

#[diagnostic::do_not_recommend]
impl<A: Evolve> Decide<NoCommand> for A {
    type Reply = ();

    fn decide(&self, command: &NoCommand, _: &Context<Self>) -> Decision<Self> {
        match *command {}
    }
}

/// What a decision may know, beside the state and the command.
#[non_exhaustive]
pub struct Context<'a, A: Aggregate> {
    /// The entity's id.
    pub id: &'a A::Id,
    /// How many events the entity has; 0 if it is new.
    pub version: u64,
    /// The time by the app's clock, unless the command was [given one](crate::Sending::happened_at).
    pub now: Timestamp,
    /// The command's metadata.
    pub metadata: &'a Metadata,
}

impl<A: Aggregate> fmt::Debug for Context<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("id", &self.id.to_string())
            .field("version", &self.version)
            .field("now", &self.now)
            .field("metadata", self.metadata)
            .finish()
    }
}

/// The effect of an accepted command, or the aggregate's rejection.
pub type Decision<A, Reply = ()> = Result<Effect<A, Reply>, <A as Aggregate>::Rejection>;

/// The events and timers that an accepted command stores, atomically, and its reply.
///
/// Start one with [`emit`], [`emit_all`] or [`reply`]. This order expires unless it is paid:
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # use evenfold::testing::Given;
/// # #[derive(Clone, Serialize, Deserialize, Event)]
/// # enum OrderEvent { Placed, Paid, Expired }
/// # impl Evolve for Order { fn evolve(&mut self, _: &OrderEvent) {} }
/// # struct Place;
/// # struct Pay;
/// #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
/// #[aggregate(name = "order", event = OrderEvent, timer = Expire)]
/// struct Order {}
///
/// #[derive(Debug, PartialEq, Serialize, Deserialize)]
/// struct Expire;
///
/// impl Decide<Place> for Order {
///     type Reply = ();
///
///     fn decide(&self, _: &Place, context: &Context<Self>) -> Decision<Self> {
///         let due = context.now + Duration::from_mins(30);
///         Ok(emit(OrderEvent::Placed).schedule("deadline", due, Expire))
///     }
/// }
///
/// impl Decide<Pay> for Order {
///     type Reply = ();
///
///     fn decide(&self, _: &Pay, _: &Context<Self>) -> Decision<Self> {
///         Ok(emit(OrderEvent::Paid).cancel("deadline"))
///     }
/// }
///
/// impl Decide<Expire> for Order {
///     type Reply = ();
///
///     fn decide(&self, _: &Expire, _: &Context<Self>) -> Decision<Self> {
///         Ok(emit(OrderEvent::Expired).close())
///     }
/// }
///
/// let due = Timestamp::EPOCH + Duration::from_mins(30);
/// let placed = Order::given([]).when(Place).timers([("deadline", due, Expire)]);
/// placed.next().when(Pay).timers([]);
/// ```
#[must_use = "an effect does nothing until `decide` returns it"]
pub struct Effect<A: Aggregate, Reply = ()> {
    pub(crate) events: Vec<A::Event>,
    pub(crate) timers: Vec<TimerEffect<A>>,
    pub(crate) closes: bool,
    pub(crate) reply: Reply,
}

impl<A: Aggregate, Reply: fmt::Debug> fmt::Debug for Effect<A, Reply> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let events: Vec<_> = self.events.iter().map(|event| event.kind().name).collect();
        let timers: Vec<_> = self.timers.iter().map(|timer| &timer.key).collect();
        f.debug_struct("Effect")
            .field("events", &events)
            .field("timers", &timers)
            .field("closes", &self.closes)
            .field("reply", &self.reply)
            .finish()
    }
}

pub(crate) struct TimerEffect<A: Aggregate> {
    pub key: String,
    /// `None` cancels.
    pub set: Option<(Timestamp, A::Timer)>,
}

/// An effect that stores one event.
pub fn emit<A: Aggregate>(event: A::Event) -> Effect<A> {
    emit_all([event])
}

/// An effect that stores these events, in order.
pub fn emit_all<A: Aggregate>(events: impl IntoIterator<Item = A::Event>) -> Effect<A> {
    Effect { events: events.into_iter().collect(), timers: Vec::new(), closes: false, reply: () }
}

/// An effect that stores no event.
pub fn reply<A: Aggregate, Reply>(reply: Reply) -> Effect<A, Reply> {
    emit_all([]).reply(reply)
}

impl<A: Aggregate> Effect<A> {
    /// Sets the reply.
    pub fn reply<Reply>(self, reply: Reply) -> Effect<A, Reply> {
        Effect { events: self.events, timers: self.timers, closes: self.closes, reply }
    }
}

impl<A: Aggregate, Reply> Effect<A, Reply> {
    /// Sends `timer` to this entity as a command once `due` has come, replacing any timer that
    /// is pending under `key`.
    pub fn schedule(mut self, key: impl Into<String>, due: Timestamp, timer: A::Timer) -> Self {
        self.timers.push(TimerEffect { key: key.into(), set: Some((due, timer)) });
        self
    }

    /// Cancels the timer under `key`, if one is pending.
    pub fn cancel(mut self, key: impl Into<String>) -> Self {
        self.timers.push(TimerEffect { key: key.into(), set: None });
        self
    }

    /// Makes this the entity's last commit. All its timers are cancelled, and later commands fail
    /// with [`Closed`](crate::Invalid::Closed). Closing takes one version, after the events.
    pub fn close(self) -> Self {
        Self { closes: true, ..self }
    }
}
