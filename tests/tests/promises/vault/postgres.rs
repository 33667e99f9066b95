//! The vault's table: when it is made, by whom, and through a pooler.

use evenfold::store::Location;
use evenfold::store::StoreErrorKind::Unusable;
use evenfold::testing::conformance;
use evenfold_tests::stores::{new_namespace, server_setting};
use futures::future::join_all;
use tokio_postgres::{Client, NoTls};

use super::*;

const SERVER: &str = "EVENFOLD_TEST_POSTGRES";

async fn open(url: &str) -> Store {
    // Unoptimised code on a busy machine can take seconds to prove a password.
    Location::from(format!("{url}&connect_timeout=120&call_timeout=120")).open().await.unwrap()
}

/// A new store's URL and schema, and a session in that schema.
async fn database() -> (String, String, Client) {
    let url = new_namespace(SERVER);
    let schema = url.rsplit('=').next().unwrap().to_owned();
    let (admin, wire) = tokio_postgres::connect(&server_setting(SERVER), NoTls).await.unwrap();
    tokio::spawn(wire);
    admin.batch_execute(&format!("set search_path = {schema}")).await.unwrap();
    (url, schema, admin)
}

async fn is_true(admin: &Client, condition: &str) -> bool {
    admin.query_one(&format!("select {condition}"), &[]).await.unwrap().get(0)
}

#[tokio::test]
async fn the_first_writes_make_the_table_in_format_1_and_its_loss_is_an_error() {
    let (url, _, admin) = database().await;
    let nodes = join_all([&url; 3].map(|url| open(url))).await;
    for store in &nodes {
        assert_eq!(get(store, 0).await, Ok(None));
    }
    assert!(is_true(&admin, "to_regclass('vault') is null").await);
    join_all(nodes.iter().zip(0..).map(|(store, number)| add(store, number..number + 1))).await;
    assert_eq!(records(&*nodes[0].vault).await.unwrap().len(), 3);
    assert!(is_true(&admin, "format = 1 from evenfold").await);

    admin.batch_execute("drop table vault").await.unwrap();
    assert_fails(get(&nodes[0], 0).await, Unusable, "does not exist");
    assert_fails(nodes[0].vault.swap(&additions(0..1)).await, Unusable, "does not exist");
}

#[tokio::test]
async fn a_role_that_owns_nothing_is_told_what_its_owner_must_run() {
    let (url, role, admin) = database().await;
    open(&url).await.close().await;
    let grants = format!(
        "create role {role} login password 'secret';
        grant usage on schema {role} to {role};
        grant select on commits, evenfold to {role}"
    );
    admin.batch_execute(&grants).await.unwrap();
    let store = open(&format!("postgres://{role}:secret@{}", url.split_once('@').unwrap().1)).await;
    let error = store.vault.swap(&additions(0..1)).await.unwrap_err();
    assert_eq!(error.kind(), Unusable);
    let error = error.to_string();
    let statement = error.split('`').find(|part| part.starts_with("create table")).unwrap();

    let grant = format!("{statement}; grant select, insert, update, delete on vault to {role}");
    admin.batch_execute(&grant).await.unwrap();
    add(&store, 0..2).await;
    change(&store, 0, None).await.unwrap();
    change(&store, 1, Some(b"erased")).await.unwrap();
    assert!(records(&*store.vault).await.unwrap().into_values().eq([b"erased"]));
}

#[tokio::test]
async fn batches_in_opposite_orders_do_not_deadlock() {
    let (url, _, admin) = database().await;
    let store = open(&url).await;
    add(&store, 0..20).await;
    // Each row now takes long enough for all the statements to overlap.
    let slow = "
        create function dawdle() returns trigger language plpgsql
            as 'begin perform pg_sleep(0.01); return new; end';
        create trigger dawdle before insert or update on vault
            for each row execute function dawdle()";
    admin.batch_execute(slow).await.unwrap();
    join_all((0..4).map(|number| get(&store, number))).await;
    let race = async |batches: [Vec<VaultChange>; 2]| {
        let swaps = join_all(batches.iter().map(|batch| store.vault.swap(batch))).await;
        let swaps = swaps.into_iter().flat_map(Result::unwrap);
        assert_eq!(swaps.filter(|swap| *swap == Swap::Done).count(), 20);
    };
    race([additions(20..40), additions(20..40).into_iter().rev().collect()]).await;
    // Each replaces the records that the other removes.
    let change = |racer, number| {
        let new = (number % 2 == racer).then(|| b"changed".into());
        VaultChange::new(name(number), Some(value(number)), new)
    };
    race([0, 1].map(|racer| (0..20).map(|number| change(racer, number)).collect())).await;
}

#[tokio::test]
async fn it_conforms_through_a_pooler() {
    conformance::vault(async || {
        let store = open(&new_namespace("EVENFOLD_TEST_PGBOUNCER")).await;
        (store.clone(), store)
    })
    .await;
}
