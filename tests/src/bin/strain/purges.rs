//! A writer that purges until it is killed, and the check of what it leaves.

use std::fs;

use anyhow::Result;
use evenfold::store::Location;
use evenfold_tests::disk::purging::{Ack, Client, audit};
use parking_lot::Mutex;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// Entities are purged once about a segment's worth has been written after them.
const LARGEST: usize = 200_000;
const DELAY: usize = 60;

/// Its error output says when each seal and rewrite starts and ends.
///
/// It keeps the first `held` lines back until it has them all, since a power cut follows the first.
pub async fn write(store: &str, held: usize) -> Result<()> {
    let lines = fmt::layer().without_time().with_target(false).with_writer(std::io::stderr);
    let of_store = Targets::new().with_target("evenfold::store", tracing::Level::DEBUG);
    let spans = lines.with_span_events(FmtSpan::NEW | FmtSpan::CLOSE);
    tracing_subscriber::registry().with(spans).with(of_store).init();
    let store = Location::from(store).open().await?;
    let waiting = Mutex::new((0, Vec::new()));
    let tell = |ack: Ack| {
        let (count, acks) = &mut *waiting.lock();
        *count += 1;
        acks.push(ack);
        if *count > held {
            // If only some get out, no purge may look as if nobody had asked for it.
            acks.sort_by_key(|ack| !matches!(ack, Ack::Purging(_)));
            acks.drain(..).for_each(|ack| println!("{}", serde_json::json!(ack)));
        }
    };
    let client = Client { store: &store, tell: &tell };
    client.churn(&mut fastrand::Rng::new(), usize::MAX, LARGEST, DELAY).await
}

pub async fn check(store: &str, files: &[&str]) -> Result<()> {
    let mut acks = Vec::new();
    for file in files {
        // A kill may have cut the last line short.
        let lines = fs::read_to_string(file)?;
        for line in lines.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            acks.push(serde_json::from_str(line)?);
        }
    }
    let store = Location::from(store).open().await?;
    let found = audit(&store, &acks).await;
    store.close().await;
    found.map(drop)
}
