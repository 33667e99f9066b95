//! A writer to be killed, and a checker of what it leaves.
//!
//! `acks write STORE [MILLISECONDS]` prints a line for each receipt, and never ends. With a time, it
//! keeps the lines back for that long, so that whoever waits for the first one kills it later.
//! `acks check STORE FILE` audits the store against those lines. A store is a folder, or `fjall:` and one.
//!
//! With `--heavy` first, there are more large events and a view of large rows, so that the store
//! seals, flushes and compacts all the time, and the writer logs that work.
//! `.ci/soak` also builds this file against the first release, so it uses only that API.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use evenfold::{App, Builder, Fact, Project, Projection, Route, Row};
use evenfold_tests::disk::audit::audit;
use evenfold_tests::disk::files::Canary;
use evenfold_tests::disk::tills::{Ack, Bucket, LARGE_EVENT, Pay, Takings, Till, tills};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

const CLIENTS: usize = 48;
const TILLS: u16 = 300;

/// 4,096 rows of 16 KiB, which count the events between them.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "ballast", from = Till, key = u64, shards = 1)]
struct Ballast {
    events: u64,
    filler: String,
}

impl Route<Till> for Ballast {
    fn keys(fact: &Fact<Till>) -> Vec<u64> {
        vec![fact.event.key() % 4096]
    }
}

impl Project<Till> for Ballast {
    fn project(row: &mut Row<Self>, fact: &Fact<Till>) {
        row.events += 1;
        row.filler = format!("{:016x}", fact.event.key()).repeat(1024);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Load {
    Light,
    Heavy,
}

impl Load {
    fn builder(self) -> Builder {
        if self == Self::Heavy { tills().projection::<Ballast>() } else { tills() }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).peekable();
    let load = arguments.next_if_eq("--heavy").map_or(Load::Light, |_| Load::Heavy);
    let arguments: Vec<String> = arguments.collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["write", store] => write(load, store, 0).await,
        ["write", store, quiet] => write(load, store, quiet.parse()?).await,
        ["check", store, lines] => check(load, store, lines.as_ref()).await,
        _ => bail!("usage: acks [--heavy] (write STORE [MILLISECONDS] | check STORE FILE)"),
    }
}

fn log_background_work() {
    let lines = fmt::layer().without_time().with_target(false).with_writer(std::io::stderr);
    let of_store = Targets::new().with_target("evenfold::store", tracing::Level::DEBUG);
    let spans = lines.with_span_events(FmtSpan::NEW | FmtSpan::CLOSE);
    tracing_subscriber::registry().with(spans).with(of_store).init();
}

async fn write(load: Load, store: &str, quiet_milliseconds: u64) -> Result<()> {
    if load == Load::Heavy {
        log_background_work();
    }
    let app = load.builder().live_entities(usize::from(TILLS) * 2 / 3).open(store).await?;
    let (acks, mut to_print) = unbounded_channel();
    let mut tasks = JoinSet::new();
    for _ in 0..CLIENTS {
        tasks.spawn(client(load, app.clone(), acks.clone()));
    }
    tasks.spawn(rebuild_now_and_then(app));
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(quiet_milliseconds));
        // Standard output is flushed at the end of each line.
        while to_print
            .blocking_recv()
            .is_some_and(|ack| writeln!(std::io::stdout(), "{ack}").is_ok())
        {}
    });
    tasks.join_next().await.context("nothing runs")??
}

async fn client(load: Load, app: App, acks: UnboundedSender<Ack>) -> Result<()> {
    let large_one_in = if load == Load::Heavy { 100 } else { 500 };
    loop {
        let is_large = fastrand::u16(..large_one_in) == 0;
        let padding = if is_large { LARGE_EVENT } else { fastrand::usize(..200) };
        let payment = Pay { till: fastrand::u16(..TILLS), key: fastrand::u64(..), padding };
        acks.send(payment.send(&app).await?).context("the lines cannot be printed")?;
    }
}

async fn rebuild_now_and_then(app: App) -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..2000))).await;
        match fastrand::bool() {
            true => app.view::<Takings>().rebuild().await?,
            false => app.view::<Bucket>().rebuild().await?,
        }
    }
}

async fn check(load: Load, store: &str, lines: &Path) -> Result<()> {
    let text = std::fs::read_to_string(lines).with_context(|| format!("reading {lines:?}"))?;
    let whole = &text[..text.rfind('\n').unwrap_or(0)];
    let parse = |line: &str| line.parse::<Ack>().with_context(|| format!("in the line {line:?}"));
    let acks = whole.lines().filter(|line| !line.is_empty()).map(parse);
    let acks = acks.collect::<Result<Vec<_>>>()?;

    let on_fjall = store.strip_prefix("fjall:");
    let folder = Path::new(on_fjall.unwrap_or(store));
    let canary = Canary::put_in(folder);
    let had_derived = canary.lives();
    let app = load.builder().open(store).await?;
    let stored = audit(&app, &acks).await?.payments.len();
    if load == Load::Heavy {
        let (ballast, takings) = (app.view::<Ballast>(), app.view::<Takings>());
        ballast.caught_up().await?;
        let counted = ballast.scan().fold(0, |sum, item| sum + item.row.events).await?.value;
        let events = takings.scan().fold(0, |sum, item| sum + item.row.events).await?.value;
        ensure!(counted == events, "the large rows count {counted} of {events} events");
    }
    app.shutdown().await;
    if on_fjall.is_none() {
        ensure!(folder.join("log/blobs").read_dir()?.next().is_none(), "sled has written a blob");
    }
    let derived = match (had_derived, canary.lives()) {
        (false, _) => "new",
        (true, true) => "kept",
        (true, false) => "discarded",
    };
    println!("{} acknowledged, {stored} stored, derived database {derived}", acks.len());
    Ok(())
}
