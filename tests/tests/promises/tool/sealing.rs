//! An import seals what an earlier release stored in clear, and the next release reads it as its own.

mod hotel;

use std::path::Path;

use evenfold::personal::Personal;
use evenfold::{Clock, Timestamp};
use evenfold_tests::members::master_key;
use evenfold_tests::wait::until;
use tempfile::TempDir;

use self::hotel::{new, old};
use super::erasing::{enrol, names, open_club, path};
use super::*;

on_lasting_stores!(clear_fields_are_sealed_and_then_opened_and_erased_by_the_next_release);

const MARKER: &str = "MARKER";

fn rules() -> Vec<String> {
    let fields = [
        "guests.*.name=guest-{details.guests.*.id}",
        "guests.*.phone:keep-null=guest-{details.guests.*.id}",
        "guests.*.diet:seal-null=guest-{details.guests.*.id}",
        "home=guest-{details.guests.0.id}",
    ];
    let of = |event| fields.map(|field| format!("{event}/details.{field}"));
    let others = ["stay/Noted/.", "stay/@timer/text={@id}", "stay/@reply/text"].map(String::from);
    [&of("stay/Booked")[..], &of("bill/Billed"), &others].concat()
}

pub fn seal(location: &str, rules: &[impl AsRef<str>], more: &[&str], input: &str) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tool"));
    command.args(["import", location, "--json"]).args(more);
    command.args(rules.iter().flat_map(|rule| ["--seal", rule.as_ref()]));
    command.env("EVENFOLD_MASTER_KEY", "01".repeat(32));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let ran = feed(command.spawn().unwrap(), input.as_bytes());
    assert!(!format!("{ran:?}").contains(MARKER), "{ran:?}");
    ran
}

fn details() -> old::Details {
    let guest = |id, extra: Option<&str>| old::Guest {
        id,
        name: format!("{MARKER} \"é\" {id}"),
        phone: extra.map(|_| format!("{MARKER} phone")),
        diet: extra.map(str::to_owned),
    };
    old::Details {
        guests: vec![guest(1, Some("MARKER diet")), guest(2, None)],
        home: (format!("{MARKER} street"), 0.1, 7),
        rates: [(1, 0.1)].into(),
    }
}

async fn open_old(site: &Site) -> App {
    let hotel = old::hotel().clock(Clock::manual(Timestamp::EPOCH)).timeout(LONG);
    hotel.open(site.location()).await.unwrap()
}

async fn open_new(site: &Site, clock: Clock) -> App {
    let hotel = new::hotel().master_key(master_key(1)).clock(clock).timeout(LONG);
    hotel.open(site.location()).await.unwrap()
}

async fn old_store() -> Site {
    let site = Site::new(Engine::Sled);
    let app = open_old(&site).await;
    let (stay, text) = (app.entity::<old::Stay>("s1"), format!("{MARKER} reminder"));
    stay.send(old::StayEvent::Booked { details: details() }).await.unwrap();
    stay.send(old::StayEvent::Noted(format!("{MARKER} note"))).await.unwrap();
    stay.send(old::Tomorrow(old::Remind { text })).once("first").await.unwrap();
    app.entity::<old::Bill>("b1").send(old::Billed { details: details() }).await.unwrap();
    app.shutdown().await;
    site
}

fn has_marker(path: &Path) -> bool {
    match std::fs::read_dir(path) {
        Ok(mut entries) => entries.any(|entry| has_marker(&entry.unwrap().path())),
        Err(_) => String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(MARKER),
    }
}

async fn opened(app: &App, value: impl serde::Serialize) -> Value {
    json!(app.personal().open(value).await.unwrap())
}

/// Those of the stay, in MessagePack, and those of the bill, in JSON.
async fn both_details(app: &App) -> Value {
    let stay = app.entity::<new::Stay>("s1").read(|it| it.details.clone()).await.unwrap();
    let bill = app.entity::<new::Bill>("b1").read(|it| it.details.clone()).await.unwrap();
    opened(app, [stay.value, bill.value]).await
}

async fn notes(app: &App) -> Value {
    let notes = app.entity::<new::Stay>("s1").read(|stay| stay.notes.clone()).await.unwrap();
    opened(app, notes.value).await
}

async fn clear_fields_are_sealed_and_then_opened_and_erased_by_the_next_release(site: Site) {
    let old = old_store().await;
    assert!(has_marker(old.folder().unwrap()));
    let report = seal(&site.text(), &rules(), &[], &export(&old)).objects();
    let counts = Vec::from_iter(report[1..].iter().map(|rule| &rule["sealed"]));
    assert_eq!(counts, [2, 1, 2, 1, 2, 1, 2, 1, 1, 1, 1]);
    assert!(!site.folder().is_some_and(has_marker));
    for (_, _, commit) in journal(&site).await {
        let mut bytes = Vec::new();
        commit.encode(&mut bytes);
        assert!(!String::from_utf8_lossy(&bytes).contains(MARKER));
    }

    let clock = Clock::manual(Timestamp::EPOCH);
    let app = open_new(&site, clock.clone()).await;
    assert_eq!(both_details(&app).await, json!([details(), details()]));
    let again = new::Tomorrow(new::Remind { text: Personal::default() });
    let reply = app.entity::<new::Stay>("s1").send(again).once("first").await.unwrap().reply;
    assert_eq!(opened(&app, reply).await["text"], "MARKER reminder");
    clock.advance(Duration::from_hours(24));
    until("it fires", async || notes(&app).await == json!(["MARKER note", "MARKER reminder"]))
        .await;

    let personal = app.personal();
    tokio::try_join!(personal.erase("guest-1"), personal.erase("s1")).unwrap();
    let mut left = json!(details());
    left["home"] = Value::Null;
    left["guests"][0] = json!({"id": 1, "name": null, "phone": null, "diet": null});
    assert_eq!(both_details(&app).await, json!([left, left]));
    assert_eq!(notes(&app).await, json!([null, null]));
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rule_that_cannot_be_followed_is_refused_before_a_store_is_made() {
    let (input, folder) = (export(&old_store().await), TempDir::new().unwrap());
    let location = path(&folder, "new");
    let refusals: [(&[&str], &str); 9] = [
        (&["stay/Booked"], "AGGREGATE/EVENT/PATH"),
        (&["stay/Noted/.=guest"], "must have `{@id}`"),
        (&["stay/Noted/.={guests.*.id}"], "a `*` that its field lacks"),
        (&["stay/Noted/.", "stay/Booked/details.hom"], "details.hom matches no value"),
        (&["stay/Booked/details.guests.*.phone"], "the field is null; add `:keep-null`"),
        (&["bill/Billed/details.home={details.rates}"], "neither text nor a whole number"),
        (&["stay/Booked/details", "stay/Booked/details.home"], "overlaps"),
        (&["bill/Billed/details.guests.*={details.guests.*.name}"], "is itself to be sealed"),
        (&["stay/Noted/.={@id}{nope}"], "`nope` is missing"),
    ];
    for (rules, saying) in refusals {
        seal(&location, rules, &[], &input).fails(2, saying);
    }
    let with_value = |value: Value| {
        let mut export = scripted(&["ada"]);
        export[2]["commit"]["events"][0]["value"] = value;
        seal(&location, &["account/Deposited/text"], &[], &lines(&export))
    };
    with_value(json!({"codec": "Bincode", "base64": "AQ=="})).fails(2, "it is in bincode");
    with_value(json!({"codec": "MessagePack", "base64": "gaR0ZXh0"})).fails(2, "does not decode");
    let long = json!({"codec": "Json", "json": {"text": "x".repeat(600 * 1024)}});
    with_value(long).fails(2, "once account");

    let key = path(&folder, "key");
    std::fs::write(&key, MARKER).unwrap();
    seal(&location, &rules(), &["--master-key-file", &key], &input).fails(2, "64 hexadecimal");
    seal(&location, &rules(), &["--master-key-file", MARKER], &input).fails(2, "cannot read");
    assert!(!Path::new(&location).exists());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sealing_import_that_was_cut_short_is_finished_only_by_the_same_rules() {
    let (old, site) = (old_store().await, Site::new(Engine::Sled));
    seal(&site.text(), &rules(), &[], &export(&old)).printed();
    let store = site.store().await;
    assert!(store.marks.swap("import", None, Some(b"cut short")).await.is_ok());
    store.close().await;
    // Text that only looks sealed is sealed like any other.
    let (app, note) = (open_old(&old).await, format!("sealed1:{}.", "A".repeat(80)));
    app.entity::<old::Stay>("s1").send(old::StayEvent::Noted(note.clone())).await.unwrap();
    app.shutdown().await;

    let input = export(&old);
    let other_subjects = Vec::from_iter(rules().iter().map(|it| it.replace("guest-", "user-")));
    seal(&site.text(), &other_subjects, &[], &input).fails(5, "commit 1 is not this export's");
    seal(&site.text(), &rules(), &[], &input).printed();
    let app = open_new(&site, Clock::manual(Timestamp::EPOCH)).await;
    assert_eq!(both_details(&app).await, json!([details(), details()]));
    assert_eq!(notes(&app).await, json!(["MARKER note", note]));
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_store_with_personal_values_keeps_its_keys_and_its_erasures() {
    let (old, site, folder) = (old_store().await, Site::new(Engine::Sled), TempDir::new().unwrap());
    let (early, keys) = (path(&folder, "early"), path(&folder, "keys"));
    let app = open_club(&old.text()).await;
    app.backup_keys(&early).await.unwrap();
    enrol(&app, &["ada", "guest-2"]).await;
    app.personal().erase("guest-1").await.unwrap();
    app.personal().erase("s1").await.unwrap();
    let stale = path(&folder, "stale");
    app.backup_keys(&stale).await.unwrap();
    app.personal().readmit("s1").await.unwrap();
    enrol(&app, &["s1"]).await;
    app.backup_keys(&keys).await.unwrap();
    app.shutdown().await;

    let (input, rules) = (export(&old), [rules(), vec!["member/Named/name".to_owned()]].concat());
    seal(&site.text(), &rules, &[], &input).fails(2, "--seal needs its keys");
    seal(&site.text(), &rules, &["--keys", &early], &input).fails(2, "older than the export");
    seal(&Site::new(Engine::Sled).text(), &rules, &["--keys", &stale], &input)
        .fails(2, "older than the export");
    let report = seal(&site.text(), &rules, &["--keys", &keys], &input).objects();
    assert_eq!(report.last().unwrap()["already_sealed"], 3);

    let app = open_new(&site, Clock::manual(Timestamp::EPOCH)).await;
    let guests = both_details(&app).await[1]["guests"].take();
    assert_eq!([&guests[0]["name"], &guests[1]], [&Value::Null, &json!(details().guests[1])]);
    assert_eq!(notes(&app).await, json!([null]));
    app.shutdown().await;
    let app = open_club(&site.text()).await;
    assert_eq!(names(&app, &["ada", "guest-2"]).await, ["ADA", "GUEST-2"]);
    app.shutdown().await;
}
