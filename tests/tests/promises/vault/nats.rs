//! What a NATS server's files keep of the vault, through crashes and interrupted changes.

use evenfold::store::Location;
use evenfold::store::StoreErrorKind::{Damaged, Unusable};
use evenfold_tests::nats::Servers;
use evenfold_tests::wait::until;
use serde_json::{Value, json};

use super::*;

async fn open(url: &str) -> Store {
    Location::from(url).open().await.unwrap()
}

async fn info(server: &Servers) -> Value {
    server.ask("STREAM.INFO.shop_vault", json!({})).await
}

/// Whether a member's files of the stream's messages have these bytes.
fn keeps(servers: &Servers, member: usize, bytes: &[u8]) -> bool {
    holds(&servers.files(member, "shop_vault"), bytes)
}

fn subject(number: u64) -> String {
    format!("shop.vault.{:02x}.{}", name(number)[1], hex::encode(name(number)))
}

#[tokio::test]
async fn with_the_documented_permissions_old_values_leave_the_files_and_stay_away() {
    let mut publish = vec!["shop.>".to_owned()];
    for stream in ["journal", "marks", "snapshots", "vault"] {
        let operations = ["INFO", "CREATE", "MSG.GET"];
        publish.extend(operations.map(|name| format!("$JS.API.STREAM.{name}.shop_{stream}")));
    }
    publish
        .extend(["DIRECT.GET", "STREAM.MSG.DELETE"].map(|it| format!("$JS.API.{it}.shop_vault")));
    let permissions = json!({ "publish": publish, "subscribe": ["_INBOX.>", "shop.stored"] });
    let users = json!([
        { "user": "admin", "password": "admin" },
        { "user": "app", "password": "app", "permissions": permissions },
    ]);
    let mut server =
        Servers::one(&format!("no_auth_user: admin\nauthorization {{ users: {users} }}")).await;
    let url = server.url("shop").replace("//", "//app:app@");
    let store = open(&url).await;
    assert_eq!(get(&store, 0).await, Ok(None));
    assert_eq!(info(&server).await["error"]["err_code"], 10059, "a read makes no stream");

    add(&store, 0..20).await;
    // The stream's first message, one in the middle and its last.
    let (removed, replaced) = ([0, 9], [1, 19]);
    for (removed, replaced) in removed.into_iter().zip(replaced) {
        change(&store, replaced, Some(b"erased")).await.unwrap();
        change(&store, removed, None).await.unwrap();
    }
    let held = records(&*store.vault).await.unwrap();
    assert_eq!(held.len(), 18);
    for _ in 0..2 {
        for number in 0..20 {
            let (is_removed, is_replaced) = (removed.contains(&number), replaced.contains(&number));
            assert_eq!(keeps(&server, 0, &value(number)), !is_removed && !is_replaced, "{number}");
            assert_eq!(keeps(&server, 0, subject(number).as_bytes()), !is_removed, "{number}");
        }
        server.restart(0).await;
        assert!(records(&*open(&url).await.vault).await.unwrap() == held);
    }
    add(&open(&url).await, 0..1).await;
}

#[tokio::test]
async fn a_read_finishes_a_change_whose_node_died_and_refuses_a_foreign_message() {
    let server = Servers::one("").await;
    let (store, client) = (open(&server.url("shop")).await, server.client().await);
    add(&store, 0..4).await;
    for (number, data) in [(0, &b"\x01erased"[..]), (1, b"\x01"), (2, b"?")] {
        client.request(subject(number), data.into()).await.unwrap();
        assert!(keeps(&server, 0, &value(number)));
    }
    assert_eq!(get(&store, 0).await, Ok(Some(b"erased".into())));
    assert_eq!(get(&store, 1).await, Ok(None));
    assert_fails(get(&store, 2).await, Damaged, "foreign message");
    assert!(!keeps(&server, 0, &value(0)) && !keeps(&server, 0, &value(1)));
    assert_eq!(info(&server).await["state"]["messages"], 4);
}

#[tokio::test]
async fn a_stream_that_would_drop_keys_or_keep_erased_ones_is_refused_and_a_lost_one_is_an_error() {
    let server = Servers::one("").await;
    let first = open(&server.url("shop")).await;
    add(&first, 0..1).await;
    let config = info(&server).await["config"].take();
    for (setting, unsafe_value, words) in [
        ("max_age", json!(1_u64 << 50), "unset its max_age"),
        ("max_msgs_per_subject", json!(1), "unset its max_msgs_per_subject"),
        ("deny_delete", json!(true), "denies deletion"),
    ] {
        let mut config = config.clone();
        config[setting] = unsafe_value;
        assert_eq!(server.ask("STREAM.UPDATE.shop_vault", config).await["error"], Value::Null);
        assert_fails(get(&open(&server.url("shop")).await, 0).await, Unusable, words);
    }
    server.ask("STREAM.DELETE.shop_vault", json!({})).await;
    assert!(get(&first, 0).await.is_err());
}

#[tokio::test]
#[ignore = "it takes a cluster of its own; .ci/soak-nats runs it"]
async fn a_cluster_conforms_and_erases_on_every_replica() {
    let mut cluster = Servers::three().await;
    evenfold::testing::conformance::vault(async || {
        let url = cluster.url(&format!("test_{}", fastrand::u32(..)));
        (open(&url).await, open(&url).await)
    })
    .await;
    let store = open(&cluster.url("shop")).await;
    add(&store, 0..20).await;
    change(&store, 5, Some(b"<erased>")).await.unwrap();
    change(&store, 6, None).await.unwrap();
    let held = records(&*store.vault).await.unwrap();
    for member in 0..3 {
        until("the replica has erased both", async || {
            keeps(&cluster, member, b"<erased>")
                && [5, 6].iter().all(|&number| !keeps(&cluster, member, &value(number)))
        })
        .await;
        cluster.restart(member).await;
        until("the cluster is back", async || {
            records(&*store.vault).await.inspect(|found| assert!(*found == held)).is_ok()
        })
        .await;
    }
}
