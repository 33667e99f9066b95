//! A request on its caller's side: sending it, and waiting for the response.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::address::Address;
use super::admission::{Waiting, admit_by, admit_now, permit_now};
use super::authorization::Authorizer;
use super::directory::Directory;
use super::error::RequestError;
use super::job::{Job, JobResult, Response, Ticket};
use super::metrics::CommandOutcome;
use super::request::Request;
use super::trace::CommandTrace;
use crate::base::{Error, Obstacle, deadline_after, trace_context};
use crate::store::Head;

impl Address {
    /// Who must allow a command, if anybody must.
    fn authorizer_of(&self, job: &Job) -> Option<Arc<Authorizer>> {
        let authorizer = self.directory.as_ref()?.shared.authorizer.as_ref()?;
        (!job.request.options.is_internal).then(|| authorizer.clone())
    }

    /// Waits until the commands that were enqueued for it have passed the app's hook, if it has one.
    /// A read must not wait so, since the hook itself may read the entity.
    pub async fn after_enqueued(&self) -> Result<(), Error> {
        let shared = &self.directory()?.shared;
        let Some(authorizer) = &shared.authorizer else { return Ok(()) };
        let deadline = deadline_after(shared.node.settings.timeout);
        Ok(authorizer.after_enqueued([&self.key], deadline).await?)
    }

    /// Sends a request that is not a command, and gives it back with its outcome.
    pub async fn ask(&self, request: Box<Request>) -> Result<(Box<Request>, Head), Error> {
        let mut call = Call::new(self.directory()?, request, None);
        call.admit(self).await?;
        match call.answer().await? {
            Response::Decided(request, head) => Ok((request, head)),
            Response::Repeated(..) => unreachable!("only a command has a key"),
        }
    }
}

struct Call {
    /// `None` once it has been handed in.
    job: Option<Job>,
    ticket: Ticket,
    answer: oneshot::Receiver<JobResult>,
    deadline: Instant,
}

impl Call {
    fn new(directory: &Directory, request: Box<Request>, timeout: Option<Duration>) -> Self {
        let deadline = deadline_after(timeout.unwrap_or(directory.shared.node.settings.timeout));
        let (job, answer) = Job::new(request);
        Self { ticket: job.ticket.clone(), job: Some(job), answer, deadline }
    }

    /// Hands the job in unless that has been done, and waits until its entity has it.
    fn admit(&mut self, to: &Address) -> impl Future<Output = Result<(), RequestError>> + use<> {
        let admitted = self.job.take().map_or(Ok(None), |job| {
            admit_by(to.directory()?, &to.key, job, &self.ticket, self.deadline)
        });
        async { if let Some(waiting) = admitted? { waiting.await } else { Ok(()) } }
    }

    /// Waits for the answer, and gives the job up if none comes.
    async fn answer(&mut self) -> JobResult {
        let obstacle = match timeout_at(self.deadline, &mut self.answer).await {
            Ok(Ok(answer)) => return answer,
            Ok(Err(_)) => Obstacle::Stopped,
            Err(_) => Obstacle::TimedOut,
        };
        Err(match self.ticket.abandon() {
            true => RequestError::NotApplied(obstacle),
            false => RequestError::InDoubt(obstacle),
        })
    }
}

/// A command's call, with its trace.
pub(super) struct Outgoing {
    call: Result<Call, RequestError>,
    /// It is there if the command was enqueued, and a hook has yet to allow it.
    authorizing: Option<Waiting>,
    trace: CommandTrace,
}

impl Outgoing {
    /// Starts the command's time, but sends nothing yet.
    pub fn new(
        entity: Address,
        mut request: Box<Request>,
        command: &'static str,
        timeout: Option<Duration>,
    ) -> Self {
        let mut trace = CommandTrace::begin(entity, command);
        request.span = trace.span.clone();
        if let count @ 1.. = request.participants().len() {
            request.span.record("participants", count);
        }
        let directory = request.options.check().and_then(|()| trace.entity.directory());
        trace_context::inject(&request.span, &mut request.options.metadata);
        let call = directory.map(|directory| {
            if let Some(cause) = request.options.cause() {
                // No view may show a handler's effect without its cause.
                directory.shared.node.tail.raise_floor(cause.position);
            }
            Call::new(directory, request, timeout)
        });
        let call = call.map_err(|invalid| trace.failed(invalid.into()));
        Self { call, authorizing: None, trace }
    }

    /// Queues the command if there is room just now, and gives the app's runtime.
    pub fn enqueue(&mut self) -> Result<Handle, RequestError> {
        let Self { call, authorizing, trace } = self;
        let call = call.as_mut().map_err(|error| error.clone())?;
        let (directory, entity) = (trace.entity.directory()?, &trace.entity.key);
        let runtime = directory.shared.node.tasks.runtime.clone();
        let Some(job) = call.job.take() else { return Ok(runtime) };
        let admitted = permit_now(directory).map_err(RequestError::from).and_then(|permit| {
            let Some(authorizer) = trace.entity.authorizer_of(&job) else {
                return admit_now(directory, entity, job, permit);
            };
            let (directory, entity) = (directory.clone(), entity.clone());
            *authorizing =
                Some(authorizer.enqueue(directory, entity, (job, permit), call.deadline)?);
            Ok(())
        });
        admitted.map(|()| runtime).map_err(|error| trace.failed(error))
    }

    /// Queues the command unless that has been done, and waits for the response.
    pub async fn response(&mut self) -> JobResult {
        let Self { call, authorizing, trace } = self;
        let call = call.as_mut().map_err(|error| error.clone())?;
        if let Some(authorizing) = authorizing.take() {
            authorizing.await.map_err(|error| trace.failed(error))?;
        } else if let Some(authorizer) =
            call.job.as_ref().and_then(|job| trace.entity.authorizer_of(job))
            && let Some(job) = call.job.take()
        {
            // Boxed, so that the future of a command in an app without a hook stays small.
            let allowed =
                Box::pin(authorizer.authorize(&trace.entity.key, job, call.deadline)).await;
            call.job = Some(allowed.map_err(|error| trace.failed(error))?);
        }
        call.admit(&trace.entity).await.map_err(|error| trace.failed(error))?;
        let answer = call.answer().await;
        trace.answered();
        answer.map_err(|error| trace.failed(error))
    }

    pub fn end(mut self, outcome: CommandOutcome) {
        self.trace.outcome = outcome;
    }
}
