use std::sync::{Arc, Mutex};
use std::time::Duration;

use evenfold::{Aggregate, App, Builder, Clock, Context, Decide, Decision, Delivery, Event};
use evenfold::{Evolve, Fact, Handle, Handler, HandlerError, Start, Timestamp, emit};
use serde::{Deserialize, Serialize};

use crate::entities::{Account, AccountEvent, Deposit, Refusal, Withdraw};
use crate::views::Statement;

#[test]
fn aggregates() {
    // block 1
}

#[test]
fn projections() {
    // block 2
}

#[test]
fn transactions() {
    // block 3
}

// block 4

#[tokio::test]
async fn several_nodes() -> crate::Outcome {
    let program = || -> Builder { App::builder().aggregate::<Order>() };
    // block 5
    Ok(())
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
enum OrderEvent {
    Placed,
    Expired,
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "order", event = OrderEvent, timer = Expire)]
struct Order {
    has_expired: bool,
}

impl Evolve for Order {
    fn evolve(&mut self, event: &OrderEvent) {
        self.has_expired = *event == OrderEvent::Expired;
    }
}

struct Place;

impl Decide<Place> for Order {
    type Reply = ();

    fn decide(&self, _: &Place, context: &Context<Self>) -> Decision<Self> {
        let due = context.now + Duration::from_mins(30);
        Ok(emit(OrderEvent::Placed).schedule("deadline", due, Expire))
    }
}

#[derive(Serialize, Deserialize)]
struct Expire;

impl Decide<Expire> for Order {
    type Reply = ();

    fn decide(&self, _: &Expire, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(OrderEvent::Expired))
    }
}

#[derive(Clone, Default)]
struct FakeMailer(Arc<Mutex<Vec<String>>>);

impl FakeMailer {
    fn sent(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

#[evenfold::async_trait]
impl Handle<Order> for FakeMailer {
    async fn handle(&self, fact: &Fact<'_, Order>, _: &Delivery) -> Result<(), HandlerError> {
        if *fact.event == OrderEvent::Expired {
            self.0.lock().unwrap().push(format!("{} has expired", fact.id));
        }
        Ok(())
    }
}
