//! The derived database holds up neither the log nor other readers, and its failures lose nothing.

use std::fs;
use std::path::Path;
use std::time::Duration;

use evenfold::store::{Head, Location, Outcome, Store, StoreErrorKind};
use evenfold::testing::conformance::sample_append;
use evenfold::{EntityKey, Fact, Position, Project, Projection, Route, Row};
use evenfold_tests::disk::audit::audit;
use evenfold_tests::disk::files::filled;
use evenfold_tests::disk::simulated::Disk;
use evenfold_tests::disk::tills::{Till, pay, tills};
use evenfold_tests::stores::Engine;
use evenfold_tests::wait::{in_time, until};
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

const MIB: usize = 1024 * 1024;

fn entity(number: usize) -> EntityKey {
    EntityKey::new("thing", &number.to_string())
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

async fn append_works(store: &Store) {
    let append = [sample_append(&entity(0), Head::default())];
    let outcomes = in_time("the append has ended", store.journal.append(&append)).await;
    assert!(matches!(outcomes[..], [Outcome::Committed(_)]), "{outcomes:?}");
}

/// Saves snapshots until one has to wait, or is refused.
async fn fill_memory(store: &Store) {
    for number in 0..200 {
        let saved = store.snapshots.save(&entity(number), vec![0; 4 * MIB]).now_or_never();
        if saved.is_none_or(|saved| saved.is_err()) {
            return;
        }
    }
    panic!("the derived database's memory has no bound");
}

#[tokio::test]
async fn the_log_does_not_wait_for_rows_that_wait_for_a_reader() {
    let store = Disk::new(0).store().await.unwrap();
    let app = tills().open(&store).await.unwrap();
    let table = store.rows.tables().await.unwrap()[0].id;
    // On a volume, no batch is written under a reader.
    let _held = store.rows.freeze(table).await.unwrap();
    fill_memory(&store).await;
    // Only gives the flush the chance to take the first batch, which makes room once.
    tokio::time::sleep(Duration::from_millis(200)).await;
    fill_memory(&store).await;
    append_works(&store).await;
    let saved = store.snapshots.save(&entity(0), Vec::new()).now_or_never();
    assert!(saved.is_none(), "the append waited until the reader had expired");
    drop(app);
}

#[tokio::test]
async fn reads_that_are_never_polled_again_hold_up_no_other() {
    let (folder, _) = filled(Engine::Sled, 0..5).await;
    let store = Location::from(folder.path()).open().await.unwrap();
    let till = EntityKey::new("till", "1");
    let read = || store.journal.read(Position::START, &[], 10).map(drop).boxed();
    let history = || store.journal.history(&till, Position::START).map(drop).boxed();
    let mut abandoned: Vec<_> = (0..100).flat_map(|_| [read(), history()]).collect();
    for future in &mut abandoned {
        let _ = futures::poll!(future);
    }
    in_time("others read", futures::future::join(read(), history())).await;
    drop(abandoned);
    store.close().await;
}

fn tables(folder: &Path) -> Vec<u64> {
    let files = fs::read_dir(folder.join("derived/tree/tables")).unwrap();
    files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).collect()
}

#[tokio::test]
async fn a_frozen_table_outlives_flushes_and_compactions_and_holds_up_neither() {
    let (folder, _) = filled(Engine::Sled, 0..5).await;
    let store = Location::from(folder.path()).open().await.unwrap();
    let takings = store.rows.tables().await.unwrap();
    let table = takings.into_iter().find(|table| table.spec.view == "takings").unwrap().id;
    let frozen = store.rows.freeze(table).await.unwrap().unwrap();
    store.rows.remove(table).await.unwrap();
    let version = || fs::read(folder.path().join("derived/tree/current")).unwrap();
    // Each of these fills a batch, and they are more than are left unmerged.
    for _ in 0..12 {
        let before = version();
        store.snapshots.save(&entity(0), vec![0; 25 * MIB]).await.unwrap();
        until("it is flushed", async || version() != before).await;
    }
    until("the batches are merged", async || tables(folder.path()).len() < 10).await;
    // The key of till "1".
    assert!(frozen.get(&[vec![b'1' + 1, 0]]).await.unwrap()[0].is_some());
    store.close().await;
}

/// One row of about 600 KB that does not compress.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "ballast", from = Till, key = ())]
struct Ballast(String);

impl Route<Till> for Ballast {
    fn keys(_: &Fact<Till>) -> Vec<()> {
        vec![()]
    }
}

impl Project<Till> for Ballast {
    fn project(row: &mut Row<Self>, _: &Fact<Till>) {
        if !row.exists() {
            row.0 = std::iter::repeat_with(fastrand::alphanumeric).take(600_000).collect();
        }
    }
}

#[tokio::test]
async fn compactions_give_back_the_room_of_what_was_overwritten_or_rebuilt() {
    let folder = TempDir::new().unwrap();
    let mut acks = Vec::new();
    // Closing flushes a batch.
    for round in 0..20 {
        let store = Location::from(folder.path()).open().await.unwrap();
        store.snapshots.save(&entity(0), noise(round, MIB)).await.unwrap();
        let app = tills().projection::<Ballast>().open(store).await.unwrap();
        acks.extend(pay(&app, 5 * round..5 * round + 5).await);
        app.view::<Ballast>().rebuild().await.unwrap();
        app.view::<Ballast>().caught_up().await.unwrap();
        app.shutdown().await;
    }
    let store = Location::from(folder.path()).open().await.unwrap();
    let size = || tables(folder.path()).iter().sum::<u64>() as usize;
    until("old values are gone", async || size() < 10 * MIB).await;
    assert_eq!(store.snapshots.load(&entity(0)).await.unwrap(), Some(noise(19, MIB)));
    let app = tills().open(store).await.unwrap();
    audit(&app, &acks).await.unwrap();
    app.shutdown().await;
}

#[tokio::test]
async fn after_a_failed_flush_the_log_goes_on_and_reopening_loses_nothing() {
    let (folder, mut acks) = filled(Engine::Sled, 0..10).await;
    let store = Location::from(folder.path()).open().await.unwrap();
    let app = tills().open(&store).await.unwrap();
    acks.extend(pay(&app, 10..20).await);
    let (tables, aside) = (folder.path().join("derived/tree/tables"), folder.path().join("aside"));
    fs::rename(&tables, &aside).unwrap();

    let mut saved = Ok(());
    until("the failure is reported", async || {
        saved = store.snapshots.save(&entity(fastrand::usize(..)), vec![0; 4 * MIB]).await;
        saved.is_err()
    })
    .await;
    let error = saved.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Closed);
    assert!(error.to_string().contains("the derived database has failed"), "{error}");
    fs::rename(&aside, &tables).unwrap();
    acks.extend(pay(&app, 20..30).await);
    drop(app);
    store.close().await;

    let app = tills().open(folder.path()).await.unwrap();
    assert_eq!(audit(&app, &acks).await.unwrap().payments.len(), 30);
    app.shutdown().await;
}
