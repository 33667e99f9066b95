//! What a handler is given beside the event, and how its commands come to take effect once.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::dispatcher::Dispatcher;
use super::event::HandlerEvent;
use crate::base::{Backoff, Error, Obstacle, SendError};
use crate::domain::{Decide, Evolve, IntoKey, Invalid, Metadata, Projection};
use crate::entity::{
    Cause, Entity, IntoParticipants, ParticipantNames, Participants, Receipt, Rejected,
    Transaction, TransactionReceipt,
};
use crate::journal::Versioned;
use crate::personal::PersonalData;
use crate::view::View;

/// One attempt to hand an event to a handler.
pub struct Delivery {
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) event: HandlerEvent,
    /// The part of the event, if an upcaster splits it.
    pub(super) part: usize,
    pub(super) attempt: u32,
    /// Whether this attempt has needed something stored that this node cannot read.
    pub(super) has_met_unreadable: Arc<AtomicBool>,
}

impl Delivery {
    /// Names this event for this handler. It is the same on every attempt, on every node, after
    /// a rename and after a store is moved, so it can be an outside service's idempotency key.
    pub fn id(&self) -> String {
        let HandlerEvent { entry, index } = &self.event;
        // The first part keeps the id that the event had before it was split.
        let part = if self.part == 0 { String::new() } else { format!(".{}", self.part) };
        format!("{}:{}:{index}{part}", self.dispatcher.stored_name(), entry.stored.commit.id)
    }

    /// Which attempt this is, from 1. The count starts again when the shard does.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    pub(super) fn note(&self, invalid: &Invalid) {
        self.has_met_unreadable.fetch_or(invalid.is_unreadable(), Relaxed);
    }

    /// Opens the event's [personal](crate::personal) values, and others.
    pub fn personal(&self) -> PersonalData {
        PersonalData::new(self.dispatcher.shared.entities.clone())
    }

    /// The rows of `P`. A latest read of them includes this event, and may include later ones.
    pub fn view<P: Projection>(&self) -> View<P> {
        self.dispatcher.processor.node.tail.raise_floor(self.event.entry.position());
        View::among(&self.dispatcher.shared.views)
    }

    /// An entity to which to send commands because of this event.
    pub fn entity<A: Evolve>(&self, id: impl IntoKey<A::Id>) -> Target<'_, A> {
        Target { delivery: self, entity: self.dispatcher.shared.entities.entity(&id.into_key()) }
    }

    /// Runs a [transaction](crate::App::transact) on [entities](Self::entity) that takes effect
    /// once, as [`Target::send`] does for a command. Every attempt must name the same entity first.
    pub async fn transact<P, F, Reply>(
        &self,
        label: &str,
        participants: impl IntoParticipants<Participants = P>,
        closure: F,
    ) -> Result<TransactionReceipt<Reply>, SendError<P::Rejection>>
    where
        P: Participants<Rejection: Serialize + DeserializeOwned>,
        F: Fn(&mut P::Open<'_>) -> Result<Reply, Rejected> + Clone + Send + 'static,
        Reply: Serialize + DeserializeOwned + Send + 'static,
    {
        let mut resend = Resend::new(self, label);
        loop {
            let ((key, cause, metadata), entities) =
                (resend.envelope(), &self.dispatcher.shared.entities);
            let mut transaction =
                Transaction::new(entities, &participants, closure.clone()).keyed(key, Some(cause));
            *transaction.metadata_mut() = metadata;
            match transaction.await {
                Err(SendError::NotApplied(obstacle) | SendError::InDoubt(obstacle))
                    if resend.waits_out(&obstacle) => {}
                Err(SendError::Invalid(invalid)) => {
                    self.note(&invalid);
                    return Err(invalid.into());
                }
                answer => return answer,
            }
            resend.pause().await;
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("id", &self.id()).field("attempt", &self.attempt).finish()
    }
}

/// An entity, as a handler reaches it.
#[derive(Debug)]
pub struct Target<'a, A: Evolve> {
    delivery: &'a Delivery,
    entity: Entity<A>,
}

impl<A: Evolve> Target<'_, A> {
    /// Sends a command that takes effect once, however often and however late the event is
    /// delivered again. A repeat gives the first outcome, even a rejection.
    ///
    /// `label` tells apart the commands that one event sends to one entity. The command carries
    /// the event's correlation and [propagated](crate::Builder::propagate) metadata, and its commit as
    /// the cause. It is sent again for as long as the store is unavailable or the app overloaded.
    pub async fn send<C>(
        &self,
        label: &str,
        command: C,
    ) -> Result<Receipt<A, A::Reply>, SendError<A::Rejection>>
    where
        A: Decide<C, Reply: Serialize + DeserializeOwned, Rejection: Serialize + DeserializeOwned>,
        C: Clone + Send + 'static,
    {
        let mut resend = Resend::new(self.delivery, label);
        loop {
            let (key, cause, metadata) = resend.envelope();
            let mut sending = self.entity.send(command.clone()).keyed(key, Some(cause));
            *sending.metadata_mut() = metadata;
            match sending.await {
                Err(SendError::NotApplied(obstacle) | SendError::InDoubt(obstacle))
                    if resend.waits_out(&obstacle) => {}
                Err(SendError::Invalid(invalid)) => {
                    self.delivery.note(&invalid);
                    return Err(invalid.into());
                }
                answer => return answer,
            }
            resend.pause().await;
        }
    }

    /// Looks at the entity's state, as [`Entity::read`] does.
    pub async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&A) -> T + Send + 'static,
    ) -> Result<Versioned<T>, Error> {
        let read = self.entity.read(look).await;
        if let Err(Error::Invalid(invalid)) = &read {
            self.delivery.note(invalid);
        }
        read
    }
}

impl<A: Evolve> IntoParticipants for Target<'_, A> {
    type Participants = Entity<A>;

    fn name(&self, names: &mut ParticipantNames) {
        self.entity.name(names);
    }
}

/// The part of sending a handler's command that does not depend on its type.
struct Resend<'a> {
    delivery: &'a Delivery,
    label: &'a str,
    backoff: Backoff,
}

impl<'a> Resend<'a> {
    fn new(delivery: &'a Delivery, label: &'a str) -> Self {
        Self { delivery, label, backoff: Backoff::FOR_STORES }
    }

    /// The command's key, cause and metadata, which are the same on every attempt.
    fn envelope(&self) -> (String, Cause, Metadata) {
        let Delivery { dispatcher, event: HandlerEvent { entry, .. }, .. } = self.delivery;
        let (commit, handler) = (&entry.stored.commit, dispatcher.stored_name().into());
        let Metadata { correlation, entries, .. } = commit.metadata();
        let present_name = dispatcher.processor.name.as_str().into();
        let propagated = &dispatcher.processor.node.settings.propagated;
        (
            format!("{}:{}", self.delivery.id(), self.label),
            Cause { handler, present_name, position: entry.position(), time: commit.time },
            Metadata::caused_by(commit.id, correlation.as_deref(), propagated.among(entries)),
        )
    }

    fn waits_out(&self, obstacle: &Obstacle) -> bool {
        let can_pass = match obstacle {
            Obstacle::Store(error) => error.is_transient(),
            Obstacle::Overloaded(_)
            | Obstacle::OutOfTurn
            | Obstacle::TimedOut
            | Obstacle::AuthorizationFailed(_) => true,
            Obstacle::Stopped => false,
        };
        can_pass && self.delivery.dispatcher.may_work()
    }

    fn pause(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(self.backoff.wait())
    }
}
