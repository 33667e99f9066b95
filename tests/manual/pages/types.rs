use std::cmp::Reverse;
use std::net::IpAddr;

use evenfold::{Aggregate, App, Event, Evolve, Id, Index, Key, Projection, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, Event)]
pub struct BookingEvent;

// block 1

impl Evolve for Booking {
    fn evolve(&mut self, _: &BookingEvent) {}
}

async fn queries(app: App, id: Uuid) -> crate::Outcome {
    // block 2
    Ok(())
}

// block 3

struct Visit {
    address: IpAddr,
}

// block 4

// block 5

fn times(fact: &evenfold::Fact<Booking>) -> crate::Outcome {
    // block 6
    Ok(())
}
