//! What a server may yet lose is not acknowledged, and what it has lost is noticed.

use evenfold::SendError;
use evenfold::store::StoreErrorKind;
use evenfold_tests::bank::{Account, Deposit, Statement, Totals, bank};
use evenfold_tests::postgres::{Pooler, Server};
use evenfold_tests::proxy::Proxy;

use super::*;

#[tokio::test]
async fn a_write_whose_wait_for_the_standby_is_cancelled_is_not_acknowledged() {
    let server = Server::start();
    let (database, pooler) = (Database::on(server.url()).await, Pooler::before(server.folder(), 4));
    // The server's warning is the only sign, and this would hide it.
    database.configure("client_min_messages", "error").await;
    let url = |server| format!("{}&call_timeout=120", database.url_through(server));
    let stores = [open(&url(server.url())).await, open(&url(pooler.url())).await];
    database.configure("synchronous_standby_names", "absent").await;

    let waiting = "pg_stat_activity where wait_event = 'SyncRep'";
    let cancel = async || {
        until(async || database.count(waiting).await == 1).await;
        database.run(&format!("select pg_cancel_backend(pid) from {waiting}")).await;
    };
    for (id, store) in stores.iter().enumerate() {
        // A conflict would settle the doubt, so it must wait for the standby too.
        for _ in ["the append", "the same again"] {
            let (outcome, ()) = tokio::join!(append(store, id), cancel());
            let Outcome::Unknown(error) = outcome else { panic!("{outcome:?}") };
            assert_says(&error, "standby");
        }
        let name = id.to_string();
        let (swapped, ()) = tokio::join!(store.marks.swap(&name, None, Some(b"set")), cancel());
        assert!(swapped.unwrap_err().is_transient());
    }

    database.configure("synchronous_standby_names", "").await;
    for (id, store) in stores.iter().enumerate() {
        assert_eq!(append(store, id).await, Outcome::Conflict);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nodes_stop_and_say_why_after_a_failover_to_a_standby_that_lacks_commits() {
    let primary = Server::start();
    let database = Database::on(primary.url()).await;
    assert_committed(append(&open(&database.url).await, "kept").await);
    let (standby, pooler) = (primary.standby(), Pooler::before(primary.folder(), 10));
    let behind = Database::on(standby.url()).await;
    behind.configure("primary_conninfo", "").await;
    until(async || behind.count("pg_stat_wal_receiver").await == 0).await;

    // One writes, one only follows, and one keeps its connections, which lead to a pooler.
    let mut apps = Vec::new();
    let direct = database.url_or(standby.url());
    for url in [&direct, &direct, &database.url_through(pooler.url())] {
        apps.push(bank().open(url).await.unwrap());
    }
    let lost = apps[0].entity::<Account>("ada").send(Deposit(5)).await.unwrap().position;
    for app in &apps {
        until(async || app.status().await.end >= lost).await;
    }
    // This one comes back only when the journal has grown past what it knew.
    let late = Proxy::before(&database.url_through(standby.url())).await;
    late.refuse();
    let absent = open(&database.url_or(late.url())).await;
    assert_eq!(absent.journal.end().await, Ok(lost));

    primary.kill();
    standby.promote();
    pooler.lead_to(standby.folder());
    for app in &apps {
        until(async || app.status().await.failure.is_some()).await;
        let failure = app.status().await.failure.unwrap();
        assert!(failure.contains(&format!("no longer has the commit at position {lost}")));
        let sent = app.entity::<Account>("ada").send(Deposit(1)).await;
        assert!(matches!(sent, Err(SendError::NotApplied(_))), "{sent:?}");
    }

    let restarted = open(&database.url_through(standby.url())).await;
    for id in 0..3 {
        assert_committed(append(&restarted, id).await);
    }
    late.mend();
    until(async || match append(&absent, "stale").await {
        Outcome::Refused(error) if error.kind() == StoreErrorKind::Closed => true,
        Outcome::Refused(_) | Outcome::Unknown(_) => false,
        outcome => panic!("{outcome:?}"),
    })
    .await;
    assert_says(&absent.journal.end().await.unwrap_err(), "a failover or a restore");
}

#[tokio::test]
async fn a_store_stops_when_a_backup_is_restored_beneath_it() {
    let database = Database::new().await;
    let store = open(&database.url).await;
    assert_committed(append(&store, "lost").await);
    database.run("delete from commits").await;
    until(async || store.journal.end().await.is_err()).await;
    assert_says(&store.journal.end().await.unwrap_err(), "no longer has the commit");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_view_that_a_crash_takes_back_is_folded_again_without_a_write() {
    let database = Database::new().await;
    let app = bank().timeout(Duration::from_secs(25)).open(&database.url).await.unwrap();
    let statements = app.view::<Statement>();
    for paid_in in [5, 10] {
        app.entity::<Account>("ada").send(Deposit(5)).await.unwrap();
        statements.caught_up().await.unwrap();
        app.view::<Totals>().caught_up().await.unwrap();
        // Views are stored without a sync, so this is what a crash can leave.
        let undo = "delete from view_rows; delete from view_entries;
            update views set starts = '{0}', positions = '{0}'";
        database.run(undo).await;
        assert_eq!(statements.get("ada").await.unwrap().value.unwrap().paid_in, paid_in);
        until(async || database.count("view_rows").await == 2).await;
    }
    app.shutdown().await;
}
