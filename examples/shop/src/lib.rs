//! A shop's invoices, kept with Evenfold.
//!
//! Read [`basket`] and [`stock`] for the rules, [`views`] for what is folded from them, [`replay`] for sending
//! commands quickly and safely, [`report`] for queries, and [`site`] for HTTP. The rest is input.

#![warn(missing_docs)]

pub mod basket;
pub mod loader;
pub mod money;
pub mod replay;
pub mod report;
pub mod sale;
pub mod sample;
pub mod site;
pub mod stock;
pub mod views;

use std::time::Duration;

use evenfold::{App, Builder};

/// The shop, ready to be opened on any store.
pub fn app() -> Builder {
    App::builder()
        .aggregate::<basket::Basket>()
        .aggregate::<stock::Stock>()
        .projection::<views::ByBasket>()
        .projection::<views::ByCountry>()
        .projection::<views::ByProduct>()
        .projection::<views::ByCustomer>()
        // An invoice is seldom touched again, so few are worth keeping in memory.
        .live_entities(replay::WINDOW)
        // A line takes about a kilobyte there, and only a pause lets the views lag this far.
        .tail(25_000)
        // A row's deadline includes its wait behind a whole window of others.
        .timeout(Duration::from_secs(60))
}
