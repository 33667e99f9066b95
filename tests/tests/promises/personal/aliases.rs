//! An alias keeps a personal value unique, and goes with the subject who holds it.

use evenfold::unique::{Claim, Release, Unique, UniqueRejection};
use evenfold::{App, Error, Invalid, RejectedBy, SendError};
use evenfold_tests::members::*;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use futures::future::join_all;

use super::{open, private_store, records};

const ADDRESS: &str = "email/ada@example.com";

on_every_store!(of_many_who_ask_at_once_one_gets_the_address_until_they_are_erased);

async fn sign_up(app: &App, id: &str) -> Result<(), UniqueRejection> {
    let address = app.entity::<Unique>(app.personal().alias(id, ADDRESS).await.unwrap());
    let signing_up = app.transact((app.entity::<Member>(id), address), |(member, address)| {
        address.send(Claim::by(member.id()))?;
        member.send(rename("Ada")).map(drop)
    });
    match signing_up.await {
        Ok(_) => Ok(()),
        Err(SendError::Rejected(RejectedBy::Second(rejection))) => Err(rejection),
        Err(error) => panic!("{error}"),
    }
}

async fn owner(app: &App) -> Option<String> {
    let address = app.entity::<Unique>(app.personal().find_alias(ADDRESS).await.unwrap()?);
    address.read(|address| address.owner().map(str::to_owned)).await.unwrap().value
}

async fn of_many_who_ask_at_once_one_gets_the_address_until_they_are_erased(site: Site) {
    let app = open(club(), site.location()).await;
    let ids = ["a", "b", "c", "d", "e", "f"];
    let outcomes = join_all(ids.map(|id| sign_up(&app, id))).await;
    let (winners, losers): (Vec<_>, Vec<_>) = ids.iter().zip(outcomes).partition(|it| it.1.is_ok());
    let [(winner, _)] = winners[..] else { panic!("{winners:?}") };

    let personal = app.personal();
    futures::future::try_join_all(losers.iter().map(|(id, _)| personal.erase(id))).await.unwrap();
    assert_eq!(owner(&app).await.unwrap(), *winner);
    assert_eq!(sign_up(&app, "late").await, Err(UniqueRejection::Taken));

    let old = personal.find_alias(ADDRESS).await.unwrap().unwrap();
    personal.erase(winner).await.unwrap();
    assert_eq!(personal.find_alias(ADDRESS).await, Ok(None));
    let too_late = app.entity::<Unique>(&old).send(Claim::by("late")).await;
    assert_eq!(too_late.unwrap_err(), SendError::Rejected(UniqueRejection::Retired));
    assert_eq!(sign_up(&app, "late").await, Ok(()));
    assert_ne!(personal.find_alias(ADDRESS).await.unwrap().unwrap(), old);
    app.shutdown().await;
}

#[tokio::test]
async fn an_address_that_was_given_up_is_dropped_too_and_no_hash_of_it_stays() {
    let store = private_store().await;
    let app = open(club(), &store).await;
    let personal = app.personal();
    sign_up(&app, "ada").await.unwrap();
    let alias = personal.alias("ada", ADDRESS).await.unwrap();
    app.entity::<Unique>(&alias).send(Release::by("ada")).await.unwrap();
    for number in 0..20 {
        personal.alias("ada", &format!("phone/{number}")).await.unwrap();
    }
    let hashes = async || {
        records(&*store.vault).await.iter().filter(|(name, _)| matches!(name[0], 4 | 5)).count()
    };
    assert_eq!(hashes().await, 42);
    let closed = personal.find_alias("phone/0").await.unwrap().unwrap();
    app.entity::<Unique>(closed).close().await.unwrap();

    personal.erase("ada").await.unwrap();
    let refusal = personal.alias("ada", ADDRESS).await.unwrap_err();
    assert!(matches!(refusal, Error::Invalid(Invalid::SubjectErased { .. })), "{refusal}");
    assert_eq!(hashes().await, 0);

    // Erasing again leaves the address's next owner alone.
    sign_up(&app, "bo").await.unwrap();
    personal.erase("ada").await.unwrap();
    assert_eq!(owner(&app).await.unwrap(), "bo");
}

#[tokio::test]
async fn an_alias_whose_erasure_was_cut_short_does_not_block_its_address() {
    let store = private_store().await;
    let app = open(club(), &store).await;
    sign_up(&app, "ada").await.unwrap();
    let mut hashes = records(&*store.vault).await;
    hashes.retain(|(name, _)| matches!(name[0], 4 | 5));
    app.personal().erase("ada").await.unwrap();

    // The alias is now retired in the journal, and still in the vault.
    let undo = |(name, value)| evenfold::store::VaultChange::new(name, None, Some(value));
    store.vault.swap(&Vec::from_iter(hashes.into_iter().map(undo))).await.unwrap();
    assert_eq!(sign_up(&app, "bo").await, Ok(()));
}
