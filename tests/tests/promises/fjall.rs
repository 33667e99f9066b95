//! What only a store on fjall can meet. It also runs every test of a store, and of a folder.

mod lz4;

use std::fs;

use evenfold::store::{Location, StoreErrorKind, Swap};
use evenfold_tests::disk::audit::audit;
use evenfold_tests::disk::files::{contents, copy_of, filled, flip};
use evenfold_tests::disk::tills::{LARGE_EVENT, Pay, pay, tills};
use evenfold_tests::stores::Engine;
use evenfold_tests::wait::until;
use tempfile::TempDir;

use crate::folders::assert_refused;

#[tokio::test]
async fn a_location_that_cannot_mean_a_store_on_fjall_is_refused_untouched() {
    let (folder, _) = filled(Engine::Sled, 0..5).await;
    let before = contents(folder.path());
    for (location, words) in [
        (Engine::Fjall.in_folder(folder.path()), "is a sled folder"),
        (format!("fjall://{}/new", folder.path().display()), "write fjall:PATH"),
        ("fjall:".to_owned(), "location is empty"),
    ] {
        let error = Location::from(location).open().await.unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Unusable);
        assert!(error.to_string().contains(words), "{error}");
    }
    assert!(contents(folder.path()) == before, "the folder was changed");
}

#[tokio::test]
async fn a_write_that_was_torn_in_the_middle_before_its_sync_is_dropped() {
    let (folder, acks) = filled(Engine::Fjall, 0..10).await;
    let before = copy_of(folder.path());
    let store = Location::from(folder.path()).open().await.unwrap();
    assert_eq!(store.marks.swap("unsynced", None, Some(b"torn here")).await, Ok(Swap::Done));
    store.close().await;

    let journal = before.path().join("log/0.jnl");
    let mut bytes = fs::read(folder.path().join("log/0.jnl")).unwrap();
    let hole = bytes.windows(9).position(|run| run == b"torn here").unwrap();
    bytes[hole..hole + 4].fill(0);
    fs::write(journal, bytes).unwrap();
    let app = tills().open(before.path()).await.unwrap();
    audit(&app, &[acks, pay(&app, 10..20).await].concat()).await.unwrap();
    app.shutdown().await;
}

#[tokio::test]
async fn a_log_whose_list_of_tables_is_lost_or_damaged_is_refused_untouched() {
    let (folder, _) = filled(Engine::Fjall, 0..5).await;
    for keyspace in ["log/keyspaces/0", "log/keyspaces/1"] {
        let current = folder.path().join(keyspace).join("current");
        let bytes = fs::read(&current).unwrap();
        flip(&current, 0);
        assert_refused(folder.path(), StoreErrorKind::Damaged, "list of tables").await;
        fs::remove_file(&current).unwrap();
        assert_refused(folder.path(), StoreErrorKind::Damaged, "list of tables").await;
        fs::write(current, bytes).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_log_that_has_outgrown_its_first_journal_is_kept_and_checked() {
    let folder = TempDir::new().unwrap();
    let [first, second] = ["log/0.jnl", "log/1.jnl"].map(|name| folder.path().join(name));
    let store = Location::from(Engine::Fjall.in_folder(folder.path())).open().await.unwrap();
    // Marks fill a journal far sooner than commits, in a build that is not optimised.
    let (filler, mut count) = (vec![7; 16_000], 0);
    until("the first journal is removed", async || {
        let swaps = (count..count + 200).map(async |number| {
            store.marks.swap(&format!("filler/{number}"), None, Some(&filler)).await.unwrap()
        });
        count += futures::future::join_all(swaps).await.len();
        !first.exists()
    })
    .await;
    store.close().await;

    let app = tills().open(folder.path()).await.unwrap();
    let ack = Pay { till: 1, key: 1, padding: LARGE_EVENT }.send(&app).await.unwrap();
    audit(&app, &[ack]).await.unwrap();
    app.shutdown().await;
    let store = Location::from(folder.path()).open().await.unwrap();
    for number in (0..count).step_by(50) {
        let mark = store.marks.get(&format!("filler/{number}")).await.unwrap();
        assert!(mark.as_ref() == Some(&filler), "mark {number} is lost");
    }
    store.close().await;

    flip(&second, 0);
    assert_refused(folder.path(), StoreErrorKind::Damaged, "1.jnl is damaged at byte 0").await;
}
