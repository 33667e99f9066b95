//! A purge is no lost write, holds up no append, and needs only the right to delete.

use evenfold::Position;
use evenfold::store::StoreErrorKind::Unusable;
use evenfold::testing::conformance::{self, sample_tombstone};
use evenfold_tests::proxy::Proxy;

use super::*;

#[tokio::test]
async fn purges_conform() {
    conformance::purges(async || {
        let url = format!("{}&call_timeout=120", Database::new().await.url);
        (open(&url).await, open(&url).await)
    })
    .await;
}

/// Gives an entity its tombstone.
async fn bury(store: &Store, id: &str) -> [(EntityKey, Position); 1] {
    let (entity, journal) = (account(id), &store.journal);
    let head = journal.head(&entity).await.unwrap();
    assert_committed(journal.append(&[sample_tombstone(&entity, head)]).await.remove(0));
    [(entity.clone(), journal.head(&entity).await.unwrap().position)]
}

#[tokio::test]
async fn a_node_that_was_away_tells_a_purge_of_its_newest_commit_from_a_loss() {
    const ID: &str = "it's \\ \0 $$ {schema}";
    let pooler = server_setting("EVENFOLD_TEST_PGBOUNCER");
    for (server, is_purged) in [(SERVER, true), (&pooler, true), (SERVER, false)] {
        let database = Database::new().await;
        let url =
            if server == SERVER { database.url.clone() } else { database.url_through(server) };
        let (store, proxy) = (open(&database.url).await, Proxy::before(&url).await);
        let away = open(proxy.url()).await;
        assert_committed(append(&away, ID).await);
        proxy.refuse();
        proxy.cut();
        if is_purged {
            store.journal.purge(&bury(&store, ID).await).await.unwrap();
        } else {
            // Its position stays empty here too, and its entity has a later commit.
            database.run("update commits set position = 2").await;
        }
        proxy.mend();
        until(async || !away.journal.end().await.is_err_and(|error| error.is_transient())).await;
        match away.journal.end().await {
            Ok(end) => assert!(is_purged && end == Position::new(2)),
            Err(error) => assert!(!is_purged && error.to_string().contains("no longer has")),
        }
    }
}

#[tokio::test]
async fn a_poll_does_not_take_a_purge_for_a_loss() {
    let database = Database::new().await;
    let store = open(&database.url).await;
    assert_committed(append(&store, "a").await);
    // The tombstone and the purge come between two polls.
    let (mut body, tombstone) = (Vec::new(), sample_tombstone(&account("a"), Head::default()));
    tombstone.commits[0].encode(&mut body);
    let purge = "update commits set position = 2, version = 2, body = $1";
    database.admin.execute(purge, &[&body]).await.unwrap();
    // Once a poll has told of the new end, there is nothing to wait for.
    let hears = async || {
        store.journal.wait(Position::new(1)).await;
        futures::FutureExt::now_or_never(store.journal.wait(Position::new(1))).is_some()
    };
    until(hears).await;
    assert_committed(append(&store, "b").await);
}

#[tokio::test]
async fn a_purge_that_is_stuck_holds_up_no_append_and_leaves_a_history_that_joins() {
    let database = Database::new().await;
    let store = open(&format!("{}&call_timeout=120", database.url)).await;
    assert_committed(append(&store, "long").await);
    let more = "insert into commits select n, n, time, aggregate, id, body
        from commits, generate_series(2, 6000) n";
    database.run(more).await;
    let tombstones = bury(&store, "long").await;
    database.run("begin; select from commits where position = 1 for update").await;
    let meanwhile = async {
        let waiting =
            "pg_locks where not granted and pg_backend_pid() = any (pg_blocking_pids(pid))";
        until(async || database.count(waiting).await == 1).await;
        assert_committed(append(&store, "other").await);
        let left = store.journal.history(&account("long"), Position::START).await.unwrap();
        let (tombstone, first) = left.split_last().unwrap();
        assert!(tombstone.commit.is_tombstone() && first.len() < 3000);
        assert!(first.iter().map(|stored| stored.version).eq(1..=first.len() as u64));
        database.run("rollback").await;
    };
    tokio::join!(store.journal.purge(&tombstones), meanwhile).0.unwrap();
    assert_eq!(database.count("commits").await, 2);
}

#[tokio::test]
async fn a_role_that_may_not_delete_is_told_the_grant() {
    let database = Database::new().await;
    let name = &database.namespace;
    open(&database.url).await.close().await;
    let manual = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/postgres.md"));
    let grants = manual.split("```").find(|block| block.starts_with("sql\ngrant")).unwrap();
    database.run(&format!("create role {name} login password 'secret'")).await;
    database.run(&grants["sql".len()..].replace("orders", name).replace("shop", name)).await;

    let store = open(&database.url_as(&format!("{name}:secret"))).await;
    assert_committed(append(&store, "a").await);
    let tombstones = bury(&store, "a").await;
    assert_eq!(store.journal.purge(&tombstones).await.unwrap_err().kind(), Unusable);
    let refusal = store.journal.purge(&[]).await.unwrap_err().to_string();
    database.run(refusal.split_once("run: ").unwrap().1).await;
    store.journal.purge(&tombstones).await.unwrap();
    store.snapshots.remove(&[account("a")]).await.unwrap();
    assert_eq!(database.count("commits").await, 1);
}
