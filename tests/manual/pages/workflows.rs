use std::time::Duration;

use evenfold::{Aggregate, App, Context, Decide, Decision, Event, Evolve, emit};
use evenfold::{Delivery, Fact, Handle, Handler, HandlerError, Start};
use serde::{Deserialize, Serialize};

use crate::entities::{Account, Withdraw};

async fn subscription(app: App) -> crate::Outcome {
    // block 1
    Ok(())
}

struct Mailer;

impl Mailer {
    async fn send_statement(&self, account: &str, key: String) -> Result<(), HandlerError> {
        Ok(())
    }
}

// block 2

async fn opening(mailer: Mailer) -> crate::Outcome {
    // block 3
    Ok(())
}

fn outbox(publisher: Mailer) {
    // block 4
}

async fn stuck_deliveries(app: App) {
    // block 5
}

async fn dead_letters(app: App) -> crate::Outcome {
    // block 6
    Ok(())
}

async fn saga(delivery: &Delivery, payer: &str) -> Result<(), HandlerError> {
    // block 7
    Ok(())
}

#[derive(Clone, Serialize, Deserialize, Event)]
pub enum OrderEvent {
    Placed,
}

struct Place;

// block 8

async fn broken_timers(app: App) {
    // block 9
}

impl Evolve for Order {
    fn evolve(&mut self, _: &OrderEvent) {}
}
