//! What many processors cost, in counts.
//!
//! *Reads of the log.* A journal of 200,000 commits (`--commits`), one in a thousand with a rare
//! tag, gets a new view of that tag. The figure is the commits that `Journal::read` gives for a view
//! of 8 shards, over those for a view of 1. It runs on sled, or on what `--store` names.
//!
//! *Transactions.* These need the feature `postgres`, and `--store` with the URL of a database that
//! nothing else is using; see `transactions.rs` for their method.

mod domain;
mod log_reads;
#[cfg(feature = "postgres")]
mod transactions;

use anyhow::Result;
use evenfold_benches::report::{Figures, argument};

#[tokio::main]
async fn main() -> Result<()> {
    let mut figures = Figures::default();
    let commits = argument("--commits").map_or(Ok(200_000), |commits| commits.parse())?;
    log_reads::measure(commits, &mut figures).await?;
    match argument("--store").filter(|store| store.starts_with("postgres")) {
        #[cfg(feature = "postgres")]
        Some(url) => transactions::measure(&url, &mut figures).await?,
        _ => println!("transactions were not counted: that needs --store with a PostgreSQL URL"),
    }
    figures.finish();
    Ok(())
}
