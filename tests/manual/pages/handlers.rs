use std::time::Duration;

use evenfold::{Aggregate, App, Context, Decide, Decision, Event, Evolve, SendError, emit};
use evenfold::{Delivery, Fact, Handle, Handler, HandlerError, Start};
use serde::{Deserialize, Serialize};

use crate::entities::{Account, AccountEvent, Withdraw};
use crate::views::Statement;

struct Mailer;

impl Mailer {
    async fn send_statement(&self, account: &str, key: String) -> Result<(), HandlerError> {
        Ok(())
    }
}

// block 1

async fn opening(mailer: Mailer) -> crate::Outcome {
    // block 2
    Ok(())
}

async fn remind(statement: Option<Statement>) -> Result<(), HandlerError> {
    Ok(())
}

// block 3

struct Webhooks;

impl Webhooks {
    async fn post(&self, event: &AccountEvent) -> Result<(), HandlerError> {
        Ok(())
    }
}

fn customer_of(account: &str) -> String {
    account.split('/').take(1).collect()
}

// block 4

#[derive(Clone, Serialize, Deserialize, Event)]
enum OrderEvent {
    Placed { payer: String, price: u64 },
    Settled { paid: bool },
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "order", event = OrderEvent)]
struct Order;

impl Evolve for Order {
    fn evolve(&mut self, _: &OrderEvent) {}
}

#[derive(Clone)]
struct Settle {
    paid: bool,
}

impl Decide<Settle> for Order {
    type Reply = ();

    fn decide(&self, &Settle { paid }: &Settle, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(OrderEvent::Settled { paid }))
    }
}

struct Checkout;

// block 5

fn retries(mailer: Mailer) {
    // block 6
}

async fn dead_letters(app: App) -> crate::Outcome {
    // block 7
    Ok(())
}

async fn stuck_deliveries(app: App) {
    // block 8
}
