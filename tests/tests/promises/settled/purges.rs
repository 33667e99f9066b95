//! A policy's purges are done once they are due.

use evenfold_tests::{on_every_store, on_shared_stores};
use futures::TryStreamExt;

use super::*;

on_every_store!(due_purges_are_done, a_blocked_purge_is_named);
on_shared_stores!(another_nodes_purges_are_done);

async fn commits_of(app: &App, runner: &str) -> usize {
    let commits = app.commits().entity::<Runner>(runner).read();
    commits.try_collect::<Vec<_>>().await.unwrap().len()
}

async fn purges(site: Site, nodes: usize) {
    let (race, mut apps) = (Race::at(site).await, Vec::new());
    for _ in 0..nodes {
        let builder = race.builder().handler(race.handler()).purge_after::<Runner>(2 * MINUTE);
        apps.push(race.open(builder).await);
    }
    // The first node applies the policy.
    let app = &apps[nodes - 1];
    start(app, "a", &[Leg::Send(1), Leg::Timer(0), Leg::Close]).await;
    app.settled().await.unwrap();
    race.clock.advance(MINUTE);
    app.settled().await.unwrap();
    assert_eq!((commits_of(app, "1").await, score(app, "1").await), (2, 2));

    race.clock.advance(MINUTE);
    app.settled().await.unwrap();
    if nodes == 1 {
        assert_eq!(app.status().await.retention[0].purged, 1);
    }
    assert_eq!((commits_of(app, "1").await, score(app, "1").await), (1, 0));
    for app in apps {
        app.shutdown().await;
    }
}

async fn due_purges_are_done(site: Site) {
    purges(site, 1).await;
}

async fn another_nodes_purges_are_done(site: Site) {
    purges(site, 2).await;
}

async fn a_blocked_purge_is_named(site: Site) {
    let race = Race::at(site).await;
    let app = race.open(race.builder().timeout(SHORT).purge_after::<Runner>(Duration::ZERO)).await;
    app.bookmarks().set("export", Position::START).await.unwrap();
    start(&app, "a", &[Leg::Close]).await;
    never_settles(&app, &[r#"purge of runner "a", which is blocked by the bookmark "export""#])
        .await;

    app.bookmarks().delete("export").await.unwrap();
    until("it settles in so short a time", async || app.settled().await.is_ok()).await;
    assert!(app.commits().read().try_all(async |commit| commit.is_tombstone()).await.unwrap());
    app.shutdown().await;
}
