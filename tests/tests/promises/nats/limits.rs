//! Servers and accounts as others have set them up: what cannot work is refused, with the reason.

use evenfold::Position;
use evenfold::store::Head;
use evenfold::store::StoreErrorKind::{Unavailable, Unusable};
use evenfold::testing::conformance::sample_append;
use evenfold_tests::bank::{Account, Note, bank};
use evenfold_tests::nats::{Servers, free_port};
use serde_json::json;

use super::{account, add, assert_refused, atomic, config, configure, open, refused};

#[tokio::test]
async fn a_full_stream_refuses_appends_until_it_has_room() {
    for servers in [Servers::one("").await, Servers::three().await] {
        let store = open(&servers.url("full")).await;
        let end = add(&store, &account("first")).await;
        let info = servers.ask("STREAM.INFO.full_journal", json!({})).await;
        configure(&servers, "full_journal", "max_bytes", info["state"]["bytes"].clone()).await;

        let outcomes = store.journal.append(&[sample_append(&account("a"), Head::default())]).await;
        assert_refused(&outcomes, Unavailable, "it is full");
        let heads = ["a", "b"].map(|id| (account(id), Head::default()));
        let outcomes = store.journal.append_atomic(&[atomic(&heads, &[0, 1])]).await;
        assert_refused(&outcomes, Unavailable, "it is full");
        assert_eq!(store.journal.end().await.unwrap(), end);

        configure(&servers, "full_journal", "max_bytes", json!(-1)).await;
        add(&store, &account("a")).await;
    }
}

#[tokio::test]
async fn an_account_that_requires_a_limit_gets_one_from_the_url() {
    let server = Servers::one(
        "no_auth_user: app
        accounts { hosted { jetstream { max_bytes_required: true }, users: [{ user: app }] } }",
    )
    .await;
    let url = server.url("hosted");
    refused(&url, Unusable, "add the option `max_bytes`").await;
    for size in ["0", "-1", "1GB", "MiB", "9999999TiB"] {
        refused(format!("{url}&max_bytes={size}"), Unusable, "`max_bytes` must be").await;
    }
    add(&open(&format!("{url}&max_bytes=16MiB")).await, &account("a")).await;
    for role in ["journal", "marks", "snapshots"] {
        assert_eq!(config(&server, &format!("hosted_{role}")).await["max_bytes"], 16 << 20);
    }
    add(&open(&url).await, &account("a")).await;
}

#[tokio::test]
async fn a_stream_that_keeps_only_what_consumers_want_is_refused() {
    let server = Servers::one("").await;
    for role in ["journal", "marks"] {
        open(&server.url(role)).await;
        configure(&server, &format!("{role}_{role}"), "retention", json!("interest")).await;
        refused(server.url(role), Unusable, "its retention is interest").await;
    }
}

#[tokio::test]
async fn a_leaf_node_carries_the_largest_commits_or_is_refused() {
    let port = free_port();
    let shared = r#"default_js_domain { "$G": "" }"#;
    let hub =
        Servers::one(&format!("{shared}\nleafnodes {{ listen: \"127.0.0.1:{port}\" }}")).await;
    let leaf = async |max_payload| {
        let leaf = Servers::one(&format!(
            "{shared}
            jetstream: disabled
            max_payload: {max_payload}
            leafnodes {{ remotes: [{{ url: \"nats://127.0.0.1:{port}\" }}] }}"
        ))
        .await;
        leaf.ask("INFO", json!({})).await;
        leaf
    };
    refused(leaf("1MB").await.url("far"), Unusable, "set `max_payload: 2MB`").await;

    let leaf = leaf("2MB").await;
    let (near, far) = (open(&hub.url("far")).await, open(&leaf.url("far")).await);
    let app = bank().open(leaf.url("far")).await.unwrap();
    let note = Note("x".repeat(evenfold::limits::EVENT - 64));
    let receipt = app.entity::<Account>("a").send(note).await.unwrap();
    app.shutdown().await;
    let history = far.journal.history(&account("a"), Position::START).await.unwrap();
    assert_eq!(history[0].position, receipt.position);

    near.snapshots.save(&account("a"), vec![7; 2 << 20]).await.unwrap();
    assert!(far.snapshots.load(&account("a")).await.unwrap() == Some(vec![7; 2 << 20]));
}
