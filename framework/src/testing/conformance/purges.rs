//! The contract of [`Journal::purge`](crate::store::Journal::purge), and of removing snapshots.

use std::cell::Cell;
use std::time::Duration;

use super::journal::account;
use super::ledger::{Ledger, commit, small, tombstone};
use super::{Healthy, PATIENCE, assert_closed, awkward_entities, noise};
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
    let (mut ledger, mut store) = (Ledger::default(), open().await);
    let entities: Vec<_> = (0..12).map(account).collect();
    for round in 0..3 {
        let living = &entities[3 * round..];
        for bytes in [8, 3000, 8] {
            let group = living.iter().map(|to| ledger.next(to, vec![commit(2, bytes)]));
            ledger.write(&store, &group.collect::<Vec<_>>()).await;
        }
        let tombstones = ledger.add_tombstones(&store, &living[..3]).await;
        // The third is purged only after the reopening, and the others are then purged again.
        ledger.purge(&store, &tombstones[..2]).await;
        store.close().await;
        store = open().await;
        verify_all(&ledger, &store).await;
        ledger.purge(&store, &tombstones).await;
        verify_all(&ledger, &store).await;
    }
    store.close().await;
}

async fn verify_all(ledger: &Ledger, store: &Store) {
    ledger.verify(store).await;
    let whole = |entity: &EntityKey| Load::new(entity.clone(), Position::START, u64::MAX);
    ledger.verify_load(store, &ledger.entities().map(whole).collect::<Vec<_>>()).await;
}

async fn leaves_only_the_tombstone(here: &Store, there: &Store) {
    let mut ledger = Ledger::default();
    ledger.purge(here, &[]).await;
    let [a, b, bare] = ["a", "b", "bare"].map(account);
    let other = EntityKey::new("other", "a");
    for commits in [small(2), vec![commit(3, 5000), commit(0, 0)], small(1)] {
        let others = [&b, &other].map(|entity| ledger.next(entity, small(1)));
        ledger.write(here, &[&[ledger.next(&a, commits)], &others[..]].concat()).await;
    }
    let stale = ledger.next(&a, small(1));
    // One tombstone shares its append with a commit that must go, and one has nothing below it.
    ledger.add(here, &a, vec![commit(1, 8), tombstone()]).await;
    let mut tombstones = vec![(a.clone(), ledger.end())];
    tombstones.extend(ledger.add_tombstones(here, &[bare]).await);
    verify_all(&ledger, there).await;

    let positions: Vec<_> = ledger.commits.iter().map(|stored| stored.position).collect();
    ledger.purge(here, &tombstones).await;
    verify_all(&ledger, there).await;
    for after in positions.into_iter().flat_map(|position| [position.before(), position]) {
        ledger.verify_read(there, after, &[], 2).await;
        ledger.verify_read(there, after, &["account".into()], 100).await;
        ledger.verify_history(there, &a, after).await;
        let loads = [&a, &b].map(|entity| Load::new(entity.clone(), after, u64::MAX));
        ledger.verify_load(there, &loads).await;
    }

    let anew = Ledger::default().next(&a, small(1));
    let stored = ledger.attempt(there, &[anew, stale]).await;
    assert_eq!(stored, [false, false], "a purged entity's id and versions must not be used again");
    ledger.add(there, &b, small(2)).await;
    ledger.purge(there, &[&tombstones[..], &tombstones].concat()).await;
    verify_all(&ledger, here).await;
}

async fn refuses_what_is_no_tombstone(here: &Store, there: &Store) {
    let mut ledger = Ledger::default();
    let [living, ended, unknown] = ["living", "ended", "unknown"].map(account);
    ledger.add(here, &ended, small(3)).await;
    let below = ledger.end();
    ledger.add(here, &ended, vec![tombstone()]).await;
    let at_tombstone = ledger.end();
    ledger.add(here, &living, small(3)).await;
    let beyond = Position::new(ledger.end().get() + 1_000_000);
    for (what, entity, position) in [
        ("a last commit that is no tombstone", &living, ledger.end()),
        ("another entity's tombstone", &living, at_tombstone),
        ("a commit below the tombstone", &ended, below),
        ("a position above the tombstone", &ended, ledger.end()),
        ("a position beyond the end", &ended, beyond),
        ("the start", &ended, Position::START),
        ("an entity without commits", &unknown, at_tombstone),
        ("the start of an entity without commits", &unknown, Position::START),
    ] {
        let error = here.journal.purge(&[(entity.clone(), position)]).await.err();
        assert!(error.is_some_and(|it| !it.is_transient()), "`purge` must refuse {what}, for good");
        ledger.verify(there).await;
    }
    ledger.purge(here, &[(ended, at_tombstone)]).await;
    ledger.verify(there).await;
}

async fn reads_over_long_purged_stretches(here: &Store, there: &Store) {
    let mut ledger = Ledger::default();
    let [first, many, large] = ["first", "many", "large"].map(account);
    let kept = EntityKey::new("kept", "a");
    ledger.add(here, &first, small(300)).await;
    ledger.add(here, &kept, small(1)).await;
    for _ in 0..3 {
        ledger.add(here, &many, small(Append::MOST_COMMITS)).await;
    }
    let inside = ledger.end();
    for _ in 0..6 {
        ledger.add(here, &large, vec![commit(1, 400_000)]).await;
    }
    ledger.add(here, &kept, small(1)).await;
    ledger.add(here, &first, small(300)).await;
    let tombstones = ledger.add_tombstones(here, &[first, many, large]).await;
    ledger.purge(here, &tombstones).await;
    verify_all(&ledger, there).await;
    for names in [&[][..], &["kept".into()], &["account".into()], &["absent".into()]] {
        for (after, limit) in [(Position::START, 1), (inside, 1000)] {
            ledger.verify_read(there, after, names, limit).await;
        }
    }
}

async fn seeks_among_what_is_left(here: &Store, there: &Store) {
    let mut ledger = Ledger::default();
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
        ledger.add(here, entity, commits.collect()).await;
    }
    ledger.add(here, &gone, vec![Commit { time: at(90), ..tombstone() }]).await;
    ledger.purge(here, &[(gone, ledger.end())]).await;
    for time in (5..=95).step_by(5).map(at) {
        let after = ledger.verify_seek(there, time).await;
        ledger.verify_read(there, after, &[], 100).await;
    }
}

async fn purges_parts_of_atomic_appends(here: &Store, there: &Store) {
    if !here.journal.capabilities().atomic_appends {
        return;
    }
    let mut ledger = Ledger::default();
    let [a, b, c, read] = ["a", "b", "c", "read"].map(account);
    ledger.add(here, &read, small(1)).await;
    // Each is in turn the first, the last and the only one of an append.
    for indexes in [&[0, 1, 2][..], &[1, 2, 0], &[2, 0, 0, 1], &[0, 0], &[0, 1], &[2, 1, 2]] {
        ledger.write_atomic(here, &[ledger.next_atomic(&[&a, &b, &c, &read], indexes)]).await;
    }
    for entity in [&a, &read, &b] {
        let tombstones = ledger.add_tombstones(here, std::slice::from_ref(entity)).await;
        ledger.purge(here, &tombstones).await;
        verify_all(&ledger, there).await;
        ledger.verify_read(there, Position::START, &["account".into()], 1).await;
        ledger.write_atomic(there, &[ledger.next_atomic(&[&c, entity], &[0, 0])]).await;
    }
    verify_all(&ledger, here).await;
}

async fn purges_awkward_names_apart(here: &Store, there: &Store) {
    let mut ledger = Ledger::default();
    let entities = awkward_entities();
    let group: Vec<_> = entities.iter().map(|entity| ledger.next(entity, small(2))).collect();
    ledger.write(here, &group).await;
    // All have a tombstone, which by itself removes nothing.
    let tombstones = ledger.add_tombstones(here, &entities).await;
    for first in 0..2 {
        let half: Vec<_> = tombstones.iter().skip(first).step_by(2).cloned().collect();
        ledger.purge(here, &half).await;
        ledger.verify(there).await;
    }
}

async fn purges_beside_appends_and_reads(here: &Store, there: &Store) {
    let (mut ledger, mut beside) = (Ledger::default(), Ledger::default());
    let entities: Vec<_> = (0..12).map(account).collect();
    for _ in 0..3 {
        let group: Vec<_> = entities.iter().map(|entity| ledger.next(entity, small(2))).collect();
        ledger.write(here, &group).await;
    }
    let tombstones = ledger.add_tombstones(here, &entities).await;
    let purged = Cell::new(0);
    let purge = async {
        for some in tombstones.chunks(2) {
            // Two nodes may purge the same entities at once.
            let (_, again) = tokio::join!(ledger.purge(here, some), there.journal.purge(some));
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
    ledger.absorb(beside);
    verify_all(&ledger, there).await;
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
        let is_right = tokio::time::timeout(PATIENCE, shows).await.is_ok();
        assert!(is_right, "`remove` must take the named snapshots and no others, but see {entity}");
    }
}

async fn closes(here: &Store, _: &Store) {
    let tombstones = Ledger::default().add_tombstones(here, &[account("a")]).await;
    here.journal.close().await;
    assert_closed("purge", here.journal.purge(&tombstones).await);
    assert_closed("remove", here.snapshots.remove(&[account("a")]).await);
}
