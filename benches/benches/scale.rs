//! Memory and speed as a store grows tenfold, and the cost of loading a long history.
//!
//! Each size runs in a process of its own, so that its peak memory is its own. Entities come in
//! a moving crowd, as customers do: each gets its ten events while it is among 8,000 active ones.
//! Their ids are scattered, so no store can profit from their order.
//!
//! `--store fjall` measures that engine. `--events` sets the large size, ten million by default;
//! the small size and the long history are a tenth of it.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use evenfold::{App, Builder, Clock, Commits, Position, Timestamp};
use evenfold_benches::bank::{Account, Deposit, Statement};
use evenfold_benches::load::closed_loop;
use evenfold_benches::process::peak_mb;
use evenfold_benches::report::{Figures, argument};
use evenfold_benches::site::Site;
use evenfold_benches::times::Times;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

const BOOKMARK: &str = "midway";
const CLIENTS: u64 = 256;
const CROWD: u64 = 8000;
const EVENTS_EACH: u64 = 10;

/// What the writing process reports.
#[derive(Serialize, Deserialize)]
struct Growth {
    peak_mb: f64,
    /// Commands per second in each tenth.
    rates: Vec<f64>,
    /// A time between the two halves of the events, where the bookmark is too.
    midway: Timestamp,
}

struct Run {
    growth: Growth,
    /// Commands per second to entities that mostly have to be loaded.
    cold: f64,
    disk_per_event: f64,
    /// From a killed store to the answer of a latest read.
    reopen: Duration,
    /// From asking to the first commit.
    to_bookmark: Duration,
    to_time: Duration,
}

#[tokio::main]
async fn main() -> Result<()> {
    let events = argument("--events").map_or(Ok(10_000_000), |text| text.parse());
    let events: u64 = events.context("--events")?;
    if let Some(location) = argument("--write") {
        return write_until_killed(&location, events).await;
    }
    ensure!(
        events >= 10_000 && events.is_multiple_of(1000),
        "--events takes thousands, from 10000"
    );
    println!(
        "    events  peak MB 2nd 10th/s     last/s   cold/s  B/event    reopen  bookmark      time"
    );
    let (small, large) = (run(events / 10).await?, run(events).await?);
    let (short, long) = (load_time(1000).await?, load_time(events / 10).await?);
    println!("loading an entity: {short:.2?} with 1000 events, {long:.2?} with {}", events / 10);

    let mut figures = Figures::default();
    figures.set("peak_mb", large.growth.peak_mb);
    figures.set("memory_growth", large.growth.peak_mb / small.growth.peak_mb);
    figures.set("late_share", large.growth.rates[9] / large.growth.rates[1]);
    figures.set("cold_share", large.cold / large.growth.rates[9]);
    figures.set("recovery_growth", long.div_duration_f64(short));
    figures.set("disk_per_event", large.disk_per_event);
    figures.set("reopen_seconds", large.reopen.as_secs_f64());
    figures.set("bookmark_seconds", large.to_bookmark.as_secs_f64());
    figures.set("seek_seconds", large.to_time.as_secs_f64());
    figures.finish();
    Ok(())
}

async fn run(events: u64) -> Result<Run> {
    let site = Site::new()?;
    let folder = site.folder().context("this benchmark is for sled and fjall")?;
    let growth = grow_apart(&site.location, events)?;
    let disk = size_of_folder(folder)?;

    let began = Instant::now();
    let app = bank().open(&site.location).await?;
    let statements = app.view::<Statement>();
    ensure!(statements.get(scattered(0)).await?.value.is_some(), "a row is missing");
    let reopen = began.elapsed();
    statements.caught_up().await?;
    let stored = statements.scan().fold(0, |sum, item| sum + item.row.paid_in).await?.value;
    ensure!(stored >= events, "{events} deposits were made, and {stored} outlived the kill");

    let (to_bookmark, at_bookmark) = first_of(app.commits().resume(BOOKMARK)).await?;
    let (to_time, at_time) = first_of(app.commits().since(growth.midway)).await?;
    ensure!(at_bookmark == at_time, "the bookmark is at {at_bookmark}, and its time at {at_time}");

    // Most of these go to an entity that has to be loaded.
    let (time, sender) = (Duration::from_secs(3), app.clone());
    let cold = closed_loop(64, time, move |number| {
        let id = scattered(number % (events / EVENTS_EACH));
        let sent = sender.entity::<Account>(id).send(Deposit(1));
        async { Ok(sent.await.map(drop)?) }
    });
    let cold = cold.await? as f64 / time.as_secs_f64();
    app.shutdown().await;

    let disk_per_event = disk as f64 / stored as f64;
    let (peak_mb, second, last) = (growth.peak_mb, growth.rates[1], growth.rates[9]);
    println!(
        "{events:>10} {peak_mb:>8.0} {second:>10.0} {last:>10.0} {cold:>8.0} {disk_per_event:>8.0} {reopen:>9.1?} {to_bookmark:>9.1?} {to_time:>9.1?}"
    );
    Ok(Run { growth, cold, disk_per_event, reopen, to_bookmark, to_time })
}

/// Has another process fill the store, and kills it while it is writing.
fn grow_apart(location: &str, events: u64) -> Result<Growth> {
    let mut writer = Command::new(std::env::current_exe()?)
        .args(["--write", location, "--events", &events.to_string()])
        .stdout(Stdio::piped())
        .spawn()?;
    let report = writer.stdout.take().and_then(|output| BufReader::new(output).lines().next());
    writer.kill()?;
    writer.wait()?;
    Ok(serde_json::from_str(&report.context("the writer has failed")??)?)
}

async fn first_of(commits: Commits) -> Result<(Duration, Position)> {
    let began = Instant::now();
    let first = commits.read().try_next().await?.context("no commit follows")?;
    Ok((began.elapsed(), first.position()))
}

fn bank() -> Builder {
    App::builder().aggregate::<Account>().projection::<Statement>()
}

/// A different id for each number, in no order.
fn scattered(number: u64) -> u64 {
    (number as u32).wrapping_mul(0x9e37_79b1).into()
}

async fn write_until_killed(location: &str, events: u64) -> Result<()> {
    let (app, entities) = (bank().open(location).await?, events / EVENTS_EACH);
    let (mut rates, mut midway) = (Vec::new(), Timestamp::EPOCH);
    for tenth in 0..10 {
        if tenth == 5 {
            app.bookmarks().set(BOOKMARK, app.end().await?).await?;
            midway = Clock::default().now();
        }
        let (began, next) = (Instant::now(), Arc::new(AtomicU64::new(tenth * events / 10)));
        let client = |_| {
            tokio::spawn(deposit(app.clone(), next.clone(), (tenth + 1) * events / 10, entities))
        };
        try_join_all((0..CLIENTS).map(client)).await?.into_iter().collect::<Result<()>>()?;
        app.view::<Statement>().caught_up().await?;
        rates.push((events / 10) as f64 / began.elapsed().as_secs_f64());
    }
    let rows = app.view::<Statement>().scan();
    let paid_in = rows.fold(0, |sum, item| sum + item.row.paid_in).await?.value;
    ensure!(paid_in == events, "{events} deposits were made, and the view has {paid_in}");
    let growth = Growth { peak_mb: peak_mb()?, rates, midway };

    // The report brings the kill, which has to come with writes in flight and rows unstored.
    let next = Arc::new(AtomicU64::new(0));
    let client = |_| tokio::spawn(deposit(app.clone(), next.clone(), events, entities));
    let clients: Vec<_> = (0..CLIENTS).map(client).collect();
    while next.load(Relaxed) < events / 100 && !clients.iter().any(|it| it.is_finished()) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    println!("{}", serde_json::to_string(&growth)?);
    try_join_all(clients).await?.into_iter().collect()
}

async fn deposit(app: App, next: Arc<AtomicU64>, end: u64, entities: u64) -> Result<()> {
    loop {
        let event = next.fetch_add(1, Relaxed);
        if event >= end {
            return Ok(());
        }
        let first = event / (CROWD * EVENTS_EACH) * CROWD;
        let entity = first + event % CROWD.min(entities - first);
        app.entity::<Account>(scattered(entity)).send(Deposit(1)).await?;
    }
}

/// The time to load an entity with about this many events, in an app that has just opened.
///
/// It depends on how many follow the last snapshot, so it is the mean over ten lengths, spread
/// over the 500 events between two snapshots. Each length gives the median of three loads.
async fn load_time(events: u64) -> Result<Duration> {
    let site = Site::new()?;
    let accounts = || App::builder().aggregate::<Account>().open(&site.location);
    let (mut stored, mut total) = (0, Duration::ZERO);
    for length in (events..events + 500).step_by(50) {
        let app = accounts().await?;
        let deposit = |_| app.entity::<Account>(1).send(Deposit(1)).into_future();
        let deposits = stream::iter(stored..length).map(deposit).buffer_unordered(100);
        deposits.try_for_each(async |_| Ok(())).await?;
        app.shutdown().await;
        stored = length;

        let mut times = Vec::new();
        for _ in 0..3 {
            let (app, began) = (accounts().await?, Instant::now());
            let balance = app.entity::<Account>(1).read(|account| account.balance).await?;
            times.push(began.elapsed());
            ensure!(balance.value == length, "the entity has lost events");
            app.shutdown().await;
        }
        total += Times::from_iter(times).median();
    }
    Ok(total / 10)
}

/// The room that its files take, which for a sparse one is less than its length.
fn size_of_folder(path: &Path) -> Result<u64> {
    let size = |entry: std::io::Result<std::fs::DirEntry>| {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            size_of_folder(&entry.path())
        } else {
            Ok(entry.metadata()?.blocks() * 512)
        }
    };
    std::fs::read_dir(path)?.map(size).sum()
}
