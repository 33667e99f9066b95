//! Replicas and failures change no answer: what is stored stays, and no outcome misleads.

use std::time::Duration;

use evenfold::store::StoreErrorKind::{Damaged, Unavailable};
use evenfold::store::{Head, Load, Outcome, Store, Stored};
use evenfold::testing::conformance::{self, sample_append};
use evenfold::{EntityKey, Position};
use evenfold_tests::nats::Servers;
use evenfold_tests::proxy::Proxy;
use evenfold_tests::wait::{in_time, until};
use futures::future::{join_all, ready};
use futures::{FutureExt, StreamExt};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{account, add, open, persist};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn three_replicas_conform() {
    let cluster = Servers::three().await;
    let mut fresh = async || {
        let url = cluster.url(&format!("n{}", fastrand::u64(..)));
        (open(&url).await, open(&url).await)
    };
    conformance::journal(&mut fresh).await;
    conformance::transactions(&mut fresh).await;
    conformance::purges(&mut fresh).await;
    conformance::marks(&mut fresh).await;
    conformance::snapshots(&mut fresh).await;
}

/// Stores one commit of an entity that has no other writer, however often it must be sent.
async fn settle(store: &Store, entity: &EntityKey, head: Head) -> Stored {
    let group = [sample_append(entity, head)];
    let stored =
        |at| Stored::new(entity.clone(), at, head.version + 1, group[0].commits[0].clone());
    let mut in_doubt = false;
    loop {
        match store.journal.append(&group).await.remove(0) {
            Outcome::Committed(positions) => return stored(positions[0]),
            Outcome::Refused(error) => assert!(error.is_transient(), "{error}"),
            Outcome::Unknown(_) => in_doubt = true,
            _ => {
                assert!(in_doubt, "an append that was said not to be stored is in the way");
                let found = persist(async || store.journal.history(entity, head.position).await);
                let found = found.await;
                assert_eq!(found.len(), 1, "a conflict has exactly one cause");
                return stored(found[0].position);
            }
        }
    }
}

/// Follows the journal until it has `enough` commits.
async fn follow(store: &Store, enough: impl Fn(usize) -> bool) -> Vec<Stored> {
    let (mut commits, mut after) = (Vec::new(), Position::START);
    while !enough(commits.len()) {
        store.journal.wait(after).await;
        let page = persist(async || store.journal.read(after, &[], 100).await).await;
        commits.extend(page.commits);
        after = page.through;
    }
    commits
}

#[tokio::test]
async fn an_append_is_in_doubt_only_if_it_may_have_arrived() {
    let server = Servers::one("").await;
    let proxy = Proxy::before(&server.url("doubt")).await;
    let (store, direct) = (open(proxy.url()).await, open(&server.url("doubt")).await);
    let append =
        async |id| store.journal.append(&[sample_append(&account(id), Head::default())]).await;

    proxy.hold_requests();
    let late = append("late").await;
    assert!(matches!(late[..], [Outcome::Unknown(_)]), "{late:?}");
    proxy.mend();
    follow(&direct, |count| count == 1).await;

    proxy.hold_replies();
    let cut = async {
        follow(&direct, |count| count == 2).await;
        proxy.refuse();
    };
    let (unanswered, ()) = tokio::join!(append("unanswered"), cut);
    assert!(matches!(unanswered[..], [Outcome::Unknown(_)]), "{unanswered:?}");

    let (unsent, read) = tokio::join!(append("unsent"), store.journal.end());
    assert!(matches!(unsent[..], [Outcome::Refused(_)]), "{unsent:?}");
    assert_eq!(read.unwrap_err().kind(), Unavailable);
    proxy.mend();
    add(&store, &account("afterwards")).await;
    assert_eq!(direct.journal.head(&account("unsent")).await.unwrap(), Head::default());
}

#[tokio::test]
async fn an_append_to_a_stream_that_is_gone_is_refused() {
    let server = Servers::one("").await;
    let store = open(&server.url("gone")).await;
    server.ask("STREAM.DELETE.gone_journal", json!({})).await;
    let outcomes = store.journal.append(&[sample_append(&account("a"), Head::default())]).await;
    assert!(matches!(outcomes[..], [Outcome::Refused(_)]), "{outcomes:?}");
    let error = store.journal.head(&account("a")).await.unwrap_err();
    assert!(error.to_string().contains("stream not found"), "{error}");
}

#[tokio::test]
async fn a_node_stops_when_its_journal_is_replaced() {
    let server = Servers::one("").await;
    let nodes = join_all((0..3).map(|_| async { open(&server.url("anew")).await })).await;
    let [writer, reader, overtaken] = &nodes[..] else { unreachable!() };
    for node in [overtaken, reader, writer] {
        add(node, &account("a")).await;
    }
    for role in ["journal", "marks", "snapshots"] {
        server.ask(&format!("STREAM.DELETE.anew_{role}"), json!({})).await;
    }
    let successor = open(&server.url("anew")).await;

    let outcomes = writer.journal.append(&[sample_append(&account("b"), Head::default())]).await;
    assert!(matches!(&outcomes[..], [Outcome::Unknown(why)] if why.kind() == Damaged));
    assert_eq!(reader.journal.end().await.unwrap_err().kind(), Damaged);
    add(&successor, &account("c")).await;
    until("the last node notices", async || overtaken.journal.end().await.is_err()).await;
    for node in &nodes {
        let error = node.marks.get("mark").await.unwrap_err();
        assert!(error.to_string().contains("anew_journal was replaced"), "{error}");
    }
}

#[tokio::test]
async fn a_journal_that_has_gone_back_is_not_read_as_if_it_were_current() {
    let server = Servers::one("").await;
    let store = open(&server.url("back")).await;
    add(&store, &account("a")).await;
    let config = server.ask("STREAM.INFO.back_journal", json!({})).await["config"].take();
    server.ask("STREAM.DELETE.back_journal", json!({})).await;
    server.ask("STREAM.CREATE.back_journal", config).await;

    let error = store.journal.read(Position::START, &[], 1).await.unwrap_err();
    assert!(error.to_string().contains("has gone back from message 1 to 0"), "{error}");
}

#[tokio::test]
async fn another_node_hears_of_a_commit_without_polling() {
    let server = Servers::one("").await;
    let (writer, reader) = (open(&server.url("news")).await, open(&server.url("news")).await);
    let has_heard = || reader.journal.wait(Position::START).now_or_never().is_some();
    assert!(!has_heard());
    add(&writer, &account("a")).await;
    let heard = async {
        while !has_heard() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    timeout(Duration::from_secs(20), heard).await.expect("the commit is announced");
}

#[tokio::test]
async fn a_load_costs_one_request_and_one_more_for_earlier_appends_or_all_new_entities() {
    let server = Servers::one("").await;
    let (store, spy) = (open(&server.url("few")).await, server.client().await);
    for id in ["once", "thrice", "thrice", "thrice"] {
        add(&store, &account(id)).await;
    }
    let requests = spy.subscribe("$JS.API.>").await.unwrap();
    spy.request("$JS.API.STREAM.NAMES", "{}".into()).await.unwrap();

    let group = [("unknown", 500), ("new", 500), ("once", 500), ("thrice", 3), ("thrice", 500)]
        .map(|(id, below)| Load::new(account(id), Position::START, below));
    let loaded = store.journal.load(&group).await.into_iter();
    assert_eq!(Vec::from_iter(loaded.map(|it| it.unwrap().commits.len())), [0, 0, 1, 0, 3]);

    spy.publish("$JS.API.INFO", "".into()).await.unwrap();
    let subjects = requests.map(|request| request.subject.to_string()).skip(1);
    let subjects = subjects.take_while(|subject| ready(subject != "$JS.API.INFO"));
    let mut subjects: Vec<_> = in_time("the requests are seen", subjects.collect()).await;
    subjects.sort();
    let [leader, any] =
        ["STREAM.MSG", "DIRECT"].map(|api| format!("$JS.API.{api}.GET.few_journal"));
    assert_eq!(subjects, [&*any, &any, &leader, &leader, &leader, &leader, &leader]);
}

#[tokio::test]
async fn a_journal_is_read_from_its_leader_when_no_replica_serves_batches() {
    let server = Servers::one("").await;
    let store = open(&server.url("slow")).await;
    let mut written = Vec::new();
    for id in ["a", "b", "a", "a", "b"] {
        let head = store.journal.head(&account(id)).await.unwrap();
        written.push(settle(&store, &account(id), head).await);
    }
    let mut config = server.ask("STREAM.INFO.slow_journal", json!({})).await["config"].take();
    config["allow_direct"] = json!(false);
    let updated = server.ask("STREAM.UPDATE.slow_journal", config).await;
    assert_eq!(updated["config"]["allow_direct"], false);

    assert_eq!(store.journal.read(Position::START, &[], 10).await.unwrap().commits, written);
    written.retain(|stored| stored.entity == account("a"));
    assert_eq!(store.journal.history(&account("a"), Position::START).await.unwrap(), written);
}
