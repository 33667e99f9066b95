//! The console shows a key of any type as text, and finds its row by that text.

use std::cmp::Reverse;

use evenfold::{Key, Project, Projection, Route, Row, Timestamp};
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Key)]
enum Side {
    Left,
}

#[derive(Clone, Key)]
struct Seat {
    guest: uuid::Uuid,
    price: Reverse<rust_decimal::Decimal>,
    numbers: (f32, u64, bool),
    day: (chrono::NaiveDate, chrono::NaiveTime, jiff::civil::DateTime),
    booked: (jiff::Timestamp, Timestamp),
    notes: (Option<String>, Option<String>),
    side: Side,
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "seats", from = Account, key = Seat)]
struct Seats {
    taken: bool,
}

impl Route<Account> for Seats {
    fn keys(_: &Fact<Account>) -> Vec<Seat> {
        let (day, time) = ("1969-12-31".parse().unwrap(), "09:30:00.5".parse().unwrap());
        vec![Seat {
            guest: uuid::Uuid::from_u128(42),
            price: Reverse("-0.50".parse().unwrap()),
            numbers: (0.1, u64::MAX, true),
            day: (day, time, "2026-01-31T09:00:00".parse().unwrap()),
            booked: ("2026-01-31T10:00:00+01:00".parse().unwrap(), Timestamp::EPOCH),
            notes: (None, Some("null".to_owned())),
            side: Side::Left,
        }]
    }
}

impl Project<Account> for Seats {
    fn project(row: &mut Row<Self>, _: &Fact<Account>) {
        row.taken = true;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_key_of_the_usual_types_is_shown_as_it_can_be_typed() {
    let ops = Operated::open(bank().projection::<Seats>()).await;
    ops.deposit_to(["ada"]).await;
    let listed = ops.get("rows?view=seats")["items"][0].take();
    let key = listed["key"].as_str().unwrap();
    let expected = json!([
        "00000000-0000-0000-0000-00000000002a",
        "-0.5",
        [0.1, "18446744073709551615", true],
        ["1969-12-31", "09:30:00.5", "2026-01-31T09:00:00"],
        ["2026-01-31T09:00:00Z", "1970-01-01T00:00:00.000000Z"],
        [null, ["null"]],
        "Left",
    ]);
    assert_eq!(key, expected.to_string());

    let find = |key: &str| {
        let escaped: String = key.bytes().map(|byte| format!("%{byte:02x}")).collect();
        ops.client.get(&format!("/ops/api/rows?view=seats&key={escaped}"))
    };
    assert_eq!(find(key).ok()["items"][0]["value"]["json"], r#"{"taken":true}"#);
    find(&key.replace("Left", "Up")).is(400, "malformed", "is not one of Left");
    find(&key.replace("12-31", "02-30")).is(400, "malformed", "is not a date");
}
