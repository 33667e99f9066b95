//! Checks a store against the contracts of the five [store traits](crate::store).
//!
//! Each function calls `fresh` several times. It must give two handles on one new, empty store:
//! two connections if nodes can share the store, and otherwise two clones. The kit closes them.
//! A broken promise is a panic that names it.
//!
//! ```no_run
//! use evenfold::store::Store;
//! use evenfold::testing::conformance;
//!
//! # async fn connect(_: u32) -> Store { Store::memory() }
//! # async fn test() {
//! let mut database = 0;
//! let mut fresh = async || {
//!     database += 1;
//!     (connect(database).await, connect(database).await)
//! };
//! conformance::journal(&mut fresh).await;
//! conformance::rows(&mut fresh).await;
//! conformance::marks(&mut fresh).await;
//! conformance::snapshots(&mut fresh).await;
//! conformance::vault(&mut fresh).await; // if the store has one
//! conformance::transactions(&mut fresh).await; // if the store has them
//! conformance::purges(&mut fresh).await; // if it can delete commits
//! # }
//! ```
//!
//! The kit cannot cut the power or the network, so test durability and lost connections yourself,
//! with [`sample_append`] and [`sample_tombstone`].

/// Runs each named check on a store of its own.
macro_rules! check {
    ($fresh:ident: $($check:ident),+ $(,)?) => {$({
        let (here, there) = $fresh().await;
        let checked = Box::pin($check(&here, &there));
        if tokio::time::timeout(super::TIME_LIMIT * 6, checked).await.is_err() {
            panic!("no call may hang, but one did in `{}`", stringify!($check));
        }
        here.close().await;
        there.close().await;
    })+};
}

mod atomic;
mod journal;
mod journal_model;
mod loads;
mod marks;
mod purges;
mod reopening;
mod rows;
mod snapshots;
mod table_model;
mod vault;

use std::time::Duration;

pub use atomic::transactions;
pub use journal::journal;
pub use journal_model::{sample_append, sample_tombstone};
pub use marks::marks;
pub use purges::{kept_purges, purges};
pub use reopening::kept_rows;
pub use rows::rows;
pub use snapshots::snapshots;
pub use vault::vault;

use crate::domain::{EntityKey, limits};
use crate::store::{StoreError, StoreErrorKind};

/// Far longer than any one call should take, even on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// More than any store can mean by "a few megabytes".
const TOO_MANY_BYTES: usize = 20 * 1024 * 1024;

trait Healthy<T> {
    /// The answer to a call that has no reason to fail.
    fn answered(self) -> T;
}

impl<T> Healthy<T> for Result<T, StoreError> {
    #[track_caller]
    fn answered(self) -> T {
        match self {
            Ok(answer) => answer,
            Err(error) => panic!("a healthy store must answer a valid call, but said: {error}"),
        }
    }
}

#[track_caller]
fn assert_closed<T>(call: &str, result: Result<T, StoreError>) {
    let kind = result.err().map(|error| error.kind());
    assert_eq!(kind, Some(StoreErrorKind::Closed), "`{call}` must fail once the store is closed");
}

/// Awaits `wait` while `change` is made a moment later.
async fn assert_woken(promise: &str, wait: impl Future, change: impl Future) {
    let later = async {
        tokio::time::sleep(Duration::from_millis(20)).await;
        change.await;
    };
    let (woken, ()) = tokio::join!(tokio::time::timeout(TIME_LIMIT, wait), later);
    assert!(woken.is_ok(), "{promise}");
}

/// Bytes that do not compress.
fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut block = vec![0; length.min(65_537)];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut bytes = block.repeat(length / block.len().max(1) + 1);
    bytes.truncate(length);
    bytes
}

/// Distinct texts of at most `limit` bytes that a careless store would confuse or refuse.
fn awkward_texts(limit: usize) -> Vec<String> {
    let short = [
        "x",
        "X",
        "x-y",
        "x/y",
        "x.y",
        "x.*",
        "x.>",
        "*",
        ">",
        "x%",
        "x_",
        "x y",
        "x ",
        "x\0",
        "x\0y",
        "\0",
        "\u{1}",
        "x\r\n",
        "x\\",
        "x'; --",
        "\"",
        "%78",
        "=78",
        ".",
        "..",
        "t1",
        "t18",
        "\u{e9}",
        "e\u{301}",
        "日本語",
        "\u{10ffff}",
    ];
    let long = [
        "x".repeat(limit),
        "x".repeat(limit - 1) + "y",
        "\0".repeat(limit),
        "🦀".repeat(limit / 4),
    ];
    short.into_iter().map(String::from).chain(long).collect()
}

/// Distinct entities with awkward names, some of which run together if they are simply joined.
fn awkward_entities() -> Vec<EntityKey> {
    let ids = awkward_texts(limits::ID).into_iter().map(|id| EntityKey::new("same", &id));
    let names = awkward_texts(limits::NAME).into_iter().map(|name| EntityKey::new(&name, "same"));
    let joined = ["", ".", "/", "\0"].into_iter().flat_map(|joint| {
        [EntityKey::new(&format!("a{joint}b"), "c"), EntityKey::new("a", &format!("b{joint}c"))]
    });
    let longest = EntityKey::new(&"\0".repeat(limits::NAME), &"\0".repeat(limits::ID));
    ids.chain(names).chain(joined).chain([longest]).collect()
}
