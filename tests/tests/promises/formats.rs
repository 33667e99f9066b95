//! What a release stored opens, whole, in every later one.
//!
//! `tests/formats/N` holds a small store of each kind, as the first release of format N wrote it.
//! Those files never change. The ignored tests write the ones that are missing.

pub mod folder;
mod library;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "postgres")]
mod postgres;
mod story;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

/// The format that this release writes.
const NEWEST: u32 = 2;

fn path(format: u32, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("formats/{format}/{name}"))
}

fn read(format: u32, name: &str) -> String {
    fs::read_to_string(path(format, name)).expect("the dump is in the repository")
}

fn keep(name: &str, dump: &str) {
    let mut file = File::create_new(path(NEWEST, name)).expect("no such dump exists yet");
    file.write_all(dump.as_bytes()).unwrap();
}

/// Stands in a server's dump for the namespace, so that each test can restore it into its own.
#[cfg(any(feature = "postgres", feature = "nats"))]
const NAMESPACE: &str = "kept_store";

#[cfg(any(feature = "postgres", feature = "nats"))]
fn namespace_of(url: &str) -> &str {
    url.split(['?', '&']).find_map(|setting| setting.strip_prefix("namespace=")).unwrap()
}
