//! What the embedded vault's files hold, what they cost, and what becomes of damage to them.

use std::fs;

use evenfold::store::Location;
use evenfold::store::StoreErrorKind::{Damaged, Unavailable, Unusable};
use evenfold_tests::bank::{Account, Deposit, bank};
use evenfold_tests::disk::files::{contents, flip, used};
use evenfold_tests::disk::simulated::Disk;
use evenfold_tests::members::{Member, club, name_of, rename};
use evenfold_tests::on_folder_engines;
use evenfold_tests::stores::Engine;
use tempfile::TempDir;

use super::*;

const FIRST_SLOT: usize = 72 * 1024;
const SLOT: usize = 128;

on_folder_engines!(an_erased_key_is_in_no_file_and_no_key_is_in_a_backup);

async fn an_erased_key_is_in_no_file_and_no_key_is_in_a_backup(engine: Engine) {
    let (site, backup) = (Site::new(engine), TempDir::new().unwrap());
    let (folder, store) = (site.folder().unwrap(), site.store().await);
    let app = club().open(&store).await.unwrap();
    for id in ["ada", "bo"] {
        app.entity::<Member>(id).send(rename(id)).await.unwrap();
    }
    app.personal().alias("ada", "ada@example.com").await.unwrap();
    app.shutdown().await;
    store.close().await;

    let store = site.store().await;
    let app = club().open(&store).await.unwrap();
    let before = records(&*store.vault).await.unwrap();
    store.backup(backup.path()).await.unwrap();
    app.personal().erase("ada").await.unwrap();
    let after = records(&*store.vault).await.unwrap();
    let (keys, removed): (Vec<_>, Vec<_>) = before
        .iter()
        .filter(|(name, value)| after.get(*name) != Some(value))
        .partition(|(name, _)| after.contains_key(*name));
    assert_eq!((keys.len(), removed.len()), (1, 2), "her key, and her alias's two records");
    let assert_gone = || {
        assert!(!holds(folder, &keys[0].1[32..]), "a part of the key is left");
        assert!(removed.iter().all(|(name, _)| !holds(folder, *name)), "a hash is left");
    };
    assert_gone();
    app.shutdown().await;
    store.close().await;
    assert_gone();
    for (_, key) in before.iter().filter(|(_, value)| value.len() > 64) {
        assert_eq!(holds(folder, key), key != keys[0].1);
        assert!(!holds(backup.path(), key));
    }
    assert!(club().check(site.location()).await.unwrap().is_ok());
}

#[tokio::test]
async fn a_store_without_keys_has_no_vault_file() {
    let site = Site::new(Engine::Sled);
    let store = site.store().await;
    let app = bank().open(&store).await.unwrap();
    app.entity::<Account>("ada").send(Deposit(1)).await.unwrap();
    assert_eq!(get(&store, 1).await, Ok(None));
    assert!(records(&*store.vault).await.unwrap().is_empty());
    app.shutdown().await;
    store.close().await;
    let paths = contents(site.folder().unwrap()).into_keys();
    assert_eq!(paths.into_iter().find(|path| path.to_string_lossy().contains("vault")), None);
}

#[tokio::test]
async fn a_volume_without_files_says_what_it_lacks() {
    let store = Disk::new(0).store().await.unwrap();
    assert_fails(get(&store, 1).await, Unusable, "no files for the keys");
    let error = club().open(&store).await.unwrap_err().to_string();
    assert!(error.contains("`Volume::files`"), "{error}");
    store.close().await;
}

#[tokio::test]
async fn new_records_share_one_sync_and_a_lookup_reads_twice_at_most() {
    let disk = Disk::with_files(0);
    let store = disk.store().await.unwrap();
    for batch in 0..4 {
        add(&store, batch * 500..(batch + 1) * 500).await;
    }
    // This brings the index up to date.
    add(&store, 2000..2001).await;
    let before = disk.vault_calls();
    add(&store, 3000..3200).await;
    let added = disk.vault_calls();
    assert_eq!(added.syncs - before.syncs, 1);
    // Now and then, two names share a hash.
    assert!((200..203).contains(&(added.reads - before.reads)));
    let found = store.vault.get(&Vec::from_iter((0..100).map(name))).await.unwrap();
    assert!(found.into_iter().eq((0..100).map(|number| Some(value(number)))));
    assert!((200..203).contains(&(disk.vault_calls().reads - added.reads)));
    store.close().await;
}

#[tokio::test]
async fn a_full_disk_refuses_new_keys_and_still_erases() {
    let disk = Disk::with_files(0);
    let store = disk.store().await.unwrap();
    add(&store, 0..10).await;
    disk.set_room(1024);
    assert_fails(store.vault.swap(&additions(10..2000)).await, Unavailable, "the disk is full");
    change(&store, 0, Some(b"erased")).await.unwrap();
    disk.set_room(u64::MAX);
    add(&store, 10..2000).await;
    store.close().await;
}

/// A closed store with these records.
async fn filled(numbers: Range<u64>) -> Site {
    let site = Site::new(Engine::Sled);
    let store = site.store().await;
    add(&store, numbers).await;
    store.close().await;
    site
}

#[tokio::test]
async fn any_damaged_byte_of_a_slot_fails_that_record_and_no_other() {
    let site = filled(0..3).await;
    let (file, store) = (site.folder().unwrap().join("vault"), site.store().await);
    assert_eq!(get(&store, 2).await, Ok(Some(value(2))));
    // The last slot could most easily pass for a torn one.
    let last = FIRST_SLOT + 2 * SLOT;
    for at in last..last + SLOT {
        flip(&file, at);
        assert_fails(get(&store, 2).await, Damaged, &format!("at byte {last}"));
        flip(&file, at);
    }
    store.close().await;

    let mut bytes = fs::read(&file).unwrap();
    bytes[last..].fill(0);
    fs::write(&file, bytes).unwrap();
    let store = site.store().await;
    assert_fails(get(&store, 2).await, Damaged, "vault is damaged");
    assert_fails(store.vault.swap(&additions(2..3)).await, Damaged, "vault is damaged");
    assert_fails(store.vault.list(None).await, Damaged, "vault is damaged");
    assert_eq!(get(&store, 1).await, Ok(Some(value(1))));
    store.close().await;
}

#[tokio::test]
async fn an_index_that_is_missing_damaged_cut_or_of_another_time_loses_no_record() {
    let site = filled(0..100).await;
    let [file, index] = ["vault", "vault.index"].map(|name| site.folder().unwrap().join(name));
    let read = || [&file, &index].map(|path| fs::read(path).unwrap());
    let [old_file, old_index] = read();
    let store = site.store().await;
    change(&store, 0, None).await.unwrap();
    store.close().await;
    let [_, index_without_first] = read();
    let store = site.store().await;
    add(&store, 100..300).await;
    store.close().await;
    let [new_file, new_index] = read();

    let flipped = |at: usize| [&new_index[..at], &[!new_index[at]], &new_index[at + 1..]].concat();
    let other = filled(1000..1100).await;
    let cases = [
        (&new_file, None, 1..300),
        (&new_file, Some(flipped(5)), 1..300),
        (&new_file, Some(flipped(4096 + 9)), 1..300),
        (&new_file, Some(new_index[..new_index.len() - 4096].into()), 1..300),
        (&new_file, Some(old_index), 1..300),
        (&old_file, Some(index_without_first), 0..100),
        (&old_file, Some(new_index.clone()), 0..100),
        (&old_file, fs::read(other.folder().unwrap().join("vault.index")).ok(), 0..100),
    ];
    for (case, (slots, bytes, held)) in cases.into_iter().enumerate() {
        fs::write(&file, slots).unwrap();
        bytes.map_or_else(|| fs::remove_file(&index), |bytes| fs::write(&index, bytes)).unwrap();
        let store = site.store().await;
        let found = store.vault.get(&Vec::from_iter((0..300).map(name))).await.unwrap();
        let due = (0..300).map(|number| held.contains(&number).then(|| value(number)));
        assert!(found.into_iter().eq(due), "case {case}");
        store.close().await;
    }
}

#[tokio::test]
async fn a_damaged_cut_or_missing_file_is_an_error_and_never_an_erasure() {
    let site = Site::new(Engine::Sled);
    let name_in = async |location: Location| {
        let app = club().open(location).await.map_err(|error| error.to_string())?;
        let name = name_of(&app, "ada").await.map_err(|error| error.to_string());
        app.shutdown().await;
        name
    };
    let app = club().open(site.location()).await.unwrap();
    app.entity::<Member>("ada").send(rename("Ada")).await.unwrap();
    app.shutdown().await;
    let file = site.folder().unwrap().join("vault");
    let (whole, end) = (fs::read(&file).unwrap(), used(&file));
    let flipped = |places: &[usize]| {
        let mut bytes = whole.clone();
        places.iter().for_each(|&at| bytes[at] ^= 1);
        bytes
    };

    let cut = |length: usize| whole[..length].to_vec();
    let blank = vec![0; whole.len()];
    for bytes in [flipped(&[end - 1]), flipped(&[9, 4096 + 9]), cut(end - 1), cut(0), blank] {
        fs::write(&file, &bytes).unwrap();
        let error = name_in(site.location()).await.unwrap_err();
        assert!(error.contains("is damaged or cut short"), "{error}");
        assert!(fs::read(&file).unwrap() == bytes, "the file was changed");
    }
    fs::remove_file(&file).unwrap();
    assert!(name_in(site.location()).await.unwrap_err().contains("its vault is missing"));
    assert!(!file.exists());

    // Either header is enough.
    for at in [9, 4096 + 9] {
        fs::write(&file, flipped(&[at])).unwrap();
        assert_eq!(name_in(site.location()).await, Ok(Some("Ada".into())));
    }
}
