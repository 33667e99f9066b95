//! The console shows an app as it is, and changes it only where the host allows.
//!
//! The client blocks. That holds up only a test's own thread, which is not one of the workers.

mod finding;
mod history;
mod keys;
mod personal;
mod purges;
mod rebuilds;
mod rows;
mod states;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use evenfold::store::Store;
use evenfold::web::Console;
use evenfold::{App, Builder, Delivery, Fact, Handle, Handler, HandlerError, OnFailure};
use evenfold::{Position, Start, async_trait};
use evenfold_tests::bank::{Account, Deposit, Statement, bank};
use evenfold_tests::http::{Answer, Client};
use evenfold_tests::stores::Site;
use evenfold_tests::wait::{in_time, until};
use serde_json::{Value, json};
use tokio::net::TcpListener;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

async fn listen(routes: Router) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
    client
}

/// An app whose console, with actions, is at `/ops`.
struct Operated {
    app: App,
    client: Client,
}

impl Operated {
    async fn open(app: Builder) -> Self {
        let app = app.timeout(Duration::from_secs(100));
        Self::serve(app.open(Store::memory()).await.unwrap()).await
    }

    async fn open_at(app: Builder, site: &Site) -> Self {
        let app = app.timeout(Duration::from_secs(100));
        Self::serve(app.open(site.location()).await.unwrap()).await
    }

    async fn serve(app: App) -> Self {
        let console = Console::new(app.clone()).with_actions().router();
        Self { app, client: listen(Router::new().nest("/ops", console)).await }
    }

    fn get(&self, route: &str) -> Value {
        self.client.get(&format!("/ops/api/{route}")).ok()
    }

    fn ask(&self, action: Value) -> Answer {
        self.client.post("/ops/api/actions", action)
    }

    #[track_caller]
    fn act(&self, action: Value) {
        let answer = self.ask(action);
        assert_eq!(answer.status, 204, "{}", answer.text);
    }

    /// The first of the `"views"` or the `"handlers"`.
    fn first(&self, kind: &str) -> Value {
        self.get("overview")["status"][kind][0].take()
    }

    fn state(&self, kind: &str) -> Value {
        self.first(kind)["shards"][0]["state"].take()
    }

    /// One deposit for each id, all at once.
    async fn deposit_to(&self, ids: impl IntoIterator<Item = impl ToString>) {
        let deposit = async |id: String| self.deposit(&id).await;
        futures::future::join_all(ids.into_iter().map(|id| deposit(id.to_string()))).await;
    }

    async fn deposit(&self, id: &str) -> Position {
        self.app.entity::<Account>(id).send(Deposit(1)).await.unwrap().position
    }
}

/// A handler that fails until it is mended.
#[derive(Clone, Default)]
struct Mailer {
    is_mended: Arc<AtomicBool>,
    sent: Arc<parking_lot::Mutex<Vec<String>>>,
}

#[async_trait]
impl Handle<Account> for Mailer {
    async fn handle(&self, fact: &Fact<'_, Account>, _: &Delivery) -> Result<(), HandlerError> {
        if !self.is_mended.load(SeqCst) {
            return Err(MARKUP.into());
        }
        self.sent.lock().push(fact.id.clone());
        Ok(())
    }
}

impl Mailer {
    fn handler(&self, on_failure: OnFailure) -> Handler<Self> {
        let handler = Handler::new("mailer", Start::Beginning, self.clone()).of::<Account>();
        handler.shards(1).attempts(1).on_failure(on_failure)
    }
}

/// What each item of a list has at this JSON pointer.
fn each(list: &Value, pointer: &str) -> Vec<Value> {
    let part = |item: &Value| item.pointer(pointer).cloned().unwrap_or_default();
    list.as_array().expect("a list").iter().map(part).collect()
}

fn length(list: &Value) -> usize {
    list.as_array().expect("a list").len()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_is_served_at_any_path_in_a_router_with_any_state() {
    let app = bank().open(Store::memory()).await.unwrap();
    let console = Console::new(app);
    let routes = Router::<u8>::new()
        .nest("/a/b", console.clone().router())
        .nest("/slash/", console.clone().router())
        .nest_service("/both", console.clone().router::<()>())
        .merge(console.router());
    let client = listen(routes.with_state(7)).await;
    for path in ["/a/b", "/slash/", "/both", "/both/", "/"] {
        assert!(client.get(path).text.contains("<title>Evenfold console"), "{path}");
        let overview = client.get(&format!("{}/api/overview", path.trim_end_matches('/')));
        assert_eq!(overview.ok()["aggregates"], json!(["account"]));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_page_runs_only_its_own_script_and_cannot_be_framed() {
    let Operated { client, .. } = Operated::open(bank()).await;
    let (page, again) = (client.get("/ops"), client.get("/ops"));
    let policy = page.header("content-security-policy").unwrap();
    for rule in ["default-src 'none'", "frame-ancestors 'none'", "require-trusted-types-for"] {
        assert!(policy.contains(rule), "{policy}");
    }
    let nonce = policy.split("'nonce-").nth(1).unwrap().split('\'').next().unwrap();
    assert!(page.text.contains(&format!(r#"<script type="module" nonce="{nonce}">"#)));
    assert!(!again.text.contains(nonce));
    for answer in [page, client.get("/ops/api/recent"), client.get("/ops/api/history")] {
        assert_eq!(answer.header("x-frame-options"), Some("DENY"));
        assert_eq!(answer.header("x-content-type-options"), Some("nosniff"));
        assert_eq!(answer.header("cache-control"), Some("no-store"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_changed_without_the_hosts_leave_or_for_another_origin() {
    let ops = Operated::open(bank()).await;
    let pause = json!({ "action": "pause_view", "name": "statement" });
    let read_only = listen(Console::new(ops.app.clone()).router()).await;
    assert_eq!(read_only.get("/api/overview").ok()["has_actions"], false);
    read_only.post("/api/actions", &pause).is(403, "read_only", "read-only");
    for (name, value) in [("origin", "https://other.example"), ("sec-fetch-site", "same-site")] {
        let foreign = ops.client.with(name, value);
        foreign.post("/ops/api/actions", &pause).is(403, "cross_origin", "another origin");
    }
    assert_eq!(ops.client.get("/ops/api/actions?action=pause_view&name=statement").status, 405);
    ops.ask(json!({ "action": "pause_view", "name": "nope" })).is(404, "unknown", "nope");
    ops.ask(json!({ "action": "retry", "name": "nope", "key": "a" })).is(404, "unknown", "nope");
    ops.ask(json!({ "action": "explode" })).is(422, "malformed", "explode");
    assert_eq!(ops.state("views"), "Running");

    let own = ops.client.with("origin", ops.client.url(""));
    assert_eq!(own.post("/ops/api/actions", &pause).status, 204);
    assert_eq!(ops.state("views"), "Paused");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_samples_count_every_commit_and_follow_the_lag_up_and_down() {
    let ops = Operated::open(bank().tail(2)).await;
    let latest = || ops.get("overview")["samples"].as_array().unwrap().last().cloned();
    ops.act(json!({ "action": "pause_view", "name": "statement" }));
    for _ in 0..5 {
        ops.deposit("ada").await;
    }
    until("a sample has the commits and the lag", async || {
        latest().is_some_and(|it| it["commits"] == 5 && it["view_lag"] != 0)
    })
    .await;
    ops.act(json!({ "action": "resume_view", "name": "statement" }));
    until("a sample has no lag", async || latest().unwrap()["view_lag"] == 0).await;
    assert_eq!(latest().unwrap()["handler_lag"], 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rebuild_shows_until_it_is_over() {
    let ops = Operated::open(bank()).await;
    ops.deposit("ada").await;
    in_time("it is confirmed", ops.app.view::<Statement>().caught_up()).await.unwrap();
    ops.act(json!({ "action": "pause_view", "name": "statement" }));
    ops.act(json!({ "action": "rebuild_view", "name": "statement" }));
    let rebuild = ops.first("views")["rebuild"].take();
    assert_eq!((rebuild["progress"].as_f64(), length(&rebuild["shards"])), (Some(0.0), 4));
    ops.act(json!({ "action": "resume_view", "name": "statement" }));
    until("the rebuild is over", async || ops.first("views")["rebuild"].is_null()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_halted_shard_shows_its_failure_and_can_be_resumed() {
    let mailer = Mailer::default();
    let ops = Operated::open(bank().handler(mailer.handler(OnFailure::Halt))).await;
    let position = ops.deposit("ada").await;
    until("the shard halts", async || ops.state("handlers")["Halted"].is_object()).await;
    let entity = json!({ "aggregate": "account", "id": "ada" });
    assert_eq!(
        ops.state("handlers")["Halted"],
        json!({ "name": "mailer", "position": position, "entity": entity, "reason": MARKUP })
    );

    mailer.is_mended.store(true, SeqCst);
    ops.act(json!({ "action": "resume_handler", "name": "mailer" }));
    until("the mail is sent", async || *mailer.sent.lock() == ["ada"]).await;
    ops.act(json!({ "action": "pause_handler", "name": "mailer" }));
    assert_eq!(ops.state("handlers"), "Paused");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stuck_delivery_shows_with_its_last_error() {
    let mailer = Mailer::default();
    let handler = mailer.handler(OnFailure::Halt).retry_forever().stuck_after(Duration::ZERO);
    let ops = Operated::open(bank().handler(handler)).await;
    let position = json!(ops.deposit("ada").await);
    let oldest = || ops.first("handlers")["stuck"][0].clone();
    until("it has failed", async || oldest()["last_error"] == MARKUP).await;
    assert_eq!([&oldest()["key"], &oldest()["position"]], [&json!("ada"), &position]);
    assert_eq!(ops.get("overview")["status"]["broken_timers"], json!([]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn dead_letters_are_listed_retried_and_discarded() {
    let mailer = Mailer::default();
    let ops = Operated::open(bank().handler(mailer.handler(OnFailure::Park))).await;
    for (parked, key) in (1..).zip(["z/../ü?#", "bob"]) {
        ops.deposit(key).await;
        until("it is parked", async || length(&ops.get("letters")["items"]) == parked).await;
    }
    let oldest = ops.get("letters")["items"][0].take();
    assert_eq!([&oldest["key"], &oldest["failure"]["reason"]], ["z/../ü?#", MARKUP]);

    mailer.is_mended.store(true, SeqCst);
    ops.act(json!({ "action": "discard", "name": "mailer", "key": "bob" }));
    ops.act(json!({ "action": "retry", "name": "mailer", "key": "z/../ü?#" }));
    until("none is left", async || length(&ops.get("letters")["items"]) == 0).await;
    assert_eq!(*mailer.sent.lock(), ["z/../ü?#"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_long_list_is_cut_and_says_so() {
    let ops = Operated::open(bank()).await;
    let far = Position::new(i64::MAX as u64);
    for number in 0..200 {
        ops.app.bookmarks().set(&format!("mark {number:03}"), far).await.unwrap();
    }
    let whole = ops.get("bookmarks");
    assert_eq!((length(&whole["items"]), &whole["is_cut"]), (200, &json!(false)));
    assert_eq!(whole["items"][0], json!({ "name": "mark 000", "position": "7fffffffffffffff" }));

    ops.app.bookmarks().set("one more", far).await.unwrap();
    assert_eq!(ops.get("bookmarks"), json!({ "items": whole["items"], "is_cut": true }));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_router_that_is_dropped_does_not_keep_its_app_alive() {
    let app = bank().open(Store::memory()).await.unwrap();
    let account = app.entity::<Account>("ada");
    drop(Console::new(app).router::<()>());
    until("the app has ended", async || account.send(Deposit(1)).await.is_err()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_app_that_has_stopped_says_so_and_takes_no_action() {
    let ops = Operated::open(bank()).await;
    assert_eq!(ops.get("overview")["has_stopped"], false);
    ops.app.shutdown().await;
    assert_eq!(ops.get("overview")["has_stopped"], true);
    ops.ask(json!({ "action": "resume_view", "name": "statement" })).is(503, "stopped", "stopped");
}
