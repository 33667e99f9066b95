//! What happened in the kept stores of format 2.
//!
//! | Member | Ends up |
//! |---|---|
//! | ada | active, with an alias, a pending timer and keyed commands |
//! | bo | erased, with a retired alias |
//! | cy | erased and readmitted |
//! | dee | closed |
//! | gone | purged, after a transaction with ada; in a folder, it leaves holes in a segment |
//! | eve | purged; in a folder, its commits still await a rewrite |

use evenfold::personal::Personal;
use evenfold::store::Location;
use evenfold::unique::{Claim, Unique};
use evenfold::{App, Clock, Timestamp};
use futures::future::join_all;

use super::{DAY, Greeter, Ledger, Member, Pay, RemindAt, Rename, Say, club};

pub const OPENING: Timestamp = Timestamp::from_micros(1_780_000_000_000_000);
pub const LONG_AGO: Timestamp = Timestamp::from_micros(1_500_000_000_000_000);
/// All that `gone` said.
pub const FORGOTTEN: &str = "Soon forgotten. ";

async fn transfer(app: &App, from: &str, to: &str, amount: i64) {
    let members = (app.entity::<Member>(from), app.entity::<Member>(to));
    let transfer = app.transact(members, move |(from, to)| {
        from.send(Pay(-amount))?;
        to.send(Pay(amount))
    });
    transfer.await.unwrap();
}

async fn join(app: &App, id: &str, name: &'static str) {
    let alias = app.personal().alias(id, &format!("{id}@example.com")).await.unwrap();
    let both = (app.entity::<Member>(id), app.entity::<Unique>(alias));
    let joining = app.transact(both, move |(member, address)| {
        address.send(Claim::by(member.id()))?;
        member.send(Rename(name)).map(drop)
    });
    joining.await.unwrap();
}

/// The app is stopped between the story's halves, and `meanwhile` may work on its files.
pub async fn write(location: impl Into<Location>, meanwhile: impl AsyncFnOnce()) {
    let (location, clock, ledger) = (location.into(), Clock::manual(OPENING), Ledger::default());
    let program = || club(&clock, &Greeter::default(), &ledger);
    let app = program().open(location.clone()).await.unwrap();
    first_half(&app).await;
    app.shutdown().await;
    meanwhile().await;

    let store = location.open().await.unwrap();
    let app = program().open(&store).await.unwrap();
    second_half(&app, &ledger).await;
    // Its leases stay, as after a crash.
    drop(app);
    store.close().await;
}

async fn first_half(app: &App) {
    let member = |id| app.entity::<Member>(id);
    let ada = member("ada");
    join(app, "ada", "Ada").await;
    let reminder = RemindAt(OPENING + 14 * DAY, Personal::new("ada", "Renew".to_owned()));
    ada.send(reminder).metadata("desk", "north").metadata("queue", "2").await.unwrap();
    ada.send(Pay(100)).once("fee").check_payload().happened_at(LONG_AGO).await.unwrap();
    ada.send(Pay(-500)).once("loan").await.unwrap_err();
    transfer(app, "ada", "gone", 10).await;
    member("gone").send(Say(FORGOTTEN.repeat(150))).await.unwrap();
    member("gone").close().await.unwrap();

    ada.send(Rename("Ada Lovelace")).once("rename").await.unwrap();
    ada.send(Say("Café society".to_owned())).await.unwrap();
    join(app, "bo", "Bo").await;
    member("cy").send(Rename("Cy")).await.unwrap();
    member("dee").send(Say("The society of CAFES".to_owned())).await.unwrap();
    member("dee").close().await.unwrap();
    app.settled().await.unwrap();
}

async fn second_half(app: &App, ledger: &Ledger) {
    let member = |id| app.entity::<Member>(id);
    app.purge::<Member>("gone").await.unwrap();
    // These share an append, in which each entity comes up several times.
    join_all((0..3).map(|_| transfer(app, "ada", "cy", 5))).await;
    let gift = app.transact((member("ada"), member("cy"), member("bo")), |(from, to, witness)| {
        from.send(Pay(-1))?;
        Ok((to.send(Pay(1))?, witness.version()))
    });
    gift.once("gift").await.unwrap();

    let personal = app.personal();
    personal.erase("bo").await.unwrap();
    personal.erase("cy").await.unwrap();
    personal.readmit("cy").await.unwrap();
    member("cy").send(Rename("Cy again")).await.unwrap();

    member("eve").send(Pay(7)).await.unwrap();
    member("eve").close().await.unwrap();
    app.purge::<Member>("eve").await.unwrap();

    // The read model is not given the last commit.
    app.settled().await.unwrap();
    app.handler("ledger").pause().await.unwrap();
    let fed = ledger.0.lock().0;
    app.bookmarks().set("fed", fed).await.unwrap();
    member("ada").send(Pay(1000)).await.unwrap();
    app.handler("greeter").caught_up().await.unwrap();
    app.view::<super::Profile>().caught_up().await.unwrap();
    app.view::<super::Takings>().caught_up().await.unwrap();
}
