//! An entity is closed and then purged, and nothing that needs its commits loses them unawares.

mod closing;
mod interrupted;
mod losses;
mod policies;
mod purging;
mod readers;
mod waiting;

use std::fmt::Debug;
use std::time::Duration;

use evenfold::store::{Sharing, Store};
use evenfold::{
    Aggregate, App, Builder, Context, Decide, Decision, EntityKey, Error, Event, Evolve, Fact,
    Invalid, NoRejection, Position, Project, Projection, PurgeBlocker, Route, Row, SendError,
    Timestamp, emit, reply,
};
use evenfold_tests::stores::Site;
use evenfold_tests::wait::in_time;
use serde::{Deserialize, Serialize};

const LONG: Duration = Duration::from_secs(100);
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
enum TabEvent {
    #[event(tag = "order")]
    Ordered {
        price: u64,
    },
    Paid {
        amount: u64,
    },
}

/// What a guest owes.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Aggregate, Projection)]
#[aggregate(name = "tab", event = TabEvent, timer = Settle)]
#[snapshot(every = 3, on_passivation)]
#[projection(name = "tabs", mirror)]
struct Tab {
    owed: u64,
}

impl Evolve for Tab {
    fn evolve(&mut self, event: &TabEvent) {
        match event {
            TabEvent::Ordered { price } => self.owed += price,
            TabEvent::Paid { amount } => self.owed = self.owed.checked_sub(*amount).expect("owed"),
        }
    }
}

/// Replies with what is owed.
#[derive(Clone)]
struct Order(u64);

impl Decide<Order> for Tab {
    type Reply = u64;

    fn decide(&self, &Order(price): &Order, _: &Context<Self>) -> Decision<Self, u64> {
        Ok(emit(TabEvent::Ordered { price }).reply(self.owed + price))
    }
}

/// Pays all, and closes the tab.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Settle;

impl Decide<Settle> for Tab {
    type Reply = ();

    fn decide(&self, _: &Settle, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(TabEvent::Paid { amount: self.owed }).close())
    }
}

/// Sets the timer of this key.
struct SettleAt(&'static str, Timestamp);

impl Decide<SettleAt> for Tab {
    type Reply = ();

    fn decide(&self, &SettleAt(key, due): &SettleAt, _: &Context<Self>) -> Decision<Self> {
        Ok(reply(()).schedule(key, due, Settle))
    }
}

/// A row for each tab, which selects only some of its events and takes its states.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "peaks", from = Tab, tag = "order", states, shards = 2)]
struct Peak {
    #[index]
    owed: u64,
}

impl Project<Tab> for Peak {
    fn project(row: &mut Row<Self>, fact: &Fact<Tab>) {
        row.owed = fact.after().owed;
    }
}

macro_rules! takings {
    ($Row:ident $(, $option:ident)?) => {
        /// One row that all tabs feed.
        #[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
        #[projection(name = "takings", from = Tab, key = () $(, $option)?)]
        struct $Row {
            ordered: u64,
        }

        impl Route<Tab> for $Row {
            fn keys(_: &Fact<Tab>) -> Vec<()> {
                vec![()]
            }
        }

        impl Project<Tab> for $Row {
            fn project(row: &mut Row<Self>, fact: &Fact<Tab>) {
                if let TabEvent::Ordered { price } = fact.event {
                    row.ordered += price;
                }
            }
        }
    };
}
takings!(Takings);
takings!(RecentTakings, accept_purged);

fn bar() -> Builder {
    App::builder().aggregate::<Tab>().timeout(LONG).lease(LONG)
}

fn key(id: &str) -> EntityKey {
    EntityKey::new("tab", id)
}

/// Opens the app, and gives its store too.
async fn open(builder: Builder, site: &Site) -> (App, Store) {
    let store = site.store().await;
    (builder.open(store.clone()).await.unwrap(), store)
}

fn has_rows_on_each_node(store: &Store) -> bool {
    store.sharing == Sharing::Journal
}

/// Gives a tab an order and closes it, and gives the position at which it was closed.
async fn visit(app: &App, id: &str, price: u64) -> Position {
    let tab = app.entity::<Tab>(id);
    tab.send(Order(price)).await.unwrap();
    tab.send(Settle).await.unwrap().position
}

/// Whether each of the tab's commits in the store is a tombstone.
async fn stored(store: &Store, id: &str) -> Vec<bool> {
    let history = store.journal.history(&key(id), Position::START).await.unwrap();
    history.iter().map(|stored| stored.commit.is_tombstone()).collect()
}

/// Purges a tab however long that takes, on an app with a short timeout.
async fn purge(app: &App, id: &str) {
    in_time("the tab is purged", async {
        while let Err(error) = app.purge::<Tab>(id).await {
            assert!(matches!(error, Error::PurgeBlocked { .. } | Error::Unavailable(_)), "{error}");
        }
    })
    .await;
}

/// Asks for a purge until it says that it waits for just these, and gives its message.
async fn blocked_by(app: &App, id: &str, expected: &[PurgeBlocker]) -> String {
    in_time("the purge waits for nothing else", async {
        loop {
            let error = app.purge::<Tab>(id).await.expect_err("the purge did not wait");
            if matches!(&error, Error::PurgeBlocked { blockers, .. } if blockers == expected) {
                return error.to_string();
            }
        }
    })
    .await
}

#[track_caller]
fn invalid<T: Debug, R: Debug>(sent: Result<T, SendError<R>>) -> Invalid {
    match sent {
        Err(SendError::Invalid(invalid)) => invalid,
        other => panic!("it is not invalid: {other:?}"),
    }
}

#[track_caller]
fn assert_closed<T: Debug, R: Debug>(sent: Result<T, SendError<R>>, id: &str) {
    let invalid = invalid(sent);
    assert!(matches!(&invalid, Invalid::Closed { entity, .. } if *entity == key(id)), "{invalid}");
}

/// Every way to the tab says that it has been purged.
async fn assert_purged(app: &App, id: &str) {
    let (tab, other) = (app.entity::<Tab>(id), app.entity::<Tab>("bystander"));
    let errors: [Error; _] = [
        invalid::<_, NoRejection>(tab.send(Order(1)).once("first").await).into(),
        invalid(tab.send(Order(1)).expect(0).await).into(),
        invalid(app.transact((&other, &tab), |_| Ok(())).await).into(),
        tab.read(Tab::clone).await.unwrap_err(),
        tab.at(0).await.unwrap_err(),
        tab.at(1).await.unwrap_err(),
        tab.at(u64::MAX).await.unwrap_err(),
        tab.close().await.unwrap_err(),
    ];
    for error in errors {
        let is_purged =
            matches!(&error, Error::Invalid(Invalid::Purged { entity, .. }) if *entity == key(id));
        assert!(is_purged, "{error}");
    }
}
