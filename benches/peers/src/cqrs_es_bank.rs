//! The deposits on cqrs-es, in PostgreSQL and in SQLite.
//!
//! It takes no snapshots: histories stay a few events long, and a snapshot costs one more query.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use cqrs_es::event_sink::EventSink;
use cqrs_es::persist::{GenericQuery, PersistedEventRepository, PersistedEventStore};
use cqrs_es::{Aggregate, AggregateError, CqrsFramework, DomainEvent, EventEnvelope, Query, View};
use postgres_es::{PostgresEventRepository, PostgresViewRepository};
use serde::{Deserialize, Serialize};
use sqlite_es::SqliteEventRepository;

use crate::load::{Load, Run, Score};
use crate::sql::{self, PoolSize, in_postgres};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Deposited(u64);

impl DomainEvent for Deposited {
    fn event_type(&self) -> String {
        "Deposited".to_owned()
    }

    fn event_version(&self) -> String {
        "1".to_owned()
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Account(u64);

impl Aggregate for Account {
    const TYPE: &'static str = "account";
    type Command = u64;
    type Event = Deposited;
    type Error = Infallible;
    type Services = ();

    async fn handle(
        &mut self,
        amount: u64,
        (): &(),
        sink: &EventSink<Self>,
    ) -> Result<(), Infallible> {
        sink.write(Deposited(amount), self).await;
        Ok(())
    }

    fn apply(&mut self, Deposited(amount): Deposited) {
        self.0 += amount;
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Statement(u64);

impl View<Account> for Statement {
    fn update(&mut self, event: &EventEnvelope<Account>) {
        self.0 += event.payload.0;
    }
}

/// The columns and keys that postgres-es reads and writes.
pub const POSTGRES_EVENTS: &str = "
    create table events (
        aggregate_type text, aggregate_id text, sequence bigint, event_type text,
        event_version text, payload json, metadata json,
        primary key (aggregate_type, aggregate_id, sequence))";
const POSTGRES_VIEW: &str =
    "create table statements (view_id text primary key, version bigint, payload json)";

/// Without row ids, a commit writes one tree instead of two.
const SQLITE_TABLES: &str = "
    create table events (
        aggregate_type text, aggregate_id text, sequence integer, event_type text,
        event_version text, payload text, metadata text,
        primary key (aggregate_type, aggregate_id, sequence)) without rowid";

const COUNT: &str = "select count(*) from events";

pub async fn on_postgres(load: Load, url: &str, has_view: bool) -> Result<Score> {
    load.at_best(PoolSize::up_to(64, load), async |load, size| {
        in_postgres(url, size, async |pool, _| {
            sqlx::raw_sql(POSTGRES_EVENTS).execute(pool).await?;
            sqlx::raw_sql(POSTGRES_VIEW).execute(pool).await?;
            let mut views: Vec<Box<dyn Query<Account>>> = Vec::new();
            if has_view {
                let rows = PostgresViewRepository::<Statement, _>::new("statements", pool.clone());
                views.push(Box::new(GenericQuery::new(Arc::new(rows))));
            }
            let run = deposit(PostgresEventRepository::new(pool.clone()), views, load).await?;
            let stored: i64 = sqlx::query_scalar(COUNT).fetch_one(pool).await?;
            run.rate(stored.try_into()?)
        })
        .await
    })
    .await
}

pub async fn on_sqlite(load: Load) -> Result<Score> {
    load.at_best(PoolSize::up_to(8, load), async |load, size| {
        let folder = tempfile::tempdir()?;
        let pool = sql::sqlite(folder.path(), size).await?;
        sqlx::raw_sql(SQLITE_TABLES).execute(&pool).await?;
        let run = deposit(SqliteEventRepository::new(pool.clone()), Vec::new(), load).await?;
        let stored: i64 = sqlx::query_scalar(COUNT).fetch_one(&pool).await?;
        pool.close().await;
        run.rate(stored.try_into()?)
    })
    .await
}

async fn deposit(
    events: impl PersistedEventRepository + 'static,
    views: Vec<Box<dyn Query<Account>>>,
    load: Load,
) -> Result<Run> {
    let store = PersistedEventStore::new_event_store(events);
    let bank = Arc::new(CqrsFramework::new(store, views, ()));
    load.run(move |account, amount| {
        let (bank, id) = (bank.clone(), account.to_string());
        async move {
            loop {
                match bank.execute(&id, amount).await {
                    Err(AggregateError::AggregateConflict) => {}
                    result => return Ok(result?),
                }
            }
        }
    })
    .await
}
