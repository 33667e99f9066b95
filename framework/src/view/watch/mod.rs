//! Live answers.
//!
//! Equal watches share one task, which reads again when the answer may have changed and someone
//! is waiting for news. A watch itself holds only its last answer, so it holds nobody up.

mod correction;
mod interests;
mod matcher;
mod shared;

use std::fmt;
use std::mem::{Discriminant, discriminant};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use tokio_util::sync::{CancellationToken, DropGuard};

pub(super) use self::shared::Watches;
use self::shared::{Published, SharedWatch};
use super::Seen;
use super::core::Core;
use super::question::{AnswerValue, SameTotal, ViewAnswer};
use super::read::AskedQuestion;
use super::reader::Freshness;
use crate::base::{Error, Obstacle};

/// A new answer to a watched read.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[serde(tag = "update", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Update<T> {
    /// It includes commits that are durable, but that the view's shards have not folded yet.
    Optimistic(Seen<T>),
    /// The view's shards have folded all that it includes.
    Confirmed(Seen<T>),
    /// The provisional answer before it was wrong, as when another node's commit came first.
    /// It may be provisional itself.
    Corrected(Seen<T>),
}

impl<T> Update<T> {
    /// The answer, whichever kind of update brought it.
    pub fn seen(&self) -> &Seen<T> {
        let (Self::Optimistic(seen) | Self::Confirmed(seen) | Self::Corrected(seen)) = self;
        seen
    }
}

/// Each answer, with whether it corrects the one before.
pub(super) type Answers = BoxStream<'static, Result<(Seen<AnswerValue>, bool), Error>>;

/// A live query: a stream that gives a read's answer now, and again whenever it changes.
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// use futures::TryStreamExt;
///
/// # #[tokio::main] async fn main() -> Outcome {
/// # let app = App::builder().aggregate::<Account>().projection::<Statement>();
/// # let app = app.open("memory:").await?;
/// let mut watch = app.view::<Statement>().get("ada").watch();
/// let first = watch.try_next().await?.unwrap();
/// assert_eq!(first.seen().value, None);
///
/// app.entity::<Account>("ada").send(Deposit(50)).await?;
/// let second = watch.try_next().await?.unwrap();
/// assert_eq!(second.seen().value, Some(Statement { paid_in: 50 }));
/// # Ok(()) }
/// ```
///
/// If you poll it slowly it skips some answers, but you always get the latest. It goes on after a
/// temporary error, and ends after a permanent one.
#[must_use = "streams do nothing unless they are polled"]
pub struct Watch<T> {
    answers: Answers,
    convert: fn(AnswerValue) -> T,
}

impl<T> Watch<T> {
    pub(super) fn new(answers: Answers, convert: fn(AnswerValue) -> T) -> Self {
        Self { answers, convert }
    }
}

impl<T> Stream for Watch<T> {
    type Item = Result<Update<T>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Poll::Ready(match ready!(self.answers.poll_next_unpin(context)) {
            None => None,
            Some(Err(error)) => Some(Err(error)),
            Some(Ok((seen, is_corrected))) => Some(Ok(match seen.map(self.convert) {
                seen if is_corrected => Update::Corrected(seen),
                seen if seen.provisional => Update::Optimistic(seen),
                seen => Update::Confirmed(seen),
            })),
        })
    }
}

impl<T> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}

pub(super) fn start(asked: AskedQuestion, how: Freshness, same_total: SameTotal) -> Answers {
    let shared = match asked {
        Ok((core, question)) => SharedWatch::join(core, question, how, same_total),
        Err(invalid) => return stream::iter([Err(invalid.into())]).boxed(),
    };
    let watcher = Watcher { shared, version: None, last: None, last_error: None };
    let answers = stream::unfold(Some(watcher), |watcher| async {
        let mut watcher = watcher?;
        let answer = watcher.next().await;
        let is_last = answer.as_ref().is_err_and(is_final);
        Some((answer, (!is_last).then_some(watcher)))
    });
    answers.fuse().boxed()
}

/// Runs a task until the guard is dropped, or the app ends.
fn spawn_guarded(core: &Core, task: impl Future<Output = ()> + Send + 'static) -> DropGuard {
    let dropped = CancellationToken::new();
    core.node.tasks.spawn(dropped.clone().run_until_cancelled_owned(task).map(drop));
    dropped.drop_guard()
}

fn is_final(error: &Error) -> bool {
    matches!(error, Error::Invalid(_) | Error::Unavailable(Obstacle::Stopped))
}

/// One caller's view of a shared watch.
struct Watcher {
    shared: Arc<SharedWatch>,
    /// The version of the last answer or error that it got.
    version: Option<u64>,
    /// The last answer that it got, with its version.
    last: Option<(u64, Arc<ViewAnswer>)>,
    /// The kind of the error that it told last, if it has told nothing since.
    last_error: Option<Discriminant<Error>>,
}

impl Watcher {
    async fn next(&mut self) -> Result<(Seen<AnswerValue>, bool), Error> {
        loop {
            let Published { version, result, corrects } = self.shared.after(self.version).await?;
            self.version = Some(version);
            let new = match result {
                Ok(new) => new,
                Err(error) => {
                    let kind = Some(discriminant(&error));
                    if std::mem::replace(&mut self.last_error, kind) == kind && !is_final(&error) {
                        continue;
                    }
                    return Err(error);
                }
            };
            let subject = &self.shared.subject;
            let (is_corrected, is_same) = match self.last.replace((version, new.clone())) {
                None => (false, false),
                Some((seen, old)) => match corrects {
                    Some((previous, is_corrected)) if previous == seen => {
                        (is_corrected, subject.is_same(&old, &new))
                    }
                    _ => (
                        Box::pin(subject.was_wrong(&old, &new)).await?,
                        subject.is_same(&old, &new),
                    ),
                },
            };
            if self.last_error.take().is_some() || is_corrected || !is_same {
                return Ok((new.seen.clone(), is_corrected));
            }
        }
    }
}
