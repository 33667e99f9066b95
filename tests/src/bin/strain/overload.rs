//! Ten times the load that a store can take, beside a stalled view and a stalled subscriber.
//!
//! No small machine can offer ten times what sled takes, so the journal is slowed for that part.
//! Memory and throughput are judged only in runs that are long enough to be steady.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use evenfold::store::Location;
use evenfold::{App, Error, SendError, Subscription};
use evenfold_tests::bank::{Account, Deposit, Statement, Totals, bank};
use evenfold_tests::faults::Faults;
use evenfold_tests::wait::{in_time, until};
use futures::TryStreamExt;
use futures::future::try_join_all;
use tokio::time::{Instant, interval, timeout};

use crate::{HEAP, MIB};

const ACCOUNTS: u32 = 10_000;
const PENDING: u32 = 2048;
const TIMEOUT: Duration = Duration::from_secs(4);
const PAUSE_PER_COMMIT: Duration = Duration::from_micros(400);
const JUDGED_SECONDS: u32 = 30;
const JUDGED_COMMITS: u64 = 4_000_000;
/// Memory is sampled this often in each part.
const STEPS: u32 = 10;

/// How the calls have ended.
#[derive(Debug, Default)]
struct Tally {
    made: AtomicU64,
    acknowledged: AtomicU64,
    not_applied: AtomicU64,
    in_doubt: AtomicU64,
    cancelled: AtomicU64,
    /// Reads of the stalled view, which may fail as `Behind`.
    reads: AtomicU64,
    unexpected: AtomicU64,
    longest_millis: AtomicUsize,
}

impl Tally {
    fn ended(&self) -> u64 {
        let Self { acknowledged, not_applied, in_doubt, cancelled, reads, unexpected, .. } = self;
        let ends = [acknowledged, not_applied, in_doubt, cancelled, reads, unexpected];
        ends.iter().map(|count| count.load(SeqCst)).sum()
    }
}

pub async fn run(seconds: u32, commits: u64) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (store, faults) = Faults::around(Location::from(folder.path()).open().await?);
    let builder = bank().pending_commands(PENDING).timeout(TIMEOUT).tail(20_000);
    let app = builder.open(store).await?;
    app.view::<Statement>().pause().await?;
    let mut subscriber = app.commits().follow();
    let mut written = write(&app, |count| count < 1).await?;
    subscriber.try_next().await?;

    let mut filling = Vec::new();
    for step in 1..=u64::from(STEPS) {
        let wanted = (commits * step / u64::from(STEPS)).saturating_sub(written);
        written += write(&app, move |count| count < wanted).await?;
        filling.push(sample(format_args!("{written} commits")));
    }

    *faults.pause_per_commit.lock() = PAUSE_PER_COMMIT;
    let length = Duration::from_secs(seconds.into());
    let mut capacity = async || {
        let start = Instant::now();
        let count = write(&app, move |_| start.elapsed() < length / 6).await?;
        written += count;
        anyhow::Ok(count as f64 / start.elapsed().as_secs_f64())
    };
    let before = capacity().await?;
    let (tally, start) = (Arc::default(), Instant::now());
    let overloaded = offer(&app, 10.0 * before, length, &tally).await?;
    let (took, stopped) = (start.elapsed().as_secs_f64(), Instant::now());
    let served = tally.acknowledged.load(SeqCst) as f64 / took;
    until("every call has ended", async || tally.ended() == tally.made.load(SeqCst)).await;
    until("nothing is pending", async || app.status().await.pending_commands == 0).await;
    let drained = stopped.elapsed();
    let after = capacity().await?;
    let offered = tally.made.load(SeqCst) as f64 / took;
    println!("each second: {before:.0} before, {offered:.0} offered, {served:.0} acknowledged,");
    println!("and {after:.0} afterwards; drained in {drained:.1?}\n{tally:?}");

    ensure!(tally.unexpected.load(SeqCst) == 0, "a call ended in an error that overload is not");
    let stored = catch_up(&app, subscriber).await?;
    let least = written + tally.acknowledged.load(SeqCst);
    let most = least + tally.in_doubt.load(SeqCst) + tally.cancelled.load(SeqCst);
    ensure!((least..=most).contains(&stored), "{stored} are stored, not {least} to {most}");
    sample(format_args!("caught up with {stored} commits"));
    app.shutdown().await;

    if commits >= JUDGED_COMMITS {
        ensure!(is_flat(&filling), "memory grows with the journal");
    }
    if seconds >= JUDGED_SECONDS {
        ensure!(offered > 9.0 * before, "this machine could not offer the load");
        ensure!(is_flat(&overloaded), "memory grows under overload");
        ensure!(served > before / 2.0, "overload crowds out useful work");
        ensure!(after > 0.8 * before, "throughput has not recovered");
    }
    Ok(())
}

fn any_account(app: &App) -> evenfold::Entity<Account> {
    app.entity(fastrand::u32(..ACCOUNTS).to_string())
}

/// Has 256 clients deposit for as long as `goes_on` says of the count so far, and gives the count.
async fn write(app: &App, goes_on: impl Fn(u64) -> bool + Copy + Send + 'static) -> Result<u64> {
    let begun = Arc::new(AtomicU64::new(0));
    let client = |_| {
        let (app, begun, mut count) = (app.clone(), begun.clone(), 0);
        tokio::spawn(async move {
            while goes_on(begun.fetch_add(1, SeqCst)) {
                any_account(&app).send(Deposit(1)).timeout(100 * TIMEOUT).await?;
                count += 1;
            }
            Ok::<u64, SendError<_>>(count)
        })
    };
    let counts = try_join_all((0..256).map(client)).await?;
    counts.into_iter().sum::<Result<_, _>>().or_else(|error| bail!("a deposit failed: {error:?}"))
}

/// Starts calls at a fixed rate, whatever becomes of them, and gives the samples of the heap.
async fn offer(app: &App, rate: f64, length: Duration, tally: &Arc<Tally>) -> Result<Vec<usize>> {
    let (start, mut ticks) = (Instant::now(), interval(Duration::from_millis(2)));
    let mut samples = Vec::new();
    for step in 1..=STEPS {
        while start.elapsed() < length * step / STEPS {
            ticks.tick().await;
            let due = (start.elapsed().min(length).as_secs_f64() * rate) as u64;
            for _ in tally.made.fetch_max(due, SeqCst)..due {
                tokio::spawn(call(app.clone(), tally.clone()));
            }
        }
        let pending = app.status().await.pending_commands;
        ensure!(pending <= PENDING as usize, "{pending} commands are pending");
        samples.push(sample(format_args!("{:.0?} of overload", start.elapsed())));
    }
    Ok(samples)
}

/// Most callers wait. One in ten will not wait for room, one in ten leaves, and a few read.
async fn call(app: App, tally: Arc<Tally>) {
    let (start, deposit) = (Instant::now(), any_account(&app).send(Deposit(1)));
    let count_of = |sent| match sent {
        Ok(_) => &tally.acknowledged,
        Err(SendError::NotApplied(_)) => &tally.not_applied,
        Err(SendError::InDoubt(_)) => &tally.in_doubt,
        Err(_) => &tally.unexpected,
    };
    let count = match fastrand::u8(..100) {
        0 => match app.view::<Statement>().get("0").await {
            Ok(_) | Err(Error::Behind { .. }) => &tally.reads,
            Err(_) => &tally.unexpected,
        },
        1..=10 => count_of(async { deposit.enqueue()?.await }.await),
        11..=20 => {
            let time_limit = TIMEOUT.mul_f64(fastrand::f64());
            timeout(time_limit, deposit).await.map_or(&tally.cancelled, count_of)
        }
        _ => count_of(deposit.await),
    };
    tally.longest_millis.fetch_max(start.elapsed().as_millis() as usize, SeqCst);
    count.fetch_add(1, SeqCst);
}

/// Lets the view and the subscriber go on, and gives the count of commits on which all agree.
async fn catch_up(app: &App, mut subscriber: Subscription) -> Result<u64> {
    let (statements, totals) = (app.view::<Statement>(), app.view::<Totals>());
    statements.resume().await?;
    let (end, mut reached, mut count) = (app.end().await?, Default::default(), 1);
    while reached < end {
        let commit = in_time("a commit comes", subscriber.try_next()).await?.context("it ended")?;
        ensure!(commit.position() > reached, "{commit:?} is out of order");
        (reached, count) = (commit.position(), count + 1);
    }
    tokio::try_join!(statements.caught_up(), totals.caught_up())?;
    let rows = statements.scan().limit(ACCOUNTS as usize).await?.value.items;
    let paid_in = rows.iter().map(|item| item.row.paid_in).sum();
    let events = totals.get(()).await?.value.context("there are no totals")?.events;
    ensure!((paid_in, events) == (count, count), "views have {paid_in} and {events} of {count}");
    Ok(count)
}

/// Prints and gives the heap's peak since the last sample.
fn sample(when: std::fmt::Arguments) -> usize {
    let peak = HEAP.peak_usage();
    HEAP.reset_peak_usage();
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let resident = line.and_then(|line| line.split_whitespace().next()?.parse::<usize>().ok());
    let resident = resident.map_or("?".to_owned(), |kib| (kib / 1024).to_string());
    println!("{when}: heap at most {} MiB, resident {resident} MiB", peak / MIB);
    peak
}

/// Whether the second half stays within a fifth of the first's peak.
fn is_flat(samples: &[usize]) -> bool {
    let (first, second) = samples.split_at(samples.len() / 2);
    second.iter().max().copied() <= first.iter().max().map(|peak| peak + peak / 5)
}
