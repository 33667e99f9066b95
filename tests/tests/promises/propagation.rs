//! Named metadata follows a command through handlers, timers and transactions.

use evenfold::{Clock, OpenError, Recorded, Timestamp};
use evenfold_tests::on_every_store;
use evenfold_tests::relay::{DELAY, Runner, Step, first_commits, relay};
use evenfold_tests::stores::Site;

on_every_store!(named_entries_follow_and_others_do_not);

fn entries(commit: &Recorded) -> String {
    let entries = commit.metadata().entries.iter().map(|(name, value)| format!("{name}={value}"));
    entries.collect::<Vec<_>>().join(" ")
}

async fn named_entries_follow_and_others_do_not(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let program = || relay(&clock).propagate("user").propagate("tenant").propagate("absent");
    let app = program().open(site.location()).await.unwrap();
    let start = app.entity::<Runner>("first").send(Step::Started).metadata("address", "::1");
    start.metadata("user", "ada").metadata("tenant", "north").await.unwrap();
    first_commits(&app, 2).await;
    // The timer comes back from a snapshot.
    app.shutdown().await;

    let app = program().open(site.location()).await.unwrap();
    clock.advance(DELAY);
    let found: Vec<_> = first_commits(&app, 4).await.iter().map(entries).collect();
    let named = "tenant=north user=ada";
    assert_eq!(found, [&format!("address=::1 {named}"), named, named, named]);
    app.shutdown().await;
}

#[tokio::test]
async fn a_pending_timer_passes_on_what_the_program_names_when_it_fires() {
    let (clock, store) = (Clock::manual(Timestamp::EPOCH), evenfold::store::Store::memory());
    let app = relay(&clock).propagate("tenant").open(store.clone()).await.unwrap();
    let receive = app.entity::<Runner>("second").send(Step::Received);
    receive.metadata("user", "ada").metadata("tenant", "north").await.unwrap();
    app.shutdown().await;

    let app = relay(&clock).propagate("user").open(store).await.unwrap();
    clock.advance(DELAY);
    assert_eq!(entries(&first_commits(&app, 2).await[1]), "user=ada");
}

#[tokio::test]
async fn the_largest_metadata_that_is_accepted_follows_too() {
    let app = relay(&Clock::default()).propagate("user").open("memory:").await.unwrap();
    let user = "a".repeat(evenfold::limits::METADATA - 10);
    app.entity::<Runner>("first").send(Step::Started).metadata("user", &user).await.unwrap();
    app.settled().await.unwrap();
    assert_eq!(first_commits(&app, 2).await[1].metadata().get("user"), Some(&*user));
}

#[tokio::test]
async fn a_commands_own_time_does_not_follow() {
    let clock = Clock::manual(Timestamp::EPOCH + DELAY);
    let opened = relay(&clock).propagate("evenfold.happened_at").open("memory:").await;
    assert!(matches!(opened, Err(OpenError::Invalid(_))));

    let app = relay(&clock).open("memory:").await.unwrap();
    app.entity::<Runner>("first").send(Step::Started).happened_at(Timestamp::EPOCH).await.unwrap();
    let commits = first_commits(&app, 2).await;
    assert_eq!(commits[1].facts::<Runner>().unwrap()[0].time, clock.now());
}
