//! The deposits on disintegrate, in PostgreSQL.
//!
//! It takes no snapshots, because histories stay a few events long.

use std::convert::Infallible;

use anyhow::Result;
use disintegrate::serde::json::Json;
use disintegrate::{
    Decision, DecisionError, Event, EventStore, NoSnapshot, StateMutate, StateQuery,
};
use disintegrate_postgres::{Error, PgEventStore, decision_maker};
use evenfold_benches::bank::ACCOUNTS;
use serde::{Deserialize, Serialize};
use sqlx::PgPool;

use crate::load::{Load, Score};
use crate::sql::{PoolSize, in_postgres};

#[derive(Debug, Clone, PartialEq, Eq, Event, Serialize, Deserialize)]
enum AccountEvent {
    Deposited {
        #[id]
        account: i64,
        amount: u64,
    },
}

#[derive(Clone, StateQuery, Serialize, Deserialize)]
#[state_query(AccountEvent)]
struct Account {
    #[id]
    account: i64,
    balance: u64,
}

impl StateMutate for Account {
    fn mutate(&mut self, AccountEvent::Deposited { amount, .. }: AccountEvent) {
        self.balance += amount;
    }
}

#[derive(Clone, Copy)]
struct Deposit {
    account: i64,
    amount: u64,
}

impl Decision for Deposit {
    type Event = AccountEvent;
    type StateQuery = Account;
    type Error = Infallible;

    fn state_query(&self) -> Account {
        Account { account: self.account, balance: 0 }
    }

    fn process(&self, _: &Account) -> Result<Vec<AccountEvent>, Infallible> {
        Ok(vec![AccountEvent::Deposited { account: self.account, amount: self.amount }])
    }
}

pub async fn on_postgres(load: Load, url: &str) -> Result<Score> {
    load.at_best(PoolSize::up_to(32, load), async |load, size| {
        in_postgres(url, size, async |pool, _| rate(load, pool).await).await
    })
    .await
}

async fn rate(load: Load, pool: &PgPool) -> Result<f64> {
    create_tables(pool).await?;
    let store = PgEventStore::new_uninitialized(pool.clone(), Json::<AccountEvent>::default());

    // Its appends are serializable transactions. Until the table has rows and statistics, those on
    // different accounts often conflict too, so it alone starts with an event for each account.
    let opened = (0..ACCOUNTS as i64).map(|account| AccountEvent::Deposited { account, amount: 0 });
    store.append_without_validation(opened.collect()).await?;
    sqlx::raw_sql("analyze event").execute(pool).await?;

    let bank = decision_maker(store, NoSnapshot);
    let run = load.run(move |account, amount| {
        let (bank, deposit) = (bank.clone(), Deposit { account: account as i64, amount });
        async move {
            loop {
                match bank.make(deposit).await {
                    Err(error) if is_conflict(&error) => {}
                    result => return Ok(result.map(drop)?),
                }
            }
        }
    });
    let run = run.await?;
    let stored: i64 = sqlx::query_scalar("select count(*) from event").fetch_one(pool).await?;
    run.rate((stored - ACCOUNTS as i64).try_into()?)
}

/// One of disintegrate's functions has a hexadecimal number, which PostgreSQL reads only from
/// version 16. So they are created unchecked, and that number is then respelled in decimal.
pub async fn create_tables(pool: &PgPool) -> Result<()> {
    let options = (*pool.connect_options()).clone().options([("check_function_bodies", "off")]);
    let unchecked = PgPool::connect_with(options).await?;
    PgEventStore::try_new(unchecked.clone(), Json::<AccountEvent>::default()).await?;
    unchecked.close().await;
    let source = "select pg_get_functiondef('event_store_begin_epoch'::regproc)";
    let source: String = sqlx::query_scalar(source).fetch_one(pool).await?;
    sqlx::raw_sql(&source.replace("0xFFFFFFFF", &u32::MAX.to_string())).execute(pool).await?;
    Ok(())
}

/// A serialization failure before the commit comes as the database's own error.
pub fn is_conflict<E>(error: &DecisionError<E>) -> bool {
    let DecisionError::StateStore(error) = error else { return false };
    match error.downcast_ref() {
        Some(Error::Concurrency) => true,
        Some(Error::Database(sqlx::Error::Database(error))) => {
            error.code().is_some_and(|code| code == "40001")
        }
        _ => false,
    }
}
