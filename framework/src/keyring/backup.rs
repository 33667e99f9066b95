//! Copying a vault to a file, and merging such a file into a vault.
//!
//! A subject's record only moves forward: to erased, or to a later generation. So a merge that keeps
//! the later of two records can be repeated, in any order, beside running nodes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use futures::future::BoxFuture;
use tokio::task::spawn_blocking;

use super::erasures::{Erasure, ErasureCursor};
use super::file::{KeysFile, KeysWriter, VaultRecords};
use super::records::{ALIAS_OF_VALUE, IDENTITY, KEY, PROGRESS, VALUE_OF_ALIAS};
use super::records::{KeyRecord, decode};
use super::{MasterKeys, OpenVault};
use crate::store::{Store, StoreError, StoreErrorKind, Swap, VaultChange, VaultName, mark};

const RECORDS_PER_BATCH: usize = 4096;

impl Store {
    /// Writes the keys of its [personal](crate::personal) values to a new file that only its owner
    /// can read, and gives the count of records. Writes go on meanwhile.
    ///
    /// Copy the journal first and the keys second, so that no commit lacks its key. The keys stay
    /// wrapped, but with the master key this file opens the values of whoever is erased later.
    pub async fn backup_keys(&self, file: impl AsRef<Path>) -> Result<u64, StoreError> {
        backup(self, file.as_ref().to_owned()).await
    }

    /// Merges a file from [`backup_keys`](Self::backup_keys) into its vault, and gives the count of
    /// records that were missing or older. Restore the journal first.
    ///
    /// It revives no erased key, and refuses another store's file. After an error, call it again.
    pub async fn restore_keys(&self, file: impl AsRef<Path>) -> Result<u64, StoreError> {
        restore(self, file.as_ref().to_owned()).await
    }
}

fn backup(store: &Store, path: PathBuf) -> BoxFuture<'_, Result<u64, StoreError>> {
    Box::pin(async move {
        let id = vault_id(store).await?;
        // It applies any erasure that the vault has yet to see.
        OpenVault::open(store, MasterKeys::default()).await?;
        let (mut file, mut next) = (blocking(move || KeysWriter::create(&path, &id)).await?, None);
        loop {
            let mut page = store.vault.list(next.as_deref()).await?;
            page.records.retain(|(name, _)| is_copied(name));
            file = blocking(move || file.write(page.records)).await?;
            next = page.next;
            if next.is_none() {
                return blocking(move || file.finish()).await;
            }
        }
    })
}

fn restore(store: &Store, path: PathBuf) -> BoxFuture<'_, Result<u64, StoreError>> {
    Box::pin(
        async move { blocking(move || KeysFile::read(&path)).await?.restore(store, &[]).await },
    )
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    spawn_blocking(work).await.map_err(|error| StoreErrorKind::Closed.because(error))?
}

/// The id is in the file's header, and progress holds for one journal only. An alias's way back to
/// its value is made again from the way there, since a listing may catch one without the other.
fn is_copied(name: &VaultName) -> bool {
    ![IDENTITY, PROGRESS].contains(name) && name[0] != VALUE_OF_ALIAS
}

/// The id of the vault that the journal expects. It makes none.
pub(crate) async fn vault_id(store: &Store) -> Result<Vec<u8>, StoreError> {
    store.marks.get(mark::VAULT).await?.ok_or_else(|| {
        StoreErrorKind::Unusable.because(
            "this store has never had personal values; if it is being restored or moved, \
             its journal comes first",
        )
    })
}

impl KeysFile {
    /// `erased` has subjects and generations, for erasures that the journal does not have yet.
    pub async fn restore(self, store: &Store, erased: &[(String, u16)]) -> Result<u64, StoreError> {
        let refuse = |reason| Err(StoreErrorKind::Unusable.because(reason));
        if vault_id(store).await? != self.vault {
            return refuse("the keys in this file are another store's");
        }
        let vault = OpenVault::unchecked(store, self.vault.clone());
        if vault.get_one(IDENTITY).await?.is_some_and(|id| id != self.vault) {
            return refuse("this store has another store's vault, which must be taken away first");
        }

        // Erasures come first, so that no erased key is in the vault's files even for a moment.
        vault.reapply_erasures().await?;
        let erased = erased.iter().map(|(subject, last)| (vault.key_name(subject), *last));
        vault.destroy_keys(erased.collect()).await?;
        let erasures_end = vault.erasures_end().await?;
        let dropped = vault.dropped_aliases().await?;
        let is_dropped = |name: &VaultName, value: &Vec<u8>| {
            name[0] == ALIAS_OF_VALUE && dropped.contains(&value[..])
        };
        let mut count = 0;
        for batch in self.records.chunks(RECORDS_PER_BATCH) {
            let wanted = batch.iter().filter(|(name, it)| is_copied(name) && !is_dropped(name, it));
            let wanted: VaultRecords = wanted.cloned().collect();
            let aliases = wanted.iter().filter(|(name, _)| name[0] == ALIAS_OF_VALUE);
            let ways_back =
                aliases.map(|(name, alias)| (vault.name(VALUE_OF_ALIAS, &[alias]), name.to_vec()));
            let ways_back = ways_back.collect();
            count += vault.merge(wanted).await?;
            vault.merge(ways_back).await?;
        }
        // A dropped alias leaves no record that would have kept it from coming back.
        if vault.erasures_end().await? != erasures_end {
            vault.reapply_erasures().await?;
        }
        // Until now no app has opened a new vault, and so none has made a second key for a subject.
        vault.get_or_put(IDENTITY, self.vault).await?;
        Ok(count)
    }
}

/// Whether `new` is a later state of a record than `old`.
fn supersedes(name: &VaultName, new: &[u8], old: &[u8]) -> Result<bool, StoreError> {
    let age = |record| decode(record).map(|it: KeyRecord| (it.generation, it.key.is_none()));
    Ok(name[0] == KEY && age(new)? > age(old)?)
}

impl OpenVault {
    /// Applies every erasure in the journal, whatever the vault says that it has had.
    async fn reapply_erasures(&self) -> Result<(), StoreError> {
        while let Some(seen) = self.get_one(PROGRESS).await? {
            if self.swap(&[VaultChange::new(PROGRESS, Some(seen), None)]).await? == [Swap::Done] {
                break;
            }
        }
        self.apply_erasures().await.map(drop)
    }

    async fn dropped_aliases(&self) -> Result<HashSet<Box<[u8]>>, StoreError> {
        let (mut reached, mut dropped) = (ErasureCursor::default(), HashSet::default());
        while let Some(erasures) = self.next_erasures(&mut reached).await? {
            for erasure in erasures {
                if let Erasure::AliasesDropped { aliases, .. } = erasure {
                    dropped.extend(aliases.into_iter().map(|alias| alias.into_bytes().into()));
                }
            }
        }
        Ok(dropped)
    }

    /// Writes and counts the records that the vault lacks, or has in an earlier state.
    async fn merge(&self, records: VaultRecords) -> Result<u64, StoreError> {
        let (mut waiting, mut count) = (BTreeMap::<VaultName, Vec<u8>>::new(), 0);
        for (name, new) in records {
            if waiting.get(&name).map_or(Ok(true), |old| supersedes(&name, &new, old))? {
                waiting.insert(name, new);
            }
        }
        while !waiting.is_empty() {
            let names: Vec<_> = waiting.keys().copied().collect();
            let (stored, mut changes) = (self.get(&names).await?, Vec::new());
            for ((name, new), seen) in std::mem::take(&mut waiting).into_iter().zip(stored) {
                if seen.as_ref().map_or(Ok(true), |old| supersedes(&name, &new, old))? {
                    changes.push(VaultChange::new(name, seen, Some(new)));
                }
            }
            let swaps = self.swap(&changes).await?;
            for (VaultChange { name, new, .. }, swap) in changes.into_iter().zip(swaps) {
                match swap {
                    Swap::Done => count += 1,
                    Swap::Stale => waiting.extend(new.map(|new| (name, new))),
                }
            }
        }
        Ok(count)
    }
}
