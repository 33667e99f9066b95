//! The node's one task that reads and makes keys, for all who are waiting at once.
//!
//! Only it changes the cache, one step after another. So a key that was read just before an erasure
//! is in the cache by the time that the erasure is seen, and is revoked with the others.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::future::try_join;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};

use super::OpenVault;
use super::cache::{LeaseStart, SubjectKeyCache};
use super::erasures::{Erasure, ErasureCursor};
use super::records::{PROGRESS, key_record};
use crate::domain::personal::{KeyName, SubjectKey, SubjectKeys};
use crate::store::{StoreError, Swap, VaultChange};

const MOST_REQUESTS: usize = 4096;
/// How often a node with open watches looks for other nodes' erasures.
const POLL: Duration = Duration::from_millis(500);

pub(super) struct KeyRequest {
    pub wanted: Vec<(KeyName, KeyPurpose)>,
    pub reply: Option<oneshot::Sender<Result<SubjectKeys, StoreError>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum KeyPurpose {
    /// For a value of this generation.
    ToOpen(u16),
    /// It is made if the subject has never had one.
    ToSeal,
}

impl KeyPurpose {
    /// An erased subject may have been readmitted since, so the cache cannot refuse a write.
    fn is_met_by(self, key: &SubjectKey) -> bool {
        match self {
            Self::ToOpen(generation) => key.generation >= generation,
            Self::ToSeal => key.cipher.is_some(),
        }
    }
}

/// One key that cannot be had fails only those who want it.
type KeyResults = HashMap<KeyName, Result<Arc<SubjectKey>, StoreError>>;

pub(super) struct Fetcher {
    vault: Arc<OpenVault>,
    cache: Arc<Mutex<SubjectKeyCache>>,
    revocations: watch::Sender<()>,
    /// The erasures up to here have been applied to the vault and to the cache.
    seen: ErasureCursor,
}

impl Fetcher {
    pub fn new(
        vault: Arc<OpenVault>,
        cache: Arc<Mutex<SubjectKeyCache>>,
        revocations: watch::Sender<()>,
    ) -> Self {
        Self { seen: vault.progress_at_opening, vault, cache, revocations }
    }

    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<KeyRequest>) {
        let (mut requests, is_shared) = (Vec::new(), self.cache.lock().needs_lease);
        loop {
            tokio::select! {
                count = inbox.recv_many(&mut requests, MOST_REQUESTS) => if count == 0 { return },
                () = tokio::time::sleep(POLL), if is_shared => {
                    if self.revocations.receiver_count() == 0 {
                        continue;
                    }
                }
            }
            requests.retain(|request| !request.reply.as_ref().is_some_and(|it| it.is_closed()));
            let results = self.serve(&requests).await;
            for KeyRequest { wanted, reply } in requests.drain(..) {
                let keys = results.as_ref().map_err(Clone::clone).and_then(|results| {
                    let found = wanted.iter().filter_map(|(name, _)| results.get_key_value(name));
                    found.map(|(name, key)| Ok((*name, key.clone()?))).collect()
                });
                if let Some(reply) = reply {
                    let _ = reply.send(keys);
                }
            }
        }
    }

    async fn serve(&mut self, requests: &[KeyRequest]) -> Result<KeyResults, StoreError> {
        let (began, mut wanted) = (LeaseStart::now(), HashMap::<KeyName, KeyPurpose>::default());
        for &(name, how) in requests.iter().flat_map(|request| &request.wanted) {
            wanted.entry(name).and_modify(|known| *known = how.max(*known)).or_insert(how);
        }
        let (mut results, mut missing) = self.in_cache(&wanted);
        let (end, (applied, mut records)) =
            try_join(self.vault.erasures_end(), self.read(&missing)).await?;
        if end != self.seen.position || applied != self.seen {
            self.apply_erasures().await?;
            (results, missing) = self.in_cache(&wanted);
            (_, records) = self.read(&missing).await?;
        }
        self.cache.lock().renew(began);

        while !missing.is_empty() {
            missing = self.take(missing.into_iter().zip(records), &wanted, &mut results).await?;
            (_, records) = self.read(&missing).await?;
        }
        Ok(results)
    }

    fn in_cache(&self, wanted: &HashMap<KeyName, KeyPurpose>) -> (KeyResults, Vec<KeyName>) {
        let (cache, mut results, mut missing) =
            (self.cache.lock(), KeyResults::default(), Vec::new());
        for (name, how) in wanted {
            match cache.get(name).filter(|key| how.is_met_by(key)) {
                Some(key) => drop(results.insert(*name, Ok(key.clone()))),
                None => missing.push(*name),
            }
        }
        (results, missing)
    }

    /// These keys' records, and how far the vault has had the erasures, which shows a restore.
    async fn read(
        &self,
        names: &[KeyName],
    ) -> Result<(ErasureCursor, Vec<Option<Vec<u8>>>), StoreError> {
        if names.is_empty() {
            return Ok((self.seen, Vec::new()));
        }
        let names: Vec<_> = names.iter().map(key_record).chain([PROGRESS]).collect();
        let mut records = self.vault.get(&names).await?;
        Ok((ErasureCursor::decode(records.pop().flatten().as_deref())?, records))
    }

    /// Caches the keys that were read, and makes those that are needed. Gives the names of those
    /// that another node has made first.
    async fn take(
        &self,
        records: impl Iterator<Item = (KeyName, Option<Vec<u8>>)>,
        wanted: &HashMap<KeyName, KeyPurpose>,
        results: &mut KeyResults,
    ) -> Result<Vec<KeyName>, StoreError> {
        let mut keep = |name, key: Result<SubjectKey, _>| {
            let key = key.map(Arc::new).inspect(|key| self.cache.lock().insert(key.clone()));
            results.insert(name, key);
        };
        let (mut new, mut changes, mut lost) = (Vec::new(), Vec::new(), Vec::new());
        for (name, record) in records {
            match record {
                Some(record) => keep(name, self.vault.read_key(name, &record)),
                None if wanted[&name] == KeyPurpose::ToSeal => {
                    let (key, record) = self.vault.new_key(name, 1)?;
                    changes.push(VaultChange::new(key_record(&name), None, Some(record)));
                    new.push(key);
                }
                None => {}
            }
        }
        let swaps = self.vault.swap(&changes).await;
        for (at, key) in new.into_iter().enumerate() {
            match swaps.as_ref().map(|swaps| swaps[at]) {
                Ok(Swap::Done) => keep(key.name, Ok(key)),
                Ok(Swap::Stale) => lost.push(key.name),
                Err(error) => keep(key.name, Err(error.clone())),
            }
        }
        Ok(lost)
    }

    async fn apply_erasures(&mut self) -> Result<(), StoreError> {
        let applied = self.vault.apply_erasures().await?;
        if self.vault.journal_has(self.seen).await? {
            let mut reached = self.seen;
            while let Some(erasures) = self.vault.next_erasures(&mut reached).await? {
                for erasure in erasures {
                    if let Erasure::Erased { subject, .. } = erasure {
                        self.cache.lock().revoke(&self.vault.key_name(&subject));
                    }
                }
                if reached.position >= applied.position {
                    break;
                }
            }
        } else {
            self.cache.lock().revoke_all();
        }
        self.seen = applied;
        self.revocations.send_replace(());
        Ok(())
    }
}
