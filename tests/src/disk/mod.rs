//! What the embedded store is put through: a workload, its audit, and a disk that fails.

pub mod audit;
pub mod files;
pub mod joiners;
pub mod purging;
pub mod simulated;
mod simulated_files;
pub mod simulation;
pub mod tills;
pub mod vault_model;
