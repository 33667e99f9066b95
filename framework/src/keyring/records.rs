//! What a vault's records mean.
//!
//! | First byte | Rest of the name | Value |
//! |---|---|---|
//! | 0 | Zeros | The vault's random id, which the journal's mark `vault` repeats |
//! | 1 | Zeros | The secret of the aliases' hashes, wrapped |
//! | 2 | Zeros | The last erasure that has been applied |
//! | 3 | Hash of the id and a subject | The generation, and unless it is erased the key, wrapped |
//! | 4 | Keyed hash of a value | Its alias |
//! | 5 | Hash of the id and an alias | The name of that record |
//! | 6 | Hash of the id, a number and a subject | One of the aliases that the subject has asked for |
//!
//! A subject's name needs no secret, so it can be erased without the master key. It does need the
//! id, so another store's vault has no key under it, and cannot say that it was erased.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::MasterKeys;
use super::erasures::ErasureCursor;
use super::master::Wrapped;
use crate::domain::personal::{Cipher, KeyName, SubjectKey, random};
use crate::store::{
    Store, StoreError, StoreErrorKind, Swap, VaultChange, VaultName, decode_record, encode_record,
    mark,
};

pub(super) const IDENTITY: VaultName = record(0, &[0; 15]);
const SECRET: VaultName = record(1, &[0; 15]);
pub(super) const PROGRESS: VaultName = record(2, &[0; 15]);
pub(super) const KEY: u8 = 3;
pub(super) const ALIAS_OF_VALUE: u8 = 4;
pub(super) const VALUE_OF_ALIAS: u8 = 5;
pub(super) const ALIAS_OF_SUBJECT: u8 = 6;

/// The kind, and then the first bytes of `hash`.
pub(super) const fn record(kind: u8, hash: &[u8]) -> VaultName {
    let mut name = [kind; 16];
    name.split_at_mut(1).1.copy_from_slice(hash.split_at(15).0);
    name
}

pub(super) fn key_record(name: &KeyName) -> VaultName {
    record(KEY, name)
}

pub(super) fn damaged(what: impl Display) -> StoreError {
    StoreErrorKind::Damaged.because(format_args!("the vault is damaged: {what}"))
}

pub(super) fn unavailable(reason: String) -> StoreError {
    StoreErrorKind::Unavailable.because(reason)
}

pub(super) fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T, StoreError> {
    decode_record(value).map(|(record, _)| record).map_err(damaged)
}

#[derive(Serialize, Deserialize)]
pub(super) struct KeyRecord {
    pub generation: u16,
    pub key: Option<Wrapped>,
}

/// A store's vault, which is known to belong to its journal.
pub(crate) struct OpenVault {
    pub(super) store: Store,
    id: Vec<u8>,
    masters: MasterKeys,
    /// `None` without a master key.
    pub(super) secret: Option<Zeroizing<[u8; 32]>>,
    pub(super) progress_at_opening: ErasureCursor,
}

impl OpenVault {
    /// Makes the vault if the journal has never had one, and applies the erasures that it lacks.
    pub async fn open(store: &Store, masters: MasterKeys) -> Result<Self, StoreError> {
        let (id, secret, progress_at_opening) = Default::default();
        let mut vault = Self { store: store.clone(), id, masters, secret, progress_at_opening };
        vault.id = vault.identify().await?;
        if vault.masters.primary.is_some() {
            let new = vault.masters.wrap(&SECRET, &random().map_err(unavailable)?)?;
            let stored = vault.get_or_put(SECRET, encode_record(&new)).await?;
            vault.secret = Some(vault.masters.unwrap(&SECRET, &decode(&stored)?)?);
        }
        vault.progress_at_opening = vault.apply_erasures().await?;
        Ok(vault)
    }

    /// The vault with this id, without a master key, and without a look at what the store has.
    pub(super) fn unchecked(store: &Store, id: Vec<u8>) -> Self {
        let (masters, secret, progress_at_opening) = Default::default();
        Self { store: store.clone(), id, masters, secret, progress_at_opening }
    }

    async fn identify(&self) -> Result<Vec<u8>, StoreError> {
        let marks = &self.store.marks;
        loop {
            let Some(expected) = marks.get(mark::VAULT).await? else {
                let id = self.get_or_put(IDENTITY, random::<16>().map_err(unavailable)?.into());
                let _ = marks.swap(mark::VAULT, None, Some(&id.await?)).await?;
                continue;
            };
            let reason = match self.get_one(IDENTITY).await? {
                Some(id) if id == expected => return Ok(id),
                Some(_) => "its vault is another store's",
                None => "its vault is missing",
            };
            return Err(StoreErrorKind::Unusable.because(format_args!(
                "this store has personal values, and {reason}: restore its keys with \
                 `evenfold keys restore`"
            )));
        }
    }

    pub(super) async fn get(
        &self,
        names: &[VaultName],
    ) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        one_for_each(self.store.vault.get(names).await?, names.len())
    }

    pub(super) async fn get_one(&self, name: VaultName) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.get(&[name]).await?.pop().flatten())
    }

    pub(super) async fn swap(&self, changes: &[VaultChange]) -> Result<Vec<Swap>, StoreError> {
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        one_for_each(self.store.vault.swap(changes).await?, changes.len())
    }

    /// The record's value, which is `new` if it had none.
    pub(super) async fn get_or_put(
        &self,
        name: VaultName,
        new: Vec<u8>,
    ) -> Result<Vec<u8>, StoreError> {
        loop {
            if let Some(value) = self.get_one(name).await? {
                return Ok(value);
            }
            if self.swap(&[VaultChange::new(name, None, Some(new.clone()))]).await? == [Swap::Done]
            {
                return Ok(new);
            }
        }
    }

    pub(super) fn name(&self, kind: u8, parts: &[&[u8]]) -> VaultName {
        let hash = Sha256::new().chain_update(&self.id).chain_update([kind]);
        record(kind, &parts.iter().fold(hash, Sha256::chain_update).finalize())
    }

    pub fn key_name(&self, subject: &str) -> KeyName {
        let [_, name @ ..] = self.name(KEY, &[subject.as_bytes()]);
        name
    }

    pub(super) fn new_key(
        &self,
        name: KeyName,
        generation: u16,
    ) -> Result<(SubjectKey, Vec<u8>), StoreError> {
        let secret = Zeroizing::new(random().map_err(unavailable)?);
        let key = SubjectKey::new(name, generation, Some(Cipher::new(&secret)));
        let wrapped = Some(self.masters.wrap(&key.label(), &secret)?);
        Ok((key, encode_record(&KeyRecord { generation, key: wrapped })))
    }

    pub(super) fn read_key(&self, name: KeyName, record: &[u8]) -> Result<SubjectKey, StoreError> {
        let KeyRecord { generation, key: wrapped } = decode(record)?;
        let mut key = SubjectKey::new(name, generation, None);
        if let Some(wrapped) = wrapped {
            key.cipher = Some(Cipher::new(&*self.masters.unwrap(&key.label(), &wrapped)?));
        }
        Ok(key)
    }

    /// The subject's present generation, and whether that has been erased.
    pub async fn state_of(&self, subject: &str) -> Result<(u16, bool), StoreError> {
        let record = self.get_one(key_record(&self.key_name(subject))).await?;
        let record = record.as_deref().map(decode::<KeyRecord>).transpose()?;
        Ok(record.map_or((1, false), |record| (record.generation, record.key.is_none())))
    }

    /// Destroys each key up to a generation. The record stays, so that no late write makes it anew.
    pub(super) async fn destroy_keys(
        &self,
        mut keys: Vec<(KeyName, u16)>,
    ) -> Result<(), StoreError> {
        while !keys.is_empty() {
            let names: Vec<_> = keys.iter().map(|(name, _)| key_record(name)).collect();
            let (mut tried, mut changes) = (Vec::new(), Vec::new());
            for ((name, generation), seen) in keys.into_iter().zip(self.get(&names).await?) {
                let erased = encode_record(&KeyRecord { generation, key: None });
                let record = seen.as_deref().map(decode::<KeyRecord>).transpose()?;
                let is_readmitted = record.is_some_and(|record| record.generation > generation);
                if !is_readmitted && seen.as_ref() != Some(&erased) {
                    changes.push(VaultChange::new(key_record(&name), seen, Some(erased)));
                    tried.push((name, generation));
                }
            }
            let swaps = tried.into_iter().zip(self.swap(&changes).await?);
            keys = swaps.filter(|(_, swap)| *swap == Swap::Stale).map(|(key, _)| key).collect();
        }
        Ok(())
    }

    /// Gives a subject a new key, if it is still `erased` at this generation.
    pub async fn readmit(&self, subject: &str, erased: u16) -> Result<Swap, StoreError> {
        let next = erased.checked_add(1).ok_or_else(|| {
            StoreErrorKind::Unusable.because("a subject cannot be readmitted after 65,535 erasures")
        })?;
        let name = self.key_name(subject);
        let seen = encode_record(&KeyRecord { generation: erased, key: None });
        let (_, new) = self.new_key(name, next)?;
        Ok(self.swap(&[VaultChange::new(key_record(&name), Some(seen), Some(new))]).await?[0])
    }

    /// Wraps every secret with the primary master key, and counts those that were under another.
    pub async fn rewrap(&self) -> Result<u64, StoreError> {
        let (mut count, mut next) = (0, None);
        loop {
            let page = self.store.vault.list(next.as_deref()).await?;
            let mut changes = Vec::new();
            for (name, seen) in page.records {
                if let Some(new) = self.rewrapped(name, &seen)? {
                    changes.push(VaultChange::new(name, Some(seen), Some(new)));
                }
            }
            // One that is stale has been erased, or rewrapped by another node.
            let swaps = self.swap(&changes).await?;
            count += swaps.iter().filter(|swap| **swap == Swap::Done).count() as u64;
            next = page.next;
            if next.is_none() {
                return Ok(count);
            }
        }
    }

    fn rewrapped(&self, name: VaultName, value: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(match name {
            SECRET => self.masters.rewrap(&SECRET, &decode(value)?)?.map(|it| encode_record(&it)),
            [KEY, name @ ..] => {
                let KeyRecord { generation, key: Some(old) } = decode(value)? else {
                    return Ok(None);
                };
                let label = SubjectKey::new(name, generation, None).label();
                let new = self.masters.rewrap(&label, &old)?;
                new.map(|new| encode_record(&KeyRecord { generation, key: Some(new) }))
            }
            _ => None,
        })
    }
}

fn one_for_each<T>(results: Vec<T>, count: usize) -> Result<Vec<T>, StoreError> {
    match results.len() == count {
        true => Ok(results),
        false => Err(unavailable("the vault did not give one result for each record".to_owned())),
    }
}
