//! A URL means what it does to libpq, and a role needs no more than the manual says.

use evenfold::store::StoreErrorKind::Unusable;
use evenfold_tests::bank::{Account, Deposit, Statement, bank};
use tokio::net::{TcpListener, TcpSocket};

use super::*;

#[tokio::test]
async fn a_host_that_stays_silent_is_passed_over() {
    let database = Database::new().await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own = address(&database.url);
    let url = database.url.replace(own, &format!("{},{own}", silent.local_addr().unwrap()));
    // The limit holds for the real host too, which a busy machine may miss.
    let location = Location::from(format!("{url}&connect_timeout=2"));
    let store = soon(async {
        loop {
            if let Ok(store) = location.clone().open().await {
                break store;
            }
        }
    });
    let store = store.await;
    until(async || matches!(append(&store, "a").await, Outcome::Committed(_))).await;
}

#[tokio::test]
async fn options_replace_the_host_and_the_port() {
    let database = Database::new().await;
    let own = address(&database.url);
    let (host, port) = own.split_once(':').unwrap();
    // Bound and not listening, so that nothing else can be there.
    let reserved = TcpSocket::new_v4().unwrap();
    reserved.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = reserved.local_addr().unwrap().port();
    for (id, (address, options)) in [
        (format!("{host}:{closed}"), format!("port={port}")),
        (format!(":{port}"), format!("host={host}")),
        (String::new(), format!("host={host},{host}&port={closed},{port}")),
        (String::new(), format!("port={closed}&hostaddr={host}&port={port}&sslmode=require")),
        (format!("{host}:{closed},{host}:{closed}"), format!("%68ost={host}&port={port}")),
    ]
    .into_iter()
    .enumerate()
    {
        let url = format!("{}&{options}", database.url.replace(own, &address));
        assert_committed(append(&open(&url).await, id).await);
    }
    let error = refusal(&format!("{}&port={closed}", database.url)).await;
    assert_says(&error, &format!("{host}:{closed}"));
}

#[tokio::test]
async fn the_options_in_hosted_servers_urls_are_understood() {
    for (options, encrypted) in [
        ("gssencmode=disable&sslcompression=0&sslsni=1&client_encoding=utf8", false),
        ("gssencmode=prefer&keepalives_count=3&target_session_attrs=primary", false),
        ("connect_timeout=0&fallback_application_name=other", false),
        ("sslmode=allow", false),
        ("ssl=true", true),
    ] {
        let database = Database::new().await;
        let store = open(&format!("{}&{options}", database.url)).await;
        assert_committed(append(&store, "a").await);
        assert!(database.sessions(&format!("ssl = {encrypted}")).await > 0, "{options}");
    }
}

#[tokio::test]
async fn an_option_that_cannot_be_honoured_is_refused() {
    let url = Database::new().await.url;
    for (option, named) in [
        ("gssencmode=require", "GSSAPI"),
        ("target_session_attrs=standby", "needs the primary"),
        ("port=1,2", "2 ports for 1 host"),
        ("hostaddr=127.0.0.1,127.0.0.1", "2 addresses for 1 host"),
        ("port=high", "`port`"),
        ("client_encoding=latin1", "`client_encoding`"),
        ("pool_mode=statement", "`pool_mode`"),
        ("listen_url=postgres:%2F%2F", "`listen_url`"),
    ] {
        let error = refusal(&format!("{url}&{option}")).await;
        assert_eq!(error.kind(), Unusable, "{error}");
        assert_says(&error, named);
    }
}

#[tokio::test]
async fn a_role_that_owns_nothing_works_with_the_manuals_grants() {
    let database = Database::new().await;
    let name = &database.namespace;
    open(&database.url).await.close().await;
    let manual = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/postgres.md"));
    let grants = manual.split("```").find(|block| block.starts_with("sql\ngrant")).unwrap();
    database.run(&format!("create role {name} login password 'secret'")).await;
    database.run(&grants["sql".len()..].replace("orders", name).replace("shop", name)).await;

    let url = database.url_as(&format!("{name}:secret"));
    let app = bank().open(&url).await.unwrap();
    app.entity::<Account>("ada").send(Deposit(5)).await.unwrap();
    soon(app.view::<Statement>().caught_up()).await.unwrap();
    app.shutdown().await;
    let store = open(&url).await;
    store.snapshots.save(&account("ada"), vec![1]).await.unwrap();
    store.journal.raise_format(2).await.unwrap();
    for table in store.rows.tables().await.unwrap() {
        store.rows.remove(table.id).await.unwrap();
    }
    until(async || database.count("removed_views").await == 0).await;
}
