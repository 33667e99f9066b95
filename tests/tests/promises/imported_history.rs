//! A command can carry the time at which it happened.

use std::time::Duration;

use evenfold::{
    Aggregate, App, Builder, Clock, Context, Decide, Decision, Event, Evolve, Fact, Invalid,
    Project, Projection, Recorded, Row, SendError, Timestamp, emit,
};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::in_time;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

on_every_store!(facts_have_the_given_time_and_the_journal_its_own);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
enum PermitEvent {
    Stamped { decided_for: Timestamp },
}

#[derive(Debug, Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "permit", event = PermitEvent)]
struct Permit {
    stamps: Vec<Timestamp>,
}

impl Evolve for Permit {
    fn evolve(&mut self, PermitEvent::Stamped { decided_for }: &PermitEvent) {
        self.stamps.push(*decided_for);
    }
}

struct Stamp;

impl Decide<Stamp> for Permit {
    type Reply = ();

    fn decide(&self, _: &Stamp, context: &Context<Self>) -> Decision<Self> {
        Ok(emit(PermitEvent::Stamped { decided_for: context.now }))
    }
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "times", from = Permit)]
struct Times(Vec<Timestamp>);

impl Project<Permit> for Times {
    fn project(row: &mut Row<Self>, fact: &Fact<Permit>) {
        row.0.push(fact.time);
    }
}

fn year(year: u16) -> Timestamp {
    format!("{year}-06-01T12:00:00.000001Z").parse().unwrap()
}

fn permits(clock: &Clock) -> Builder {
    App::builder().clock(clock.clone()).aggregate::<Permit>().projection::<Times>()
}

async fn facts_have_the_given_time_and_the_journal_its_own(site: Site) {
    let clock = Clock::manual(year(2026));
    let app = permits(&clock).open(site.location()).await.unwrap();
    let (old, live) = (app.entity::<Permit>("old"), app.entity::<Permit>("live"));
    live.send(Stamp).await.unwrap();
    clock.advance(Duration::from_secs(1));
    let import_began = clock.now();
    old.send(Stamp).happened_at(year(1969)).await.unwrap();
    let both = app.transact((old.clone(), live), |(old, _)| old.send(Stamp));
    both.happened_at(year(2011)).await.unwrap();
    old.send(Stamp).await.unwrap();
    let times = vec![year(1969), year(2011), import_began];
    assert_eq!(app.view::<Times>().get("old").await.unwrap().value, Some(Times(times.clone())));
    app.shutdown().await;

    let app = permits(&clock).open(site.location()).await.unwrap();
    let (old, view) = (app.entity::<Permit>("old"), app.view::<Times>());
    in_time("the view is rebuilt", view.rebuild()).await.unwrap();
    assert_eq!(view.get("old").await.unwrap().value, Some(Times(times.clone())));
    for (count, moment) in [1900, 2010, 2011, 2027].into_iter().enumerate() {
        assert_eq!(old.at(year(moment)).await.unwrap().value.stamps, times[..count]);
    }
    let since: Vec<_> = app.commits().since(import_began).read().try_collect().await.unwrap();
    let of = |commit: &Recorded| (commit.time(), commit.metadata().happened_at());
    let expected = [Some(year(1969)), Some(year(2011)), None].map(|given| (import_began, given));
    assert_eq!(Vec::from_iter(since.iter().map(of)), expected);
    app.shutdown().await;
}

#[tokio::test]
async fn time_travel_stops_at_the_first_later_event_and_takes_any_time() {
    let app = permits(&Clock::default()).open("memory:").await.unwrap();
    let permit = app.entity::<Permit>("muddled");
    let extremes = [i64::MIN, i64::MAX].map(Timestamp::from_micros);
    let times = [extremes[0], year(2012), year(2011), extremes[1]];
    for time in times {
        permit.send(Stamp).happened_at(time).await.unwrap();
    }
    assert_eq!(app.view::<Times>().get("muddled").await.unwrap().value.unwrap().0, times);
    assert_eq!(permit.at(year(2011)).await.unwrap().version, 1);
    assert_eq!(permit.at(year(2012)).await.unwrap().version, 3);
}

#[tokio::test]
async fn metadata_from_outside_cannot_backdate_a_command() {
    let app = permits(&Clock::default()).open("memory:").await.unwrap();
    let (permit, name, time) = (app.entity::<Permit>("a"), "evenfold.happened_at", year(2011));
    let sent = permit.send(Stamp).metadata(name, time.to_string()).await;
    assert!(matches!(sent, Err(SendError::Invalid(Invalid::Malformed { .. }))));
    let transaction = app.transact(permit.clone(), |permit| permit.send(Stamp));
    let sent = transaction.metadata(name, time.to_string()).await;
    assert!(matches!(sent, Err(SendError::Invalid(Invalid::Malformed { .. }))));
    assert_eq!(permit.read(|_| ()).await.unwrap().version, 0);
}
