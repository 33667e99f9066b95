//! The transactions and syncs that one node costs PostgreSQL, by the server's own statistics.
//!
//! An app with one view, and then one with 30 views and 10 handlers, lies idle for `--seconds`.
//! The larger then gets commands that none of its processors reads: 1.5 seconds apart, and 20 a
//! second. A command's cost is all that was counted meanwhile, less the idle rate.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use evenfold::{App, Builder, Delivery, Fact, Handle, Handler, HandlerError, Start, async_trait};
use evenfold_benches::load::{in_namespace, new_namespace};
use evenfold_benches::report::{Figures, measuring_time};
use tokio::time::sleep;
use tokio_postgres::{Client, NoTls};

use crate::domain::{Alarms, Sensor, Signal};

/// A session that has fallen idle reports its last counts up to ten seconds later.
const SETTLE: Duration = Duration::from_secs(12);

struct Pager;

#[async_trait]
impl Handle<Sensor> for Pager {
    async fn handle(&self, _: &Fact<'_, Sensor>, _: &Delivery) -> Result<(), HandlerError> {
        Ok(())
    }
}

fn one_view() -> Builder {
    App::builder().aggregate::<Sensor>().projection::<Alarms<0>>()
}

fn many_processors() -> Builder {
    macro_rules! with_views {
        ($($number:literal)+) => { one_view()$(.projection::<Alarms<$number>>())+ };
    }
    let views = with_views!(
        1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29
    );
    (0..10).fold(views, |builder, number| {
        let handler = Handler::new(format!("pager-{number}"), Start::Beginning, Pager);
        builder.handler(handler.of::<Sensor>().tagged("rare"))
    })
}

/// Transactions and syncs.
type Counts = [f64; 2];

struct Statistics(Client);

impl Statistics {
    async fn read(&self) -> Result<Counts> {
        // Version 18 has moved the count of syncs elsewhere, and then it is not a number.
        const COUNTS: &str = "
            select (xact_commit + xact_rollback)::float8,
                coalesce((select (to_jsonb(wal) ->> 'wal_sync')::float8 from pg_stat_wal wal), 'NaN')
            from pg_stat_database where datname = current_database()";
        let row = self.0.query_typed(COUNTS, &[]).await?.remove(0);
        Ok([row.get(0), row.get(1)])
    }

    /// What was counted during `work`, and the seconds that it took.
    async fn during(&self, work: impl Future<Output = Result<()>>) -> Result<(Counts, f64)> {
        let (before, began) = (self.read().await?, Instant::now());
        work.await?;
        let after = self.read().await?;
        Ok(([0, 1].map(|kind| after[kind] - before[kind]), began.elapsed().as_secs_f64()))
    }

    /// The counts for each second in which nothing is asked of an app that has just opened.
    async fn idle(&self, app: &App) -> Result<Counts> {
        app.entity::<Sensor>(0).send(Signal::Alarmed).await?;
        sleep(SETTLE).await;
        let wait = async {
            sleep(measuring_time()?).await;
            Ok(())
        };
        let (counts, seconds) = self.during(wait).await?;
        Ok(counts.map(|count| count / seconds))
    }

    async fn per_command(
        &self,
        app: &App,
        idle: Counts,
        count: u32,
        gap: Duration,
    ) -> Result<Counts> {
        let send = async {
            for _ in 0..count {
                app.entity::<Sensor>(0).send(Signal::Measured).await?;
                sleep(gap).await;
            }
            sleep(SETTLE).await;
            Ok(())
        };
        let (counts, seconds) = self.during(send).await?;
        Ok([0, 1].map(|kind| (counts[kind] - idle[kind] * seconds) / f64::from(count)))
    }
}

pub async fn measure(url: &str, figures: &mut Figures) -> Result<()> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    let statistics = Statistics(client);

    let app = one_view().open(in_namespace(url, &new_namespace())).await?;
    let one = statistics.idle(&app).await?;
    app.shutdown().await;

    let app = many_processors().open(in_namespace(url, &new_namespace())).await?;
    let many = statistics.idle(&app).await?;
    let lone = statistics.per_command(&app, many, 10, Duration::from_millis(1500)).await?;
    let steady = statistics.per_command(&app, many, 100, Duration::from_millis(50)).await?;
    let status = app.status().await;
    let mut shards = status.views.iter().chain(&status.handlers).flat_map(|it| &it.shards);
    ensure!(shards.all(|shard| shard.checkpoint == status.end), "a checkpoint has stayed behind");
    app.shutdown().await;

    println!("{:<44} {:>12} {:>6}", "", "transactions", "syncs");
    for (key, label, [transactions, syncs]) in [
        ("idle_one", "idle second, 1 view", one),
        ("idle_many", "idle second, 30 views and 10 handlers", many),
        ("idle_ratio", "ratio", [0, 1].map(|kind| many[kind] / one[kind])),
        ("unread_lone", "unread command, 1.5 s apart", lone),
        ("unread_steady", "unread command, 20 a second", steady),
    ] {
        println!("{label:<44} {transactions:>12.2} {syncs:>6.2}");
        figures.set(format!("transactions_{key}"), transactions);
        figures.set(format!("syncs_{key}"), syncs);
    }
    Ok(())
}
