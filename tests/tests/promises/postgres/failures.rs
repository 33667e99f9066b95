//! No call hangs on a lost connection, and an append is called refused only if it never lands.

use evenfold::store::{Append, Checkpoints};
use evenfold::{Position, Timestamp};
use evenfold_tests::proxy::Proxy;

use super::*;

/// A store behind a proxy. It has appended once, so that the next append is a single message.
async fn proxied(database: &Database, options: &str) -> (Proxy, Store) {
    let proxy = Proxy::before(&database.url).await;
    let store = open(&format!("{}&{options}", proxy.url())).await;
    assert_committed(append(&store, "first").await);
    (proxy, store)
}

fn group() -> [Append; 1] {
    [sample_append(&account("a"), Head::default())]
}

#[track_caller]
fn assert_unknown(outcomes: &[Outcome]) {
    assert!(matches!(outcomes, [Outcome::Unknown(error)] if error.is_transient()), "{outcomes:?}");
}

#[track_caller]
fn assert_refused(outcome: Outcome, cause: &str) {
    let Outcome::Refused(error) = outcome else { panic!("{outcome:?} is no refusal") };
    assert!(error.is_transient(), "{error:?}");
    assert_says(&error, cause);
}

#[tokio::test]
async fn an_append_whose_answer_is_lost_is_unknown_and_a_resend_settles_it() {
    let database = Database::new().await;
    let (proxy, store) = proxied(&database, "").await;
    let group = group();
    proxy.hold_replies();
    let lose_the_answer = async {
        until(async || database.count("commits").await == 2).await;
        proxy.cut();
        proxy.mend();
    };
    assert_unknown(&tokio::join!(store.journal.append(&group), lose_the_answer).0);

    assert_eq!(store.journal.append(&group).await, [Outcome::Conflict]);
    until(async || store.journal.end().await.is_ok()).await;
    let history = store.journal.history(&account("a"), Position::START).await.unwrap();
    assert_eq!(Vec::from_iter(history.into_iter().map(|stored| stored.commit)), group[0].commits);
}

#[tokio::test]
async fn an_append_that_timed_out_is_unknown_because_it_can_still_land() {
    let database = Database::new().await;
    let (proxy, store) = proxied(&database, "call_timeout=2").await;
    proxy.hold_requests();
    assert_unknown(&soon(store.journal.append(&group())).await);
    assert_eq!(database.count("commits").await, 1);

    proxy.mend();
    until(async || database.count("commits").await == 2).await;
}

#[tokio::test]
async fn appends_are_refused_while_the_server_is_away_and_stored_once_it_is_back() {
    let database = Database::new().await;
    let (proxy, store) = proxied(&database, "").await;
    proxy.refuse();
    // This one may go out before the loss has been noticed.
    assert!(matches!(append(&store, "a").await, Outcome::Refused(_) | Outcome::Unknown(_)));
    assert_refused(append(&store, "a").await, "cannot connect to PostgreSQL");

    proxy.mend();
    assert_committed(append(&store, "a").await);
}

#[tokio::test]
async fn an_append_that_cannot_get_its_turn_is_refused() {
    let database = Database::new().await;
    let store = open(&format!("{}&call_timeout=4", database.url)).await;
    database.run("begin; select from evenfold for update").await;
    assert_refused(append(&store, "a").await, "lock timeout");
    database.run("rollback").await;
    assert_committed(append(&store, "a").await);
}

#[tokio::test]
async fn an_append_is_not_reported_until_its_commit_has_succeeded() {
    let database = Database::new().await;
    let store = open(&database.url).await;
    let fail_at_commit = "
        create function fail() returns trigger language plpgsql
            as $$ begin raise 'no room' using errcode = 'disk_full'; end $$;
        create constraint trigger fail after insert on commits initially deferred
            for each row execute function fail()";
    database.run(fail_at_commit).await;
    assert_refused(append(&store, "a").await, "no room");
    assert_eq!(store.journal.end().await, Ok(Position::START));
}

#[tokio::test]
async fn every_call_ends_when_the_network_freezes_and_works_when_it_thaws() {
    let database = Database::new().await;
    let (proxy, store) = proxied(&database, "call_timeout=4&pool_size=2").await;
    let (table, a) = (create_table(&store, "view").await, account("a"));
    let frozen = store.rows.freeze(table).await.unwrap().unwrap();
    let calls = async || {
        let ended = tokio::join!(
            async { store.journal.head(&a).await.err() },
            async { store.journal.seek(Timestamp::EPOCH).await.err() },
            async { store.journal.read(Position::START, &[], 1).await.err() },
            async { store.rows.get(table, &[]).await.err() },
            async { store.rows.get(table, &[vec![1]]).await.err() },
            async { store.rows.freeze(table).await.err() },
            async { store.marks.swap("mark", None, None).await.err() },
            async { store.snapshots.save(&a, vec![1]).await.err() },
        );
        <[_; 8]>::from(ended).map(|error| error.map(|error| error.is_transient()))
    };
    proxy.freeze();
    let seen = Checkpoints::default();
    let waits = async {
        tokio::join!(store.journal.wait(Position::new(9)), store.rows.wait(table, &seen));
    };
    let (failed, read, ()) = soon(async { tokio::join!(calls(), frozen.get(&[]), waits) }).await;
    assert_eq!(failed, [Some(true); 8]);
    assert!(read.unwrap_err().is_transient());

    drop(frozen);
    proxy.mend();
    until(async || calls().await == [None; 8]).await;
}

#[tokio::test]
async fn a_node_that_stalls_in_an_append_holds_up_no_other() {
    let database = Database::new().await;
    let (proxy, stalled) = proxied(&database, "").await;
    let other = open(&database.url).await;
    proxy.hold_replies();
    let meanwhile = async {
        until(async || database.count("commits").await == 2).await;
        assert_committed(append(&other, "b").await);
        proxy.mend();
    };
    assert_committed(tokio::join!(append(&stalled, "a"), meanwhile).0);
}

#[tokio::test]
async fn a_node_that_freezes_just_before_its_commit_is_cut_off() {
    let database = Database::new().await;
    let (proxy, frozen) = proxied(&database, "").await;
    let other = open(&format!("{}&call_timeout=4", database.url)).await;
    proxy.hold_last_bytes(5);
    let (group, holds_the_lock) = (group(), "backend_xid is not null and state = 'active'");
    let meanwhile = async {
        until(async || database.sessions(holds_the_lock).await == 1).await;
        assert_refused(append(&other, "b").await, "lock timeout");
        assert_committed(append(&other, "b").await);
        proxy.mend();
    };
    assert_unknown(&tokio::join!(frozen.journal.append(&group), meanwhile).0);
    assert_eq!(other.journal.head(&account("a")).await, Ok(Head::default()));
}

#[tokio::test]
async fn no_reader_passes_an_append_whose_transaction_is_still_open() {
    for ending in ["commit", "rollback"] {
        let database = Database::new().await;
        let store = open(&format!("{}&call_timeout=60", database.url)).await;
        let mut body = Vec::new();
        group()[0].commits[0].encode(&mut body);
        let held = "select append_commits(
            '{0}', '{account}', '{held}', '{0}', '{1}', '{0}', array[$1::bytea])";
        database.run("begin").await;
        database.admin.execute(held, &[&body]).await.unwrap();

        let read = async |after| store.journal.read(after, &[], 10).await.unwrap();
        let reader = async {
            let waiting = "pg_locks where not granted
                and pg_backend_pid() = any (pg_blocking_pids(pid))";
            until(async || database.count(waiting).await == 1).await;
            // With nothing to hear, this is an idle spell that ends in a poll.
            store.journal.wait(Position::START).await;
            let page = read(Position::START).await;
            database.run(ending).await;
            page
        };
        let (later, before) = tokio::join!(append(&store, "later"), reader);
        assert_committed(later);
        assert_eq!(before.commits, []);

        let after = read(before.through).await;
        let ids = Vec::from_iter(after.commits.iter().map(|stored| stored.entity.id()));
        assert_eq!(ids, if ending == "commit" { &["held", "later"][..] } else { &["later"] });
        assert_eq!(store.journal.end().await, Ok(after.through));
    }
}
