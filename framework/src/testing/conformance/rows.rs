//! The contract of [`Rows`](crate::store::Rows) and [`Frozen`](crate::store::Frozen).

use std::cell::Cell;

use futures::future::join_all;

use super::table_model::{INDEXES, TableModel};
use super::{Healthy, TOO_MANY_BYTES, assert_closed, assert_woken, awkward_texts, noise};
use crate::domain::{Position, Slices, limits};
use crate::store::{Advance, Change, Checkpoints, Scan, Sharing, Store, Swap, TableSpec};

/// Checks a store's [`Rows`](crate::store::Rows).
///
/// # Panics
///
/// With a sentence that names the broken promise.
pub async fn rows(mut fresh: impl AsyncFnMut() -> (Store, Store)) {
    let mut fresh = async || {
        let (here, there) = fresh().await;
        if here.sharing != Sharing::Journal {
            return (here, there);
        }
        // Each node has rows of its own.
        there.close().await;
        (here.clone(), here)
    };
    check!(fresh:
        creates_each_table_once,
        removes_tables_whole,
        swaps_checkpoints_slice_by_slice,
        commits_atomically,
        scans_any_range,
        follows_random_changes,
        holds_the_largest_rows,
        wakes_waiters,
        closes,
    );
}

async fn creates_each_table_once(here: &Store, there: &Store) {
    assert_eq!(here.rows.tables().await.answered(), [], "a new store must have no tables");
    let views = awkward_texts(limits::NAME).into_iter().map(|view| (view, 1));
    let specs: Vec<_> = views
        .chain([u64::MAX, 0].map(|generation| ("x".to_owned(), generation)))
        .map(|(view, generation)| TableSpec::new(view, generation, noise(generation, 300)))
        .collect();
    for spec in &specs {
        let (ours, theirs) = tokio::join!(here.rows.create(spec), there.rows.create(spec));
        ours.and(theirs).answered();
    }
    let again = TableSpec { description: b"another".to_vec(), ..specs[0].clone() };
    there.rows.create(&again).await.answered();

    let tables = there.rows.tables().await.answered();
    let listed: Vec<_> = tables.iter().map(|table| table.spec.clone()).collect();
    assert_eq!(listed, specs, "`tables` must list each table once, as first made, oldest first");
    assert!(tables.is_sorted_by(|a, b| a.id < b.id), "a table's id must be above earlier ones");
    let at_start = tables.iter().all(|table| table.checkpoints == Checkpoints::default());
    assert!(at_start, "a new table's checkpoints must be at the start");
}

async fn removes_tables_whole(here: &Store, there: &Store) {
    let mut kept = TableModel::create(here, "kept").await;
    let mut gone = TableModel::create(here, "gone").await;
    for (model, row) in [(&mut kept, b"kept"), (&mut gone, b"gone")] {
        let changes = (0..200).map(|key| model.put(&[key], row, &[(0, b"value")])).collect();
        model.commit(here, changes).await;
    }
    let frozen = gone.freeze(there).await;
    here.rows.remove(gone.id).await.answered();
    here.rows.remove(gone.id).await.answered();
    gone.verify_frozen(&*frozen).await;
    drop(frozen);

    let fetched = there.rows.get(gone.id, &[vec![0]]).await.answered();
    assert_eq!(fetched, None, "`get` must not find a removed table");
    let frozen = there.rows.freeze(gone.id).await.answered();
    assert!(frozen.is_none(), "`freeze` must not find a removed table");
    let late = step(Slices::ALL, &gone.checkpoints, 9, b"late");
    let swap = there.rows.commit(gone.id, late).await.answered();
    assert_eq!(swap, Swap::Stale, "a commit to a removed table must be stale");
    let tables = there.rows.tables().await.answered();
    assert_eq!(tables.len(), 1, "`tables` must not list a removed table");

    let again = TableModel::create(there, "gone").await;
    assert!(again.id > gone.id, "a removed table's id must never be used again");
    again.verify(here).await;
    kept.verify(there).await;
}

/// A step that writes its own `to` under `key`.
fn step(slices: Slices, from: &Checkpoints, to: u64, key: &[u8]) -> Advance {
    let row = Some(to.to_be_bytes().to_vec());
    let change = Change { key: key.to_vec(), row, unindex: Vec::new(), index: Vec::new() };
    Advance { slices, from: from.clone(), to: Position::new(to), changes: vec![change] }
}

async fn swaps_checkpoints_slice_by_slice(here: &Store, there: &Store) {
    let mut model = TableModel::create(here, "view").await;
    let mut random = fastrand::Rng::with_seed(7);
    let mut earlier = vec![Checkpoints::default()];
    let ranges: Vec<_> = [1, 2, 3, 7].into_iter().flat_map(Slices::split).collect();
    let edges = [(0, 1), (511, 513), (1023, 1024)].map(|(start, end)| Slices { start, end });
    let ranges = [&ranges[..], &edges].concat();
    for round in 0..120 {
        let slices = ranges[random.usize(..ranges.len())];
        let from = &earlier[earlier.len().saturating_sub(random.usize(1..6))];
        let to = round + random.u64(..30);
        let swap = there.rows.commit(model.id, step(slices, from, to, b"key")).await.answered();
        match model.checkpoints.advanced(slices, from, Position::new(to)) {
            Some(advanced) => {
                assert_eq!(swap, Swap::Done, "only a commit's own slices may make it stale");
                model.put(b"key", &to.to_be_bytes(), &[]);
                model.checkpoints = advanced.clone();
                earlier.push(advanced);
            }
            None => assert_eq!(swap, Swap::Stale, "a commit must be stale if a slice has moved"),
        }
        let fetched = here.rows.get(model.id, &[]).await.answered();
        let found = fetched.map(|fetched| fetched.checkpoints);
        assert_eq!(
            found.as_ref(),
            Some(&model.checkpoints),
            "checkpoints must be as `advanced` says"
        );
        if round % 20 == 19 {
            model.verify(here).await;
        }
    }
    model.advance(here, Slices::ALL, i64::MAX.unsigned_abs(), Vec::new()).await;
    model.verify(there).await;
}

/// Two rivals run each of two shards. A shard's row repeats its checkpoint, so readers can tell.
async fn commits_atomically(here: &Store, there: &Store) {
    const STEPS: u64 = 30;
    let model = TableModel::create(here, "view").await;
    let shards: Vec<_> = Slices::split(2).collect();
    let keys = [vec![0], vec![1]];
    let assert_one_state = |checkpoints: &Checkpoints, rows: &[Option<Vec<u8>>]| {
        let due = shards.iter().map(|&slices| checkpoints.lowest(slices).get());
        let due: Vec<_> = due.map(|at| (at > 0).then(|| at.to_be_bytes().to_vec())).collect();
        assert_eq!(rows, due, "rows and checkpoints must be read from one state");
    };
    let done = Cell::new(0);
    let run = async |(store, shard): (&Store, usize)| loop {
        let fetched = store.rows.get(model.id, &keys).await.answered();
        let fetched = fetched.expect("`get` must find a table that exists");
        assert_one_state(&fetched.checkpoints, &fetched.rows);
        let frozen = model.freeze(store).await;
        assert_one_state(frozen.checkpoints(), &frozen.get(&keys).await.answered());
        let at = frozen.checkpoints().lowest(shards[shard]).get();
        if at == STEPS {
            break;
        }
        let advance = step(shards[shard], frozen.checkpoints(), at + 1, &keys[shard]);
        let swap = store.rows.commit(model.id, advance).await.answered();
        done.set(done.get() + u64::from(swap == Swap::Done));
    };
    join_all([(here, 0), (there, 0), (here, 1), (there, 1)].map(run)).await;
    assert_eq!(done.get(), 2 * STEPS, "of commits that race from one checkpoint, one must be done");
}

async fn scans_any_range(here: &Store, there: &Store) {
    let mut model = TableModel::create(here, "view").await;
    let changes = vec![
        model.put(b"", b"no key", &[(0, b"m"), (1, b"")]),
        model.put(b"\0", b"", &[(0, b"m")]),
        model.put(b"a", b"twice", &[(0, b"mm"), (0, b"\xff")]),
        model.put(b"a\0", b"unindexed", &[]),
        model.put(b"A", b"other index", &[(u8::MAX, b"\xff\xff")]),
        model.put(b"z", b"sorts after a longer value", &[(0, b"m")]),
        model.put(b"\xff", b"high", &[(0, b"\0")]),
        model.put(b"\xff\xff", b"highest", &[(0, b"\xff"), (u8::MAX, b"")]),
    ];
    model.commit(here, changes).await;
    let mut neighbour = TableModel::create(here, "neighbour").await;
    let change = neighbour.put(b"", b"not ours", &[(0, b"")]);
    neighbour.commit(here, vec![change]).await;
    model.verify(there).await;

    let frozen = model.freeze(there).await;
    let bounds = [&b""[..], b"a", b"m\0", b"mz", b"\xff\xff"].map(<[u8]>::to_vec);
    for from in &bounds {
        for until in bounds.iter().cloned().map(Some).chain([None]) {
            for (index, limit) in [(None, 3), (Some(0), 2), (Some(u8::MAX), usize::MAX)] {
                for descending in [false, true] {
                    let (from, until) = (from.clone(), until.clone());
                    model
                        .verify_scan(&*frozen, Scan { index, from, until, descending, limit })
                        .await;
                }
            }
        }
    }
}

async fn follows_random_changes(here: &Store, there: &Store) {
    let mut model = TableModel::create(here, "view").await;
    let mut random = fastrand::Rng::with_seed(11);
    for round in 0..8 {
        let (before, frozen) = (model.clone(), model.freeze(there).await);
        for _ in 0..2 {
            let keys = random.choose_multiple(0..=u8::MAX, 100);
            let change = |key| {
                let value = [random.u8(..3)];
                let entries = INDEXES.map(|index| (index, &value[..]));
                let row = noise(random.u64(..), if key < 8 { random.usize(..9000) } else { round });
                match random.usize(..5) {
                    4 => model.remove(&[key]),
                    indexes => model.put(&[key], &row, &entries[..indexes]),
                }
            };
            let changes = keys.into_iter().map(change).collect();
            model.commit(here, changes).await;
        }
        before.verify_frozen(&*frozen).await;
        model.verify(there).await;
    }
}

async fn holds_the_largest_rows(here: &Store, there: &Store) {
    let mut model = TableModel::create(here, "view").await;
    let value = noise(99, limits::KEY);
    let keys = (0..TOO_MANY_BYTES / limits::ROW).map(|seed| noise(seed as u64, limits::KEY));
    let keys: Vec<_> = keys.collect();
    for (seed, key) in (0..).zip(&keys) {
        let change = model.put(key, &noise(seed, limits::ROW), &[(0, &value)]);
        model.commit(here, vec![change]).await;
    }
    model.verify(there).await;

    let mut changes: Vec<_> = keys.iter().map(|key| model.put(key, b"shrunk", &[])).collect();
    let values: Vec<_> = (0..limits::INDEX_VALUES_PER_ROW).map(usize::to_be_bytes).collect();
    let entries: Vec<_> = values.iter().map(|value| (1, &value[..])).collect();
    changes.push(model.put(b"many values", b"row", &entries));
    changes.push(model.put(&[0; limits::KEY], b"row", &[(0, &[0; limits::KEY])]));
    model.commit(here, changes).await;
    model.verify(there).await;
}

async fn wakes_waiters(here: &Store, there: &Store) {
    let mut model = TableModel::create(here, "view").await;
    let id = model.id;
    for (to, slices) in (1..).zip(Slices::split(3)) {
        let seen = model.checkpoints.clone();
        let waits = join_all([here, there, there].map(|store| store.rows.wait(id, &seen)));
        let moved = model.advance(here, slices, to, Vec::new());
        assert_woken("moving a checkpoint must end every `wait`", waits, moved).await;
        let late = there.rows.wait(id, &seen);
        assert_woken("`wait` must end if the checkpoints differ already", late, async {}).await;
    }
    let wait = || there.rows.wait(id, &model.checkpoints);
    let removed = async { here.rows.remove(id).await.answered() };
    assert_woken("removing a table must end a `wait`", wait(), removed).await;
    assert_woken("`wait` must end if the table is gone already", wait(), async {}).await;
}

async fn closes(here: &Store, _: &Store) {
    let (id, rows) = (TableModel::create(here, "view").await.id, &here.rows);
    here.close().await;
    rows.close().await;
    assert_closed("tables", rows.tables().await);
    assert_closed("create", rows.create(&TableSpec::new("late".into(), 1, Vec::new())).await);
    assert_closed("get", rows.get(id, &[]).await);
    assert_closed("freeze", rows.freeze(id).await);
    let late = step(Slices::ALL, &Checkpoints::default(), 1, b"late");
    assert_closed("commit", rows.commit(id, late).await);
    assert_closed("remove", rows.remove(id).await);
}
