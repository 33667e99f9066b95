//! Random changes to one table, compared with a model before and after each reopening.

use fastrand::Rng;

use super::noise;
use super::table_model::{INDEXES, TableModel};
use crate::store::{Change, Scan, Store};

const OPENINGS: usize = 8;
const KEYS: u16 = 600;

/// Checks a store that keeps its rows when it is closed. Each call of `open` must open the same
/// store, which is empty at first. `seed` chooses the changes.
pub async fn kept_rows(seed: u64, mut open: impl AsyncFnMut() -> Store) {
    let mut rng = Rng::with_seed(seed);
    let mut store = open().await;
    let mut model = TableModel::create(&store, "kept").await;
    for _ in 0..OPENINGS {
        for _ in 0..rng.usize(1..4) {
            let changes = change_a_run(&mut model, &mut rng);
            model.commit(&store, changes).await;
        }
        compare(&model, &store, &mut rng).await;
        store.close().await;
        store = open().await;
        compare(&model, &store, &mut rng).await;
    }
    store.close().await;
}

/// Some keys are long, and each starts others.
fn key(number: u16) -> Vec<u8> {
    let mut key = (number / 3).to_be_bytes().to_vec();
    key.resize([2, 3, 300][usize::from(number % 3)], 0);
    key
}

/// Fills, thins or empties a run of neighbouring keys, so that pages split and vanish.
fn change_a_run(model: &mut TableModel, rng: &mut Rng) -> Vec<Change> {
    let (start, removed_of_ten) = (rng.u16(..KEYS), [0, 0, 5, 10][rng.usize(..4)]);
    let run = start.saturating_sub(rng.u16(..KEYS / 2))..=start;
    let change = |number| {
        if rng.u8(..10) < removed_of_ten {
            return model.remove(&key(number));
        }
        let length = match rng.u8(..40) {
            0 => rng.usize(4000..30_000),
            1..=4 => rng.usize(1020..1030),
            _ => rng.usize(..100),
        };
        let entry = (INDEXES[rng.usize(..INDEXES.len())], &[rng.u8(..)][..]);
        model.put(&key(number), &noise(rng.u64(..), length), &[entry])
    };
    run.map(change).collect()
}

async fn compare(model: &TableModel, store: &Store, rng: &mut Rng) {
    model.verify(store).await;
    let frozen = model.freeze(store).await;
    for descending in [false, true] {
        let from = rng.u16(..KEYS);
        let (until, limit) = (Some(key(from + rng.u16(..100))), rng.usize(1..8));
        let scan = Scan { index: None, from: key(from), until, descending, limit };
        model.verify_scan(&*frozen, scan).await;
    }
}
