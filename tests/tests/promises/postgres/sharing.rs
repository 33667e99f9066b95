//! The store is a good tenant of its server, and depends on none of the server's defaults.

use std::collections::HashSet;

use evenfold::Position;
use evenfold_tests::bank::{Account, Deposit, Statement, bank};
use futures::FutureExt;
use futures::future::join_all;

use super::*;

const WAITING_FOR_US: &str = "pg_locks where pg_backend_pid() = any(pg_blocking_pids(pid))";

#[tokio::test]
async fn appends_are_synced_and_in_order_whatever_the_sessions_defaults() {
    let database = Database::new().await;
    let defaults = "-c synchronous_commit=off -c default_transaction_isolation=serializable";
    let url = format!("{}&options={}", database.url, defaults.replace(' ', "%20"));
    let nodes = [open(&url).await, open(&url).await];
    let witness = "alter table commits add sync text default current_setting('synchronous_commit')";
    database.run(witness).await;

    let appends = (0..20).map(|id| append(&nodes[id % 2], id));
    join_all(appends).await.into_iter().for_each(assert_committed);
    assert_eq!(database.count("commits where sync = 'on'").await, 20);
}

#[tokio::test]
async fn a_write_that_skips_the_sync_leaves_the_next_one_synced() {
    let database = Database::new().await;
    let store = open(&format!("{}&pool_size=1", database.url)).await;
    for table in ["snapshots", "marks"] {
        let witness = "add sync text default current_setting('synchronous_commit')";
        database.run(&format!("alter table {table} {witness}")).await;
    }
    store.snapshots.save(&account("a"), vec![1]).await.unwrap();
    let _ = store.marks.swap("mark", None, Some(b"value")).await.unwrap();
    assert_eq!(database.count("snapshots where sync = 'off'").await, 1);
    assert_eq!(database.count("marks where sync = 'on'").await, 1);
}

#[tokio::test]
async fn other_nodes_are_woken_by_notifications_also_after_losing_their_connections() {
    let database = Database::new().await;
    let (writer, reader) = (open(&database.url).await, open(&database.url).await);
    let name = &database.namespace;
    let ours = format!("pg_stat_activity where application_name = '{name}'");
    database.run(&format!("create table lost as select pid from {ours}")).await;
    database.run("select pg_terminate_backend(pid) from lost").await;
    until(async || database.sessions("pid in (table lost)").await == 0).await;
    until(async || matches!(append(&writer, "back").await, Outcome::Committed(_))).await;
    until(async || reader.journal.end().await.is_ok()).await;

    // By polling alone, each round would take a second, and `soon` would give up.
    let rounds = async {
        for round in 0..60 {
            let end = writer.journal.end().await.unwrap();
            let mut wait = reader.journal.wait(end);
            assert_eq!((&mut wait).now_or_never(), None, "there is nothing to wake it yet");
            assert_committed(tokio::join!(append(&writer, round), wait).0);

            let table = create_table(&writer, "view").await;
            let seen = Default::default();
            tokio::join!(reader.rows.wait(table, &seen), writer.rows.remove(table)).1.unwrap();
        }
    };
    soon(rounds).await;
}

#[tokio::test]
async fn frozen_tables_leave_connections_for_the_rest_and_are_rolled_back() {
    let database = Database::new().await;
    let store = open(&format!("{}&pool_size=1&call_timeout=2", database.url)).await;
    let table = create_table(&store, "view").await;
    let frozen = join_all((0..5).map(|_| store.rows.freeze(table))).await;
    let refused = frozen.iter().filter(|frozen| frozen.as_ref().is_err_and(|e| e.is_transient()));
    assert_eq!(refused.count(), 3);
    assert_eq!(database.sessions("state = 'idle in transaction'").await, 2);
    assert_committed(append(&store, "a").await);
    assert!(store.rows.get(table, &[]).await.unwrap().is_some());

    drop(frozen);
    until(async || database.sessions("state = 'idle in transaction'").await == 0).await;
    store.rows.remove(table).await.unwrap();
    assert!(store.rows.freeze(table).await.unwrap().is_none(), "an old state was used again");
}

#[tokio::test]
async fn shards_that_wait_for_the_server_hold_up_no_command_and_no_read() {
    let database = Database::new().await;
    let url = format!("{}&pool_size=1&call_timeout=120", database.url);
    let app = bank().timeout(Duration::from_secs(120)).open(url).await.unwrap();
    let (statements, deposit) =
        (app.view::<Statement>(), |id| app.entity::<Account>(id).send(Deposit(5)).into_future());
    deposit("ada").await.unwrap();
    statements.caught_up().await.unwrap();

    database.run("begin; select from views for update").await;
    deposit("ada").await.unwrap();
    until(async || database.count(WAITING_FOR_US).await > 0).await;
    soon(deposit("bob")).await.unwrap();
    let seen = soon(statements.get("ada").into_future()).await.unwrap();
    assert_eq!((seen.value.unwrap().paid_in, seen.provisional), (10, true));

    database.run("rollback").await;
    app.shutdown().await;
}

#[tokio::test]
async fn reads_that_wait_for_a_connection_share_statements_and_each_gets_its_own_row() {
    let database = Database::new().await;
    let store = open(&format!("{}&pool_size=1", database.url)).await;
    let tables = [create_table(&store, "one").await, create_table(&store, "other").await];
    // A row holds its table, its key, and the time of the statement that reads it.
    let rows = "
        alter table view_rows rename to unused;
        create view view_rows (view, key, value) as
        select id, int4send(n), int8send(id) || int4send(n) || timestamptz_send(now())
        from views, generate_series(0, 299) n";
    database.run(rows).await;

    let read = async |table: TableId, key: u32| {
        let fetched = store.rows.get(table, &[key.to_be_bytes().into()]).await.unwrap();
        let [row] = fetched.map(|fetched| fetched.rows)?.try_into().unwrap();
        assert_eq!(row.is_some(), key < 300);
        let start = [&table.0.to_be_bytes()[..], &key.to_be_bytes()].concat();
        row.map(|row| row.strip_prefix(&start[..]).expect("it is another's row").to_vec())
    };
    let reads = (0..=300).flat_map(|key| [tables[0], tables[1], TableId(99)].map(|t| read(t, key)));
    let times: Vec<_> = soon(join_all(reads)).await.into_iter().flatten().collect();
    assert_eq!(times.len(), 600);
    assert_eq!(HashSet::<_>::from_iter(times).len(), 6, "128 reads of one table go together");
}

#[tokio::test]
async fn a_removed_views_rows_are_deleted_and_no_others() {
    let database = Database::new().await;
    let store = open(&database.url).await;
    let (gone, kept) = (create_table(&store, "gone").await, create_table(&store, "kept").await);
    for table in ["view_rows", "view_entries"] {
        let rows = "select id, int4send(n), '' from views, generate_series(1, 1300) n";
        database.run(&format!("insert into {table} {rows}")).await;
    }
    store.rows.remove(gone).await.unwrap();
    until(async || database.count("removed_views").await == 0).await;
    for table in ["view_rows", "view_entries"] {
        assert_eq!(database.count(table).await, 1300);
        assert_eq!(database.count(&format!("{table} where view = {}", kept.0)).await, 1300);
    }
}

#[tokio::test]
async fn a_filtered_read_crosses_a_long_stretch_of_other_aggregates() {
    let database = Database::new().await;
    let store = open(&database.url).await;
    let others = "select n, n, 0, 'other', 'id', '' from generate_series(1, 120000, 10) n";
    database.run(&format!("insert into commits {others}")).await;
    assert_committed(append(&store, "a").await);

    let (mut after, mut pages, only) = (Position::START, Vec::new(), ["account".to_owned()]);
    while after < store.journal.end().await.unwrap() {
        let page = store.journal.read(after, &only, 10).await.unwrap();
        assert!(page.through > after);
        pages.push(page.commits.len());
        after = page.through;
    }
    assert_eq!(pages, [0, 0, 1]);
}

#[tokio::test]
async fn closing_or_dropping_a_store_ends_its_sessions() {
    let database = Database::new().await;
    let (closed, dropped) = (open(&database.url).await, open(&database.url).await);
    assert_committed(append(&closed, "a").await);
    assert_committed(append(&dropped, "b").await);
    assert!(database.sessions("true").await >= 4);
    closed.close().await;
    drop(dropped);
    until(async || database.sessions("true").await == 0).await;
}
