//! What operations say when they fail, and what to do next.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::domain::{Denial, EntityKey, Invalid, Position};
use crate::store::{StoreError, Stored};

/// Why a command failed. `R` is the aggregate's rejection.
///
/// ```no_run
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # async fn example(account: Entity<Account>) -> Outcome {
/// match account.send(Withdraw(30)).once("request-17").await {
///     Ok(receipt) => println!("{} is left", receipt.reply),
///     Err(SendError::Rejected(Refusal::InsufficientFunds)) => println!("the balance is too low"),
///     Err(SendError::NotApplied(_) | SendError::InDoubt(_)) => println!("retry with this key"),
///     Err(error) => return Err(error.into()),
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError<R> {
    /// The aggregate refused it.
    #[error("the command was rejected: {0:?}")]
    Rejected(R),
    /// This attempt stored nothing. Send it again.
    #[error("the command was not applied, and can be sent again: {0}")]
    NotApplied(Obstacle),
    /// It may be stored, now or later. Send it again with the same [key](crate::Sending::once).
    #[error("the command may have been applied, so send it again only with the same key: {0}")]
    InDoubt(Obstacle),
    /// Nothing was stored, and sending it again cannot help.
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

/// What kept an operation from finishing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The queue or other bounded resource that is named here is full.
    #[error("there are too many {0}")]
    Overloaded(&'static str),
    /// The command [follows](crate::Sending::follows) one that the entity has not had.
    #[error("the command that it follows has not been applied")]
    OutOfTurn,
    /// The app's [hook](crate::Builder::authorize) failed, for this reason, before it could say
    /// whether the command is allowed.
    #[error("its authorization could not be checked: {0}")]
    AuthorizationFailed(String),
    /// The deadline passed.
    #[error("the deadline passed")]
    TimedOut,
    /// The app has stopped, or is stopping.
    #[error("the app has stopped")]
    Stopped,
}

/// Why a read, a wait or an operator's request failed.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Something is in the way, perhaps only for now.
    #[error(transparent)]
    Unavailable(#[from] Obstacle),
    /// Asking again cannot help.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// A view or handler did not get far enough before the deadline. Ask again.
    #[error("{name} has reached {reached}, and the answer needs {needed}: try again")]
    #[non_exhaustive]
    Behind {
        /// The view or handler.
        name: String,
        /// How far it is.
        reached: Position,
        /// How far it must be.
        needed: Position,
    },
    /// A view is still being built, and has no complete rows to show. Ask again.
    #[error("{name} is being built, and is about {:.0}% done", progress * 100.0)]
    #[non_exhaustive]
    Rebuilding {
        /// The view.
        name: String,
        /// About how much is done, from 0 to 1.
        progress: f64,
    },
    /// A shard that the answer needs has stopped at a commit. Fix the cause and resume it.
    #[error(transparent)]
    Halted(Box<Failure>),
    /// The view's rows were removed, or replaced by another node's newer revision.
    #[error("the rows of {name} were removed: rebuild it, or run its newest revision")]
    #[non_exhaustive]
    Removed {
        /// The view.
        name: String,
    },
    /// Something still needs the commits of an entity, so it was not purged. Ask again later.
    #[error("{entity} cannot be purged yet: it waits for {}", listed(blockers))]
    #[non_exhaustive]
    PurgeBlocked {
        /// The entity.
        entity: EntityKey,
        /// What the purge waits for.
        blockers: Vec<PurgeBlocker>,
    },
    /// The app has work left that is paused, or was not done before the deadline.
    #[error("the app has not settled: it waits for {}", waiting_for.join("; and for "))]
    #[non_exhaustive]
    Unsettled {
        /// Each part that has work left, with what holds it up, in words for a person.
        waiting_for: Vec<String>,
    },
}

/// Something that still needs commits which are to be purged.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PurgeBlocker {
    /// The view of this name, or a rebuild of it, has not folded them on some node.
    #[error("the view {0}")]
    View(String),
    /// The handler of this name has not passed them.
    #[error("the handler {0}")]
    Handler(String),
    /// The read model of this name has not passed them, or does not say how far it is.
    #[error("the read model {0}")]
    ReadModel(String),
    /// The bookmark of this name lies before them.
    #[error("the bookmark {0:?}")]
    Bookmark(String),
    /// One of their events is a dead letter, or waits behind one.
    #[error("the dead letter {key:?} of the handler {handler}")]
    DeadLetter {
        /// The handler.
        handler: String,
        /// The key that is parked.
        key: String,
    },
}

fn listed(blockers: &[PurgeBlocker]) -> String {
    blockers.iter().map(PurgeBlocker::to_string).collect::<Vec<_>>().join(", ")
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(error.into())
    }
}

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        Self::failed(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Halted(Box::new(failure))
    }
}

/// The commit on which a projection or a handler failed.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[error("{name} failed at position {position}, on {entity}: {reason}")]
#[non_exhaustive]
pub struct Failure {
    /// The projection or handler.
    pub name: String,
    /// The commit's position.
    pub position: Position,
    /// The entity that stored the commit.
    pub entity: EntityKey,
    /// What went wrong, cut to 1 KiB.
    pub reason: String,
    /// Whether another release may get past the commit. Only the node that failed knows.
    #[serde(skip)]
    pub(crate) is_unreadable: bool,
}

/// A failure equals its stored copy.
impl PartialEq for Failure {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.position, &self.entity, &self.reason)
            == (&other.name, other.position, &other.entity, &other.reason)
    }
}

impl Eq for Failure {}

impl Failure {
    pub(crate) fn invalid(name: &str, at: &Stored, why: &Invalid) -> Self {
        Self { is_unreadable: why.is_unreadable(), ..Self::new(name, at, why) }
    }

    pub(crate) fn new(name: &str, at: &Stored, reason: impl Display) -> Self {
        let mut reason = reason.to_string();
        reason.truncate(reason.floor_char_boundary(1024));
        let (position, entity) = (at.position, at.entity.clone());
        Self { name: name.to_owned(), position, entity, reason, is_unreadable: false }
    }
}

/// Why an app did not open.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The store did not open.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// What was given to the builder does not fit together.
    #[error(transparent)]
    Invalid(#[from] Invalid),
}
