use evenfold::{Aggregate, App, Event, Evolve, Fact, Project, Projection, Route, Row, View};
use serde::{Deserialize, Serialize};

use crate::entities::{Account, AccountEvent};

// block 1

async fn opening() -> crate::Outcome {
    // block 2
    Ok(())
}

#[derive(Clone, Serialize, Deserialize, Event)]
pub enum OrderEvent {
    Placed { country: String, total: u64 },
    Shipped,
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "order", event = OrderEvent)]
pub struct Order;

impl Evolve for Order {
    fn evolve(&mut self, _: &OrderEvent) {}
}

// block 3

#[derive(Clone, Serialize, Deserialize, Event)]
pub enum MemberEvent {
    Joined,
}

// block 4

impl Evolve for Member {
    fn evolve(&mut self, _: &MemberEvent) {}
}

async fn mirror() -> crate::Outcome {
    // block 5
    Ok(())
}

// block 6

async fn rebuilding(statements: View<Statement>) -> crate::Outcome {
    // block 7
    Ok(())
}

type Case = Account;

// block 8

impl Project<Case> for Replies {
    fn project(_: &mut Row<Self>, _: &Fact<Case>) {}
}

async fn status(app: App) {
    // block 9
}
