//! A question to a view, waiting to be asked once or watched.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::core::Core;
use super::question::{AnswerValue, Question};
use super::reader::Freshness;
use super::{Watch, watch};
use crate::base::Error;
use crate::domain::{Invalid, Position, Projection};

/// An answer from a view, with how up to date it is.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Seen<T> {
    /// The answer.
    pub value: T,
    /// The highest position that it includes.
    pub position: Position,
    /// Whether it includes commits that the view's shards have not confirmed yet.
    pub provisional: bool,
    /// Whether one of its rows lacks an event that was [parked](crate::OnFailure::Park).
    pub incomplete: bool,
    /// Whether it comes from the previous revision's rows; see [`Read::or_outdated`].
    pub outdated: bool,
}

impl<T> Seen<T> {
    pub(super) fn map<U>(self, change: fn(T) -> U) -> Seen<U> {
        let Self { value, position, provisional, incomplete, outdated } = self;
        Seen { value: change(value), position, provisional, incomplete, outdated }
    }
}

/// A question and the view that it is for, or why it cannot be asked.
pub(super) type AskedQuestion = Result<(Arc<Core>, Question), Invalid>;

fn ask(
    asked: AskedQuestion,
    how: Freshness,
) -> BoxFuture<'static, Result<Seen<AnswerValue>, Error>> {
    match asked {
        Ok((core, question)) => {
            core.clone().detached(async move { Ok(core.answer(&question, how).await?.seen) })
        }
        Err(invalid) => Box::pin(std::future::ready(Err(invalid.into()))),
    }
}

/// A read of a view. Await it, or [`watch`](Self::watch) it.
///
/// Unless told otherwise it is *latest*: it includes every command that this node acknowledged
/// before it began, without waiting for the view's shards.
#[must_use = "nothing is read until this is awaited or watched"]
pub struct Read<P: Projection, T> {
    asked: AskedQuestion,
    how: Freshness,
    convert: fn(AnswerValue) -> T,
    projection: PhantomData<fn() -> P>,
}

/// The options that a single read and a query share.
macro_rules! freshness_options {
    () => {
        /// Shows only what the view's shards have folded and stored.
        pub fn confirmed(mut self) -> Self {
            self.how.is_confirmed = true;
            self
        }

        /// Includes everything through `position`, waiting if it must. Use it with a position
        /// from another node.
        pub fn after(mut self, position: Position) -> Self {
            self.how.after = self.how.after.max(position);
            self
        }

        /// While a new revision is being built, answers from the previous revision's rows instead
        /// of waiting. They stand still meanwhile, and must decode as the present type.
        pub fn or_outdated(mut self) -> Self {
            self.how.allows_outdated = true;
            self
        }
    };
}
pub(super) use freshness_options;

impl<P: Projection, T: Send + 'static> Read<P, T> {
    pub(super) fn new(asked: AskedQuestion, how: Freshness, convert: fn(AnswerValue) -> T) -> Self {
        Self { asked, how, convert, projection: PhantomData }
    }

    freshness_options!();

    /// Gives the answer now, and again whenever it changes.
    pub fn watch(self) -> Watch<T>
    where
        T: Clone + PartialEq + Sync,
    {
        Watch::new(watch::start(self.asked, self.how, same_total::<T>), self.convert)
    }
}

fn same_total<T: PartialEq + 'static>(first: &dyn Any, second: &dyn Any) -> bool {
    first.downcast_ref::<Option<T>>() == second.downcast_ref()
}

impl<P: Projection, T: Send + 'static> IntoFuture for Read<P, T> {
    type Output = Result<Seen<T>, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let (answer, convert) = (ask(self.asked, self.how), self.convert);
        Box::pin(async move { Ok(answer.await?.map(convert)) })
    }
}

impl<P: Projection, T> fmt::Debug for Read<P, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Read").field("view", &P::NAME).field("how", &self.how).finish()
    }
}
