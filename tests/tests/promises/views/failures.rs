//! A fold that fails halts its shard or parks the event, and a store that fails is tried again.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use evenfold::store::{Location, Store};
use evenfold::testing::{Given, Projected};
use evenfold::{
    Aggregate, App, Error, Event, Evolve, Fact, Failure, Position, Project, Projection, Row,
    ShardState, Slice, limits,
};
use evenfold_tests::bank::{Account, AccountEvent, Deposit, Note, Statement};
use evenfold_tests::faults::Faults;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::{in_time, until};
use futures::StreamExt;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::hindered::Hindered;
use super::{PATIENT, accounts, deposit, next, status};

on_every_store!(
    a_panic_halts_one_shard_before_its_commit_until_the_fold_is_mended,
    a_rebuild_over_an_event_that_no_longer_decodes_names_it,
    a_parked_event_marks_its_row_until_it_is_folded_again,
);

/// Declares a view of the amounts paid into each account, which fails on those that match.
macro_rules! amounts {
    ($name:ident, $is_fatal:expr $(, $option:ident)?) => {
        #[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
        #[projection(name = "amounts", from = Account, shards = 2 $(, $option)?)]
        struct $name(Vec<u64>);

        impl Project<Account> for $name {
            fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
                if let AccountEvent::Deposited { amount } = *fact.event {
                    row.0.push(amount);
                    assert!(!$is_fatal(amount), "an unlucky amount");
                }
            }
        }
    };
}
amounts!(Brittle, |amount| amount == 4);
amounts!(Parking, |amount| amount == 4, park);
amounts!(Mended, |_| false);

/// An id in each of two shards.
fn one_id_per_shard() -> [String; 2] {
    let is_low = |id: &String| Slice::of(id).get() < Slice::COUNT / 2;
    [true, false].map(|low| (0..).map(|n| format!("n{n}")).find(|id| is_low(id) == low).unwrap())
}

#[track_caller]
fn halted<T: std::fmt::Debug>(result: Result<T, Error>) -> Failure {
    match result {
        Err(Error::Halted(failure)) => *failure,
        other => panic!("not halted: {other:?}"),
    }
}

async fn a_panic_halts_one_shard_before_its_commit_until_the_fold_is_mended(site: Site) {
    let app = accounts().projection::<Brittle>().open(site.location()).await.unwrap();
    let (view, [id, other]) = (app.view::<Brittle>(), one_id_per_shard());
    // Paused, so that all ten come to the shard together.
    view.pause().await.unwrap();
    let mut positions = Vec::new();
    for amount in 1..=10 {
        positions.push(deposit(&app, &id, amount).await);
    }
    let end = deposit(&app, &other, 1).await;
    let failure = halted(view.get(&id).await);
    assert_eq!((&failure.name[..], failure.position), ("amounts", positions[3]));
    assert!(failure.entity.id() == id && failure.reason.contains("an unlucky amount"), "{failure}");

    view.resume().await.unwrap();
    assert_eq!(halted(view.caught_up().await), failure);
    assert_eq!(halted(view.get(&id).confirmed().after(end).await), failure);
    assert_eq!(halted(view.scan().await), failure);
    assert_eq!(halted(view.get(&id).watch().next().await.unwrap()), failure);
    assert_eq!(view.get(&id).confirmed().await.unwrap().value, Some(Brittle(vec![1, 2, 3])));
    assert_eq!(
        view.get(&other).confirmed().after(end).await.unwrap().value,
        Some(Brittle(vec![1]))
    );
    let shard = status(&app).await.shards.remove(0);
    assert_eq!(shard.state, ShardState::Halted(failure.into()));
    assert!((positions[2]..positions[3]).contains(&shard.checkpoint));
    app.shutdown().await;

    let app = accounts().projection::<Mended>().open(site.location()).await.unwrap();
    assert_eq!(
        app.view::<Mended>().get(&id).await.unwrap().value,
        Some(Mended((1..=10).collect()))
    );
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_reader_learns_of_every_shard_that_has_halted_on_another_node() {
    let store = Store::memory();
    let open = async |store: &Store| {
        accounts().projection::<Brittle>().lease(10 * PATIENT).open(store).await.unwrap()
    };
    let (hindered, rows) = Hindered::around(store.clone());
    let owner = open(&hindered).await;
    let count_halted = async |app: &App| {
        let shards = status(app).await.shards.into_iter();
        shards.filter(|shard| matches!(shard.state, ShardState::Halted(_))).count()
    };
    let mut end = Position::START;
    for id in one_id_per_shard() {
        end = deposit(&owner, &id, 4).await;
    }
    until("both shards halt", async || count_halted(&owner).await == 2).await;
    // A roster from before the second halt may come first, and then the node's own lease.
    for _ in 0..3 {
        let rosters = async || store.marks.list("lease/").await.unwrap();
        let before = rosters().await;
        until("the owner renews its leases", async || rosters().await != before).await;
    }

    // The owner keeps both shards for as long as it cannot take its turn.
    rows.is_stalled.send_replace(true);
    let other = open(&store).await;
    let read = |id| other.view::<Brittle>().get(id).confirmed().after(end).into_future();
    let [first, second] = one_id_per_shard().map(read);
    let (first, second) = tokio::join!(first, second);
    rows.is_stalled.send_replace(false);
    assert!([first, second].map(halted).iter().all(|why| why.reason.contains("unlucky")));
    tokio::join!(owner.shutdown(), other.shutdown());
}

/// A later release's idea of an account, in which notes are numbers.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Aggregate, Projection)]
#[aggregate(name = "account", event = Garbled)]
#[projection(name = "garbled", mirror)]
struct Misread;

#[derive(Clone, Serialize, Deserialize, Event)]
enum Garbled {
    Noted { text: u64 },
    Deposited { amount: u64 },
}

impl Evolve for Misread {
    fn evolve(&mut self, _: &Garbled) {}
}

async fn a_rebuild_over_an_event_that_no_longer_decodes_names_it(site: Site) {
    let app = accounts().open(site.location()).await.unwrap();
    deposit(&app, "a", 1).await;
    let position = app.entity::<Account>("b").send(Note("text".into())).await.unwrap().position;
    app.shutdown().await;

    let builder = App::builder().projection::<Misread>().timeout(PATIENT);
    let app = builder.open(site.location()).await.unwrap();
    let view = app.view::<Misread>();
    for failure in [halted(view.get("a").await), halted(view.caught_up().await)] {
        assert_eq!((failure.position, failure.entity.id()), (position, "b"));
        assert!(failure.name == "garbled" && failure.reason.contains("Noted"), "{failure}");
    }
    app.shutdown().await;
}

async fn a_parked_event_marks_its_row_until_it_is_folded_again(site: Site) {
    let app = accounts().projection::<Parking>().open(site.location()).await.unwrap();
    let view = app.view::<Parking>();
    view.pause().await.unwrap();
    for (id, amount) in [("a", 3), ("a", 4), ("a", 5), ("b", 1), ("c", 4)] {
        deposit(&app, id, amount).await;
    }
    for _ in ["pending", "confirmed"] {
        for (id, row, incomplete) in
            [("a", Some(vec![3, 5]), true), ("b", Some(vec![1]), false), ("c", None, true)]
        {
            let seen = view.get(id).await.unwrap();
            assert_eq!((seen.value, seen.incomplete), (row.map(Parking), incomplete));
        }
        for (from, count) in [("a", 2), ("c", 0)] {
            let seen = view.scan().range(from.to_owned()..).count().await.unwrap();
            assert_eq!((seen.value, seen.incomplete), (count, true));
        }
        view.resume().await.unwrap();
        view.caught_up().await.unwrap();
    }
    app.shutdown().await;

    let app = accounts().projection::<Mended>().open(site.location()).await.unwrap();
    app.view::<Mended>().rebuild().await.unwrap();
    app.view::<Mended>().caught_up().await.unwrap();
    let seen = app.view::<Mended>().get("a").await.unwrap();
    assert_eq!((seen.value, seen.incomplete), (Some(Mended(vec![3, 4, 5])), false));
    app.shutdown().await;
}

#[tokio::test]
async fn an_event_that_takes_its_row_past_a_limit_is_parked_too() {
    #[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
    #[projection(name = "last-note", from = Account, park)]
    struct LastNote {
        #[index]
        text: String,
        padding: String,
    }

    impl Project<Account> for LastNote {
        fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
            match fact.event {
                AccountEvent::Noted { text } => row.text.clone_from(text),
                _ => row.padding = " ".repeat(limits::ROW),
            }
        }
    }

    let app = accounts().projection::<LastNote>().open("memory:").await.unwrap();
    for (id, text) in [("a", "short"), ("b", "short"), ("a", &"long".repeat(limits::KEY))] {
        app.entity::<Account>(id).send(Note(text.to_owned())).await.unwrap();
    }
    deposit(&app, "b", 1).await;
    let view = app.view::<LastNote>();
    view.caught_up().await.unwrap();
    for id in ["a", "b"] {
        let seen = view.get(id).confirmed().await.unwrap();
        let kept = LastNote { text: "short".to_owned(), padding: String::new() };
        assert_eq!((seen.value, seen.incomplete), (Some(kept), true));
    }
    app.shutdown().await;
}

#[tokio::test]
async fn parking_copies_a_growing_row_for_each_batch_and_not_for_each_event() {
    static COPIES: AtomicUsize = AtomicUsize::new(0);

    #[derive(Debug, Default, PartialEq, Serialize, Deserialize, Projection)]
    #[projection(name = "lines", from = Account, park)]
    struct Lines(Vec<u64>);

    impl Clone for Lines {
        fn clone(&self) -> Self {
            COPIES.fetch_add(1, SeqCst);
            Self(self.0.clone())
        }
    }

    impl Project<Account> for Lines {
        fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
            if let AccountEvent::Deposited { amount } = *fact.event {
                row.0.push(amount);
                assert!(amount != 700, "an unlucky amount");
            }
        }
    }

    let app = accounts().projection::<Lines>().open("memory:").await.unwrap();
    let view = app.view::<Lines>();
    view.pause().await.unwrap();
    let send =
        |amount| app.entity::<Account>(["a", "b"][amount as usize % 2]).send(Deposit(amount));
    try_join_all((1..=1000).map(|amount| send(amount).enqueue().unwrap())).await.unwrap();
    let sound = Lines((2..=1000).step_by(2).filter(|amount| *amount != 700).collect());
    for _ in ["pending", "confirmed"] {
        let (row, page) = (view.get("a").await.unwrap(), view.scan().await.unwrap());
        assert!(row.incomplete && page.incomplete);
        assert_eq!([&row.value.unwrap(), &page.value.items[0].row], [&sound; 2]);
        view.resume().await.unwrap();
        view.caught_up().await.unwrap();
    }
    assert!(COPIES.load(SeqCst) < 100, "{COPIES:?} copies");
    app.shutdown().await;
}

#[tokio::test]
async fn a_halted_shard_tries_again_when_it_is_resumed_and_its_watcher_goes_on() {
    static IS_BROKEN: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(true);
    amounts!(Moody, |_| IS_BROKEN.load(SeqCst));
    let app = accounts().projection::<Moody>().open("memory:").await.unwrap();
    let view = app.view::<Moody>();
    deposit(&app, "a", 1).await;
    halted(view.caught_up().await);
    let mut live = view.get("a").watch();
    halted(live.next().await.unwrap());
    IS_BROKEN.store(false, SeqCst);
    view.resume().await.unwrap();
    view.caught_up().await.unwrap();
    assert_eq!(next(&mut live).await.seen().value, Some(Moody(vec![1])));
    app.shutdown().await;
}

async fn until_retrying(app: &App, reason: &str) {
    let is_it =
        |state: &ShardState| matches!(state, ShardState::Retrying(why) if why.contains(reason));
    let is_retrying = async || status(app).await.shards.iter().any(|shard| is_it(&shard.state));
    until("a shard is retrying", is_retrying).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rows_that_cannot_be_stored_are_tried_again_with_growing_pauses() {
    let (store, rows) = Hindered::around(Location::from("memory:").open().await.unwrap());
    let app = accounts().projection::<Mended>().open(store).await.unwrap();
    let view = app.view::<Mended>();
    rows.starve(Slice::of(&"a".to_owned()));
    let began = Instant::now();
    deposit(&app, "a", 1).await;
    until_retrying(&app, "starves").await;
    until("it has tried seven times", async || rows.commits.load(SeqCst) > 7).await;
    assert!(began.elapsed() > Duration::from_millis(200), "six pauses double from 5 ms");
    assert_eq!(view.get("a").await.unwrap().value, Some(Mended(vec![1])));
    rows.relieve();
    in_time("the view catches up", view.caught_up()).await.unwrap();
    assert_eq!(view.get("a").confirmed().await.unwrap().value, Some(Mended(vec![1])));
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_journal_that_cannot_be_read_is_tried_again() {
    let (store, faults) = Faults::around(Store::memory());
    let app = accounts().projection::<Statement>().tail(1).open(store).await.unwrap();
    let view = app.view::<Statement>();
    view.pause().await.unwrap();
    for _ in 0..3 {
        deposit(&app, "a", 1).await;
    }
    faults.is_down.store(true, SeqCst);
    view.resume().await.unwrap();
    until_retrying(&app, "cut the store off").await;
    faults.is_down.store(false, SeqCst);
    assert_eq!(view.get("a").await.unwrap().value.unwrap().paid_in, 3);
    app.shutdown().await;
}

#[test]
#[should_panic(expected = "an unlucky amount")]
fn the_kit_panics_where_a_shard_would_halt() {
    Brittle::from_events(Account::given([AccountEvent::Deposited { amount: 4 }]));
}
