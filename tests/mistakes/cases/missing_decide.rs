use evenfold::{Aggregate, App, Event, Evolve};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, Event)]
struct Opened;

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "account", event = Opened)]
struct Account;

impl Evolve for Account {
    fn evolve(&mut self, _: &Opened) {}
}

struct Open;

fn open(app: &App) {
    let _ = app.entity::<Account>("ada").send(Open);
}

fn main() {}
