//! A node that makes and erases keys until it is killed, and a checker of what it leaves.

use anyhow::{Context, Result};
use evenfold::store::Location;
use evenfold_tests::disk::joiners::{audit, join};
use evenfold_tests::members::club;
use futures::future::try_join_all;

const CLIENTS: usize = 24;

/// Prints a line for each acknowledgement, and never ends.
pub async fn write(store: &str) -> Result<()> {
    let app = club().timeout(std::time::Duration::from_secs(100)).open(store).await?;
    let client = async |_| -> Result<()> {
        loop {
            join(&app, fastrand::u64(..), |line| println!("{line}")).await?;
        }
    };
    try_join_all((0..CLIENTS).map(client)).await.map(drop)
}

pub async fn check(store: &str, files: &[&str]) -> Result<()> {
    let mut lines = Vec::new();
    for file in files {
        let text = std::fs::read_to_string(file).with_context(|| format!("reading {file}"))?;
        // The kill may have cut the last line short.
        lines.extend(text[..text.rfind('\n').unwrap_or(0)].lines().map(String::from));
    }
    let store = Location::from(store).open().await?;
    let stored = audit(&store, &lines).await?;
    store.close().await;
    println!("{} acknowledged, {stored} members stored", lines.len());
    Ok(())
}
