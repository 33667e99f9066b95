//! The shop's tests, with a module for each topic.

mod bad_files;
mod basket;
mod browser;
mod command_line;
mod controls;
mod driver;
mod files;
mod loading;
mod money;
mod prices;
mod program;
mod replay;
mod report;
mod sales;
mod sample;
#[cfg(any(feature = "postgres", feature = "nats"))]
mod servers;
mod serving;
mod stock;
mod views;
