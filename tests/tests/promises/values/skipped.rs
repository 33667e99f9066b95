//! A state that serde stores only in part gives the same decisions as by replay.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use evenfold::store::Store;
use evenfold::testing::Given;
use evenfold::{
    Aggregate, App, Context, Decide, Decision, EntityKey, Event, Evolve, NoTimer, SendError, emit,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
struct Paid(u32);

#[derive(Debug, PartialEq)]
struct Duplicate;

trait Payments: Decide<Paid, Id = String, Timer = NoTimer, Rejection = Duplicate, Reply = ()> {}

/// Declares aggregates that keep the set of payments where `$set` finds it.
macro_rules! payments {
    ($($(#[$attribute:meta])* struct $name:ident $fields:tt, |$it:ident| $set:expr;)+) => {$(
        #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
        #[aggregate(name = "payments", event = Paid, rejection = Duplicate)]
        $(#[$attribute])*
        struct $name $fields

        impl Evolve for $name {
            fn evolve(&mut self, Paid(payment): &Paid) {
                let $it = self;
                $set.insert(*payment);
            }
        }

        impl Decide<Paid> for $name {
            type Reply = ();

            fn decide(&self, paid: &Paid, _: &Context<Self>) -> Decision<Self> {
                let $it = &mut self.clone();
                if $set.contains(&paid.0) { Err(Duplicate) } else { Ok(emit(paid.clone())) }
            }
        }

        impl Payments for $name {}
    )+};
}

payments! {
    #[snapshot(every = 1)]
    struct Skipping { total: u64, #[serde(skip)] seen: HashSet<u32> }, |it| it.seen;

    #[snapshot(every = 1, allow_skipped)]
    struct Allowing { total: u64, #[serde(skip)] seen: HashSet<u32> }, |it| it.seen;

    #[snapshot(every = 1)]
    struct Marked { seen: HashSet<u32>, #[serde(skip)] _marker: () }, |it| it.seen;

    #[snapshot(every = 1)]
    struct Nested { years: BTreeMap<u16, Box<Year>> }, |it| it.years.entry(1).or_default().seen;

    #[snapshot(every = 1, allow_skipped)]
    struct NestedAllowing { years: BTreeMap<u16, Box<Year>> }, |it| it.years.entry(1).or_default().seen;

    #[snapshot(every = 1)]
    struct Whole { seen: HashSet<u32>, parts: Vec<Parts> }, |it| it.seen;

    #[derive(PartialEq)]
    #[snapshot(every = 1)]
    struct Converting { #[serde(serialize_with = "as_empty")] seen: HashSet<u32> }, |it| it.seen;
}

#[derive(Default, Clone, Serialize, Deserialize)]
struct Year {
    total: u64,
    #[serde(skip)]
    seen: HashSet<u32>,
}

/// Types with padding, conversions and visitors of their own, of which none skips anything.
#[derive(Clone, Serialize, Deserialize)]
struct Parts {
    flag: bool,
    wide: u128,
    pair: Pair,
    time: (Duration, std::time::SystemTime, std::ops::Range<u8>, Option<Box<Parts>>),
    ids: (uuid::Uuid, std::net::SocketAddr),
    #[serde(with = "chrono::serde::ts_seconds")]
    at: chrono::DateTime<chrono::Utc>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Pair(u8, u64, u8);

#[tokio::test]
async fn a_skipped_field_is_found_inside_other_types_and_the_check_says_where() {
    assert_eq!(restarted::<Nested>().await, (true, false));
    assert_eq!(restarted::<Whole>().await, (true, true));

    let store = Store::memory();
    assert!(pays::<NestedAllowing>(&store).await);
    assert!(!pays::<Nested>(&store).await);
    let report = App::builder().aggregate::<Nested>().check(&store).await.unwrap().to_string();
    assert!(report.contains("years{}.*"), "{report}");
}

fn as_empty<S: serde::Serializer>(_: &HashSet<u32>, to: S) -> Result<S::Ok, S::Error> {
    [0_u32; 0].serialize(to)
}

#[tokio::test]
async fn a_state_that_has_equality_is_not_snapshotted_if_it_would_come_back_unequal() {
    assert_eq!(restarted::<Converting>().await, (true, false));
}

#[test]
#[should_panic(expected = "look at its field `seen`")]
fn the_test_kit_names_the_field_that_keeps_a_state_from_being_snapshotted() {
    Converting::given([Paid(1)]).when(Paid(2));
}

/// Opens the store, pays once more with the same payment, and says whether that was accepted.
async fn pays<A: Payments>(store: &Store) -> bool {
    let builder = App::builder().aggregate::<A>().timeout(Duration::from_secs(100));
    let app = builder.open(store).await.unwrap();
    let sent = app.entity::<A>("p").send(Paid(1)).await;
    app.shutdown().await;
    assert!(matches!(sent, Ok(_) | Err(SendError::Rejected(Duplicate))), "{sent:?}");
    sent.is_ok()
}

/// Whether it refuses a duplicate after a restart, and whether it has a snapshot.
async fn restarted<A: Payments>() -> (bool, bool) {
    let store = Store::memory();
    assert!(pays::<A>(&store).await);
    let snapshot = store.snapshots.load(&EntityKey::new("payments", "p")).await.unwrap();
    (!pays::<A>(&store).await, snapshot.is_some())
}

#[tokio::test]
async fn a_state_with_a_skipped_field_is_replayed_unless_it_allows_the_loss() {
    assert_eq!(restarted::<Skipping>().await, (true, false));
    assert_eq!(restarted::<Allowing>().await, (false, true));
    assert_eq!(restarted::<Marked>().await, (true, true));
}

#[tokio::test]
async fn a_snapshot_that_has_already_lost_a_field_is_passed_over() {
    let store = Store::memory();
    assert!(pays::<Allowing>(&store).await);
    assert!(!pays::<Skipping>(&store).await);
}

#[test]
fn the_test_kit_decides_as_the_app_does() {
    Skipping::given([Paid(1)]).when(Paid(1)).rejects(Duplicate);
    Nested::given([Paid(1)]).when(Paid(1)).rejects(Duplicate);
    Allowing::given([Paid(1)]).when(Paid(1)).then([Paid(1)]);
}
