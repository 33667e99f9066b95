//! The contract of [`Journal::load`](crate::store::Journal::load).

use super::journal::account;
use super::journal_model::{JournalModel, commit, small};
use super::{TOO_MANY_BYTES, awkward_entities};
use crate::domain::{EntityKey, Position, limits};
use crate::store::{Append, Load, Store};

fn whole(entity: &EntityKey) -> Load {
    Load::new(entity.clone(), Position::START, u64::MAX)
}

pub(super) async fn loads_each_entity_of_a_group(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let [a, b, unknown] = ["a", "b", "unknown"].map(account);
    model.verify_load(there, &[]).await;
    model.verify_load(there, &[&a, &b].map(whole)).await;

    let crowd: Vec<_> = (0..300).map(account).chain(awkward_entities()).collect();
    let group: Vec<_> = crowd.iter().rev().map(whole).collect();
    for round in 0..3 {
        let appends = crowd.iter().skip(round * 100).map(|to| model.next(to, small(1 + round)));
        model.write(here, &appends.collect::<Vec<_>>()).await;
        model.verify_load(there, &group).await;
    }
    model.add(here, &a, small(2)).await;
    model.add(here, &b, vec![commit(0, 0)]).await;
    model.verify_load(there, &[&b, &unknown, &a, &b, &a, &unknown].map(whole)).await;
}

pub(super) async fn loads_only_what_is_wanted(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let [a, b] = ["a", "b"].map(account);
    for commits in [small(3), vec![commit(2, 8), commit(0, 0)], small(1)] {
        model.write(here, &[model.next(&a, commits), model.next(&b, small(1))]).await;
    }
    let around = |position: Position| [position.get() - 1, position.get(), position.get() + 1];
    let near = model.commits.iter().flat_map(|stored| around(stored.position));
    for after in near.chain([0, i64::MAX.unsigned_abs()]).map(Position::new) {
        // The entity is at version 6.
        let group = [0, 5, 6, 7, u64::MAX].map(|below| Load::new(a.clone(), after, below));
        model.verify_load(there, &[&group[..], &[whole(&b)]].concat()).await;
    }
}

pub(super) async fn loads_large_histories_in_part(here: &Store, there: &Store) {
    let mut model = JournalModel::default();
    let [long, uneven, wide] = ["long", "uneven", "wide"].map(account);
    let largest = || commit(2, (limits::COMMIT - commit(2, 0).size()) / 2);
    for _ in 0..5 {
        model.add(here, &long, small(Append::MOST_COMMITS)).await;
    }
    // A store that passes over what does not fit would leave a gap here.
    for commits in [small(2), vec![largest()], small(2)] {
        model.add(here, &uneven, commits).await;
    }
    model.add(here, &wide, vec![largest()]).await;
    model.verify_load(there, &[&long, &uneven, &wide].map(whole)).await;

    let too_many = TOO_MANY_BYTES / limits::COMMIT + 2;
    for entity in [&uneven, &wide] {
        let mut group = vec![whole(entity); too_many];
        group.push(whole(&long));
        model.verify_load(there, &group).await;
    }
}
