//! What live queries cost, on the orders of the benchmark `service`. Each query is for one
//! customer's first ten orders, through an index.
//!
//! | Part | Compares |
//! |---|---|
//! | `send` | the median of ten sends a second under 5,000 query watches, with that under 5,000 key watches |
//! | `throughput` | 256 clients under a query watch for each of 10,000 customers, with none |
//! | `pending` | a repeated query on a paused view with 50,000 rows pending, with none; and gives the memory that 100 at once add, before anything is folded |
//!
//! Every write is to a row that is watched, and every watch is polled by a task of its own. A run
//! under watches lasts until each of them has the true answer. The two sides of a ratio take turns.
//! Memory is counted by the allocator, which slows both sides a little.
//!
//! `--only PART` runs one part, `--seconds` is the length of a turn, 3 by default, and `--store`
//! takes `fjall` or a server's URL in place of sled.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use evenfold::{App, Page, Query, Watch};
use evenfold_benches::load::closed_loop;
use evenfold_benches::orders::{AddLine, Customer, Order, Summary, orders};
use evenfold_benches::report::{Figures, argument};
use evenfold_benches::requests::{ORDERS_PER_CUSTOMER, Request, Size};
use evenfold_benches::service::CLIENTS;
use evenfold_benches::site::Site;
use evenfold_benches::times::Times;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use peak_alloc::PeakAlloc;
use tokio::task::JoinSet;

#[global_allocator]
static MEMORY: PeakAlloc = PeakAlloc;

const PARTS: [&str; 3] = ["send", "throughput", "pending"];
const TURNS: [bool; 4] = [false, true, true, false];

#[tokio::main]
async fn main() -> Result<()> {
    // On a worker, as an application's code is.
    tokio::spawn(run()).await?
}

async fn run() -> Result<()> {
    let seconds =
        argument("--seconds").map_or(Ok(3.0), |text| text.parse()).context("--seconds")?;
    let (time, only) = (Duration::try_from_secs_f64(seconds)?, argument("--only"));
    ensure!(
        only.as_deref().is_none_or(|only| PARTS.contains(&only)),
        "--only takes one of {PARTS:?}"
    );
    let wants = |part| only.as_ref().is_none_or(|only| only == part);

    let mut figures = Figures::default();
    if wants("send") {
        send(time, &mut figures).await?;
    }
    if wants("throughput") {
        throughput(time, &mut figures).await?;
    }
    if wants("pending") {
        pending(&mut figures).await?;
    }
    figures.finish();
    Ok(())
}

/// An app in which each customer's orders have a line.
struct Shop {
    app: App,
    size: Size,
    /// How many lines have been added.
    lines: Arc<AtomicU64>,
    _site: Site,
}

impl Shop {
    async fn open(customers: u64) -> Result<Self> {
        let site = Site::new()?;
        let app = orders().open(&site.location).await?;
        let size = Size { entities: customers * ORDERS_PER_CUSTOMER, commands: 0 };
        let shop = Self { app, size, lines: Arc::default(), _site: site };
        shop.add_to_each().await?;
        shop.confirm().await?;
        Ok(shop)
    }

    async fn add_to_each(&self) -> Result<()> {
        let first = self.lines.fetch_add(self.size.entities, Relaxed);
        let add = |number| add_line(self.app.clone(), self.size.request_in_turn(number));
        let added = stream::iter(first..first + self.size.entities).map(add);
        added.buffer_unordered(CLIENTS as usize).try_collect().await
    }

    async fn confirm(&self) -> Result<()> {
        self.app.view::<Summary>().caught_up().await?;
        Ok(self.app.view::<Customer>().caught_up().await?)
    }

    /// A request to the first order of each customer.
    fn first_orders(&self) -> impl Iterator<Item = Request> {
        let numbers = (0..self.size.entities).step_by(ORDERS_PER_CUSTOMER as usize);
        numbers.map(|number| self.size.request_in_turn(number))
    }

    fn query(&self, customer: &str) -> Query<Summary, String> {
        self.app.view::<Summary>().by(Summary::CUSTOMER).equal(customer).limit(10)
    }

    async fn watch_customers(&self) -> Result<Watchers> {
        let watches = self.first_orders().map(|first| self.query(&first.line.customer).watch());
        let lines = |page: &Page<Summary>| page.items.iter().map(|item| item.row.lines).sum();
        Watchers::start(watches.collect(), lines).await
    }

    async fn watch_first_orders(&self) -> Result<Watchers> {
        let view = self.app.view::<Summary>();
        let watches = self.first_orders().map(|first| view.get(first.order).watch());
        Watchers::start(watches.collect(), |row| row.as_ref().map_or(0, |row| row.lines)).await
    }
}

async fn add_line(app: App, Request { order, key, line, .. }: Request) -> Result<()> {
    Ok(app.entity::<Order>(order).send(AddLine(line)).once(key).await.map(drop)?)
}

/// Watches that are polled until this is dropped.
struct Watchers {
    tasks: JoinSet<Result<()>>,
    /// The lines that they have been told of since their first answers.
    lines: Arc<AtomicU64>,
    updates: Arc<AtomicU64>,
}

impl Watchers {
    async fn start<T: Send + 'static>(
        watches: Vec<Watch<T>>,
        lines_in: fn(&T) -> u64,
    ) -> Result<Self> {
        let mut all =
            Self { tasks: JoinSet::new(), lines: Arc::default(), updates: Arc::default() };
        for mut watch in watches {
            let mut known =
                lines_in(&watch.try_next().await?.context("a watch has ended")?.seen().value);
            let (lines, updates) = (all.lines.clone(), all.updates.clone());
            all.tasks.spawn(async move {
                while let Some(update) = watch.try_next().await? {
                    let now = lines_in(&update.seen().value);
                    lines.fetch_add(now - std::mem::replace(&mut known, now), Relaxed);
                    updates.fetch_add(1, Relaxed);
                }
                Ok(())
            });
        }
        Ok(all)
    }

    /// Waits until they have been told of this many new lines, and gives the count of updates.
    async fn until_told(mut self, lines: u64) -> Result<u64> {
        let began = Instant::now();
        while self.lines.load(Relaxed) != lines {
            self.tasks.try_join_next().transpose()?.transpose()?;
            ensure!(began.elapsed().as_secs() < 60, "the watchers never got the true answers");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(self.updates.load(Relaxed))
    }
}

async fn send(time: Duration, figures: &mut Figures) -> Result<()> {
    const WATCHES: u64 = 5000;
    let (shop, mut times) = (Shop::open(WATCHES).await?, [Vec::new(), Vec::new()]);
    let sends = (10.0 * time.as_secs_f64()).ceil() as u64;
    for are_queries in TURNS {
        let watchers = match are_queries {
            true => shop.watch_customers().await?,
            false => shop.watch_first_orders().await?,
        };
        for _ in 0..sends {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let round = shop.lines.fetch_add(1, Relaxed);
            let number =
                round * shop.size.entities + fastrand::u64(..WATCHES) * ORDERS_PER_CUSTOMER;
            let (request, began) = (shop.size.request_in_turn(number), Instant::now());
            add_line(shop.app.clone(), request).await?;
            times[usize::from(are_queries)].push(began.elapsed());
        }
        watchers.until_told(sends).await?;
    }
    shop.app.shutdown().await;
    let [keys, queries] = times.map(|times| Times::from_iter(times).median());
    let ratio = queries.div_duration_f64(keys);
    println!(
        "a send under 5,000 watches: {queries:.0?} of queries, {keys:.0?} of keys: {ratio:.2}"
    );
    figures.set("send_under_queries_over_keys", ratio);
    Ok(())
}

async fn throughput(time: Duration, figures: &mut Figures) -> Result<()> {
    let shop = Shop::open(10_000).await?;
    let (mut rates, mut updates, mut lag) = ([0.0; 2], 0.0, Duration::ZERO);
    for is_watched in TURNS {
        let watchers = if is_watched { Some(shop.watch_customers().await?) } else { None };
        let (app, size, lines, began) =
            (shop.app.clone(), shop.size, shop.lines.clone(), Instant::now());
        let add = move |_| add_line(app.clone(), size.request(lines.fetch_add(1, Relaxed)));
        let done = closed_loop(CLIENTS, time, add).await?;
        let ended = Instant::now();
        shop.confirm().await?;
        if let Some(watchers) = watchers {
            updates +=
                watchers.until_told(done).await? as f64 / began.elapsed().as_secs_f64() / 2.0;
            lag = lag.max(ended.elapsed());
        }
        rates[usize::from(is_watched)] += done as f64 / began.elapsed().as_secs_f64() / 2.0;
    }
    shop.app.shutdown().await;
    let [alone, watched] = rates;
    println!(
        "commands under 10,000 query watches: {watched:.0}/s, and {alone:.0}/s under none: {:.2}",
        watched / alone
    );
    println!(
        "  the watchers got {updates:.0} updates/s, and the last {lag:.0?} after the last reply"
    );
    figures.set("query_watched_share", watched / alone);
    Ok(())
}

async fn pending(figures: &mut Figures) -> Result<()> {
    let shop = Shop::open(5000).await?;
    let customers: Vec<_> = shop.first_orders().map(|first| first.line.customer).collect();
    let median = async |is_provisional: bool| {
        let mut times = Vec::new();
        for customer in &customers {
            let began = Instant::now();
            let seen = shop.query(customer).await?;
            times.push(began.elapsed());
            ensure!(
                (seen.value.items.len(), seen.provisional) == (10, is_provisional),
                "a wrong page"
            );
        }
        Ok(Times::from_iter(times).median())
    };
    let none = median(false).await?;

    shop.app.view::<Summary>().pause().await?;
    shop.add_to_each().await?;
    shop.app.view::<Customer>().caught_up().await?;
    MEMORY.reset_peak_usage();
    let (before, began) = (MEMORY.current_usage(), Instant::now());
    let at_once = customers[..100].iter().map(|it| tokio::spawn(shop.query(it).into_future()));
    try_join_all(at_once).await?.into_iter().try_for_each(|seen| seen.map(drop))?;
    let (first, added) = (began.elapsed(), (MEMORY.peak_usage() - before) as f64 / 1e6);
    let pending = median(true).await?;
    shop.app.shutdown().await;

    let ratio = pending.div_duration_f64(none);
    println!(
        "a query with 50,000 rows pending: {pending:.0?}, and {none:.0?} with none: {ratio:.2}"
    );
    println!("  the first 100, at once, took {first:.0?} and added {added:.1} MB");
    figures.set("pending_query_over_none", ratio);
    figures.set("pending_queries_mb", added);
    Ok(())
}
