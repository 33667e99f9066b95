//! The stock of each product that the shop keeps count of.

use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, emit};
use serde::{Deserialize, Serialize};

/// What can happen to a product's stock.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, Event)]
pub enum StockEvent {
    /// More items have come in.
    Stocked {
        /// How many.
        quantity: u32,
    },
    /// Some were set aside for a basket that was checked out.
    Reserved {
        /// The basket's id.
        basket: String,
        /// How many.
        quantity: u64,
    },
}

/// There are fewer items than a basket wants.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("the basket has {wanted} of {code}, and {available} are in stock")]
pub struct OutOfStock {
    /// The product's code.
    pub code: String,
    /// How many the basket has.
    pub wanted: u64,
    /// How many there are.
    pub available: u64,
}

/// The stock of the product whose code is its id. One that was never stocked has no limit.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "stock", event = StockEvent, rejection = OutOfStock)]
pub struct Stock {
    available: Option<u64>,
}

impl Evolve for Stock {
    fn evolve(&mut self, event: &StockEvent) {
        let available = self.available.get_or_insert(0);
        match event {
            StockEvent::Stocked { quantity } => *available += u64::from(*quantity),
            StockEvent::Reserved { quantity, .. } => *available -= quantity,
        }
    }
}

impl Stock {
    /// How many items can still be sold, if the shop keeps count.
    pub fn available(&self) -> Option<u64> {
        self.available
    }
}

/// Adds items, and replies with how many there are then.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a quantity, as an object")]
pub struct AddStock {
    /// How many have come in. With 0, the shop only starts to keep count.
    pub quantity: u32,
}

impl Decide<AddStock> for Stock {
    type Reply = u64;

    fn decide(&self, &AddStock { quantity }: &AddStock, _: &Context<Self>) -> Decision<Self, u64> {
        let available = self.available.unwrap_or(0) + u64::from(quantity);
        Ok(emit(StockEvent::Stocked { quantity }).reply(available))
    }
}

/// Sets items aside for a basket.
#[derive(Debug, Clone)]
pub struct Reserve {
    /// The basket's id.
    pub basket: String,
    /// How many it has.
    pub quantity: u64,
}

impl Decide<Reserve> for Stock {
    type Reply = ();

    fn decide(&self, Reserve { basket, quantity }: &Reserve, on: &Context<Self>) -> Decision<Self> {
        let (available, wanted) = (self.available.unwrap_or(0), *quantity);
        if wanted > available {
            return Err(OutOfStock { code: on.id.clone(), wanted, available });
        }
        Ok(emit(StockEvent::Reserved { basket: basket.clone(), quantity: wanted }))
    }
}
