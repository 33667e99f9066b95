//! Stored values read back as they were written, and later releases can change their types.

mod fingerprints;
mod refusals;
mod revisions;
mod round_trips;
mod shapes;
mod skipped;
mod splits;
mod untyped;
