//! The long runs within one process, whose heap and panics they can watch.
//!
//! `strain simulate FIRST END` runs the simulation of a failing disk, with each seed in that range.
//! `strain fuzz FIRST END` feeds the decoders damaged bytes, likewise.
//! `strain overload SECONDS COMMITS` writes that many commits, and then overloads the store.
//! `strain members STORE ID...` stores and opens those members' names, until it is killed.
//! `strain smallbank STORE` runs transactions and prints their answers, until it is killed.
//! `strain audit STORE FILE...` holds the store against a serial replay, and against those answers.
//! `strain purge-faults FIRST END` purges entities on a failing disk, with each seed in that range.
//! `strain purge STORE [HELD]` writes and purges entities and prints what is done, until killed.
//! `strain purged STORE FILE...` holds the store against those lines.
//! `strain vault FIRST END` runs the simulation of a failing disk under the vault.
//! `strain join STORE` makes and erases keys and prints what is acknowledged, until it is killed.
//! `strain joined STORE FILE...` opens every stored name, and holds them against those lines.

mod fuzz;
mod joiners;
mod members;
mod overload;
mod purges;
mod smallbank;

use anyhow::{Result, bail};
use evenfold_tests::disk::joiners::simulate as simulate_vault;
use evenfold_tests::disk::purging;
use evenfold_tests::disk::simulation::simulate;
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const MIB: usize = 1024 * 1024;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["simulate", first, end] => simulate(first.parse()?..end.parse()?).await,
        ["fuzz", first, end] => fuzz::run(first.parse()?..end.parse()?).await,
        ["overload", seconds, commits] => overload::run(seconds.parse()?, commits.parse()?).await,
        ["members", store, ref members @ ..] => members::run(store, members).await,
        ["smallbank", store] => smallbank::write(store).await,
        ["audit", store, ref files @ ..] => smallbank::check(store, files).await,
        ["purge-faults", first, end] => purging::simulate(first.parse()?..end.parse()?).await,
        ["purge", store] => purges::write(store, 0).await,
        ["purge", store, held] => purges::write(store, held.parse()?).await,
        ["purged", store, ref files @ ..] => purges::check(store, files).await,
        ["vault", first, end] => simulate_vault(first.parse()?..end.parse()?).await,
        ["join", store] => joiners::write(store).await,
        ["joined", store, ref files @ ..] => joiners::check(store, files).await,
        _ => bail!(
            "usage: strain (simulate|fuzz FIRST END | overload SECONDS COMMITS | smallbank STORE \
             | audit STORE FILE... | purge-faults FIRST END | purge STORE | purged STORE FILE... \
             | members STORE ID... | vault FIRST END | join STORE | joined STORE FILE...)"
        ),
    }
}
