//! Subjects' keys: how the vault holds them, a node's leased cache of them, and their erasure.
//!
//! An erasure is first a commit of [`Erasures`], and whoever sees that commit applies it to the
//! vault. So a crash between the two loses nothing, and a restored vault is put right before any key
//! is taken from it.

mod aliases;
mod backup;
mod cache;
mod erasures;
mod fetcher;
mod file;
mod master;
mod records;
#[cfg(feature = "cli")]
mod upkeep;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::OptionFuture;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::{mpsc, oneshot, watch};

#[cfg(feature = "cli")]
pub(crate) use self::backup::vault_id;
use self::cache::{LEASE, SubjectKeyCache};
pub(crate) use self::erasures::RecordErasure;
pub use self::erasures::{Erasure, Erasures};
use self::fetcher::{Fetcher, KeyPurpose, KeyRequest};
#[cfg(feature = "cli")]
pub(crate) use self::file::KeysFile;
pub use self::master::MasterKey;
pub(crate) use self::master::MasterKeys;
pub(crate) use self::records::OpenVault;
use crate::base::{Obstacle, deadline_after};
use crate::domain::personal::scope::{FetchedKeys, KeyCache};
use crate::domain::personal::{KeyName, Sealed, SubjectKey, SubjectKeys};
use crate::journal::Node;
use crate::store::Sharing;

pub(crate) struct Keyring {
    pub node: Arc<Node>,
    pub vault: Arc<OpenVault>,
    cache: Arc<Mutex<SubjectKeyCache>>,
    requests: mpsc::UnboundedSender<KeyRequest>,
    /// Changes when keys have been revoked. While it has receivers, the node looks for erasures.
    revocations: watch::Sender<()>,
}

impl Keyring {
    pub fn start(node: &Arc<Node>, vault: OpenVault) -> Arc<Self> {
        let (vault, (requests, inbox)) = (Arc::new(vault), mpsc::unbounded_channel());
        let cache =
            Arc::new(Mutex::new(SubjectKeyCache::new(node.store.sharing != Sharing::Exclusive)));
        let revocations = watch::Sender::new(());
        let fetcher = Fetcher::new(vault.clone(), cache.clone(), revocations.clone());
        node.tasks.spawn(fetcher.run(inbox));
        Arc::new(Self { node: node.clone(), vault, cache, requests, revocations })
    }

    /// The keys with which to seal these subjects' values. A new subject's key is durable first.
    pub async fn for_sealing(&self, subjects: Vec<SmolStr>) -> Result<FetchedKeys, Obstacle> {
        let names: Vec<_> = subjects.iter().map(|subject| self.vault.key_name(subject)).collect();
        let keys =
            self.fetch(names.iter().map(|name| (*name, KeyPurpose::ToSeal)).collect()).await?;
        let with_key = |(subject, name)| Some((subject, keys.get(name)?.clone()));
        Ok(subjects.into_iter().zip(&names).filter_map(with_key).collect())
    }

    /// What the vault has for these values, with every erasure applied that began before the call.
    pub fn for_opening<'a>(
        &self,
        values: impl Iterator<Item = &'a Sealed>,
    ) -> impl Future<Output = Result<SubjectKeys, Obstacle>> {
        let wanted = |(name, generation)| (name, KeyPurpose::ToOpen(generation));
        self.fetch(values.filter_map(Sealed::key).map(wanted).collect())
    }

    /// Applies every erasure that is in the journal, to the vault and to this node's cache.
    pub async fn catch_up(&self) -> Result<(), Obstacle> {
        self.fetch(Vec::new()).await.map(drop)
    }

    /// Whether an erasure of one of these keys may have returned, on any node.
    pub async fn has_revoked(&self, keys: &SubjectKeys) -> Result<bool, Obstacle> {
        let deadline = deadline_after(self.node.settings.timeout);
        // The lease comes first, because keys are revoked before it is renewed.
        while !self.cache.lock().is_leased() {
            let caught_up = tokio::time::timeout_at(deadline, self.catch_up()).await;
            caught_up.map_err(|_| Obstacle::TimedOut)??;
        }
        Ok(keys.values().any(|key| key.is_revoked()))
    }

    /// Ends when no other node has a lease that began before this call.
    pub fn leases_end(&self) -> impl Future<Output = ()> + use<> {
        // The tenth is for the rates of the nodes' clocks.
        let end = self.cache.lock().needs_lease.then(|| tokio::time::sleep(LEASE + LEASE / 10));
        OptionFuture::from(end).map(drop)
    }

    pub fn revocations(&self) -> watch::Receiver<()> {
        self.revocations.subscribe()
    }

    async fn fetch(&self, wanted: Vec<(KeyName, KeyPurpose)>) -> Result<SubjectKeys, Obstacle> {
        let (reply, keys) = oneshot::channel();
        let _ = self.requests.send(KeyRequest { wanted, reply: Some(reply) });
        let keys = tokio::time::timeout_at(deadline_after(self.node.settings.timeout), keys).await;
        Ok(keys.map_err(|_| Obstacle::TimedOut)?.map_err(|_| Obstacle::Stopped)??)
    }
}

impl KeyCache for Keyring {
    fn key(&self, subject: &str) -> Option<Arc<SubjectKey>> {
        let (name, mut cache) = (self.vault.key_name(subject), self.cache.lock());
        if cache.begins_renewal() {
            let _ = self.requests.send(KeyRequest { wanted: Vec::new(), reply: None });
        }
        cache.get(&name).filter(|key| key.cipher.is_some() && cache.is_leased()).cloned()
    }
}
