//! Whatever a projection declares about its keys, indexes and sources rebuilds it when it changes.

use std::cmp::Reverse;

use evenfold::store::Store;
use evenfold::{
    Aggregate, Builder, Event, Evolve, Fact, Finding, Id, Index, Key, Project, Projection, Route,
    Row, Upcaster,
};
use serde::{Deserialize, Serialize};

use super::{app, assert_says};

#[derive(Clone, Serialize, Deserialize, Event)]
enum Sale {
    #[event(tag = "money")]
    Paid(u64),
    Sent,
}

#[derive(Clone, Serialize, Deserialize, Event)]
#[event(upcasters = cents)]
enum SaleInCents {
    #[event(tag = "money", revision = 2)]
    Paid(u64),
    Sent,
    Lost,
}

fn cents() -> Vec<Upcaster> {
    vec![Upcaster::new("Paid", 1, |euros: u64| Some(100 * euros))]
}

macro_rules! aggregates {
    ($($type:ident($name:literal, $event:ty, $revision:literal);)+) => {$(
        #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
        #[aggregate(name = $name, event = $event)]
        #[snapshot(revision = $revision)]
        struct $type;

        impl Evolve for $type {
            fn evolve(&mut self, _: &$event) {}
        }
    )+};
}

aggregates! {
    Till("till", Sale, 1);
    RevisedTill("till", Sale, 2);
    TillInCents("till", SaleInCents, 1);
    Stall("stall", Sale, 1);
}

#[derive(Clone, Id)]
struct Name(String);

#[derive(Clone, Key)]
struct TownFirst {
    town: String,
    street: String,
}

#[derive(Clone, Key)]
struct StreetFirst {
    street: String,
    town: String,
}

/// A program with one view, whose rows are all that the versions have in common.
macro_rules! view {
    ($source:ident $(, by $key:ty)? $(, index $value:ty)? $(; $($option:tt)+)?) => {{
        #[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
        #[projection(name = "sales", from = $source $(, key = $key)? $(, $($option)+)?)]
        struct Sales(u64);

        impl Project<$source> for Sales {
            fn project(_: &mut Row<Self>, _: &Fact<$source>) {}
        }
        $(impl Route<$source> for Sales {
            fn keys(_: &Fact<$source>) -> Vec<$key> {
                Vec::new()
            }
        })?
        $(impl Sales {
            const SIZE: Index<Self, $value> = Index::new("size", |_| Vec::new());
        })?
        app().projection::<Sales>()
    }};
}

/// Checks and opens `after` where `before` has run, and sees that the two agree on a rebuild.
async fn expect(before: Builder, after: Builder, change: Option<&str>) {
    let store = Store::memory();
    let newest = async || store.rows.tables().await.unwrap().pop().unwrap().id;
    before.open(&store).await.unwrap().shutdown().await;
    let (old, report) = (newest().await, after.check(&store).await.unwrap());
    after.open(&store).await.unwrap().shutdown().await;
    assert_eq!(newest().await != old, change.is_some(), "{change:?}");
    match change {
        Some(change) => {
            assert!(matches!(report.findings[..], [Finding::ViewRebuilt { .. }]), "{report}");
            assert_says(&report, change);
        }
        None => assert_eq!(report.findings, []),
    }
}

#[tokio::test]
async fn a_changed_key_or_route_rebuilds() {
    let by_text = || view!(Till, by String);
    expect(by_text(), view!(Till, by Name), None).await;
    expect(view!(Till), by_text(), Some("+ source: till, routed")).await;
    expect(view!(Till, by u32), view!(Till, by i32), Some("- key: u32\n    + key: i32")).await;
    let swapped = Some("+ key: (street text, town text)");
    expect(view!(Till, by TownFirst), view!(Till, by StreetFirst), swapped).await;
}

#[tokio::test]
async fn an_added_removed_or_retyped_index_rebuilds() {
    let (plain, rising) = (|| view!(Till), || view!(Till, index u64; index = SIZE));
    expect(plain(), rising(), Some("+ index size: u64")).await;
    expect(rising(), plain(), Some("- index size: u64")).await;
    let falling = view!(Till, index Reverse<u64>; index = SIZE);
    expect(rising(), falling, Some("+ index size: reversed u64")).await;
}

#[tokio::test]
async fn a_changed_selection_rebuilds_and_a_changed_setting_does_not() {
    let plain = || view!(Till);
    expect(plain(), view!(Stall), Some("- source: till, by id\n    + source: stall")).await;
    expect(plain(), view!(Till; event = "Sent"), Some("+ event of till: Sent")).await;
    expect(plain(), view!(Till; tag = "money"), Some("+ tag: money")).await;
    expect(plain(), view!(Till; shards = 2, codec = json, park), None).await;
}

#[tokio::test]
async fn only_a_view_with_states_follows_the_snapshot_revision() {
    expect(view!(Till), view!(RevisedTill), None).await;
    let raised = Some("+ snapshot revision of till: 2");
    expect(view!(Till; states), view!(RevisedTill; states), raised).await;
}

#[tokio::test]
async fn a_new_upcaster_rebuilds_the_views_that_read_its_event() {
    let added = Some("+ upcaster of till: Paid, revision 1");
    expect(view!(Till), view!(TillInCents), added).await;
    expect(view!(Till; event = "Sent"), view!(TillInCents; event = "Sent"), None).await;
}
