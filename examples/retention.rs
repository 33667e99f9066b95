//! Closes an account, and purges it seven years later.

mod account;

use std::time::Duration;

use account::{Account, Deposit};
use anyhow::Result;
use evenfold::{App, Clock, Error, Invalid, SendError, Timestamp};
use futures::TryStreamExt;

const SEVEN_YEARS: Duration = Duration::from_secs(7 * 366 * 24 * 3600);

#[tokio::main]
async fn main() -> Result<()> {
    let (folder, clock) = (tempfile::tempdir()?, Clock::manual(Timestamp::EPOCH));
    let app = App::builder()
        .aggregate::<Account>()
        .purge_after::<Account>(SEVEN_YEARS)
        .clock(clock.clone())
        .open(folder.path())
        .await?;

    // A closed account takes no more commands, and can still be read.
    let ada = app.entity::<Account>("ada");
    ada.send(Deposit(10)).await?;
    let closed = ada.close().await?;
    assert!(matches!(ada.send(Deposit(5)).await, Err(SendError::Invalid(Invalid::Closed { .. }))));
    assert_eq!(ada.read(|account| account.balance).await?.value, 10);

    clock.advance(SEVEN_YEARS);
    let next = app.commits().after(closed).follow().try_next().await?;
    assert!(next.is_some_and(|commit| commit.is_tombstone()));

    // The tombstone is all that stays, so that the id is not used again.
    let error = ada.read(|account| account.balance).await.unwrap_err();
    assert!(matches!(error, Error::Invalid(Invalid::Purged { .. })));
    println!("{error}");
    app.shutdown().await;
    Ok(())
}
