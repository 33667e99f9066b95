//! Measures how much of a server's disk comes back when nine tenths of the entities are purged.

use std::time::{Duration, Instant};

use evenfold::store::{Append, Head, Location, Outcome, Store};
use evenfold::testing::conformance::{sample_append, sample_tombstone};
use evenfold::{EntityKey, Position, Timestamp};
use evenfold_tests::nats::Servers;
use evenfold_tests::postgres::Server;
use serde_json::json;

/// Enough that NATS has more messages than one block of its ledger.
const ENTITIES: usize = 15_000;
const COMMITS: usize = 20;

/// An append of one event of 200 bytes that do not compress.
fn ordinary(entity: &EntityKey, head: Head) -> Append {
    let mut append = sample_append(entity, head);
    let mut commit = serde_json::to_value(&append.commits[0]).unwrap();
    commit["events"][0]["payload"] = json!(Vec::from_iter((0..200).map(|_| fastrand::u8(..))));
    append.commits[0] = serde_json::from_value(commit).unwrap();
    append
}

async fn append_to_each(
    store: &Store,
    entities: &mut [(EntityKey, Head)],
    append: fn(&EntityKey, Head) -> Append,
) {
    for some in entities.chunks_mut(256) {
        let group = Vec::from_iter(some.iter().map(|(entity, head)| append(entity, *head)));
        for ((_, head), outcome) in some.iter_mut().zip(store.journal.append(&group).await) {
            let Outcome::Committed(positions) = outcome else { panic!("{outcome:?}") };
            *head = Head::new(head.version + 1, positions[0]);
        }
    }
}

/// Writes to all entities in turn, so that every page and file has some that will stay.
async fn fill(store: &Store, aggregate: &str, count: usize) -> Vec<(EntityKey, Head)> {
    let new = |id: usize| (EntityKey::new(aggregate, &format!("{id:036}")), Head::default());
    let mut entities = Vec::from_iter((0..count).map(new));
    for _ in 0..COMMITS {
        append_to_each(store, &mut entities, ordinary).await;
    }
    entities
}

async fn read_all(store: &Store) -> (usize, Duration) {
    let (began, end) = (Instant::now(), store.journal.end().await.unwrap());
    let (mut count, mut after) = (0, store.journal.seek(Timestamp::EPOCH).await.unwrap());
    while after < end {
        let page = store.journal.read(after, &[], 4096).await.unwrap();
        (count, after) = (count + page.commits.len(), page.through);
    }
    (count, began.elapsed())
}

async fn purge_nine_tenths(store: &Store, entities: Vec<(EntityKey, Head)>) {
    println!("commits, and the time to read them: {:?}", read_all(store).await);
    let doomed = entities.into_iter().enumerate().filter(|(index, _)| index % 10 > 0);
    let mut doomed = Vec::from_iter(doomed.map(|(_, entity)| entity));
    append_to_each(store, &mut doomed, sample_tombstone).await;
    let tombstones: Vec<(EntityKey, Position)> =
        doomed.into_iter().map(|(entity, head)| (entity, head.position)).collect();
    let began = Instant::now();
    store.journal.purge(&tombstones).await.unwrap();
    println!("purging {} entities took {:?}", tombstones.len(), began.elapsed());
    let left = read_all(store).await;
    println!("commits, and the time to read them: {left:?}");
    assert_eq!(left.0, tombstones.len() + ENTITIES / 10 * COMMITS);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "a measurement"]
async fn postgres() {
    let server = Server::start();
    let store =
        Location::from(format!("{}&connect_timeout=120", server.url())).open().await.unwrap();
    let (admin, wire) = tokio_postgres::connect(server.url(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(wire);
    let size_after = async |step: &str, statement: &str| {
        admin.batch_execute(statement).await.unwrap();
        let size = admin.query_one("select pg_total_relation_size('evenfold.commits')", &[]).await;
        let size: i64 = size.unwrap().get(0);
        println!("{size} bytes after {step}");
        size
    };
    let entities = fill(&store, "old", ENTITIES).await;
    let full = size_after("filling", "").await;
    purge_nine_tenths(&store, entities).await;
    size_after("purging and vacuum", "vacuum evenfold.commits").await;
    admin.batch_execute("create table copy (like evenfold.commits including all)").await.unwrap();
    // This is the size that `vacuum full` would give, without spoiling the next step.
    admin.batch_execute("insert into copy table evenfold.commits").await.unwrap();
    let packed = admin.query_one("select pg_total_relation_size('copy')", &[]).await;
    let packed: i64 = packed.unwrap().get(0);
    println!("{packed} bytes in a rewritten table");
    fill(&store, "new", ENTITIES / 10 * 8).await;
    size_after("writing eight tenths as much again", "").await;
    assert!(packed < full * 3 / 10);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "a measurement"]
async fn nats() {
    let server = Servers::one("").await;
    let store = Location::from(server.url("space")).open().await.unwrap();
    let size = || -> u64 {
        let files = std::fs::read_dir(server.files(0, "space_journal")).unwrap();
        files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum()
    };
    let entities = fill(&store, "old", ENTITIES).await;
    let full = size();
    purge_nine_tenths(&store, entities).await;
    println!("{full} bytes after filling, and {} after purging", size());
    // The server compacts its files every two minutes.
    let began = Instant::now();
    while size() >= full * 3 / 10 && began.elapsed() < Duration::from_secs(300) {
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
    println!("{} bytes {:?} later", size(), began.elapsed());
    assert!(size() < full / 2);
}
