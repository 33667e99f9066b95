//! A handler's transaction takes effect once, and a transaction's timers fire.

use std::time::Duration;

use evenfold::store::Store;
use evenfold::{Delivery, Fact, Handle, Handler, HandlerError, Recorded, Start, async_trait};
use evenfold_tests::bank::{Account, Deposit};
use evenfold_tests::disk::tills::{Pay, Till, TillEvent};
use evenfold_tests::on_every_store;
use evenfold_tests::smallbank;
use evenfold_tests::stores::Site;
use evenfold_tests::transfers::{Transfer, TransferEvent};
use evenfold_tests::wait::in_time;
use futures::{StreamExt, TryStreamExt};

use super::{balances, deposit, patient};

on_every_store!(it_takes_effect_once_however_often_its_event_is_delivered);

struct Forgetful;

#[async_trait]
impl Handle<Transfer> for Forgetful {
    async fn handle(&self, fact: &Fact<'_, Transfer>, it: &Delivery) -> Result<(), HandlerError> {
        let &TransferEvent::Requested { ref to, amount } = fact.event else { return Ok(()) };
        let named =
            (it.entity::<Transfer>(fact.id), it.entity::<Account>("hot"), it.entity::<Account>(to));
        let paid = it.transact("pay", named, move |(transfer, from, to)| {
            smallbank::transfer(from, to, amount)?;
            transfer.send(TransferEvent::Ended { was_paid: true })
        });
        assert_eq!(paid.await?.repeated, it.attempt() > 1);
        if it.attempt() < 3 { Err("the answer is lost".into()) } else { Ok(()) }
    }
}

async fn it_takes_effect_once_however_often_its_event_is_delivered(site: Site) {
    let handler = Handler::new("teller", Start::Beginning, Forgetful).of::<Transfer>();
    let handler = handler.backoff(Duration::from_millis(1), Duration::from_millis(5));
    let app =
        patient().aggregate::<Transfer>().handler(handler).open(site.location()).await.unwrap();
    deposit(&app, "hot", 100).await;
    for id in ["a", "b", "c"] {
        let request = TransferEvent::Requested { to: "payee".into(), amount: 7 };
        app.entity::<Transfer>(id).send(request).correlation(id).await.unwrap();
    }
    app.handler("teller").caught_up().await.unwrap();
    assert_eq!(balances(&app, ["hot", "payee"]).await, [79, 21]);

    let commits: Vec<Recorded> = app.commits().read().try_collect().await.unwrap();
    let of_b = commits.iter().filter(|it| it.metadata().correlation.as_deref() == Some("b"));
    let [request, effects @ ..] = &of_b.collect::<Vec<_>>()[..] else { panic!("b is missing") };
    let causes: Vec<_> = effects.iter().map(|it| it.metadata().causation.clone()).collect();
    assert_eq!(causes, vec![Some(request.id().to_string()); 3]);
    app.shutdown().await;
}

#[tokio::test]
async fn timers_that_it_sets_fire_once_among_further_transactions() {
    let app = patient().aggregate::<Till>().open(Store::memory()).await.unwrap();
    let pay = |key| {
        let named = (app.entity::<Account>("ada"), app.entity::<Till>("1"));
        app.transact(named, move |(ada, till)| {
            till.send(Pay { till: 1, key, padding: 0 })?;
            ada.send(Deposit(1))
        })
    };
    // Every eleventh payment sets a timer that is due at once.
    let payments = futures::stream::iter(1..=110).map(|key| pay(key).into_future());
    payments.buffer_unordered(8).try_for_each(async |_| Ok(())).await.unwrap();

    let rings = app.commits().of::<Till>().follow().try_filter_map(async |commit| {
        let facts = commit.facts::<Till>()?;
        Ok(if let TillEvent::Rang { key } = facts[0].event { Some(*key) } else { None })
    });
    let mut rung: Vec<_> = in_time("they fire", rings.take(10).try_collect()).await.unwrap();
    rung.sort_unstable();
    assert_eq!(rung, (1..=10).map(|n| 11 * n).collect::<Vec<_>>());
    assert_eq!(app.timers(1).await.unwrap().len(), 0);
}
