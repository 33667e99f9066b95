//! The handle through which an application reaches one entity.

use std::fmt;
use std::marker::PhantomData;

use super::Sending;
use super::address::Address;
use super::command::ReadBody;
use super::life::Life;
use super::request::Request;
use super::typed::{EntityState, downcast, downcast_mut, parse_id};
use crate::base::Error;
use crate::domain::{Decide, Evolve, Invalid, Position, Slice};
use crate::journal::{Moment, Versioned, state_at};
use crate::store::Head;

/// A handle to one entity, for sending it commands and reading its state.
///
/// [`App::entity`](crate::App::entity) gives one. It is cheap, and starts no actor until used.
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # #[tokio::main] async fn main() -> Outcome {
/// # let app = App::builder().aggregate::<Account>().open("memory:").await?;
/// let account = app.entity::<Account>("ada");
/// account.send(Deposit(50)).await?;
/// account.send(Withdraw(30)).await?;
///
/// let now = account.read(|account| account.balance).await?;
/// assert_eq!((now.value, now.version), (20, 2));
///
/// let after_one_event = account.at(1).await?.value;
/// assert_eq!(after_one_event.balance, 50);
/// # Ok(()) }
/// ```
pub struct Entity<A: Evolve> {
    pub(super) address: Address,
    aggregate: PhantomData<fn() -> A>,
}

impl<A: Evolve> Entity<A> {
    pub(super) fn new(address: Address) -> Self {
        Self { address, aggregate: PhantomData }
    }

    /// Prepares a command. Await the result to send it.
    pub fn send<C: Send + 'static>(&self, command: C) -> Sending<A, C>
    where
        A: Decide<C>,
    {
        Sending::new(self.address.clone(), command)
    }

    /// Looks at the entity's state. It reflects every command that was acknowledged before, on
    /// any node, and only what is durable.
    pub async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&A) -> T + Send + 'static,
    ) -> Result<Versioned<T>, Error> {
        let look = Some(move |state: &dyn EntityState| look(downcast(state)));
        let request = Request::plain(ReadBody { look, value: None });
        let (mut request, Head { version, position }) = self.address.ask(request).await?;
        let value: &mut Option<Result<T, Invalid>> = downcast_mut(request.body.outcome());
        let value = value.take().expect("a read is answered once it has looked")?;
        Ok(Versioned { value, version, position })
    }

    /// The entity's state at a version, position or time, replayed from its first event. A moment
    /// beyond its end gives its present state.
    pub async fn at(&self, moment: impl Into<Moment>) -> Result<Versioned<A>, Error> {
        parse_id::<A>(&self.address.key)?;
        let node = &self.address.directory()?.shared.node;
        node.tasks.unless_stopped(state_at(node, &self.address.key, moment.into())).await?
    }

    /// Closes it from outside its rules, as [`Effect::close`](crate::Effect::close) does from a
    /// decision, and gives the position of that commit. Closing it again changes nothing.
    pub async fn close(&self) -> Result<Position, Error> {
        self.address.after_enqueued().await?;
        let (found, position) = self.address.advance(Life::Closed).await?;
        found.check_readable(&self.address.key)?;
        Ok(position)
    }

    /// Whether it has been closed, and perhaps purged too.
    pub async fn is_closed(&self) -> Result<bool, Error> {
        Ok(self.address.advance(Life::Open).await?.0 != Life::Open)
    }

    /// The slice of its id. Route each slice to one node, and entities will rarely conflict.
    pub fn slice(&self) -> Slice {
        Slice::of(&self.address.key.id().to_owned())
    }
}

impl<A: Evolve> Clone for Entity<A> {
    fn clone(&self) -> Self {
        Self::new(self.address.clone())
    }
}

impl<A: Evolve> fmt::Debug for Entity<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Entity({})", self.address.key)
    }
}
