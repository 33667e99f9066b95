//! The embedded vault on a disk that fails and tears its writes, audited against a map.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use evenfold::store::{StoreError, Swap, Vault, VaultChange, VaultName};
use fastrand::Rng;

use super::simulated::{Disk, Loss};

/// Starts each value, so that a search of the disk finds them all.
const MARKER: &[u8] = b"\xF7key";
const NAMES: u8 = 255;

pub type Records = BTreeMap<VaultName, Vec<u8>>;

/// Every record of a vault.
pub async fn records(vault: &dyn Vault) -> Result<Records, StoreError> {
    let (mut records, mut next) = (Records::new(), None);
    loop {
        let page = vault.list(next.as_deref()).await?;
        records.extend(page.records);
        next = page.next;
        if next.is_none() {
            return Ok(records);
        }
    }
}

/// The marker, a number that no other value has, and some padding.
fn value(rng: &mut Rng) -> Vec<u8> {
    let padding = vec![1; rng.usize(..=VaultChange::MOST_BYTES - 12)];
    [MARKER, &rng.u64(..).to_le_bytes(), &padding].concat()
}

fn batch(rng: &mut Rng, held: &Records) -> Vec<VaultChange> {
    let names: BTreeSet<_> = (0..rng.u8(1..40)).map(|_| [rng.u8(..NAMES); 16]).collect();
    let only_adds = rng.bool();
    let change = |name| {
        let seen = held.get(&name).cloned().filter(|_| !only_adds);
        VaultChange::new(name, seen, (only_adds || rng.u8(..4) > 0).then(|| value(rng)))
    };
    names.into_iter().map(change).collect()
}

fn apply(held: &mut Records, VaultChange { name, seen, new, .. }: &VaultChange) -> Swap {
    if held.get(name) != seen.as_ref() {
        return Swap::Stale;
    }
    match new {
        Some(new) => held.insert(*name, new.clone()),
        None => held.remove(name),
    };
    Swap::Done
}

/// Checks that the disk has no value but these, synced or not, in any file that it has ever had.
fn holds_only(disk: &Disk, held: &Records) -> Result<()> {
    let live: BTreeSet<_> = held.values().map(|value| &value[..12]).collect();
    for bytes in disk.vault_bytes() {
        let starts = (0..bytes.len()).step_by(128).map(|slot| slot + 25);
        let found = starts.filter_map(|at| bytes.get(at..at + 12));
        let found: BTreeSet<_> = found.filter(|it| it.starts_with(MARKER)).collect();
        ensure!(found.is_subset(&live), "the disk holds a value that was replaced");
        ensure!(found.is_empty() || found == live, "the search does not find the values");
    }
    Ok(())
}

/// Runs one seed, and says how many faults struck.
pub async fn run(seed: u64) -> Result<usize> {
    let (mut rng, disk) = (Rng::with_seed(seed), Disk::with_files(seed));
    let (mut held, mut in_doubt) = (Records::new(), Vec::<VaultChange>::new());
    let names = Vec::from_iter((0..NAMES).map(|byte| [byte; 16]));
    for life in 0..=5 {
        let store = disk.store().await?;
        if life < 5 {
            disk.cue_in_vault(&mut rng);
        }
        // The fault may strike the recovery from the last one.
        let listed = records(&*store.vault).await;
        ensure!(listed.is_ok() || life < 5, "the vault does not open: {:?}", listed.err());
        if let Ok(listed) = listed {
            for change in in_doubt.drain(..).filter(|it| listed.get(&it.name) == it.new.as_ref()) {
                let _ = apply(&mut held, &change);
            }
            ensure!(listed == held, "in life {life}, the vault differs from what it acknowledged");
            holds_only(&disk, &held)?;
            for _ in 0..8 {
                let Ok(found) = store.vault.get(&names).await else { break };
                let due = names.iter().map(|name| held.get(name));
                ensure!(found.iter().map(Option::as_ref).eq(due), "`get` differs from `list`");
                let changes = batch(&mut rng, &held);
                let Ok(swaps) = store.vault.swap(&changes).await else {
                    in_doubt = changes;
                    break;
                };
                let due = Vec::from_iter(changes.iter().map(|change| apply(&mut held, change)));
                ensure!(swaps == due, "a change has the wrong result");
                holds_only(&disk, &held)?;
            }
        }
        if rng.bool() {
            disk.stop();
        }
        store.close().await;
        disk.crash([Loss::None, Loss::All, Loss::Suffix, Loss::Scattered][rng.usize(..4)]);
    }
    Ok(disk.mishaps().len())
}
