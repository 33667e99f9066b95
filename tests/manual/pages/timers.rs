use std::time::Duration;

use evenfold::{Aggregate, App, Context, Decide, Decision, Event, Evolve, emit};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, Event)]
pub enum OrderEvent {
    Placed,
    Paid,
    Expired,
}

struct Place;
struct Pay;

// block 1
// block 2

impl Evolve for Order {
    fn evolve(&mut self, _: &OrderEvent) {}
}

async fn listing(app: App) -> crate::Outcome {
    // block 3
    // block 4
    Ok(())
}
