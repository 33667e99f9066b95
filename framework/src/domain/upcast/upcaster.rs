//! One step from a stored revision to a later one.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::events::{Payload, encode_event};
use super::pass::UpcastPass;
use crate::domain::{Codec, Event};

type UpcastStep = dyn Fn(&mut UpcastPass, Codec, &[u8]) -> Result<Upcasted, String>;

pub(super) enum Upcasted {
    Dropped,
    /// In MessagePack.
    Fields(Vec<u8>),
    Events(Vec<Payload<'static>>),
}

/// Turns one stored revision of an event into the next, into several events, or into none.
/// [`value`](Self::value) does the same for a timer, a reply or a rejection.
///
/// Upcasters chain, and run each time something old is read. The journal is never rewritten.
///
/// ```
/// # use evenfold::testing::Given;
/// # use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, Upcaster, reply};
/// # use serde::{Deserialize, Serialize};
/// #[derive(Clone, Serialize, Deserialize, Event)]
/// #[event(upcasters = upcasters)]
/// enum WalletEvent {
///     #[event(revision = 2)]
///     Paid(InCents),
/// }
///
/// #[derive(Clone, Serialize, Deserialize)]
/// struct InCents {
///     cents: u64,
/// }
///
/// // The event as the last release stored it.
/// #[derive(Clone, Serialize, Deserialize, Event)]
/// #[event(name = "Paid")]
/// struct InEuros {
///     euros: u64,
/// }
///
/// fn upcasters() -> Vec<Upcaster> {
///     vec![Upcaster::new("Paid", 1, |old: InEuros| Some(InCents { cents: old.euros * 100 }))]
/// }
///
/// # #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
/// # #[aggregate(name = "wallet", event = WalletEvent)]
/// # struct Wallet { cents: u64 }
/// # impl Evolve for Wallet {
/// #     fn evolve(&mut self, WalletEvent::Paid(paid): &WalletEvent) { self.cents += paid.cents }
/// # }
/// # struct CountCents;
/// # impl Decide<CountCents> for Wallet {
/// #     type Reply = u64;
/// #     fn decide(&self, _: &CountCents, _: &Context<Self>) -> Decision<Self, u64> {
/// #         Ok(reply(self.cents))
/// #     }
/// # }
/// Wallet::given([]).and_stored(InEuros { euros: 3 }).when(CountCents).replies(300);
/// ```
pub struct Upcaster {
    pub(super) from: (&'static str, u16),
    pub(super) to: (&'static str, u16),
    pub(super) splits: bool,
    pub(super) step: Box<UpcastStep>,
}

impl Upcaster {
    /// The name in an upcaster of a value. No event can have it.
    pub(super) const NO_NAME: &str = "";

    fn with_step(name: &'static str, revision: u16, splits: bool, step: Box<UpcastStep>) -> Self {
        Self { from: (name, revision), to: (name, revision.saturating_add(1)), splits, step }
    }

    /// Reads the events stored as `name` at `revision` into `Old`, and gives what `step` returns
    /// to the next revision. `None` drops the event, which keeps its version.
    pub fn new<Old, New>(
        name: &'static str,
        revision: u16,
        step: impl Fn(Old) -> Option<New> + 'static,
    ) -> Self
    where
        Old: DeserializeOwned,
        New: Serialize,
    {
        let step = move |pass: &mut UpcastPass, codec: Codec, bytes: &[u8]| {
            let Some(new) = step(pass.decode(codec, bytes)?) else { return Ok(Upcasted::Dropped) };
            Ok(Upcasted::Fields(pass.encode(&new)?))
        };
        Self::with_step(name, revision, false, Box::new(step))
    }

    /// Reads the events stored as `name` at `revision` into `Old`, and puts the events that `step`
    /// returns in their place. They share its version, and [`Fact::part`](crate::Fact::part) tells
    /// them apart.
    ///
    /// `New` is usually today's event type. The events of any other are upcast further, by their
    /// names and revisions.
    pub fn splitting<Old, New>(
        name: &'static str,
        revision: u16,
        step: impl Fn(Old) -> Vec<New> + 'static,
    ) -> Self
    where
        Old: DeserializeOwned,
        New: Event,
    {
        let step = move |pass: &mut UpcastPass, codec: Codec, bytes: &[u8]| {
            let mut parts = Vec::new();
            for event in &step(pass.decode(codec, bytes)?) {
                match encode_event(event) {
                    Ok((bytes, _)) => parts.push(Payload::of(event.kind(), New::CODEC, bytes)),
                    Err(invalid) => return Err(invalid.to_string()),
                }
            }
            Ok(Upcasted::Events(parts))
        };
        Self::with_step(name, revision, true, Box::new(step))
    }

    /// Drops every event stored as `name` at `revision`, without reading it.
    pub fn dropping(name: &'static str, revision: u16) -> Self {
        Self::with_step(name, revision, false, Box::new(|_, _, _| Ok(Upcasted::Dropped)))
    }

    /// Reads the timers, replies or rejections that were stored at `revision` into `Old`, and gives
    /// what `step` returns to the next [`Revision`](crate::Revision). `None` drops a timer, which
    /// is then removed when it is due.
    pub fn value<Old, New>(revision: u16, step: impl Fn(Old) -> Option<New> + 'static) -> Self
    where
        Old: DeserializeOwned,
        New: Serialize,
    {
        Self::new(Self::NO_NAME, revision, step)
    }

    /// Makes the result an event of another name or revision.
    pub fn becomes(self, name: &'static str, revision: u16) -> Self {
        Self { to: (name, revision), ..self }
    }

    /// The name and the revision that it takes.
    pub(crate) fn reads(&self) -> (&'static str, u16) {
        self.from
    }

    /// Whether it gives only events of the name that it takes.
    pub(crate) fn keeps_name(&self) -> bool {
        self.to.0 == self.from.0 && !self.splits
    }

    pub(super) fn is_redirected(&self) -> bool {
        self.to != (self.from.0, self.from.1.saturating_add(1))
    }
}

impl fmt::Debug for Upcaster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upcaster").field("from", &self.from).field("to", &self.to).finish()
    }
}
