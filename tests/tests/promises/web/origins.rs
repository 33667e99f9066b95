//! Origins that the host allows besides its own.

use evenfold::web::AllowedOrigins;
use serde_json::json;

use super::{FRIEND, Server};

#[tokio::test(flavor = "multi_thread")]
async fn a_listed_origin_is_let_in_on_the_routes_that_list_it() {
    let Server { client, stop: _stop, .. } = Server::start().await;
    let friend = client.with("Origin", FRIEND);
    let pause = json!({"action": "pause_view", "name": "statement"});
    for friend in [friend.with("Sec-Fetch-Site", "same-site"), friend] {
        assert_eq!(friend.socket("/shared/silence").unwrap().next().unwrap(), "hush");
        friend.post("/shared/guarded", "").ok();
        assert_eq!(friend.post("/shared/console/api/actions", &pause).status, 204);

        assert_eq!(friend.socket("/silence").err(), Some(403));
        friend.post("/guarded", "").is(403, "cross_origin", "not an allowed one");
    }
    client.with("Origin", client.url("")).post("/shared/guarded", "").ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_origin_that_only_resembles_a_listed_one_is_refused() {
    let Server { client, stop: _stop, .. } = Server::start().await;
    let others = [
        "http://app.bank.example",
        "https://app.bank.example:8443",
        "https://app.bank.example.org",
        "https://my.app.bank.example",
        "https://bank.example",
        "null",
    ];
    let nameless = client.with("Sec-Fetch-Site", "cross-site");
    for stranger in others.map(|other| client.with("Origin", other)).into_iter().chain([nameless]) {
        assert_eq!(stranger.socket("/shared/silence").err(), Some(403));
        stranger.post("/shared/guarded", "").is(403, "cross_origin", "another origin");
    }
}

#[test]
fn an_origin_may_be_written_as_it_is_in_an_address_bar() {
    let list = |origin: &str| AllowedOrigins::new([origin]).unwrap();
    assert_eq!(list("HTTPS://App.Bank.example:443/"), list(FRIEND));
    assert_eq!(list("http://[::1]:80"), list("http://[::1]"));
    assert_ne!(list("http://localhost:443"), list("http://localhost"));
    assert_ne!(list("tauri://localhost"), list("http://localhost"));
}

#[test]
fn what_no_page_has_as_its_origin_cannot_be_listed() {
    let bare = ["", "*", "null", "bank.example", "bank.example:80", "wss://bank.example"];
    let hosts = ["", ":1", "*.example", "a/app", "a?b", "a#b", "me@a", "a:", "a:99999", "a b", "é"];
    for origin in
        hosts.map(|host| format!("https://{host}")).into_iter().chain(bare.map(Into::into))
    {
        let error = AllowedOrigins::new([FRIEND, &origin]).expect_err(&origin).to_string();
        assert!(error.contains(&format!("{origin:?} is not")), "{error}");
    }
}
