//! The store on JetStream opens safely, keeps its secrets, and survives its servers' failures.

mod atomic;
mod cluster;
mod damage;
mod failures;
mod limits;
mod opening;
mod purges;
mod secrets;

use evenfold::store::{AtomicAppend, Head, Location, Outcome, Store, StoreError, StoreErrorKind};
use evenfold::testing::conformance::sample_append;
use evenfold::{EntityKey, Position};
use evenfold_tests::nats::Servers;
use serde_json::{Value, json};

async fn open(url: &str) -> Store {
    Location::from(url).open().await.expect("the store opens")
}

/// Opens a location that must be refused with an error of this kind, which has these words.
async fn refused(location: impl Into<Location>, kind: StoreErrorKind, words: &str) -> StoreError {
    let error = location.into().open().await.expect_err(words);
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
    assert_eq!(error.kind(), kind, "{error}");
    error
}

fn account(id: impl ToString) -> EntityKey {
    EntityKey::new("account", &id.to_string())
}

/// Stores one more commit of `entity`.
async fn add(store: &Store, entity: &EntityKey) -> Position {
    let head = store.journal.head(entity).await.unwrap();
    match &store.journal.append(&[sample_append(entity, head)]).await[..] {
        [Outcome::Committed(positions)] => positions[0],
        other => panic!("an append on the head was not stored: {other:?}"),
    }
}

/// An atomic append on these heads, with a commit for each of the entities' `indexes`.
fn atomic(heads: &[(EntityKey, Head)], indexes: &[usize]) -> AtomicAppend {
    let commit = |&at: &usize| (at, sample_append(&heads[at].0, heads[at].1).commits.remove(0));
    let mut append = AtomicAppend::default();
    (append.expected, append.commits) = (heads.into(), indexes.iter().map(commit).collect());
    append
}

/// Checks that an append was refused, with this kind and these words.
fn assert_refused(outcomes: &[Outcome], kind: StoreErrorKind, words: &str) {
    let [Outcome::Refused(error)] = outcomes else { panic!("it was not refused: {outcomes:?}") };
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
    assert_eq!(error.kind(), kind, "{error}");
}

/// Repeats a call for as long as it fails for a passing reason.
async fn persist<T>(call: impl AsyncFn() -> Result<T, StoreError>) -> T {
    loop {
        match call().await {
            Ok(answer) => return answer,
            Err(error) => assert!(error.is_transient(), "{error}"),
        }
    }
}

/// How often a test repeats its fault. `.ci/soak` asks for more than once.
fn rounds() -> usize {
    std::env::var("EVENFOLD_TEST_NATS_ROUNDS").map_or(1, |count| count.parse().unwrap())
}

async fn config(servers: &Servers, stream: &str) -> Value {
    let api = format!("STREAM.INFO.{stream}");
    servers.ask_until(&api, json!({}), |info| info.get("config").cloned()).await
}

/// Does what an operator might, and checks that the server agreed.
async fn administer(servers: &Servers, api: &str, body: Value) {
    assert_eq!(servers.ask(api, body).await["error"], Value::Null);
}

/// Changes one setting of a stream.
async fn configure(servers: &Servers, stream: &str, setting: &str, value: Value) {
    let mut config = config(servers, stream).await;
    config[setting] = value;
    administer(servers, &format!("STREAM.UPDATE.{stream}"), config).await;
}
