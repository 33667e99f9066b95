//! Four releases of one application. None of them raises a snapshot's revision.

use evenfold::{Aggregate, Context, Decide, Decision, Event, Project, Projection, Revision, Row};
use evenfold::{Upcaster, emit, emit_all};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::*;

pub(super) const RELEASES: [Release; 4] =
    [first::RELEASE, second::RELEASE, third::RELEASE, fourth::RELEASE];

pub struct Tally(&'static str);

#[async_trait]
impl<A: Evolve> Handle<A> for Tally {
    async fn handle(&self, _: &Fact<'_, A>, delivery: &Delivery) -> Result<(), HandlerError> {
        delivery.entity::<bank::Account>(self.0).send("count", Deposit(1)).await?;
        Ok(())
    }
}

fn tally<A: Evolve>(name: &'static str, ledger: &'static str) -> (&'static str, Handler<Tally>) {
    let handler = Handler::new(name, Start::Beginning, Tally(ledger)).was(ledger);
    (name, handler.of::<A>().named("Visited").shards(2))
}

struct Visit(String);

#[derive(Serialize, Deserialize)]
pub struct Bonus;

macro_rules! release {
    ($module:ident {
        aggregate($($aggregate:tt)+), projection($($projection:tt)*), handlers $handlers:expr,
        event($($event:tt)*) { $($variants:tt)+ },
        visit $visit:expr, timer $timer:ty = $set:expr, bonus $bonus:expr,
        reply in $unit:literal cents, $revision:expr,
        fields { $($field:ident),* }, |$it:ident, $happened:ident| $added:expr
    }) => {
        mod $module {
            use super::*;
            use PurseEvent::*;

            #[derive(Clone, Serialize, Deserialize, Event)]
            #[event($($event)*)]
            pub enum PurseEvent { $($variants)+ }

            #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
            #[aggregate($($aggregate)+, event = PurseEvent, timer = $timer)]
            #[snapshot(every = 1)]
            pub struct Purse { balance: u64, $(#[serde(default)] $field: u64),* }

            #[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
            #[projection(name = "sum", from = Purse, shards = 2, $($projection)*)]
            pub struct Sum { sum: u64, $(#[serde(default)] $field: u64),* }

            impl Evolve for Purse {
                fn evolve(&mut self, $happened: &PurseEvent) {
                    let $it = self;
                    let added = $added;
                    $it.balance = $it.balance.saturating_add_signed(added);
                }
            }

            impl Project<Purse> for Sum {
                fn project($it: &mut Row<Self>, fact: &Fact<Purse>) {
                    let $happened = fact.event;
                    let added = $added;
                    $it.sum = $it.sum.saturating_add_signed(added);
                }
            }

            impl Decide<Visit> for Purse {
                const REPLY_REVISION: Revision = $revision;
                type Reply = u64;

                fn decide(&self, Visit(key): &Visit, on: &Context<Self>) -> Decision<Self, u64> {
                    let effect = emit_all($visit).schedule(key.as_str(), on.now + DAY, $set);
                    Ok(effect.reply((self.balance + 10) * 100 / $unit))
                }
            }

            impl Decide<$timer> for Purse {
                type Reply = ();

                fn decide(&self, _: &$timer, _: &Context<Self>) -> Decision<Self> {
                    Ok(emit($bonus))
                }
            }

            pub(super) const RELEASE: Release = Release {
                program: || App::builder().aggregate::<Purse>().projection::<Sum>(),
                handlers: || $handlers.map(|(name, ledger)| tally::<Purse>(name, ledger)).into(),
                visit: |app, id, key| Box::pin(async move {
                    let sending = app.entity::<Purse>(id).send(Visit(key.clone())).once(key);
                    sending.await.unwrap().reply * $unit
                }),
                look: |app| Box::pin(async move {
                    let (end, mut seen) = (app.end().await.unwrap(), Vec::new());
                    for id in IDS {
                        let state = app.entity::<Purse>(id).read(|it| json!(it)).await.unwrap();
                        let row = app.view::<Sum>().get(id).after(end).await.unwrap();
                        seen.push((state.value, json!(row.value)));
                    }
                    seen
                }),
            };
        }
    };
}

release!(first {
    aggregate(name = "purse"), projection(), handlers [("audit", "audit")],
    event(codec = message_pack) { Visited, Paid { euros: i64 }, Bundled(i64, i64) },
    visit [Visited, Paid { euros: 4 }, Bundled(1, 5)], timer Bonus = Bonus, bonus Paid { euros: 1 },
    reply in 100 cents, Revision::FIRST,
    fields {}, |it, event| match event {
        Visited => 0,
        Paid { euros } => *euros,
        Bundled(one, other) => one + other,
    }
});

// It adds a handler, and a field to an event, the state and the row. It reads a variant that the next writes.
release!(second {
    aggregate(name = "purse"), projection(), handlers [("audit", "audit"), ("mail", "mail")],
    event(codec = message_pack) {
        Visited, Paid { euros: i64, #[serde(default)] tip: u64 }, Bundled(i64, i64), Refunded(i64)
    },
    visit [Visited, Paid { euros: 4, tip: 2 }, Bundled(1, 5)],
    timer Bonus = Bonus, bonus Paid { euros: 1, tip: 0 },
    reply in 100 cents, Revision::FIRST,
    fields { tips }, |it, event| match event {
        Visited => 0,
        Paid { euros, tip } => { it.tips += 1 + tip; *euros }
        Bundled(one, other) => one + other,
        Refunded(euros) => -euros,
    }
});

// It renames the aggregate and a handler, changes the codec, and has a new revision of the view.
release!(third {
    aggregate(name = "wallet", was = "purse"), projection(revision = 2),
    handlers [("checks", "audit"), ("mail", "mail")],
    event(codec = json) {
        Refunded(i64), Visited, Paid { euros: i64, #[serde(default)] tip: u64 }, Bundled(i64, i64)
    },
    visit [Visited, Paid { euros: 6, tip: 1 }, Bundled(1, 5), Refunded(2)],
    timer Bonus = Bonus, bonus Paid { euros: 1, tip: 0 },
    reply in 100 cents, Revision::FIRST,
    fields { tips, visits }, |it, event| match event {
        Visited => { it.visits += 1; 0 }
        Paid { euros, tip } => { it.tips += 1 + tip; *euros }
        Bundled(one, other) => one + other,
        Refunded(euros) => -euros,
    }
});

#[derive(Serialize, Deserialize)]
pub enum Due {
    Bonus,
}

fn timers() -> Vec<Upcaster> {
    vec![Upcaster::value(1, |Bonus| Some(Due::Bonus))]
}

fn unbundling() -> Vec<Upcaster> {
    let paid = |euros| fourth::PurseEvent::Paid { euros, tip: 0 };
    vec![Upcaster::splitting("Bundled", 1, move |(one, other)| vec![paid(one), paid(other)])]
}

// It renames both again and splits an event. Its timer is an enum, and its reply is in cents.
release!(fourth {
    aggregate(name = "pocket", was = "purse", timer_revision = 2, timer_upcasters = timers),
    projection(revision = 2), handlers [("reviews", "audit"), ("mail", "mail")],
    event(upcasters = unbundling) {
        Refunded(i64), Visited, Paid { euros: i64, #[serde(default)] tip: u64 }
    },
    visit [Visited, Paid { euros: 12, tip: 1 }, Refunded(2)],
    timer Due = Due::Bonus, bonus Paid { euros: 1, tip: 0 },
    reply in 1 cents, Revision::new(2, || vec![Upcaster::value(1, |euros: u64| Some(euros * 100))]),
    fields { tips, visits }, |it, event| match event {
        Visited => { it.visits += 1; 0 }
        Paid { euros, tip } => { it.tips += 1 + tip; *euros }
        Refunded(euros) => -euros,
    }
});
