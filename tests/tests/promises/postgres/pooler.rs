//! The store is correct through a pooler that gives each transaction another session.

use evenfold::testing::conformance;
use evenfold_tests::bank::{Account, Deposit, Statement, bank};
use evenfold_tests::postgres::Pooler;
use evenfold_tests::proxy::Proxy;
use evenfold_tests::stores::new_namespace;
use futures::future::join_all;

use super::*;

const POOLER: &str = "EVENFOLD_TEST_PGBOUNCER";

async fn two_nodes() -> (Store, Store) {
    let url = new_namespace(POOLER) + "&connect_timeout=120&call_timeout=120";
    (open(&url).await, open(&url).await)
}

#[tokio::test]
async fn the_journal_conforms() {
    conformance::journal(two_nodes).await;
}

#[tokio::test]
async fn atomic_appends_conform() {
    conformance::transactions(two_nodes).await;
}

#[tokio::test]
async fn purges_conform() {
    conformance::purges(two_nodes).await;
}

#[tokio::test]
async fn the_rows_conform() {
    conformance::rows(two_nodes).await;
}

#[tokio::test]
async fn the_marks_and_snapshots_conform() {
    conformance::marks(two_nodes).await;
    conformance::snapshots(two_nodes).await;
}

/// All its clients take turns on one session.
fn narrow_pooler() -> Pooler {
    Pooler::before(server_setting("EVENFOLD_TEST_POSTGRES_DIR"), 1)
}

#[tokio::test]
async fn what_other_clients_leave_in_a_session_misleads_no_write() {
    let (pooler, databases) = (narrow_pooler(), [Database::new().await, Database::new().await]);
    let mut stores = Vec::new();
    for database in &databases {
        open(&database.url).await.close().await;
        for table in ["commits", "marks"] {
            let witness = "add sync text default current_setting('synchronous_commit')";
            database.run(&format!("alter table {table} {witness}")).await;
        }
        stores.push(open(&database.url_through(pooler.url())).await);
    }
    let litter = format!(
        "set search_path = {}; set synchronous_commit = off;
        set default_transaction_isolation = serializable",
        databases[0].namespace
    );
    let stranger = connect(pooler.url()).await;
    for id in 0..10 {
        for store in &stores {
            stranger.batch_execute(&litter).await.unwrap();
            assert_committed(append(store, id).await);
            let _ = store.marks.swap(&id.to_string(), None, Some(b"set")).await.unwrap();
            stranger.batch_execute("discard all").await.unwrap();
        }
    }
    for database in &databases {
        assert_eq!(database.count("commits where sync = 'on'").await, 10);
        assert_eq!(database.count("marks where sync = 'on'").await, 10);
    }
}

#[tokio::test]
async fn an_app_leaves_nothing_in_a_session_for_other_clients() {
    let (pooler, database) = (narrow_pooler(), Database::new().await);
    let app = bank().open(database.url_through(pooler.url())).await.unwrap();
    app.entity::<Account>("ada").send(Deposit(5)).await.unwrap();
    app.view::<Statement>().caught_up().await.unwrap();

    // The pooler itself sets what a client names when it logs in.
    let left = "
        select name from pg_settings
        where source = 'session' and name not in ('application_name', 'client_encoding')
        union all select statement from pg_prepared_statements
        union all select pg_listening_channels()";
    let left = connect(pooler.url()).await.query_typed(left, &[]).await.unwrap();
    assert_eq!(Vec::from_iter(left.iter().map(|row| row.get::<_, &str>(0))), [""; 0]);
    app.shutdown().await;
}

#[tokio::test]
async fn a_pooler_that_is_taken_for_a_server_still_gets_each_write_synced_and_in_its_place() {
    let (pooler, database) = (narrow_pooler(), Database::new().await);
    let store = open(&format!("{}&pool_mode=session", database.url_through(pooler.url()))).await;
    database
        .run("alter table commits add sync text default current_setting('synchronous_commit')")
        .await;
    assert_committed(append(&store, "first").await);

    let stranger = connect(pooler.url()).await;
    stranger.batch_execute("reset all; set synchronous_commit = off").await.unwrap();
    assert_committed(append(&store, "second").await);
    assert_eq!(database.count("commits where sync = 'on'").await, 2);

    // At this level an append would be checked against a journal from before its turn.
    stranger.batch_execute("set default_transaction_isolation = 'repeatable read'").await.unwrap();
    assert!(matches!(append(&store, "third").await, Outcome::Refused(_)));
}

/// Has `reader` wait for 60 appends of `writer`. At a poll a second, `soon` would give up.
async fn is_woken_promptly(writer: &Store, reader: &Store) {
    soon(async {
        for _ in 0..60 {
            let end = writer.journal.end().await.unwrap();
            assert_committed(tokio::join!(append(writer, end), reader.journal.wait(end)).0);
        }
    })
    .await;
}

#[tokio::test]
async fn a_node_that_cannot_listen_polls_often() {
    let url = Database::new().await.url_through(&server_setting(POOLER));
    is_woken_promptly(&open(&url).await, &open(&url).await).await;
}

fn listening(url: &str, at: &str) -> String {
    let at = at.replace('&', "%26").replace('@', "%40").replace('/', "%2F").replace('?', "%3F");
    format!("{url}&listen_url={at}")
}

#[tokio::test]
async fn a_node_listens_at_a_direct_url_and_polls_while_that_is_away() {
    let database = Database::new().await;
    let name = format!("{}_listener", database.namespace);
    let direct = Proxy::before(&format!("{}&application_name={name}", database.url)).await;
    let url = database.url_through(&server_setting(POOLER));
    let (writer, reader) = (open(&url).await, open(&listening(&url, direct.url())).await);
    let listeners =
        format!("pg_stat_activity where application_name = '{name}' and query = 'select'");
    until(async || database.count(&listeners).await == 1).await;
    is_woken_promptly(&writer, &reader).await;

    direct.refuse();
    is_woken_promptly(&writer, &reader).await;
    direct.mend();
    until(async || database.count(&listeners).await == 1).await;
}

#[tokio::test]
async fn a_node_that_freezes_before_its_commit_loses_its_turn() {
    let database = Database::new().await;
    let url = format!("{}&call_timeout=4", database.url_through(&server_setting(POOLER)));
    let proxy = Proxy::before(&url).await;
    let (frozen, other) = (open(proxy.url()).await, open(&url).await);
    until(async || {
        matches!(append(&frozen, "first").await, Outcome::Committed(_) | Outcome::Conflict)
    })
    .await;

    proxy.hold_last_bytes(b"Q\0\0\0\x0bcommit\0".len());
    assert!(!matches!(append(&frozen, "frozen").await, Outcome::Committed(_)));
    until(async || {
        matches!(append(&other, "other").await, Outcome::Committed(_) | Outcome::Conflict)
    })
    .await;
}

#[tokio::test]
async fn nodes_that_start_at_once_share_one_new_store() {
    let database = Database::new().await;
    let url = database.url_through(&server_setting(POOLER));
    for (id, node) in join_all((0..6).map(|_| open(&url))).await.iter().enumerate() {
        assert_committed(append(node, id).await);
    }
    assert_eq!(database.count("commits").await, 6);
}
