//! A store is made once, and whatever keeps it from opening is named promptly.

use evenfold::store::StoreErrorKind::{Unavailable, Unusable};
use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};

use super::*;

#[tokio::test]
async fn nodes_that_start_at_once_share_one_new_store() {
    for _ in 0..3 {
        let database = Database::new().await;
        let nodes = join_all((0..6).map(|_| open(&database.url))).await;
        for (id, node) in nodes.iter().enumerate() {
            assert_committed(append(node, id).await);
        }
        assert_eq!(database.count("commits").await, 6);
        assert_eq!(database.count("evenfold").await, 1);
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_alone() {
    let database = Database::new().await;
    open(&database.url).await.close().await;
    database.run("update evenfold set format = 3; drop table marks").await;

    let error = refusal(&database.url).await;
    assert_eq!(error.kind(), Unusable);
    assert_says(&error, "has format 3, which needs a newer Evenfold");
    assert_eq!(database.count("evenfold where format = 3").await, 1);
    assert_eq!(database.count("to_regclass('marks') marks where marks is null").await, 1);
}

#[tokio::test]
async fn the_format_is_1_until_it_is_raised_and_never_falls() {
    let database = Database::new().await;
    let nodes = [open(&database.url).await, open(&database.url).await];
    let journal = &nodes[0].journal;
    let has_format = async |n| database.count(&format!("evenfold where format = {n}")).await == 1;
    assert!(journal.capabilities().format_upgrades);
    assert_says(&journal.raise_format(3).await.unwrap_err(), "needs a newer Evenfold");
    journal.raise_format(1).await.unwrap();
    assert!(has_format(1).await);

    let raises = join_all(nodes.iter().map(|node| node.journal.raise_format(2)));
    let (raised, outcome) = tokio::join!(raises, append(&nodes[1], "during"));
    assert_eq!(raised, [Ok(()), Ok(())]);
    assert_committed(outcome);
    journal.raise_format(1).await.unwrap();
    assert!(has_format(2).await);
    assert_committed(append(&open(&database.url).await, "after").await);
}

#[tokio::test]
async fn a_raise_that_a_newer_node_overtakes_is_refused() {
    let database = Database::new().await;
    let store = open(&database.url).await;
    database.run("begin; update evenfold set format = 3").await;
    let commit = async {
        let waiting = "pg_locks where pg_backend_pid() = any(pg_blocking_pids(pid))";
        until(async || database.count(waiting).await > 0).await;
        database.run("commit").await;
    };
    let (raised, ()) = tokio::join!(store.journal.raise_format(2), commit);
    assert_says(&raised.unwrap_err(), "has format 3, which needs a newer Evenfold");
    assert_eq!(database.count("evenfold where format = 3").await, 1);
}

#[tokio::test]
async fn opening_an_existing_store_makes_none() {
    let database = Database::new().await;
    let existing = Location::from(&database.url).existing();
    let error = existing.clone().open().await.unwrap_err();
    assert_eq!(error.kind(), Unusable);
    assert_says(&error, "holds no store");
    let schemas = format!("pg_namespace where nspname = '{}'", database.namespace);
    assert_eq!(database.count(&schemas).await, 0);

    assert_committed(append(&open(&database.url).await, "a").await);
    assert_eq!(append(&existing.open().await.unwrap(), "a").await, Outcome::Conflict);
}

#[tokio::test]
async fn a_role_needs_no_more_than_its_own_schema() {
    let database = Database::new().await;
    let name = &database.namespace;
    database.run(&format!("create role {name} login password 'p@ss/w?rd&'")).await;
    let url = database.url_as(&format!("{name}:p%40ss%2Fw%3Frd&"));
    let error = refusal(&url).await;
    assert_eq!(error.kind(), Unusable);
    assert_says(&error, "permission denied");

    database.run(&format!("create schema {name} authorization {name}")).await;
    assert_committed(append(&open(&url).await, "a").await);
}

#[tokio::test]
async fn another_programs_table_is_not_taken_over() {
    let database = Database::new().await;
    let name = &database.namespace;
    database.run(&format!("create schema {name}; create table marks (grade int)")).await;
    let error = refusal(&database.url).await;
    assert_eq!(error.kind(), Unusable);
    assert_says(&error, r#""marks" already exists"#);
    assert_eq!(database.count(&format!("pg_tables where schemaname = '{name}'")).await, 1);
}

#[tokio::test]
async fn a_bad_option_is_named() {
    let url = Database::new().await.url;
    let too_long = format!("namespace={}", "n".repeat(64));
    for (option, named) in [
        ("namespace=a%22b", "`namespace`"),
        ("namespace=", "`namespace`"),
        (&too_long, "`namespace`"),
        ("pool_size=0", "`pool_size`"),
        ("call_timeout=soon", "`call_timeout`"),
        ("sslmode=sometimes", "`sslmode`"),
        ("sslmode=verify-ca", "needs `sslrootcert`"),
        ("sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        ("sslmode=require&sslrootcert=/no/such.crt", "/no/such.crt"),
        ("target_session_attrs=read-only", "needs the primary"),
        ("colour=blue", "`colour`"),
        ("dbname=absent", r#"database "absent" does not exist"#),
    ] {
        let error = refusal(&format!("{url}&{option}")).await;
        assert_eq!(error.kind(), Unusable, "{error}");
        assert_says(&error, named);
    }
}

#[tokio::test]
async fn a_server_that_is_down_is_named() {
    // Bound and not listening, so that nothing else can be there.
    let reserved = TcpSocket::new_v4().unwrap();
    reserved.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = reserved.local_addr().unwrap();
    let error = refusal(&format!("postgres://ada:hunter2@{address}/shop")).await;
    assert_eq!(error.kind(), Unavailable);
    assert_says(&error, &format!("cannot connect to PostgreSQL at {address}"));
    assert!(!format!("{error:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_server_that_never_answers_is_given_up() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = silent.local_addr().unwrap();
    let error = refusal(&format!("postgres://ada@{address}/shop?connect_timeout=1")).await;
    assert_eq!(error.kind(), Unavailable);
    assert_says(&error, &address.to_string());
}

#[tokio::test]
async fn a_server_that_is_too_old_is_refused() {
    let old = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://ada@{}/shop?sslmode=disable", old.local_addr().unwrap());
    let serve = async {
        let ready = (b'Z', &b"I"[..]);
        let greeting = [(b'R', &[0; 4][..]), (b'S', b"server_version\09.6.24\0"), ready];
        let column = [&b"\0\x01read_only\0"[..], &[0; 18]].concat();
        let writable =
            [(b'T', &column[..]), (b'D', b"\0\x01\0\0\0\x03off"), (b'C', b"SHOW\0"), ready];
        let (mut client, _) = old.accept().await.unwrap();
        for answer in [&greeting[..], &writable] {
            assert!(client.read(&mut [0; 1024]).await.unwrap() > 0);
            for (tag, body) in answer {
                let length = (body.len() as u32 + 4).to_be_bytes();
                client.write_all(&[&[*tag], &length[..], body].concat()).await.unwrap();
            }
        }
        client
    };
    let (error, _client) = tokio::join!(refusal(&url), serve);
    assert_eq!(error.kind(), Unusable);
    assert_says(&error, "its version is 9.6.24, and 13 or later is needed");
}
