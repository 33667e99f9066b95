//! A snapshot of format 1 has no metadata for its timers, which must still pass it on.

use std::path::Path;

use evenfold::store::Location;
use evenfold::{Clock, EntityKey, Recorded, Timestamp};
use evenfold_tests::wait::until;
use futures::TryStreamExt;

use super::folder::restore;
use super::library::{Book, BookEvent, Clerk, DAY, library};
use super::read;

/// Before the loan of `emma` is due, which was made at the desk `north`.
const NOW: Timestamp = Timestamp::from_micros(1_750_200_000_000_000);

async fn check_timer_passes_on_its_desk(folder: &Path, version: u64) {
    let clock = Clock::manual(NOW);
    let app = library(&clock, &Clerk::default()).propagate("desk").open(folder).await.unwrap();
    let emma = app.entity::<Book>("emma");
    let replayed = emma.read(|book| book.replayed).await.unwrap().value;
    clock.advance(20 * DAY);
    until("the timer fires", async || emma.read(|book| book.reminders).await.unwrap().value == 1)
        .await;

    let commits = app.commits().entity::<Book>("emma").read();
    let fired = commits.try_collect::<Vec<Recorded>>().await.unwrap().pop().unwrap();
    assert_eq!((fired.metadata().get("desk"), replayed), (Some("north"), version));
    app.shutdown().await;
}

#[tokio::test]
async fn an_app_that_propagates_passes_over_such_a_snapshot() {
    check_timer_passes_on_its_desk(restore(&read(1, "sled.txt")).path(), 9).await;
}

#[tokio::test]
async fn it_also_passes_over_a_newer_snapshot_that_was_made_from_one() {
    let (folder, key) = (restore(&read(1, "sled.txt")), EntityKey::new("book", "emma"));
    let store = Location::from(folder.path()).open().await.unwrap();
    let old = store.snapshots.load(&key).await.unwrap();
    let app = library(&Clock::manual(NOW), &Clerk::default()).open(&store).await.unwrap();
    for _ in 0..5 {
        app.entity::<Book>("emma").send(BookEvent::Reviewed("Fine".to_owned())).await.unwrap();
    }
    until("there is a new snapshot", async || store.snapshots.load(&key).await.unwrap() != old)
        .await;
    app.shutdown().await;
    store.close().await;
    check_timer_passes_on_its_desk(folder.path(), 14).await;
}
