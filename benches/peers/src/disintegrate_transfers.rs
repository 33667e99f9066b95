//! The transfers on disintegrate, in PostgreSQL, with no view.
//!
//! It rejects a transfer whose accounts have changed since it read them, so 256 clients at once
//! would mostly retry. It is given its best instead: only as many run at once as the pool has
//! connections, and hot accounts load from snapshots.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use disintegrate::serde::json::Json;
use disintegrate::{Decision, Event, EventStore, StateMutate, StateQuery, WithSnapshot};
use disintegrate_postgres::{PgEventStore, PgSnapshotter, decision_maker};
use evenfold_benches::load::closed_loop;
use evenfold_benches::transfers::{ACCOUNTS, OPENING_BALANCE, Popularity};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use tokio::sync::Semaphore;

use crate::disintegrate_bank::{create_tables, is_conflict};
use crate::load::{Load, Run, Score};
use crate::sql::{PoolSize, in_postgres};

const SNAPSHOT_EVERY: u64 = 10;

#[derive(Debug, Clone, PartialEq, Eq, Event, Serialize, Deserialize)]
enum AccountEvent {
    Deposited {
        #[id]
        account: i64,
        amount: u64,
    },
    Withdrawn {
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
    fn mutate(&mut self, event: AccountEvent) {
        match event {
            AccountEvent::Deposited { amount, .. } => self.balance += amount,
            AccountEvent::Withdrawn { amount, .. } => self.balance -= amount,
        }
    }
}

#[derive(Clone, Copy)]
struct Transfer {
    from: i64,
    to: i64,
    amount: u64,
}

impl Decision for Transfer {
    type Event = AccountEvent;
    type StateQuery = (Account, Account);
    type Error = std::io::Error;

    fn state_query(&self) -> (Account, Account) {
        (Account { account: self.from, balance: 0 }, Account { account: self.to, balance: 0 })
    }

    fn process(&self, (from, _): &(Account, Account)) -> Result<Vec<AccountEvent>, Self::Error> {
        let &Self { amount, to, .. } = self;
        if amount > from.balance {
            return Err(std::io::Error::other("the account is overdrawn"));
        }
        Ok(vec![
            AccountEvent::Withdrawn { account: from.account, amount },
            AccountEvent::Deposited { account: to, amount },
        ])
    }
}

pub async fn on_postgres(load: Load, url: &str, popularity: &Popularity) -> Result<Score> {
    load.at_best(PoolSize::up_to(16, load), async |load, size| {
        in_postgres(url, size, async |pool, _| rate(load, pool, size, popularity.clone()).await)
            .await
    })
    .await
}

async fn rate(load: Load, pool: &PgPool, size: PoolSize, popularity: Popularity) -> Result<f64> {
    create_tables(pool).await?;
    let store = PgEventStore::new_uninitialized(pool.clone(), Json::<AccountEvent>::default());
    let open = |account| AccountEvent::Deposited { account, amount: OPENING_BALANCE };
    for first in (0..ACCOUNTS as i64).step_by(10_000) {
        store.append_without_validation((first..first + 10_000).map(open).collect()).await?;
    }
    sqlx::raw_sql("analyze event").execute(pool).await?;

    let snapshots = WithSnapshot::new(PgSnapshotter::try_new(pool.clone(), SNAPSHOT_EVERY).await?);
    let (bank, turns) =
        (decision_maker(store, snapshots), Arc::new(Semaphore::new(size.0 as usize)));
    let began = Instant::now();
    let acknowledged = closed_loop(load.clients, load.time, move |seed| {
        let (from, to, amount) = popularity.transfer(seed);
        let transfer = Transfer { from: from as i64, to: to as i64, amount };
        let (bank, turns) = (bank.clone(), turns.clone());
        async move {
            let _turn = turns.acquire().await?;
            loop {
                match bank.make(transfer).await {
                    Err(error) if is_conflict(&error) => {}
                    result => return Ok(result.map(drop)?),
                }
            }
        }
    });
    let run = Run { acknowledged: acknowledged.await?, elapsed: began.elapsed() };
    let stored: i64 = sqlx::query_scalar("select count(*) from event").fetch_one(pool).await?;
    run.rate((u64::try_from(stored)? - ACCOUNTS) / 2)
}
