//! The helpers for axum, behind a real listener.
//!
//! The client blocks. That holds up only a test's own thread, which is not one of the workers.

mod commands;
mod event_source;
mod limits;
mod live;
mod origins;
#[cfg(feature = "proxies")]
mod proxies;
mod reads;
mod statuses;
mod stores;

use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use evenfold::store::{Location, Store};
use evenfold::web::{After, AllowedOrigins, Conditions, Console, Live, Problem, SameOrigin};
use evenfold::{App, Builder, Error, Receipt};
use evenfold_tests::bank::{Account, Deposit, Note, Statement, Withdraw, bank};
use evenfold_tests::http::Client;
use futures::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

type Id = Path<String>;

/// The one origin that the routes below `/shared` allow.
const FRIEND: &str = "https://app.bank.example";

struct Server {
    app: App,
    client: Client,
    /// Each stream of `/counted`, `/quiet` and `/flood` holds a clone.
    streams: Arc<()>,
    stop: tokio::sync::oneshot::Sender<()>,
    serving: JoinHandle<()>,
}

impl Server {
    async fn start() -> Self {
        Self::on(patient(), Store::memory()).await
    }

    async fn on(app: Builder, store: impl Into<Location>) -> Self {
        let app = app.open(store).await.unwrap();
        let streams = Arc::new(());
        let routes = routes().nest("/console", Console::new(app.clone()).with_actions().router());
        let allowed = Extension(AllowedOrigins::new([FRIEND]).unwrap());
        let routes = routes.clone().nest("/shared", routes.layer(allowed));
        let routes = routes.layer(Extension(Arc::downgrade(&streams))).with_state(app.clone());

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = Client::new(listener.local_addr().unwrap());
        let ((stop, stopped), stopping) = (tokio::sync::oneshot::channel(), app.clone());
        let server = axum::serve(listener, routes).with_graceful_shutdown(async move {
            let _ = stopped.await;
            stopping.shutdown().await;
        });
        let serving = tokio::spawn(async { server.await.unwrap() });
        Self { app, client, streams, stop, serving }
    }
}

/// The bank, with a deadline that no slow machine meets, and that no client waits for.
fn patient() -> Builder {
    bank().timeout(Duration::from_secs(600))
}

fn routes() -> Router<App> {
    Router::new()
        .route("/accounts/{id}", get(balance))
        .route("/accounts/{id}/deposits", post(deposit))
        .route("/accounts/{id}/withdrawals", post(withdraw))
        .route("/accounts/{id}/notes", post(note))
        .route("/accounts/{id}/essay", get(essay))
        .route("/accounts/{id}/secret", get(panic))
        .route("/statements/{id}", get(statement))
        .route("/statements/{id}/live", get(watch))
        .route("/best/live", get(watch_best))
        .route("/silence", get(silence))
        .route("/counted", get(counted))
        .route("/quiet", get(quiet))
        .route("/flood", get(flood))
        .route("/guarded", post(async |_: SameOrigin| Json("done")))
}

async fn deposit(
    State(app): State<App>,
    Path(id): Id,
    conditions: Conditions,
    Json(amount): Json<u64>,
) -> impl IntoResponse {
    app.entity::<Account>(id).send(Deposit(amount)).under(conditions).await
}

async fn withdraw(
    State(app): State<App>,
    Path(id): Id,
    conditions: Conditions,
    amount: Result<Json<u64>, JsonRejection>,
) -> Result<Receipt<Account, u64>, Problem> {
    Ok(app.entity::<Account>(id).send(Withdraw(amount?.0)).under(conditions).await?)
}

async fn note(State(app): State<App>, Path(id): Id, Json(text): Json<String>) -> impl IntoResponse {
    app.entity::<Account>(id).send(Note(text)).await
}

async fn balance(State(app): State<App>, Path(id): Id) -> impl IntoResponse {
    app.entity::<Account>(id).read(|account| account.balance).await
}

/// An answer that is long enough for a proxy to compress.
async fn essay(State(app): State<App>, Path(id): Id) -> impl IntoResponse {
    app.entity::<Account>(id).read(|_| "money ".repeat(1000)).await
}

async fn panic(State(app): State<App>, Path(id): Id) -> impl IntoResponse {
    app.entity::<Account>(id).read(|_| -> u8 { panic!("the password is hunter2") }).await
}

async fn statement(State(app): State<App>, Path(id): Id, After(seen): After) -> impl IntoResponse {
    app.view::<Statement>().get(id).after(seen).await
}

async fn watch(
    State(app): State<App>,
    Path(id): Id,
    After(seen): After,
    live: Live,
) -> impl IntoResponse {
    live.stream(app.view::<Statement>().get(id).after(seen).watch())
}

async fn watch_best(State(app): State<App>, live: Live) -> impl IntoResponse {
    live.stream(app.view::<Statement>().by(Statement::PAID_IN).descending().limit(1).watch())
}

/// A stream of the application's own, which knows nothing of the app's end.
async fn silence(live: Live) -> impl IntoResponse {
    live.stream(stream::iter([Ok("hush")]).chain(stream::pending()))
}

/// An extractor of a `Live` with the `?heartbeat=` in milliseconds, whose stream is counted.
struct Counted(Live, Option<Arc<()>>);

impl FromRequestParts<App> for Counted {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self, Problem> {
        let mut live = Live::from_request_parts(request, app).await?;
        if let Some(millis) = request.uri.query().and_then(|it| it.strip_prefix("heartbeat=")) {
            live = live.heartbeat(Duration::from_millis(millis.parse().unwrap()));
        }
        Ok(Self(live, request.extensions.get::<Weak<()>>().unwrap().upgrade()))
    }
}

impl Counted {
    fn stream<T: Serialize + Send + 'static>(
        self,
        items: impl Stream<Item = Result<T, Error>> + Send + 'static,
    ) -> Response {
        let Self(live, held) = self;
        live.stream(items.inspect(move |_| _ = held.clone()))
    }
}

async fn counted(State(app): State<App>, live: Counted) -> Response {
    live.stream(app.view::<Statement>().get("a").watch())
}

async fn quiet(live: Counted) -> Response {
    live.stream(stream::pending::<Result<(), Error>>())
}

async fn flood(live: Counted) -> Response {
    live.stream(stream::repeat(Ok("a".repeat(1 << 16))))
}
