//! The ordinary service on cqrs-es, in PostgreSQL.
//!
//! It has no keys for commands, so each event carries its key and the aggregate remembers them.
//! Its `GenericQuery` keeps only a row for each entity, and drops an update that meets a conflict.
//! So both views are written by hand as one statement, which also saves it a read and a commit.
//! It takes no snapshots, because histories stay a few events long.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use cqrs_es::event_sink::EventSink;
use cqrs_es::{Aggregate, AggregateError, DomainEvent, EventEnvelope, Query};
use evenfold_benches::orders::Line;
use evenfold_benches::requests::{Request, Size};
use evenfold_benches::service::send_all;
use postgres_es::{PostgresCqrs, postgres_cqrs};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;

use crate::cqrs_es_bank::POSTGRES_EVENTS;
use crate::load::{Score, fastest};
use crate::sql::{PoolSize, in_postgres};

const POOLS: [PoolSize; 5] = [PoolSize(4), PoolSize(8), PoolSize(16), PoolSize(32), PoolSize(64)];

/// An order's events may reach the views out of order. The sums do not depend on that, and a read
/// is checked against `last_line`.
const VIEWS: &str = "
    create table summaries (
        id text primary key, customer text, total bigint, lines bigint, last_line bigint);
    create index on summaries (customer);
    create index on summaries (total);
    create table customers (id text primary key, spent bigint, lines bigint);";

const UPDATE_VIEWS: &str = "
    with summary as (
        insert into summaries as old values ($1, $2, $3, 1, $4)
        on conflict (id) do update
        set total = old.total + $3, lines = old.lines + 1, last_line = greatest(old.last_line, $4))
    insert into customers as old values ($2, $3, 1)
    on conflict (id) do update set spent = old.spent + $3, lines = old.lines + 1";

const READ_BACK: &str = "select customer, total, lines, last_line from summaries where id = $1";

const TOTALS: [(&str, &str); 3] = [
    ("the events", "select count(*) from events"),
    ("the view of orders", "select sum(lines)::bigint from summaries"),
    ("the view of customers", "select sum(lines)::bigint from customers"),
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct LineAdded {
    key: String,
    line: Line,
}

impl DomainEvent for LineAdded {
    fn event_type(&self) -> String {
        "LineAdded".to_owned()
    }

    fn event_version(&self) -> String {
        "1".to_owned()
    }
}

/// cqrs-es gives no reply, so the line's number in its order is left in `reply`.
struct AddLine {
    event: LineAdded,
    reply: Arc<AtomicUsize>,
}

#[derive(Default, Serialize, Deserialize)]
struct Order {
    /// The key of each line.
    keys: Vec<String>,
}

impl Aggregate for Order {
    const TYPE: &'static str = "order";
    type Command = AddLine;
    type Event = LineAdded;
    type Error = Infallible;
    type Services = ();

    async fn handle(
        &mut self,
        AddLine { event, reply }: AddLine,
        (): &(),
        sink: &EventSink<Self>,
    ) -> Result<(), Infallible> {
        let known = self.keys.iter().position(|key| *key == event.key);
        reply.store(known.unwrap_or(self.keys.len()) + 1, Relaxed);
        if known.is_none() {
            sink.write(event, self).await;
        }
        Ok(())
    }

    fn apply(&mut self, event: LineAdded) {
        self.keys.push(event.key);
    }
}

#[derive(Clone)]
struct Views {
    pool: PgPool,
    /// The first error, which a query has no way to return.
    error: Arc<OnceLock<sqlx::Error>>,
}

#[async_trait]
impl Query<Order> for Views {
    async fn dispatch(&self, order: &str, events: &[EventEnvelope<Order>]) {
        for EventEnvelope { sequence, payload: LineAdded { line, .. }, .. } in events {
            let update = sqlx::query(UPDATE_VIEWS).bind(order).bind(&line.customer);
            let update = update.bind(line.amount() as i64).bind(*sequence as i64);
            if let Err(error) = update.execute(&self.pool).await {
                self.error.get_or_init(|| error);
            }
        }
    }
}

/// Tries each pool with a twentieth of the commands, and measures the fastest afresh with all.
pub async fn on_postgres(size: Size, url: &str) -> Result<Score> {
    let with =
        async |size, pool| in_postgres(url, pool, async |pool, _| rate(size, pool).await).await;
    let trial = Size { commands: size.commands / 20, ..size };
    let pool = fastest(POOLS, async |pool| with(trial, pool).await).await?;
    Ok(Score { rate: with(size, pool).await?, setting: pool.to_string() })
}

async fn rate(size: Size, pool: &PgPool) -> Result<f64> {
    sqlx::raw_sql(POSTGRES_EVENTS).execute(pool).await?;
    sqlx::raw_sql(VIEWS).execute(pool).await?;
    let views = Views { pool: pool.clone(), error: Arc::default() };
    let orders = Arc::new(postgres_cqrs(pool.clone(), vec![Box::new(views.clone())], ()));

    // Its views are updated before a command returns, so there is nothing to wait for afterwards.
    let meter =
        send_all(size, move |request| serve(orders.clone(), views.clone(), request)).await?;
    let cost = meter.stop(size.measured())?;

    for (holder, query) in TOTALS {
        let lines: i64 = sqlx::query_scalar(query).fetch_one(pool).await?;
        size.check(holder, lines.try_into()?)?;
    }
    Ok(cost.rate)
}

async fn serve(orders: Arc<PostgresCqrs<Order>>, views: Views, request: Request) -> Result<()> {
    let Request { order, key, line, is_read_back } = request;
    let (event, reply) = (LineAdded { key, line }, Arc::new(AtomicUsize::new(0)));
    loop {
        match orders.execute(&order, AddLine { event: event.clone(), reply: reply.clone() }).await {
            Err(AggregateError::AggregateConflict) => {}
            result => break result?,
        }
    }
    if let Some(error) = views.error.get() {
        bail!("the views could not be updated: {error}");
    }
    if is_read_back {
        let (_, _, _, last_line): (String, i64, i64, i64) =
            sqlx::query_as(READ_BACK).bind(&order).fetch_one(&views.pool).await?;
        ensure!(usize::try_from(last_line)? >= reply.load(Relaxed), "a read was stale");
    }
    Ok(())
}
