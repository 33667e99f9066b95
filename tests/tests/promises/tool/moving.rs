//! After a move between any two engines, an app goes on as if it had only been restarted.

use std::sync::Arc;

use evenfold::{Aggregate, Builder, Clock, Context, Decide, Decision, Delivery, Event, Evolve};
use evenfold::{Fact, Handle, Handler, HandlerError, OnFailure, SendError, Start, Timestamp};
use evenfold::{async_trait, emit, reply};
use evenfold_tests::bank::{Refusal, Totals, Withdraw};
use evenfold_tests::wait::{in_time, until};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::*;

macro_rules! moves {
    ($($(#[$only:meta])? $name:ident: $from:ident => $to:ident,)+) => {$(
        $(#[$only])?
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            nothing_is_lost_and_nothing_runs_twice(Site::new(Engine::$from), Site::new(Engine::$to)).await;
        }
    )+};
}

moves! {
    from_sled_to_sled: Sled => Sled,
    #[cfg(feature = "postgres")] from_sled_to_postgres: Sled => Postgres,
    #[cfg(feature = "postgres")] from_postgres_to_sled: Postgres => Sled,
    #[cfg(feature = "nats")] from_sled_to_nats: Sled => Nats,
    #[cfg(feature = "nats")] from_nats_to_sled: Nats => Sled,
    #[cfg(all(feature = "postgres", feature = "nats"))] from_postgres_to_nats: Postgres => Nats,
    #[cfg(all(feature = "postgres", feature = "nats"))] from_nats_to_postgres: Nats => Postgres,
}

#[cfg(feature = "servers")]
mod an_export_under_load_is_of_one_moment {
    evenfold_tests::on_servers!(an_export_under_load_is_of_one_moment);
}

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize, Event)]
enum TallyEvent {
    Counted,
    Rang(u32),
}

/// It soon forgets its keys, so a handler's repeated command is looked up by its cause's position.
#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "tally", event = TallyEvent, timer = Ring, key_window = 2)]
struct Tally {
    count: u64,
    rang: Vec<u32>,
}

impl Evolve for Tally {
    fn evolve(&mut self, event: &TallyEvent) {
        match event {
            TallyEvent::Counted => self.count += 1,
            TallyEvent::Rang(minute) => self.rang.push(*minute),
        }
    }
}

#[derive(Clone)]
struct Count;

impl Decide<Count> for Tally {
    type Reply = ();

    fn decide(&self, _: &Count, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(TallyEvent::Counted))
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Ring(u32);

impl Decide<Ring> for Tally {
    type Reply = ();

    fn decide(&self, Ring(minute): &Ring, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(TallyEvent::Rang(*minute)))
    }
}

struct RingAt(u32);

impl Decide<RingAt> for Tally {
    type Reply = ();

    fn decide(&self, &RingAt(minute): &RingAt, _: &Context<Self>) -> Decision<Self> {
        Ok(reply(()).schedule(minute.to_string(), Timestamp::EPOCH + minute * MINUTE, Ring(minute)))
    }
}

async fn tally(app: &App) -> Tally {
    app.entity::<Tally>("all").read(Tally::clone).await.unwrap().value
}

/// A handler that notes each event's account, version and delivery id.
#[derive(Clone, Default)]
struct Clerk {
    handled: Arc<Mutex<Vec<(String, u64, String)>>>,
    counts: bool,
    /// It never gets through with the account `brake`, which holds its checkpoint back.
    is_braked: bool,
    fails_on_adas_second: bool,
}

#[async_trait]
impl Handle<Account> for Clerk {
    async fn handle(&self, fact: &Fact<'_, Account>, by: &Delivery) -> Result<(), HandlerError> {
        if self.is_braked && fact.id == "brake" {
            std::future::pending::<()>().await;
        }
        if self.fails_on_adas_second && fact.id == "ada" && fact.version == 2 {
            return Err("the mail server is down".into());
        }
        if self.counts {
            by.entity::<Tally>("all").send("count", Count).await?;
        }
        self.handled.lock().push((fact.id.clone(), fact.version, by.id()));
        Ok(())
    }
}

impl Clerk {
    fn named(&self, name: &str, shards: u16) -> Handler<Self> {
        let handler = Handler::new(name, Start::Beginning, self.clone()).of::<Account>();
        handler.shards(shards).attempts(1).on_failure(OnFailure::Park)
    }

    fn versions(&self, id: &str) -> Vec<u64> {
        self.handled.lock().iter().filter(|it| it.0 == id).map(|it| it.1).collect()
    }
}

fn office(clock: &Clock) -> Builder {
    // A lease that travelled with the store would outlast the test's patience.
    bank().aggregate::<Tally>().clock(clock.clone()).timeout(LONG).lease(100 * LONG)
}

async fn caught_up(app: &App, handler: &str) {
    in_time("the handler has caught up", app.handler(handler).caught_up()).await.unwrap();
}

async fn parked(app: &App, handler: &str) -> usize {
    app.handler(handler).dead_letters().await.unwrap().len()
}

/// For each bookmark, the commit at which a subscription resumes.
async fn resumptions(app: &App) -> Vec<(String, evenfold::CommitId)> {
    let mut found = Vec::new();
    for name in app.bookmarks().list().await.unwrap().into_keys() {
        let next = app.commits().resume(&name).read().next().await;
        found.push((name, next.unwrap().unwrap().id()));
    }
    found
}

async fn nothing_is_lost_and_nothing_runs_twice(from: Site, to: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let mail = Clerk { fails_on_adas_second: true, ..Clerk::default() };
    let app = office(&clock).handler(mail.named("mail", 4)).open(from.location()).await.unwrap();
    let mut positions = Vec::new();
    for id in ["brake", "ada", "bob", "ada", "bob", "ada", "bob", "ada"] {
        positions.push(deposit(&app, id).await);
    }
    let keyed = app.entity::<Account>("keyed");
    assert_eq!(keyed.send(Deposit(5)).once("paid").await.unwrap().reply, 5);
    keyed.send(Withdraw(9)).once("refused").await.unwrap_err();
    keyed.send(Deposit(50)).await.unwrap();
    for minute in [1, 3] {
        app.entity::<Tally>("all").send(RingAt(minute)).await.unwrap();
    }
    clock.advance(2 * MINUTE);
    until("the first timer has fired", async || tally(&app).await.rang == [1]).await;
    caught_up(&app, "mail").await;
    app.handler("mail").pause().await.unwrap();
    // These share appends and groups, which are laid out otherwise in the next store.
    join_all(["bob", "cy", "cy", "di", "cy", "bob"].map(|id| deposit(&app, id))).await;
    let between = Position::new(positions[5].get() - 1);
    for (name, at) in [("start", Position::START), ("on", positions[2]), ("between", between)] {
        app.bookmarks().set(name, at).await.unwrap();
    }
    let (resumed, events) = (resumptions(&app).await, 16);
    app.shutdown().await;

    // Two handlers are far ahead of their checkpoints when their node dies.
    let saga = Clerk { counts: true, is_braked: true, ..Clerk::default() };
    let audit = Clerk { is_braked: true, fails_on_adas_second: true, ..Clerk::default() };
    let store = from.store().await;
    let builder = office(&clock).handler(saga.named("saga", 1)).handler(audit.named("audit", 1));
    let app = builder.open(&store).await.unwrap();
    until("all but the brake are counted", async || saga.handled.lock().len() == events - 1).await;
    until("ada is parked", async || parked(&app, "audit").await == 1).await;
    app.handler("audit").discard("ada").await.unwrap();
    until("the letter is gone", async || parked(&app, "audit").await == 0).await;
    assert!(store.marks.swap("app/mine", None, Some(b"\xff")).await.is_ok());
    drop(app);
    store.close().await;

    import(&to.text(), export(&from)).printed();
    assert_eq!(journal(&to).await, journal(&from).await);
    assert_eq!(tool(&["verify", &to.text(), "--json"]).objects()[0]["marks"], 9);

    let (mail, audit) = (Clerk::default(), Clerk::default());
    let saga_again = Clerk { counts: true, ..Clerk::default() };
    let builder = office(&clock).handler(mail.named("mail", 4)).handler(audit.named("audit", 1));
    let store = to.store().await;
    let app = builder.handler(saga_again.named("saga", 1)).open(&store).await.unwrap();
    assert_eq!(store.marks.get("app/mine").await.unwrap(), Some(vec![0xff]));
    assert_eq!(resumptions(&app).await, resumed);

    let keyed = app.entity::<Account>("keyed");
    assert_eq!(keyed.send(Deposit(5)).once("paid").await.unwrap().reply, 5);
    let refused = keyed.send(Withdraw(9)).once("refused").await;
    assert!(matches!(refused, Err(SendError::Rejected(Refusal::InsufficientFunds))));

    caught_up(&app, "mail").await;
    let handled = ["brake", "ada", "bob", "keyed", "cy", "di"].map(|id| mail.versions(id));
    assert_eq!(handled, [vec![], vec![], vec![4, 5], vec![], vec![1, 2, 3], vec![1]]);
    app.handler("mail").retry("ada").await.unwrap();
    until("the letter is delivered", async || parked(&app, "mail").await == 0).await;
    assert_eq!(mail.versions("ada"), [2, 3, 4]);

    caught_up(&app, "audit").await;
    assert_eq!(audit.versions("ada"), [3, 4]);

    caught_up(&app, "saga").await;
    assert_eq!(tally(&app).await.count, events as u64);
    let again = saga_again.handled.lock().clone();
    assert!(saga.handled.lock().iter().all(|first| again.contains(first)), "an id has changed");

    assert_eq!(tally(&app).await.rang, [1]);
    clock.advance(2 * MINUTE);
    let none_pending = async || app.timers(9).await.is_ok_and(|timers| timers.is_empty());
    until("no timer is pending", none_pending).await;
    assert_eq!(tally(&app).await.rang, [1, 3]);

    app.view::<Totals>().caught_up().await.unwrap();
    let totals = app.view::<Totals>().get(()).await.unwrap().value.unwrap();
    assert_eq!((totals.events, totals.held), (events as u64, 69));
    let all: Vec<_> = app.commits().of::<Account>().read().try_collect().await.unwrap();
    assert_eq!(all.iter().filter(|commit| commit.entity().id() == "keyed").count(), 3);
    app.shutdown().await;
    store.close().await;
}

#[cfg(feature = "servers")]
async fn an_export_under_load_is_of_one_moment(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let saga = Clerk { counts: true, ..Clerk::default() };
    let app = office(&clock).handler(saga.named("saga", 4)).open(site.location()).await.unwrap();
    let load = async {
        loop {
            let positions = join_all(["ada", "bob", "cy"].map(|id| deposit(&app, id))).await;
            app.bookmarks().set("latest", positions[0]).await.unwrap();
        }
    };
    let exporting = async {
        until("the load has begun", async || saga.handled.lock().len() > 30).await;
        let site = site.clone();
        tokio::task::spawn_blocking(move || export(&site)).await.unwrap()
    };
    let exported = tokio::select! { exported = exporting => exported, () = load => unreachable!() };
    app.shutdown().await;

    let records = objects(&exported);
    let bookmark = &records.iter().find_map(|it| it.get("bookmark")).unwrap()["position"];
    assert!(records.iter().any(|it| it["commit"]["position"] == *bookmark));

    let copy = Site::new(Engine::Sled);
    import(&copy.text(), exported).printed();
    let (copied, whole) = (journal(&copy).await, journal(&site).await);
    assert_eq!(copied, whole[..copied.len()]);
    let deposits = copied.iter().filter(|(entity, ..)| entity.aggregate() == "account").count();
    let app = office(&clock).handler(saga.named("saga", 4)).open(copy.location()).await.unwrap();
    caught_up(&app, "saga").await;
    assert_eq!(tally(&app).await.count, deposits as u64);
    app.shutdown().await;
}
