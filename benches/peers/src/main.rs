//! Durable commands per second: Evenfold beside other frameworks, and beside bare event stores.
//!
//! It needs Linux with io_uring, for UmaDB, and a scratch PostgreSQL in `EVENFOLD_TEST_POSTGRES`,
//! whose data should be on the same disk as the temporary folder. `--only TEXT` runs the rows whose
//! keys contain the text, and `--trials` shows every setting that a peer was tried with.
//!
//! Most rows are deposits, for a fixed time. Two are the ordinary service of the benchmark
//! `service`, on PostgreSQL with 50,000 orders and 256 clients. `--only service` runs just those,
//! and `--commands N` changes their 250,000 commands. `--only transfers` runs the last two, which are
//! the skewed row of the benchmark `transfers`.

mod cqrs_es_bank;
mod cqrs_es_service;
mod disintegrate_bank;
mod disintegrate_transfers;
mod evenfold_bank;
mod evenfold_service;
mod load;
mod sql;
mod tephra_bank;
mod umadb_bank;

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use evenfold_benches::report::{Figures, argument, measuring_time};
use evenfold_benches::requests::Size;
use evenfold_benches::service;
use evenfold_benches::transfers::{self, Popularity};

use crate::Entrant::*;
use crate::load::{Load, Score};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Entrant {
    EvenfoldSled,
    EvenfoldPostgres,
    CqrsEsPostgres,
    EvenfoldPostgresView,
    CqrsEsPostgresView,
    CqrsEsSqlite,
    Disintegrate,
    UmaDb,
    Tephra,
    EvenfoldService,
    CqrsEsService,
    EvenfoldTransfers,
    DisintegrateTransfers,
}

impl Entrant {
    /// The counts of clients with which it is measured.
    fn clients(self) -> &'static [u64] {
        match self {
            EvenfoldService | CqrsEsService => &[service::CLIENTS],
            EvenfoldTransfers | DisintegrateTransfers => &[transfers::CLIENTS],
            _ => &[1, 64],
        }
    }

    /// A figure's key names the count of clients where there are several.
    fn key(self, stem: &str, clients: u64) -> String {
        if self.clients().len() > 1 { format!("{stem}_{clients}") } else { stem.to_owned() }
    }
}

/// Each row's entrant, its key among the figures, and its title.
const ROWS: [(Entrant, &str, &str); 13] = [
    (EvenfoldSled, "evenfold_sled", "Evenfold, sled, two views"),
    (EvenfoldPostgres, "evenfold_postgres", "Evenfold, PostgreSQL"),
    (CqrsEsPostgres, "cqrs_es_postgres", "cqrs-es, PostgreSQL"),
    (EvenfoldPostgresView, "evenfold_postgres_view", "Evenfold, PostgreSQL, one view"),
    (CqrsEsPostgresView, "cqrs_es_postgres_view", "cqrs-es, PostgreSQL, one view"),
    (CqrsEsSqlite, "cqrs_es_sqlite", "cqrs-es, SQLite"),
    (Disintegrate, "disintegrate", "disintegrate, PostgreSQL"),
    (UmaDb, "umadb", "UmaDB, bare appends"),
    (Tephra, "tephra", "Tephra, bare appends"),
    (EvenfoldService, "evenfold_service", "Evenfold, PostgreSQL, service"),
    (CqrsEsService, "cqrs_es_service", "cqrs-es, PostgreSQL, service"),
    (EvenfoldTransfers, "evenfold_transfers", "Evenfold, PostgreSQL, transfers"),
    (DisintegrateTransfers, "disintegrate_transfers", "disintegrate, transfers"),
];

const FRAMEWORKS: &[Entrant] = &[CqrsEsPostgres, CqrsEsPostgresView, CqrsEsSqlite, Disintegrate];

/// Each ratio's key, the entrant above the line, and those whose fastest is below it.
const RATIOS: [(&str, Entrant, &[Entrant]); 8] = [
    ("sled_over_fastest_framework", EvenfoldSled, FRAMEWORKS),
    ("sled_over_umadb", EvenfoldSled, &[UmaDb]),
    ("sled_over_tephra", EvenfoldSled, &[Tephra]),
    ("postgres_over_cqrs_es", EvenfoldPostgres, &[CqrsEsPostgres]),
    ("postgres_over_cqrs_es_view", EvenfoldPostgresView, &[CqrsEsPostgresView]),
    ("postgres_over_disintegrate", EvenfoldPostgres, &[Disintegrate]),
    ("service_over_cqrs_es", EvenfoldService, &[CqrsEsService]),
    ("transfers_over_disintegrate", EvenfoldTransfers, &[DisintegrateTransfers]),
];

/// Commands per second, by entrant and number of clients.
type Rates = HashMap<(Entrant, u64), f64>;

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("EVENFOLD_TEST_POSTGRES")
        .context("EVENFOLD_TEST_POSTGRES must name a server: start one with .ci/postgres")?;
    let (time, only) = (measuring_time()?, argument("--only").unwrap_or_default());
    let rows: Vec<_> = ROWS.into_iter().filter(|(_, key, _)| key.contains(&only)).collect();
    ensure!(!rows.is_empty(), "--only {only} matches none of {:?}", ROWS.map(|(_, key, _)| key));

    let size = service_size()?;
    let counts: BTreeSet<u64> = rows.iter().flat_map(|row| row.0.clients()).copied().collect();

    let (mut rates, mut figures) = (Rates::new(), Figures::default());
    // The table is held back until the end, because UmaDB prints whenever it opens a file.
    let mut table = format!("{:>7}  {:<31} {:>10}  setting\n", "clients", "entrant", "commands/s");
    for &clients in &counts {
        for &(entrant, key, title) in rows.iter().filter(|row| row.0.clients().contains(&clients)) {
            let key = entrant.key(key, clients);
            eprintln!("measuring {key}");
            let score = measure(entrant, Load { clients, time }, size, &url).await;
            let Score { rate, setting } = score.context(title)?;
            writeln!(table, "{clients:>7}  {title:<31} {rate:>10.0}  {setting}")?;
            figures.set(key, rate);
            rates.insert((entrant, clients), rate);
        }
    }
    println!("\n{table}");
    for &clients in &counts {
        for (key, ours, theirs) in RATIOS {
            if let Some(ratio) = ratio(&rates, clients, ours, theirs) {
                println!("{clients:>7}  {key:<31} {ratio:>10.2}");
                figures.set(ours.key(key, clients), ratio);
            }
        }
    }
    figures.finish();
    Ok(())
}

fn service_size() -> Result<Size> {
    let commands = argument("--commands").map_or(Ok(250_000), |text| text.parse());
    let commands = commands.context("--commands")?;
    ensure!(commands >= 100, "--commands takes a count from 100");
    Ok(Size { entities: 50_000, commands })
}

async fn measure(entrant: Entrant, load: Load, size: Size, url: &str) -> Result<Score> {
    let skewed = || Popularity::zipf(1.5);
    match entrant {
        EvenfoldSled => evenfold_bank::on_sled(load).await,
        EvenfoldPostgres => evenfold_bank::on_postgres(load, url, false).await,
        EvenfoldPostgresView => evenfold_bank::on_postgres(load, url, true).await,
        CqrsEsPostgres => cqrs_es_bank::on_postgres(load, url, false).await,
        CqrsEsPostgresView => cqrs_es_bank::on_postgres(load, url, true).await,
        CqrsEsSqlite => cqrs_es_bank::on_sqlite(load).await,
        Disintegrate => disintegrate_bank::on_postgres(load, url).await,
        UmaDb => umadb_bank::embedded(load).await,
        Tephra => tephra_bank::embedded(load).await,
        EvenfoldService => evenfold_service::on_postgres(size, url).await,
        CqrsEsService => cqrs_es_service::on_postgres(size, url).await,
        EvenfoldTransfers => evenfold_bank::transfers_on_postgres(load, url, &skewed()).await,
        DisintegrateTransfers => disintegrate_transfers::on_postgres(load, url, &skewed()).await,
    }
}

/// Nothing, unless all of the entrants have run.
fn ratio(rates: &Rates, clients: u64, ours: Entrant, theirs: &[Entrant]) -> Option<f64> {
    let rate = |entrant| rates.get(&(entrant, clients)).copied();
    let fastest = theirs.iter().try_fold(0f64, |most, &peer| Some(most.max(rate(peer)?)))?;
    Some(rate(ours)? / fastest)
}
