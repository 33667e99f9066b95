//! How a job gets its permit and its place with an entity, at once or after a wait.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::coordinator::CoordinatorMessage;
use super::directory::{Admission, Directory, DirectoryShared, TOO_MANY_ENTITIES, WhenBusy};
use super::error::RequestError;
use super::job::{Job, Ticket};
use crate::base::{Backoff, Obstacle};
use crate::domain::{EntityKey, guarded};

const TOO_MANY_COMMANDS: Obstacle = Obstacle::Overloaded("pending commands");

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
fn offer(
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
    let mut admission = match job.request.participants {
        Some(_) => admit_transaction(&directory.shared, job),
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

/// Dropping it refuses its job.
pub(super) struct Waiter {
    directory: Arc<Directory>,
    entity: EntityKey,
    job: Job,
    until: Instant,
    caller: oneshot::Sender<Result<Admission, RequestError>>,
}

impl Waiter {
    fn admit(self, permit: OwnedSemaphorePermit) {
        let Self { directory, entity, job, until, caller } = self;
        if Instant::now() < until {
            let _ = caller.send(offer(&directory, &entity, job, Some(permit), WhenBusy::Queue));
        }
    }
}

/// Leaves a job in the queue until it has been offered to its directory, or its time is up.
async fn wait_for_permit(
    directory: &Arc<Directory>,
    entity: &EntityKey,
    job: Job,
    until: Instant,
) -> Result<Admission, RequestError> {
    let DirectoryShared { permits, is_closed, .. } = &*directory.shared;
    let ((caller, mut offered), ticket) = (oneshot::channel(), job.ticket.clone());
    let waiter =
        Waiter { directory: directory.clone(), entity: entity.clone(), job, until, caller };
    let guard = permits.enqueue(waiter, is_closed);
    let offered = match timeout_at(until, &mut offered).await {
        Ok(offered) => offered,
        Err(_) => {
            drop(guard);
            // This waits only if the task has just taken the job.
            offered.await
        }
    };
    offered.unwrap_or_else(|_| match ticket.withdraw() {
        true if is_closed.load(SeqCst) => Err(Obstacle::Stopped.into()),
        true => Err(TOO_MANY_COMMANDS.into()),
        false => Ok(Admission::Running),
    })
}

/// The task that admits waiting jobs.
pub(super) async fn admit_waiting(shared: Arc<DirectoryShared>) {
    // Admitting can drop a command or an evicted state, whose panic must not end the task.
    shared.permits.serve(|waiter, permit| drop(guarded("drop", || waiter.admit(permit)))).await;
}

/// Queues a transaction that has its permit, if each of its participants has room for a job.
fn admit_transaction(shared: &DirectoryShared, job: Job) -> Result<Admission, RequestError> {
    let participants = job.request.participants();
    let directories = || participants.iter().flat_map(|it| Some((it.directory.as_ref()?, &it.key)));
    // Nothing is held until all have room. Senders that race may each take the last place.
    if let Some(obstacle) = directories().find_map(|(it, key)| it.obstacle_to_lending(key)) {
        return Ok(Admission::Full(job, obstacle));
    }
    directories().for_each(|(directory, key)| directory.lend(key));
    shared.coordinator.send(CoordinatorMessage::Transaction(job)).map_err(|_| Obstacle::Stopped)?;
    Ok(Admission::Running)
}
