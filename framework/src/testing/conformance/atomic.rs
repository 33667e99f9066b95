//! The contract of [`Journal::append_atomic`](crate::store::Journal::append_atomic).

use std::cell::Cell;

use super::journal::account;
use super::journal_model::{JournalModel, commit, small};
use super::{Healthy, awkward_entities};
use crate::domain::{Position, limits};
use crate::store::{Append, AtomicAppend, Head, Load, Outcome, Store};

/// Checks a store's [`append_atomic`](crate::store::Journal::append_atomic), which transactions need.
///
/// # Panics
///
/// With a sentence that names the broken promise.
pub async fn transactions(mut fresh: impl AsyncFnMut() -> (Store, Store)) {
    check!(fresh:
        keeps_the_order_of_interleaved_commits,
        stores_all_or_nothing,
        checks_entities_that_are_only_read,
        lets_one_of_two_overlapping_appends_win,
        puts_no_other_commit_between,
        holds_the_largest_atomic_appends,
    );
}

async fn keeps_the_order_of_interleaved_commits(here: &Store, there: &Store) {
    let claims = here.journal.capabilities().atomic_appends;
    assert!(claims, "a store with `append_atomic` must say so in its `capabilities`");
    assert_eq!(here.journal.append_atomic(&[]).await, [], "an empty group must have no outcomes");
    let mut model = JournalModel::default();
    let [a, b, c, d] = ["a", "b", "c", "d"].map(account);
    model.add(here, &b, small(2)).await;
    for _ in 0..2 {
        let mut mixed = model.next_atomic(&[&a, &b, &c], &[0, 1, 0, 2, 2, 1, 0]);
        (mixed.commits[2].1, mixed.commits[5].1) = (commit(0, 0), commit(3, 8));
        model.write_atomic(here, &[mixed, model.next(&d, small(2)).into()]).await;
        model.verify(there).await;
        // Ordinary appends follow on from wherever an atomic one has left each entity.
        for entity in [&a, &b, &c, &d] {
            model.add(there, entity, small(1)).await;
        }
    }
    model.verify(here).await;
    for after in model.commits.iter().map(|stored| stored.position).chain([Position::START]) {
        model.verify_read(there, after, &[], 2).await;
        let loads = [&a, &b, &c].map(|entity| Load::new(entity.clone(), after, u64::MAX));
        model.verify_load(there, &loads).await;
        model.verify_history(there, &a, after).await;
    }
}

async fn stores_all_or_nothing(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let entities = ["a", "b", "c"].map(account);
    let other = account("other");
    for moved in &entities {
        let stale = model.next_atomic(&entities.each_ref(), &[0, 1, 2, 1]);
        model.add(there, moved, small(1)).await;
        let group = [stale, model.next(&other, small(1)).into()];
        let stored = model.attempt_atomic(here, &group).await;
        assert_eq!(
            stored,
            [false, true],
            "one moved head must stop its whole append, and no other"
        );
        model.verify(there).await;
    }
    let append = [model.next_atomic(&entities.each_ref(), &[2, 0, 1])];
    model.write_atomic(here, &append).await;
    let again = model.attempt_atomic(here, &append).await;
    assert_eq!(again, [false], "an atomic append that is sent again must conflict");
    model.verify(there).await;
}

async fn checks_entities_that_are_only_read(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let [read, written, unborn] = ["read", "written", "unborn"].map(account);
    // First the entity that is read has no commits, and then it has some.
    for _ in 0..2 {
        for (entities, writes) in [([&read, &written, &unborn], 1), ([&written, &unborn, &read], 0)]
        {
            model.write_atomic(here, &[model.next_atomic(&entities, &[writes])]).await;
            model.verify(there).await;
        }
        let stale = [model.next_atomic(&[&written, &read], &[0])];
        model.add(there, &read, vec![commit(0, 0)]).await;
        let stored = model.attempt_atomic(here, &stale).await;
        assert_eq!(stored, [false], "an entity that was only read must still be at its head");
    }
    model.verify(there).await;
    let head = there.journal.head(&unborn).await.answered();
    assert_eq!(head, Head::default(), "reading an entity must not move its head");
}

async fn lets_one_of_two_overlapping_appends_win(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let [a, b, c] = ["a", "b", "c"].map(account);
    for round in 0..30 {
        // Each pair shares a written entity, or each reads what the other writes.
        let rivals = match round % 2 {
            0 => [model.next_atomic(&[&a, &b], &[0, 1]), model.next_atomic(&[&c, &b], &[0, 1])],
            _ => [model.next_atomic(&[&a, &b], &[0]), model.next_atomic(&[&a, &b], &[1])],
        };
        let outcomes = match round % 3 {
            0 => here.journal.append_atomic(&rivals).await,
            _ => {
                let (first, second) = rivals.split_at(1);
                let (first, second) = tokio::join!(
                    append_until_settled(here, first),
                    append_until_settled(there, second)
                );
                [first, second].concat()
            }
        };
        let stored = model.note_atomic(&rivals, outcomes);
        assert!(stored[0] != stored[1], "exactly one of two rivals must be stored: {stored:?}");
    }
    model.verify(there).await;
}

/// A replicated store may not know the outcome while a rival's write is on its way.
async fn append_until_settled(store: &Store, group: &[AtomicAppend]) -> Vec<Outcome> {
    loop {
        match store.journal.append_atomic(group).await {
            outcomes if matches!(outcomes[..], [Outcome::Unknown(_)]) => {}
            outcomes => return outcomes,
        }
    }
}

async fn puts_no_other_commit_between(here: &Store, there: &Store) {
    let is_done = Cell::new(false);
    let atomic = async {
        let mut model = JournalModel::default();
        let entities = ["a", "b", "c", "d"].map(account);
        for _ in 0..30 {
            let pairs = entities.chunks(2).map(|pair| [&pair[0], &pair[1]]);
            let group = pairs.map(|pair| model.next_atomic(&pair, &[0, 1, 0, 1, 1, 0]));
            model.write_atomic(here, &group.collect::<Vec<_>>()).await;
        }
        is_done.set(true);
        model
    };
    let ordinary = async {
        let mut model = JournalModel::default();
        while !is_done.get() {
            model.add(there, &account("other"), small(1)).await;
        }
        model
    };
    let (mut model, other) = tokio::join!(atomic, ordinary);
    model.absorb(other);
    model.verify(there).await;
}

async fn holds_the_largest_atomic_appends(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let crowd = awkward_entities().into_iter().chain((0..).map(account));
    let crowd: Vec<_> = crowd.take(AtomicAppend::MOST_PARTS).collect();
    let (crowd, all): (Vec<_>, Vec<_>) = (crowd.iter().collect(), (0..crowd.len()).collect());
    model.write_atomic(here, &[model.next_atomic(&crowd, &all)]).await;
    model.write_atomic(here, &[model.next_atomic(&crowd, &all[500..501])]).await;
    let alternating: Vec<_> = all.iter().map(|index| index % 2).collect();
    model.write_atomic(here, &[model.next_atomic(&crowd[..2], &alternating)]).await;

    let mut heavy = model.next_atomic(&crowd[..2], &[0, 1]);
    let mut lone = model.next_atomic(&crowd[3..4], &[0, 0]);
    for (_, largest) in heavy.commits.iter_mut().chain(&mut lone.commits) {
        *largest = commit(2, (limits::COMMIT - commit(2, 0).size()) / 2);
    }
    let long = model.next(crowd[2], small(Append::MOST_COMMITS));
    model.write_atomic(here, &[heavy, lone, long.into()]).await;

    // More than a server may keep open at once.
    let pairs = crowd.chunks(2).take(200).map(|pair| model.next_atomic(pair, &[0, 1]));
    model.write_atomic(here, &pairs.collect::<Vec<_>>()).await;
    model.verify(there).await;
}
