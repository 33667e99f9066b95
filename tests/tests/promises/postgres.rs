//! What the PostgreSQL store promises beyond the conformance kit.

mod batching;
mod failover;
mod failures;
mod loads;
mod lost_writes;
mod opening;
mod pooler;
mod purges;
mod read_model;
mod security;
mod sharing;
mod urls;

use std::time::Duration;

use evenfold::EntityKey;
use evenfold::store::{Head, Location, Outcome, Store, StoreError, TableId, TableSpec};
use evenfold::testing::conformance::sample_append;
use evenfold_tests::stores::server_setting;
use tokio_postgres::{Client, NoTls};

const SERVER: &str = "EVENFOLD_TEST_POSTGRES";

/// A namespace of a test's own, and a session from which to look behind the store's back.
struct Database {
    /// Sessions opened through it have the namespace as their application's name.
    url: String,
    namespace: String,
    admin: Client,
}

impl Database {
    async fn new() -> Self {
        Self::on(&server_setting(SERVER)).await
    }

    async fn on(server: &str) -> Self {
        let namespace = format!("test_{:016x}", fastrand::u64(..));
        let admin = connect(server).await;
        admin.batch_execute(&format!("set search_path = {namespace}")).await.unwrap();
        // Unoptimised code on a busy machine can take seconds to prove a password.
        let patience = "connect_timeout=120";
        let url = format!("{server}&{patience}&namespace={namespace}&application_name={namespace}");
        Self { url, namespace, admin }
    }

    /// Its URL by way of another server or a pooler.
    fn url_through(&self, other: &str) -> String {
        self.url.replace(address(&self.url), address(other))
    }

    /// Its URL with a second host to try.
    fn url_or(&self, other: &str) -> String {
        let own = address(&self.url);
        self.url.replace(own, &format!("{own},{}", address(other)))
    }

    /// Changes a setting of a server that is the test's own.
    async fn configure(&self, name: &str, value: &str) {
        self.run(&format!("alter system set {name} = '{value}'")).await;
        self.run("select pg_reload_conf()").await;
        let changed = format!("pg_settings where name = '{name}' and setting = '{value}'");
        until(async || self.count(&changed).await == 1).await;
        // It is the checkpointer that tells sessions whether to wait for a standby.
        self.run("checkpoint").await;
    }

    /// Its URL with other credentials, such as `user:password`.
    fn url_as(&self, credentials: &str) -> String {
        format!("postgres://{credentials}@{}", self.url.split_once('@').unwrap().1)
    }

    async fn run(&self, sql: &str) {
        self.admin.batch_execute(sql).await.unwrap();
    }

    /// How many rows `select from {source}` gives.
    async fn count(&self, source: &str) -> i64 {
        self.admin.query_one(&format!("select count(*) from {source}"), &[]).await.unwrap().get(0)
    }

    /// How many of the store's sessions meet `condition`.
    async fn sessions(&self, condition: &str) -> i64 {
        let all = "pg_stat_activity join pg_stat_ssl using (pid)";
        self.count(&format!("{all} where application_name = '{}' and {condition}", self.namespace))
            .await
    }
}

async fn connect(url: &str) -> Client {
    let (client, wire) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(wire);
    client
}

/// The host and port in a URL.
fn address(url: &str) -> &str {
    url.split(['@', '/']).nth(3).unwrap()
}

async fn open(url: &str) -> Store {
    Location::from(url).open().await.unwrap()
}

async fn refusal(url: &str) -> StoreError {
    soon(Location::from(url).open()).await.expect_err("the store must not open")
}

fn account(id: impl ToString) -> EntityKey {
    EntityKey::new("account", &id.to_string())
}

/// Appends a new entity's first commit.
async fn append(store: &Store, id: impl ToString) -> Outcome {
    soon(store.journal.append(&[sample_append(&account(id), Head::default())])).await.remove(0)
}

async fn create_table(store: &Store, view: &str) -> TableId {
    store.rows.create(&TableSpec::new(view.to_owned(), 1, Vec::new())).await.unwrap();
    store.rows.tables().await.unwrap().last().unwrap().id
}

async fn soon<T>(call: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), call).await.expect("nothing may hang")
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

#[track_caller]
fn assert_committed(outcome: Outcome) {
    assert!(matches!(outcome, Outcome::Committed(_)), "{outcome:?}");
}

#[track_caller]
fn assert_says(error: &StoreError, words: &str) {
    assert!(error.to_string().contains(words), "{error:?} does not say {words:?}");
}
