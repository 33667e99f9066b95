//! How much of a folder's disk comes back when nine tenths of its entities are purged, while
//! clients go on writing.
//!
//! The store is that of `service`: orders with random ids and interleaved histories, and two views.
//! Nine orders in ten are closed, the folder is measured, and a copy of it is put aside. Then 256
//! clients write to the other orders without a pause. After `--seconds` the app's clock jumps, so
//! that a policy purges all the closed ones. That lasts until the last segment has shrunk.
//!
//! The clients' own commits can outweigh what was there before. So the copy is given the same
//! commands without a purge, and the share that came back is the difference between the two
//! folders, over the size that they started from. The purged folder by itself is reported too.
//!
//! `--entities N --commands N` runs one size, `--writers N` changes the count of live clients, and
//! `--store fjall` takes that engine in place of sled.

mod disk;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use evenfold::{App, Clock, Timestamp};
use evenfold_benches::orders::{AddLine, Close, Customer, Order, Summary, orders};
use evenfold_benches::report::{Figures, argument, measuring_time};
use evenfold_benches::requests::{Request, Size};
use evenfold_benches::service::{CLIENTS, send_all};
use evenfold_benches::site::Site;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::disk::Usage;

const SIZES: [Size; 2] =
    [Size { entities: 50_000, commands: 250_000 }, Size { entities: 500_000, commands: 1_500_000 }];
const KEPT_ONE_IN: u64 = 10;
const RETENTION: Duration = Duration::from_secs(7 * 365 * 24 * 60 * 60);
/// The space counts as given back once no segment has shrunk for this long.
const QUIET: Duration = Duration::from_secs(10);

#[tokio::main]
async fn main() -> Result<()> {
    let count = |flag| argument(flag).map(|text| text.parse::<u64>().context(flag)).transpose();
    let sizes = match (count("--entities")?, count("--commands")?) {
        (None, None) => SIZES.to_vec(),
        (Some(entities @ 10..), Some(commands @ 5..)) => vec![Size { entities, commands }],
        _ => bail!("give both --entities, from 10, and --commands, from 5"),
    };
    let writers = count("--writers")?.unwrap_or(CLIENTS);
    ensure!(writers > 0, "--writers must be at least 1");
    let mut figures = Figures::default();
    for size in sizes {
        run(size, writers, &mut figures).await?;
    }
    figures.finish();
    Ok(())
}

async fn run(size: Size, writers: u64, figures: &mut Figures) -> Result<()> {
    let (site, control) = (Site::new()?, Site::new()?);
    let (folder, copy) =
        site.folder().zip(control.folder()).context("--store must be a folder's")?;
    let clock = Clock::manual(Timestamp::from_micros(1_800_000_000_000_000));
    let open = async |site: &Site, clock: &Clock| {
        orders().clock(clock.clone()).purge_after::<Order>(RETENTION).open(&*site.location).await
    };
    let Size { entities, commands } = size;
    println!("{entities} orders, {commands} commands, {writers} live writers");
    println!("  {:<24} {:>8} {:>8} {:>8} {:>8}", "MB", "segments", "derived", "engine", "all");

    let app = open(&site, &clock).await?;
    let server = app.clone();
    send_all(size, move |request| add_line(server.clone(), request)).await?;
    let closed = close_most(&app, size).await?;
    finish(app).await?;
    let before = Usage::of(folder);
    before.print("before");
    disk::copy(folder, copy)?;

    let app = open(&site, &clock).await?;
    let live = Writers::start(&app, size, writers, u64::MAX);
    let (began, first) = (Instant::now(), live.sent());
    sleep(measuring_time()?).await;
    let rate_before = (live.sent() - first) as f64 / began.elapsed().as_secs_f64();
    let unmoved = Clock::manual(clock.now());
    clock.advance(RETENTION);
    let Purge { purged_in, shrunk_in, rate } = watch_purge(&app, folder, closed, &live).await?;
    let written = live.stop().await?;
    let left = app.view::<Summary>().scan().fold(0, |count, _| count + 1).await?.value;
    ensure!(left <= entities - closed, "{left} rows of orders are left");
    finish(app).await?;
    let after = Usage::of(folder);

    let app = open(&control, &unmoved).await?;
    Writers::start(&app, size, writers, written).join().await?;
    finish(app).await?;
    let unpurged = Usage::of(copy);
    unpurged.print("after, without the purge");
    after.print("after, with the purge");

    let share = (unpurged.total() - after.total()) / before.total();
    let (left, slowed) = (after.total() / before.total(), rate / rate_before);
    println!("  given back: {share:.2} of the size before");
    println!("  with {written} live commands in it, the folder is {left:.2} of the size before");
    println!("  {closed} purged in {purged_in:.1?}; the last segment shrank after {shrunk_in:.1?}");
    println!("  live writers: {rate_before:.0}/s before, {rate:.0}/s during, ratio {slowed:.2}");
    for (name, value) in [
        ("given_back", share),
        ("size_after_over_before", left),
        ("purge_seconds", purged_in.as_secs_f64()),
        ("reclaim_seconds", shrunk_in.as_secs_f64()),
        ("live_rate_over_before", slowed),
    ] {
        figures.set(format!("{name}_{entities}"), value);
    }
    Ok(())
}

async fn add_line(app: App, Request { order, key, line, .. }: Request) -> Result<()> {
    app.entity::<Order>(order.as_str()).send(AddLine(line)).once(key).await?;
    Ok(())
}

/// Gives how many it has closed.
async fn close_most(app: &App, size: Size) -> Result<u64> {
    let close =
        async |order| app.entity::<Order>(size.request_in_turn(order).order).send(Close).await;
    let orders = (0..size.entities).filter(|order| !order.is_multiple_of(KEPT_ONE_IN));
    let closed = stream::iter(orders).map(close).buffer_unordered(CLIENTS as usize);
    Ok(closed.try_fold(0, async |count, _| Ok(count + 1)).await?)
}

async fn finish(app: App) -> Result<()> {
    let (summaries, customers) = (app.view::<Summary>(), app.view::<Customer>());
    futures::try_join!(summaries.caught_up(), customers.caught_up())?;
    app.shutdown().await;
    Ok(())
}

/// Clients of the orders that stay. Each request follows from its number.
struct Writers {
    tasks: JoinSet<Result<()>>,
    next: Arc<AtomicU64>,
    end: Arc<AtomicU64>,
    done: Arc<AtomicU64>,
}

impl Writers {
    fn start(app: &App, size: Size, count: u64, commands: u64) -> Self {
        let (tasks, next, done) = Default::default();
        let mut writers = Self { tasks, next, end: Arc::new(commands.into()), done };
        for _ in 0..count {
            let [next, end, done] = [&writers.next, &writers.end, &writers.done].map(Arc::clone);
            let app = app.clone();
            writers.tasks.spawn(async move {
                loop {
                    let number = next.fetch_add(1, Relaxed);
                    if number >= end.load(Relaxed) {
                        return Ok(());
                    }
                    let kept =
                        fastrand::Rng::with_seed(number).fork().u64(..size.entities / KEPT_ONE_IN);
                    let turn = (size.commands + number) * size.entities + kept * KEPT_ONE_IN;
                    add_line(app.clone(), size.request_in_turn(turn)).await?;
                    done.fetch_add(1, Relaxed);
                }
            });
        }
        writers
    }

    fn sent(&self) -> u64 {
        self.done.load(Relaxed)
    }

    async fn stop(self) -> Result<u64> {
        self.end.store(0, Relaxed);
        self.join().await
    }

    /// Gives how many commands they have sent.
    async fn join(mut self) -> Result<u64> {
        while let Some(ended) = self.tasks.join_next().await {
            ended??;
        }
        Ok(self.sent())
    }
}

struct Purge {
    purged_in: Duration,
    shrunk_in: Duration,
    /// The live writers' commands a second, until the later of the two.
    rate: f64,
}

async fn watch_purge(app: &App, folder: &Path, closed: u64, live: &Writers) -> Result<Purge> {
    let (began, first, mut sizes) = (Instant::now(), live.sent(), disk::segments(folder));
    let (mut purged_in, mut shrunk_in) = (None, Duration::ZERO);
    let (mut busy_for, mut sent) = (Duration::ZERO, 0);
    while purged_in.is_none() || began.elapsed() < busy_for + QUIET {
        sleep(Duration::from_millis(200)).await;
        let now = disk::segments(folder);
        let has_shrunk =
            now.iter().any(|(path, size)| sizes.get(path).is_some_and(|was| size < was));
        sizes = now;
        if has_shrunk {
            shrunk_in = began.elapsed();
        }
        if has_shrunk || purged_in.is_none() {
            (busy_for, sent) = (began.elapsed(), live.sent() - first);
        }
        if purged_in.is_none() {
            let status = app.status().await.retention.pop().context("the app has no policy")?;
            ensure!(status.last_error.is_none(), "a purge has failed: {:?}", status.last_error);
            purged_in = (status.purged >= closed).then_some(busy_for);
        }
    }
    let rate = sent as f64 / busy_for.as_secs_f64();
    Ok(Purge { purged_in: purged_in.unwrap_or_default(), shrunk_in, rate })
}
