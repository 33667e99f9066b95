//! A transaction has all that a send has.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use evenfold::store::Store;
use evenfold::testing::{Given, transact};
use evenfold::unique::Unique;
use evenfold::{Entity, Obstacle, Recorded, RejectedAt, RejectedBy, SendError, limits};
use evenfold_tests::bank::{Account, AccountEvent, Deposit, Note, Refusal, Statement, Withdraw};
use evenfold_tests::faults::{Faults, Mishap};
use evenfold_tests::on_every_store;
use evenfold_tests::smallbank;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::until;
use futures::TryStreamExt;

use super::{balances, deposit, pair, patient, started, transfer};

on_every_store!(
    it_stores_an_ordinary_commit_for_each_entity_that_it_changes,
    a_repeated_key_gives_the_first_outcome_even_after_a_restart,
    the_most_participants_fit_every_store,
);

const POOR: Refusal = Refusal::InsufficientFunds;

#[track_caller]
fn invalid<T: std::fmt::Debug, R: std::fmt::Debug>(answer: Result<T, SendError<R>>) -> String {
    match answer {
        Err(SendError::Invalid(invalid)) => invalid.to_string(),
        other => panic!("{other:?} is not invalid"),
    }
}

async fn it_stores_an_ordinary_commit_for_each_entity_that_it_changes(site: Site) {
    let app = patient().open(site.location()).await.unwrap();
    deposit(&app, "ada", 50).await;
    let before = app.end().await.unwrap();
    let accounts = (pair(&app, "ada", "bo"), app.entity::<Account>("only read"));
    let transaction = app.transact(accounts, |((ada, bo), read)| {
        smallbank::transfer(ada, bo, 20)?;
        smallbank::transfer(ada, bo, ada.state().balance / 2)?;
        assert!(ada.send(Withdraw(16)).is_err(), "a rejection that is dropped changes nothing");
        Ok((ada.id().clone(), ada.state().balance, ada.version(), read.version()))
    });
    let receipt = transaction.correlation("talk").causation("cause").metadata("by", "cy").await;
    let receipt = receipt.unwrap();
    assert_eq!(receipt.reply, ("ada".to_owned(), 15, 3, 0));
    assert_eq!(app.view::<Statement>().get("bo").await.unwrap().value.unwrap().paid_in, 35);

    let commits: Vec<Recorded> = app.commits().after(before).read().try_collect().await.unwrap();
    let outline = |commit: &Recorded| {
        let part = commit.transaction().unwrap();
        assert_eq!((part.id, commit.time()), (commits[0].id(), commits[0].time()));
        assert_eq!(commit.metadata().get("by"), Some("cy"));
        assert_eq!(commit.metadata().correlation.as_deref(), Some("talk"));
        assert_eq!(commit.metadata().causation.as_deref(), Some("cause"));
        (commit.entity().id().to_owned(), commit.version(), part.index, part.remaining())
    };
    let outlines: Vec<_> = commits.iter().map(outline).collect();
    assert_eq!(outlines, [("ada".into(), 3, 0, 1), ("bo".into(), 2, 1, 0)]);
    assert_eq!(receipt.position, commits[1].position());
    app.shutdown().await;

    let app = patient().open(site.location()).await.unwrap();
    assert_eq!(balances(&app, ["ada", "bo"]).await, [15, 35]);
    let first = app.commits().read().try_next().await.unwrap().unwrap();
    assert_eq!(first.transaction(), None);
    app.shutdown().await;
}

async fn a_repeated_key_gives_the_first_outcome_even_after_a_restart(site: Site) {
    let mut answers = Vec::new();
    for _ in 0..2 {
        let app = patient().open(site.location()).await.unwrap();
        let pay = |key: &str, amount| {
            let pay = app.transact(pair(&app, "ada", "bo"), move |(ada, bo)| {
                bo.send(Deposit(amount))?;
                ada.send(Withdraw(amount))
            });
            started(pay.once(key))
        };
        assert_eq!(pay("early", 5).await, Err(SendError::Rejected(RejectedBy::First(POOR))));
        deposit(&app, "ada", 100).await;
        let (first, twin) = tokio::join!(pay("k", 30), pay("k", 30));
        answers.extend([first, twin].map(Result::unwrap));
        assert_eq!(balances(&app, ["bo"]).await, [30]);
        app.shutdown().await;
    }
    let repeats: Vec<_> = answers.iter().map(|receipt| receipt.repeated).collect();
    assert_eq!(repeats, [false, true, true, true]);
    assert!(answers.iter().all(|it| (it.reply, it.position) == (70, answers[0].position)));
}

async fn the_most_participants_fit_every_store(site: Site) {
    let app = patient().open(site.location()).await.unwrap();
    let pay = |count: usize| {
        let accounts: Vec<Entity<Account>> =
            (0..count).map(|n| app.entity(n.to_string())).collect();
        app.transact(accounts, |all| {
            all.iter_mut().map(|it| it.send(Deposit(2))).sum::<Result<u64, _>>()
        })
    };
    let most = limits::PARTICIPANTS;
    let paid = pay(most).once("k").await.unwrap();
    assert_eq!(paid.reply, 2 * most as u64);
    assert_eq!(pay(most).once("k").await.unwrap().position, paid.position);
    assert!(invalid(pay(most + 1).await).contains("participants is too large: 1001"));
    assert!(invalid(pay(0).await).contains("no participant"));
    assert_eq!(app.view::<Statement>().scan().count().await.unwrap().value, most as u64);
    app.shutdown().await;
}

#[tokio::test]
async fn a_rejection_names_its_participant_in_any_shape_and_stores_nothing() {
    let app = patient().open(Store::memory()).await.unwrap();
    let list =
        |ids: &[&str]| ids.iter().map(|id| app.entity(*id)).collect::<Vec<Entity<Account>>>();
    let lists = vec![list(&["b", "c"]), list(&[]), list(&["d", "e"])];
    let refused = app.transact((app.entity::<Account>("a"), &lists), |(a, lists)| {
        a.send(Deposit(1))?;
        lists[2][0].send(Deposit(1))?;
        lists[2][1].send(Withdraw(1))
    });
    let inner = RejectedAt { index: 1, rejection: POOR };
    let rejection = RejectedBy::Second(RejectedAt { index: 2, rejection: inner });
    assert_eq!(refused.await, Err(SendError::Rejected(rejection)));

    let four = (&lists[0], &lists[1], &lists[2], app.entity::<Account>("a"));
    let own_rule = app.transact(four, |(.., a)| Err::<(), _>(a.reject(POOR))).await;
    assert_eq!(own_rule, Err(SendError::Rejected(RejectedBy::Fourth(POOR))));
    assert_eq!(app.end().await.unwrap(), evenfold::Position::START);
    assert_eq!(balances(&app, ["a", "d"]).await, [0, 0]);
}

#[tokio::test]
async fn it_runs_only_at_the_versions_that_it_expects() {
    let app = patient().open(Store::memory()).await.unwrap();
    deposit(&app, "ada", 5).await;
    let (ada, bo) = pair(&app, "ada", "bo");
    let pay = || app.transact((&ada, &bo), |(ada, bo)| smallbank::transfer(ada, bo, 1));
    pay().expect(&ada, 1).expect(&bo, 0).await.unwrap();
    let stale = invalid(pay().expect(&ada, 2).expect(&bo, 0).await);
    assert!(stale.contains(r#""bo" is at version 1"#), "{stale}");
    let stranger = invalid(pay().expect(&app.entity::<Account>("cy"), 0).await);
    assert!(stranger.contains("which is no participant"), "{stranger}");
    assert_eq!(balances(&app, ["ada", "bo"]).await, [4, 1]);
}

#[tokio::test]
async fn what_is_invalid_is_named_and_leaves_every_participant_as_it_was() {
    let app = patient().open(Store::memory()).await.unwrap();
    let other = patient().open(Store::memory()).await.unwrap();
    deposit(&app, "ada", 5).await;
    let end = app.end().await.unwrap();
    let ada = app.entity::<Account>("ada");

    assert!(
        invalid(transfer(&app, "ada", "ada", 1).await).contains(r#"names account "ada" twice"#)
    );
    assert!(invalid(transfer(&app, "ada", "", 1).await).contains("id is not valid"));
    let foreign = app.transact((&ada, other.entity::<Account>("bo")), |_| Ok(()));
    assert!(invalid(foreign.await).contains("belongs to another app"));
    let unknown = app.transact((&ada, app.entity::<Unique>("x")), |_| Ok(()));
    assert!(invalid(unknown.await).contains("no aggregate named"));

    let panics = app.transact(pair(&app, "ada", "bo"), |(ada, bo)| {
        smallbank::transfer(ada, bo, 1).map(|_| -> u8 { panic!("half way") })
    });
    assert!(invalid(panics.await).contains("a transaction panicked: half way"));
    for (size, what) in [(limits::EVENT, "an event"), (limits::COMMIT / 2, "a transaction")] {
        let heavy = app.transact(pair(&app, "ada", "bo"), move |(ada, bo)| {
            ada.send(Deposit(1))?;
            ada.send(Note("x".repeat(limits::COMMIT / 2)))?;
            bo.send(Note("x".repeat(size)))
        });
        // What is queued behind it must not be decided on the state that it left.
        let (heavy, next) = tokio::join!(started(heavy), transfer(&app, "ada", "bo", 6));
        assert!(invalid(heavy).contains(&format!("{what} is too large")));
        assert_eq!(next, Err(SendError::Rejected(RejectedBy::First(POOR))));
    }
    assert_eq!(app.end().await.unwrap(), end);
    assert_eq!(transfer(&app, "ada", "bo", 5).await.unwrap().reply, 5);
}

#[tokio::test]
async fn a_store_without_transactions_says_so_and_takes_commands() {
    let (store, faults) = Faults::around(Store::memory());
    faults.has_transactions.store(false, SeqCst);
    let app = patient().open(store).await.unwrap();
    deposit(&app, "ada", 5).await;
    assert!(
        invalid(transfer(&app, "ada", "bo", 1).await).contains("must implement `append_atomic`")
    );
    assert_eq!(balances(&app, ["ada", "bo"]).await, [5, 0]);
}

#[tokio::test]
async fn it_is_not_applied_or_in_doubt_as_a_command_would_be() {
    let (store, faults) = Faults::around(Store::memory());
    let app = patient().open(store).await.unwrap();
    deposit(&app, "ada", 10).await;
    faults.plan([Mishap::Refused]);
    let refused = transfer(&app, "ada", "bo", 1).await;
    assert!(matches!(refused, Err(SendError::NotApplied(Obstacle::Store(_)))), "{refused:?}");

    faults.holds_appends.send_replace(true);
    let groups = faults.groups.load(SeqCst);
    let pay = |to: &str| {
        let pay = app.transact(pair(&app, "ada", to), |(a, b)| smallbank::transfer(a, b, 2));
        pay.once(to).timeout(Duration::from_millis(200))
    };
    // On a slow machine its time may be up before it is decided.
    while pay("bo").await != Err(SendError::InDoubt(Obstacle::TimedOut)) {}
    until("it reaches the store", async || faults.groups.load(SeqCst) > groups).await;
    // An entity whose own actor is busy keeps a transaction from being decided.
    let busy = app.entity::<Account>("cy").send(Deposit(1)).enqueue().unwrap();
    assert_eq!(pay("cy").await, Err(SendError::NotApplied(Obstacle::TimedOut)));

    faults.holds_appends.send_replace(false);
    busy.await.unwrap();
    assert!(pay("bo").timeout(super::PATIENT).await.unwrap().repeated);
    assert_eq!(balances(&app, ["ada", "bo", "cy"]).await, [8, 2, 1]);
    app.shutdown().await;
    assert_eq!(transfer(&app, "ada", "bo", 1).await, Err(SendError::NotApplied(Obstacle::Stopped)));
}

#[test]
fn the_test_kit_runs_it_without_a_store() {
    let holding = |amount| Account::given([AccountEvent::Deposited { amount }]);
    let split = |amount| {
        transact((holding(amount), vec![holding(1), holding(2), holding(3)]), |(from, all)| {
            smallbank::transfer(from, &mut all[0], 5)?;
            smallbank::transfer(from, &mut all[2], 5)
        })
    };
    let (reply, (from, mut all)) = split(10).unwrap();
    assert_eq!((reply, all[2].state().balance), (8, 8));
    from.then(vec![AccountEvent::Withdrawn { amount: 5 }; 2]).tagged(["money"]);
    all.remove(1).then([]);
    assert_eq!(split(9).err(), Some(RejectedBy::First(POOR)));
}
