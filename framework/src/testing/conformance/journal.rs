//! The contract of [`Journal`](crate::store::Journal).

use std::cell::Cell;

use futures::future::join_all;

use super::journal_model::{JournalModel, assert_same, commit, small};
use super::loads::{
    loads_each_entity_of_a_group, loads_large_histories_in_part, loads_only_what_is_wanted,
};
use super::{Healthy, TOO_MANY_BYTES, assert_closed, assert_woken, awkward_entities};
use crate::domain::{EntityKey, Position, Timestamp, limits};
use crate::store::{Append, Commit, Head, Load, Outcome, Store};

/// Checks a store's [`Journal`](crate::store::Journal).
///
/// # Panics
///
/// With a sentence that names the broken promise.
pub async fn journal(mut fresh: impl AsyncFnMut() -> (Store, Store)) {
    check!(fresh:
        starts_empty,
        stores_only_on_the_expected_head,
        lets_one_of_two_rivals_win,
        reads_after_any_position,
        passes_over_other_aggregates,
        shows_positions_in_order,
        seeks_by_time,
        wakes_waiters,
        holds_the_largest_commits,
        holds_long_histories,
        keeps_awkward_names_apart,
        loads_each_entity_of_a_group,
        loads_only_what_is_wanted,
        loads_large_histories_in_part,
        closes,
    );
}

pub(super) fn account(id: impl ToString) -> EntityKey {
    EntityKey::new("account", &id.to_string())
}

async fn starts_empty(here: &Store, _: &Store) {
    let (model, journal) = (JournalModel::default(), &here.journal);
    assert_eq!(journal.append(&[]).await, [], "an empty group must have no outcomes");
    model.verify(here).await;
    model.verify_history(here, &account("a"), Position::START).await;
    let head = journal.head(&account("a")).await.answered();
    assert_eq!(head, Head::default(), "an entity without commits must have the default head");
    let sought = journal.seek(Timestamp::EPOCH).await.answered();
    assert_eq!(sought, Position::START, "`seek` in an empty journal must give the start");
}

async fn stores_only_on_the_expected_head(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let [a, b, c, d] = ["a", "b", "c", "d"].map(account);
    let first = model.next(&a, vec![commit(2, 8), commit(0, 0), commit(3, 8)]);
    model.write(here, std::slice::from_ref(&first)).await;
    model.verify(there).await;
    let resent = model.attempt(there, &[first]).await;
    assert_eq!(resent, [false], "an append that is sent again must conflict");

    let stale = model.next(&a, small(2));
    model.add(there, &a, vec![commit(0, 0)]).await;
    let stored = model.attempt(here, std::slice::from_ref(&stale)).await;
    assert_eq!(stored, [false], "a commit without events must move the head");

    let inside = Append { expected: Head::new(2, model.commits[0].position), ..stale.clone() };
    let stored = model.attempt(here, &[inside]).await;
    assert_eq!(stored, [false], "expecting a position inside an earlier append must conflict");

    let unborn = Append { entity: d.clone(), ..model.next(&a, small(1)) };
    let group = [model.next(&b, small(2)), stale, model.next(&c, vec![commit(0, 0)]), unborn];
    let stored = model.attempt(here, &group).await;
    assert_eq!(stored, [true, false, true, false], "each append must be checked by itself");

    model.write(there, &[&a, &b, &c, &d].map(|entity| model.next(entity, small(1)))).await;
    model.verify(here).await;
}

async fn lets_one_of_two_rivals_win(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let [a, b] = ["a", "b"].map(account);
    for _ in 0..3 {
        let group = [(&a, 2), (&b, 1), (&a, 3)].map(|(entity, n)| model.next(entity, small(n)));
        let stored = model.attempt(here, &group).await;
        assert!(
            stored[0] != stored[2],
            "of an entity's two appends in a group, one must be stored"
        );
        assert!(stored[1], "one append's conflict must not affect the others");
    }
    for _ in 0..10 {
        let ours = [&a, &b].map(|entity| model.next(entity, small(2)));
        let theirs = [&b, &a].map(|entity| model.next(entity, small(1)));
        let outcomes = tokio::join!(here.journal.append(&ours), there.journal.append(&theirs));
        let stored = model.note(&[ours, theirs].concat(), [outcomes.0, outcomes.1].concat());
        let one_each = stored[0] != stored[3] && stored[1] != stored[2];
        assert!(one_each, "of two appends that race from one head, exactly one must be stored");
    }
    model.verify(there).await;
}

async fn reads_after_any_position(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let [a, b] = ["a", "b"].map(account);
    for (of_a, of_b) in [(3, 1), (1, 2)] {
        model.write(here, &[model.next(&a, small(of_a)), model.next(&b, small(of_b))]).await;
    }
    let around = |position: Position| [position.get() - 1, position.get(), position.get() + 1];
    let near = model.commits.iter().flat_map(|stored| around(stored.position));
    for after in near.chain([i64::MAX.unsigned_abs()]).map(Position::new) {
        model.verify_read(there, after, &[], 100).await;
        model.verify_history(there, &a, after).await;
        model.verify_history(there, &b, after).await;
    }
    for limit in [1, 2, 3, usize::MAX] {
        model.verify_read(there, Position::START, &[], limit).await;
    }
}

async fn passes_over_other_aggregates(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let runs = [("t18", 40), ("t1", 3), ("T1", 2), ("t18", 300), ("t1", 1), ("t18", 5)];
    for (aggregate, commits) in runs {
        model.add(here, &EntityKey::new(aggregate, "same"), small(commits)).await;
    }
    for names in [&["t1"][..], &["t1", "T1"], &["t1", "t1"], &["t"], &["absent", "T1"]] {
        let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
        for limit in [2, 1000] {
            model.verify_read(there, Position::START, &names, limit).await;
        }
    }
    model.verify(there).await;
}

async fn shows_positions_in_order(here: &Store, there: &Store) {
    let writing = Cell::new(true);
    let write = async |writer: usize| {
        let (store, other) = if writer < 3 { (here, there) } else { (there, here) };
        let entities = ["even", "odd"].map(|name| EntityKey::new(name, &writer.to_string()));
        let mut model = JournalModel::default();
        for round in 0..20 {
            let group = entities.each_ref().map(|to| model.next(to, small(1 + round % 3)));
            model.write(store, &group).await;
            let end = other.journal.end().await.answered();
            assert!(end >= model.end(), "a read must reflect every append reported before it");
        }
        model
    };
    let writers = async {
        let models = join_all((0..6).map(write)).await;
        writing.set(false);
        models
    };
    let follow = async |aggregates: &[String]| {
        let (mut seen, mut after) = (Vec::new(), Position::START);
        loop {
            let last_round = !writing.get();
            let page = there.journal.read(after, aggregates, 50).await.answered();
            seen.extend(page.commits);
            if last_round && page.through == after {
                return seen;
            }
            after = page.through;
            tokio::task::yield_now().await;
        }
    };
    let only_odd = ["odd".to_owned()];
    let (models, all, odd) = tokio::join!(writers, follow(&[]), follow(&only_odd));

    let mut model = JournalModel::default();
    models.into_iter().for_each(|other| model.absorb(other));
    assert_same(&all, model.commits.iter(), "`read` beside several writers");
    let due = model.commits.iter().filter(|stored| stored.entity.aggregate() == "odd");
    assert_same(&odd, due, "a filtered `read` beside several writers");
    model.verify(here).await;
}

async fn seeks_by_time(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let at = |second: i64| Timestamp::from_micros(1_600_000_000_000_000 + second * 1_000_000);
    let appends = [&[10][..], &[20, 20, 30], &[30], &[30, 40, 50], &[60], &[70, 80]];
    for (index, seconds) in appends.into_iter().enumerate() {
        let commits = seconds.iter().map(|&second| Commit { time: at(second), ..commit(1, 1500) });
        model.add(here, &account(index % 2), commits.collect()).await;
    }
    let extremes = [i64::MIN, 0, i64::MAX].map(Timestamp::from_micros);
    for time in (5..=85).step_by(5).map(at).chain(extremes) {
        model.verify_seek(there, time).await;
    }
}

async fn wakes_waiters(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let a = account("a");
    for _ in 0..3 {
        let end = model.end();
        let waits = join_all([here, there, there].map(|store| store.journal.wait(end)));
        assert_woken("a commit must end every `wait`", waits, model.add(here, &a, small(2))).await;
    }
    let late = there.journal.wait(model.end().before());
    assert_woken("`wait` must end if there is a commit above already", late, async {}).await;
}

async fn holds_the_largest_commits(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let largest = || commit(2, (limits::COMMIT - commit(2, 0).size()) / 2);
    let longest = EntityKey::new(&"\0".repeat(limits::NAME), &"\0".repeat(limits::ID));
    for _ in 0..=TOO_MANY_BYTES / limits::COMMIT {
        model.add(here, &longest, vec![largest()]).await;
    }
    let group = [
        model.next(&account("a"), vec![largest()]),
        model.next(&account("b"), vec![commit(limits::EVENTS_PER_COMMIT, 4)]),
        model.next(&account("c"), vec![largest()]),
    ];
    model.write(here, &group).await;
    model.verify(there).await;
}

async fn holds_long_histories(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let long = account("long");
    for commits in [Append::MOST_COMMITS; 3].into_iter().chain([1; 150]) {
        model.add(here, &long, small(commits)).await;
    }
    let crowd: Vec<_> = (0..300).map(|id| model.next(&account(id), small(1))).collect();
    model.write(here, &crowd).await;
    model.add(here, &long, small(1)).await;
    model.verify(there).await;
    for index in [Append::MOST_COMMITS - 1, 2500, 3100] {
        model.verify_history(there, &long, model.commits[index].position).await;
    }
}

async fn keeps_awkward_names_apart(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let entities = awkward_entities();
    for _ in 0..2 {
        let group: Vec<_> = entities.iter().map(|entity| model.next(entity, small(1))).collect();
        let stored = model.attempt(here, &group).await;
        assert!(!stored.contains(&false), "entities with different names must not conflict");
    }
    model.verify(there).await;
    let mut names: Vec<_> = entities.iter().map(|entity| entity.aggregate().to_owned()).collect();
    names.dedup();
    for name in names.chunks(1) {
        model.verify_read(there, Position::START, name, 1000).await;
    }
}

async fn closes(here: &Store, _: &Store) {
    let mut model = JournalModel::default();
    let (a, journal) = (account("a"), &here.journal);
    model.add(here, &a, small(1)).await;
    journal.close().await;
    journal.close().await;
    let outcomes = journal.append(&[model.next(&a, small(1))]).await;
    let refused = matches!(outcomes[..], [Outcome::Refused(_)]);
    assert!(refused, "a closed journal must refuse an append, but said {outcomes:?}");
    assert_closed("head", journal.head(&a).await);
    assert_closed("end", journal.end().await);
    assert_closed("seek", journal.seek(Timestamp::EPOCH).await);
    assert_closed("history", journal.history(&a, Position::START).await);
    let loaded = journal.load(&[Load::new(a.clone(), Position::START, 1)]).await;
    assert_closed("load", loaded.into_iter().collect::<Result<Vec<_>, _>>());
    assert_closed("read", journal.read(Position::START, &[], 1).await);
}
