//! The lines that describe a type. Caches are stamped with them, so they must never change.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use chrono::NaiveDate;
use evenfold::store::Store;
use evenfold::testing::Baseline;
use evenfold::{Fact, Project, Projection, Row};
use evenfold_tests::bank::Account;
use rust_decimal::Decimal;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::app;

macro_rules! stored {
    ($($item:item)+) => {$(
        #[derive(Clone, PartialEq, Serialize, Deserialize)]
        $item
    )+};
}

stored! {
    struct Point { x: f64 }
    struct Wrapper<T> { inner: T }
    struct Metres(u32);
    enum Tree { Fork(Box<Tree>, Box<Tree>), Leaf { weight: u8 }, Bare }
    #[serde(transparent)]
    struct Forest(Vec<Forest>);
    #[serde(untagged)]
    enum Untagged { Number(u8), Text(String) }
    #[serde(tag = "is")]
    enum Internal { One { at: u8 } }
    struct Flat { #[serde(flatten)] point: Point }
}

/// A hand-written impl that takes no value which a tracer would think of.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Sku(String);

impl<'de> Deserialize<'de> for Sku {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        assert!(text.starts_with("SKU"), "a careless impl panics");
        Ok(Self(text))
    }
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "everything", from = Account)]
struct Everything {
    sku: Option<Sku>,
    by_id: HashMap<Uuid, Point>,
    by_day: BTreeMap<(NaiveDate, jiff::Timestamp), Metres>,
    by_sku: BTreeMap<Sku, u8>,
    again: Vec<Point>,
    wrapped: Option<(Wrapper<u8>, Wrapper<Wrapper<char>>)>,
    after_a_tree: Option<(Tree, bool)>,
    forest: Option<Forest>,
    address: Option<IpAddr>,
    opaque: Option<(Decimal, Untagged, Internal)>,
    flat: Option<Flat>,
    #[serde(rename = "last")]
    renamed: i128,
}

impl Project<Account> for Everything {
    fn project(_: &mut Row<Self>, _: &Fact<Account>) {}
}

#[test]
fn a_type_is_followed_as_far_as_serde_shows_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("baseline.json");
    let program = app().aggregate::<Account>().projection::<Everything>();
    assert!(Baseline::new(program, &path).update().unwrap().is_ok());
    let file: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();

    let lines = file["parts"]["view everything"]["shape"].as_array().unwrap().iter();
    let lines = lines.map(|line| line.as_str().unwrap());
    let (address, rest): (Vec<_>, Vec<_>) = lines.partition(|line| line.contains("address"));
    assert_eq!((address.len(), address[19]), (20, "row.address?::V6.15: u8"));
    let expected = [
        "revision: 1",
        "source: account, by id",
        "key: text",
        "row.sku?: text",
        "row.by_id{key}: bytes",
        "row.by_id{}.x: f64",
        "row.by_day{key}.0: text",
        "row.by_day{key}.1: text",
        "row.by_day{}: u32",
        "row.by_sku{key}: text",
        "row.by_sku{}: anything",
        "row.again[]: like row.by_id{}",
        "row.wrapped?.0.inner: u8",
        "row.wrapped?.1.inner.inner: char",
        "row.after_a_tree?.0::Fork.0: like row.after_a_tree?.0",
        "row.after_a_tree?.0::Fork.1: like row.after_a_tree?.0",
        "row.after_a_tree?.0::Leaf.weight: u8",
        "row.after_a_tree?.0::Bare: unit",
        "row.after_a_tree?.1: bool",
        "row.forest?[]: like row.forest?",
        "row.opaque?.0: anything",
        "row.opaque?.1: anything",
        "row.opaque?.2: anything",
        "row.flat?{key}: anything",
        "row.flat?{}: anything",
        "row.last: i128",
    ];
    assert_eq!(rest, expected);
    let state = json!(["snapshot revision of account: 1", "account.balance: u64"]);
    assert_eq!(file["parts"]["state account"]["shape"], state);
}

#[tokio::test]
async fn a_program_with_all_of_those_opens_and_keeps_its_rows() {
    let store = Store::memory();
    for _ in 0..2 {
        app().projection::<Everything>().open(&store).await.unwrap().shutdown().await;
        assert_eq!(store.rows.tables().await.unwrap()[0].spec.generation, 1);
        assert_eq!(store.rows.tables().await.unwrap().len(), 1);
    }
}
