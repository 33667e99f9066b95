//! A check says what a program would make of a store, and changes nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use evenfold::store::{Store, StoreErrorKind};
use evenfold::{
    Aggregate, App, Builder, Context, Decide, Decision, Delivery, Event, Evolve, Fact, Finding,
    Handle, Handler, HandlerError, OpenError, Start, async_trait, emit,
};
use evenfold_tests::bank::{Account, AccountEvent, Deposit, Statement, Totals};
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::{on_every_store, on_folder_engines, on_shared_stores};
use serde::{Deserialize, Serialize};

use super::shelves::{First, Put, Wider};
use super::{Place, app, assert_says, forget_the_program};

on_every_store!(
    all_that_a_second_release_would_lose_is_reported,
    a_lost_aggregate_is_in_the_status
);
on_shared_stores!(a_check_runs_beside_a_live_node);
on_folder_engines!(a_check_changes_no_byte_of_a_backup_or_of_a_store);

#[derive(Clone, Serialize, Deserialize, Event)]
pub enum Lending {
    Lent { days: u32 },
    Returned,
}

#[derive(Clone, Serialize, Deserialize, Event)]
pub enum LendingByDate {
    Lent { until: String },
    Returned,
}

#[derive(Serialize, Deserialize)]
pub struct Expire;

#[derive(Serialize, Deserialize)]
pub enum Reminder {
    Expire,
}

macro_rules! books {
    ($($book:ident($event:ty, $timer:ty);)+) => {$(
        #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
        #[aggregate(name = "book", event = $event, rejection = (), timer = $timer)]
        pub struct $book;

        impl Evolve for $book {
            fn evolve(&mut self, _: &$event) {}
        }

        impl Decide<$timer> for $book {
            type Reply = ();

            fn decide(&self, _: &$timer, _: &Context<Self>) -> Decision<Self> {
                Err(())
            }
        }
    )+};
}

books! {
    Book(Lending, Expire);
    NewBook(LendingByDate, Reminder);
}

impl Decide<Lending> for Book {
    type Reply = ();

    fn decide(&self, event: &Lending, context: &Context<Self>) -> Decision<Self> {
        let (effect, due) = (emit(event.clone()), context.now + Duration::from_secs(86_400));
        Ok(match event {
            Lending::Lent { .. } => effect.schedule("due", due, Expire),
            Lending::Returned => effect.cancel("due"),
        })
    }
}

struct Mailer;

#[async_trait]
impl Handle<Account> for Mailer {
    async fn handle(&self, _: &Fact<'_, Account>, _: &Delivery) -> Result<(), HandlerError> {
        Ok(())
    }
}

pub fn mailer(name: &str) -> Handler<impl Handle<Account>> {
    Handler::new(name, Start::Beginning, Mailer).of::<Account>()
}

fn first() -> Builder {
    let program = super::shelves::program::<First>().aggregate::<Account>().aggregate::<Book>();
    program.projection::<Statement>().handler(mailer("mailer"))
}

fn second() -> Builder {
    super::shelves::program::<Wider>().aggregate::<NewBook>()
}

/// Seven commits, which leave two timers pending.
async fn fill(app: &App) {
    for book in ["emma", "ulysses", "odyssey"] {
        app.entity::<Book>(book).send(Lending::Lent { days: 14 }).await.unwrap();
    }
    app.entity::<Book>("ulysses").send(Lending::Returned).await.unwrap();
    app.entity::<First>("a").send(Put(7)).await.unwrap();
    for amount in [1, 2] {
        app.entity::<Account>("ada").send(Deposit(amount)).await.unwrap();
    }
    app.handler("mailer").caught_up().await.unwrap();
}

/// All that opening a program would change.
async fn contents(store: &Store) -> impl PartialEq + std::fmt::Debug + use<> {
    let tables = store.rows.tables().await.unwrap().into_iter().map(|table| table.spec);
    let mut marks = store.marks.list("").await.unwrap();
    marks.retain(|(name, _)| !name.starts_with("lease/"));
    (store.journal.end().await.unwrap(), marks, Vec::from_iter(tables))
}

async fn all_that_a_second_release_would_lose_is_reported(site: Site) {
    let place = Place::at(site).await;
    let running = first().open(place.location()).await.unwrap();
    fill(&running).await;
    running.shutdown().await;
    let before = place.with(contents).await;

    let same = first().check(place.location()).await.unwrap();
    assert_eq!((same.commits, same.is_ok(), same.findings), (7, true, vec![]));

    let report = second().check(place.location()).await.unwrap();
    for words in [
        "problem: 3 of book's Lent events of revision 1 cannot be read",
        r#"for example, event 1 of book "emma""#,
        "problem: 2 of book's pending timers cannot be read",
        r#"for example, "due" of book "emma""#,
        "problem: the aggregate account is not in the program (commits: 2)",
        "problem: the handler mailer has run and is not in the program",
        "note: the view shelves will be rebuilt",
        "+ row.lines{}.last?: u32",
        "note: the snapshots of shelf will be passed over\n    + shelf.lines{}.last?: u32",
        "note: the events of book have changed\n    - Lent/1.days: u32\n    + Lent/1.until: text",
        "note: the view statement is not in the program",
    ] {
        assert_says(&report, words);
    }
    assert_eq!((report.is_ok(), report.findings.len()), (false, 8), "{report}");

    let meant = app().aggregate::<Book>().projection::<Totals>().handler(mailer("sender"));
    let meant = ["shelf", "shelves", "statement"].into_iter().fold(meant, Builder::ignoring);
    let report = meant.handler(mailer("post").was("mailer")).check(place.location()).await.unwrap();
    let notes =
        "note: the view totals is new, and will be built\nnote: the handler sender is new\n";
    assert_eq!(report.to_string(), format!("{notes}commits read: 7; problems: 0"));
    assert_eq!(place.with(contents).await, before);
}

async fn a_check_runs_beside_a_live_node(site: Site) {
    // On NATS, the live node has the folder of its rows locked.
    let folder = tempfile::tempdir().unwrap();
    let location = match site.engine() {
        #[cfg(feature = "nats")]
        Engine::Nats => format!("{}&views={}", site.text(), folder.path().display()).into(),
        _ => site.location(),
    };
    let live = first().open(location.clone()).await.unwrap();
    fill(&live).await;
    assert_eq!(first().check(location.clone()).await.unwrap().findings, []);
    assert_says(&second().check(location).await.unwrap(), "the view shelves will be rebuilt");
    assert_eq!(live.entity::<Account>("ada").send(Deposit(4)).await.unwrap().reply, 7);
    live.shutdown().await;
    drop(folder);
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut all = BTreeMap::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        all.extend(if path.is_dir() { files(&path) } else { BTreeMap::new() });
        all.insert(path.clone(), path.is_file().then(|| std::fs::read(path).unwrap()));
    }
    all
}

fn kind_of(error: OpenError) -> StoreErrorKind {
    let OpenError::Store(error) = error else { panic!("{error}") };
    error.kind()
}

async fn a_check_changes_no_byte_of_a_backup_or_of_a_store(engine: Engine) {
    let (site, beside) = (Site::new(engine), tempfile::tempdir().unwrap());
    let backup = beside.path().join("backup");
    assert_eq!(kind_of(first().check(&backup).await.unwrap_err()), StoreErrorKind::Unusable);
    assert!(!backup.exists());

    let live = first().open(site.location()).await.unwrap();
    fill(&live).await;
    live.backup(&backup).await.unwrap();
    assert_eq!(kind_of(first().check(site.location()).await.unwrap_err()), StoreErrorKind::Locked);
    live.shutdown().await;

    for folder in [&backup, site.folder().unwrap()] {
        let before = files(folder);
        assert_eq!(first().check(folder).await.unwrap().findings, []);
        let report = second().check(folder).await.unwrap();
        assert_says(&report, "3 of book's Lent events");
        assert_says(&report, "the view shelves will be rebuilt");
        assert!(files(folder) == before, "{} has changed", folder.display());
    }
}

async fn a_lost_aggregate_is_in_the_status(site: Site) {
    let place = Place::at(site).await;
    let unknown = async |program: Builder| {
        let app = program.open(place.location()).await.unwrap();
        let unknown = app.status().await.unknown_aggregates;
        app.shutdown().await;
        unknown
    };
    // Books are declared, and none is stored.
    let running = first().open(place.location()).await.unwrap();
    running.entity::<Account>("ada").send(Deposit(1)).await.unwrap();
    running.shutdown().await;
    assert_eq!(unknown(app()).await, ["account"]);
    assert_eq!(unknown(app().ignoring("account")).await, [""; 0]);
    assert_eq!(unknown(app().projection::<Totals>()).await, [""; 0]);

    place.with(forget_the_program).await;
    for _ in 0..2 {
        assert_eq!(unknown(app().aggregate::<Book>()).await, ["account"]);
    }
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "account", event = AccountEvent, id = u64)]
struct Numbered {
    #[serde(skip)]
    seen: u64,
}

impl Evolve for Numbered {
    fn evolve(&mut self, _: &AccountEvent) {
        self.seen += 1;
    }
}

#[tokio::test]
async fn ids_that_a_new_type_cannot_reach_and_a_field_that_costs_the_snapshots_are_reported() {
    let store = Store::memory();
    let running = app().aggregate::<Account>().open(&store).await.unwrap();
    for id in ["7", "007", "007", "ada"] {
        running.entity::<Account>(id).send(Deposit(1)).await.unwrap();
    }
    running.shutdown().await;
    let report = app().aggregate::<Numbered>().check(&store).await.unwrap();
    assert_says(&report, "problem: 2 of account's entities cannot be reached");
    assert_says(&report, r#"for example, "007""#);
    assert_says(&report, "note: account takes no snapshots, since serde skips its field `seen`");
}

macro_rules! positional {
    ($($aggregate:ident($event:ident { $($field:ident),+ }, $unit:ident { $($variant:ident),+ });)+) => {$(
        #[derive(Clone, Serialize, Deserialize)]
        enum $unit { $($variant),+ }

        #[derive(Clone, Serialize, Deserialize, Event)]
        #[event(codec = bincode)]
        enum $event {
            Moved { unit: $unit, $($field: u32),+ },
        }

        #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
        #[aggregate(name = "robot", event = $event)]
        struct $aggregate;

        impl Evolve for $aggregate {
            fn evolve(&mut self, _: &$event) {}
        }
    )+};
}

positional! {
    Robot(Moves { x, y }, Units { Metres, Feet });
    Appended(MoreMoves { x, y }, MoreUnits { Metres, Feet, Miles });
    Inserted(ShiftedMoves { x, y }, ShiftedUnits { Metres, Miles, Feet });
    Swapped(SwappedMoves { y, x }, SameUnits { Metres, Feet });
}

#[tokio::test]
async fn fields_and_variants_that_change_places_under_bincode_are_a_problem() {
    let store = Store::memory();
    app().aggregate::<Robot>().open(&store).await.unwrap().shutdown().await;
    assert!(app().aggregate::<Appended>().check(&store).await.unwrap().is_ok());
    for program in [app().aggregate::<Inserted>(), app().aggregate::<Swapped>()] {
        let report = program.check(&store).await.unwrap();
        assert!(matches!(report.findings[0], Finding::FieldsReordered { .. }), "{report}");
    }
}
