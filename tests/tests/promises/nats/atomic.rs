//! Atomic appends work on streams that are older than they are, and are never found in part.

use std::fs;

use evenfold::store::StoreErrorKind::{Damaged, Unavailable};
use evenfold::store::{Head, Outcome, Store};
use evenfold::testing::conformance::sample_append;
use evenfold::{Position, Timestamp};
use evenfold_tests::nats::Servers;
use evenfold_tests::wait::{in_time, until};
use futures::StreamExt;
use serde_json::json;

use super::{
    account, add, assert_refused, atomic, config, configure, open, persist, refused, rounds,
};

/// Appends on the present heads of `ids`, with a commit for each of their `indexes`.
async fn attempt(store: &Store, ids: &[&str], indexes: &[usize]) -> Vec<Outcome> {
    let mut heads = Vec::new();
    for entity in ids.iter().map(account) {
        heads.push((entity.clone(), store.journal.head(&entity).await.unwrap()));
    }
    store.journal.append_atomic(&[atomic(&heads, indexes)]).await
}

async fn transact(store: &Store, ids: &[&str], indexes: &[usize]) -> Vec<Position> {
    match attempt(store, ids, indexes).await.remove(0) {
        Outcome::Committed(positions) => positions,
        other => panic!("an append on the heads was not stored: {other:?}"),
    }
}

/// Whether the journal allows batches, and its format.
async fn settings(servers: &Servers, namespace: &str) -> (bool, u32) {
    let config = config(servers, &format!("{namespace}_journal")).await;
    let format = config["metadata"]["evenfold.format"].as_str().unwrap();
    (config["allow_atomic"] == true, format.parse().unwrap())
}

#[tokio::test]
async fn an_older_journal_is_changed_only_as_far_as_an_append_needs() {
    for servers in [Servers::one("").await, Servers::three().await] {
        for (namespace, only_in_format_2) in [("read", &[0][..]), ("twice", &[0, 1, 0])] {
            let store = open(&servers.url(namespace)).await;
            configure(&servers, &format!("{namespace}_journal"), "allow_atomic", json!(false))
                .await;
            transact(&store, &["a"], &[0, 0]).await;
            assert_eq!(settings(&servers, namespace).await, (false, 1));
            transact(&store, &["a", "b"], &[0, 0, 1]).await;
            assert_eq!(settings(&servers, namespace).await, (true, 1));
            transact(&store, &["a", "b"], only_in_format_2).await;
            assert_eq!(settings(&servers, namespace).await, (true, 2));
        }
    }
}

#[tokio::test]
async fn settings_that_another_update_has_undone_are_put_back() {
    let server = Servers::one("").await;
    let store = open(&server.url("undone")).await;
    let first = config(&server, "undone_journal").await["metadata"].take();
    transact(&store, &["a", "b"], &[0]).await;

    configure(&server, "undone_journal", "allow_atomic", json!(false)).await;
    assert_refused(&attempt(&store, &["a", "b"], &[0]).await, Unavailable, "is disabled");
    transact(&store, &["a", "b"], &[0]).await;

    configure(&server, "undone_journal", "metadata", first).await;
    until("the format is raised again", async || {
        store.journal.end().await.unwrap();
        settings(&server, "undone").await == (true, 2)
    })
    .await;
}

#[tokio::test]
async fn a_user_who_may_not_change_the_journal_is_told_what_is_needed() {
    let server = Servers::one(
        r#"no_auth_user: admin
        authorization { users: [
            { user: admin, password: admin }
            { user: app, password: app, permissions: { publish: { deny: "$JS.API.STREAM.UPDATE.>" } } }
        ] }"#,
    )
    .await;
    let store = open(&server.url("locked").replace("//", "//app:app@")).await;
    configure(&server, "locked_journal", "allow_atomic", json!(false)).await;
    let outcomes = attempt(&store, &["a", "b"], &[0, 1]).await;
    assert_refused(&outcomes, Unavailable, "to publish to $JS.API.STREAM.UPDATE.locked_journal");

    configure(&server, "locked_journal", "allow_atomic", json!(true)).await;
    transact(&store, &["a", "b"], &[0, 1]).await;
}

#[tokio::test]
async fn checks_of_entities_that_were_only_read_are_in_no_readers_way() {
    let server = Servers::one("").await;
    let store = open(&server.url("checks")).await;
    let positions = transact(&store, &["a", "b", "c", "d", "e", "f"], &[5]).await;
    let page = store.journal.read(Position::START, &[], 1).await.unwrap();
    assert_eq!(Vec::from_iter(page.commits.iter().map(|stored| stored.position)), positions);

    let time = page.commits[0].commit.time();
    assert!(store.journal.seek(time).await.unwrap() < positions[0]);
    let later = Timestamp::from_micros(1_800_000_000_000_000);
    assert_eq!(store.journal.seek(later).await.unwrap(), positions[0]);
}

#[tokio::test]
async fn a_deposed_leaders_objection_is_not_taken_for_a_conflict() {
    // It lacks the entity's head. Or it has a write in flight, and the next try meets the first.
    tokio::join!(object(&[(10071, 0)]), object(&[(10164, 0), (10071, 2)]));
}

/// Answers each try of an append with an error's code and the sequence that it names.
async fn object(errors: &[(u32, u64)]) {
    let server = Servers::one("").await;
    let (store, deposed) = (open(&server.url("two")).await, server.client().await);
    let heads = [(account("a"), Head::new(1, add(&store, &account("a")).await))];
    // The true leader stores the append in silence, and the deposed one answers.
    configure(&server, "two_journal", "no_ack", json!(true)).await;
    let mut appends = deposed.subscribe("two.journal.>").await.unwrap();
    deposed.request("$JS.API.INFO", "".into()).await.unwrap();
    let object = async {
        for (code, found) in errors {
            let reply = appends.next().await.unwrap().reply.unwrap();
            let is_stored = async || store.journal.head(&account("a")).await.unwrap().version == 2;
            until("the append is stored", is_stored).await;
            let description = format!("wrong last sequence: {found}");
            let answer = json!({ "error": { "err_code": code, "description": description } });
            deposed.publish(reply, answer.to_string().into()).await.unwrap();
        }
    };
    let group = [sample_append(&heads[0].0, heads[0].1)];
    let objections = async {
        object.await;
        std::future::pending().await
    };
    let outcomes = tokio::select! {
        outcomes = store.journal.append(&group) => outcomes,
        never = objections => never,
    };
    assert!(matches!(outcomes[..], [Outcome::Unknown(_)]), "{outcomes:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_server_that_is_killed_while_it_stores_a_batch_leaves_all_or_nothing() {
    const ENTITIES: usize = 1000;
    let (mut server, mut interrupted) = (Servers::one("").await, 0);
    for round in 0..2 * rounds() {
        let namespace = format!("killed{round}");
        let store = open(&server.url(&namespace)).await;
        add(&store, &account("first")).await;
        let file = server.files(0, &format!("{namespace}_journal")).join("1.blk");
        let size = || fs::metadata(&file).unwrap().len();
        let before = size();

        let heads = Vec::from_iter((0..ENTITIES).map(|id| (account(id), Head::default())));
        let group = [atomic(&heads, &Vec::from_iter(0..ENTITIES))];
        let journal = store.journal.clone();
        let append = tokio::spawn(async move { journal.append_atomic(&group).await });
        // This thread is the test's own, and no timer is fine enough.
        while size() == before && !append.is_finished() {
            std::hint::spin_loop();
        }
        server.restart(0).await;
        let outcomes = append.await.unwrap();
        interrupted += usize::from(server.log(0).contains("Restoring partial batch"));

        let (mut count, mut after) = (0, Position::START);
        let end = in_time("the node is back", persist(async || store.journal.end().await)).await;
        while after < end {
            let page = store.journal.read(after, &[], 4096).await.unwrap();
            (count, after) = (count + page.commits.len(), page.through);
        }
        match outcomes[0] {
            Outcome::Committed(_) => assert_eq!(count, 1 + ENTITIES),
            Outcome::Unknown(_) => assert!(count == 1 || count == 1 + ENTITIES, "{count} commits"),
            _ => assert_eq!(count, 1, "{outcomes:?}"),
        }
    }
    println!("{interrupted} of {} kills came in the middle of a batch", 2 * rounds());
}

#[tokio::test]
async fn half_of_an_atomic_append_is_reported_and_never_read() {
    let mut server = Servers::one("").await;
    let store = open(&server.url("half")).await;
    add(&store, &account("first")).await;
    let ordinary = {
        let get = server.client().await;
        get.request("$JS.API.DIRECT.GET.half_journal", r#"{"seq":1}"#.into()).await.unwrap().payload
    };
    let first = store.journal.end().await.unwrap();
    transact(&store, &["a", "b", "lost"], &[0, 1, 2]).await;
    store.close().await;

    // As a power cut may leave a server that does not sync: without the end of its file.
    server.kill(0);
    let files = server.files(0, "half_journal");
    let mut bytes = fs::read(files.join("1.blk")).unwrap();
    bytes.truncate(bytes.windows(4).position(|run| run == b"lost").unwrap());
    fs::write(files.join("1.blk"), bytes).unwrap();
    server.restart(0).await;
    let words = "has only part of the atomic append";
    refused(server.url("half"), Damaged, words).await;

    // An older node may have appended behind it.
    server.client().await.request("half.journal.account.c", ordinary).await.unwrap();
    let store = open(&server.url("half")).await;
    for limit in [1, 2, 100] {
        let error = store.journal.read(first, &[], limit).await.unwrap_err();
        assert!(error.kind() == Damaged && error.to_string().contains(words), "{error}");
    }
}
