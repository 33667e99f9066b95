//! An ordinary service on Evenfold, beside the same work written by hand on SQLite.
//!
//! 256 clients send keyed commands to orders picked at random. Ids and keys are UUIDs, and events
//! have about 200 bytes. One view has a row for each order with two indexes, one of which changes
//! with every event, and another has a row for each ten orders. One command in ten is read back.
//!
//! Figures are for the last fifth of a run, when the store has grown. The clock starts as that
//! fifth's first command is sent, and stops when both views have confirmed everything. The clients
//! do not pause before it, because a pause would let the views and the store do work off the clock
//! that a busy service has no time for. So the fifth also pays for the lag that it inherits, and
//! the figures err against Evenfold by that much. The column `catch-up` has the lag at the end.
//!
//! Each size and entrant runs in a process of its own, so that its memory, processor time and
//! writes are its own. They include the making of requests, and exclude a server's work.
//!
//! `--entities N --commands N` runs one size. `--store` takes `fjall` or a server's URL in place of
//! sled; a server is left with a namespace for each size. `--only evenfold` or `sqlite` runs that
//! entrant in this very process, for a profiler; a peak then includes the earlier sizes.
//!
//! `--beside personal` has three other entrants in SQLite's place. `no-field` has a master key and
//! no personal value. In `customer` and `order`, each event's address is a personal value of that
//! subject, the order's row has a copy, and each read opens it.

mod personal;
mod sqlite;

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use evenfold_benches::process::Cost;
use evenfold_benches::report::{Figures, argument};
use evenfold_benches::requests::Size;
use evenfold_benches::service::{Subject, on_evenfold};
use evenfold_benches::site::Site;
use serde::{Deserialize, Serialize};

const SIZES: [Size; 3] = [
    Size { entities: 8000, commands: 500_000 },
    Size { entities: 50_000, commands: 250_000 },
    Size { entities: 500_000, commands: 1_500_000 },
];

const EVENFOLD: &str = "evenfold";
const SQLITE: &str = "sqlite";
const PERSONAL: [(&str, Subject); 3] =
    [("no-field", Subject::Nobody), ("customer", Subject::Customer), ("order", Subject::Order)];

#[derive(Serialize, Deserialize)]
struct Run {
    cost: Cost,
    /// From the last reply until the views had confirmed everything.
    catching_up: Duration,
    /// The median time of an erasure afterwards.
    erasing: Option<Duration>,
}

fn main() -> Result<()> {
    let sizes = sizes()?;
    if let Some(entrant) = argument("--child") {
        println!("{}", serde_json::to_string(&run_here(&entrant, sizes[0])?)?);
        return Ok(());
    }
    let only = argument("--only");
    let entrants = match (only.as_deref(), argument("--beside").as_deref()) {
        (Some(entrant), _) => vec![entrant],
        (None, None) => vec![EVENFOLD, SQLITE],
        (None, Some("personal")) => [&[EVENFOLD][..], &PERSONAL.map(|(name, _)| name)].concat(),
        (None, Some(_)) => bail!("--beside takes only personal"),
    };
    let run = if only.is_some() { run_here } else { run_apart };

    let mut figures = Figures::default();
    println!("entities  commands  entrant  commands/s  CPU µs  B/command  peak MB  catch-up");
    for size @ Size { entities, commands } in sizes {
        let mut rates = Vec::new();
        for &entrant in &entrants {
            let Run { cost, catching_up, erasing } = run(entrant, size)?;
            let Cost { rate, cpu_us, bytes_per_command, peak_mb } = cost;
            println!(
                "{entities:>8} {commands:>9}  {entrant:<8} {rate:>10.0} {cpu_us:>7.0} {bytes_per_command:>10.0} {peak_mb:>8.0} {catching_up:>9.1?}"
            );
            let prefix = if entrant == EVENFOLD { String::new() } else { format!("{entrant}_") };
            figures.set(format!("{prefix}rate_{entities}"), rate);
            figures.set(format!("{prefix}cpu_us_{entities}"), cpu_us);
            figures.set(format!("{prefix}bytes_per_command_{entities}"), bytes_per_command);
            figures.set(format!("{prefix}peak_mb_{entities}"), peak_mb);
            rates.push(rate);
            if rates.len() > 1 && entrant != SQLITE {
                let erasing = erasing.map(|time| format!(", and an erasure takes {time:.2?}"));
                println!(
                    "{:>29} {:>10.2} of the rate{}",
                    "",
                    rate / rates[0],
                    erasing.unwrap_or_default()
                );
                figures.set(format!("{prefix}share_{entities}"), rate / rates[0]);
            }
            if let Some(time) = erasing {
                figures.set(format!("{prefix}erasure_ms_{entities}"), time.as_secs_f64() * 1000.0);
            }
        }
        if let [evenfold, sqlite] = rates[..] {
            println!("{entities:>8} {commands:>9}  {:<8} {:>10.2}", "ratio", evenfold / sqlite);
            figures.set(format!("over_sqlite_{entities}"), evenfold / sqlite);
        }
    }
    figures.finish();
    Ok(())
}

fn sizes() -> Result<Vec<Size>> {
    let count = |flag| argument(flag).map(|text| text.parse::<u64>().context(flag)).transpose();
    match (count("--entities")?, count("--commands")?) {
        (None, None) => Ok(SIZES.to_vec()),
        (Some(entities @ 1..), Some(commands @ 5..)) => Ok(vec![Size { entities, commands }]),
        _ => bail!("give both --entities, from 1, and --commands, from 5"),
    }
}

fn run_here(entrant: &str, size: Size) -> Result<Run> {
    let (cost, catching_up) = match entrant {
        EVENFOLD => {
            let (site, runtime) = (Site::new()?, tokio::runtime::Runtime::new()?);
            runtime.block_on(on_evenfold(&site.location, size))?
        }
        SQLITE => (sqlite::run(size)?, Duration::ZERO),
        _ => {
            let found = PERSONAL.iter().find(|(name, _)| *name == entrant);
            let (_, subject) = found.context("--only takes the name of an entrant")?;
            let (site, runtime) = (Site::new()?, tokio::runtime::Runtime::new()?);
            return runtime.block_on(personal::run(&site.location, size, *subject));
        }
    };
    Ok(Run { cost, catching_up, erasing: None })
}

fn run_apart(entrant: &str, size: Size) -> Result<Run> {
    let output = Command::new(std::env::current_exe()?)
        .args(["--child", entrant])
        .args(["--entities", &size.entities.to_string()])
        .args(["--commands", &size.commands.to_string()])
        .args(argument("--store").map(|store| ["--store".to_owned(), store]).into_iter().flatten())
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the run on {entrant} has failed with {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}
