//! What an entity is asked to do, whatever the types of its command and its answer.

use std::sync::Arc;

use smol_str::SmolStr;
use tokio::time::Instant;
use tracing::Span;

use super::address::Address;
use super::body::Body;
use super::options::SendOptions;
use super::sealing::RequestKeys;
use crate::domain::Invalid;
use crate::domain::personal::scope::{self, FetchedKeys};
use crate::keyring::Keyring;

/// It travels to the entity in a box, and comes back in the same box with its outcome.
pub(super) struct Request<B: ?Sized = dyn Body> {
    pub options: SendOptions,
    /// It is there if the request is a transaction.
    pub participants: Option<Box<ParticipantList>>,
    keys: Option<Box<RequestKeys>>,
    pub span: Span,
    pub body: B,
}

/// A transaction's entities, as the coordinator gets them.
pub(super) struct ParticipantList {
    /// No two are equal, and each has its directory.
    pub addresses: Vec<Address>,
    /// The length of each list among them.
    pub lengths: Vec<usize>,
    /// The versions that some of them, by their index, must have.
    pub expected: Vec<(usize, u64)>,
    pub deadline: Instant,
}

impl<B> Request<B> {
    pub fn new(options: SendOptions, body: B) -> Box<Self> {
        Box::new(Self { options, participants: None, keys: None, span: Span::none(), body })
    }

    /// A request that is not a command.
    pub fn plain(body: B) -> Box<Self> {
        Self::new(SendOptions::default(), body)
    }
}

impl Request {
    /// A transaction's entities.
    pub fn participants(&self) -> &[Address] {
        self.participants.as_ref().map_or(&[], |list| &list.addresses)
    }

    /// Runs `decide` so that it seals personal values. Gives `None` if keys must be fetched first.
    pub fn with_sealing<T>(
        &mut self,
        keyring: Option<&Arc<Keyring>>,
        decide: impl FnOnce(&mut Self) -> Result<T, Invalid>,
    ) -> Option<Result<T, Invalid>> {
        let Some(keyring) = keyring else { return Some(decide(self)) };
        let fetched = self.keys.as_ref().map(|keys| keys.fetched.clone());
        let scope = scope::sealing(keyring.clone(), fetched);
        let decided = decide(self);
        let missing = scope.missing_keys();
        if decided.is_ok() || missing.is_empty() {
            return Some(decided);
        }
        self.keys.get_or_insert_default().wait_for(missing).err().map(Err)
    }

    /// The subjects whose keys it waits for.
    pub fn missing_keys(&self) -> &[SmolStr] {
        self.keys.as_ref().map_or(&[], |keys| &keys.missing)
    }

    pub fn add_keys(&mut self, fetched: FetchedKeys) {
        self.keys.get_or_insert_default().add(fetched);
    }
}
