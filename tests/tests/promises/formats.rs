//! What a release stored opens, whole, in every later one.
//!
//! `tests/formats/N` holds a small store of each kind, as the first release of format N wrote it.
//! Once that release is out, those files never change. Format 1 has the story of a `library`, and
//! format 2 that of a `club`.

mod club;
mod export;
pub mod folder;
mod library;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "postgres")]
mod postgres;
mod sealing;
#[expect(dead_code, reason = "only the first release can write its stores")]
mod story;
mod timers;

use std::fs;
use std::path::{Path, PathBuf};

use evenfold_tests::stores::Engine;

/// The format that this release writes.
const NEWEST: u32 = 2;
/// The last format that has been released, and whose files must stay as they are.
const RELEASED: u32 = 2;

fn path(format: u32, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("formats/{format}/{name}"))
}

fn read(format: u32, name: &str) -> String {
    fs::read_to_string(path(format, name)).expect("the dump is in the repository")
}

fn keep(name: &str, dump: &str) {
    assert_ne!(NEWEST, RELEASED, "the files of a released format never change");
    fs::create_dir_all(path(NEWEST, "")).unwrap();
    fs::write(path(NEWEST, name), dump).unwrap();
}

#[tokio::test]
#[ignore = "replaces the files of the newest format, for each engine whose feature is on"]
async fn regenerate_the_newest_format() {
    export::write().await;
    folder::write(Engine::Sled, "sled.txt").await;
    #[cfg(feature = "fjall")]
    folder::write(Engine::Fjall, "fjall.txt").await;
    #[cfg(feature = "postgres")]
    postgres::write().await;
    #[cfg(feature = "nats")]
    nats::write().await;
}

/// Stands in a server's dump for the namespace, so that each test can restore it into its own.
#[cfg(any(feature = "postgres", feature = "nats"))]
const NAMESPACE: &str = "kept_store";

#[cfg(any(feature = "postgres", feature = "nats"))]
fn namespace_of(url: &str) -> &str {
    url.split(['?', '&']).find_map(|setting| setting.strip_prefix("namespace=")).unwrap()
}
