//! A transaction's closure as a request, and what its sender makes of the response.

use std::any::Any;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Participants, Rejected, UntypedParticipants, run};
use crate::base::SendError;
use crate::domain::{Codec, Invalid, Position, Revision, ValueCodec, guarded};
use crate::entity::body::Body;
use crate::entity::command::EncodedOutcome;
use crate::entity::decision::DecisionContext;
use crate::entity::job::Response;
use crate::entity::typed::{EntityState, downcast_mut};
use crate::store::{Keyed, KeyedOutcome};

/// The participants may each have another codec, and only this one tolerates added fields.
const CODEC: Codec = Codec::MessagePack;

/// The proof that a transaction was accepted and is durable.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TransactionReceipt<Reply = ()> {
    /// What the closure returned.
    pub reply: Reply,
    /// A position that includes the whole transaction. Give it to a view's `after`, on any node.
    pub position: Position,
    /// Whether its key had been used before, so that this is the first use's receipt.
    pub repeated: bool,
}

pub(super) type Transacted<Reply, R> = Result<TransactionReceipt<Reply>, SendError<R>>;

/// How a keyed transaction's outcome is stored and read again. No other needs serde.
pub(super) struct TransactionCodec<Reply, R> {
    encode: fn(&Result<Reply, R>) -> EncodedOutcome,
    decode: fn(&Keyed) -> Result<Result<Reply, R>, String>,
}

impl<Reply, R> TransactionCodec<Reply, R>
where
    Reply: Serialize + DeserializeOwned,
    R: Serialize + DeserializeOwned,
{
    pub const NEW: Self = Self {
        encode: |outcome| match outcome {
            Ok(reply) => Ok((KeyedOutcome::Replied, Self::REPLIES.encode(reply)?)),
            Err(rejection) => Ok((KeyedOutcome::Rejected, Self::REJECTIONS.encode(rejection)?)),
        },
        decode: |Keyed { outcome, codec, value, .. }| match outcome {
            KeyedOutcome::Replied => Ok(Ok(codec.decode(value)?)),
            KeyedOutcome::Rejected => Ok(Err(codec.decode(value)?)),
        },
    };

    const REPLIES: ValueCodec<Reply> = ValueCodec::new(CODEC, Revision::FIRST);
    const REJECTIONS: ValueCodec<R> = ValueCodec::new(CODEC, Revision::FIRST);
}

pub(super) struct TransactionBody<P: Participants, F, Reply: 'static> {
    /// It is dropped when the transaction is done, however long the caller leaves the answer.
    closure: Option<F>,
    codec: Option<&'static TransactionCodec<Reply, P::Rejection>>,
    outcome: Option<Result<Reply, P::Rejection>>,
    participants: PhantomData<fn() -> P>,
}

impl<P: Participants, F, Reply> TransactionBody<P, F, Reply> {
    pub fn new(closure: F, codec: Option<&'static TransactionCodec<Reply, P::Rejection>>) -> Self {
        Self { closure: Some(closure), codec, outcome: None, participants: PhantomData }
    }
}

impl<P: Participants, F, Reply: Send> Body for TransactionBody<P, F, Reply>
where
    F: Fn(&mut P::Open<'_>) -> Result<Reply, Rejected> + Send,
{
    fn transact(&mut self, parts: UntypedParticipants) -> Result<bool, Invalid> {
        let Some(closure) = &self.closure else { return Ok(false) };
        let outcome = guarded("a transaction", || run::<P, _>(parts, closure))??;
        Ok(self.outcome.insert(outcome).is_ok())
    }

    /// Adds the outcome to the commit that keeps the key.
    fn decide(&mut self, on: &mut DecisionContext) -> Result<(), Invalid> {
        if let (Some(codec), Some(outcome)) = (self.codec, &self.outcome) {
            let (outcome, value) = guarded("encoding", || (codec.encode)(outcome))??;
            on.store_outcome(outcome, value);
        }
        Ok(())
    }

    fn finish(&mut self, _: &dyn EntityState) {
        self.closure = None;
    }

    fn outcome(&mut self) -> &mut dyn Any {
        &mut self.outcome
    }
}

pub(super) fn receipt<Reply: 'static, R: 'static>(
    response: Response,
    codec: Option<&TransactionCodec<Reply, R>>,
) -> Transacted<Reply, R> {
    let (outcome, position, repeated) = match response {
        Response::Decided(mut request, head) => {
            let outcome: &mut Option<_> = downcast_mut(request.body.outcome());
            (outcome.take().expect("it is answered once it is decided"), head.position, false)
        }
        Response::Repeated(first, end) => {
            let keyed = first.stored.commit.keyed.as_deref().expect("it was found by its key");
            let decode = codec.expect("only a keyed transaction is repeated").decode;
            (guarded("decoding", || decode(keyed))?.map_err(unreadable_outcome)?, end, true)
        }
    };
    Ok(TransactionReceipt { reply: outcome.map_err(SendError::Rejected)?, position, repeated })
}

fn unreadable_outcome(reason: String) -> Invalid {
    let reason = format_args!(
        "it was first used for something else, or else this transaction has run, and the type of \
         its reply or rejection must be made to read what was stored then: {reason}"
    );
    Invalid::malformed("the transaction's key", reason)
}
