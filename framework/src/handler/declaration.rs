//! What an application says about a handler.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::Delivery;
use super::event::HandlerEvent;
use crate::base::Backoff;
use crate::domain::{Evolve, Fact, Invalid, OnFailure, guarded, limits};
use crate::journal::{Entry, Selection};

/// Any error. A handler that returns one is called again with the same event.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// An error with its causes, since drivers often say little more than "db error" at the top.
pub(super) fn explain(error: HandlerError) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// What a handler does about the events of `A`. Register it with a [`Handler`].
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// struct ChargeFees;
///
/// #[evenfold::async_trait]
/// impl Handle<Account> for ChargeFees {
///     async fn handle(
///         &self,
///         fact: &Fact<'_, Account>,
///         delivery: &Delivery,
///     ) -> Result<(), HandlerError> {
///         if let AccountEvent::Withdrawn { .. } = fact.event {
///             // This takes effect once, even if the event is delivered again.
///             delivery.entity::<Account>("fees").send("fee", Deposit(1)).await?;
///         }
///         Ok(())
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Outcome {
/// let handler = Handler::new("fees", Start::Beginning, ChargeFees).of::<Account>();
/// let app = App::builder().aggregate::<Account>().handler(handler).open("memory:").await?;
/// app.entity::<Account>("ada").send(Deposit(50)).await?;
/// app.entity::<Account>("ada").send(Withdraw(30)).await?;
///
/// app.settled().await?;
/// assert_eq!(app.entity::<Account>("fees").read(|fees| fees.balance).await?.value, 1);
/// # Ok(()) }
/// ```
///
/// Implement it with [`#[async_trait]`](macro@crate::async_trait), and write the lifetime in
/// `Fact<'_, A>`. Without it, the compiler says that `handle`'s lifetimes do not match (E0195).
#[async_trait]
pub trait Handle<A: Evolve>: Send + Sync + 'static {
    /// The key whose order is kept: events with one key are handled one at a time, in the
    /// journal's order. It must depend on nothing but the fact.
    fn key(&self, fact: &Fact<'_, A>) -> String {
        fact.id.to_string()
    }

    /// Acts on one event, at least once. Commands sent through `delivery` take effect only once.
    async fn handle(&self, fact: &Fact<'_, A>, delivery: &Delivery) -> Result<(), HandlerError>;
}

/// Where a handler starts the first time that it runs on a store. Later it goes on from its
/// checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With the journal's first event.
    Beginning,
    /// With the first event that is stored after the app has opened.
    Now,
}

/// An event handler with its settings, for [`Builder::handler`](crate::Builder::handler).
///
/// Its code is a type that implements [`Handle`].
///
/// ```no_run
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # async fn example(mailer: impl Handle<Account>) -> Outcome {
/// let handler = Handler::new("mailer", Start::Now, mailer)
///     .of::<Account>()
///     .named("Withdrawn")
///     .attempt_timeout(Duration::from_secs(5))
///     .retry_forever();
/// let app = App::builder().aggregate::<Account>().handler(handler).open("./data").await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Handler<H> {
    code: Arc<H>,
    pub(crate) declaration: Declaration,
}

pub(crate) struct Declaration {
    pub name: String,
    /// Its first name, which is in its marks and in its deliveries' ids.
    pub stored_name: String,
    pub start: Start,
    pub selection: Selection,
    sources: Vec<(&'static str, Box<dyn UntypedHandler>)>,
    pub shards: u16,
    pub(super) concurrency: usize,
    /// `None` is for ever.
    pub(super) attempts: Option<u32>,
    pub(super) attempt_timeout: Option<Duration>,
    pub(super) stuck_after: Duration,
    pub(super) backoff: Backoff,
    pub(super) on_failure: OnFailure,
    pub accepts_purged: bool,
}

impl<H: Send + Sync + 'static> Handler<H> {
    /// A handler whose checkpoints are stored under `name`. Give it a source with [`of`](Self::of).
    pub fn new(name: impl Into<String>, start: Start, code: H) -> Self {
        Self { code: Arc::new(code), declaration: Declaration::new(name.into(), start) }
    }

    /// After a rename, gives the first name that it had. Its checkpoints and dead letters stay under
    /// that name and its deliveries keep their ids, so keep this through later renames too.
    pub fn was(mut self, first_name: impl Into<String>) -> Self {
        self.declaration.stored_name = first_name.into();
        self
    }

    /// Gives it the events of `A`.
    pub fn of<A: Evolve>(mut self) -> Self
    where
        H: Handle<A>,
    {
        self.declaration.selection.add::<A>();
        self.declaration
            .add_source(A::NAME, Box::new(TypedHandler(self.code.clone(), PhantomData)));
        self
    }

    /// Selects only events with this tag. With several tags or [names](Self::named), an event needs
    /// any one of them.
    pub fn tagged(mut self, tag: impl Into<String>) -> Self {
        self.declaration.selection.tags.push(tag.into());
        self
    }

    /// Selects only events with this name. With several names or [tags](Self::tagged), an event
    /// needs any one of them.
    pub fn named(mut self, event: impl Into<String>) -> Self {
        self.declaration.selection.names.push(event.into());
        self
    }

    /// How many shards its keys are divided among. Shards can run on different nodes, and one that
    /// halts does not stop the others. The default is 1, and it can change between runs.
    pub fn shards(mut self, shards: u16) -> Self {
        self.declaration.shards = shards;
        self
    }

    /// How many events it handles at once on one node, each with another key. The default is 16.
    pub fn concurrency(mut self, workers: usize) -> Self {
        self.declaration.concurrency = workers;
        self
    }

    /// How often an event is tried before the handler gives up on it. The default is 10.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.declaration.attempts = Some(attempts);
        self
    }

    /// Never gives up on an event, so that it waits out an outage of any length. This takes the
    /// place of [`attempts`](Self::attempts).
    pub fn retry_forever(mut self) -> Self {
        self.declaration.attempts = None;
        self
    }

    /// Cancels an attempt that takes longer than this, by dropping its future, and counts it as
    /// failed. By default an attempt may take any time.
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.declaration.attempt_timeout = Some(timeout);
        self
    }

    /// How long after its first attempt began an undelivered event is listed in the status as
    /// [stuck](crate::ProcessorStatus::stuck). The default is 10 seconds.
    pub fn stuck_after(mut self, age: Duration) -> Self {
        self.declaration.stuck_after = age;
        self
    }

    /// The pauses between attempts, which double. The default is from 100 ms to 30 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.declaration.backoff = Backoff::new(first, longest);
        self
    }

    /// What happens when it gives up on an event. The default is to halt.
    pub fn on_failure(mut self, on_failure: OnFailure) -> Self {
        self.declaration.on_failure = on_failure;
        self
    }

    /// Lets it start from before a [purge](crate::App::purge), and so miss the events of the purged
    /// entities. By default it halts instead. Later purges wait for it either way.
    pub fn accept_purged(mut self) -> Self {
        self.declaration.accepts_purged = true;
        self
    }
}

impl<H> fmt::Debug for Handler<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handler").field(&self.declaration.name).finish()
    }
}

/// A handler's code for one aggregate, without their types. The application's crate compiles this
/// for each pair of them, so it does nothing else.
trait UntypedHandler: Send + Sync {
    /// `None` if the event has no such part.
    fn key(&self, entry: &Entry, index: usize, part: usize) -> Result<Option<String>, Invalid>;

    fn handle<'a>(&'a self, delivery: &'a Delivery) -> BoxFuture<'a, Result<(), HandlerError>>;
}

struct TypedHandler<H, A>(Arc<H>, PhantomData<fn(A)>);

impl<H: Handle<A>, A: Evolve> UntypedHandler for TypedHandler<H, A> {
    fn key(&self, entry: &Entry, index: usize, part: usize) -> Result<Option<String>, Invalid> {
        let Some(fact) = entry.fact::<A>(index, part)? else { return Ok(None) };
        Ok(Some(self.0.key(&fact)))
    }

    fn handle<'a>(&'a self, delivery: &'a Delivery) -> BoxFuture<'a, Result<(), HandlerError>> {
        Box::pin(async move {
            let HandlerEvent { entry, index } = &delivery.event;
            let Some(fact) = entry.fact::<A>(*index, delivery.part)? else { return Ok(()) };
            self.0.handle(&fact, delivery).await
        })
    }
}

impl Declaration {
    fn new(name: String, start: Start) -> Self {
        Self {
            stored_name: name.clone(),
            name,
            start,
            selection: Selection::default(),
            sources: Vec::new(),
            shards: 1,
            concurrency: 16,
            attempts: Some(10),
            attempt_timeout: None,
            stuck_after: Duration::from_secs(10),
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(30)),
            on_failure: OnFailure::Halt,
            accepts_purged: false,
        }
    }

    fn add_source(&mut self, aggregate: &'static str, source: Box<dyn UntypedHandler>) {
        self.sources.push((aggregate, source));
    }

    /// Refuses settings with which no event could be delivered.
    pub fn check(&self) -> Result<(), Invalid> {
        let lack = match self {
            Self { concurrency: 0, .. } => "workers",
            Self { attempts: Some(0), .. } => "attempts",
            Self { attempt_timeout: Some(Duration::ZERO), .. } => "time for an attempt",
            _ => return Ok(()),
        };
        Err(Invalid::malformed("a handler", format_args!("{} has no {lack}", self.name)))
    }

    fn source(&self, entry: &Entry) -> Option<&dyn UntypedHandler> {
        let source = self.sources.iter().find(|(name, _)| *name == entry.aggregate());
        source.map(|(_, source)| &**source)
    }

    /// The index and the key of each event in a commit that the handler wants. An event that
    /// is split comes once for each key that its parts have.
    pub(super) fn keys(&self, entry: &Entry) -> Result<Vec<(usize, String)>, Invalid> {
        let mut keys = Vec::new();
        let Some(source) = self.source(entry) else { return Ok(keys) };
        for index in 0..entry.event_count() {
            let first = keys.len();
            for part in self.selection.parts(entry, index)? {
                if let Some(key) = guarded("key", || source.key(entry, index, part))??
                    && keys[first..].iter().all(|(_, earlier)| *earlier != key)
                {
                    limits::check("a handler's key", key.len(), limits::ID)?;
                    keys.push((index, key));
                }
            }
        }
        Ok(keys)
    }

    /// Hands over an event, or in turn those of its parts that have `key`.
    pub(super) async fn handle(&self, key: &str, delivery: &Delivery) -> Result<(), HandlerError> {
        let Delivery { dispatcher, event, attempt, .. } = delivery;
        let (node, HandlerEvent { entry, index }) = (&dispatcher.processor.node, event);
        let Some(source) = self.source(entry) else { return Ok(()) };
        let Some(parts) = self.selection.parts_if_split(node, entry, *index).await? else {
            return source.handle(delivery).await;
        };
        for part in parts {
            if source.key(entry, *index, part)?.is_some_and(|own| own == key) {
                let (dispatcher, event) = (dispatcher.clone(), event.clone());
                let (attempt, has_met_unreadable) = (*attempt, delivery.has_met_unreadable.clone());
                source
                    .handle(&Delivery { dispatcher, event, part, attempt, has_met_unreadable })
                    .await?;
            }
        }
        Ok(())
    }
}
