//! A command on the caller's side: its options, and the wait for its answer.

use std::any::type_name;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use ractor::{ActorRef, Message};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::Receipt;
use super::address::Address;
use super::call::Outgoing;
use super::command::{CommandBody, OutcomeCodec, Sent, receipt};
use super::fingerprint::{self, Fingerprint};
use super::keys::{Cause, CommandKey, callers_hash};
use super::metrics::CommandOutcome;
use super::options::SendOptions;
use super::request::Request;
use crate::base::SendError;
use crate::domain::{Aggregate, Decide, Metadata, Timestamp};

/// A command that is ready to be sent. Await it, or [`enqueue`](Self::enqueue) it.
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # #[tokio::main] async fn main() -> Outcome {
/// # let app = App::builder().aggregate::<Account>().open("memory:").await?;
/// let account = app.entity::<Account>("ada");
///
/// // With an idempotency key, a retry deposits nothing and gets the first reply.
/// account.send(Deposit(50)).once("request-17").await?;
/// let retry = account.send(Deposit(50)).once("request-17").await?;
/// assert!(retry.repeated && retry.reply == 50);
///
/// // With an expected version, it fails if the account has changed since it was read.
/// let seen = account.read(|account| account.balance).await?;
/// account.send(Withdraw(seen.value)).expect(seen.version).await?;
/// # Ok(()) }
/// ```
///
/// Dropping the future cancels a command that still waits for room in the queue, but not one that
/// is queued. A future that is no longer polled does not block other commands.
#[must_use = "a command is sent only when it is awaited or enqueued"]
pub struct Sending<A: Decide<C>, C> {
    entity: Address,
    command: C,
    options: SendOptions,
    /// It is there if `options` has a key.
    codec: Option<&'static OutcomeCodec<A, A::Reply>>,
    fingerprint: Option<Fingerprint<C>>,
    timeout: Option<Duration>,
}

impl<A: Decide<C>, C: Send + 'static> Sending<A, C> {
    pub(super) fn new(entity: Address, command: C) -> Self {
        Self {
            entity,
            command,
            options: SendOptions::default(),
            codec: None,
            fingerprint: None,
            timeout: None,
        }
    }

    /// Gives the command an idempotency key, so that it takes effect once.
    ///
    /// Sending `key` to this entity again gives the first outcome, even a rejection, for as long as
    /// the key is in the aggregate's [window](Aggregate::KEY_WINDOW).
    pub fn once(self, key: impl Into<String>) -> Self
    where
        A::Reply: Serialize + DeserializeOwned,
        A::Rejection: Serialize + DeserializeOwned,
    {
        self.keyed(key.into(), None)
    }

    /// Fails with [`KeyReused`](crate::Invalid::KeyReused) if its [key](Self::once) was first used
    /// for a different command. Without this, only the keys are compared.
    ///
    /// A hash of the command is stored in the metadata, as `evenfold.fingerprint`. A first use
    /// without this option has none, and matches any command. Without a key it does nothing.
    pub fn check_payload(self) -> Self
    where
        C: Serialize,
    {
        Self { fingerprint: Some(fingerprint::of::<C>), ..self }
    }

    pub(crate) fn keyed(mut self, key: String, cause: Option<Cause>) -> Self
    where
        A::Reply: Serialize + DeserializeOwned,
        A::Rejection: Serialize + DeserializeOwned,
    {
        self.options.key = Some(Box::new(CommandKey { text: key, cause }));
        self.codec = Some(const { &OutcomeCodec::of::<C>() });
        self
    }

    /// Fails with [`WrongVersion`](crate::Invalid::WrongVersion) unless the entity has exactly
    /// this many events.
    pub fn expect(mut self, version: u64) -> Self {
        self.options.expected_version = Some(version);
        self
    }

    /// Runs the command only if the entity has had the one that was sent with this
    /// [key](Self::once), and otherwise fails with `NotApplied`.
    ///
    /// Use it to keep [enqueued](Self::enqueue) commands in order. Normally, when one fails, those
    /// behind it still run, so its retry comes after them. If each follows the unanswered command
    /// before it, they fail together and can be sent again in order.
    pub fn follows(mut self, key: &str) -> Self {
        self.options.follows = Some(callers_hash(key));
        self
    }

    /// Names the conversation that the command belongs to.
    pub fn correlation(mut self, id: impl Into<String>) -> Self {
        self.metadata_mut().correlation = Some(id.into());
        self
    }

    /// Names what directly led to the command.
    pub fn causation(mut self, id: impl Into<String>) -> Self {
        self.metadata_mut().causation = Some(id.into());
        self
    }

    /// Adds an entry to the command's metadata.
    pub fn metadata(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.add_metadata(name.into(), value.into());
        self
    }

    /// Says when the command happened, for history that is imported or reported late.
    ///
    /// [`Context::now`](crate::Context::now), [`Fact::time`](crate::Fact::time) and
    /// [`Entity::at`](crate::Entity::at) all use this time. The commit is still appended at the
    /// journal's end, and [`Commits::since`](crate::Commits::since) uses the time at which it was
    /// stored.
    pub fn happened_at(mut self, time: impl Into<Timestamp>) -> Self {
        self.options.set_happened_at(time.into());
        self
    }

    /// Marks a command of Evenfold's own.
    pub(crate) fn internal(mut self) -> Self {
        self.options.is_internal = true;
        self
    }

    pub(crate) fn metadata_mut(&mut self) -> &mut Metadata {
        self.options.metadata_mut()
    }

    /// Replaces the app's [timeout](crate::Builder::timeout) for this command.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Queues the command now, without waiting, from any thread. Commands that one sender queues
    /// for one entity run in that order. If there is no room, the answer is `NotApplied`.
    pub fn enqueue(self) -> Result<Pending<A, A::Reply>, SendError<A::Rejection>> {
        let codec = self.codec;
        let mut outgoing = self.prepare();
        let runtime = outgoing.enqueue()?;
        Ok(Pending { answer: answer(outgoing, codec), runtime })
    }

    fn prepare(self) -> Outgoing {
        let Self { entity, command, mut options, codec, fingerprint, timeout } = self;
        if let (Some(fingerprint), Some(key)) = (fingerprint, &options.key) {
            options.set_fingerprint(fingerprint(&command, &key.text));
        }
        let request = Request::new(options, CommandBody::<A, C>::new(command, codec));
        Outgoing::new(entity, request, type_name::<C>(), timeout)
    }
}

fn answer<A: Aggregate, Reply: Send>(
    mut outgoing: Outgoing,
    codec: Option<&'static OutcomeCodec<A, Reply>>,
) -> BoxFuture<'static, Sent<A, Reply>> {
    Box::pin(async move {
        let sent = receipt(outgoing.response().await?, codec);
        outgoing.end(match &sent {
            Ok(Receipt { repeated: true, .. }) => CommandOutcome::Repeated,
            Ok(_) => CommandOutcome::Accepted,
            Err(error) => CommandOutcome::of(error),
        });
        sent
    })
}

impl<A: Decide<C>, C: Send + 'static> IntoFuture for Sending<A, C> {
    type Output = Result<Receipt<A, A::Reply>, SendError<A::Rejection>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let codec = self.codec;
        answer(self.prepare(), codec)
    }
}

impl<A: Decide<C>, C> fmt::Debug for Sending<A, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entity = format_args!("Entity({})", self.entity.key);
        f.debug_struct("Sending").field("entity", &entity).finish_non_exhaustive()
    }
}

/// The answer to a queued command. The command runs whether or not this is awaited, unless the
/// app's [hook](crate::Builder::authorize) stops it.
pub struct Pending<A: Aggregate, Reply = ()> {
    answer: BoxFuture<'static, Sent<A, Reply>>,
    runtime: Handle,
}

impl<A: Aggregate, Reply: Send + 'static> Pending<A, Reply> {
    /// Sends the answer to an actor, as the message that `wrap` makes of it.
    pub fn pipe_to<M: Message>(
        self,
        actor: ActorRef<M>,
        wrap: impl FnOnce(Result<Receipt<A, Reply>, SendError<A::Rejection>>) -> M + Send + 'static,
    ) {
        let Self { answer, runtime } = self;
        spawn(&runtime, Box::pin(async move { drop(actor.send_message(wrap(answer.await))) }));
    }
}

/// Takes a boxed task, so that tokio's code for it is compiled once.
fn spawn(runtime: &Handle, task: BoxFuture<'static, ()>) {
    runtime.spawn(task);
}

impl<A: Aggregate, Reply> Future for Pending<A, Reply> {
    type Output = Result<Receipt<A, Reply>, SendError<A::Rejection>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.answer.poll_unpin(context)
    }
}

impl<A: Aggregate, Reply> fmt::Debug for Pending<A, Reply> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
