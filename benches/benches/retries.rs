//! The processor's time for each retried dead letter and each timer, at a size and at ten times it.
//!
//! - **Dead letters.** Keys with two events each are parked, and `size` commits of other keys
//!   follow. Thirty keys are then retried, one call after the other, and timed until their letters
//!   are gone. This is done five times, and the median counts. It is done once more after a
//!   restart, when the shard has to scan the journal, for thirty keys and for one.
//! - **Sends.** One client's slowest send while 1,000 keys are retried at once after a restart, at
//!   the larger size, beside its slowest in as long a time without retries.
//! - **Timers.** `size` entities have a timer each, all due at once. The app is restarted first, so
//!   that at both sizes every entity has to be loaded, and the background work that the timers cause
//!   is counted to its end. The smaller size gives the median of three.
//! - **Broken timers.** `size` timers fall due in 200 steps of the clock, with and without 1,000
//!   that have just begun to panic. The retries of those count towards the sound ones' cost.
//!
//! Each measurement starts when the store's background work has ended. `--size` replaces 20,000,
//! `--only letters` or `timers` runs one half, and `--store` is as for the other benchmarks.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use evenfold::store::{Location, Store};
use evenfold::{
    Aggregate, App, Clock, Context, Decide, Decision, Delivery, Event, Evolve, Fact, Handle,
    Handler, HandlerError, OnFailure, Start, Timestamp, async_trait, emit, reply,
};
use evenfold_benches::bank::{Account, Deposit};
use evenfold_benches::process::Meter;
use evenfold_benches::report::{Figures, argument};
use evenfold_benches::site::Site;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

const RETRIED: u64 = 30;
const ROUNDS: u64 = 5;
const CROWD: u64 = 1000;
/// The accounts below this number are parked.
const PARKED: u64 = (ROUNDS + 1) * RETRIED + 1 + CROWD;
const BROKEN: u64 = 1000;
const STEPS: u64 = 200;

static IS_BROKER_UP: AtomicBool = AtomicBool::new(false);
/// The parked keys' events that have been delivered, and the timers that have been decided.
static DELIVERED: AtomicU64 = AtomicU64::new(0);
static FIRED: AtomicU64 = AtomicU64::new(0);

#[tokio::main]
async fn main() -> Result<()> {
    let size: u64 = argument("--size").map_or(Ok(20_000), |size| size.parse())?;
    ensure!(size >= STEPS, "--size must be at least {STEPS}");
    let (only, mut figures) = (argument("--only"), Figures::default());
    ensure!(
        matches!(only.as_deref(), None | Some("letters" | "timers")),
        "--only takes letters or timers"
    );
    println!("{:<32} {:>12} {:>12} {:>7}", "µs", "reference", "measured", "ratio");
    let mut compare = |name: &str, reference: f64, measured: f64| {
        println!("{name:<32} {reference:>12.1} {measured:>12.1} {:>7.2}", measured / reference);
        figures.set(format!("{name}_reference_us"), reference);
        figures.set(format!("{name}_us"), measured);
        figures.set(format!("{name}_ratio"), measured / reference);
    };
    if only.as_deref() != Some("timers") {
        let (small, large) = (dead_letters(size).await?, dead_letters(10 * size).await?);
        compare("letter_at_10x", small.each, large.each);
        compare("letter_after_restart_at_10x", small.each_after_restart, large.each_after_restart);
        let thirty = large.each_after_restart * RETRIED as f64;
        compare("30_letters_over_1_after_restart", large.one_after_restart, thirty);
        compare("slowest_send_during_retries", large.slowest_send, large.slowest_send_in_retries);
    }
    if only.as_deref() != Some("letters") {
        let small =
            [timers(size, 1, 0).await?, timers(size, 1, 0).await?, timers(size, 1, 0).await?];
        compare("timer_at_10x", median(small.into()), timers(10 * size, 1, 0).await?);
        let alone = timers(size, STEPS, 0).await?;
        compare("timer_among_broken", alone, timers(size, STEPS, BROKEN).await?);
    }
    figures.finish();
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(1)).await;
    }
}

/// Waits until the process uses less than a fiftieth of a core, for ten seconds at most.
async fn quiet() -> Result<()> {
    for _ in 0..50 {
        let meter = Meter::start()?;
        sleep(Duration::from_millis(200)).await;
        if meter.stop(1)?.cpu_us < 4000.0 {
            break;
        }
    }
    Ok(())
}

async fn for_each(numbers: Range<u64>, send: impl AsyncFn(u64) -> Result<()>) -> Result<()> {
    stream::iter(numbers).map(|number| send(number)).buffer_unordered(256).try_collect().await
}

struct Outbox;

#[async_trait]
impl Handle<Account> for Outbox {
    async fn handle(&self, fact: &Fact<'_, Account>, _: &Delivery) -> Result<(), HandlerError> {
        if *fact.id < PARKED {
            if !IS_BROKER_UP.load(Relaxed) {
                return Err("the broker is down".into());
            }
            DELIVERED.fetch_add(1, Relaxed);
        }
        Ok(())
    }
}

/// In microseconds: the processor's for letters, and the clock's for sends.
struct LetterCosts {
    each: f64,
    each_after_restart: f64,
    one_after_restart: f64,
    slowest_send: f64,
    slowest_send_in_retries: f64,
}

async fn dead_letters(later: u64) -> Result<LetterCosts> {
    let site = Site::new()?;
    let open = async || {
        let store = Location::from(&site.location).open().await?;
        let outbox = Handler::new("outbox", Start::Beginning, Outbox).of::<Account>();
        let outbox = outbox.attempts(1).on_failure(OnFailure::Park);
        let app = App::builder().aggregate::<Account>().handler(outbox).open(&store).await?;
        app.handler("outbox").caught_up().await?;
        anyhow::Ok((app, store))
    };
    let restart = async |app: App, store: Store| {
        app.shutdown().await;
        store.close().await;
        open().await
    };
    IS_BROKER_UP.store(false, Relaxed);
    let (app, store) = open().await?;
    for_each(0..2 * PARKED, async |number| deposit(&app, number % PARKED).await).await?;
    for_each(0..later, async |number| deposit(&app, PARKED + number % 1000).await).await?;
    app.handler("outbox").caught_up().await?;
    IS_BROKER_UP.store(true, Relaxed);

    let mut costs = Vec::new();
    for round in 0..ROUNDS {
        costs.push(retry(&app, &store, round * RETRIED..(round + 1) * RETRIED).await?);
    }
    let ((app, store), lone) = (restart(app, store).await?, (ROUNDS + 1) * RETRIED);
    let each_after_restart = retry(&app, &store, lone - RETRIED..lone).await?;
    let (app, store) = restart(app, store).await?;
    let one_after_restart = retry(&app, &store, lone..lone + 1).await?;

    let (app, store) = restart(app, store).await?;
    let (outbox, began) = (app.handler("outbox"), Instant::now());
    let goal = DELIVERED.load(Relaxed) + 2 * CROWD;
    let crowd = (PARKED - CROWD..PARKED).map(async |id| outbox.retry(&id.to_string()).await);
    let sender = tokio::spawn(slowest_send(app.clone(), move || DELIVERED.load(Relaxed) >= goal));
    try_join_all(crowd).await?;
    let slowest_send_in_retries = sender.await??;
    let time = began.elapsed();
    while !outbox.dead_letters().await?.is_empty() {
        sleep(Duration::from_millis(10)).await;
    }
    quiet().await?;
    let end = Instant::now() + time;
    let slowest_send =
        tokio::spawn(slowest_send(app.clone(), move || Instant::now() >= end)).await??;
    app.shutdown().await;
    store.close().await;
    let each = median(costs);
    Ok(LetterCosts {
        each,
        each_after_restart,
        one_after_restart,
        slowest_send,
        slowest_send_in_retries,
    })
}

async fn deposit(app: &App, id: u64) -> Result<()> {
    Ok(app.entity::<Account>(id).send(Deposit(1)).await.map(drop)?)
}

/// The cost of retrying each of these keys, in the order of their numbers.
async fn retry(app: &App, store: &Store, ids: Range<u64>) -> Result<f64> {
    quiet().await?;
    let (outbox, count, last) = (app.handler("outbox"), ids.end - ids.start, ids.end);
    let (goal, meter) = (DELIVERED.load(Relaxed) + 2 * count, Meter::start()?);
    for id in ids.clone() {
        outbox.retry(&id.to_string()).await?;
    }
    until(|| DELIVERED.load(Relaxed) >= goal).await;
    // Listing all letters would cost more than the retries, and as much at both sizes.
    for id in ids {
        while store.marks.get(&format!("dead/outbox/{id}")).await?.is_some() {
            sleep(Duration::from_millis(1)).await;
        }
    }
    let cost = meter.stop(count)?;
    let left = outbox.dead_letters().await?.len() as u64;
    ensure!(left == PARKED - last, "{left} dead letters are left");
    Ok(cost.cpu_us)
}

async fn slowest_send(app: App, is_over: impl Fn() -> bool) -> Result<f64> {
    let mut slowest = Duration::ZERO;
    while slowest.is_zero() || !is_over() {
        let began = Instant::now();
        deposit(&app, PARKED).await?;
        slowest = slowest.max(began.elapsed());
    }
    Ok(slowest.as_secs_f64() * 1e6)
}

#[derive(Clone, Serialize, Deserialize, Event)]
struct Expired;

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "offer", event = Expired, id = u64, timer = Expire)]
struct Offer;

impl Evolve for Offer {
    fn evolve(&mut self, _: &Expired) {}
}

#[derive(Clone, Serialize, Deserialize)]
struct Expire {
    panics: bool,
}

impl Decide<Expire> for Offer {
    type Reply = ();

    fn decide(&self, expire: &Expire, _: &Context<Self>) -> Decision<Self> {
        if expire.panics {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("the timer is broken"));
        }
        FIRED.fetch_add(1, Relaxed);
        Ok(emit(Expired))
    }
}

struct Set(Duration, Expire);

impl Decide<Set> for Offer {
    type Reply = ();

    fn decide(&self, Set(wait, expire): &Set, context: &Context<Self>) -> Decision<Self> {
        Ok(reply(()).schedule("expiry", context.now + *wait, expire.clone()))
    }
}

/// The cost of each of `sound` timers, which fall due in `steps`, just after some `broken` ones.
async fn timers(sound: u64, steps: u64, broken: u64) -> Result<f64> {
    let (site, clock) = (Site::new()?, Clock::manual(Timestamp::EPOCH));
    let open = || App::builder().aggregate::<Offer>().clock(clock.clone()).open(&site.location);
    let app = open().await?;
    for_each(0..sound + broken, async |id| {
        let (panics, second) = (id >= sound, if id >= sound { 1 } else { 2 + id % steps });
        let set = Set(Duration::from_secs(second), Expire { panics });
        Ok(app.entity::<Offer>(id).send(set).await.map(drop)?)
    })
    .await?;
    app.shutdown().await;
    let app = open().await?;
    app.timers(1).await?;
    quiet().await?;
    clock.advance(Duration::from_secs(1));
    while broken > 0 && app.status().await.broken_timers.is_empty() {
        sleep(Duration::from_millis(1)).await;
    }

    let (mut goal, meter) = (FIRED.load(Relaxed), Meter::start()?);
    for step in 0..steps {
        clock.advance(Duration::from_secs(1));
        goal += (sound - step).div_ceil(steps);
        until(|| FIRED.load(Relaxed) >= goal).await;
    }
    // After one burst, much of a small size's work would still be queued.
    if steps == 1 {
        quiet().await?;
    }
    let cost = meter.stop(sound)?;
    app.shutdown().await;
    let app = open().await?;
    let left = app.timers(BROKEN as usize + 1).await?.len() as u64;
    ensure!(left == broken, "{left} timers are pending, and {broken} are broken");
    app.shutdown().await;
    Ok(cost.cpu_us)
}
