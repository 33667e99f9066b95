//! One visit that uses every helper and the console, on every store.

use evenfold_tests::http::Client;
use evenfold_tests::stores::Site;
use evenfold_tests::{on_every_store, on_shared_stores};
use serde_json::json;

use super::{Server, patient};

on_every_store!(a_page_can_use_every_helper);
on_shared_stores!(a_page_can_write_to_one_node_and_read_from_another);

/// The id `a/b c`, which a proxy must not decode.
const ID: &str = "a%2Fb%20c";

/// Does what a site's own page would, with commands to `writer` and reads from `reader`.
pub fn visit(writer: &Client, reader: &Client) {
    let as_a_page = |it: &Client| it.with("Origin", it.url(""));
    let (writer, reader) = (as_a_page(writer), as_a_page(reader));
    let [deposits, withdrawals] =
        ["deposits", "withdrawals"].map(|it| format!("/accounts/{ID}/{it}"));
    let live = format!("/statements/{ID}/live");
    let mut watches = [reader.events(&live), reader.socket(&live).unwrap()];
    for watch in &mut watches {
        assert_eq!(watch.next().unwrap()["value"], json!(null));
    }

    let creating = writer.with("If-None-Match", "*");
    let created = creating.with("Idempotency-Key", "k").post(&deposits, 20);
    assert_eq!(created.ok()["reply"], 20);
    assert_eq!(reader.with("Idempotency-Key", "k").post(&deposits, 20).ok()["repeated"], true);
    creating.post(&deposits, 1).is(412, "wrong_version", "at version 1");
    writer.post(&withdrawals, 21).is(422, "rejected", "insufficient");
    let written = writer.with("If-Match", created.header("etag").unwrap()).post(&deposits, 30);
    assert_eq!(written.ok()["reply"], 50);

    let after = reader.with("Evenfold-Position", written.header("evenfold-position").unwrap());
    assert_eq!(after.get(&format!("/statements/{ID}")).ok()["value"]["paid_in"], 50);
    let ahead = reader.with("Evenfold-Position", "7fffffffffffffff");
    ahead.get("/statements/a").is(400, "malformed", "beyond the end");
    for watch in &mut watches {
        assert!(watch.any(|message| message["value"]["paid_in"] == 50));
    }
    writer.post("/guarded", "").ok();

    operate(&reader);
}

fn operate(operator: &Client) {
    let page = operator.get("/console");
    assert!(page.text.contains("<title>Evenfold console"), "{page:?}");
    assert!(page.header("content-security-policy").is_some());
    for list in ["letters", "timers", "bookmarks", "recent"] {
        operator.get(&format!("/console/api/{list}")).ok();
    }
    let history = operator.get(&format!("/console/api/history?aggregate=account&id={ID}"));
    assert_eq!(history.ok().to_string().matches("Deposited").count(), 2, "{}", history.text);
    for action in ["pause_view", "resume_view", "rebuild_view"] {
        let request = json!({"action": action, "name": "statement"});
        let answer = operator.post("/console/api/actions", request);
        assert_eq!(answer.status, 204, "{}", answer.text);
    }
    assert_eq!(operator.get("/console/api/overview").ok()["aggregates"], json!(["account"]));
}

async fn a_page_can_use_every_helper(site: Site) {
    let server = Server::on(patient(), site.location()).await;
    visit(&server.client, &server.client);
    server.app.shutdown().await;
}

async fn a_page_can_write_to_one_node_and_read_from_another(site: Site) {
    let writer = Server::on(patient(), site.location()).await;
    let reader = Server::on(patient(), site.location()).await;
    visit(&writer.client, &reader.client);
    tokio::join!(writer.app.shutdown(), reader.app.shutdown());
}
