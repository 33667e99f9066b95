//! Personal values are stored only as ciphertext, and open nowhere once their subject is erased.

mod aliases;
mod erasing;
mod kit;
mod nodes;
mod restores;
mod sealing;
mod secrecy;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use evenfold::store::{
    Location, Store, StoreError, StoreErrorKind, Swap, Vault, VaultChange, VaultName, VaultPage,
};
use evenfold::{App, Builder, Invalid, SendError, async_trait};
use tokio::sync::watch;

const LONG: Duration = Duration::from_secs(100);

async fn open(builder: Builder, location: impl Into<Location>) -> App {
    builder.timeout(LONG).open(location).await.unwrap()
}

/// A store for one app, on which an erasure waits for no lease.
async fn private_store() -> Store {
    Location::from("memory:").open().await.unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug, R: std::fmt::Debug>(
    sent: Result<T, SendError<R>>,
    whom: &str,
) {
    match sent {
        Err(SendError::Invalid(Invalid::SubjectErased { subject, .. })) => {
            assert_eq!(subject, whom)
        }
        other => panic!("it was not refused for an erasure: {other:?}"),
    }
}

async fn records(vault: &dyn Vault) -> Vec<(VaultName, Vec<u8>)> {
    let (mut records, mut next) = (Vec::new(), None);
    loop {
        let page = vault.list(next.as_deref()).await.unwrap();
        records.extend(page.records);
        next = page.next;
        if next.is_none() {
            records.sort();
            records.dedup();
            return records;
        }
    }
}

/// A vault that counts its calls, and misbehaves on request.
struct WatchedVault {
    real: Arc<dyn Vault>,
    gets: AtomicUsize,
    swaps: AtomicUsize,
    refuses_swaps: AtomicBool,
    /// While this is true, a `get` that has read its records does not return.
    holds_answers: watch::Sender<bool>,
}

impl WatchedVault {
    fn around(mut store: Store) -> (Store, Arc<Self>) {
        let (gets, swaps, refuses_swaps, holds_answers) = Default::default();
        let vault = Arc::new(Self { real: store.vault, gets, swaps, refuses_swaps, holds_answers });
        store.vault = vault.clone();
        (store, vault)
    }
}

#[async_trait]
impl Vault for WatchedVault {
    async fn get(&self, names: &[VaultName]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        let records = self.real.get(names).await;
        self.gets.fetch_add(1, SeqCst);
        let _ = self.holds_answers.subscribe().wait_for(|is_held| !is_held).await;
        records
    }

    async fn swap(&self, changes: &[VaultChange]) -> Result<Vec<Swap>, StoreError> {
        if self.refuses_swaps.load(SeqCst) {
            return Err(StoreErrorKind::Unavailable.because("the test has cut the vault off"));
        }
        self.swaps.fetch_add(1, SeqCst);
        self.real.swap(changes).await
    }

    async fn list(&self, page: Option<&[u8]>) -> Result<VaultPage, StoreError> {
        self.real.list(page).await
    }
}
