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
use crate::base::{Error, Obstacle, guarded_async};
use crate::domain::{Denial, EntityKey, Invalid};

/// The application's hook. Its future's error is that the app has stopped.
pub(crate) type Hook = Box<dyn Fn(Envelope) -> HookFuture + Send + Sync>;
type HookFuture = BoxFuture<'static, Result<Result<(), Denial>, Obstacle>>;

/// Cancelled once an enqueued command, and all before it, have been queued or refused.
type Turn = CancellationToken;

/// An entity's enqueued commands that are still being checked.
#[derive(Default)]
struct Line {
    length: u32,
    last: Option<Turn>,
}

pub(super) struct Authorizer {
    hook: Hook,
    lines: Mutex<HashMap<EntityKey, Line>>,
}

impl Authorizer {
    pub fn new(hook: Hook) -> Arc<Self> {
        Arc::new(Self { hook, lines: Mutex::default() })
    }

    /// Gives the job back if it is allowed, once those enqueued before it have been queued.
    pub async fn authorize(
        &self,
        entity: &EntityKey,
        job: Job,
        deadline: Instant,
    ) -> Result<Job, RequestError> {
        let participants = job.request.participants().iter().map(|it| &it.key);
        let earlier = self.after_enqueued(participants.chain([entity]), deadline);
        let job = self.ask(entity, job, deadline).await?;
        earlier.await?;
        Ok(job)
    }

    /// Ends once all that has been enqueued for these entities so far has been queued or refused.
    pub fn after_enqueued<'a>(
        &self,
        entities: impl IntoIterator<Item = &'a EntityKey>,
        deadline: Instant,
    ) -> BoxFuture<'static, Result<(), Obstacle>> {
        let lines = self.lines.lock();
        let turns: Vec<_> =
            entities.into_iter().filter_map(|it| lines.get(it)?.last.clone()).collect();
        Box::pin(async move {
            for turn in turns {
                timeout_at(deadline, turn.cancelled()).await.map_err(|_| Obstacle::TimedOut)?;
            }
            Ok(())
        })
    }

    /// Gives an entity's next turn, and the one before it.
    fn join_line(
        &self,
        entity: &EntityKey,
        longest: u32,
    ) -> Result<(Turn, Option<Turn>), Obstacle> {
        let (mut lines, turn) = (self.lines.lock(), Turn::new());
        let line = lines.entry(entity.clone()).or_default();
        if line.length >= longest {
            return Err(Obstacle::Overloaded("commands to this entity that wait to be authorized"));
        }
        line.length += 1;
        Ok((turn.clone(), line.last.replace(turn)))
    }

    fn leave_line(&self, entity: &EntityKey) {
        let mut lines = self.lines.lock();
        match lines.get_mut(entity) {
            Some(Line { length: length @ 2.., .. }) => *length -= 1,
            _ => drop(lines.remove(entity)),
        }
    }

    /// Checks and queues a job in a task of its own. It counts as pending from now on.
    pub fn enqueue(
        self: Arc<Self>,
        directory: Arc<Directory>,
        entity: EntityKey,
        (job, permit): (Job, OwnedSemaphorePermit),
        deadline: Instant,
    ) -> Result<Waiting, Obstacle> {
        let node = directory.shared.node.clone();
        let (turn, earlier) =
            self.join_line(&entity, node.settings.pending_commands.div_ceil(2))?;
        let (end_of_turn, ticket) = (turn.drop_guard(), job.ticket.clone());
        let (tell, told) = oneshot::channel();
        node.tasks.spawn(async move {
            let allowed = self.ask(&entity, job, deadline).await;
            // Even a refused command waits, or the next would overtake the one before it.
            if let Some(earlier) = earlier {
                earlier.cancelled().await;
            }
            let queued = allowed.and_then(|job| admit_now(&directory, &entity, job, permit));
            self.leave_line(&entity);
            drop(end_of_turn);
            if let Err(Err(error)) = tell.send(queued) {
                let error = Error::from(error);
                tracing::warn!(%entity, %error, "an enqueued command that nobody awaits did not run");
            }
        });
        Ok(Box::pin(async move {
            match timeout_at(deadline, told).await {
                Ok(told) => told.unwrap_or(Err(Obstacle::Stopped.into())),
                Err(_) if ticket.withdraw() => Err(Obstacle::TimedOut.into()),
                Err(_) => Ok(()),
            }
        }))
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
        let mut job = lent.lock().take().expect("only its sender takes a job back");
        match answer.map_err(|_| Obstacle::TimedOut)??? {
            Ok(()) => Ok(job),
            Err(failure) if failure.is_failure => {
                tracing::warn!(%entity, %failure, "a command's authorization could not be checked");
                Err(Obstacle::AuthorizationFailed(failure.to_string()).into())
            }
            // An earlier attempt may have been allowed and stored, and a saga must then hear of that.
            Err(denial) if job.request.options.cause().is_some() => {
                job.request.options.refusal = Some(Box::new(Invalid::Denied(denial)));
                Ok(job)
            }
            Err(denial) => Err(Invalid::Denied(denial).into()),
        }
    }
}
