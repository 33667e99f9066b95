//! The embedded store removes purged commits for good, gives their space back, and loses no others.

mod folders;
mod rewrites;

use evenfold::store::{Location, Store};
use evenfold::testing::conformance;
use evenfold_tests::disk::purging::simulate;
use evenfold_tests::disk::simulated::Disk;
use evenfold_tests::on_folder_engines;
use evenfold_tests::stores::Engine;
use tempfile::TempDir;

on_folder_engines!(a_folder_conforms);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_store_in_memory_conforms() {
    conformance::purges(async || twice(Store::memory())).await;
}

fn twice(store: Store) -> (Store, Store) {
    (store.clone(), store)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_volume_conforms_while_it_rewrites_at_once() {
    for disk in [Disk::new, Disk::with_files] {
        conformance::purges(async || twice(disk(0).store().await.unwrap())).await;
        let disk = disk(0);
        conformance::kept_purges(async || disk.store().await.unwrap()).await;
    }
}

async fn a_folder_conforms(engine: Engine) {
    let (scratch, mut number) = (TempDir::new().unwrap(), 0);
    let open = async |name: u32| {
        let folder = scratch.path().join(name.to_string());
        Location::from(engine.in_folder(&folder)).open().await.unwrap()
    };
    conformance::kept_purges(async || open(0).await).await;
    conformance::purges(async || {
        number += 1;
        twice(open(number).await)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn faults_and_power_cuts_during_purges_and_rewrites_lose_nothing_and_revive_nothing() {
    simulate(0..60).await.unwrap();
}
