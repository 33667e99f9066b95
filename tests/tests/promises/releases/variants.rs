//! An old node beside one that stores events which only it can read.

use evenfold::{Aggregate, Clock, Context, Decide, Decision, Event, Invalid, Timestamp, emit};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::*;

on_every_store!(what_is_not_selected_is_not_decoded);
on_shared_stores!(
    shards_go_to_a_node_that_can_read_and_halt_only_without_one,
    an_old_node_reads_a_view_while_a_new_one_keeps_writing,
    a_command_that_another_node_can_decide_is_not_parked,
    a_timer_fires_on_the_node_that_can_read_its_entity,
    a_handler_that_selects_more_loses_nothing_to_an_old_node,
);

async fn what_is_not_selected_is_not_decoded(site: Site) {
    let app = open(new(), &site).await;
    reward(&app, "ada", 1).await;
    let noted = grown::AccountEvent::Noted { lines: vec![] };
    app.entity::<grown::Account>("ada").send(noted).await.unwrap();
    app.shutdown().await;

    let (mailer, report) = (Mailer::default(), Report::default());
    let program = old()
        .projection::<bank::Statement>()
        .handler(mailer.of::<bank::Account>().named("Deposited"))
        .read_model("report", reporter::<bank::Account>(&report, |all| all.tagged("money")));
    let app = open(program, &site).await;
    let paid = deposit(&app, "bo", 5).await;
    assert_eq!(app.view::<bank::Statement>().get("bo").await.unwrap().value.unwrap().paid_in, 5);
    assert_eq!(mailer.when_caught_up(&app).await, [paid]);
    app.handler("report").reached(paid).await.unwrap();
    assert_eq!(report.lock().1, [paid]);
    let commits = app.commits().tagged("money").read().map_ok(|commit| commit.position());
    assert_eq!(commits.try_collect::<Vec<_>>().await.unwrap(), [paid]);

    // An entity needs all of its events, so it stores nothing on top of one that it cannot read.
    let refused = app.entity::<bank::Account>("ada").send(Deposit(1)).await;
    assert!(matches!(refused, Err(evenfold::SendError::Invalid(Invalid::Unreadable(_)))));
    assert_eq!(app.end().await.unwrap(), paid);
    app.shutdown().await;
}

async fn shards_go_to_a_node_that_can_read_and_halt_only_without_one(site: Site) {
    let (mailer, report) = (Mailer::default(), Report::default());
    let first = old()
        .handler(mailer.of::<bank::Account>().shards(2))
        .read_model("report", reporter::<bank::Account>(&report, |all| all));
    let second = || {
        new()
            .handler(mailer.of::<grown::Account>().shards(2))
            .read_model("report", reporter::<grown::Account>(&report, |all| all))
    };
    let all_have = async |app: &App, stored: &[Position]| {
        assert_eq!(mailer.when_caught_up(app).await, stored);
        in_time("the read model catches up", app.handler("report").caught_up()).await.unwrap();
        assert_eq!(report.lock().1, stored);
        assert_eq!(app.handler("mailer").dead_letters().await.unwrap(), []);
    };
    let old = open(first, &site).await;
    until_it_runs_everything(&old).await;
    let new = open(second(), &site).await;
    let mut stored = vec![reward(&new, "ada", 1).await, deposit(&old, "bo", 1).await];
    all_have(&old, &stored).await;
    all_have(&new, &stored).await;

    // A rollback: the old node goes on from where the new one has got to.
    new.shutdown().await;
    stored.push(deposit(&old, "bo", 1).await);
    all_have(&old, &stored).await;

    let bare = open(super::new(), &site).await;
    stored.push(reward(&bare, "ada", 1).await);
    bare.shutdown().await;
    for name in ["mailer", "report"] {
        let halted = in_time("it halts", old.handler(name).caught_up()).await;
        let Err(Error::Halted(failure)) = halted else { panic!("{halted:?}") };
        assert!(failure.reason.contains("a Rewarded of revision 1, is unreadable"), "{failure}");
    }

    // Nobody resumes it, and the new node never sees it halted.
    let new = open(second(), &site).await;
    all_have(&new, &stored).await;
    old.shutdown().await;
    new.shutdown().await;
}

async fn an_old_node_reads_a_view_while_a_new_one_keeps_writing(site: Site) {
    let old = open(old().projection::<bank::Totals>(), &site).await;
    until_it_runs_everything(&old).await;
    let new = open(new().projection::<grown::Totals>(), &site).await;
    let first = reward(&new, "ada", 1).await;
    let view = old.view::<bank::Totals>();
    if shares_rows(&site) {
        let write = async {
            loop {
                reward(&new, "ada", 1).await;
            }
        };
        let read = async {
            for count in 1..=5 {
                deposit(&old, "bo", 1_000_000).await;
                assert_eq!(view.get(()).await.unwrap().value.unwrap().held / 1_000_000, count);
                assert_eq!(view.scan().await.unwrap().value.items[0].row.held / 1_000_000, count);
            }
        };
        tokio::select! {
            () = write => {}
            () = read => {}
        }
    } else {
        // Its rows are its own, so no other node can fold them.
        let halted = view.get(()).after(first).await;
        assert!(matches!(&halted, Err(Error::Halted(at)) if at.position == first), "{halted:?}");
    }
    assert!(new.view::<grown::Totals>().get(()).await.unwrap().value.unwrap().held > 0);
    assert!(!states(&new).await.iter().any(|state| matches!(state, ShardState::Halted(_))));
    old.shutdown().await;
    new.shutdown().await;
}

/// Pays the bank 1 for each of bo's deposits.
struct Fees;

#[async_trait]
impl Handle<bank::Account> for Fees {
    async fn handle(
        &self,
        fact: &Fact<'_, bank::Account>,
        delivery: &Delivery,
    ) -> Result<(), HandlerError> {
        if fact.id == "bo" {
            delivery.entity::<bank::Account>("bank").send("fee", Deposit(1)).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Handle<grown::Account> for Fees {
    async fn handle(
        &self,
        fact: &Fact<'_, grown::Account>,
        delivery: &Delivery,
    ) -> Result<(), HandlerError> {
        if fact.id == "bo" {
            let fee = grown::AccountEvent::Deposited { amount: 1 };
            delivery.entity::<grown::Account>("bank").send("fee", fee).await?;
        }
        Ok(())
    }
}

async fn a_command_that_another_node_can_decide_is_not_parked(site: Site) {
    let fees = || {
        let fees = Handler::new("fees", Start::Beginning, Fees).tagged("money");
        fees.attempts(1).on_failure(OnFailure::Park)
    };
    let old = open(old().handler(fees().of::<bank::Account>()), &site).await;
    until_it_runs_everything(&old).await;
    let new = open(new().handler(fees().of::<grown::Account>()), &site).await;
    reward(&new, "bank", 10).await;
    old.handler("fees").reached(deposit(&old, "bo", 5).await).await.unwrap();
    assert_eq!(old.handler("fees").dead_letters().await.unwrap(), []);
    let bank = new.entity::<grown::Account>("bank");
    assert_eq!(bank.read(|it| it.balance).await.unwrap().value, 11);

    // With nobody to give it to, it is parked as any failure is.
    new.shutdown().await;
    old.handler("fees").reached(deposit(&old, "bo", 5).await).await.unwrap();
    let letters = old.handler("fees").dead_letters().await.unwrap();
    assert!(letters[0].failure.reason.contains("a Rewarded"), "{letters:?}");
    old.shutdown().await;
}

macro_rules! alarm {
    ($module:ident: $($variant:ident),*) => {
        mod $module {
            use super::*;

            #[derive(Clone, Serialize, Deserialize, Event)]
            pub enum AlarmEvent { Rang, $($variant),* }

            #[derive(Serialize, Deserialize)]
            pub struct Ring;

            #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
            #[aggregate(name = "alarm", event = AlarmEvent, timer = Ring)]
            pub struct Alarm(pub u32);

            impl Evolve for Alarm {
                fn evolve(&mut self, event: &AlarmEvent) {
                    self.0 += u32::from(matches!(event, AlarmEvent::Rang));
                }
            }

            impl Decide<AlarmEvent> for Alarm {
                type Reply = ();

                fn decide(&self, event: &AlarmEvent, context: &Context<Self>) -> Decision<Self> {
                    Ok(emit(event.clone()).schedule("ring", context.now, Ring))
                }
            }

            impl Decide<Ring> for Alarm {
                type Reply = ();

                fn decide(&self, _: &Ring, _: &Context<Self>) -> Decision<Self> {
                    Ok(emit(AlarmEvent::Rang))
                }
            }
        }
    };
}

alarm!(plain: Set);
alarm!(snoozing: Set, Snoozed);

async fn a_timer_fires_on_the_node_that_can_read_its_entity(site: Site) {
    let program = || App::builder().clock(Clock::manual(Timestamp::EPOCH));
    let old = open(program().aggregate::<plain::Alarm>(), &site).await;
    let new = open(program().aggregate::<snoozing::Alarm>(), &site).await;
    // These fall into every one of the timers' shards.
    for id in 0..16 {
        let alarm = new.entity::<snoozing::Alarm>(id.to_string());
        alarm.send(snoozing::AlarmEvent::Snoozed).await.unwrap();
        until("it rings", async || alarm.read(|it| it.0).await.unwrap().value == 1).await;
    }
    until("none is broken", async || old.status().await.broken_timers.is_empty()).await;
    old.shutdown().await;
    new.shutdown().await;
}

async fn a_handler_that_selects_more_loses_nothing_to_an_old_node(site: Site) {
    let mailer = Mailer::default();
    let first = || old().handler(mailer.of::<bank::Account>().named("Deposited").shards(2));
    let old = open(first(), &site).await;
    until_it_runs_everything(&old).await;
    let wider = mailer.of::<grown::Account>().named("Deposited").named("Rewarded").shards(2);
    let new = open(new().handler(wider), &site).await;
    let mut stored = vec![reward(&new, "ada", 1).await, deposit(&old, "bo", 1).await];
    assert_eq!(mailer.when_caught_up(&old).await, stored);

    // A rollback starts old nodes while new ones are still writing.
    old.shutdown().await;
    let old = open(first(), &site).await;
    for id in ["a", "b", "c", "d", "e", "f"] {
        stored.push(reward(&new, id, 1).await);
    }
    assert_eq!(mailer.when_caught_up(&new).await, stored);
    assert_eq!(states(&old).await, [ShardState::Elsewhere, ShardState::Elsewhere]);
    new.shutdown().await;
    stored.push(deposit(&old, "bo", 1).await);
    assert_eq!(mailer.when_caught_up(&old).await, stored);
    old.shutdown().await;
}
