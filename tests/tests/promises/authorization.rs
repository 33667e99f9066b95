//! One hook sees each command with its metadata, and may refuse it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use evenfold::web::Problem;
use evenfold::{App, Clock, Denial, Envelope, Invalid, Obstacle, OpenError, SendError, Timestamp};
use evenfold::{Delivery, Fact, Handle, Handler, HandlerError, Start, async_trait};
use evenfold_tests::bank::{Account, AccountEvent, Deposit, Note, Statement, Withdraw, bank};
use evenfold_tests::relay::{DELAY, Runner, Step, first_commits, relay};
use evenfold_tests::wait::in_time;
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

/// Anybody may pay in. Only the owner may do anything else, and take out only what has been paid in.
async fn owners_only(app: App, envelope: Envelope) -> Result<(), Denial> {
    let account = envelope.entities()[0].id_of::<Account>().ok_or(Denial::new("no account"))?;
    let user = envelope.metadata().get("user");
    if envelope.command(|_: &Deposit| ()).is_some() {
        return Ok(());
    } else if user != Some(&account) {
        return Err(Denial::new(format_args!("only {account} may do that")));
    }
    let paid_in = app.view::<Statement>().get(account).await?.value.unwrap_or_default().paid_in;
    match envelope.command(|&Withdraw(amount)| amount > paid_in) {
        Some(true) => {
            Err(Denial::new("too much").with_status(StatusCode::PAYMENT_REQUIRED, "poor"))
        }
        _ => Ok(()),
    }
}

fn denied<R>(reason: &str) -> SendError<R> {
    Invalid::Denied(Denial::new(reason)).into()
}

#[tokio::test]
async fn a_denied_command_stores_nothing_and_learns_nothing() {
    let app = bank().aggregate::<Runner>().authorize(owners_only).open("memory:").await.unwrap();
    let other = app.entity::<Runner>("ada").send(Step::Started).metadata("user", "ada").await;
    assert_eq!(other.unwrap_err(), denied("no account"));
    let (ada, bo) = (app.entity::<Account>("ada"), app.entity::<Account>("bo"));
    ada.send(Deposit(10)).await.unwrap();
    let withdraw = |user, amount| ada.send(Withdraw(amount)).once("k").metadata("user", user);
    assert_eq!(withdraw("bo", 1).await.unwrap_err(), denied("only ada may do that"));
    // The denial has not used up the key, and a repeat is checked too.
    assert_eq!(withdraw("ada", 1).await.unwrap().reply, 9);
    assert_eq!(withdraw("bo", 1).await.unwrap_err(), denied("only ada may do that"));
    assert_eq!(
        withdraw("bo", 1).enqueue().unwrap().await.unwrap_err(),
        denied("only ada may do that")
    );

    let transfer = |user| {
        let both = (ada.clone(), bo.clone());
        let transfer =
            app.transact(both, |(from, to)| from.send(Withdraw(2)).and(to.send(Deposit(2))));
        transfer.metadata("user", user)
    };
    assert_eq!(transfer("bo").await.unwrap_err(), denied("only ada may do that"));
    transfer("ada").await.unwrap();
    assert_eq!(ada.read(|account| account.balance).await.unwrap().value, 7);

    let forbidden = Problem::from(withdraw("bo", 1).await.unwrap_err());
    assert_eq!(forbidden.status(), 403);
    assert_eq!(json!(forbidden), json!({"error": "denied", "message": "only ada may do that"}));
    let poor = Problem::from(withdraw("ada", 11).await.unwrap_err());
    assert_eq!((poor.status().as_u16(), &json!(poor)["error"]), (402, &json!("poor")));
}

#[tokio::test]
async fn a_hook_that_fails_panics_or_hangs_lets_nothing_through() {
    let hook = async |_, envelope: Envelope| match envelope.entities()[0].id() {
        "fails" => Err(Denial::failed("ldap://secret is down")),
        "panics" => panic!("no roles"),
        _ => pending().await,
    };
    let app = bank().authorize(hook).open("memory:").await.unwrap();
    for is_enqueued in [false, true] {
        let send = async |id: &str, timeout| {
            let sending = app.entity::<Account>(id).send(Deposit(1)).timeout(timeout);
            if is_enqueued { sending.enqueue().unwrap().await } else { sending.await }.unwrap_err()
        };
        let failed = send("fails", Duration::MAX).await;
        let obstacle = Obstacle::AuthorizationFailed("ldap://secret is down".into());
        assert_eq!(failed, SendError::NotApplied(obstacle));
        let problem = Problem::from(failed);
        assert!(problem.status() == 503 && !problem.to_string().contains("secret"), "{problem:?}");
        let panicked = send("panics", Duration::MAX).await;
        assert!(matches!(panicked, SendError::Invalid(Invalid::Panicked { .. })), "{panicked}");
        let hung = send("hangs", Duration::from_millis(10)).await;
        assert_eq!(hung, SendError::NotApplied(Obstacle::TimedOut));
    }
    assert_eq!(app.end().await.unwrap(), evenfold::Position::START);
}

type Asked = mpsc::UnboundedReceiver<oneshot::Sender<Result<(), Denial>>>;

/// An app whose hook waits for the test to answer for Ada's accounts, and allows all others.
async fn asking(pending_commands: u32) -> (App, Asked) {
    let (ask, asked) = mpsc::unbounded_channel();
    let hook = move |_, envelope: Envelope| {
        let (answer, answered) = oneshot::channel();
        match envelope.entities().iter().any(|entity| entity.id().starts_with("ada")) {
            true => ask.send(answer).unwrap(),
            false => answer.send(Ok(())).unwrap(),
        }
        async { answered.await.map_err(Denial::failed)? }
    };
    let builder = bank().pending_commands(pending_commands).timeout(Duration::from_secs(120));
    (builder.authorize(hook).open("memory:").await.unwrap(), asked)
}

#[tokio::test]
async fn enqueued_commands_keep_their_order_whenever_the_hook_answers() {
    let (app, mut asked) = asking(100).await;
    let (ada, bo) = (app.entity::<Account>("ada"), app.entity::<Account>("bo"));
    let mut answers = Vec::new();
    for text in ["first", "denied", "third"] {
        drop(ada.send(Note(text.into())).enqueue().unwrap());
        answers.push(asked.recv().await.unwrap());
    }
    let awaited = tokio::spawn(ada.send(Note("after".into())).into_future());
    answers.push(asked.recv().await.unwrap());
    let joint = app.transact((bo.clone(), ada), |(_, ada)| ada.send(Note("after".into())));
    let joint = tokio::spawn(joint.into_future());
    answers.push(asked.recv().await.unwrap());

    for (number, answer) in answers.into_iter().enumerate().rev() {
        answer.send(if number == 1 { Err(Denial::new("no")) } else { Ok(()) }).unwrap();
        // Others go on meanwhile, and whatever could overtake has the time to.
        bo.send(Deposit(1)).await.unwrap();
    }
    awaited.await.unwrap().unwrap();
    joint.await.unwrap().unwrap();
    let commits: Vec<_> = app.commits().read().try_collect().await.unwrap();
    let facts = commits.iter().flat_map(|commit| commit.facts::<Account>().unwrap());
    let notes = facts.filter_map(|fact| match fact.event {
        AccountEvent::Noted { text } => Some(text),
        _ => None,
    });
    assert_eq!(Vec::from_iter(notes), ["first", "third", "after", "after"]);
}

#[tokio::test]
async fn closing_waits_for_an_enqueued_command_and_reading_does_not() {
    let (app, mut asked) = asking(100).await;
    let ada = app.entity::<Account>("ada");
    let (deposit, mut close) = (ada.send(Deposit(1)).enqueue().unwrap(), Box::pin(ada.close()));
    assert!((&mut close).now_or_never().is_none());
    assert_eq!(in_time("it is read", ada.read(|_| ())).await.unwrap().version, 0);
    asked.recv().await.unwrap().send(Ok(())).unwrap();
    assert!(deposit.await.unwrap().position < close.await.unwrap());
}

/// Sends a command and a transaction twice each, and then once more under another label.
struct Repeater(mpsc::UnboundedSender<Result<bool, String>>);

#[async_trait]
impl Handle<Runner> for Repeater {
    async fn handle(&self, _: &Fact<'_, Runner>, by: &Delivery) -> Result<(), HandlerError> {
        let (ada, bo) = (by.entity::<Account>("ada"), by.entity::<Account>("bo"));
        for label in ["first", "first", "other"] {
            let sent = ada.send(label, Deposit(1)).await.map(|receipt| receipt.repeated);
            self.0.send(sent.map_err(|error| error.to_string()))?;
            let sent = by.transact(label, &bo, |bo| bo.send(Deposit(1))).await;
            self.0.send(sent.map(|receipt| receipt.repeated).map_err(|error| error.to_string()))?;
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_handlers_stored_command_is_never_reported_as_denied() {
    let only_while_new = async |app: App, envelope: Envelope| {
        let account = app.entity::<Account>(envelope.entities()[0].id());
        match (envelope.handler(), account.read(|_| ()).await?.version) {
            (Some("renamed"), 1..) => Err(Denial::new("no")),
            _ => Ok(()),
        }
    };
    let (tell, mut told) = mpsc::unbounded_channel();
    let handler = Handler::new("renamed", Start::Beginning, Repeater(tell)).was("repeater");
    let builder = bank().aggregate::<Runner>().handler(handler.of::<Runner>());
    let app = builder.authorize(only_while_new).open("memory:").await.unwrap();
    app.entity::<Runner>("first").send(Step::Finished).await.unwrap();
    for expected in [Ok(false), Ok(true), Err("the command was denied: no".to_owned())] {
        for _ in ["command", "transaction"] {
            assert_eq!(in_time("it is answered", told.recv()).await.unwrap(), expected);
        }
    }
}

#[tokio::test]
async fn only_enqueued_commands_take_room_while_they_wait_for_the_hook() {
    let (app, mut asked) = asking(2).await;
    let (ada, bo) = (app.entity::<Account>("ada"), app.entity::<Account>("bo"));
    let mut abandoned: Vec<_> = (0..10).map(|_| ada.send(Deposit(1)).into_future()).collect();
    assert!(abandoned.iter_mut().all(|sending| sending.now_or_never().is_none()));
    in_time("another command is stored", bo.send(Deposit(1))).await.unwrap();

    let is_refused = |id| {
        let enqueued = app.entity::<Account>(id).send(Deposit(1)).enqueue();
        matches!(enqueued, Err(SendError::NotApplied(Obstacle::Overloaded(_))))
    };
    app.settled().await.unwrap();
    // One entity can have half of the room.
    assert_eq!(["ada", "ada", "ada-2", "bo"].map(is_refused), [false, true, false, true]);
    for _ in 0..12 {
        drop(asked.recv().await);
    }
    in_time("there is room again", bo.send(Deposit(1))).await.unwrap();
}

#[tokio::test]
async fn a_handlers_commands_are_seen_and_wait_out_a_failing_hook() {
    let (clock, seen) = (Clock::manual(Timestamp::EPOCH), Arc::new(Mutex::new(Vec::new())));
    let store = evenfold::store::Store::memory();
    let app = App::builder().aggregate::<Runner>().open(store.clone()).await.unwrap();
    app.entity::<Runner>("first").send(Step::Started).metadata("user", "ada").await.unwrap();
    app.shutdown().await;

    // The handler has work before the app has finished opening.
    let log = seen.clone();
    let hook = move |_, envelope: Envelope| {
        let ids: Vec<_> = envelope.entities().iter().map(|entity| entity.id()).collect();
        let (step, user) = (
            envelope.command(|_: &Step| envelope.command(Step::clone)),
            envelope.metadata().get("user"),
        );
        log.lock().push(json!([envelope.handler(), user, ids, step, envelope.is_transaction()]));
        let is_down = log.lock().len() == 1;
        async move { if is_down { Err(Denial::failed("down")) } else { Ok(()) } }
    };
    let app = relay(&clock).propagate("user").authorize(hook).open(store).await.unwrap();
    first_commits(&app, 2).await;
    clock.advance(DELAY);
    first_commits(&app, 4).await;
    let command = json!(["relay", "ada", ["second"], "Received", false]);
    let transaction = json!(["relay", "ada", ["third", "second"], null, true]);
    assert_eq!(*seen.lock(), [command.clone(), command, transaction]);
}

#[tokio::test]
async fn a_hook_does_not_stop_an_erasure_or_keep_its_app_alive() {
    let nobody = async |_, _| Err(Denial::new("no"));
    let app = bank().master_key([7; 32].into()).authorize(nobody).open("memory:").await.unwrap();
    app.personal().alias("ada", "ada@example.com").await.unwrap();
    app.personal().erase("ada").await.unwrap();

    let ada = app.entity::<Account>("ada");
    drop(app);
    assert_eq!(ada.send(Deposit(1)).await.unwrap_err(), SendError::NotApplied(Obstacle::Stopped));
}

#[tokio::test]
async fn a_second_hook_is_refused_so_that_none_is_lost() {
    let opened = bank().authorize(owners_only).authorize(owners_only).open("memory:").await;
    assert!(matches!(opened, Err(OpenError::Invalid(Invalid::Malformed { .. }))));
}
