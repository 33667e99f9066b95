//! A folder is opened only if it is ours and free, and its derived database can always be rebuilt.

use std::fs;
use std::path::Path;

use evenfold::store::{Location, StoreErrorKind};
use evenfold::testing::conformance;
use evenfold_tests::disk::audit::audit;
use evenfold_tests::disk::files::{Canary, contents, copy_of, filled, flip};
use evenfold_tests::disk::simulated::{Disk, Loss};
use evenfold_tests::disk::tills::{Ack, pay, tills};
use evenfold_tests::on_folder_engines;
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::wait::until;
use tempfile::TempDir;

on_folder_engines!(
    a_locked_folder_is_refused_untouched,
    a_folder_without_its_log_is_refused_untouched,
    a_folder_reopens_after_a_shutdown_and_after_a_drop,
    a_deleted_derived_database_is_rebuilt_and_repeats_no_effect,
    the_derived_database_of_another_store_or_of_a_copy_is_rebuilt,
    a_damaged_derived_database_is_rebuilt,
    rows_match_a_model_across_reopenings,
);

pub async fn assert_refused(folder: &Path, kind: StoreErrorKind, words: &str) {
    let before = contents(folder);
    let error = Location::from(folder).open().await.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
    assert!(error.to_string().contains(folder.to_str().unwrap()), "{error}");
    assert!(contents(folder) == before, "the folder was changed");
}

/// Opens and audits the store, and says whether it kept its derived database.
async fn reopen(folder: &Path, acks: &[Ack]) -> bool {
    let canary = Canary::put_in(folder);
    let app = tills().open(folder).await.unwrap();
    assert_eq!(audit(&app, acks).await.unwrap().payments.len(), acks.len());
    app.shutdown().await;
    canary.lives()
}

async fn a_locked_folder_is_refused_untouched(engine: Engine) {
    let (folder, _) = filled(engine, 0..5).await;
    // A bare store that has been opened twice has nothing left to write by itself.
    Location::from(folder.path()).open().await.unwrap().close().await;
    let holder = Location::from(folder.path()).open().await.unwrap();
    assert_refused(folder.path(), StoreErrorKind::Locked, "is locked").await;
    holder.close().await;
}

#[tokio::test]
async fn a_foreign_folder_is_refused_untouched() {
    for name in ["notes.txt", "db", "evenfold"] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(name), "somebody's work").unwrap();
        assert_refused(folder.path(), StoreErrorKind::Unusable, "not an Evenfold store").await;
    }
}

#[cfg(not(feature = "fjall"))]
#[tokio::test]
async fn an_engine_that_was_not_built_in_is_refused_untouched() {
    let folder = TempDir::new().unwrap();
    let location = format!("fjall:{}", folder.path().join("new").display());
    let error = Location::from(location).open().await.unwrap_err();
    assert!(error.to_string().contains("without Evenfold's `fjall` feature"), "{error}");
    assert!(contents(folder.path()).is_empty());

    fs::write(folder.path().join("evenfold"), "evenfold format 1 fjall\n").unwrap();
    assert_refused(folder.path(), StoreErrorKind::Unusable, "`fjall` feature").await;
}

#[tokio::test]
async fn a_newer_folder_is_refused_untouched() {
    let (folder, _) = filled(Engine::Sled, 0..5).await;
    fs::write(folder.path().join("evenfold"), "evenfold format 3 sled and more\n").unwrap();
    assert_refused(folder.path(), StoreErrorKind::Unusable, "needs a newer Evenfold").await;
}

async fn a_folder_without_its_log_is_refused_untouched(engine: Engine) {
    let (folder, _) = filled(engine, 0..5).await;
    fs::remove_file(folder.path().join("log").join(engine.data_file())).unwrap();
    let words = format!("has lost its `{}`", engine.data_file());
    assert_refused(folder.path(), StoreErrorKind::Damaged, &words).await;
    fs::remove_dir_all(folder.path().join("log")).unwrap();
    assert_refused(folder.path(), StoreErrorKind::Damaged, "has lost its `log`").await;
}

async fn a_folder_reopens_after_a_shutdown_and_after_a_drop(engine: Engine) {
    let (folder, mut acks) = filled(engine, 0..20).await;
    let app = tills().open(folder.path()).await.unwrap();
    acks.extend(pay(&app, 20..40).await);
    drop(app);
    until("the folder is released", async || match Location::from(folder.path()).open().await {
        Ok(store) => {
            store.close().await;
            true
        }
        Err(error) if error.kind() == StoreErrorKind::Locked => false,
        Err(error) => panic!("{error}"),
    })
    .await;
    assert!(reopen(folder.path(), &acks).await);
}

#[tokio::test]
async fn a_crash_in_the_middle_of_sleds_recovery_does_no_harm() {
    let (folder, acks) = filled(Engine::Sled, 0..20).await;
    fs::write(folder.path().join("log/snap.00000000000FFFFF.generating"), "cut").unwrap();
    assert!(reopen(folder.path(), &acks).await);
}

async fn a_deleted_derived_database_is_rebuilt_and_repeats_no_effect(engine: Engine) {
    let (folder, acks) = filled(engine, 0..40).await;
    fs::remove_dir_all(folder.path().join("derived")).unwrap();
    reopen(folder.path(), &acks).await;
}

async fn the_derived_database_of_another_store_or_of_a_copy_is_rebuilt(engine: Engine) {
    let (folder, mut acks) = filled(engine, 0..20).await;
    let (other, copy) = (filled(engine, 0..20).await.0, copy_of(folder.path()));
    for (store, keys) in [(&copy, 50..55), (&folder, 20..40)] {
        let app = tills().open(store.path()).await.unwrap();
        let paid = pay(&app, keys).await;
        acks.extend(paid.into_iter().filter(|ack| ack.key < 50));
        app.shutdown().await;
    }
    for stranger in [other, copy] {
        fs::remove_dir_all(folder.path().join("derived")).unwrap();
        fs::rename(stranger.path().join("derived"), folder.path().join("derived")).unwrap();
        assert!(!reopen(folder.path(), &acks).await);
    }
}

async fn a_damaged_derived_database_is_rebuilt(engine: Engine) {
    let (original, acks) = filled(engine, 0..40).await;
    let tree = Path::new("derived/tree");
    let files = contents(&original.path().join(tree));
    let files: Vec<_> =
        files.into_iter().filter_map(|(path, bytes)| Some((path, bytes?.len()))).collect();
    assert!(files.iter().any(|(path, _)| path.starts_with("tables")), "nothing was flushed");
    let current = fs::read(original.path().join(tree).join("current")).unwrap();
    let list = format!("v{}", u64::from_le_bytes(*current.first_chunk().unwrap()));
    let is_in_use = |path: &Path| path.starts_with("tables") || path == "current" || *path == *list;
    for (path, length) in files.into_iter().filter(|(path, _)| is_in_use(path)) {
        let damages: [&(dyn Fn(&Path) + Sync); 3] =
            [&|file| flip(file, 1), &|file| flip(file, length / 2), &|file| {
                fs::write(file, "short").unwrap()
            }];
        for (number, damage) in damages.iter().enumerate() {
            let folder = copy_of(original.path());
            damage(&folder.path().join(tree).join(&path));
            assert!(!reopen(folder.path(), &acks).await, "damage {number} to {path:?} was missed");
        }
        let folder = copy_of(original.path());
        fs::remove_file(folder.path().join(tree).join(&path)).unwrap();
        reopen(folder.path(), &acks).await;
    }
    // On this one the engine panics.
    fs::create_dir(original.path().join(tree).join("tables/777")).unwrap();
    assert!(!reopen(original.path(), &acks).await);
}

async fn rows_match_a_model_across_reopenings(engine: Engine) {
    let site = Site::new(engine);
    conformance::kept_rows(0, async || site.store().await).await;
}

#[tokio::test]
async fn rows_match_a_model_across_reopenings_that_forget_unsynced_writes() {
    for seed in 1..=4 {
        println!("seed {seed}");
        let disk = Disk::new(seed);
        conformance::kept_rows(seed, async || {
            disk.crash(Loss::All);
            disk.store().await.unwrap()
        })
        .await;
    }
}

#[tokio::test]
async fn a_mistyped_address_does_not_become_a_folder() {
    for text in [
        "postgres:/app:hunter2@127.0.0.1/shop",
        "postgres//app:hunter2@127.0.0.1/shop",
        " postgres://app:hunter2@127.0.0.1/shop",
        "host=127.0.0.1 password=hunter2",
    ] {
        let location = Location::from(text).existing();
        let shown = format!("{location:?} {}", location.clone().open().await.unwrap_err());
        assert!(shown.contains("a server's address") && !shown.contains("hunter2"), "{shown}");
    }
}
