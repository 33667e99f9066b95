//! Every block of Rust in `docs/`, as a module for each page. See `build.rs`.

// A block shows how to get a value, and seldom goes on to use it.
#![allow(dead_code, unused_variables)]

mod links;

/// What a scaffold's function returns, so that its block can use `?`.
type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

include!(concat!(env!("OUT_DIR"), "/pages.rs"));
