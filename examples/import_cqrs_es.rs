//! Imports the event table of cqrs-es into a live app, with each event's time. After an
//! interruption it can be run again, and doubles nothing.
//!
//! `cargo run --example import_cqrs_es --features sqlx`

mod account;

use std::collections::HashMap;

use account::{Account, Deposit, Deposited};
use anyhow::{Context as _, Result};
use evenfold::{App, Context, Decide, Decision, Timestamp, emit};
use futures::TryStreamExt;
use serde::Deserialize;
use sqlx::SqlitePool;

/// The table has no column for the time. By cqrs-es's convention it is in the metadata, which
/// one of these rows lacks. On PostgreSQL, select `payload::text` and `metadata::text`.
const OLD_DATABASE: &str = r#"
    create table events (
        aggregate_type text, aggregate_id text, sequence bigint, event_type text,
        event_version text, payload text, metadata text,
        primary key (aggregate_type, aggregate_id, sequence));
    insert into events values
        ('Account', 'ada', 1, 'PaidIn', '1.0', '{"PaidIn":{"sum":100}}', '{"time":"2021-03-01T09:00:00+00:00"}'),
        ('Account', 'bob', 1, 'PaidIn', '1.0', '{"PaidIn":{"sum":5}}', '{"time":"2021-06-15T12:30:00+00:00"}'),
        ('Account', 'ada', 2, 'PaidIn', '1.0', '{"PaidIn":{"sum":20}}', '{"time":"2022-01-10T16:45:00+00:00"}'),
        ('Account', 'ada', 3, 'PaidIn', '1.0', '{"PaidIn":{"sum":3}}', '{}')"#;

const ACCOUNTS: &str = "
    select distinct aggregate_id from events where aggregate_type = 'Account' order by 1";

const EVENTS_AFTER: &str = "
    select sequence, payload, metadata from events
    where aggregate_type = 'Account' and aggregate_id = $1 and sequence > $2 order by sequence";

/// The entry of an imported commit's metadata that says which row it came from.
const SEQUENCE: &str = "cqrs-es.sequence";

/// The old program's event. It is a command that checks no rule, since it has already happened.
#[derive(Deserialize)]
enum OldEvent {
    PaidIn { sum: u32 },
}

impl Decide<OldEvent> for Account {
    type Reply = ();

    fn decide(&self, old: &OldEvent, _: &Context<Self>) -> Decision<Self> {
        match *old {
            OldEvent::PaidIn { sum } => Ok(emit(Deposited { amount: sum })),
        }
    }
}

/// The sequence of the account's last imported row. The journal itself is the record of progress.
async fn last_imported(app: &App, id: &str) -> Result<i64> {
    let (mut history, mut last) = (app.commits().entity::<Account>(id).read(), 0);
    while let Some(commit) = history.try_next().await? {
        last = commit.metadata().get(SEQUENCE).map_or(Ok(last), str::parse)?;
    }
    Ok(last)
}

/// Imports the rows that the app does not have yet, and counts them.
async fn import(old: &SqlitePool, app: &App) -> Result<u64> {
    let mut count = 0;
    for id in sqlx::query_scalar::<_, String>(ACCOUNTS).fetch_all(old).await? {
        let after = last_imported(app, &id).await?;
        let rows: Vec<(i64, String, String)> =
            sqlx::query_as(EVENTS_AFTER).bind(&id).bind(after).fetch_all(old).await?;
        for (sequence, payload, metadata) in rows {
            let imported = import_row(app, &id, sequence, &payload, &metadata).await;
            imported.with_context(|| format!("event {sequence} of {id}"))?;
            count += 1;
        }
    }
    Ok(count)
}

async fn import_row(
    app: &App,
    id: &str,
    sequence: i64,
    payload: &str,
    metadata: &str,
) -> Result<()> {
    let metadata: HashMap<String, String> = serde_json::from_str(metadata)?;
    let time: Timestamp = metadata.get("time").context("it has no time")?.parse()?;
    app.entity::<Account>(id)
        .send(serde_json::from_str::<OldEvent>(payload)?)
        .happened_at(time)
        .metadata(SEQUENCE, sequence.to_string())
        // This fails if another import, or a live command, has got to the account in between.
        .expect(u64::try_from(sequence - 1)?)
        .await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let old = SqlitePool::connect("sqlite::memory:").await?;
    sqlx::raw_sql(OLD_DATABASE).execute(&old).await?;
    let app = App::builder().aggregate::<Account>().open("memory:").await?;
    let [ada, bob, cy] = ["ada", "bob", "cy"].map(|id| app.entity::<Account>(id));
    cy.send(Deposit(7)).await?;

    let interruption = import(&old, &app).await.expect_err("one row has no time");
    println!("the first run stops at {interruption:#}");
    let repair =
        r#"update events set metadata = '{"time":"2023-05-02T08:00:00Z"}' where sequence = 3"#;
    sqlx::query(repair).execute(&old).await?;
    assert_eq!(import(&old, &app).await?, 2, "the second run imports the rest");
    assert_eq!(bob.send(Deposit(1)).await?.reply, 6);
    assert_eq!(import(&old, &app).await?, 0, "a third run finds nothing to do");

    for (year, expected) in [(2021, 0), (2022, 100), (2023, 120), (2024, 123)] {
        let new_year: Timestamp = format!("{year}-01-01T00:00:00Z").parse()?;
        let balance = ada.at(new_year).await?.value.balance;
        println!("as {year} began, ada had {balance}");
        assert_eq!(balance, expected);
    }
    app.shutdown().await;
    Ok(())
}
