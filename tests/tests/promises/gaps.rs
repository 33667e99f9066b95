//! No state is folded from a history with a gap, or from a snapshot of another history.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use evenfold::store::{Sharing, Store};
use evenfold::{
    Aggregate, App, Builder, Context, Decide, Decision, EntityKey, Event, Evolve, emit,
};
use evenfold_tests::faults::Faults;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use serde::{Deserialize, Serialize};

on_every_store!(
    a_snapshot_of_another_history_is_passed_over,
    confirming_a_snapshot_reads_one_more_commit,
);

#[derive(Debug, Clone, Serialize, Deserialize, Event)]
struct Added(u64);

#[derive(Debug, Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "sum", event = Added)]
#[snapshot(every = 5)]
struct Sum(u64);

impl Evolve for Sum {
    fn evolve(&mut self, Added(amount): &Added) {
        self.0 += amount;
    }
}

impl Decide<Added> for Sum {
    type Reply = ();

    fn decide(&self, added: &Added, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(added.clone()))
    }
}

fn sums() -> Builder {
    App::builder().aggregate::<Sum>().timeout(Duration::from_secs(120))
}

/// A store that outlives the apps on it, in which these amounts have been added.
async fn with_history(site: &Site, amounts: &[u64]) -> Store {
    let mut store = site.store().await;
    store.sharing = Sharing::Everything;
    let app = sums().open(&store).await.unwrap();
    for amount in amounts {
        app.entity::<Sum>("a").send(Added(*amount)).await.unwrap();
    }
    app.shutdown().await;
    store
}

async fn loaded(store: &Store) -> u64 {
    let app = sums().open(store).await.unwrap();
    let sum = app.entity::<Sum>("a").read(|sum| sum.0).await.unwrap().value;
    app.shutdown().await;
    sum
}

async fn snapshot(store: &Store) -> Vec<u8> {
    store.snapshots.load(&EntityKey::new("sum", "a")).await.unwrap().unwrap()
}

/// As after a restore of the journal alone, which has since been written as far, or further.
async fn a_snapshot_of_another_history_is_passed_over(site: Site) {
    let lost = with_history(&site, &[100; 5]).await;
    for length in [5, 7] {
        let other = Site::new(site.engine());
        let restored = with_history(&other, &vec![1; length]).await;
        restored.snapshots.save(&EntityKey::new("sum", "a"), snapshot(&lost).await).await.unwrap();
        assert_eq!(loaded(&restored).await, length as u64);
        restored.close().await;
    }
    lost.close().await;
}

async fn confirming_a_snapshot_reads_one_more_commit(site: Site) {
    let (store, faults) = Faults::around(with_history(&site, &[1; 7]).await);
    assert_eq!(loaded(&store).await, 7);
    assert_eq!((faults.commits_read.load(SeqCst), faults.replays.lock().len()), (3, 0));
    store.close().await;
}

#[tokio::test]
async fn a_release_that_reads_only_format_1_passes_a_new_snapshot_over() {
    let site = Site::new(evenfold_tests::stores::Engine::Memory);
    let bytes = snapshot(&with_history(&site, &[1; 5]).await).await;
    // That release reads these two after the checksum, and goes on only if both are its own.
    let ((revision, key_window), _): ((u32, u64), _) =
        bincode::decode_from_slice(&bytes[4..], bincode::config::standard()).unwrap();
    assert_eq!(revision, 1);
    assert_ne!(key_window, Sum::KEY_WINDOW as u64);
}

#[cfg(feature = "postgres")]
mod postgres {
    use evenfold::{Fact, Project, Projection, Row};
    use evenfold_tests::stores::{Engine, server_setting};
    use evenfold_tests::wait::in_time;
    use futures::TryStreamExt;

    use super::*;

    #[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
    #[projection(name = "latest", from = Sum, states)]
    struct Latest(u64);

    impl Project<Sum> for Latest {
        fn project(row: &mut Row<Self>, fact: &Fact<Sum>) {
            row.0 = fact.after().0;
        }
    }

    #[track_caller]
    fn assert_broken<T>(result: Result<T, impl ToString>) {
        let error = result.err().expect("the gap was not noticed").to_string();
        assert!(error.contains(r#"the history of sum "a" is broken"#), "{error}");
    }

    #[tokio::test]
    async fn every_replay_over_a_deleted_row_fails() {
        let server = server_setting("EVENFOLD_TEST_POSTGRES");
        let (admin, wire) = tokio_postgres::connect(&server, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(wire);
        for deleted in [1, 3] {
            let site = Site::new(Engine::Postgres);
            let store = with_history(&site, &[1; 4]).await;
            let url = site.text();
            let namespace = url.split("namespace=").nth(1).unwrap().split('&').next().unwrap();
            let delete = format!("delete from {namespace}.commits where version = {deleted}");
            assert_eq!(admin.execute(&delete, &[]).await.unwrap(), 1);

            let app = sums().projection::<Latest>().open(&store).await.unwrap();
            let sum = app.entity::<Sum>("a");
            assert_broken(sum.read(|sum| sum.0).await);
            assert_broken(sum.send(Added(1)).await);
            assert_broken(sum.at(4).await);
            assert_eq!(sum.at(deleted - 1).await.unwrap().value.0, deleted - 1);
            assert_broken(app.commits().entity::<Sum>("a").read().try_collect::<Vec<_>>().await);
            assert_broken(in_time("it halts", app.view::<Latest>().caught_up()).await);
            app.shutdown().await;
            store.close().await;
        }
    }
}
