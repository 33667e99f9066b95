//! Asking the application's hook about each command, before it is queued.
//!
//! An awaited command is checked in its caller's future, where it holds nothing. An enqueued one is
//! checked in a task, and keeps its place: whatever is sent to its entity later waits for it.

use std::sync::Arc;

use foldhash::HashMap;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Envelope;
use super::admission::{Waiting, admit_now};
use super::directory::Directory;
use super::error::RequestError;
use super::job::Job;
use crate::base::{Obstacle, guarded_async};
use crate::domain::{Denial, EntityKey, Invalid};

/// The application's hook. Its future's error is that the app has stopped.
pub(crate) type Hook = Box<dyn Fn(Envelope) -> HookFuture + Send + Sync>;
type HookFuture = BoxFuture<'static, Result<Result<(), Denial>, Obstacle>>;

/// Cancelled once an enqueued command, and all before it, have been queued or refused.
type Turn = Arc<CancellationToken>;

pub(super) struct Authorizer {
    hook: Hook,
    /// The last enqueued command of each entity that has one which is still being checked.
    last_turns: Mutex<HashMap<EntityKey, Turn>>,
}

impl Authorizer {
    pub fn new(hook: Hook) -> Arc<Self> {
        Arc::new(Self { hook, last_turns: Mutex::default() })
    }

    /// Gives the job back if it is allowed, once those enqueued before it have been queued.
    pub async fn authorize(
        &self,
        entity: &EntityKey,
        job: Job,
        deadline: Instant,
    ) -> Result<Job, RequestError> {
        let earlier: Vec<_> = {
            let participants = job.request.participants().iter().map(|it| &it.key);
            let turns = self.last_turns.lock();
            participants.chain([entity]).filter_map(|key| turns.get(key).cloned()).collect()
        };
        let job = self.ask(entity, job, deadline).await?;
        for turn in earlier {
            timeout_at(deadline, turn.cancelled()).await.map_err(|_| Obstacle::TimedOut)?;
        }
        Ok(job)
    }

    /// Checks and queues a job in a task of its own. It counts as pending from now on.
    pub fn enqueue(
        self: Arc<Self>,
        directory: Arc<Directory>,
        entity: EntityKey,
        (job, permit): (Job, OwnedSemaphorePermit),
        deadline: Instant,
    ) -> Waiting {
        let (turn, (tell, told)) = (Turn::default(), oneshot::channel());
        let earlier = self.last_turns.lock().insert(entity.clone(), turn.clone());
        let (tasks, ticket) = (directory.shared.node.tasks.clone(), job.ticket.clone());
        let end_of_turn = CancellationToken::clone(&turn).drop_guard();
        tasks.spawn(async move {
            let allowed = self.ask(&entity, job, deadline).await;
            // Even a refused command waits, or the next would overtake the one before it.
            if let Some(earlier) = earlier {
                earlier.cancelled().await;
            }
            let _ = tell.send(allowed.and_then(|job| admit_now(&directory, &entity, job, permit)));
            let mut turns = self.last_turns.lock();
            if turns.get(&entity).is_some_and(|last| Arc::ptr_eq(last, &turn)) {
                turns.remove(&entity);
            }
            drop(end_of_turn);
        });
        Box::pin(async move {
            match timeout_at(deadline, told).await {
                Ok(told) => told.unwrap_or(Err(Obstacle::Stopped.into())),
                Err(_) if ticket.withdraw() => Err(Obstacle::TimedOut.into()),
                Err(_) => Ok(()),
            }
        })
    }

    async fn ask(
        &self,
        entity: &EntityKey,
        job: Job,
        deadline: Instant,
    ) -> Result<Job, RequestError> {
        let span = job.request.span.clone();
        let (envelope, lent) = Envelope::new(entity, job);
        let asked = guarded_async("authorize", async { (self.hook)(envelope).await });
        let answer = timeout_at(deadline, asked.instrument(span)).await;
        let job = lent.lock().take().expect("only its sender takes a job back");
        match answer.map_err(|_| Obstacle::TimedOut)??? {
            Ok(()) => Ok(job),
            Err(failure) if failure.is_failure => {
                tracing::warn!(%entity, %failure, "a command's authorization could not be checked");
                Err(Obstacle::AuthorizationFailed(failure.to_string()).into())
            }
            Err(denial) => Err(Invalid::Denied(denial).into()),
        }
    }
}
