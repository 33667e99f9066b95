//! The contract of [`Vault`](crate::store::Vault).

use std::collections::BTreeMap;

use futures::future::join_all;

use super::{Healthy, assert_closed, noise};
use crate::store::{Store, Swap, VaultChange, VaultName};

/// More than one page of each built-in store.
const MANY: u64 = 2200;
/// More than any store can mean by "a few thousand".
const TOO_MANY_RECORDS: usize = 10_000;

/// Checks a store's [`Vault`](crate::store::Vault).
///
/// It cannot see the store's files, so test yourself that a replaced value leaves them.
///
/// # Panics
///
/// With a sentence that names the broken promise.
pub async fn vault(mut fresh: impl AsyncFnMut() -> (Store, Store)) {
    check!(fresh:
        swaps_only_what_was_seen, keeps_names_apart, answers_for_each_change,
        lets_one_of_racing_batches_win, lists_what_exists_throughout, closes,
    );
}

fn name(number: u64) -> VaultName {
    let mut name = [number as u8 % 7; 16];
    name[1..].copy_from_slice(&noise(number, 15));
    name
}

fn add(name: VaultName, value: &[u8]) -> VaultChange {
    VaultChange::new(name, None, Some(value.into()))
}

async fn make(store: &Store, changes: &[VaultChange]) {
    let swaps = store.vault.swap(changes).await.answered();
    assert!(swaps == vec![Swap::Done; changes.len()], "a change must be done if it is as seen");
}

/// Lists all records, and runs `meanwhile` after the first page.
async fn list(store: &Store, meanwhile: impl Future) -> BTreeMap<VaultName, Vec<u8>> {
    let (mut records, mut page) = (BTreeMap::new(), store.vault.list(None).await.answered());
    meanwhile.await;
    loop {
        assert!(page.records.len() < TOO_MANY_RECORDS, "a page must have a few thousand at most");
        records.extend(page.records);
        let Some(next) = page.next else { return records };
        page = store.vault.list(Some(&next)).await.answered();
    }
}

async fn swaps_only_what_was_seen(here: &Store, there: &Store) {
    assert!(here.vault.get(&[]).await.answered().is_empty(), "no names must give no values");
    assert!(here.vault.swap(&[]).await.answered().is_empty(), "no changes must give no results");
    let values = [None, Some(vec![0]), Some(vec![0, 0]), Some(noise(1, VaultChange::MOST_BYTES))];
    let (name, mut held) = (name(1), &None);
    // Every change from one of the values to another, or to itself.
    for new in [0, 0, 1, 1, 2, 2, 3, 3, 0, 2, 0, 3, 1, 3, 2, 1, 0].map(|index| &values[index]) {
        for wrong in values.iter().filter(|&value| value != held) {
            let change = VaultChange::new(name, wrong.clone(), new.clone());
            let swaps = there.vault.swap(&[change]).await.answered();
            assert_eq!(swaps, [Swap::Stale], "a change must be stale if another value is there");
        }
        make(here, &[VaultChange::new(name, held.clone(), new.clone())]).await;
        held = new;
        let found = there.vault.get(&[name, name]).await.answered();
        assert!(found.iter().eq([held, held]), "`get` must give the last value swapped in");
        let listed = list(there, async {}).await;
        assert!(listed.values().eq(held), "`list` must give the last value, and none removed");
    }
}

async fn keeps_names_apart(here: &Store, there: &Store) {
    let one_byte = (0..16).map(|at| (1_u128 << (8 * at)).to_be_bytes());
    let names = Vec::from_iter([[0; 16], [0xff; 16], [b'.'; 16]].into_iter().chain(one_byte));
    let records: BTreeMap<_, _> = names.iter().zip(0..).map(|(it, n)| (*it, vec![n])).collect();
    make(here, &Vec::from_iter(records.iter().map(|(name, value)| add(*name, value)))).await;
    let found = there.vault.get(&names).await.answered();
    let due = Vec::from_iter(names.iter().map(|name| records.get(name).cloned()));
    assert_eq!(found, due, "`get` must give each name's own value, in the order of the names");
    assert_eq!(list(there, async {}).await, records, "`list` must give each name's own value");
}

async fn answers_for_each_change(here: &Store, there: &Store) {
    // Each combination of what is there, what was seen and what is new, in one batch.
    let value = |kind: u64, number: u64| (kind > 0).then(|| vec![kind as u8, number as u8]);
    let cases =
        Vec::from_iter((0..27).map(|n| (name(n), [1, 3, 9].map(|by| value(n / by % 3, n)))));
    let first = cases.iter().filter_map(|(name, [held, ..])| Some(add(*name, held.as_ref()?)));
    make(here, &Vec::from_iter(first)).await;

    let (mut changes, mut swaps, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for (name, [held, seen, new]) in cases.clone() {
        swaps.push(if held == seen { Swap::Done } else { Swap::Stale });
        values.push(if held == seen { new.clone() } else { held });
        changes.push(VaultChange::new(name, seen, new));
    }
    let found = there.vault.swap(&changes).await.answered();
    assert_eq!(found, swaps, "each change of a batch must have its own result, in order");
    let found = here.vault.get(&Vec::from_iter(cases.iter().map(|case| case.0))).await.answered();
    assert_eq!(found, values, "a batch must make the changes that are done, and no others");
}

async fn lets_one_of_racing_batches_win(here: &Store, there: &Store) {
    const COUNT: u64 = 24;
    let mut held = BTreeMap::<VaultName, Vec<u8>>::new();
    // The first round only adds, and each later one also changes all that is there.
    for round in 1..=3 {
        let names = Vec::from_iter((0..round * COUNT).map(name));
        let race = async |(racer, store): (u8, &Store)| {
            let new = Some(vec![round as u8, racer]);
            let change = |it: &VaultName| VaultChange::new(*it, held.get(it).cloned(), new.clone());
            let mut changes = Vec::from_iter(names.iter().map(change));
            fastrand::Rng::with_seed(racer.into()).shuffle(&mut changes);
            let swaps = store.vault.swap(&changes).await.answered();
            changes.into_iter().zip(swaps).filter(|(_, swap)| *swap == Swap::Done).map(|it| it.0)
        };
        let won = join_all((0..).zip([here, there, here, there]).map(race)).await;
        let won = Vec::from_iter(won.into_iter().flatten());
        let count = won.len();
        held = won.into_iter().filter_map(|change| Some((change.name, change.new?))).collect();
        assert!(
            count == names.len() && held.len() == count,
            "of changes that race from one value, exactly one must be done"
        );
        assert!(list(here, async {}).await == held, "a record must hold the change that was done");
    }
}

async fn lists_what_exists_throughout(here: &Store, there: &Store) {
    let added = Vec::from_iter((0..MANY).map(|n| add(name(n), &n.to_be_bytes())));
    make(here, &added).await;
    let names = Vec::from_iter(added.iter().map(|change| change.name));
    let found = there.vault.get(&names).await.answered();
    assert!(found.iter().eq(added.iter().map(|it| &it.new)), "`get` must take thousands of names");

    // Every fiftieth record is removed or replaced while the listing is under way.
    let changes = Vec::from_iter(added.iter().step_by(50).enumerate().map(|(n, old)| {
        VaultChange::new(old.name, old.new.clone(), (n % 2 == 0).then(|| b"later".into()))
    }));
    let mut listed = list(there, make(here, &changes)).await;
    for VaultChange { name, new: first, .. } in &added {
        let later = changes.iter().find(|it| it.name == *name).map_or(first, |it| &it.new);
        let found = listed.remove(name);
        assert!(found == *first || found == *later, "`list` must give all that exists throughout");
    }
    assert!(listed.is_empty(), "`list` must give no record that was never there");
}

async fn closes(here: &Store, _: &Store) {
    make(here, &[add(name(1), b"old")]).await;
    here.journal.close().await;
    assert_closed("get", here.vault.get(&[name(1)]).await);
    assert_closed("list", here.vault.list(None).await);
    assert_closed("swap", here.vault.swap(&[add(name(2), b"new")]).await);
}
