//! Handlers see each key's events in order, at least once, and their commands take effect once.

mod abandoned;
mod backlogs;
mod commands;
mod delivery;
mod nodes;
mod outbox;
mod parking;
mod queues;
mod supervision;
mod views;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use evenfold::{App, Builder, Delivery, Fact, Handle, Handler, HandlerError, Position};
use evenfold::{ShardStatus, Start, async_trait};
use evenfold_tests::bank::{Account, Deposit};
use evenfold_tests::wait::in_time;
use parking_lot::Mutex;
use tokio::sync::watch;

const LONG: Duration = Duration::from_secs(100);

/// An account's id and an event's version.
type Place = (String, u64);

/// A handler that notes what it is given, and fails or stalls on request.
#[derive(Clone, Default)]
struct Probe {
    notes: Arc<Mutex<Notes>>,
    stalled: watch::Sender<bool>,
}

#[derive(Default)]
struct Notes {
    failing: HashSet<Place>,
    /// Each with its delivery's id and the number of the attempt.
    attempts: Vec<(Place, String, u32)>,
    handled: Vec<Place>,
}

#[async_trait]
impl Handle<Account> for Probe {
    async fn handle(
        &self,
        fact: &Fact<'_, Account>,
        delivery: &Delivery,
    ) -> Result<(), HandlerError> {
        let place = (fact.id.clone(), fact.version);
        self.notes.lock().attempts.push((place.clone(), delivery.id(), delivery.attempt()));
        self.stalled.subscribe().wait_for(|is_stalled| !is_stalled).await?;
        let mut notes = self.notes.lock();
        if notes.failing.contains(&place) {
            return Err("the mail server is down".into());
        }
        notes.handled.push(place);
        Ok(())
    }
}

impl Probe {
    fn starting(&self, start: Start) -> Handler<Self> {
        let pause = Duration::from_millis(2);
        Handler::new("probe", start, self.clone()).of::<Account>().attempts(3).backoff(pause, pause)
    }

    fn handler(&self) -> Handler<Self> {
        self.starting(Start::Beginning)
    }

    fn fail_on(&self, id: &str, version: u64) {
        self.notes.lock().failing.insert((id.to_owned(), version));
    }

    fn mend(&self) {
        self.notes.lock().failing.clear();
    }

    /// The versions of one account that were handled, in that order.
    fn handled(&self, id: &str) -> Vec<u64> {
        let notes = self.notes.lock();
        notes.handled.iter().filter(|(other, _)| other == id).map(|(_, version)| *version).collect()
    }

    fn attempts(&self, id: &str, version: u64) -> Vec<(String, u32)> {
        let notes = self.notes.lock();
        let of_event = notes.attempts.iter().filter(|(place, ..)| *place == (id.into(), version));
        of_event.map(|(_, delivery, attempt)| (delivery.clone(), *attempt)).collect()
    }
}

fn accounts_with<H>(handler: Handler<H>) -> Builder {
    App::builder().aggregate::<Account>().handler(handler).timeout(LONG).lease(LONG)
}

/// Makes `count` deposits of 1, and gives their positions.
async fn deposits(app: &App, id: &str, count: usize) -> Vec<Position> {
    let mut positions = Vec::new();
    for _ in 0..count {
        positions.push(app.entity::<Account>(id).send(Deposit(1)).await.unwrap().position);
    }
    positions
}

async fn catch_up(app: &App) {
    in_time("the handler has caught up", app.handler("probe").caught_up()).await.unwrap();
}

async fn shards(app: &App) -> Vec<ShardStatus> {
    app.status().await.handlers.remove(0).shards
}
