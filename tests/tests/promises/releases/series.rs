//! One application goes through a series of releases, two at a time where a store allows it.

mod programs;

use evenfold::store::{Sharing, Store};
use evenfold::{Clock, Timestamp};
use futures::future::BoxFuture;
use serde_json::Value;

use super::*;

on_every_store!(each_release_gives_what_a_full_replay_would);

const DAY: Duration = Duration::from_hours(24);
const IDS: [&str; 3] = ["ada", "bo", "cy"];
/// Each handler counts the visits in an account of its own.
const LEDGERS: [&str; 2] = ["audit", "mail"];

/// Each purse's state and row.
type Purses = Vec<(Value, Value)>;

struct Release {
    /// Its aggregate and its view.
    program: fn() -> Builder,
    /// Its handlers, in the order of their ledgers.
    handlers: fn() -> Vec<(&'static str, Handler<programs::Tally>)>,
    /// Adds 10 to a purse, and 1 more a day later. Gives the reply in cents.
    visit: for<'a> fn(&'a App, &'a str, String) -> BoxFuture<'a, u64>,
    look: for<'a> fn(&'a App) -> BoxFuture<'a, Purses>,
}

/// What a release makes of the journal alone, with no snapshot and no row.
async fn replay(release: &Release, site: &Site) -> Purses {
    let (store, mut bare) = (site.store().await, Store::memory());
    (bare.journal, bare.sharing) = (store.journal.clone(), Sharing::Journal);
    let program = (release.program)().clock(Clock::manual(Timestamp::EPOCH)).timeout(LONG);
    let app = program.open(&bare).await.unwrap();
    let seen = (release.look)(&app).await;
    app.shutdown().await;
    if site.folder().is_some() {
        store.close().await;
    }
    seen
}

async fn each_release_gives_what_a_full_replay_would(site: Site) {
    // It ends with a rollback, and a second try.
    let series = [0, 1, 2, 3, 2, 3];
    let (clock, mut visits) = (Clock::manual(Timestamp::EPOCH), 0);
    let mut running: Option<(App, &Release)> = None;
    for (step, &number) in series.iter().enumerate() {
        let release = &programs::RELEASES[number];
        let program = (release.program)().aggregate::<bank::Account>().clock(clock.clone());
        let (names, handlers): (Vec<_>, Vec<_>) = (release.handlers)().into_iter().unzip();
        let app = open(handlers.into_iter().fold(program, Builder::handler), &site).await;
        let mut visit_all = async |app: &App, release: &Release| {
            for id in IDS {
                (release.visit)(app, id, visits.to_string()).await;
            }
            visits += 1;
        };

        // The old node comes last, so that its snapshots and rows are the latest.
        visit_all(&app, release).await;
        if let Some((old, earlier)) = &running {
            visit_all(old, earlier).await;
        }
        clock.advance(DAY);
        let end = app.end().await.unwrap();
        until("the timers have fired", async || {
            app.status().await.end >= end && app.timers(1).await.unwrap().is_empty()
        })
        .await;
        if let Some((old, earlier)) = running.take() {
            let balances =
                |seen: Purses| Vec::from_iter(seen.into_iter().map(|(_, row)| row["sum"].clone()));
            let (theirs, ours) = ((earlier.look)(&old).await, (release.look)(&app).await);
            assert_eq!(balances(theirs), balances(ours), "at step {step}");
            assert!(!states(&old).await.iter().any(|it| matches!(it, ShardState::Halted(_))));
            old.shutdown().await;
        }

        // A timer is left for the next release, unless that is an older one.
        let is_pending = series.get(step + 1) > Some(&number);
        if is_pending {
            visit_all(&app, release).await;
        }
        assert_eq!((release.visit)(&app, "ada", "0".into()).await, 1000, "the first key's reply");
        for (name, ledger) in names.iter().zip(LEDGERS) {
            in_time("it catches up", app.handler(name).caught_up()).await.unwrap();
            let counted = app.entity::<bank::Account>(ledger).read(|it| it.balance).await.unwrap();
            assert_eq!(counted.value, 3 * visits, "{name} at step {step}");
        }
        let (seen, balance) = ((release.look)(&app).await, 11 * visits - u64::from(is_pending));
        assert!(
            seen.iter().all(|it| it.0["balance"] == balance && it.1["sum"] == balance),
            "{seen:?}"
        );
        match site.is_shared() {
            true => running = Some((app, release)),
            false => app.shutdown().await,
        }
        assert_eq!(seen, replay(release, &site).await, "at step {step}");
    }
    if let Some((app, _)) = running {
        app.shutdown().await;
    }
}
