//! A store on JetStream, kept as JSON Lines: each stream's settings, and then its messages.

use async_nats::{Client, HeaderMap};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use evenfold_tests::stores::{Engine, Site, server_setting};
use serde_json::{Value, json};

use super::club::checks::Kept;
use super::{NAMESPACE, club, keep, namespace_of, read, story};

const NO_MESSAGE_FOUND: u64 = 10037;

#[tokio::test]
async fn format_1_opens_whole() {
    story::check(restore(1).await).await;
}

#[tokio::test]
async fn format_2_opens_whole() {
    club::checks::check(restore(2).await, Kept::Whole).await;
}

async fn connect() -> Client {
    async_nats::connect(server_setting("EVENFOLD_TEST_NATS")).await.unwrap()
}

async fn try_ask(client: &Client, subject: String, headers: HeaderMap, body: Vec<u8>) -> Value {
    let answer = client.request_with_headers(subject, headers, body.into()).await.unwrap();
    serde_json::from_slice(&answer.payload).unwrap()
}

async fn ask(client: &Client, subject: String, headers: HeaderMap, body: Vec<u8>) -> Value {
    let answer = try_ask(client, subject, headers, body).await;
    assert_eq!(answer.get("error"), None);
    answer
}

async fn call(client: &Client, api: String, body: &Value) -> Value {
    ask(client, format!("$JS.API.STREAM.{api}"), HeaderMap::new(), body.to_string().into()).await
}

/// The journal's messages get their old sequences, so that positions hold.
async fn restore(format: u32) -> String {
    let (url, client) = (Site::new(Engine::Nats).text(), connect().await);
    let (namespace, mut last) = (namespace_of(&url), 0);
    for line in read(format, "nats.jsonl").replace(NAMESPACE, namespace).lines() {
        let record: Value = serde_json::from_str(line).unwrap();
        let text = |field| record[field].as_str().unwrap();
        if record.get("subject").is_none() {
            call(&client, format!("CREATE.{}", text("name")), &record).await;
            continue;
        }
        if let Some(sequence) = record["seq"].as_u64() {
            make_gap(&client, namespace, sequence - last - 1).await;
            last = sequence;
        }
        let mut headers = HeaderMap::new();
        for (name, value) in record["headers"].as_object().into_iter().flatten() {
            headers.insert(name.as_str(), value.as_str().unwrap());
        }
        let data = BASE64_STANDARD.decode(text("data")).unwrap();
        ask(&client, text("subject").to_owned(), headers, data).await;
    }
    url
}

async fn make_gap(client: &Client, namespace: &str, length: u64) {
    let filler = format!("{namespace}.journal.filler");
    for _ in 0..length {
        ask(client, filler.clone(), HeaderMap::new(), Vec::new()).await;
        call(client, format!("PURGE.{namespace}_journal"), &json!({ "filter": filler })).await;
    }
}

async fn messages(client: &Client, stream: &str) -> Vec<Value> {
    let (mut all, mut next) = (Vec::new(), 1);
    loop {
        let from = json!({ "seq": next, "next_by_subj": ">" }).to_string().into();
        let subject = format!("$JS.API.STREAM.MSG.GET.{stream}");
        let mut answer = try_ask(client, subject, HeaderMap::new(), from).await;
        if answer["error"]["err_code"] == NO_MESSAGE_FOUND {
            return all;
        }
        next = answer["message"]["seq"].as_u64().unwrap() + 1;
        all.push(answer["message"].take());
    }
}

fn decoded(field: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).unwrap()
}

/// The server's own headers are left out, since it would act on them again.
fn line_of(message: &Value, has_sequence: bool) -> Value {
    let data = message["data"].as_str().unwrap_or_default();
    let mut line = json!({ "subject": message["subject"], "data": data });
    let headers = String::from_utf8(decoded(&message["hdrs"])).unwrap();
    let headers = headers.lines().filter_map(|header| header.split_once(": "));
    for (name, value) in headers.filter(|(name, _)| !name.starts_with("Nats-")) {
        line["headers"][name] = json!(value);
    }
    if has_sequence {
        line["seq"] = message["seq"].clone();
    }
    line
}

pub async fn write() {
    let (url, client) = (Site::new(Engine::Nats).text(), connect().await);
    club::story::write(&url, async || ()).await;
    let (namespace, mut dump) = (namespace_of(&url), String::new());
    for role in ["journal", "marks", "snapshots", "vault"] {
        let stream = format!("{namespace}_{role}");
        let info = call(&client, format!("INFO.{stream}"), &json!({})).await;
        dump += &format!("{}\n", info["config"]);
        let messages = messages(&client, &stream).await;
        // A link is a previous sequence just below the highest number.
        let is_linked = |message: &Value| decoded(&message["data"]).get(2..9) == Some(&[0xff; 7]);
        assert!(role != "journal" || messages.iter().any(is_linked), "no append was shared");
        for message in &messages {
            dump += &format!("{}\n", line_of(message, role == "journal"));
        }
    }
    keep("nats.jsonl", &dump.replace(namespace, NAMESPACE));
}
