//! Which participant rejected a transaction, and why.

use std::any::Any;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::domain::{EntityKey, NoRejection};

/// A participant's rejection, on its way out of a transaction's closure.
///
/// Return it, usually with `?`, and nothing is stored. The caller gets the rejection itself, in the
/// aggregate's own type. If the closure drops it and goes on, only that one command had no effect.
#[must_use = "the transaction goes on unless this is returned"]
pub struct Rejected {
    /// The participant's number, counting through all tuples and lists.
    pub(super) index: usize,
    pub(super) rejection: Box<dyn Any>,
}

/// Stands in a [`Rejected`] for a command to this entity, which is closed.
pub(super) struct ClosedParticipant(pub EntityKey);

impl Rejected {
    pub(super) fn closed(index: usize, entity: EntityKey) -> Self {
        Self { index, rejection: Box::new(ClosedParticipant(entity)) }
    }
}

impl fmt::Debug for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected").field("participant", &self.index).finish_non_exhaustive()
    }
}

/// Which participant in a tuple rejected a transaction, and why. It prints as that participant's
/// own rejection.
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # #[tokio::main] async fn main() -> Outcome {
/// # let app = App::builder().aggregate::<Account>().open("memory:").await?;
/// let accounts = (app.entity::<Account>("ada"), app.entity::<Account>("bo"));
/// let transfer = app.transact(accounts, |(from, to)| {
///     from.send(Withdraw(30))?;
///     to.send(Deposit(30))
/// });
/// assert!(matches!(
///     transfer.await,
///     Err(SendError::Rejected(RejectedBy::First(Refusal::InsufficientFunds)))
/// ));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "participant", content = "rejection", rename_all = "lowercase")]
pub enum RejectedBy<A, B, C = NoRejection, D = NoRejection> {
    /// The tuple's first member rejected it.
    First(A),
    /// Its second did.
    Second(B),
    /// Its third did.
    Third(C),
    /// Its fourth did.
    Fourth(D),
}

impl<A: Display, B: Display, C: Display, D: Display> Display for RejectedBy<A, B, C, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::First(rejection) => rejection.fmt(f),
            Self::Second(rejection) => rejection.fmt(f),
            Self::Third(rejection) => rejection.fmt(f),
            Self::Fourth(rejection) => rejection.fmt(f),
        }
    }
}

/// The rejection of a transaction whose participants are a list. Its text is that of the
/// participant's own rejection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RejectedAt<R> {
    /// Where in the list the participant is.
    pub index: usize,
    /// Why it refused.
    pub rejection: R,
}

impl<R: Display> Display for RejectedAt<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rejection.fmt(f)
    }
}
