//! How a job gets its permit and its place with an entity, at once or after a wait.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::coordinator;
use super::directory::{Admission, Directory, TOO_MANY_ENTITIES, WhenBusy};
use super::job::{Job, Ticket};
use super::permits::wait_for_permit;
use super::request::RequestError;
use crate::base::{Backoff, Obstacle};
use crate::domain::EntityKey;

pub(super) const TOO_MANY_COMMANDS: Obstacle = Obstacle::Overloaded("pending commands");

/// Ends when a job's entity has it, or when the job is refused. It holds nothing that others need.
pub(super) type Waiting = BoxFuture<'static, Result<(), RequestError>>;

/// A permit, if the app takes commands and has room just now.
pub(super) fn permit_now(directory: &Directory) -> Result<OwnedSemaphorePermit, Obstacle> {
    match directory.shared.is_closed.load(SeqCst) {
        true => Err(Obstacle::Stopped),
        false => directory.shared.permits.try_acquire().ok_or(TOO_MANY_COMMANDS),
    }
}

/// Queues a job if its entity has room just now.
pub(super) fn admit_now(
    directory: &Arc<Directory>,
    entity: &EntityKey,
    job: Job,
    permit: OwnedSemaphorePermit,
) -> Result<(), RequestError> {
    match offer(directory, entity, job, Some(permit), WhenBusy::Refuse)? {
        Admission::Running | Admission::Queued(_) => Ok(()),
        Admission::NoPermit(_) => Err(TOO_MANY_COMMANDS.into()),
        Admission::Full(_, obstacle) => Err(obstacle.into()),
    }
}

/// Queues a job, or lets it wait for room for half of the time to `deadline`. In a lasting overload
/// every sender waits as long as it may, and must still have time for its answer.
pub(super) fn admit_by(
    directory: &Arc<Directory>,
    entity: &EntityKey,
    job: Job,
    ticket: &Ticket,
    deadline: Instant,
) -> Result<Option<Waiting>, RequestError> {
    let permit = directory.shared.permits.try_acquire();
    let admission = offer(directory, entity, job, permit, WhenBusy::Queue)?;
    if matches!(admission, Admission::Running) {
        return Ok(None);
    }
    let halfway = deadline - deadline.duration_since(Instant::now()) / 2;
    let (directory, entity, ticket) = (directory.clone(), entity.clone(), ticket.clone());
    Ok(Some(Box::pin(wait_for_room(directory, entity, admission, ticket, halfway))))
}

/// Hands a job to its directory, or a transaction to the coordinator. One that comes back has no permit.
pub(super) fn offer(
    directory: &Arc<Directory>,
    entity: &EntityKey,
    mut job: Job,
    permit: Option<OwnedSemaphorePermit>,
    when_busy: WhenBusy,
) -> Result<Admission, RequestError> {
    if directory.shared.is_closed.load(SeqCst) {
        return Err(Obstacle::Stopped.into());
    } else if permit.is_none() {
        return Ok(Admission::NoPermit(job));
    }
    job.permit = permit;
    let mut admission = match job.request.options.participants {
        Some(_) => coordinator::admit(&directory.shared, job),
        None => directory.admit(entity, job, when_busy),
    };
    if let Ok(Admission::Full(job, _)) = &mut admission {
        job.permit = None;
    }
    admission
}

async fn wait_for_room(
    directory: Arc<Directory>,
    entity: EntityKey,
    mut admission: Admission,
    ticket: Ticket,
    until: Instant,
) -> Result<(), RequestError> {
    let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(100));
    loop {
        admission = match admission {
            Admission::Running => return Ok(()),
            // The job gets its actor whether or not this is polled.
            Admission::Queued(started) => {
                let is_late = timeout_at(until, started).await.is_err();
                let is_refused = is_late && ticket.withdraw();
                return if is_refused { Err(TOO_MANY_ENTITIES.into()) } else { Ok(()) };
            }
            Admission::NoPermit(job) => wait_for_permit(&directory, &entity, job, until).await?,
            Admission::Full(job, _) if Instant::now() < until => {
                sleep_until(until.min(Instant::now() + backoff.pause())).await;
                let permit = directory.shared.permits.try_acquire();
                offer(&directory, &entity, job, permit, WhenBusy::Queue)?
            }
            Admission::Full(_, obstacle) => return Err(obstacle.into()),
        };
    }
}
