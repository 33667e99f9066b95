//! A read model over an sqlx pool sees each commit take effect exactly once.

mod database;
mod ledger;
#[cfg(feature = "postgres")]
mod postgres;

use evenfold::store::Store;
use evenfold::{App, Error, Position, ShardState};
use evenfold_tests::bank::{Account, Deposit, Note};
use evenfold_tests::wait::{in_time, until};
use futures::future::join_all;

use database::Database;
use ledger::{Ledger, Trouble};

/// Runs each `async fn name(database: Database)` on both databases.
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                super::$test(super::Database::sqlite().await).await;
            }

            #[cfg(feature = "postgres")]
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn postgres() {
                super::$test(super::Database::postgres().await).await;
            }
        }
    )+};
}

on_both_databases!(
    it_goes_on_from_its_checkpoint_after_a_restart_and_a_rename,
    a_batch_that_fails_or_is_cancelled_leaves_nothing,
    a_panic_halts_it_just_before_the_commit_that_caused_it,
    a_former_owner_that_wakes_up_applies_nothing_again,
    models_in_one_database_keep_apart_and_are_rebuilt_apart,
);

/// The journal with marks of its own. A node on it sees no other's lease, so it takes itself for
/// the owner, as one does that has stalled past its lease.
fn without_leases(store: &Store) -> Store {
    let mut store = store.clone();
    store.marks = Store::memory().marks;
    store
}

async fn open(store: &Store, database: &Database, ledger: &Ledger) -> App {
    database.feed(ledger::accounts(), "ledger", ledger).open(store.clone()).await.unwrap()
}

async fn deposit(app: &App, amount: u64) -> Position {
    app.entity::<Account>("ada").send(Deposit(amount)).await.unwrap().position
}

async fn catch_up(app: &App, name: &str) {
    in_time("the model catches up", app.handler(name).caught_up()).await.unwrap();
}

async fn retries_because(app: &App, cause: &str) {
    until(&format!("it retries because of {cause:?}"), async || {
        let state = app.status().await.handlers.remove(0).shards.remove(0).state;
        matches!(state, ShardState::Retrying(why) if why.contains(cause))
    })
    .await;
}

async fn it_goes_on_from_its_checkpoint_after_a_restart_and_a_rename(database: Database) {
    let (store, ledger) = (Store::memory(), Ledger::default());
    let renamed = Ledger { was: Some("ledger"), ..Ledger::default() };
    for (amount, name, ledger) in
        [(1, "ledger", &ledger), (2, "ledger", &ledger), (3, "book", &renamed)]
    {
        let app =
            database.feed(ledger::accounts(), name, ledger).open(store.clone()).await.unwrap();
        deposit(&app, amount).await;
        let note = app.entity::<Account>("ada").send(Note("no tag".into())).await.unwrap();
        app.handler(name).reached(note.position).await.unwrap();
        assert_eq!(database.amounts().await, Vec::from_iter(1..=amount));
        let stored = "select position from evenfold_checkpoints where name = 'ledger'";
        assert_eq!(database.numbers(stored).await, [note.position.get()]);
        app.shutdown().await;
    }
}

async fn a_batch_that_fails_or_is_cancelled_leaves_nothing(database: Database) {
    let (store, ledger) = (Store::memory(), Ledger::default());
    let app = open(&without_leases(&store), &database, &ledger).await;
    let troubles =
        [(Trouble::Fails, "nowhere"), (Trouble::HidesARollback, "must return the errors")];
    for (amount, (trouble, cause)) in (1..).zip(troubles) {
        ledger.trouble.send_replace(trouble);
        deposit(&app, amount).await;
        retries_because(&app, cause).await;
        assert_eq!(database.amounts().await, Vec::from_iter(1..amount));
        ledger.trouble.send_replace(Trouble::None);
        catch_up(&app, "ledger").await;
    }

    ledger.trouble.send_replace(Trouble::Stalls);
    deposit(&app, 3).await;
    ledger.until_stalled().await;
    drop(app);
    let app = open(&without_leases(&store), &database, &Ledger::default()).await;
    catch_up(&app, "ledger").await;
    assert_eq!(database.amounts().await, [1, 2, 3]);
    app.shutdown().await;
}

async fn a_panic_halts_it_just_before_the_commit_that_caused_it(database: Database) {
    let (store, ledger) = (Store::memory(), Ledger::default());
    let writer = ledger::accounts().open(store.clone()).await.unwrap();
    let mut positions = Vec::new();
    for amount in 1..=5 {
        positions.push(deposit(&writer, amount).await);
    }
    writer.shutdown().await;

    ledger.trouble.send_replace(Trouble::PanicsOn(4));
    let app = open(&store, &database, &ledger).await;
    let halted = in_time("it halts", app.handler("ledger").caught_up()).await;
    assert!(matches!(&halted, Err(Error::Halted(at)) if at.position == positions[3]), "{halted:?}");
    assert_eq!(database.amounts().await, [1, 2, 3]);

    ledger.trouble.send_replace(Trouble::None);
    app.handler("ledger").resume().await.unwrap();
    catch_up(&app, "ledger").await;
    assert_eq!(database.amounts().await, [1, 2, 3, 4, 5]);
    app.shutdown().await;
}

async fn a_former_owner_that_wakes_up_applies_nothing_again(database: Database) {
    let (store, narrow) = (Store::memory(), database.with_one_connection());
    // The first batch makes the model's row, and the second changes it.
    for amount in 1..=2 {
        let own = without_leases(&store);
        let former = open(&own, &narrow, &Ledger::default()).await;
        let record = async || own.marks.get("model/ledger").await.unwrap();
        until("it has read its checkpoint", async || record().await.is_some()).await;
        let (idle, connection) = (record().await, narrow.occupy().await);
        deposit(&former, amount).await;
        until("it is offered the batch", async || record().await != idle).await;

        let successor = open(&without_leases(&store), &database, &Ledger::default()).await;
        catch_up(&successor, "ledger").await;
        successor.shutdown().await;
        drop(connection);
        catch_up(&former, "ledger").await;
        former.shutdown().await;
        assert_eq!(database.amounts().await, Vec::from_iter(1..=amount));
    }
}

async fn models_in_one_database_keep_apart_and_are_rebuilt_apart(database: Database) {
    let store = Store::memory();
    let models = [("ones", 1), ("tens", 10), ("hundreds", 100)];
    let run = async |amount| {
        let builder = models.iter().fold(ledger::accounts(), |builder, &(name, factor)| {
            database.feed(builder, name, &Ledger { factor, ..Ledger::default() })
        });
        let app = builder.open(store.clone()).await.unwrap();
        deposit(&app, amount).await;
        join_all(models.map(|(name, _)| catch_up(&app, name))).await;
        app.shutdown().await;
    };
    run(1).await;
    assert_eq!(database.amounts().await, [1, 10, 100]);

    database.run("delete from amounts where amount >= 10").await;
    database.run("delete from evenfold_checkpoints where name = 'tens'").await;
    database.run("update evenfold_checkpoints set position = 0 where name = 'hundreds'").await;
    run(2).await;
    assert_eq!(database.amounts().await, [1, 2, 10, 20, 100, 200]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_negative_checkpoint_is_named() {
    let database = Database::sqlite().await;
    database.run(database::CHECKPOINTS).await;
    database.run("insert into evenfold_checkpoints values ('ledger', -1)").await;
    let app = open(&Store::memory(), &database, &Ledger::default()).await;
    retries_because(&app, "of ledger in evenfold_checkpoints is negative").await;
    app.shutdown().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_waits_out_sqlites_locks() {
    let database = Database::sqlite().await;
    let impatient = database.without_busy_timeout();
    let app = open(&Store::memory(), &impatient, &Ledger::default()).await;
    deposit(&app, 1).await;
    catch_up(&app, "ledger").await;

    // A writer keeps a batch from beginning. Without a write-ahead log, a reader fails its commit.
    for (amount, lock) in [(2, "begin immediate"), (3, "begin; select * from amounts")] {
        let other = database.begin_on_sqlite(lock).await;
        deposit(&app, amount).await;
        retries_because(&app, "database is locked").await;
        other.rollback().await.unwrap();
        catch_up(&app, "ledger").await;
        assert_eq!(database.amounts().await, Vec::from_iter(1..=amount));
    }
    app.shutdown().await;
}
