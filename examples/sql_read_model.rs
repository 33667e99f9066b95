//! A table in SQLite that counts each deposit exactly once, because Evenfold stores its checkpoint
//! in the same transaction. On PostgreSQL only the pool and the types' names differ.
//!
//! `cargo run --example sql_read_model --features sqlx`

mod account;

use account::{Account, Deposit};
use evenfold::{App, Batch, Commits, HandlerError, SqlReadModel, async_trait};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{Sqlite, SqliteConnection, SqlitePool};

const SCHEMA: &str = "create table balances (account text primary key, balance bigint not null)";

const ADD: &str = "
    insert into balances values ($1, $2)
    on conflict (account) do update set balance = balances.balance + $2";

struct Balances;

#[async_trait]
impl SqlReadModel<Sqlite> for Balances {
    fn select(&self, all: Commits) -> Commits {
        all.of::<Account>()
    }

    async fn apply(&self, sql: &mut SqliteConnection, batch: &Batch) -> Result<(), HandlerError> {
        for commit in &batch.commits {
            for fact in commit.facts::<Account>()? {
                let amount = i64::from(fact.event.amount);
                sqlx::query(ADD).bind(fact.id).bind(amount).execute(&mut *sql).await?;
            }
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let file = SqliteConnectOptions::new()
        .filename(folder.path().join("balances.sqlite"))
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal);
    let pool = SqlitePool::connect_with(file).await?;
    sqlx::query(SCHEMA).execute(&pool).await?;

    for run in 1..=2 {
        let app = App::builder()
            .aggregate::<Account>()
            .sql_read_model("balances", pool.clone(), Balances)
            .open(folder.path().join("journal"))
            .await?;

        app.entity::<Account>("ada").send(Deposit(30)).await?;
        let receipt = app.entity::<Account>("bob").send(Deposit(12)).await?;
        app.handler("balances").reached(receipt.position).await?;

        let sum = sqlx::query_scalar("select sum(balance) from balances");
        let total: i64 = sum.fetch_one(&pool).await?;
        println!("after run {run}, SQLite says that the bank holds {total}");
        assert_eq!(total, run * 42);
        app.shutdown().await;
    }
    pool.close().await;
    Ok(())
}
