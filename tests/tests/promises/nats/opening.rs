//! What is made on first use, and what is refused.

use evenfold::Position;
use evenfold::store::StoreErrorKind::{Damaged, Unavailable, Unusable};
use evenfold::store::{Location, Swap, TableSpec};
use evenfold_tests::nats::Servers;
use evenfold_tests::wait::until;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};

use super::{account, add, administer, config, open, refused};

async fn streams(servers: &Servers) -> Vec<String> {
    let names = servers.ask("STREAM.NAMES", json!({})).await["streams"].take();
    serde_json::from_value::<Option<_>>(names).unwrap().unwrap_or_default()
}

#[tokio::test]
async fn nodes_that_start_at_once_share_one_store() {
    for servers in [Servers::one("").await, Servers::three().await] {
        for namespace in ["first", "second", "third"] {
            let url = servers.url(namespace);
            let nodes = join_all((0..6).map(|_| open(&url))).await;
            for node in &nodes {
                add(node, &account("a")).await;
            }
            let later = open(&url).await;
            assert_eq!(later.journal.head(&account("a")).await.unwrap().version, 6);
        }
    }
}

#[tokio::test]
async fn an_existing_location_makes_nothing() {
    let server = Servers::one("").await;
    let url = format!("nats://{}", server.hosts());
    refused(Location::from(&url).existing(), Unusable, "there is no store here").await;
    assert_eq!(streams(&server).await, [""; 0]);

    open(&url).await;
    Location::from(&url).existing().open().await.unwrap();
    let made = ["evenfold_journal", "evenfold_marks", "evenfold_snapshots"];
    assert_eq!(streams(&server).await, made);
}

#[tokio::test]
async fn a_newer_format_or_a_foreign_stream_is_refused_untouched() {
    let server = Servers::one("").await;
    let cases = [
        ("foreign", json!({}), "was not made by Evenfold"),
        ("newer", json!({ "evenfold.format": "3" }), "3, which needs a newer Evenfold"),
    ];
    for (namespace, metadata, words) in cases {
        let name = format!("{namespace}_journal");
        let stream = json!({ "name": name, "metadata": metadata });
        administer(&server, &format!("STREAM.CREATE.{name}"), stream).await;
        let before = config(&server, &name).await;
        refused(server.url(namespace), Unusable, words).await;
        assert_eq!(config(&server, &name).await, before);
    }
    assert_eq!(streams(&server).await, ["foreign_journal", "newer_journal"]);
}

#[tokio::test]
async fn the_format_is_1_until_it_is_raised_and_never_falls() {
    for servers in [Servers::one("").await, Servers::three().await] {
        let url = servers.url("bank");
        let nodes = [open(&url).await, open(&url).await];
        let journal = &nodes[0].journal;
        assert!(journal.capabilities().format_upgrades);
        let error = journal.raise_format(3).await.unwrap_err();
        assert!(error.to_string().contains("needs a newer Evenfold"), "{error}");
        journal.raise_format(1).await.unwrap();
        let mut expected = config(&servers, "bank_journal").await;
        assert_eq!(expected["metadata"]["evenfold.format"], "1");

        let raises = join_all(nodes.iter().map(|node| node.journal.raise_format(2)));
        let a = account("a");
        assert_eq!(tokio::join!(raises, add(&nodes[1], &a)).0, [Ok(()), Ok(())]);
        journal.raise_format(1).await.unwrap();
        expected["metadata"]["evenfold.format"] = json!("2");
        assert_eq!(config(&servers, "bank_journal").await, expected);
        assert_eq!(add(&open(&url).await, &a).await, journal.end().await.unwrap());
    }
}

#[tokio::test]
async fn running_nodes_stop_when_a_newer_one_raises_the_format_too_far() {
    let server = Servers::one("").await;
    let (raiser, reader) = (open(&server.url("bank")).await, open(&server.url("bank")).await);
    let mut newer = config(&server, "bank_journal").await;
    newer["metadata"]["evenfold.format"] = json!("3");
    administer(&server, "STREAM.UPDATE.bank_journal", newer.clone()).await;

    let raised = raiser.journal.raise_format(2).await;
    until("the reader notices", async || reader.journal.end().await.is_err()).await;
    for error in [raised.unwrap_err(), reader.marks.get("mark").await.unwrap_err()] {
        assert_eq!(error.kind(), Unusable);
        assert!(error.to_string().contains("3, which needs a newer Evenfold"), "{error}");
    }
    assert_eq!(config(&server, "bank_journal").await, newer);
}

#[tokio::test]
async fn streams_that_could_lose_or_mix_histories_are_refused() {
    let server = Servers::one("").await;
    for namespace in ["aging", "unmarked", "orphaned", "lone"] {
        add(&open(&server.url(namespace)).await, &account("a")).await;
    }
    let mut aging = config(&server, "aging_journal").await;
    aging["max_age"] = json!(3_600_000_000_000_u64);
    administer(&server, "STREAM.UPDATE.aging_journal", aging).await;
    refused(server.url("aging"), Unusable, "unset its max_age").await;

    administer(&server, "STREAM.DELETE.unmarked_marks", json!({})).await;
    refused(server.url("unmarked"), Damaged, "unmarked_marks is gone").await;

    administer(&server, "STREAM.DELETE.orphaned_journal", json!({})).await;
    refused(server.url("orphaned"), Unusable, "belongs to another journal").await;

    let replicated = |name| format!("nats://{}?replicas=3&namespace={name}", server.hosts());
    refused(replicated("lone"), Unusable, "has 1 of the 3 replicas").await;
    refused(replicated("new"), Unusable, "not supported in non-clustered mode").await;
}

#[tokio::test]
async fn a_views_folder_is_kept_for_its_own_journal_only() {
    let (server, folder) = (Servers::one("").await, tempfile::tempdir().unwrap());
    let url = |namespace| format!("{}&views={}", server.url(namespace), folder.path().display());
    for (namespace, tables) in [("one", 0), ("one", 1), ("other", 0)] {
        let store = open(&url(namespace)).await;
        assert_eq!(store.rows.tables().await.unwrap().len(), tables);
        store.rows.create(&TableSpec::new("view".into(), 1, Vec::new())).await.unwrap();
        store.close().await;
    }
}

#[tokio::test]
async fn removed_marks_and_outgrown_snapshots_leave_nothing_behind() {
    let server = Servers::one("").await;
    let store = open(&server.url("tidy")).await;
    let swap = async |name, seen, new| store.marks.swap(name, seen, new).await.unwrap();
    assert_eq!(swap("kept", None, Some(b"1")).await, Swap::Done);
    assert_eq!(swap("gone", None, Some(b"1")).await, Swap::Done);
    assert_eq!(swap("gone", Some(b"1"), None).await, Swap::Done);
    store.snapshots.save(&account("a"), vec![1; 3_000_000]).await.unwrap();
    store.snapshots.save(&account("a"), vec![2]).await.unwrap();

    let one_left = |info: &Value| (info["state"]["messages"] == 1).then_some(());
    server.ask_until("STREAM.INFO.tidy_marks", json!({}), one_left).await;
    server.ask_until("STREAM.INFO.tidy_snapshots", json!({}), one_left).await;
    assert_eq!(store.marks.list("").await.unwrap(), [("kept".into(), b"1".to_vec())]);
    assert_eq!(store.snapshots.load(&account("a")).await.unwrap(), Some(vec![2]));
    assert_eq!(swap("gone", None, Some(b"2")).await, Swap::Done);
}

#[tokio::test]
async fn a_stray_message_in_the_journal_is_named_and_never_skipped() {
    let server = Servers::one("").await;
    let store = open(&server.url("stray")).await;
    server.client().await.request("stray.journal.account.a", "hello".into()).await.unwrap();
    add(&store, &account("b")).await;
    let error = store.journal.read(Position::START, &[], 10).await.unwrap_err();
    assert_eq!(error.kind(), Damaged);
    assert!(error.to_string().ends_with("1, on stray.journal.account.a"), "{error}");
}

#[tokio::test]
async fn a_server_without_jetstream_or_room_for_a_commit_is_refused() {
    let cases = [
        ("max_payload: 65536", "max_payload is 65536 bytes"),
        ("jetstream: disabled", "JetStream"),
    ];
    for (settings, words) in cases {
        refused(Servers::one(settings).await.url("any"), Unusable, words).await;
    }
}

#[tokio::test]
async fn a_server_that_is_too_old_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("nats://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (from, mut to) = listener.accept().await.unwrap().0.into_split();
        let info = json!({ "version": "2.9.25", "max_payload": 1 << 20, "jetstream": true });
        to.write_all(format!("INFO {info}\r\n").as_bytes()).await.unwrap();
        let mut lines = BufReader::new(from).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            if line == "PING" {
                to.write_all(b"PONG\r\n").await.unwrap();
            }
        }
    });
    refused(url, Unusable, "version 2.9.25, and Evenfold needs 2.12 or later").await;
}

#[tokio::test]
async fn a_server_that_is_down_or_silent_is_named() {
    let down = TcpSocket::new_v4().unwrap();
    down.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    for host in [down.local_addr().unwrap(), silent.local_addr().unwrap()] {
        refused(format!("nats://{host}"), Unavailable, &format!("{host}: cannot connect")).await;
    }
}
