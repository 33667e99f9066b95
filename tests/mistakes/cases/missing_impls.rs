use evenfold::{Aggregate, Event, Evolve, Fact, Project, Projection, Row};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, Event)]
struct Opened;

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "account", event = Opened)]
struct Account;

impl Evolve for Account {
    fn evolve(&mut self, _: &Opened) {}
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Aggregate, Projection)]
#[aggregate(name = "card", event = Opened)]
#[projection(name = "cards", mirror)]
struct NoEvolve;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "statement", from = Account)]
struct NoProject;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "year", from = Account, key = u16)]
struct NoRoute;

impl Project<Account> for NoRoute {
    fn project(_: &mut Row<Self>, _: &Fact<Account>) {}
}

fn main() {}
