//! Snapshots and rows of another shape are not used, and those of the same shape are.

use evenfold::store::Store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::until;
use evenfold_tests::{on_every_store, on_shared_stores};
use serde_json::json;

use super::Place;
use super::shelves::{Doubled, First, Put, Revised, Tagged, Wider, WiderTagged};
use super::shelves::{Release, line, program, run};

on_every_store!(
    a_nested_field_that_is_added_without_a_revision_gets_its_value,
    a_mirror_follows_a_raised_snapshot_revision,
    a_field_is_noticed_in_a_type_that_cannot_be_traced,
    releases_that_take_turns_stop_rebuilding,
);
on_shared_stores!(releases_that_run_together_each_keep_their_own_rows);

async fn a_nested_field_that_is_added_without_a_revision_gets_its_value(site: Site) {
    let place = Place::at(site).await;
    run::<First>(place.location(), Some(7)).await;
    let kept = run::<Doubled>(place.location(), None).await;
    assert_eq!(kept, json!({ "count": 7 }), "renamed Rust types have cost the caches");
    assert_eq!(run::<Wider>(place.location(), None).await, json!({ "count": 7, "last": 7 }));
}

async fn a_mirror_follows_a_raised_snapshot_revision(site: Site) {
    let place = Place::at(site).await;
    run::<First>(place.location(), Some(50)).await;
    assert_eq!(run::<Revised>(place.location(), None).await, json!({ "count": 5000 }));
}

async fn a_field_is_noticed_in_a_type_that_cannot_be_traced(site: Site) {
    let place = Place::at(site).await;
    run::<Tagged>(place.location(), Some(7)).await;
    let first = place.newest_table().await;
    run::<Tagged>(place.location(), None).await;
    assert_eq!(place.newest_table().await, first);

    for _ in 0..2 {
        assert_eq!(run::<WiderTagged>(place.location(), None).await["last"], 7);
        assert_eq!(place.newest_table().await, first + 1);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_release_keeps_out_of_rows_whose_other_fields_only_an_example_shows() {
    let store = Store::memory();
    run::<Tagged>(&store, Some(7)).await;
    // Its table is made, and has no row yet that could show its fields.
    let new = program::<WiderTagged>().open(&store).await.unwrap();
    let spec = store.rows.tables().await.unwrap().pop().unwrap().spec;
    new.shutdown().await;
    let empty = Store::memory();
    empty.rows.create(&spec).await.unwrap();

    let report = program::<Tagged>().check(&empty).await.unwrap();
    super::assert_says(&report, "the view shelves will be rebuilt");
    assert_eq!(program::<WiderTagged>().check(&empty).await.unwrap().findings, []);
}

/// Runs a release until its rows are the only ones.
async fn take_over<R: Release>(place: &Place) {
    let store = place.location().open().await.unwrap();
    let app = program::<R>().open(&store).await.unwrap();
    let is_alone = async || store.rows.tables().await.unwrap().len() == 1;
    until("the other rows are removed", is_alone).await;
    app.shutdown().await;
}

async fn releases_that_take_turns_stop_rebuilding(site: Site) {
    let place = Place::at(site).await;
    run::<First>(place.location(), Some(1)).await;
    take_over::<Wider>(&place).await;
    run::<First>(place.location(), Some(3)).await;
    let newest = place.newest_table().await;
    for count in [4, 6] {
        assert_eq!(run::<Wider>(place.location(), Some(count)).await["last"], count);
        assert_eq!(run::<First>(place.location(), Some(count + 1)).await["count"], count + 1);
    }
    assert_eq!(place.newest_table().await, newest);
    take_over::<Revised>(&place).await;
}

async fn releases_that_run_together_each_keep_their_own_rows(site: Site) {
    let place = Place::at(site).await;
    run::<First>(place.location(), Some(1)).await;
    take_over::<Wider>(&place).await;
    let old = program::<First>().open(place.location()).await.unwrap();
    line::<First>(&old).await;
    let newest = place.newest_table().await;
    for count in [2, 3] {
        let new = program::<Wider>().open(place.location()).await.unwrap();
        old.entity::<First>("a").send(Put(count)).await.unwrap();
        assert_eq!(line::<Wider>(&new).await, json!({ "count": count, "last": count }));
        assert_eq!(line::<First>(&old).await, json!({ "count": count }));
        new.shutdown().await;
    }
    assert_eq!(place.newest_table().await, newest);
    old.shutdown().await;
}
