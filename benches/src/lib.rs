//! What the benchmarks share: their domains, their loads, the disk's floor, and their output.

pub mod bank;
pub mod floor;
pub mod load;
pub mod orders;
pub mod plot;
pub mod process;
pub mod report;
pub mod requests;
pub mod service;
pub mod sharded;
pub mod site;
pub mod times;
pub mod transfers;
pub mod visibility;
