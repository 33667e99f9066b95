//! What an application says about a handler.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::Delivery;
use crate::base::{Backoff, guarded_async};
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

/// Awaits the application's code, turning a panic into an error that is an [`Invalid`].
pub(super) async fn attempt<T>(
    during: &'static str,
    code: impl Future<Output = Result<T, HandlerError>>,
) -> Result<T, HandlerError> {
    guarded_async(during, code).await?
}

/// What a handler does about the events of `A`. Implement it with
/// [`#[async_trait]`](macro@crate::async_trait), and write the lifetime in `Fact<'_, A>`: without
/// it, the compiler says that `handle`'s lifetimes do not match (E0195).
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

/// A handler with its settings, to be given to [`Builder::handler`](crate::Builder::handler).
#[must_use]
pub struct Handler<H> {
    code: Arc<H>,
    pub(crate) declaration: Declaration,
}

pub(crate) struct Declaration {
    pub name: String,
    pub(super) start: Start,
    pub selection: Selection,
    pub(super) sources: Vec<(&'static str, Box<dyn Source>)>,
    pub shards: u16,
    pub concurrency: usize,
    pub attempts: u32,
    pub(super) backoff: Backoff,
    pub(super) on_failure: OnFailure,
}

impl<H: Send + Sync + 'static> Handler<H> {
    /// A handler whose checkpoints are stored under `name`. Give it a source with [`of`](Self::of).
    pub fn new(name: impl Into<String>, start: Start, code: H) -> Self {
        let declaration = Declaration {
            name: name.into(),
            start,
            selection: Selection::default(),
            sources: Vec::new(),
            shards: 1,
            concurrency: 16,
            attempts: 10,
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(30)),
            on_failure: OnFailure::Halt,
        };
        Self { code: Arc::new(code), declaration }
    }

    /// Gives it the events of `A`.
    pub fn of<A: Evolve>(mut self) -> Self
    where
        H: Handle<A>,
    {
        self.declaration.selection.add::<A>();
        self.declaration.sources.push((A::NAME, Box::new(Typed(self.code.clone(), PhantomData))));
        self
    }

    /// Keeps to events with this tag, or with any other tag or name that is given.
    pub fn tagged(mut self, tag: impl Into<String>) -> Self {
        self.declaration.selection.tags.push(tag.into());
        self
    }

    /// Keeps to events with this name, or with any other tag or name that is given.
    pub fn named(mut self, event: impl Into<String>) -> Self {
        self.declaration.selection.names.push(event.into());
        self
    }

    /// Into how many parts its keys are divided, to halt apart and to spread over nodes. The
    /// default is 1, and it can change between runs.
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
        self.declaration.attempts = attempts;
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
}

impl<H> fmt::Debug for Handler<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handler").field(&self.declaration.name).finish()
    }
}

/// A handler's code for one aggregate, without their types.
#[async_trait]
pub(super) trait Source: Send + Sync {
    /// The index and the key of each wanted event in a commit.
    fn keys(&self, selection: &Selection, entry: &Entry) -> Result<Vec<(usize, String)>, Invalid>;

    async fn handle(&self, delivery: &Delivery) -> Result<(), HandlerError>;
}

struct Typed<H, A>(Arc<H>, PhantomData<fn(A)>);

#[async_trait]
impl<H: Handle<A>, A: Evolve> Source for Typed<H, A> {
    fn keys(&self, selection: &Selection, entry: &Entry) -> Result<Vec<(usize, String)>, Invalid> {
        let keyed = |found: Result<_, Invalid>| {
            let (index, fact) = found?;
            let key = guarded("key", || self.0.key(&fact))?;
            limits::check("a handler's key", key.len(), limits::ID).map(|()| (index, key))
        };
        selection.facts::<A>(entry).map(keyed).collect()
    }

    async fn handle(&self, delivery: &Delivery) -> Result<(), HandlerError> {
        let Some(fact) = delivery.parcel.entry.fact::<A>(delivery.parcel.index)? else {
            return Ok(());
        };
        self.0.handle(&fact, delivery).await
    }
}

impl Declaration {
    pub(super) fn source(&self, entry: &Entry) -> Option<&dyn Source> {
        self.sources
            .iter()
            .find(|(name, _)| *name == entry.aggregate())
            .map(|(_, source)| &**source)
    }
}
