//! The vault of a store that keeps nothing.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::store::{Journal, StoreError, Swap, Vault, VaultChange, VaultName, VaultPage};

const PAGE_LENGTH: usize = 1024;

pub struct MemoryVault {
    records: Mutex<BTreeMap<VaultName, Vec<u8>>>,
    /// Its `end` fails once the store is closed.
    journal: Arc<dyn Journal>,
}

impl MemoryVault {
    pub fn new(journal: Arc<dyn Journal>) -> Self {
        Self { records: Mutex::default(), journal }
    }
}

#[async_trait]
impl Vault for MemoryVault {
    async fn get(&self, names: &[VaultName]) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        self.journal.end().await?;
        let records = self.records.lock();
        Ok(names.iter().map(|name| records.get(name).cloned()).collect())
    }

    async fn swap(&self, changes: &[VaultChange]) -> Result<Vec<Swap>, StoreError> {
        VaultChange::check_all(changes)?;
        self.journal.end().await?;
        let mut records = self.records.lock();
        let swap = |VaultChange { name, seen, new }: &VaultChange| {
            if records.get(name) != seen.as_ref() {
                return Swap::Stale;
            }
            match new {
                Some(new) => records.insert(*name, new.clone()),
                None => records.remove(name),
            };
            Swap::Done
        };
        Ok(changes.iter().map(swap).collect())
    }

    async fn list(&self, page: Option<&[u8]>) -> Result<VaultPage, StoreError> {
        self.journal.end().await?;
        let start =
            page.and_then(|last| VaultName::try_from(last).ok()).map_or(Unbounded, Excluded);
        let all = self.records.lock();
        let later = all.range((start, Unbounded)).take(PAGE_LENGTH);
        let records: Vec<_> = later.map(|(name, value)| (*name, value.clone())).collect();
        let next = records.get(PAGE_LENGTH - 1).map(|(name, _)| name.to_vec());
        Ok(VaultPage::new(records, next))
    }
}
