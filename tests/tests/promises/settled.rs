//! Once `settled` returns, all that was set off has happened. So no test here waits before it asserts.

mod chains;
mod obstacles;
mod purges;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use evenfold::{Aggregate, App, Batch, Builder, Clock, Commits, Context, Decide, Decision};
use evenfold::{Delivery, Error, Event, Evolve, Fact, Handle, Handler, HandlerError, Position};
use evenfold::{Project, Projection, ReadModel, Row, Start, Timestamp, async_trait, emit};
use evenfold_tests::stores::Site;
use evenfold_tests::wait::until;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const LONG: Duration = Duration::from_secs(100);
/// The timeout of an app that is not going to settle.
const SHORT: Duration = Duration::from_millis(200);
const MINUTE: Duration = Duration::from_secs(60);

/// How a baton gets to the next runner.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Leg {
    /// By a timer of the same runner, which is due after so many minutes.
    Timer(u32),
    /// By a handler's command to this runner.
    Send(u8),
    /// The same, at the handler's third attempt.
    Retry(u8),
    /// By a command that the handler enqueues and does not await.
    Enqueue(u8),
    /// By a timer that is due at once, again and again.
    Forever,
    /// By a timer whose decision panics.
    BrokenTimer,
    /// Not at all: the decision panics.
    Panic,
    /// Not at all: the projection panics.
    BreakView,
    /// Not at all: the runner is closed.
    Close,
}

/// The command, the timer and the event: a baton, with the legs that it has yet to go.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
struct Baton(Vec<Leg>);

#[derive(Debug, Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "runner", event = Baton, rejection = (), timer = Baton)]
struct Runner {
    batons: u32,
}

impl Evolve for Runner {
    fn evolve(&mut self, _: &Baton) {
        self.batons += 1;
    }
}

impl Decide<Baton> for Runner {
    type Reply = ();

    fn decide(&self, baton: &Baton, context: &Context<Self>) -> Decision<Self> {
        let (taken, key) = (emit(baton.clone()), format!("baton {}", self.batons));
        Ok(match &baton.0[..] {
            [Leg::Timer(minutes), rest @ ..] => {
                taken.schedule(key, context.now + *minutes * MINUTE, Baton(rest.to_vec()))
            }
            [Leg::Forever, ..] => taken.schedule(key, context.now, baton.clone()),
            [Leg::BrokenTimer, ..] => taken.schedule(key, context.now, Baton(vec![Leg::Panic])),
            [Leg::Panic, ..] => panic!("the baton fell"),
            [Leg::Close, ..] => taken.close(),
            _ => taken,
        })
    }
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "scores", from = Runner, shards = 2)]
struct Score(u32);

impl Project<Runner> for Score {
    fn project(row: &mut Row<Self>, fact: &Fact<Runner>) {
        assert_ne!(fact.event.0, [Leg::BreakView], "the scoreboard broke");
        row.0 += 1;
    }
}

/// The handler that passes batons on.
#[derive(Clone, Default)]
struct Coach {
    /// Where it enqueues its commands.
    runners: Arc<OnceLock<Vec<evenfold::Entity<Runner>>>>,
    is_ill: Arc<AtomicBool>,
}

#[async_trait]
impl Handle<Runner> for Coach {
    async fn handle(&self, fact: &Fact<'_, Runner>, via: &Delivery) -> Result<(), HandlerError> {
        if self.is_ill.load(SeqCst) {
            return Err("the coach is ill".into());
        }
        let Some((leg, rest)) = fact.event.0.split_first() else { return Ok(()) };
        let baton = Baton(rest.to_vec());
        match *leg {
            Leg::Retry(_) if via.attempt() < 3 => return Err("not yet".into()),
            Leg::Send(to) | Leg::Retry(to) => {
                via.entity::<Runner>(to.to_string()).send("pass", baton).await?;
            }
            Leg::Enqueue(to) => {
                let runner = &self.runners.get().ok_or("no runners yet")?[usize::from(to)];
                drop(runner.send(baton).once(via.id()).enqueue()?);
            }
            _ => {}
        }
        Ok(())
    }
}

/// A read model that counts each runner's batons, and takes its time.
#[derive(Clone, Default)]
struct Tally(Arc<Mutex<(Position, BTreeMap<String, u32>)>>);

#[async_trait]
impl ReadModel for Tally {
    fn select(&self, all: Commits) -> Commits {
        all.of::<Runner>()
    }

    async fn checkpoint(&self) -> Result<Position, HandlerError> {
        Ok(self.0.lock().0)
    }

    async fn apply(&self, batch: &Batch) -> Result<(), HandlerError> {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..40))).await;
        let (checkpoint, counts) = &mut *self.0.lock();
        if *checkpoint != batch.after {
            return Err("another node was first".into());
        }
        for commit in &batch.commits {
            for fact in commit.facts::<Runner>()? {
                *counts.entry(fact.id.to_string()).or_default() += 1;
            }
        }
        *checkpoint = batch.through;
        Ok(())
    }
}

/// What the nodes of one test share.
struct Race {
    site: Site,
    clock: Clock,
    coach: Coach,
}

impl Race {
    async fn at(site: Site) -> Self {
        let (site, clock) = (site.with_one_pool().await, Clock::manual(Timestamp::EPOCH));
        Self { site, clock, coach: Coach::default() }
    }

    fn builder(&self) -> Builder {
        let builder = App::builder().aggregate::<Runner>().projection::<Score>();
        builder.clock(self.clock.clone()).timeout(LONG).lease(LONG)
    }

    fn handler(&self) -> Handler<Coach> {
        let pause = Duration::from_millis(10);
        let handler = Handler::new("coach", Start::Beginning, self.coach.clone());
        handler.of::<Runner>().shards(2).backoff(pause, pause)
    }

    async fn open(&self, builder: Builder) -> App {
        builder.open(self.site.location()).await.unwrap()
    }
}

async fn start(app: &App, runner: &str, legs: &[Leg]) {
    app.entity::<Runner>(runner).send(Baton(legs.to_vec())).timeout(LONG).await.unwrap();
}

/// The confirmed row, which a read does not bring up to date.
async fn score(app: &App, runner: &str) -> u32 {
    app.view::<Score>().get(runner).confirmed().await.unwrap().value.unwrap_or_default().0
}

/// Expects every wait to fail. On a busy machine a short one can end before it has met the obstacle.
async fn never_settles(app: &App, expected: &[&str]) {
    until("the error names the obstacle", async || {
        let error = app.settled().await.unwrap_err();
        println!("{error}");
        assert!(matches!(error, Error::Unsettled { .. }));
        expected.iter().all(|words| error.to_string().contains(words))
    })
    .await;
}
