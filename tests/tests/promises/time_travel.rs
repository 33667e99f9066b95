//! An entity's state can be had at any version, position or time.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use evenfold::{App, Builder, Clock, Moment, Position, Timestamp};
use evenfold_tests::bank::{Account, Deposit};
use evenfold_tests::faults::Faults;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use futures::future::try_join_all;

on_every_store!(
    the_past_is_found_by_version_position_and_time,
    the_present_loads_from_a_snapshot_and_the_past_before_it_is_still_there,
);

const MINUTE: Duration = Duration::from_secs(60);

fn accounts() -> Builder {
    App::builder().aggregate::<Account>().timeout(Duration::from_secs(100))
}

async fn the_past_is_found_by_version_position_and_time(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let app = accounts().clock(clock.clone()).open(site.location()).await.unwrap();
    let ada = app.entity::<Account>("ada");
    let (mut own, mut between) = (Vec::new(), Vec::new());
    for amount in [100, 20, 3] {
        clock.advance(MINUTE);
        own.push(ada.send(Deposit(amount)).await.unwrap().position);
        between.push(app.entity::<Account>("bob").send(Deposit(1)).await.unwrap().position);
    }

    let at = async |moment: Moment| {
        let past = ada.at(moment).await.unwrap();
        (past.value.balance, past.version, past.position)
    };
    let second_minute = Timestamp::EPOCH + 2 * MINUTE;
    for moment in [0.into(), Position::START.into(), Timestamp::EPOCH.into()] {
        assert_eq!(at(moment).await, (0, 0, Position::START));
    }
    for moment in [2.into(), own[1].into(), between[1].into(), second_minute.into()] {
        assert_eq!(at(moment).await, (120, 2, own[1]));
    }
    assert_eq!(at((second_minute - Duration::from_micros(1)).into()).await, (100, 1, own[0]));
    assert_eq!(at(u64::MAX.into()).await, (123, 3, own[2]));
    app.shutdown().await;
}

async fn the_present_loads_from_a_snapshot_and_the_past_before_it_is_still_there(site: Site) {
    let app = accounts().open(site.location()).await.unwrap();
    let ada = app.entity::<Account>("ada");
    for count in [500, 20] {
        try_join_all((0..count).map(|_| ada.send(Deposit(1)).into_future())).await.unwrap();
    }
    app.shutdown().await;

    let (store, faults) = Faults::around(site.store().await);
    let app = accounts().open(store).await.unwrap();
    let ada = app.entity::<Account>("ada");
    assert_eq!(ada.read(|account| account.balance).await.unwrap().value, 520);
    // The snapshot's own last commit is read too.
    assert!(faults.commits_read.load(SeqCst) <= 21);
    assert_eq!(ada.at(7).await.unwrap().value.balance, 7);
    app.shutdown().await;
}
