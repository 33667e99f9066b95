//! Releases of one aggregate with its mirror. They differ in a type that is nested in the state.

use std::collections::BTreeMap;

use evenfold::store::Location;
use evenfold::{
    Aggregate, App, Builder, Context, Decide, Decision, Event, Evolve, NoTimer, Projection, emit,
};
use evenfold_tests::wait::in_time;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

#[derive(Clone, Serialize, Deserialize, Event)]
pub struct Put(pub u32);

pub trait Release:
    Decide<Put, Id = String, Timer = NoTimer, Reply = (), Event = Put> + Projection<Key = String>
{
}

macro_rules! releases {
    ($($shelf:ident($line:ty, revision = $revision:literal) = $make:expr;)+) => {$(
        #[derive(Default, Clone, PartialEq, Serialize, Deserialize, Aggregate, Projection)]
        #[aggregate(name = "shelf", event = Put)]
        #[snapshot(every = 1, revision = $revision)]
        #[projection(name = "shelves", mirror)]
        pub struct $shelf {
            lines: BTreeMap<Uuid, $line>,
        }

        impl Evolve for $shelf {
            fn evolve(&mut self, Put(count): &Put) {
                self.lines.insert(Uuid::nil(), ($make)(*count));
            }
        }

        impl Decide<Put> for $shelf {
            type Reply = ();

            fn decide(&self, put: &Put, _: &Context<Self>) -> Decision<Self> {
                Ok(emit(put.clone()))
            }
        }

        impl Release for $shelf {}
    )+};
}

releases! {
    First(Line, revision = 1) = |count| Line { count };
    // It has the first one's shape, and another `evolve` shows whether its caches were kept.
    Doubled(Row, revision = 1) = |count| Row { count: 2 * count };
    Revised(Line, revision = 2) = |count| Line { count: 100 * count };
    Wider(WideLine, revision = 1) = |count| WideLine { count, last: Some(count) };
    Tagged(Stock, revision = 1) = |count| Stock::Held { count };
    WiderTagged(WideStock, revision = 1) = |count| WideStock::Held { count, last: Some(count) };
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Line {
    count: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Row {
    count: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct WideLine {
    count: u32,
    last: Option<u32>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is")]
enum Stock {
    Held { count: u32 },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is")]
enum WideStock {
    Held { count: u32, last: Option<u32> },
}

pub fn program<R: Release>() -> Builder {
    super::app().aggregate::<R>().projection::<R>()
}

/// The shelf's line, on which the entity and its mirror must agree.
pub async fn line<R: Release>(app: &App) -> Value {
    let view = app.view::<R>();
    in_time("the view is built", view.caught_up()).await.unwrap();
    let state = app.entity::<R>("a").read(|shelf| json!(shelf)).await.unwrap().value;
    assert_eq!(json!(view.get("a").await.unwrap().value), state, "the mirror differs");
    state["lines"][Uuid::nil().to_string()].clone()
}

/// Runs a release, which may put something on the shelf, and gives the line.
pub async fn run<R: Release>(location: impl Into<Location>, put: Option<u32>) -> Value {
    let app = program::<R>().open(location).await.unwrap();
    if let Some(count) = put {
        app.entity::<R>("a").send(Put(count)).await.unwrap();
    }
    let line = line::<R>(&app).await;
    app.shutdown().await;
    line
}
