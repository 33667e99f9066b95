//! Given, when, then, for a transaction.
#![allow(unnameable_types, missing_debug_implementations, reason = "they seal the trait")]

use std::any::Any;

use super::aggregate::{Scenario, Then, or_panic};
use crate::domain::personal::scope;
use crate::domain::{Effect, Evolve, Metadata, Timestamp, emit_all};
use crate::entity::{
    Effects, Entity, Participants, Rejected, UntypedParticipant, UntypedParticipants,
    run_transaction,
};

/// Runs a transaction's closure on entities with a past, and gives its reply with a [`Then`] for
/// each of them, or its rejection. Its time and metadata are those of the first.
///
/// ```
/// use evenfold::RejectedBy;
/// use evenfold::testing::{Given, Scenario, transact};
/// use evenfold::unique::{Claim, Release, Unique, UniqueEvent, UniqueRejection};
///
/// let held_by = |owner: &str| Unique::given([UniqueEvent::Claimed { owner: owner.into() }]);
/// let change = |old: Scenario<Unique>, new: Scenario<Unique>| {
///     transact((old, new), |(old, new)| {
///         old.send(Release::by("ada"))?;
///         new.send(Claim::by("ada"))
///     })
/// };
///
/// let ((), (old, new)) = change(held_by("ada"), Unique::given([])).unwrap();
/// old.then([UniqueEvent::Released { owner: "ada".into() }]);
/// new.then([UniqueEvent::Claimed { owner: "ada".into() }]);
///
/// let rejection = change(held_by("ada"), held_by("bo")).err();
/// assert_eq!(rejection, Some(RejectedBy::Second(UniqueRejection::Taken)));
/// ```
#[track_caller]
pub fn transact<S: Scenarios, Reply>(
    mut given: S,
    closure: impl Fn(&mut <S::Participants as Participants>::Open<'_>) -> Result<Reply, Rejected>,
) -> Result<(Reply, S::Thens), <S::Participants as Participants>::Rejection> {
    let mut list = ScenarioList::default();
    given.join(&mut list);
    let ScenarioList { entities, lengths } = list;
    let Some(&UntypedScenario { now, metadata, .. }) = entities.first() else {
        panic!("a transaction needs a participant")
    };
    let _sealing = scope::testing();
    let mut effects: Vec<_> = entities.iter().map(|_| None).collect();
    let mut parts = entities.iter().zip(&mut effects).map(|(past, effects)| {
        let UntypedScenario { id, state, version, is_closed, .. } = *past;
        UntypedParticipant { id, state, version, is_closed, effects }
    });
    let parts = UntypedParticipants::new(&mut parts, &lengths, now, metadata);
    let reply = or_panic(run_transaction::<S::Participants, _>(parts, closure))?;
    Ok((reply, given.store(&mut Stores(effects.into_iter()))))
}

/// The entities of [`transact`]: a [`Scenario`], or a `Vec` or a tuple of up to four of those.
pub trait Scenarios {
    /// The entities that an app would name in their place.
    type Participants: Participants;

    /// The same shape, with a [`Then`] for each.
    type Thens;

    #[doc(hidden)]
    fn join<'a>(&'a mut self, list: &mut ScenarioList<'a>);

    #[doc(hidden)]
    fn store(self, effects: &mut Stores) -> Self::Thens;
}

#[derive(Default)]
pub struct ScenarioList<'a> {
    entities: Vec<UntypedScenario<'a>>,
    lengths: Vec<usize>,
}

/// A scenario without its type.
pub(super) struct UntypedScenario<'a> {
    pub id: &'a dyn Any,
    pub state: &'a dyn Any,
    pub version: u64,
    pub is_closed: bool,
    pub now: Timestamp,
    pub metadata: &'a Metadata,
}

pub struct Stores(std::vec::IntoIter<Option<Box<dyn Effects>>>);

impl<A: Evolve> Scenarios for Scenario<A> {
    type Participants = Entity<A>;
    type Thens = Then<A, ()>;

    #[track_caller]
    fn join<'a>(&'a mut self, list: &mut ScenarioList<'a>) {
        list.entities.push(self.past());
    }

    #[track_caller]
    fn store(self, effects: &mut Stores) -> Then<A, ()> {
        let effect = effects.0.next().flatten().and_then(|it| (it as Box<dyn Any>).downcast().ok());
        self.decided(Ok(effect.map_or_else(|| emit_all([]), |effect: Box<Effect<A>>| *effect)))
    }
}

impl<S: Scenarios> Scenarios for Vec<S> {
    type Participants = Vec<S::Participants>;
    type Thens = Vec<S::Thens>;

    fn join<'a>(&'a mut self, list: &mut ScenarioList<'a>) {
        list.lengths.push(self.len());
        self.iter_mut().for_each(|each| each.join(list));
    }

    fn store(self, effects: &mut Stores) -> Self::Thens {
        self.into_iter().map(|each| each.store(effects)).collect()
    }
}

macro_rules! tuples {
    ($(($($S:ident $field:tt),+))+) => {$(
        impl<$($S: Scenarios),+> Scenarios for ($($S,)+) {
            type Participants = ($($S::Participants,)+);
            type Thens = ($($S::Thens,)+);

            fn join<'a>(&'a mut self, list: &mut ScenarioList<'a>) {
                $(self.$field.join(list);)+
            }

            fn store(self, effects: &mut Stores) -> Self::Thens {
                ($(self.$field.store(effects),)+)
            }
        }
    )+};
}

tuples! { (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) }
