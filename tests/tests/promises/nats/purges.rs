//! A purge leaves gaps in the journal, and every other gap is still a loss.

use std::fs;

use evenfold::store::StoreErrorKind::Damaged;
use evenfold::testing::conformance::{self, sample_tombstone};
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::wait::in_time;

use super::damage::{assert_damaged, flip_after};
use super::*;

#[tokio::test]
async fn purges_conform() {
    conformance::purges(async || {
        let site = Site::new(Engine::Nats);
        (site.store().await, site.store().await)
    })
    .await;
}

/// Gives an entity its tombstone.
async fn bury(store: &Store, id: impl ToString) -> [(EntityKey, Position); 1] {
    let entity = account(id);
    let head = store.journal.head(&entity).await.unwrap();
    match &store.journal.append(&[sample_tombstone(&entity, head)]).await[..] {
        [Outcome::Committed(positions)] => [(entity, positions[0])],
        other => panic!("a tombstone was not stored: {other:?}"),
    }
}

/// The id of each commit's entity, in the journal's order.
async fn ids(store: &Store) -> Result<String, StoreError> {
    let (mut ids, mut after) = (Vec::new(), Position::START);
    while after < store.journal.end().await? {
        let page = store.journal.read(after, &[], 100).await?;
        ids.extend(page.commits.iter().map(|stored| stored.entity.id().to_owned()));
        after = page.through;
    }
    Ok(ids.join(" "))
}

/// A journal in which a message of `victim` lies between two that have been purged.
async fn with_a_purge(url: &str) -> Store {
    let store = open(url).await;
    for id in ["gone", "victim", "gone", "victim"] {
        add(&store, &account(id)).await;
    }
    let tombstones = bury(&store, "gone").await;
    // A repeat must not make room for a loss.
    let (once, twice) =
        tokio::join!(store.journal.purge(&tombstones), store.journal.purge(&tombstones));
    once.and(twice).and(store.journal.purge(&tombstones).await).unwrap();
    assert_eq!(ids(&store).await.unwrap(), "victim victim gone");
    store
}

#[tokio::test]
async fn a_purge_outlasts_a_crash_and_excuses_no_other_gap() {
    let mut server = Servers::one("").await;
    let store = with_a_purge(&server.url("gaps")).await;
    let end = store.journal.end().await.unwrap();
    assert_eq!(config(&server, "gaps_journal").await["metadata"]["evenfold.format"], "2");
    server.kill(0);
    let _may_be_unwritten = fs::remove_file(server.files(0, "gaps_journal").join("index.db"));
    server.restart(0).await;
    let store = open(&server.url("gaps")).await;
    assert_eq!(ids(&store).await.unwrap(), "victim victim gone");
    assert_eq!(store.journal.end().await, Ok(end));

    let by_hand = json!({ "filter": "gaps.journal.account.victim", "keep": 1 });
    administer(&server, "STREAM.PURGE.gaps_journal", by_hand).await;
    assert_damaged(store.journal.history(&account("victim"), Position::START).await);
    assert_damaged(ids(&store).await);
    refused(server.url("gaps"), Damaged, "has lost 1 of its").await;
}

#[tokio::test]
async fn a_message_that_the_server_passes_over_is_not_taken_for_a_purged_one() {
    let mut server = Servers::one("").await;
    let store = with_a_purge(&server.url("rot")).await;
    add(&store, &account("other")).await;
    // After a clean stop the server still counts a damaged message.
    server.stop(0).await;
    flip_after(&server, "rot_journal", ".other");
    server.restart(0).await;
    server.client().await.request("rot.journal.check", vec![0].into()).await.unwrap();
    let store = open(&server.url("rot")).await;
    let error = ids(&store).await.unwrap_err();
    assert!(
        error.kind() == Damaged && error.to_string().contains("has lost its message"),
        "{error}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_replica_serves_what_was_purged_and_a_new_leader_knows_the_gaps() {
    let mut cluster = Servers::three().await;
    let store = with_a_purge(&cluster.url("three")).await;
    let mut nodes = Vec::new();
    for member in 0..3 {
        nodes.push(open(&cluster.url_at(member, "three")).await);
    }
    let mut left = "victim victim gone".to_owned();
    for id in 0..10 {
        add(&store, &account(id)).await;
        store.journal.purge(&bury(&store, id).await).await.unwrap();
        left += &format!(" {id}");
        for found in futures::future::join_all(nodes.iter().map(ids)).await {
            assert_eq!(found.unwrap(), left);
        }
    }

    let tombstones = bury(&store, "victim").await;
    let leader = cluster.leader("three").await;
    let survivor = &nodes[(leader + 1) % 3];
    cluster.stop(leader).await;
    let purge = persist(async || survivor.journal.purge(&tombstones).await);
    in_time("two replicas can purge", purge).await;
    let found = in_time("the node reads", persist(async || ids(survivor).await)).await;
    assert_eq!(found, left.replace("victim ", "") + " victim");
}
