//! A send or a read that is no longer polled holds nothing that other requests need.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};

use evenfold::Obstacle::{Overloaded, Stopped};
use evenfold::SendError::NotApplied;
use evenfold::{App, Builder};
use evenfold_tests::bank::{Account, Deposit};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::wait::{in_time, until};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};

use super::{BRIEFLY, accounts, balance, hold, release, with_faults};

on_every_store!(
    requests_abandoned_while_they_wait_for_a_permit_hold_nothing,
    requests_abandoned_while_their_entity_is_full_hold_nothing,
    requests_abandoned_while_they_wait_for_an_actor_hold_nothing,
);

const AT_ONCE: usize = 100;

async fn requests_abandoned_while_they_wait_for_a_permit_hold_nothing(site: Site) {
    abandon_all(accounts().pending_commands(4), site, AT_ONCE).await;
}

async fn requests_abandoned_while_their_entity_is_full_hold_nothing(site: Site) {
    abandon_all(accounts().pending_commands(40), site, 1).await;
}

async fn requests_abandoned_while_they_wait_for_an_actor_hold_nothing(site: Site) {
    abandon_all(accounts().live_entities(4), site, AT_ONCE).await;
}

/// Each kind of request in turn, to one of so many entities.
fn request(app: &App, round: usize, number: usize, entities: usize) -> BoxFuture<'static, ()> {
    let account = app.entity::<Account>(format!("{round}/{}", number % entities));
    // Otherwise tokio would make a poll do nothing once the test's task had done much.
    Box::pin(tokio::task::unconstrained(async move {
        match number % 5 {
            0 => drop(account.send(Deposit(1)).await.unwrap()),
            1 => drop(account.send(Deposit(1)).once(number.to_string()).await.unwrap()),
            2 => drop(account.send(Deposit(1)).once("repeated").await.unwrap()),
            3 => _ = balance(&account).await,
            _ => drop(account.at(1).await.unwrap()),
        }
    }))
}

/// A request that the test polls by hand, and only when it asks to be.
struct Polled {
    request: BoxFuture<'static, ()>,
    is_woken: Arc<Flag>,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl Polled {
    fn new(request: BoxFuture<'static, ()>) -> Self {
        Self { request, is_woken: Arc::new(Flag(true.into())) }
    }

    fn is_still_pending(&mut self) -> bool {
        let waker = Waker::from(self.is_woken.clone());
        !self.is_woken.0.swap(false, SeqCst)
            || self.request.poll_unpin(&mut Context::from_waker(&waker)).is_pending()
    }
}

/// Abandons requests after one poll, then others after two, and so on until they all end.
async fn abandon_all(builder: Builder, site: Site, entities: usize) {
    let (app, faults) = with_faults(builder, &site).await;
    let mut abandoned = Vec::new();
    for polls in 1.. {
        // While nothing is stored, most of them find no room.
        faults.holds_appends.send_replace(true);
        let requests = (0..AT_ONCE).map(|number| request(&app, polls, number, entities));
        let mut pending: Vec<_> = requests.map(Polled::new).collect();
        for _ in 0..polls {
            until("some request can go on", async || {
                pending.is_empty() || pending.iter().any(|it| it.is_woken.0.load(SeqCst))
            })
            .await;
            pending.retain_mut(Polled::is_still_pending);
            release(&faults);
            until("no permit is held", async || app.status().await.pending_commands == 0).await;
        }

        let cold = app.entity::<Account>(format!("cold/{polls}"));
        assert_eq!(in_time("a load", cold.send(Deposit(7))).await.unwrap().reply, 7);
        let theirs = app.entity::<Account>(format!("{polls}/0"));
        let receipt = in_time("a command", theirs.send(Deposit(1))).await.unwrap();
        assert!(in_time("a read", balance(&theirs)).await >= receipt.reply);
        assert_eq!(in_time("a replay", cold.at(1)).await.unwrap().value.balance, 7);
        if pending.is_empty() {
            break;
        }
        abandoned.append(&mut pending);
    }
    assert!(abandoned.len() >= AT_ONCE / 2, "only {} were abandoned", abandoned.len());
    in_time("the app has shut down", app.shutdown()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sends_that_wait_for_a_permit_are_admitted_in_order_unless_they_are_dropped() {
    let site = Site::new(Engine::Memory);
    let (app, faults) = with_faults(accounts().pending_commands(1), &site).await;
    let held = hold(&app.entity("held"), &faults).await;
    let deposit = |id: usize| app.entity::<Account>(id.to_string()).send(Deposit(1));
    let mut sends: Vec<_> = (0..AT_ONCE).map(|id| deposit(id).into_future()).collect();
    for send in &mut sends {
        assert!(futures::poll!(send).is_pending());
    }
    let refusal = deposit(AT_ONCE).timeout(BRIEFLY).await.unwrap_err();
    assert_eq!(refusal, NotApplied(Overloaded("pending commands")));
    drop(sends.remove(3));
    release(&faults);
    held.await.unwrap();

    let receipts = try_join_all(sends.into_iter().rev()).await.unwrap();
    assert!(receipts.iter().rev().is_sorted_by_key(|receipt| receipt.position));
    for never_sent in [3, AT_ONCE] {
        assert_eq!(balance(&app.entity(never_sent.to_string())).await, 0);
    }
}

#[tokio::test]
async fn a_shutdown_refuses_a_send_that_waits_for_a_permit_at_once() {
    let site = Site::new(Engine::Memory);
    let (app, faults) = with_faults(accounts().pending_commands(1), &site).await;
    let held = hold(&app.entity("held"), &faults).await;
    let forever = std::time::Duration::MAX;
    let mut waiting = app.entity::<Account>("a").send(Deposit(1)).timeout(forever).into_future();
    assert!(futures::poll!(&mut waiting).is_pending());
    let refused = async {
        assert_eq!(in_time("it is refused", waiting).await.unwrap_err(), NotApplied(Stopped));
        release(&faults);
    };
    tokio::join!(app.shutdown(), refused);
    held.await.unwrap();
}
