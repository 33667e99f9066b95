//! Closing is an entity's last commit.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use evenfold::personal::{Erasures, MasterKey};
use evenfold::store::Store;
use evenfold::testing::{Given, transact};
use evenfold::web::Problem;
use evenfold::{Clock, Delivery, Handle, Handler, HandlerError, Start, async_trait};
use evenfold_tests::faults::Faults;
use evenfold_tests::wait::until;
use evenfold_tests::{on_every_store, on_shared_stores};
use parking_lot::Mutex;

use super::readers::{Kitchen, Ledger, lines};
use super::*;

on_every_store!(
    a_closed_entity_refuses_commands_repeats_keys_and_is_read_also_after_a_restart,
    a_transaction_closes_and_cannot_write_to_what_is_closed,
    no_reader_takes_the_marker_for_an_event,
);
on_shared_stores!(a_node_that_has_the_open_entity_in_memory_finds_it_closed);

async fn a_closed_entity_refuses_commands_repeats_keys_and_is_read_also_after_a_restart(
    site: Site,
) {
    let site = site.with_one_pool().await;
    let app = bar().open(site.location()).await.unwrap();
    let (ada, bo) = (app.entity::<Tab>("ada"), app.entity::<Tab>("bo"));
    ada.send(Order(5)).once("first").await.unwrap();
    // Its third event would have it snapshotted, and so would the shutdown.
    let settled = ada.send(Settle).once("last").await.unwrap();
    assert_eq!((settled.version, settled.events), (3, vec![TabEvent::Paid { amount: 5 }]));
    bo.send(Order(7)).await.unwrap();
    assert!(!bo.is_closed().await.unwrap());
    let closed = bo.close().await.unwrap();

    let check = async |app: App| {
        let (ada, bo) = (app.entity::<Tab>("ada"), app.entity::<Tab>("bo"));
        assert_closed(ada.send(Order(1)).await, "ada");
        assert_closed(ada.send(Order(1)).once("new").await, "ada");
        assert_closed(bo.send(Order(1)).expect(1).await, "bo");
        assert_eq!(ada.send(Order(5)).once("first").await.unwrap().reply, 5);
        assert_eq!(ada.send(Settle).once("last").await.unwrap().events.len(), 1);
        assert_eq!(ada.at(1).await.unwrap().value, Tab { owed: 5 });
        assert_eq!(ada.at(u64::MAX).await.unwrap().version, 3);
        assert_eq!(bo.read(|tab| tab.owed).await.unwrap().value, 7);
        assert!(bo.is_closed().await.unwrap());
        assert_eq!(bo.close().await.unwrap(), closed);
        assert_eq!(app.end().await.unwrap(), closed);
        app.shutdown().await;
    };
    check(app).await;
    check(bar().open(site.location()).await.unwrap()).await;
}

async fn a_transaction_closes_and_cannot_write_to_what_is_closed(site: Site) {
    let app = bar().open(site.location()).await.unwrap();
    let [ada, bo, cy] = ["ada", "bo", "cy"].map(|id| app.entity::<Tab>(id));
    ada.send(Order(5)).await.unwrap();
    let too_late = app.transact(&ada, |ada| ada.send(Settle).and_then(|()| ada.send(Order(1))));
    assert_closed(too_late.await, "ada");
    let take_over = app.transact((&ada, &bo, &cy), |(ada, bo, cy)| {
        bo.send(Order(ada.state().owed))?;
        cy.close();
        ada.send(Settle).map(|()| (ada.is_closed(), ada.version()))
    });
    assert_eq!(take_over.await.unwrap().reply, (true, 3));

    assert_closed(cy.send(Order(1)).await, "cy");
    let both = app.transact((&bo, &ada), |(bo, ada)| bo.send(Order(1)).and(ada.send(Order(1))));
    assert_closed(both.await, "ada");
    // The first participant would have to keep the key.
    assert_closed(app.transact((&ada, &bo), |(_, bo)| bo.send(Order(1))).once("k").await, "ada");
    let read = app.transact((&bo, &ada), |(bo, ada)| bo.send(Order(ada.is_closed().into())));
    assert_eq!(read.await.unwrap().reply, 6);
}

async fn no_reader_takes_the_marker_for_an_event(site: Site) {
    let (kitchen, ledger) = (Kitchen::default(), Ledger::default());
    let views = bar().projection::<Tab>().projection::<Peak>().projection::<Takings>();
    let program = views.handler(kitchen.handler()).read_model("ledger", ledger.clone());
    let (app, store) = open(program, &site).await;
    visit(&app, "ada", 5).await;
    app.entity::<Tab>("bo").send(Order(7)).await.unwrap();
    app.entity::<Tab>("bo").close().await.unwrap();
    app.entity::<Tab>("cy").close().await.unwrap();

    let tabs = app.view::<Tab>().get_many(["ada", "bo", "cy"]).await.unwrap().value;
    assert_eq!(tabs, [Some(Tab { owed: 0 }), Some(Tab { owed: 7 }), None]);
    app.view::<Peak>().rebuild().await.unwrap();
    app.view::<Peak>().caught_up().await.unwrap();
    assert_eq!(app.view::<Peak>().get("ada").await.unwrap().value, Some(Peak { owed: 5 }));
    assert_eq!(app.view::<Takings>().get(()).await.unwrap().value.unwrap().ordered, 12);
    for name in ["kitchen", "ledger"] {
        app.handler(name).caught_up().await.unwrap();
    }
    assert_eq!(kitchen.prices.lock().iter().sum::<u64>(), 12);
    let orders = ["ada: 1", "ada: 0, closed", "bo: 1", "bo: 0, closed", "cy: 0, closed"];
    assert_eq!(ledger.tables.lock().1, orders);
    assert_eq!(lines(app.commits().entity::<Tab>("ada")).await, ["ada: 1", "ada: 1, closed"]);
    let report = bar().ignoring("kitchen").check(store).await.unwrap();
    assert!(report.is_ok(), "{report}");
}

async fn a_node_that_has_the_open_entity_in_memory_finds_it_closed(site: Site) {
    let site = site.with_one_pool().await;
    let one = bar().open(site.location()).await.unwrap();
    let other = bar().open(site.location()).await.unwrap();
    for id in ["ada", "bo"] {
        other.entity::<Tab>(id).send(Order(5)).await.unwrap();
        one.entity::<Tab>(id).close().await.unwrap();
    }
    assert_closed(other.entity::<Tab>("ada").send(Order(1)).await, "ada");
    assert_closed(other.transact(other.entity::<Tab>("bo"), |bo| bo.send(Order(1))).await, "bo");
}

#[tokio::test]
async fn closing_cancels_timers_and_refuses_commands_before_any_of_them_is_durable() {
    let (store, faults) = Faults::around(Store::memory());
    let clock = Clock::manual(Timestamp::EPOCH);
    let app = bar().clock(clock.clone()).open(store).await.unwrap();
    let due = Timestamp::EPOCH + DAY;
    for (id, is_lent) in [("ada", false), ("bo", true)] {
        let tab = app.entity::<Tab>(id);
        tab.send(SettleAt("stored", due)).await.unwrap();
        faults.holds_appends.send_replace(true);
        let groups = faults.groups.load(SeqCst);
        let first = match is_lent {
            true => app.transact(&tab, |tab| tab.send(Order(1))).into_future(),
            false => app.transact(app.entity::<Tab>("cy"), |cy| cy.send(Order(1))).into_future(),
        };
        let first = tokio::spawn(first);
        until("an append is held", async || faults.groups.load(SeqCst) > groups).await;
        let set =
            ["in flight", "staged"].map(|key| tab.send(SettleAt(key, due)).enqueue().unwrap());
        let settled = tab.send(Settle).enqueue().unwrap();
        let late = tab.send(SettleAt("late", due)).enqueue().unwrap();
        // This runtime has one thread, so they are decided while the writer is still held.
        for _ in 0..100 {
            tokio::task::yield_now().await;
        }
        faults.holds_appends.send_replace(false);
        first.await.unwrap().unwrap();
        futures::future::try_join_all(set).await.unwrap();
        settled.await.unwrap();
        assert_closed(late.await, id);
        assert_eq!(app.timers(10).await.unwrap(), []);
    }

    let di = app.entity::<Tab>("di");
    di.send(SettleAt("first", due)).await.unwrap();
    di.send(SettleAt("second", due + DAY)).await.unwrap();
    clock.advance(DAY);
    until("the timer has closed it", async || di.is_closed().await.unwrap()).await;
    assert_eq!(app.timers(10).await.unwrap(), []);
}

#[tokio::test]
async fn a_handler_and_a_web_client_can_tell_that_an_entity_is_closed() {
    struct Tip(Arc<Mutex<Vec<Invalid>>>);

    #[async_trait]
    impl Handle<Tab> for Tip {
        async fn handle(&self, fact: &Fact<'_, Tab>, to: &Delivery) -> Result<(), HandlerError> {
            let sent = to.entity::<Tab>(fact.id.clone()).send("tip", Order(1)).await;
            self.0.lock().push(invalid(sent));
            Ok(())
        }
    }

    let errors = Arc::<Mutex<Vec<_>>>::default();
    let tip = Handler::new("tip", Start::Beginning, Tip(errors.clone())).of::<Tab>().named("Paid");
    let app = bar().handler(tip).open("memory:").await.unwrap();
    visit(&app, "ada", 5).await;
    app.handler("tip").caught_up().await.unwrap();
    let error = errors.lock().pop().unwrap();
    assert_eq!(error.to_string(), r#"tab "ada" is closed, and takes no more commands"#);
    assert_eq!(axum::response::IntoResponse::into_response(Problem::from(error)).status(), 410);
}

#[tokio::test]
async fn the_record_of_erasures_is_never_closed() {
    let app = bar().master_key(MasterKey::from([7; 32])).open("memory:").await.unwrap();
    let erasures = app.entity::<Erasures>("all");
    assert!(erasures.close().await.unwrap_err().to_string().contains("never closed"));
    let closing = app.transact(&erasures, |erasures| {
        erasures.close();
        Ok(())
    });
    assert!(invalid(closing.await).to_string().contains("never closed"));
    app.personal().erase("ada").await.unwrap();
}

#[test]
fn the_kit_tells_whether_a_command_closes() {
    let due = Timestamp::EPOCH + DAY;
    let open = || Tab::given([TabEvent::Ordered { price: 5 }]).when(SettleAt("late", due));
    let closed = || open().stays_open().next().when(Settle);
    closed().then([TabEvent::Paid { amount: 5 }]).closes().timers([]);
    transact(open().next(), |tab| tab.send(Settle)).unwrap().1.closes();

    let fails =
        |test: &dyn Fn()| std::panic::catch_unwind(std::panic::AssertUnwindSafe(test)).is_err();
    assert!(fails(&|| drop(open().closes())));
    assert!(fails(&|| drop(closed().stays_open())));
    assert!(fails(&|| drop(closed().next().when(Order(1)))));
}
