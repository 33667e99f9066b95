//! A group is loaded along the index, and one entity's damage is its own.

use evenfold::Position;
use evenfold::store::{Load, StoreErrorKind};

use super::*;

fn loads(ids: impl IntoIterator<Item = u32>) -> Vec<Load> {
    ids.into_iter().map(|id| Load::new(account(id), Position::START, 500)).collect()
}

#[tokio::test]
async fn a_plan_that_was_made_for_an_empty_table_reads_only_what_is_asked_for() {
    let database = Database::new().await;
    let store = open(&format!("{}&pool_size=1", database.url)).await;
    database.run("alter table commits set (autovacuum_enabled = off); analyze commits").await;
    assert!(store.journal.load(&loads(0..10)).await.iter().all(Result::is_ok));
    let group = Vec::from_iter((0..5000).map(|id| sample_append(&account(id), Head::default())));
    store.journal.append(&group).await.into_iter().for_each(assert_committed);

    for loaded in store.journal.load(&loads(2000..2010)).await {
        assert_eq!(loaded.unwrap().commits.len(), 1);
    }
    // A session hands in its counters when it ends, at the latest.
    store.close().await;
    let counters = "pg_stat_user_tables where relid = 'commits'::regclass";
    until(async || database.sessions("true").await == 0).await;
    until(async || database.count(&format!("{counters} and idx_tup_fetch >= 20")).await == 1).await;
    let few = format!("{counters} and seq_tup_read + idx_tup_fetch < 1000");
    assert_eq!(database.count(&few).await, 1);
}

#[tokio::test]
async fn a_damaged_commit_fails_only_its_own_entity() {
    let database = Database::new().await;
    let store = open(&database.url).await;
    for id in 0..3 {
        assert_committed(append(&store, id).await);
    }
    database.run("update commits set body = '' where id = '1'").await;
    let answers = store.journal.load(&loads(0..3)).await.into_iter();
    let found = answers.map(|answer| answer.map(|it| it.commits.len()).map_err(|it| it.kind()));
    assert_eq!(Vec::from_iter(found), [Ok(1), Err(StoreErrorKind::Damaged), Ok(1)]);
}
