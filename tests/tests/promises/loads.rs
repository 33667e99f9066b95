//! On a server, a full group of short histories comes whole, whatever else is in the group.

use evenfold::store::{Head, Load, Outcome};
use evenfold::testing::conformance::sample_append;
use evenfold::{EntityKey, Position};
use evenfold_tests::stores::Site;

mod a_long_history_leaves_room_for_the_short_ones {
    evenfold_tests::on_servers!(a_long_history_leaves_room_for_the_short_ones);
}

async fn a_long_history_leaves_room_for_the_short_ones(site: Site) {
    let journal = site.store().await.journal;
    assert!(journal.capabilities().grouped_loads);
    let entities = Vec::from_iter((0..256).map(|id| EntityKey::new("account", &id.to_string())));
    let mut heads = vec![Head::default(); entities.len()];
    for _ in 0..5 {
        let mut group: Vec<_> = entities
            .iter()
            .zip(&heads)
            .map(|(entity, &head)| sample_append(entity, head))
            .collect();
        group[0].commits = vec![group[0].commits[0].clone(); 1000];
        for (head, outcome) in heads.iter_mut().zip(journal.append(&group).await) {
            let Outcome::Committed(positions) = outcome else { panic!("{outcome:?}") };
            *head = Head::new(head.version + positions.len() as u64, *positions.last().unwrap());
        }
    }

    let whole = |entity| Load::new(entity, Position::START, u64::MAX);
    let answers = journal.load(&Vec::from_iter(entities.into_iter().map(whole))).await;
    let loaded = Vec::from_iter(answers.into_iter().map(Result::unwrap));
    assert_eq!(Vec::from_iter(loaded.iter().map(|loaded| loaded.head)), heads);
    assert!(loaded[0].commits.len() < 5000);
    assert!(loaded[1..].iter().all(|loaded| loaded.commits.len() == 5));
}
