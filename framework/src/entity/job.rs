//! A request on its way through an entity, with the way back to its caller.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tracing::field::display;

use super::error::RequestError;
use super::request::Request;
use super::typed::EntityState;
use crate::domain::Position;
use crate::journal::Entry;
use crate::store::Head;

pub(super) struct Job {
    pub request: Box<Request>,
    pub ticket: Ticket,
    /// Its share of the app's pending commands, once it is admitted.
    pub permit: Option<OwnedSemaphorePermit>,
    caller: oneshot::Sender<JobResult>,
}

pub(super) type JobResult = Result<Response, RequestError>;

pub(super) enum Response {
    /// The request with its outcome, and the entity's head after it.
    Decided(Box<Request>, Head),
    /// The commit that first used the request's key, and where that commit's transaction ends.
    Repeated(Arc<Entry>, Position),
}

impl Job {
    pub fn new(request: Box<Request>) -> (Self, oneshot::Receiver<JobResult>) {
        let (caller, answer) = oneshot::channel();
        (Self { request, ticket: Ticket::default(), permit: None, caller }, answer)
    }

    /// Hears which commit is its own, before it is answered.
    pub fn stored(&self, entry: &Entry) {
        self.request.span.record("commit", display(entry.stored.commit.id));
        self.request.span.record("position", display(entry.position()));
    }

    /// Tells the outcome, now that it and all that it was decided on are durable.
    pub fn answer(mut self, state: &dyn EntityState, head: Head) {
        self.request.body.finish(state);
        self.send_answer(head);
    }

    /// The second half of [`answer`](Self::answer), for a request that has been finished.
    pub fn send_answer(self, head: Head) {
        let _ = self.caller.send(Ok(Response::Decided(self.request, head)));
    }

    /// Tells the outcome that the same key had before.
    pub fn repeat(self, first: Arc<Entry>, end: Position) {
        if let Err(invalid) = self.request.options.check_repeat(&first) {
            return self.fail(invalid.into());
        }
        self.stored(&first);
        let _ = self.caller.send(Ok(Response::Repeated(first, end)));
    }

    pub fn fail(self, error: RequestError) {
        let _ = self.caller.send(Err(error));
    }
}

/// Settles the race between an entity that takes a job and a caller who stops waiting for it, so
/// that a command reported as not applied never runs.
#[derive(Clone, Default)]
pub(super) struct Ticket(Arc<AtomicU8>);

impl Ticket {
    const QUEUED: u8 = 0;
    const TAKEN: u8 = 1;
    const ABANDONED: u8 = 2;

    /// Whether the entity may decide the job.
    pub fn take(&self) -> bool {
        self.0.compare_exchange(Self::QUEUED, Self::TAKEN, SeqCst, SeqCst).is_ok()
    }

    /// The caller gives the job up, unless it has been taken. Says whether it did.
    pub fn withdraw(&self) -> bool {
        self.0.compare_exchange(Self::QUEUED, Self::ABANDONED, SeqCst, SeqCst).is_ok()
    }

    pub fn is_abandoned(&self) -> bool {
        self.0.load(SeqCst) == Self::ABANDONED
    }

    /// The entity knows that nothing of the job was stored, and queues it again.
    pub fn put_back(&self) {
        let _ = self.0.compare_exchange(Self::TAKEN, Self::QUEUED, SeqCst, SeqCst);
    }

    /// The caller stops waiting. Says whether the job is sure never to take effect.
    pub fn abandon(&self) -> bool {
        self.0.swap(Self::ABANDONED, SeqCst) == Self::QUEUED
    }
}
