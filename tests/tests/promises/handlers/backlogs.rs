//! Retrying dead letters reads only their keys' commits, or scans the journal once for all keys.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use evenfold::{Context, Decide, Decision, OnFailure, emit_all};
use evenfold_tests::bank::AccountEvent;
use evenfold_tests::faults::Faults;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::wait::until;
use futures::future::try_join_all;

use super::parking::{letters, no_letter_is_left};
use super::*;

on_every_store!(
    retries_read_only_the_commits_of_their_keys,
    retries_after_a_restart_share_one_scan_in_any_order,
);

const KEYS: usize = 10;
const LATER: usize = 500;

fn ids(count: usize) -> impl DoubleEndedIterator<Item = String> + Clone {
    (0..count).map(|number| format!("account-{number}"))
}

/// An app whose tail is too short to spare it a read of the store.
async fn open<H: Handle<Account>>(site: &Site, code: H) -> (App, Arc<Faults>) {
    let (store, faults) = Faults::around(site.store().await);
    let handler = Handler::new("probe", Start::Beginning, code).of::<Account>().attempts(1);
    let builder = accounts_with(handler.on_failure(OnFailure::Park)).tail(4);
    (builder.open(store).await.unwrap(), faults)
}

async fn deposit_to_each(app: &App, ids: impl Iterator<Item = String>) {
    let sends = ids.map(|id| app.entity::<Account>(id).send(Deposit(1)).into_future());
    try_join_all(sends).await.unwrap();
}

/// Parks each key at its first event. Many other commits come before its second.
async fn park_all(app: &App, probe: &Probe) {
    for id in ids(KEYS) {
        probe.fail_on(&id, 1);
        deposits(app, &id, 1).await;
    }
    deposit_to_each(app, std::iter::repeat_n("other".to_owned(), LATER)).await;
    deposit_to_each(app, ids(KEYS)).await;
    catch_up(app).await;
    probe.mend();
}

/// Retries one key after the other, the last first, and counts the commits that are read for it.
async fn retry_all(app: &App, probe: &Probe, faults: &Faults, events: u64) -> usize {
    faults.commits_read.store(0, SeqCst);
    for id in ids(KEYS).rev() {
        app.handler("probe").retry(&id).await.unwrap();
        until("it has caught up", async || probe.handled(&id).contains(&events)).await;
    }
    no_letter_is_left(app).await;
    ids(KEYS).for_each(|id| assert_eq!(probe.handled(&id), Vec::from_iter(1..=events), "{id}"));
    faults.commits_read.load(SeqCst)
}

async fn retries_read_only_the_commits_of_their_keys(site: Site) {
    let probe = Probe::default();
    let (app, faults) = open(&site, probe.clone()).await;
    park_all(&app, &probe).await;
    let read = retry_all(&app, &probe, &faults, 2).await;
    assert!((KEYS..LATER / 2).contains(&read), "{read} commits were read");
    app.shutdown().await;
}

async fn retries_after_a_restart_share_one_scan_in_any_order(site: Site) {
    let probe = Probe::default();
    let first = accounts_with(probe.handler().attempts(1).on_failure(OnFailure::Park));
    let app = first.open(site.location()).await.unwrap();
    park_all(&app, &probe).await;
    app.shutdown().await;

    let (app, faults) = open(&site, probe.clone()).await;
    deposit_to_each(&app, ids(KEYS)).await;
    catch_up(&app).await;
    let read = retry_all(&app, &probe, &faults, 3).await;
    assert!((LATER..2 * LATER).contains(&read), "{read} commits were read");
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_thousand_keys_can_be_retried_at_once() {
    let (site, probe) = (Site::new(Engine::Sled), Probe::default());
    let (app, _) = open(&site, probe.clone()).await;
    ids(1000).for_each(|id| probe.fail_on(&id, 1));
    deposit_to_each(&app, ids(1000).chain(ids(1000))).await;
    catch_up(&app).await;
    probe.mend();
    let handler = app.handler("probe");
    try_join_all(ids(1000).map(async |id| handler.retry(&id).await)).await.unwrap();
    no_letter_is_left(&app).await;
    ids(1000).for_each(|id| assert_eq!(probe.handled(&id), [1, 2], "{id}"));
    app.shutdown().await;
}

/// Stores this many events in one commit.
struct Burst(usize);

impl Decide<Burst> for Account {
    type Reply = ();

    fn decide(&self, &Burst(events): &Burst, _: &Context<Self>) -> Decision<Self> {
        Ok(emit_all(vec![AccountEvent::Deposited { amount: 1 }; events]))
    }
}

/// Fails above a version, and checks that it is given each account's versions in turn.
#[derive(Clone, Default)]
struct Counter {
    highest: Arc<AtomicU64>,
    last: Arc<Mutex<std::collections::HashMap<String, u64>>>,
}

#[async_trait]
impl Handle<Account> for Counter {
    async fn handle(&self, fact: &Fact<'_, Account>, _: &Delivery) -> Result<(), HandlerError> {
        let mut last = self.last.lock();
        let last = last.entry(fact.id.clone()).or_default();
        if fact.version > self.highest.load(SeqCst) || fact.version != *last + 1 {
            return Err(format!("{} comes after {last}", fact.version).into());
        }
        *last = fact.version;
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn backlogs_that_outgrow_their_index_are_delivered_whole() {
    let (site, counter) = (Site::new(Engine::Memory), Counter::default());
    let (app, _) = open(&site, counter.clone()).await;
    // The index has room for 262,144 events.
    let mut bobs = Vec::new();
    for _ in 0..27 {
        app.entity::<Account>("ada").send(Burst(10_000)).await.unwrap();
        bobs.extend(deposits(&app, "bob", 1).await);
    }
    catch_up(&app).await;
    counter.highest.store(26, SeqCst);
    app.handler("probe").retry("bob").await.unwrap();
    let at_his_last = ("bob".to_owned(), bobs[26]);
    until("he is parked again", async || letters(&app).await.contains(&at_his_last)).await;

    counter.highest.store(u64::MAX, SeqCst);
    for (id, events, left) in [("bob", 27, 1), ("ada", 270_000, 0)] {
        app.handler("probe").retry(id).await.unwrap();
        until("its letter is gone", async || letters(&app).await.len() == left).await;
        assert_eq!(counter.last.lock()[id], events);
    }
}

/// A probe that has one key for all events, and cannot tell it for Eve's while it is confused.
#[derive(Clone)]
struct OneKey {
    probe: Probe,
    is_confused: Arc<AtomicBool>,
}

#[async_trait]
impl Handle<Account> for OneKey {
    fn key(&self, fact: &Fact<'_, Account>) -> String {
        assert!(fact.id != "eve" || !self.is_confused.load(SeqCst), "who is that");
        "all".to_owned()
    }

    async fn handle(&self, fact: &Fact<'_, Account>, by: &Delivery) -> Result<(), HandlerError> {
        self.probe.handle(fact, by).await
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_retry_parks_its_key_again_at_a_commit_that_the_scan_cannot_read() {
    let (site, probe) = (Site::new(Engine::Memory), Probe::default());
    let code = OneKey { probe: probe.clone(), is_confused: Arc::default() };
    probe.fail_on("ada", 1);
    let (app, _) = open(&site, code.clone()).await;
    deposits(&app, "ada", 2).await;
    let unreadable = deposits(&app, "eve", 1).await[0];
    deposits(&app, "bob", 1).await;
    catch_up(&app).await;
    app.shutdown().await;

    probe.mend();
    code.is_confused.store(true, SeqCst);
    let (app, _) = open(&site, code.clone()).await;
    app.handler("probe").retry("all").await.unwrap();
    until("it is parked again", async || letters(&app).await == [("all".into(), unreadable)]).await;
    assert_eq!((probe.handled("ada"), probe.handled("bob")), (vec![1, 2], vec![]));

    code.is_confused.store(false, SeqCst);
    app.handler("probe").retry("all").await.unwrap();
    no_letter_is_left(&app).await;
    let handled = ["ada", "eve", "bob"].map(|id| probe.handled(id));
    assert_eq!(handled, [vec![1, 2], vec![1], vec![1]]);
}

#[tokio::test]
async fn a_discard_ends_a_retry_that_would_go_on_forever() {
    let (site, probe) = (Site::new(Engine::Sled), Probe::default());
    probe.fail_on("ada", 1);
    let parking = accounts_with(probe.handler().on_failure(OnFailure::Park));
    let app = parking.open(site.location()).await.unwrap();
    deposits(&app, "ada", 2).await;
    catch_up(&app).await;
    app.shutdown().await;

    let app = accounts_with(probe.handler().retry_forever()).open(site.location()).await.unwrap();
    app.handler("probe").retry("ada").await.unwrap();
    until("it is tried again", async || probe.attempts("ada", 1).len() > 3).await;
    app.handler("probe").discard("ada").await.unwrap();
    no_letter_is_left(&app).await;
    assert_eq!(probe.handled("ada"), [2]);
    app.shutdown().await;
}
