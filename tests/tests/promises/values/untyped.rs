//! An upcaster can work on a `serde_json::Value`, whatever the types of the event's fields.

use std::collections::BTreeMap;
use std::net::IpAddr;

use evenfold::testing::Given;
use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, Timestamp, Upcaster, reply};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

const ID: Uuid = Uuid::from_u128(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef);
const ADDED: Uuid = Uuid::from_u128(7);

/// Fields that are not the same in JSON as in MessagePack.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Awkward {
    id: Option<Uuid>,
    address: IpAddr,
    at: Timestamp,
    times: (chrono::DateTime<chrono::Utc>, jiff::Timestamp),
    price: Decimal,
    by_number: BTreeMap<i32, char>,
    by_id: BTreeMap<Uuid, ()>,
    wide: u128,
    ratio: f64,
    owner: Owner,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Owner {
    User { id: Uuid },
    Host { address: IpAddr },
}

fn awkward(ratio: f64, owner: Owner) -> Awkward {
    Awkward {
        id: Some(ID),
        address: "10.0.0.1".parse().unwrap(),
        at: Timestamp::from_micros(1_700_000_000_000_001),
        times: ("2026-01-31T09:00:00Z".parse().unwrap(), "2026-02-01T00:00:00Z".parse().unwrap()),
        price: Decimal::new(1250, 2),
        by_number: [(-1, 'a'), (2, 'b')].into(),
        by_id: [(ID, ())].into(),
        wide: 9,
        ratio,
        owner,
    }
}

#[derive(Clone, Serialize, Deserialize, Event)]
enum Packed {
    Seen { old: Awkward },
}

#[derive(Clone, Serialize, Deserialize, Event)]
#[event(codec = json)]
enum InJson {
    Seen { old: Awkward },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
#[event(upcasters = upcasters, revision = 3)]
struct Seen {
    renamed: Awkward,
    added: Uuid,
}

fn upcasters() -> Vec<Upcaster> {
    vec![
        Upcaster::new("Seen", 1, |old: Value| Some(json!({ "renamed": old["old"] }))),
        Upcaster::new("Seen", 2, |mut old: serde_json::Map<String, Value>| {
            old.insert("added".into(), json!(ADDED));
            Some(old)
        }),
    ]
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "log", event = Seen)]
#[snapshot(never)]
struct Log(Option<Seen>);

impl Evolve for Log {
    fn evolve(&mut self, event: &Seen) {
        self.0 = Some(event.clone());
    }
}

impl Decide<()> for Log {
    type Reply = Option<Seen>;

    fn decide(&self, _: &(), _: &Context<Self>) -> Decision<Self, Option<Seen>> {
        Ok(reply(self.0.clone()))
    }
}

#[track_caller]
fn assert_upcast(stored: impl Event, renamed: Awkward) {
    Log::given([]).and_stored(stored).when(()).replies(Some(Seen { renamed, added: ADDED }));
}

#[test]
fn compact_forms_in_message_pack_pass_through_a_value() {
    for ratio in [0.5, f64::NEG_INFINITY] {
        let old = awkward(ratio, Owner::User { id: ID });
        assert_upcast(Packed::Seen { old: old.clone() }, old);
    }
}

#[test]
fn forms_for_people_in_json_pass_through_a_value() {
    let old = awkward(0.5, Owner::Host { address: "::1".parse().unwrap() });
    assert_upcast(InJson::Seen { old: old.clone() }, old);
}

#[test]
#[should_panic(expected = "missing field `id`")]
fn what_an_upcaster_leaves_out_is_still_an_error() {
    #[derive(Clone, Serialize, Deserialize, Event)]
    enum Lacking {
        Seen { old: BTreeMap<String, BTreeMap<String, String>> },
    }
    let owner = [("type".to_owned(), "User".to_owned())].into();
    let _ = Log::given([]).and_stored(Lacking::Seen { old: [("owner".to_owned(), owner)].into() });
}
