//! The shapes in which a transaction's entities can be named: one, a list, or a tuple of those.
//!
//! The runtime has them as one flat list. Each shape walks that list in the same order, to name
//! its entities, to open them for the closure, and to say which one rejected.
#![allow(unnameable_types, missing_debug_implementations, reason = "they seal the traits")]

use std::any::Any;
use std::fmt::Debug;

use super::parts::UntypedParticipants;
use super::rejection::ClosedParticipant;
use super::{Participant, Rejected, RejectedAt, RejectedBy};
use crate::domain::{Evolve, Invalid};
use crate::entity::Entity;
use crate::entity::address::Address;

/// What can name a transaction's entities: an [`Entity`], a handler's [`Target`](crate::Target), a
/// reference to either, and any `Vec` or tuple of up to four of these. Tuples and lists can nest.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot take part in a transaction",
    note = "name an entity, a `Vec` of entities, or a tuple of up to four of those"
)]
pub trait IntoParticipants {
    /// The same shape, made of owned entities.
    type Participants: Participants;

    #[doc(hidden)]
    fn name(&self, names: &mut ParticipantNames);
}

/// The types that follow from a transaction's entities.
///
/// | Named | The closure gets | A rejection is |
/// |---|---|---|
/// | `Entity<A>` | [`Participant<A>`] | `A::Rejection` |
/// | A tuple | A tuple | [`RejectedBy`] |
/// | A `Vec` | A `Vec` | [`RejectedAt`] |
pub trait Participants: 'static {
    /// What the closure gets a reference to.
    type Open<'a>;

    /// Which participant rejected the transaction, and why.
    type Rejection: Debug + Send + 'static;

    #[doc(hidden)]
    fn open<'a>(parts: &mut UntypedParticipants<'a, '_>) -> Self::Open<'a>;

    #[doc(hidden)]
    fn find(search: &mut RejectionSearch) -> Option<Self::Rejection>;
}

#[derive(Default)]
pub struct ParticipantNames {
    pub(in crate::entity) addresses: Vec<Address>,
    /// The length of each list.
    pub(in crate::entity) lengths: Vec<usize>,
}

/// A walk to the participant that a [`Rejected`] names.
pub struct RejectionSearch<'a> {
    /// How many participants are still to be passed.
    before: usize,
    rejection: Option<Box<dyn Any>>,
    lengths: std::slice::Iter<'a, usize>,
}

impl RejectionSearch<'_> {
    fn take_if_next(&mut self) -> Option<Box<dyn Any>> {
        let is_next = self.before == 0;
        self.before = self.before.saturating_sub(1);
        self.rejection.take_if(|_| is_next)
    }
}

/// Runs a transaction's closure. The test kit runs this too.
pub(crate) fn run<P: Participants, T>(
    mut parts: UntypedParticipants,
    closure: impl FnOnce(&mut P::Open<'_>) -> Result<T, Rejected>,
) -> Result<Result<T, P::Rejection>, Invalid> {
    let lengths = parts.lengths.clone();
    match closure(&mut P::open(&mut parts)) {
        Ok(reply) => Ok(Ok(reply)),
        Err(Rejected { index, rejection }) => {
            if let Some(ClosedParticipant(entity)) = rejection.downcast_ref() {
                return Err(Invalid::Closed { entity: entity.clone() });
            }
            let found = P::find(&mut RejectionSearch {
                before: index,
                rejection: Some(rejection),
                lengths,
            });
            found.map(Err).ok_or_else(foreign_rejection)
        }
    }
}

fn foreign_rejection() -> Invalid {
    Invalid::malformed("a transaction's rejection", "it comes from another transaction")
}

impl<A: Evolve> IntoParticipants for Entity<A> {
    type Participants = Self;

    fn name(&self, names: &mut ParticipantNames) {
        names.addresses.push(self.address.clone());
    }
}

impl<A: Evolve> Participants for Entity<A> {
    type Open<'a> = Participant<'a, A>;
    type Rejection = A::Rejection;

    fn open<'a>(parts: &mut UntypedParticipants<'a, '_>) -> Participant<'a, A> {
        let part = parts.parts.next().expect("there is a part for each entity that was named");
        parts.opened += 1;
        Participant::new(parts.opened - 1, part, parts.now, parts.metadata)
    }

    fn find(search: &mut RejectionSearch) -> Option<A::Rejection> {
        Some(*search.take_if_next()?.downcast().ok()?)
    }
}

impl<P: IntoParticipants> IntoParticipants for &P {
    type Participants = P::Participants;

    fn name(&self, names: &mut ParticipantNames) {
        P::name(self, names);
    }
}

impl<P: IntoParticipants> IntoParticipants for Vec<P> {
    type Participants = Vec<P::Participants>;

    fn name(&self, names: &mut ParticipantNames) {
        names.lengths.push(self.len());
        self.iter().for_each(|each| each.name(names));
    }
}

impl<P: Participants> Participants for Vec<P> {
    type Open<'a> = Vec<P::Open<'a>>;
    type Rejection = RejectedAt<P::Rejection>;

    fn open<'a>(parts: &mut UntypedParticipants<'a, '_>) -> Self::Open<'a> {
        (0..parts.lengths.next().copied().unwrap_or(0)).map(|_| P::open(parts)).collect()
    }

    fn find(search: &mut RejectionSearch) -> Option<Self::Rejection> {
        let mut indexes = 0..*search.lengths.next()?;
        indexes.find_map(|index| Some(RejectedAt { index, rejection: P::find(search)? }))
    }
}

macro_rules! tuples {
    ($(($($P:ident $field:tt $Variant:ident),+))+) => {$(
        impl<$($P: IntoParticipants),+> IntoParticipants for ($($P,)+) {
            type Participants = ($($P::Participants,)+);

            fn name(&self, names: &mut ParticipantNames) {
                $(self.$field.name(names);)+
            }
        }

        impl<$($P: Participants),+> Participants for ($($P,)+) {
            type Open<'a> = ($($P::Open<'a>,)+);
            type Rejection = RejectedBy<$($P::Rejection),+>;

            fn open<'a>(parts: &mut UntypedParticipants<'a, '_>) -> Self::Open<'a> {
                ($($P::open(parts),)+)
            }

            fn find(search: &mut RejectionSearch) -> Option<Self::Rejection> {
                $(if let Some(rejection) = $P::find(search) {
                    return Some(RejectedBy::$Variant(rejection));
                })+
                None
            }
        }
    )+};
}

tuples! {
    (A 0 First, B 1 Second)
    (A 0 First, B 1 Second, C 2 Third)
    (A 0 First, B 1 Second, C 2 Third, D 3 Fourth)
}
