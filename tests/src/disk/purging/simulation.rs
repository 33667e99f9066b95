//! Purges and their rewrites on a disk that fails and forgets.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use evenfold::store::Volume;
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{Ack, Client, audit};
use crate::disk::simulated::{Cue, Disk, Loss, Mishap, Target};
use crate::wait::{in_time, until};

const CRASHES: usize = 3;
const LOSSES: [Loss; 4] = [Loss::None, Loss::All, Loss::Suffix, Loss::Scattered];
const MISHAPS: [Mishap; 4] = [Mishap::Stop, Mishap::Stop, Mishap::Fail, Mishap::Panic];
const WITH_FILES: [Target; 5] =
    [Target::Log, Target::Derived, Target::Ring, Target::Segments, Target::Segments];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Gives how many mishaps have struck, and how many entities were purged.
async fn run(seed: u64) -> Result<(usize, usize)> {
    let (mut rng, acks) = (Rng::with_seed(seed), Mutex::new(Vec::new()));
    let (disk, targets) = match seed % 3 {
        0 => (Disk::new(seed), &WITH_FILES[..2]),
        _ => (Disk::with_files(seed), &WITH_FILES[..]),
    };
    for crash in 1..=CRASHES {
        let (mishap, target) = (pick(&mut rng, &MISHAPS), pick(&mut rng, targets));
        let soon = if target == Target::Derived { 8 } else { 80 };
        disk.cue(Cue { mishap, target, on_read: rng.u8(..5) == 0, after: rng.u32(..soon) });
        if let Ok(store) = disk.store().await {
            let client = Client { store: &store, tell: &|ack| acks.lock().push(ack) };
            // A mishap may end it, and what it was told until then counts.
            let _ = in_time("the client ends", client.churn(&mut rng, 8, 9000, 1)).await;
            if rng.bool() {
                disk.stop();
            }
            in_time("the store closes", store.close()).await;
        }
        disk.crash(pick(&mut rng, &LOSSES));
        if rng.u8(..4) == 0 {
            disk.discard_derived()?;
        }
        // Without an audit, the next mishap can strike the recovery from this one.
        if rng.bool() {
            let acks = acks.lock().clone();
            let store = disk.store().await.with_context(|| format!("after crash {crash}"))?;
            audit(&store, &acks).await.with_context(|| format!("after crash {crash}"))?;
            store.close().await;
            disk.crash(pick(&mut rng, &LOSSES));
        }
    }

    let (store, mut acks) = (disk.store().await?, acks.into_inner());
    let purged = audit(&store, &acks).await?.purged;
    let (on, gone) = (disk.clone(), purged.clone());
    let have_left = async move || !on.markers().iter().any(|id| gone.contains(id));
    until(&format!("the purged commits have left the disk of seed {seed}"), have_left).await;
    acks.extend(purged.iter().copied().map(Ack::Purged));
    store.close().await;
    disk.crash(Loss::All);
    disk.discard_derived()?;
    let store = disk.store().await.context("after the rewrites")?;
    audit(&store, &acks).await.context("after the rewrites")?;
    store.close().await;
    Ok((disk.mishaps().len(), purged.len()))
}

/// Runs each seed. One fixes the commits and the faults, but not how threads interleave.
pub async fn simulate(seeds: Range<u64>) -> Result<()> {
    let run = async |seed| {
        let again = || format!("seed {seed} failed: run `strain purge-faults {seed} {}`", seed + 1);
        tokio::spawn(run(seed)).await.with_context(again)?.with_context(again)
    };
    let runs: Vec<_> = stream::iter(seeds).map(run).buffer_unordered(8).try_collect().await?;
    let (count, (mishaps, purged)) =
        (runs.len(), runs.iter().fold((0, 0), |sum, run| (sum.0 + run.0, sum.1 + run.1)));
    println!("{count} seeds passed: {mishaps} mishaps struck, and {purged} entities were purged");
    ensure!(count < 30 || mishaps > count / 2 && purged > 2 * count, "the seeds try too little");
    Ok(())
}
