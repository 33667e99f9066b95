//! The status, the word and the `Retry-After` of each error that no other test of the web meets.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use evenfold::store::{Store, StoreErrorKind};
use evenfold::web::Problem;
use evenfold::{Aggregate, App, Context, Decide, Decision, Error, Event, Evolve, Fact};
use evenfold::{Obstacle, Project, Projection, Row, SendError, emit};
use evenfold_tests::bank::{Account, Deposit, Refusal, Statement, bank};
use evenfold_tests::faults::Faults;
use evenfold_tests::http::{Answer, Client};
use evenfold_tests::wait::until;
use serde::{Deserialize, Deserializer, Serialize, de};
use tokio::net::TcpListener;

use super::{Server, patient};

const SECRET: &str = "hunter2";

async fn answer(response: impl IntoResponse) -> Answer {
    let (head, body) = response.into_response().into_parts();
    let text = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    let text = String::from_utf8(text.into()).unwrap();
    assert!(!text.contains(SECRET), "{text}");
    Answer { status: head.status.as_u16(), headers: head.headers, text }
}

#[tokio::test]
async fn an_obstacle_has_one_status_for_commands_and_reads_unless_the_command_is_in_doubt() {
    let store = |kind: StoreErrorKind| Obstacle::Store(kind.because(SECRET));
    for (obstacle, status, error, retry_after) in [
        (Obstacle::OutOfTurn, 409, "out_of_turn", None),
        (Obstacle::Overloaded("commands"), 503, "overloaded", Some("1")),
        (Obstacle::TimedOut, 503, "timed_out", Some("1")),
        (Obstacle::Stopped, 503, "stopped", Some("1")),
        (store(StoreErrorKind::Unavailable), 503, "unavailable", Some("1")),
        (store(StoreErrorKind::Locked), 500, "internal", None),
        (store(StoreErrorKind::Unusable), 500, "internal", None),
        (store(StoreErrorKind::Damaged), 500, "internal", None),
        (store(StoreErrorKind::Closed), 500, "internal", None),
    ] {
        let sent = answer(SendError::<Refusal>::NotApplied(obstacle.clone())).await;
        for answer in [sent, answer(Error::Unavailable(obstacle.clone())).await] {
            assert_eq!(answer.is(status, error, "").header("retry-after"), retry_after);
        }
        let in_doubt = answer(SendError::<Refusal>::InDoubt(obstacle)).await;
        assert_eq!(in_doubt.is(504, "in_doubt", "").header("retry-after"), None);
    }
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "broken", from = Account)]
struct Broken {}

impl Project<Account> for Broken {
    fn project(_: &mut Row<Self>, _: &Fact<Account>) {
        panic!("{SECRET}");
    }
}

#[tokio::test]
async fn a_view_that_needs_an_operator_is_not_worth_a_retry() {
    let app = patient().projection::<Broken>().open(Store::memory()).await.unwrap();
    app.entity::<Account>("a").send(Deposit(1)).await.unwrap();
    let halted = answer(app.view::<Broken>().caught_up().await).await;
    assert_eq!(halted.is(503, "halted", "broken").header("retry-after"), None);

    app.remove_view("statement").await.unwrap();
    let removed = answer(app.view::<Statement>().get("a").await).await;
    assert_eq!(removed.is(503, "removed", "statement").header("retry-after"), None);

    answer(app.handler("nobody").pause().await).await.is(404, "unknown", "nobody");
}

#[tokio::test]
async fn a_view_that_is_being_built_asks_for_a_longer_pause() {
    let (store, faults) = Faults::around(Store::memory());
    let older = App::builder().aggregate::<Account>().timeout(Duration::from_secs(600));
    let older = older.open(store.clone()).await.unwrap();
    older.entity::<Account>("a").send(Deposit(1)).await.unwrap();

    faults.holds_reads.send_replace(true);
    let app = bank().timeout(Duration::from_millis(200)).open(store).await.unwrap();
    let read = async || answer(app.view::<Statement>().get("a").await).await;
    until("a read gets as far as the view", async || {
        let read = read().await;
        read.json()["error"] != "timed_out" && {
            assert_eq!(read.is(503, "rebuilding", "statement").header("retry-after"), Some("5"));
            true
        }
    })
    .await;
}

/// While this is true, no `Fragile` decodes.
static IS_BROKEN: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Default, Clone, PartialEq, Serialize)]
#[serde(transparent)]
struct Fragile(u8);

impl<'de> Deserialize<'de> for Fragile {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Self(u8::deserialize(from)?);
        if IS_BROKEN.load(SeqCst) { Err(de::Error::custom(SECRET)) } else { Ok(value) }
    }
}

#[derive(Clone, Serialize, Deserialize, Event)]
enum CrateEvent {
    Packed { item: Fragile },
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "crate", event = CrateEvent, rejection = Refusal)]
struct Crate {}

impl Evolve for Crate {
    fn evolve(&mut self, _: &CrateEvent) {}
}

impl Decide<Fragile> for Crate {
    type Reply = ();

    fn decide(&self, item: &Fragile, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(CrateEvent::Packed { item: item.clone() }))
    }
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "contents", from = Crate)]
struct Contents {
    item: Fragile,
}

impl Project<Crate> for Contents {
    fn project(row: &mut Row<Self>, _: &Fact<Crate>) {
        row.item.0 += 1;
    }
}

#[tokio::test]
async fn what_a_codec_cannot_read_or_write_is_the_servers_fault_and_its_secret() {
    let (store, crates) = (Store::memory(), || patient().aggregate::<Crate>());
    let app = crates().projection::<Contents>().open(store.clone()).await.unwrap();
    app.entity::<Crate>("a").send(Fragile(1)).await.unwrap();
    app.view::<Contents>().caught_up().await.unwrap();
    let cold = crates().projection::<Contents>().open(store).await.unwrap();

    let no_json = app.entity::<Crate>("a").read(|_| BTreeMap::from([((1, 2), 3)])).await;
    answer(no_json).await.is(500, "internal", "no form in JSON");

    IS_BROKEN.store(true, SeqCst);
    answer(app.entity::<Crate>("b").send(Fragile(1)).await).await.is(500, "internal", "unstorable");
    let event = answer(cold.entity::<Crate>("a").read(|_| ()).await).await;
    let row = answer(cold.view::<Contents>().get("a").confirmed().await).await;
    for unread in [event, row] {
        assert_eq!(unread.is(500, "internal", "cannot be read").header("retry-after"), None);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn axums_rejections_keep_their_status_and_a_route_that_does_not_fit_is_internal() {
    async fn number(path: Result<Path<u8>, PathRejection>) -> Result<Json<u8>, Problem> {
        Ok(Json(path?.0))
    }
    type Numbers = Result<Query<BTreeMap<String, u8>>, QueryRejection>;
    let query = async |query: Numbers| query.map(drop).map_err(Problem::from);
    let body = async |body: Result<Json<u64>, JsonRejection>| body.map(drop).map_err(Problem::from);
    let routes = Router::new()
        .route("/number/{n}", get(number))
        .route("/numbers/{n}/{m}", get(number))
        .route("/query", get(query))
        .route("/body", post(body).get(body).layer(DefaultBodyLimit::max(4)));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });

    client.get("/number/x").is(400, "malformed", "`x`");
    client.get("/numbers/1/2").is(500, "internal", "does not fit its handler");
    client.get("/query?n=x").is(400, "malformed", "query string");
    client.post("/body", 12345).is(413, "too_large", "larger than the limit");
    client.get("/body").is(415, "malformed", "Content-Type");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handshake_that_is_not_whole_is_told_what_it_lacks() {
    let Server { client, stop: _stop, .. } = Server::start().await;
    client.with("Upgrade", "websocket").get("/silence").is(400, "malformed", "Connection");
    client.with("Sec-WebSocket-Key", "a").get("/silence").is(400, "malformed", "Upgrade");
}
