//! What the tool does with a vault while no app is at hand.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::erasures::{Erasure, ErasureCursor};
use super::records::{KeyRecord, decode, key_record};
use super::{MasterKeys, OpenVault, vault_id};
use crate::domain::personal::{KeyName, SubjectKeys};
use crate::store::{Store, StoreError, StoreErrorKind, Swap, VaultChange, mark};

impl OpenVault {
    /// The vault that the journal expects, which need not be there. It changes nothing.
    pub async fn expected_by(store: &Store) -> Result<Self, StoreError> {
        Ok(Self::unchecked(store, vault_id(store).await?))
    }

    pub async fn is_empty(&self) -> Result<bool, StoreError> {
        let mut page = self.store.vault.list(None).await?;
        while page.records.is_empty() && page.next.is_some() {
            page = self.store.vault.list(page.next.as_deref()).await?;
        }
        Ok(page.records.is_empty())
    }

    /// The present generation of each key that the vault has, erased or not.
    pub async fn generations(&self, names: &[KeyName]) -> Result<Vec<Option<u16>>, StoreError> {
        let records = self.get(&Vec::from_iter(names.iter().map(key_record))).await?;
        let generation = |record: Vec<u8>| decode(&record).map(|it: KeyRecord| it.generation);
        records.into_iter().map(|record| record.map(generation).transpose()).collect()
    }

    /// Each subject that the journal has an erasure of, with the last generation that was erased.
    pub async fn erased_subjects(&self) -> Result<BTreeMap<String, u16>, StoreError> {
        let (mut reached, mut erased) = (ErasureCursor::default(), BTreeMap::<_, u16>::new());
        while let Some(erasures) = self.next_erasures(&mut reached).await? {
            for erasure in erasures {
                if let Erasure::Erased { subject, generation } = erasure {
                    let highest = erased.entry(subject).or_default();
                    *highest = generation.max(*highest);
                }
            }
        }
        Ok(erased)
    }

    /// The keys with these names, which are made if they are missing. The vault must have the
    /// generation of each that is `in_use` by sealed values: a key that was made anew would not open
    /// them, and an earlier erasure would pass for the subject's present state.
    pub async fn get_or_make_keys(
        &self,
        names: HashSet<KeyName>,
        in_use: &HashMap<KeyName, u16>,
    ) -> Result<SubjectKeys, StoreError> {
        let (names, mut keys, mut changes) =
            (Vec::from_iter(names), SubjectKeys::default(), Vec::new());
        let records = self.get(&Vec::from_iter(names.iter().map(key_record))).await?;
        for (name, record) in names.into_iter().zip(records) {
            let found = record.map(|record| self.read_key(name, &record)).transpose()?;
            if found.as_ref().map(|key| &key.generation) < in_use.get(&name) {
                let reason = "the keys are older than the export: export them again";
                return Err(StoreErrorKind::Unusable.because(reason));
            }
            let key = match found {
                Some(key) => key,
                None => {
                    let (key, record) = self.new_key(name, 1)?;
                    changes.push(VaultChange::new(key_record(&name), None, Some(record)));
                    key
                }
            };
            keys.insert(name, Arc::new(key));
        }
        match self.swap(&changes).await?.contains(&Swap::Stale) {
            true => Err(StoreErrorKind::Unavailable.because("another import is making keys")),
            false => Ok(keys),
        }
    }

    /// Gives the journal a new vault in place of one that is lost.
    ///
    /// Its id is new, so all its keys have new names. The earlier values then find no record under
    /// theirs, and stay errors even if their subjects are erased.
    pub async fn replace_lost(self) -> Result<(), StoreError> {
        let Self { store, .. } = &self;
        // A key that stayed would open its values, and no erasure could name it.
        if !self.is_empty().await? {
            return Err(StoreErrorKind::Unusable.because(
                "this store's vault is not lost: it has records; if `evenfold keys restore` was cut \
                 short, run it again",
            ));
        }
        let lost = vault_id(store).await?;
        // If it is stale, another run has done the same.
        let _ = store.marks.swap(mark::VAULT, Some(&lost), None).await?;
        Self::open(store, MasterKeys::default()).await.map(drop)
    }
}
