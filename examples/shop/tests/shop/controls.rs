//! The board's stream says what the processors are really doing, and why it has no figures.

use std::future::pending;

use evenfold_tests::http::Client;
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

const TAIL: usize = 8;

/// The site in this process, with a tail that a few lines overflow.
pub struct ShortTail {
    pub client: Client,
    _runtime: Runtime,
}

impl ShortTail {
    pub fn serve() -> Self {
        let runtime = Runtime::new().unwrap();
        let app = runtime.block_on(async { shop::app().tail(TAIL).open("memory:").await }).unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let client = Client::new(listener.local_addr().unwrap());
        let metrics = PrometheusBuilder::new().build_recorder().handle();
        runtime.spawn(async move { shop::site::serve(&app, metrics, listener, pending()).await });
        Self { client, _runtime: runtime }
    }

    pub fn overflow(&self) {
        for _ in 0..2 * TAIL {
            self.client.post("/baskets/other/lines", mug()).ok();
        }
    }
}

pub fn mug() -> Value {
    json!({"code": "MUG", "description": "", "quantity": 1, "unit_price": "1", "country": "Peru"})
}

pub fn in_console(client: &Client, action: &str, view: &str) {
    let answer = client.post("/console/api/actions", json!({"action": action, "name": view}));
    assert!(answer.status < 300, "{}", answer.text);
}

/// The first message that is wanted. Messages never stop, so this gives up after some minutes' worth.
fn first(client: &Client, is_wanted: impl Fn(&Value) -> bool) -> Value {
    client.events("/baskets/a/board").take(150).find(is_wanted).expect("such a message comes")
}

#[test]
fn the_switch_follows_what_is_done_in_the_console() {
    let site = ShortTail::serve();
    let client = &site.client;
    let shows = |pace: &str| first(client, |board| board["controls"]["pace"] == pace);
    let views = ["baskets", "countries", "products", "customers"];

    for (action, pace) in [("pause_view", "paused"), ("resume_view", "running")] {
        in_console(client, action, views[0]);
        shows("mixed");
        views[1..].iter().for_each(|view| in_console(client, action, view));
        shows(pace);
    }

    let set = |change: Value| client.send("PATCH", "/controls", change);
    set(json!({"pace": "mixed"})).is(422, "malformed", "pace");
    for pace in ["paused", "running", "slow"] {
        set(json!({"pace": pace})).ok();
        assert_eq!(set(json!({})).ok()["pace"], pace);
    }
    // A slow turn that is under way ends by pausing every view, so an operator may have to ask again.
    first(client, |board| {
        in_console(client, "resume_view", "countries");
        board["controls"]["pace"] == "mixed"
    });
}

#[test]
fn an_idle_stream_repeats_its_board_and_one_past_the_tail_says_what_to_do() {
    let site = ShortTail::serve();
    let client = &site.client;
    assert_eq!(client.socket("/baskets/a/board").unwrap().take(3).count(), 3);

    client.send("PATCH", "/controls", json!({"pace": "paused"})).ok();
    site.overflow();
    let problem = client.events("/baskets/a/board").next().unwrap();
    assert_eq!([&problem["error"], &problem["controls"]["pace"]], ["behind", "paused"]);
    assert!(problem["message"].as_str().unwrap().contains("set them to Running"), "{problem}");

    client.send("PATCH", "/controls", json!({"pace": "running"})).ok();
    first(client, |board| board["lines"] == 2 * TAIL);
}
