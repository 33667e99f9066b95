//! The contract of [`Journal::purge`](crate::store::Journal::purge), and of removing snapshots.

use std::cell::Cell;
use std::time::Duration;

use super::journal::account;
use super::journal_model::{JournalModel, commit, small, tombstone};
use super::{Healthy, TIME_LIMIT, assert_closed, awkward_entities, noise};
use crate::domain::{EntityKey, Position, Timestamp};
use crate::store::{Append, Commit, Load, Store};

/// Checks a store's [`purge`](crate::store::Journal::purge), which deleting entities needs, and its
/// [`remove`](crate::store::Snapshots::remove) of snapshots.
///
/// # Panics
///
/// With a sentence that names the broken promise.
pub async fn purges(mut fresh: impl AsyncFnMut() -> (Store, Store)) {
    check!(fresh:
        leaves_only_the_tombstone,
        refuses_what_is_no_tombstone,
        reads_over_long_purged_stretches,
        seeks_among_what_is_left,
        purges_parts_of_atomic_appends,
        purges_awkward_names_apart,
        purges_beside_appends_and_reads,
        removes_snapshots,
        closes,
    );
}

/// Checks that a store's purges last when it is closed. Each call of `open` must open the same
/// store, which is empty at first.
pub async fn kept_purges(mut open: impl AsyncFnMut() -> Store) {
    let (mut model, mut store) = (JournalModel::default(), open().await);
    let entities: Vec<_> = (0..12).map(account).collect();
    for round in 0..3 {
        let living = &entities[3 * round..];
        for bytes in [8, 3000, 8] {
            let group = living.iter().map(|to| model.next(to, vec![commit(2, bytes)]));
            model.write(&store, &group.collect::<Vec<_>>()).await;
        }
        let tombstones = model.add_tombstones(&store, &living[..3]).await;
        // The third is purged only after the reopening, and the others are then purged again.
        model.purge(&store, &tombstones[..2]).await;
        store.close().await;
        store = open().await;
        verify_all(&model, &store).await;
        model.purge(&store, &tombstones).await;
        verify_all(&model, &store).await;
    }
    store.close().await;
}

async fn verify_all(model: &JournalModel, store: &Store) {
    model.verify(store).await;
    let whole = |entity: &EntityKey| Load::new(entity.clone(), Position::START, u64::MAX);
    model.verify_load(store, &model.entities().map(whole).collect::<Vec<_>>()).await;
}

async fn leaves_only_the_tombstone(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    model.purge(here, &[]).await;
    let [a, b, bare] = ["a", "b", "bare"].map(account);
    let other = EntityKey::new("other", "a");
    for commits in [small(2), vec![commit(3, 5000), commit(0, 0)], small(1)] {
        let others = [&b, &other].map(|entity| model.next(entity, small(1)));
        model.write(here, &[&[model.next(&a, commits)], &others[..]].concat()).await;
    }
    let stale = model.next(&a, small(1));
    // One tombstone shares its append with a commit that must go, and one has nothing below it.
    model.add(here, &a, vec![commit(1, 8), tombstone()]).await;
    let mut tombstones = vec![(a.clone(), model.end())];
    tombstones.extend(model.add_tombstones(here, &[bare]).await);
    verify_all(&model, there).await;

    let positions: Vec<_> = model.commits.iter().map(|stored| stored.position).collect();
    model.purge(here, &tombstones).await;
    verify_all(&model, there).await;
    for after in positions.into_iter().flat_map(|position| [position.before(), position]) {
        model.verify_read(there, after, &[], 2).await;
        model.verify_read(there, after, &["account".into()], 100).await;
        model.verify_history(there, &a, after).await;
        let loads = [&a, &b].map(|entity| Load::new(entity.clone(), after, u64::MAX));
        model.verify_load(there, &loads).await;
    }

    let anew = JournalModel::default().next(&a, small(1));
    let stored = model.attempt(there, &[anew, stale]).await;
    assert_eq!(stored, [false, false], "a purged entity's id and versions must not be used again");
    model.add(there, &b, small(2)).await;
    model.purge(there, &[&tombstones[..], &tombstones].concat()).await;
    verify_all(&model, here).await;
}

async fn refuses_what_is_no_tombstone(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let [living, ended, unknown] = ["living", "ended", "unknown"].map(account);
    model.add(here, &ended, small(3)).await;
    let below = model.end();
    model.add(here, &ended, vec![tombstone()]).await;
    let at_tombstone = model.end();
    model.add(here, &living, small(3)).await;
    let beyond = Position::new(model.end().get() + 1_000_000);
    for (what, entity, position) in [
        ("a last commit that is no tombstone", &living, model.end()),
        ("another entity's tombstone", &living, at_tombstone),
        ("a commit below the tombstone", &ended, below),
        ("a position above the tombstone", &ended, model.end()),
        ("a position beyond the end", &ended, beyond),
        ("the start", &ended, Position::START),
        ("an entity without commits", &unknown, at_tombstone),
        ("the start of an entity without commits", &unknown, Position::START),
    ] {
        let error = here.journal.purge(&[(entity.clone(), position)]).await.err();
        assert!(error.is_some_and(|it| !it.is_transient()), "`purge` must refuse {what}, for good");
        model.verify(there).await;
    }
    model.purge(here, &[(ended, at_tombstone)]).await;
    model.verify(there).await;
}

async fn reads_over_long_purged_stretches(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let [first, many, large] = ["first", "many", "large"].map(account);
    let kept = EntityKey::new("kept", "a");
    model.add(here, &first, small(300)).await;
    model.add(here, &kept, small(1)).await;
    for _ in 0..3 {
        model.add(here, &many, small(Append::MOST_COMMITS)).await;
    }
    let inside = model.end();
    for _ in 0..6 {
        model.add(here, &large, vec![commit(1, 400_000)]).await;
    }
    model.add(here, &kept, small(1)).await;
    model.add(here, &first, small(300)).await;
    let tombstones = model.add_tombstones(here, &[first, many, large]).await;
    model.purge(here, &tombstones).await;
    verify_all(&model, there).await;
    for names in [&[][..], &["kept".into()], &["account".into()], &["absent".into()]] {
        for (after, limit) in [(Position::START, 1), (inside, 1000)] {
            model.verify_read(there, after, names, limit).await;
        }
    }
}

async fn seeks_among_what_is_left(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let at = |second: i64| Timestamp::from_micros(1_600_000_000_000_000 + second * 1_000_000);
    let [gone, kept] = ["gone", "kept"].map(account);
    let appends = [
        (&gone, &[10, 20][..]),
        (&kept, &[20, 30]),
        (&gone, &[30, 40, 40, 50, 50, 60]),
        (&gone, &[60]),
        (&kept, &[70]),
        (&gone, &[80]),
    ];
    for (entity, seconds) in appends {
        let commits = seconds.iter().map(|&second| Commit { time: at(second), ..commit(1, 1500) });
        model.add(here, entity, commits.collect()).await;
    }
    model.add(here, &gone, vec![Commit { time: at(90), ..tombstone() }]).await;
    model.purge(here, &[(gone, model.end())]).await;
    for time in (5..=95).step_by(5).map(at) {
        let after = model.verify_seek(there, time).await;
        model.verify_read(there, after, &[], 100).await;
    }
}

async fn purges_parts_of_atomic_appends(here: &Store, there: &Store) {
    if !here.journal.capabilities().atomic_appends {
        return;
    }
    let mut model = JournalModel::default();
    let [a, b, c, read] = ["a", "b", "c", "read"].map(account);
    model.add(here, &read, small(1)).await;
    // Each is in turn the first, the last and the only one of an append.
    for indexes in [&[0, 1, 2][..], &[1, 2, 0], &[2, 0, 0, 1], &[0, 0], &[0, 1], &[2, 1, 2]] {
        model.write_atomic(here, &[model.next_atomic(&[&a, &b, &c, &read], indexes)]).await;
    }
    for entity in [&a, &read, &b] {
        let tombstones = model.add_tombstones(here, std::slice::from_ref(entity)).await;
        model.purge(here, &tombstones).await;
        verify_all(&model, there).await;
        model.verify_read(there, Position::START, &["account".into()], 1).await;
        model.write_atomic(there, &[model.next_atomic(&[&c, entity], &[0, 0])]).await;
    }
    verify_all(&model, here).await;
}

async fn purges_awkward_names_apart(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let entities = awkward_entities();
    let group: Vec<_> = entities.iter().map(|entity| model.next(entity, small(2))).collect();
    model.write(here, &group).await;
    // All have a tombstone, which by itself removes nothing.
    let tombstones = model.add_tombstones(here, &entities).await;
    for first in 0..2 {
        let half: Vec<_> = tombstones.iter().skip(first).step_by(2).cloned().collect();
        model.purge(here, &half).await;
        model.verify(there).await;
    }
}

async fn purges_beside_appends_and_reads(here: &Store, there: &Store) {
    let (mut model, mut beside) = (JournalModel::default(), JournalModel::default());
    let entities: Vec<_> = (0..12).map(account).collect();
    for _ in 0..3 {
        let group: Vec<_> = entities.iter().map(|entity| model.next(entity, small(2))).collect();
        model.write(here, &group).await;
    }
    let tombstones = model.add_tombstones(here, &entities).await;
    let purged = Cell::new(0);
    let purge = async {
        for some in tombstones.chunks(2) {
            // Two nodes may purge the same entities at once.
            let (_, again) = tokio::join!(model.purge(here, some), there.journal.purge(some));
            again.answered();
            purged.set(purged.get() + some.len());
        }
    };
    let append = async {
        while purged.get() < entities.len() {
            beside.add(there, &account("beside"), small(2)).await;
        }
    };
    let read = async {
        while purged.get() < entities.len() {
            let gone = &entities[..purged.get()];
            let page = there.journal.read(Position::START, &[], 100).await.answered();
            let mut found = page.commits.iter().filter(|stored| gone.contains(&stored.entity));
            let is_gone = found.all(|stored| stored.commit.is_tombstone());
            assert!(is_gone, "no read that begins after a purge may give its commits");
            tokio::task::yield_now().await;
        }
    };
    tokio::join!(purge, append, read);
    model.absorb(beside);
    verify_all(&model, there).await;
}

async fn removes_snapshots(here: &Store, there: &Store) {
    here.snapshots.remove(&[]).await.answered();
    let entities = awkward_entities();
    for (seed, entity) in (0..).zip(&entities) {
        let bytes = if seed == 0 { 2_000_000 } else { 16 };
        here.snapshots.save(entity, noise(seed, bytes)).await.answered();
    }
    let mut removed: Vec<_> = entities.iter().step_by(2).cloned().collect();
    removed.push(account("without a snapshot"));
    for _ in 0..2 {
        here.snapshots.remove(&removed).await.answered();
    }
    for (seed, entity) in (0..).zip(&entities) {
        let due = if removed.contains(entity) { Vec::new() } else { noise(seed, 16) };
        let shows = async {
            while there.snapshots.load(entity).await.answered().unwrap_or_default() != due {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let is_right = tokio::time::timeout(TIME_LIMIT, shows).await.is_ok();
        assert!(is_right, "`remove` must take the named snapshots and no others, but see {entity}");
    }
}

async fn closes(here: &Store, _: &Store) {
    let tombstones = JournalModel::default().add_tombstones(here, &[account("a")]).await;
    here.journal.close().await;
    assert_closed("purge", here.journal.purge(&tombstones).await);
    assert_closed("remove", here.snapshots.remove(&[account("a")]).await);
}
