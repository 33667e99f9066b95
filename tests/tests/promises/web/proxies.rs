//! The helpers and the console behind real nginx and Caddy, as the manual sets them up and with
//! their bare defaults.

use std::sync::Arc;

use evenfold_tests::on_every_store;
use evenfold_tests::reverse_proxy::{Kind, ReverseProxy, documented};
use evenfold_tests::stores::Site;
use evenfold_tests::wait::{in_time, until};
use serde_json::json;

use super::limits::hear_heartbeats;
use super::stores::visit;
use super::{FRIEND, Server, patient};

on_every_store!(a_page_can_use_every_helper_behind_nginx, a_page_can_use_every_helper_behind_caddy);

const BOTH: [Kind; 2] = [Kind::Nginx, Kind::Caddy];

async fn a_page_can_use_every_helper_behind_nginx(site: Site) {
    visit_behind(Kind::Nginx, site).await;
}

async fn a_page_can_use_every_helper_behind_caddy(site: Site) {
    visit_behind(Kind::Caddy, site).await;
}

async fn visit_behind(kind: Kind, site: Site) {
    let server = Server::on(patient(), site.location()).await;
    let proxy = ReverseProxy::documented(kind, &server.client);
    visit(&proxy.client, &proxy.client);
    server.app.shutdown().await;
}

/// nginx with `proxy_pass`, and nothing else but `settings`.
fn bare_nginx(server: &Server, settings: &str) -> ReverseProxy {
    let location = format!("location / {{ proxy_pass http://127.0.0.1:3000; {settings} }}");
    ReverseProxy::start(Kind::Nginx, &format!("server {{ listen 80; {location} }}"), &server.client)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tag_of_a_compressed_answer_can_be_sent_back() {
    let server = Server::start().await;
    for (kind, coding, tag) in [
        (Kind::Nginx, "gzip", r#"W/"0""#),
        (Kind::Caddy, "gzip", r#""1-gzip""#),
        (Kind::Caddy, "zstd", r#""2-zstd""#),
    ] {
        let proxy = ReverseProxy::documented(kind, &server.client);
        let read = proxy.client.with("Accept-Encoding", coding).get("/accounts/a/essay");
        assert_eq!(
            (read.header("content-encoding"), read.header("etag")),
            (Some(coding), Some(tag))
        );

        let client = proxy.client.with("If-Match", tag);
        client.post("/accounts/a/deposits", 1).ok();
        client.post("/accounts/a/deposits", 1).is(412, "wrong_version", "");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn events_are_not_held_back_from_a_client_that_accepts_compression() {
    let server = Server::start().await;
    for kind in BOTH {
        let proxy = ReverseProxy::documented(kind, &server.client);
        let client = proxy.client.with("Accept-Encoding", "gzip, deflate, br, zstd");
        // No message and no heartbeat comes to push the headers out.
        client.lines("/quiet?heartbeat=3600000");
        assert_eq!(client.lines("/flood").0["content-encoding"], "identity");
        assert!(client.events("/flood").next().unwrap().is_string());
        assert_eq!(client.events("/silence").next().unwrap(), "hush");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bare_nginx_serves_all_but_a_websocket_which_is_told_what_it_lacks() {
    // Older releases speak HTTP/1.0 to the app by default, and are then keenest to buffer.
    for settings in ["", "proxy_http_version 1.0;"] {
        let server = Server::start().await;
        let proxy = bare_nginx(&server, settings);
        // What a browser sends to a site with HTTPS.
        let client = proxy.client.with("Origin", FRIEND).with("Sec-Fetch-Site", "same-origin");
        let mut watch = client.events("/statements/a/live");
        assert_eq!(watch.next().unwrap()["value"], json!(null));
        client.with("If-Match", r#""0""#).post("/accounts/a/deposits", 5).ok();
        assert_eq!(watch.next().unwrap()["value"]["paid_in"], 5);
        let pause = json!({"action": "pause_view", "name": "statement"});
        assert_eq!(client.post("/console/api/actions", pause).status, 204);

        assert_eq!(client.socket("/silence").err(), Some(400));
        client.with("Sec-WebSocket-Key", "a").get("/silence").is(400, "malformed", "a proxy");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn where_nginx_rewrites_the_host_a_sites_own_origin_must_be_listed() {
    let server = Server::start().await;
    let upgrades = "proxy_http_version 1.1;
        proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;";
    let proxy = bare_nginx(&server, upgrades);
    let own = proxy.client.with("Origin", proxy.client.url(""));
    assert_eq!(own.socket("/shared/silence").err(), Some(403));
    own.post("/shared/guarded", "").is(403, "cross_origin", "a proxy that changes its Host");

    let listed = proxy.client.with("Origin", FRIEND);
    assert_eq!(listed.socket("/shared/silence").unwrap().next().unwrap(), "hush");
    listed.post("/shared/guarded", "").ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn another_origin_is_refused_behind_a_proxy_too() {
    let server = Server::start().await;
    for kind in BOTH {
        let proxy = ReverseProxy::documented(kind, &server.client);
        let stranger = proxy.client.with("Origin", "https://elsewhere.example");
        assert_eq!(stranger.socket("/silence").err(), Some(403));
        stranger.post("/console/api/actions", "{}").is(403, "cross_origin", "another origin");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_proxy_keeps_neither_a_watch_whose_client_has_left_nor_a_server_that_stops() {
    for kind in BOTH {
        let Server { client, streams, stop, serving, .. } = Server::start().await;
        let proxy = ReverseProxy::documented(kind, &client);
        let open = || {
            let path = "/counted?heartbeat=3600000";
            let mut watches = [proxy.client.events(path), proxy.client.socket(path).unwrap()];
            watches.iter_mut().for_each(|watch| assert!(watch.next().is_some()));
            watches
        };
        drop(open());
        until("both watches are dropped", async || Arc::strong_count(&streams) == 1).await;

        let watches = open();
        // This leaves an idle connection in the proxy's pool.
        proxy.client.get("/accounts/a").ok();
        stop.send(()).unwrap();
        for last_words in watches.into_iter().flatten() {
            assert_eq!(last_words["error"], "stopped");
        }
        in_time("the server stops", serving).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_heartbeat_keeps_a_quiet_stream_past_the_proxys_timeout() {
    let server = Server::start().await;
    let site = format!("proxy_read_timeout 8s; {}", documented("nginx"));
    let proxy = ReverseProxy::start(Kind::Nginx, &site, &server.client);
    let mut without = proxy.client.frames("/quiet?heartbeat=3600000").unwrap();
    hear_heartbeats(&proxy.client, "/quiet?heartbeat=2000", 5);
    assert!(matches!(without.read(), Err(tungstenite::Error::Protocol(_))), "nginx has cut it");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes over a minute: .ci/soak runs it"]
async fn the_default_heartbeat_keeps_a_quiet_stream_past_the_default_timeouts() {
    let seconds: usize = std::env::var("IDLE").map_or(90, |it| it.parse().unwrap());
    let server = Server::start().await;
    let proxies = BOTH.map(|kind| ReverseProxy::documented(kind, &server.client));
    std::thread::scope(|scope| {
        for proxy in &proxies {
            scope.spawn(|| hear_heartbeats(&proxy.client, "/quiet", seconds.div_ceil(15)));
        }
    });
}
