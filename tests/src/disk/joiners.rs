//! Members who join, each with a new key, and of whom every fourth is erased at once.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use evenfold::store::Store;
use evenfold::{App, Position};
use fastrand::Rng;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::simulated::{Disk, Loss};
use super::vault_model;
use crate::members::{Member, club, name_of, rename};
use crate::wait::in_time;

fn leaves(id: &str) -> bool {
    id.ends_with(['0', '4', '8', 'c'])
}

/// Gives `acknowledged` the lines `joined ID` and `erased ID`.
pub async fn join(app: &App, number: u64, acknowledged: impl Fn(String)) -> Result<()> {
    let id = format!("{number:016x}");
    app.entity::<Member>(&id).send(rename(&format!("name of {id}"))).await?;
    acknowledged(format!("joined {id}"));
    if leaves(&id) {
        app.personal().erase(&id).await?;
        acknowledged(format!("erased {id}"));
    }
    Ok(())
}

/// Opens every stored member's name, holds them against those lines, and counts them.
pub async fn audit(store: &Store, lines: &[String]) -> Result<usize> {
    // Opening the app would apply the journal's erasures, and so hide one that the vault has lost.
    let records = vault_model::records(&*store.vault).await?;
    let destroyed = records.iter().filter(|(name, value)| name[0] == 3 && value.len() < 32).count();
    let erased = BTreeSet::from_iter(lines.iter().filter_map(|it| it.strip_prefix("erased ")));

    let (mut stored, mut after) = (BTreeSet::new(), Position::START);
    while after < store.journal.end().await? {
        let page = store.journal.read(after, &["member".to_owned()], 4096).await?;
        stored.extend(page.commits.iter().map(|stored| stored.entity.id().to_owned()));
        after = page.through;
    }
    for id in lines.iter().filter_map(|line| line.strip_prefix("joined ")) {
        ensure!(stored.contains(id), "{id} was acknowledged, and is not stored");
    }
    let app = club().open(store).await?;
    let check = async |id: &String| {
        match name_of(&app, id).await.with_context(|| format!("opening the name of {id}"))? {
            Some(_) if erased.contains(&**id) => anyhow::bail!("{id} was erased, and opens"),
            Some(name) => ensure!(name == format!("name of {id}"), "{id} has the name {name:?}"),
            None => ensure!(leaves(id), "{id} was never erased, and does not open"),
        }
        Ok(())
    };
    let checks = Vec::from_iter(stored.iter().map(check));
    let checked = stream::iter(checks).buffer_unordered(64).try_collect::<()>().await;
    app.shutdown().await;
    checked?;
    ensure!(destroyed >= erased.len(), "an acknowledged erasure has left its key in the vault");
    Ok(stored.len())
}

/// Runs one seed on a disk that fails and forgets, and says how many faults struck.
async fn run(seed: u64) -> Result<usize> {
    let (mut rng, disk, lines) = (Rng::with_seed(seed), Disk::with_files(seed), Mutex::new(vec![]));
    for _ in 0..3 {
        let store = disk.store().await?;
        disk.cue_in_vault(&mut rng);
        let scripts = [(); 4].map(|()| [(); 6].map(|()| rng.u64(..)));
        let work = async {
            let Ok(app) = club().open(&store).await else { return };
            let client = async |script: [u64; 6]| {
                for number in script {
                    let _may_fail = join(&app, number, |line| lines.lock().push(line)).await;
                }
            };
            join_all(scripts.map(client)).await;
        };
        tokio::select! {
            () = in_time("every client has an answer", work) => disk.stop(),
            () = disk.stopped() => {}
        }
        store.close().await;
        disk.crash([Loss::None, Loss::All, Loss::Suffix, Loss::Scattered][rng.usize(..4)]);
    }
    let (store, lines) = (disk.store().await?, lines.into_inner());
    let audited = audit(&store, &lines).await;
    store.close().await;
    audited.map(|_| disk.mishaps().len())
}

/// Runs each seed of the vault alone, and of an app on it.
pub async fn simulate(seeds: Range<u64>) -> Result<()> {
    let both = async |seed| {
        let again = || format!("seed {seed} failed: run `strain vault {seed} {}`", seed + 1);
        let alone = vault_model::run(seed).await.with_context(again)?;
        anyhow::Ok([alone, run(seed).await.with_context(again)?])
    };
    let runs = stream::iter(seeds.clone()).map(both).buffer_unordered(4);
    let struck: Vec<_> = runs.try_collect().await?;
    let struck = [0, 1].map(|part| struck.iter().map(|counts| counts[part]).sum::<usize>());
    let count = seeds.count();
    println!("{count} seeds passed: {struck:?} faults struck the vault alone, and under an app");
    ensure!(count < 20 || struck.iter().all(|&times| times > count), "too few cues strike");
    Ok(())
}
