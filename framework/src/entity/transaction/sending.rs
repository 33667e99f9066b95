//! A transaction on the caller's side: its options, and the wait for its answer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::body::{Transacted, TransactionBody, TransactionCodec, receipt};
use super::{IntoParticipants, ParticipantNames, Participants, Rejected, TransactionReceipt};
use crate::base::{SendError, deadline_after};
use crate::domain::{EntityKey, Evolve, Invalid, Metadata, Timestamp, limits};
use crate::entity::address::Address;
use crate::entity::call::Outgoing;
use crate::entity::directory::DirectoryShared;
use crate::entity::error::RequestError;
use crate::entity::keys::{Cause, CommandKey};
use crate::entity::metrics::CommandOutcome;
use crate::entity::options::SendOptions;
use crate::entity::request::{ParticipantList, Request};
use crate::entity::{Entities, Entity};
use crate::store::AtomicAppend;

/// Commands to several entities, which are stored together or not at all.
///
/// [`App::transact`](crate::App::transact) makes one, and awaiting it sends it.
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # #[tokio::main] async fn main() -> Outcome {
/// # let app = App::builder().aggregate::<Account>().open("memory:").await?;
/// let (ada, bo) = (app.entity::<Account>("ada"), app.entity::<Account>("bo"));
/// ada.send(Deposit(50)).await?;
///
/// let transfer = app.transact((ada, bo), |(from, to)| {
///     from.send(Withdraw(30))?;
///     to.send(Deposit(30))
/// });
/// let receipt = transfer.once("transfer-17").await?;
/// assert_eq!(receipt.reply, 30); // What the closure returned: Bo's new balance.
/// # Ok(()) }
/// ```
///
/// Dropping the future cancels a transaction that still waits for room in the queue, but not one
/// that is queued. A future that is no longer polled does not block others.
#[must_use = "a transaction is sent only when it is awaited"]
pub struct Transaction<P: Participants, F, Reply: 'static> {
    untyped: Untyped,
    closure: F,
    /// It is there if the options have a key.
    codec: Option<&'static TransactionCodec<Reply, P::Rejection>>,
}

struct Untyped {
    shared: Arc<DirectoryShared>,
    names: ParticipantNames,
    options: SendOptions,
    /// Without an entity, it is the first participant's.
    expected: Vec<(Option<EntityKey>, u64)>,
    timeout: Option<Duration>,
}

impl<P: Participants, F, Reply> Transaction<P, F, Reply> {
    pub(crate) fn new(
        entities: &Entities,
        participants: &impl IntoParticipants<Participants = P>,
        closure: F,
    ) -> Self {
        let (mut names, options, expected, timeout) = Default::default();
        participants.name(&mut names);
        let untyped = Untyped { shared: entities.shared(), names, options, expected, timeout };
        Self { untyped, closure, codec: None }
    }

    /// Makes the transaction take effect once. Sending `key` again gives the first outcome, even a
    /// rejection. The first participant keeps the key, among those of its own
    /// [commands](crate::Sending::once), so a repeat must name the same entity first.
    pub fn once(self, key: impl Into<String>) -> Self
    where
        Reply: Serialize + DeserializeOwned,
        P::Rejection: Serialize + DeserializeOwned,
    {
        self.keyed(key.into(), None)
    }

    pub(crate) fn keyed(mut self, key: String, cause: Option<Cause>) -> Self
    where
        Reply: Serialize + DeserializeOwned,
        P::Rejection: Serialize + DeserializeOwned,
    {
        self.untyped.options.key = Some(Box::new(CommandKey { text: key, cause }));
        self.codec = Some(&TransactionCodec::NEW);
        self
    }

    /// Fails with [`WrongVersion`](crate::Invalid::WrongVersion) unless this participant has
    /// exactly so many events.
    pub fn expect<A: Evolve>(mut self, participant: &Entity<A>, version: u64) -> Self {
        self.untyped.expected.push((Some(participant.address.key.clone()), version));
        self
    }

    #[cfg(feature = "axum")]
    pub(crate) fn expect_of_first(mut self, version: u64) -> Self {
        self.untyped.expected.push((None, version));
        self
    }

    /// Names the conversation that the transaction belongs to.
    pub fn correlation(mut self, id: impl Into<String>) -> Self {
        self.metadata_mut().correlation = Some(id.into());
        self
    }

    /// Names what directly led to the transaction.
    pub fn causation(mut self, id: impl Into<String>) -> Self {
        self.metadata_mut().causation = Some(id.into());
        self
    }

    /// Adds an entry to the metadata of each of its commits.
    pub fn metadata(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.untyped.options.add_metadata(name.into(), value.into());
        self
    }

    /// Says when the transaction [happened](crate::Sending::happened_at).
    pub fn happened_at(mut self, time: impl Into<Timestamp>) -> Self {
        self.untyped.options.set_happened_at(time.into());
        self
    }

    pub(crate) fn metadata_mut(&mut self) -> &mut Metadata {
        self.untyped.options.metadata_mut()
    }

    /// Replaces the app's [timeout](crate::Builder::timeout) for this transaction.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.untyped.timeout = Some(timeout);
        self
    }
}

impl Untyped {
    /// Gives `request` its options, and starts its time.
    fn prepare(self, mut request: Box<Request>) -> Result<Outgoing, RequestError> {
        let Self {
            shared,
            names: ParticipantNames { addresses, lengths },
            options,
            expected,
            timeout,
        } = self;
        check(&shared, &addresses)?;
        if !shared.has_transactions {
            return Err(Invalid::malformed("a transaction", AtomicAppend::unsupported()).into());
        }
        let index_of = |(entity, version): (Option<EntityKey>, u64)| {
            let Some(entity) = entity else { return Ok((0, version)) };
            let index = addresses.iter().position(|address| address.key == entity);
            let reason = || format!("it expects a version of {entity}, which is no participant");
            index.map(|index| (index, version)).ok_or_else(|| malformed(reason()))
        };
        let expected = expected.into_iter().map(index_of).collect::<Result<_, _>>()?;
        let deadline = deadline_after(timeout.unwrap_or(shared.node.settings.timeout));
        let first = addresses[0].clone();
        request.participants =
            Some(Box::new(ParticipantList { addresses, lengths, expected, deadline }));
        request.options = options;
        Ok(Outgoing::new(first, request, "transaction", timeout))
    }
}

fn check(shared: &Arc<DirectoryShared>, addresses: &[Address]) -> Result<(), Invalid> {
    limits::check("the count of participants", addresses.len(), limits::PARTICIPANTS)?;
    if addresses.is_empty() {
        return Err(malformed("it has no participant".to_owned()));
    }
    let mut named = HashSet::default();
    for address @ Address { key, .. } in addresses {
        if !Arc::ptr_eq(&address.directory()?.shared, shared) {
            return Err(malformed(format!("{key} belongs to another app")));
        } else if !named.insert(key) {
            return Err(malformed(format!("it names {key} twice")));
        }
    }
    Ok(())
}

fn malformed(reason: String) -> Invalid {
    Invalid::malformed("a transaction", reason)
}

impl<P: Participants, F, Reply: Send> IntoFuture for Transaction<P, F, Reply>
where
    F: Fn(&mut P::Open<'_>) -> Result<Reply, Rejected> + Send + 'static,
{
    type Output = Result<TransactionReceipt<Reply>, SendError<P::Rejection>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { untyped, closure, codec } = self;
        answer(
            untyped.prepare(Request::plain(TransactionBody::<P, _, _>::new(closure, codec))),
            codec,
        )
    }
}

fn answer<Reply: Send, R: Send>(
    outgoing: Result<Outgoing, RequestError>,
    codec: Option<&'static TransactionCodec<Reply, R>>,
) -> BoxFuture<'static, Transacted<Reply, R>> {
    Box::pin(async move {
        let mut outgoing = outgoing?;
        let transacted = receipt(outgoing.response().await?, codec);
        outgoing.end(match &transacted {
            Ok(TransactionReceipt { repeated: true, .. }) => CommandOutcome::Repeated,
            Ok(_) => CommandOutcome::Accepted,
            Err(error) => CommandOutcome::of(error),
        });
        transacted
    })
}

impl<P: Participants, F, Reply> fmt::Debug for Transaction<P, F, Reply> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let participants = self.untyped.names.addresses.iter().map(|address| &address.key);
        f.debug_struct("Transaction")
            .field("participants", &participants.collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
