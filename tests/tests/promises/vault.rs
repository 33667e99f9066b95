//! Every store's vault keeps each key that it has acknowledged, and lets go of those it replaces.

mod crashes;
mod files;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "postgres")]
mod postgres;

use std::fs;
use std::ops::Range;
use std::path::Path;

use evenfold::store::{Store, StoreError, StoreErrorKind, Swap, VaultChange, VaultName};
use evenfold_tests::disk::vault_model::records;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;

on_every_store!(a_batch_that_breaks_the_rules_changes_nothing);

fn name(number: u64) -> VaultName {
    xxhash_rust::xxh3::xxh3_128(&number.to_le_bytes()).to_le_bytes()
}

fn value(number: u64) -> Vec<u8> {
    format!("<the key {number}>").into()
}

fn additions(numbers: Range<u64>) -> Vec<VaultChange> {
    numbers.map(|number| VaultChange::new(name(number), None, Some(value(number)))).collect()
}

async fn add(store: &Store, numbers: Range<u64>) {
    let swaps = store.vault.swap(&additions(numbers)).await.unwrap();
    assert!(swaps.iter().all(|swap| *swap == Swap::Done));
}

/// Replaces or removes a record's first value.
async fn change(store: &Store, number: u64, new: Option<&[u8]>) -> Result<(), StoreError> {
    let change = VaultChange::new(name(number), Some(value(number)), new.map(Vec::from));
    store.vault.swap(&[change]).await.map(|swaps| assert_eq!(swaps, [Swap::Done]))
}

async fn get(store: &Store, number: u64) -> Result<Option<Vec<u8>>, StoreError> {
    Ok(store.vault.get(&[name(number)]).await?.remove(0))
}

/// Whether a file, or any under a folder, has these bytes. Files may come and go meanwhile.
fn holds(path: &Path, sought: &[u8]) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), sought)),
        Err(_) => fs::read(path).is_ok_and(|bytes| memchr::memmem::find(&bytes, sought).is_some()),
    }
}

#[track_caller]
fn assert_fails<T>(result: Result<T, StoreError>, kind: StoreErrorKind, words: &str) {
    let Err(error) = result else { panic!("it did not fail with {words:?}") };
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
    assert_eq!(error.kind(), kind, "{error}");
}

async fn a_batch_that_breaks_the_rules_changes_nothing(site: Site) {
    let store = site.store().await;
    for (number, length, words) in [(1, 0, "not 0"), (1, 81, "not 81"), (0, 1, "two changes")] {
        let mut changes = additions(0..1);
        changes.push(VaultChange::new(name(number), None, Some(vec![0; length])));
        assert_fails(store.vault.swap(&changes).await, StoreErrorKind::Unusable, words);
    }
    assert!(records(&*store.vault).await.unwrap().is_empty());
    store.close().await;
}
