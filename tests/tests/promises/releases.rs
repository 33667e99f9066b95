//! A program changes from release to release, and two releases may share a store.

mod caches;
mod grown;
mod keys;
mod positions;
mod renames;
mod series;
mod variants;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use evenfold::{App, Batch, Builder, Commits, Delivery, Error, Evolve, Fact, Handle, Handler};
use evenfold::{HandlerError, OnFailure, Position, ReadModel, ShardState, Start, async_trait};
use evenfold_tests::bank::{self, Deposit};
use evenfold_tests::stores::Site;
use evenfold_tests::wait::{in_time, until};
use evenfold_tests::{on_every_store, on_shared_stores};
use parking_lot::Mutex;

/// Long enough never to decide a test.
const LONG: Duration = Duration::from_secs(100);

/// What handlers have been given, on whichever node.
type Log<T> = Arc<Mutex<Vec<T>>>;

async fn open(program: Builder, site: &Site) -> App {
    program.timeout(LONG).lease(LONG).open(site.location()).await.unwrap()
}

fn old() -> Builder {
    App::builder().aggregate::<bank::Account>()
}

fn new() -> Builder {
    App::builder().aggregate::<grown::Account>()
}

async fn deposit(old: &App, id: &str, amount: u64) -> Position {
    old.entity::<bank::Account>(id).send(Deposit(amount)).await.unwrap().position
}

async fn reward(new: &App, id: &str, amount: u64) -> Position {
    let event = grown::AccountEvent::Rewarded { amount };
    new.entity::<grown::Account>(id).send(event).await.unwrap().position
}

/// The states of the shards of all views, and then of all handlers.
async fn states(app: &App) -> Vec<ShardState> {
    let status = app.status().await;
    let processors = status.views.into_iter().chain(status.handlers);
    processors.flat_map(|processor| processor.shards).map(|shard| shard.state).collect()
}

async fn until_it_runs_everything(app: &App) {
    let is_running = |state: &ShardState| *state == ShardState::Running;
    until("it runs every shard", async || states(app).await.iter().all(is_running)).await;
}

/// The positions of the events that it has been given, on whichever node.
#[derive(Clone, Default)]
struct Mailer(Arc<Mutex<BTreeSet<Position>>>);

#[async_trait]
impl<A: Evolve> Handle<A> for Mailer {
    async fn handle(&self, fact: &Fact<'_, A>, _: &Delivery) -> Result<(), HandlerError> {
        self.0.lock().insert(fact.position);
        Ok(())
    }
}

impl Mailer {
    fn of<A: Evolve>(&self) -> Handler<Self> {
        let handler = Handler::new("mailer", Start::Beginning, self.clone());
        handler.of::<A>().on_failure(OnFailure::Park)
    }

    async fn when_caught_up(&self, app: &App) -> Vec<Position> {
        in_time("the handler catches up", app.handler("mailer").caught_up()).await.unwrap();
        self.0.lock().iter().copied().collect()
    }
}

/// A read model's database: its checkpoint, and the positions of the events that it has applied.
type Report = Arc<Mutex<(Position, Vec<Position>)>>;

struct Reporter<A>(Report, fn(Commits) -> Commits, std::marker::PhantomData<A>);

fn reporter<A>(report: &Report, select: fn(Commits) -> Commits) -> Reporter<A> {
    Reporter(report.clone(), select, std::marker::PhantomData)
}

#[async_trait]
impl<A: Evolve> ReadModel for Reporter<A> {
    fn select(&self, all: Commits) -> Commits {
        self.1(all.of::<A>())
    }

    async fn checkpoint(&self) -> Result<Position, HandlerError> {
        Ok(self.0.lock().0)
    }

    async fn apply(&self, batch: &Batch) -> Result<(), HandlerError> {
        let (checkpoint, applied) = &mut *self.0.lock();
        if *checkpoint != batch.after {
            return Err("the checkpoint has moved".into());
        }
        let mut positions = Vec::new();
        for commit in &batch.commits {
            positions.extend(commit.facts::<A>()?.iter().map(|fact| fact.position));
        }
        applied.append(&mut positions);
        *checkpoint = batch.through;
        Ok(())
    }
}

/// Whether all nodes read one table for each view, so that any of them can fold for the others.
fn shares_rows(site: &Site) -> bool {
    #[cfg(feature = "nats")]
    if site.engine() == evenfold_tests::stores::Engine::Nats {
        return false;
    }
    site.is_shared()
}
