//! What would not read back equal is refused, and the error names the field.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use evenfold::store::Store;
use evenfold::testing::{Given, Projected};
use evenfold::{
    Aggregate, App, Builder, Context, Decide, Decision, Event, Evolve, Fact, Project, Projection,
    Row, emit,
};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
enum Noted {
    Patched {
        changes: Vec<Change>,
    },
    Visited {
        from: IpAddr,
        #[serde(skip)]
        note: u8,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Change {
    nickname: Option<Option<String>>,
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "user", event = Noted)]
struct User;

impl Evolve for User {
    fn evolve(&mut self, _: &Noted) {}
}

impl Decide<Noted> for User {
    type Reply = ();

    fn decide(&self, event: &Noted, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(event.clone()))
    }
}

fn users() -> Builder {
    App::builder().aggregate::<User>().timeout(Duration::from_secs(100))
}

fn visited(note: u8) -> Noted {
    Noted::Visited { from: [10, 0, 0, 1].into(), note }
}

#[tokio::test]
async fn an_event_with_some_none_is_refused() {
    let app = users().open(Store::memory()).await.unwrap();
    let changes = [None, Some(None)].map(|nickname| Change { nickname }).to_vec();
    let error = app.entity::<User>("u").send(Noted::Patched { changes }).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "the event Patched cannot be stored: \
         its field `changes.1.nickname` is Some(None), and would be read back as None"
    );
}

#[tokio::test]
async fn a_receipt_has_its_events_as_replay_will_give_them() {
    let app = users().open(Store::memory()).await.unwrap();
    assert_eq!(app.entity::<User>("u").send(visited(7)).await.unwrap().events, [visited(0)]);
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Origin {
    Web { address: IpAddr },
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
struct Visit {
    count: u32,
    origin: Option<Origin>,
}

macro_rules! rows {
    ($($row:ident($codec:ident) { $($(#[$with:meta])* $field:ident: $type:ty = $value:expr),+ })+) => {$(
        #[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
        #[projection(name = "visits", from = User, event = "Visited", codec = $codec)]
        struct $row { $($(#[$with])* $field: $type),+ }

        impl Project<User> for $row {
            fn project(row: &mut Row<Self>, _: &Fact<User>) {
                **row = Self { $($field: $value),+ };
            }
        }
    )+};
}

fn visit() -> Visit {
    Visit { count: 1, origin: Some(Origin::Web { address: [10, 0, 0, 1].into() }) }
}

rows! {
    Tagged(message_pack) { name: u8 = 1, visits: Vec<Visit> = vec![Visit::default(), visit()] }
    Endless(json) { visit: Visit = visit(), ratios: (f64, f64) = (0.5, f64::INFINITY), last: u8 = 1 }
    Paired(json) { name: u8 = 1, grid: BTreeMap<(u8, u8), u8> = [((1, 2), 3)].into() }
    Priced(bincode) { name: String = "tea".into(), count: u64 = 300, price: Decimal = Decimal::ONE }
    Skipping(message_pack) { name: u8 = 1, #[serde(skip)] seen: u8 = 1 }
    Unknown(message_pack) { ratio: f64 = f64::NAN }
}

#[tokio::test]
async fn a_row_that_would_not_decode_halts_its_view_before_it_is_stored() {
    let store = Store::memory();
    let app = users().projection::<Tagged>().open(&store).await.unwrap();
    app.entity::<User>("u").send(visited(0)).await.unwrap();
    let error = app.view::<Tagged>().caught_up().await.unwrap_err().to_string();
    assert!(error.contains("its field `visits.1.origin` would not decode again"), "{error}");
    let rows = app.view::<Tagged>().scan().confirmed().await.unwrap().value;
    assert_eq!(rows.items.len(), 0);
}

macro_rules! refused {
    ($($test:ident: $row:ident, $message:literal;)+) => {$(
        #[test]
        #[should_panic(expected = $message)]
        fn $test() {
            $row::from_events(User::given([visited(0)]));
        }
    )+};
}

refused! {
    json_has_no_infinity: Endless, "its field `ratios.1` would not decode again";
    json_has_only_text_for_keys: Paired, "its field `grid` does not encode";
    bincode_cannot_read_a_decimal: Priced, "its field `price` would not decode again";
    a_row_must_not_hold_what_serde_skips: Skipping, "look at its field `seen`";
}

#[test]
fn a_row_with_a_nan_is_stored_although_it_is_not_equal_to_itself() {
    assert!(Unknown::from_events(User::given([visited(0)])).all()[0].1.ratio.is_nan());
}
