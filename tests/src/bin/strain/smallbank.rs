//! A SmallBank node to be killed, and a checker of what it leaves.

use std::time::Duration;

use anyhow::{Context, Result};
use evenfold::{App, OpenError};
use evenfold_tests::bank::bank;
use evenfold_tests::smallbank::{Request, audit};
use tokio::task::JoinSet;

const CLIENTS: usize = 24;
const CUSTOMERS: u32 = 100;

async fn open(store: &str) -> Result<App> {
    loop {
        let builder = bank().lease(Duration::from_secs(1)).timeout(Duration::from_secs(100));
        match builder.open(store).await {
            Err(OpenError::Store(error)) if error.is_transient() => {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            opened => return Ok(opened?),
        }
    }
}

/// Prints a line of JSON for each answer, and never ends.
pub async fn write(store: &str) -> Result<()> {
    let (app, mut clients) = (open(store).await?, JoinSet::<Result<()>>::new());
    for _ in 0..CLIENTS {
        let (app, mut rng) = (app.clone(), fastrand::Rng::new());
        clients.spawn(async move {
            loop {
                let key = format!("{:x}", rng.u128(..));
                let reply = Request::random(&mut rng, CUSTOMERS).settle(&app, &key).await;
                println!("{}", serde_json::to_string(&(key, reply))?);
            }
        });
    }
    clients.join_next().await.context("nothing runs")??
}

pub async fn check(store: &str, files: &[&str]) -> Result<()> {
    let mut acks = Vec::new();
    for file in files {
        let text = std::fs::read_to_string(file).with_context(|| format!("reading {file}"))?;
        // The kill may have cut the last line short.
        for line in text[..text.rfind('\n').unwrap_or(0)].lines() {
            acks.push(serde_json::from_str(line).with_context(|| format!("in {line:?}"))?);
        }
    }
    let app = open(store).await?;
    let stored = audit(&app, &acks).await?.len();
    app.shutdown().await;
    println!("{} answered, {stored} stored", acks.len());
    Ok(())
}
