//! A `Uuid` is stored as 16 bytes, and shown as text.

use std::collections::BTreeMap;

use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, emit};
use evenfold_tests::members::master_key;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::*;

const ADA: &str = "0198c0de-0000-7000-8000-00000000002a";

#[derive(Clone, Serialize, Deserialize, Event)]
enum Visit {
    Came { guest: Uuid, name: String, share: f32, seats: BTreeMap<i8, Vec<Uuid>> },
    Paid { by: BTreeMap<Uuid, u8>, signature: std::ffi::CString },
    Listed(BTreeMap<String, Vec<Uuid>>),
    Rated(Uuid, f64),
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "table", event = Visit)]
struct Table;

impl Evolve for Table {
    fn evolve(&mut self, _: &Visit) {}
}

impl Decide<Visit> for Table {
    type Reply = ();

    fn decide(&self, visit: &Visit, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(visit.clone()))
    }
}

fn came(guest: Uuid) -> Visit {
    let seats = [(-1, vec![guest]), (2, vec![])].into();
    Visit::Came { guest, name: guest.to_string(), share: 0.1, seats }
}

async fn stored(visits: impl IntoIterator<Item = Visit>) -> Site {
    let site = Site::new(Engine::Sled);
    let app =
        App::builder().aggregate::<Table>().timeout(LONG).open(site.location()).await.unwrap();
    for visit in visits {
        app.entity::<Table>("t1").send(visit).await.unwrap();
    }
    app.shutdown().await;
    site
}

fn value(line: &mut Value) -> &mut Value {
    &mut line["commit"]["events"][0]["value"]
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_event_with_a_uuid_is_readable_and_imports_to_the_same_bytes() {
    let ada: Uuid = ADA.parse().unwrap();
    let from = stored([
        came(ada),
        Visit::Paid { by: [(ada, 5)].into(), signature: c"ok".into() },
        Visit::Listed([("a/~b".to_owned(), vec![ada])].into()),
        Visit::Listed([("long".repeat(10_000), vec![ada; 1000])].into()),
        Visit::Rated(ada, f64::INFINITY),
    ])
    .await;
    let mut exported = objects(&export(&from));
    assert_eq!(exported[0], json!({"evenfold": {"format": 2}}));
    let fields = json!({"guest": ADA, "name": ADA, "share": 0.1, "seats": {"-1": [ADA], "2": []}});
    let types =
        json!({"/guest": "uuid", "/share": "f32", "/seats": "integer_keys", "/seats/-1/0": "uuid"});
    let first = value(&mut exported[1]);
    assert_eq!((&first["json"], &first["types"]), (&fields, &types));
    assert_eq!(value(&mut exported[2])["json"], json!({"by": {ADA: 5}, "signature": "0x6f6b"}));
    assert_eq!(value(&mut exported[3])["types"], json!({"/a~1~0b/0": "uuid"}));
    assert!(exported[4..6].iter_mut().all(|line| value(line)["base64"].is_string()));
    let history = tool(&["history", &from.text(), "table", "t1", "--json"]).objects();
    assert_eq!(history[0]["events"][0]["json"], fields);

    // Going through `Value` has sorted the keys.
    let to = Site::new(Engine::Sled);
    import(&to.text(), lines(&exported)).printed();
    assert_eq!(journal(&to).await, journal(&from).await);
}

#[test]
fn types_that_do_not_fit_their_value_are_refused() {
    let typed =
        |json: Value| json!({"codec": "MessagePack", "json": json, "types": {"/id": "uuid"}});
    for (edited, saying) in [
        (typed(json!({"id": "0198"})), r#"do not fit what its `json` has at "/id""#),
        (typed(json!({"renamed": ADA})), r#"do not fit what its `json` has at "/id""#),
        (json!({"codec": "Json", "json": ADA, "types": {"": "uuid"}}), "can have `types`"),
    ] {
        let mut export = scripted(&["ada"]);
        *value(&mut export[2]) = edited;
        import(&Site::new(Engine::Sled).text(), lines(&export)).fails(3, saying);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_uuid_names_the_subject_of_a_sealed_field_and_an_access_request_shows_it() {
    let seal = async |guest: Uuid, to: &Site| {
        let input = export(&stored([came(guest)]).await);
        sealing::seal(&to.text(), &["table/Came/name={guest}"], &[], &input)
    };
    let to = Site::new(Engine::Sled);
    seal(Uuid::from_u128(7), &to).await.fails(2, "nor a UUID");
    seal(ADA.parse().unwrap(), &to).await.printed();

    let app = App::builder().aggregate::<Table>().master_key(master_key(1));
    let app = app.timeout(LONG).open(to.location()).await.unwrap();
    let held = app.personal().held_about(ADA).await.unwrap();
    assert_eq!((&held[0].fields["guest"], &held[0].fields["name"]), (&json!(ADA), &json!(ADA)));
    app.shutdown().await;
}
