//! A command as an authorization hook sees it.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use parking_lot::ReentrantMutex;

use super::job::Job;
use crate::domain::{EntityKey, Metadata};

/// A command or a transaction that waits to be [authorized](crate::Builder::authorize).
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// async fn authorize(_: App, envelope: Envelope) -> Result<(), Denial> {
///     let user = envelope.metadata().get("user").ok_or(Denial::new("log in first"))?;
///     let is_deposit = envelope.command(|_: &Deposit| ()).is_some();
///     let is_owner = envelope.entities().iter().all(|it| it.id_of::<Account>() == Some(user.into()));
///     if is_deposit || is_owner { Ok(()) } else { Err(Denial::new("this account is not yours")) }
/// }
///
/// # #[tokio::main] async fn main() -> Outcome {
/// let app = App::builder().aggregate::<Account>().authorize(authorize).open("memory:").await?;
/// let account = app.entity::<Account>("ada");
///
/// account.send(Deposit(50)).metadata("user", "bo").await?;
/// assert!(account.send(Withdraw(30)).metadata("user", "bo").await.is_err());
/// account.send(Withdraw(30)).metadata("user", "ada").await?;
/// # Ok(()) }
/// ```
pub struct Envelope {
    entities: Vec<EntityKey>,
    is_transaction: bool,
    metadata: Metadata,
    handler: Option<String>,
    /// The lock makes it `Sync`, which a command need not be.
    job: Lent,
}

/// A job that a hook may look at, until its sender takes it back.
pub(super) type Lent = Arc<ReentrantMutex<RefCell<Option<Job>>>>;

impl Envelope {
    pub(super) fn new(entity: &EntityKey, job: Job) -> (Self, Lent) {
        let options = &job.request.options;
        let entities = match job.request.participants() {
            [] => vec![entity.clone()],
            all => all.iter().map(|address| address.key.clone()).collect(),
        };
        let metadata = options.metadata.as_deref().cloned().unwrap_or_default();
        let handler = options.cause().map(|cause| cause.present_name.to_string());
        let is_transaction = !job.request.participants().is_empty();
        let job = Arc::new(ReentrantMutex::new(RefCell::new(Some(job))));
        (Self { entities, is_transaction, metadata, handler, job: job.clone() }, job)
    }

    /// The entity that it is sent to, or all of a transaction's participants.
    pub fn entities(&self) -> &[EntityKey] {
        &self.entities
    }

    /// Whether it is a transaction.
    pub fn is_transaction(&self) -> bool {
        self.is_transaction
    }

    /// Its metadata.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The handler that sends it, if one does.
    pub fn handler(&self) -> Option<&str> {
        self.handler.as_deref()
    }

    /// Looks at the command, if it is a `C`.
    ///
    /// For a transaction it is always `None`, since its commands are not known until it runs.
    pub fn command<C: 'static, T>(&self, look: impl FnOnce(&C) -> T) -> Option<T> {
        self.job.lock().borrow().as_ref()?.request.body.command()?.downcast_ref().map(look)
    }
}

impl fmt::Debug for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope")
            .field("entities", &self.entities)
            .field("metadata", &self.metadata)
            .field("handler", &self.handler)
            .finish_non_exhaustive()
    }
}
