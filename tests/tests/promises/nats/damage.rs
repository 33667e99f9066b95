//! A server's crash brings back nothing that was removed, and damaged messages are named as such.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use evenfold::store::StoreErrorKind::Damaged;
use evenfold::store::{Head, Load, Location, Store, StoreError, Swap};
use evenfold::testing::conformance::sample_append;
use evenfold::{EntityKey, Position};
use evenfold_tests::damage::damaged;
use evenfold_tests::nats::Servers;
use evenfold_tests::wait::in_time;
use fastrand::Rng;
use futures::future::join_all;
use serde_json::{Value, json};

use super::{account, add, assert_refused, open, persist, refused, rounds};

async fn swap(store: &Store, name: &str, seen: Option<&[u8]>, new: Option<&[u8]>) {
    assert_eq!(store.marks.swap(name, seen, new).await, Ok(Swap::Done));
}

/// Fills the server's files with this many megabytes of replaced values.
async fn churn(store: &Store, megabytes: usize) {
    let one_mark = async |number| {
        let name = format!("lease/churn{number}");
        let mut seen = store.marks.get(&name).await.unwrap();
        for step in 0..megabytes * 8 {
            let new = vec![step as u8; 16_000];
            swap(store, &name, seen.as_deref(), Some(&new)).await;
            seen = Some(new);
        }
    };
    join_all((0..8).map(one_mark)).await;
}

/// The mark's first file is kept alive by `others` marks. A few can be moved out of it at once.
async fn a_removed_mark_stays_removed(others: usize) {
    let mut server = Servers::one("").await;
    let store = open(&server.url("back")).await;
    swap(&store, "dead/letter", None, Some(b"first")).await;
    swap(&store, "dead/letter", Some(b"first"), Some(b"second")).await;
    let value = vec![7; 16_000];
    let others = Vec::from_iter((0..others).map(|number| format!("app/{number:03}")));
    join_all(others.iter().map(|name| swap(&store, name, None, Some(&value)))).await;
    churn(&store, 5).await;
    swap(&store, "dead/letter", Some(b"second"), None).await;

    // The removal of a lease is dropped as early as any.
    swap(&store, "lease/clock", None, Some(b"")).await;
    swap(&store, "lease/clock", Some(b""), None).await;
    let is_dropped = |info: &Value| (info["total"] == 0).then_some(());
    let clock = json!({ "subjects_filter": "back.marks.lease.clock" });
    server.ask_until("STREAM.INFO.back_marks", clock, is_dropped).await;
    churn(&store, 9).await;

    server.restart(0).await;
    let letter = persist(async || store.marks.get("dead/letter").await);
    assert_eq!(in_time("the node is back", letter).await, None);
    let kept = Vec::from_iter(others.into_iter().map(|name| (name, value.clone())));
    assert!(store.marks.list("app/").await.unwrap() == kept, "another mark was changed");
}

#[tokio::test]
async fn a_removed_mark_stays_removed_after_a_crash() {
    tokio::join!(a_removed_mark_stays_removed(2), a_removed_mark_stays_removed(200));
}

#[tokio::test]
async fn removals_of_marks_do_not_pile_up() {
    let server = Servers::one("").await;
    let store = open(&server.url("tidy")).await;
    for number in 0..20 {
        swap(&store, &format!("app/{number}"), None, Some(b"kept")).await;
    }
    for name in (0..100).map(|number| format!("dead/{number}")) {
        swap(&store, &name, None, Some(b"parked")).await;
        swap(&store, &name, Some(b"parked"), None).await;
    }
    let are_few = |info: &Value| (info["state"]["messages"].as_u64()? <= 40).then_some(());
    server.ask_until("STREAM.INFO.tidy_marks", json!({}), are_few).await;
    assert_eq!(store.marks.list("").await.unwrap().len(), 20);
}

/// Changes a byte of the message that follows `subject` in a stream's first file.
pub fn flip_after(server: &Servers, stream: &str, subject: &str) {
    let file = server.files(0, stream).join("1.blk");
    let mut bytes = fs::read(&file).unwrap();
    let at = bytes.windows(subject.len()).rposition(|run| run == subject.as_bytes()).unwrap();
    bytes[at + subject.len() + 60] ^= 1;
    fs::write(file, bytes).unwrap();
}

pub fn assert_damaged<T: std::fmt::Debug>(result: Result<T, StoreError>) {
    assert!(matches!(&result, Err(error) if error.kind() == Damaged), "{result:?}");
}

#[tokio::test]
async fn a_last_message_that_the_server_cannot_read_is_not_taken_for_none() {
    let mut server = Servers::one("").await;
    let store = open(&server.url("rot")).await;
    let known = add(&store, &account("victim")).await;
    swap(&store, "app/victim", None, Some(&[7; 100])).await;
    swap(&store, "app/other", None, Some(b"")).await;
    let latest = add(&store, &account("victim")).await;
    add(&store, &account("other")).await;
    let last = open(&server.url("end")).await;
    add(&last, &account("victim")).await;

    // After a clean stop the server trusts its index, and meets the damage only when it reads.
    server.stop(0).await;
    for stream in ["rot_journal", "rot_marks", "end_journal"] {
        flip_after(&server, stream, ".victim");
    }
    server.restart(0).await;
    let (store, victim) = (open(&server.url("rot")).await, account("victim"));
    assert_damaged(store.journal.head(&victim).await);
    let group = ["new", "victim"].map(|id| Load::new(account(id), Position::START, 9));
    let mut loaded = store.journal.load(&group).await;
    assert_damaged(loaded.remove(1));
    assert_eq!(loaded.remove(0).unwrap().head, Head::default());
    let outcomes = store.journal.append(&[sample_append(&victim, Head::new(2, latest))]).await;
    assert_refused(
        &outcomes,
        Damaged,
        "cannot read its last message on rot.journal.account.victim",
    );
    assert_damaged(store.journal.history(&victim, known).await);
    assert_damaged(store.marks.get("app/victim").await);
    refused(server.url("end"), Damaged, "cannot read its last message").await;
}

#[tokio::test]
async fn a_journal_from_which_the_server_has_dropped_damaged_messages_is_not_used() {
    let mut server = Servers::one("").await;
    let store = open(&server.url("gap")).await;
    for id in ["other", "victim"] {
        add(&store, &account(id)).await;
    }
    let (client, files) = (server.client().await, server.files(0, "gap_journal"));
    while !files.join("2.blk").exists() {
        client.request("gap.journal.filler.a", vec![0; 900_000].into()).await.unwrap();
    }
    add(&store, &account("other")).await;

    // Without its index the server checks its files, and cuts each at the first damage.
    server.kill(0);
    flip_after(&server, "gap_journal", ".victim");
    let _may_be_unwritten = fs::remove_file(files.join("index.db"));
    server.restart(0).await;
    let head = in_time("the node is back", async {
        loop {
            match store.journal.head(&account("victim")).await {
                Err(error) if error.is_transient() => {}
                answer => break answer,
            }
        }
    });
    assert_damaged(head.await);
    assert_damaged(Location::from(server.url("gap")).open().await.map(drop));
}

/// The journal's messages in the kept store, which have every kind of record.
fn samples() -> Vec<Vec<u8>> {
    let kept = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/formats/1/nats.jsonl"));
    let records = kept.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let of_journal =
        |record: &Value| record["subject"].as_str().unwrap_or("").contains(".journal.");
    let data = |record: Value| BASE64_STANDARD.decode(record["data"].as_str().unwrap()).unwrap();
    records.filter(of_journal).map(data).filter(|data| data.len() < 1000).collect()
}

#[tokio::test]
async fn a_message_of_any_bytes_is_read_or_called_damaged() {
    const MESSAGES: u64 = 300;
    let (server, samples) = (Servers::one("").await, samples());
    let (client, mut read, mut named) = (server.client().await, 0, 0);
    for seed in 0..rounds() as u64 {
        let (mut rng, namespace) = (Rng::with_seed(seed), format!("fuzz{seed}"));
        let store = open(&server.url(&namespace)).await;
        let entity = |sequence| EntityKey::new("fuzzed", &format!("{sequence}"));
        for sequence in 1..=MESSAGES {
            let mut data = samples[rng.usize(..samples.len())].clone();
            // The first field names the previous message: none, or one so far back in a batch.
            let link = [&[0xfd][..], &(u64::MAX - rng.u64(..1100)).to_le_bytes()].concat();
            data.splice(..1, if rng.u8(..8) == 0 { link } else { vec![0] });
            let tokens = match rng.u8(..30) {
                0 => ["check", "%ff.a", "a.b.c", "%.%"][rng.usize(..4)].into(),
                _ => format!("fuzzed.{sequence}"),
            };
            let mut headers = async_nats::HeaderMap::new();
            if rng.u8(..10) == 0 {
                let numbers = [0, 1, 2, 3, 1000, u64::MAX];
                let [number, of] = [(); 2].map(|()| numbers[rng.usize(..numbers.len())]);
                headers.insert("Evenfold-Part", format!("{number}/{of}"));
            }
            let (subject, data) =
                (format!("{namespace}.journal.{tokens}"), damaged(&data, &mut rng));
            client.request_with_headers(subject, headers, data.into()).await.unwrap();
        }
        add(&store, &account("last")).await;

        for sequence in 1..=MESSAGES {
            let (before, end) = (Position::new(sequence * 1024 - 1), sequence * 1024 + 1023);
            let page = store.journal.read(before, &[], 1).await.map(|page| page.commits);
            let history = store.journal.history(&entity(sequence), Position::START).await;
            if let Ok(commits) = &history {
                let is_in_order = commits.is_sorted_by_key(|it| (it.position, it.version));
                let is_its_own = commits.last().is_none_or(|last| last.position.get() == end);
                assert!(is_in_order && is_its_own, "seed {seed}, message {sequence}");
            }
            for result in [page, history] {
                match result {
                    Ok(_) => read += 1,
                    Err(error) if error.kind() == Damaged => named += 1,
                    Err(error) => panic!("seed {seed}, message {sequence}: {error}"),
                }
            }
        }
    }
    assert!(read > 30 && named > 30, "only {read} were read and {named} called damaged");
}
