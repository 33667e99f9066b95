//! One call erases a subject, and everyone who has used its values is told.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use evenfold::personal::{Erasure, Erasures, Personal};
use evenfold::{
    Batch, Commits, Delivery, Error, Fact, Handle, Handler, HandlerError, Invalid, Position,
    ReadModel, Start, Timestamp, async_trait,
};
use evenfold_tests::members::*;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::until;
use parking_lot::Mutex;
use serde_json::json;

use super::{WatchedVault, assert_refused, open, private_store};

on_every_store!(an_erased_subject_opens_nowhere_and_is_refused_until_it_is_readmitted);

async fn an_erased_subject_opens_nowhere_and_is_refused_until_it_is_readmitted(site: Site) {
    let app = open(club(), site.location()).await;
    let (ada, cards) = (app.entity::<Member>("ada"), app.view::<Card>());
    let old = ada.send(rename("Ada")).await.unwrap().events;
    app.entity::<Member>("bo").send(rename("Bo")).await.unwrap();
    let before = cards.get_many(["ada", "bo"]).await.unwrap().value;

    let personal = app.personal();
    futures::try_join!(personal.erase("ada"), personal.erase("unheard of")).unwrap();
    let after = cards.get_many(["ada", "bo"]).await.unwrap().value;
    assert_eq!(after, before);
    let expected = json!([{"name": null, "events": 1}, {"name": "Bo", "events": 1}]);
    assert_eq!(json!(personal.open(after).await.unwrap()), expected);
    assert_refused(ada.send(rename("Ada")).await, "ada");
    assert_refused(app.entity::<Member>("unheard of").send(rename("Cy")).await, "unheard of");
    ada.send(Meet(1, Vec::new())).await.unwrap();
    app.shutdown().await;

    let app = open(club(), site.location()).await;
    let (ada, personal) = (app.entity::<Member>("ada"), app.personal());
    assert_eq!(name_of(&app, "ada").await, Ok(None));
    assert_refused(ada.send(rename("Ada")).await, "ada");
    assert_eq!(personal.readmit("bo").await, Ok(false));
    assert_eq!(personal.readmit("ada").await, Ok(true));
    ada.send(rename("Ada again")).await.unwrap();
    assert_eq!(name_of(&app, "ada").await.unwrap().unwrap(), "Ada again");
    assert_eq!(json!(personal.open(old).await.unwrap()), json!([{"Named": {"name": null}}]));
    assert_eq!(app.status().await.unknown_aggregates, [""; 0]);
    app.shutdown().await;
}

/// Keeps names outside Evenfold.
#[derive(Clone, Default)]
struct Outside(Arc<Mutex<(Position, BTreeMap<String, String>)>>);

#[async_trait]
impl Handle<Member> for Outside {
    async fn handle(&self, fact: &Fact<'_, Member>, to: &Delivery) -> Result<(), HandlerError> {
        if let MemberEvent::Named { name } = fact.event
            && let Ok(name) = to.personal().open(name).await?.get(name)
        {
            self.0.lock().1.insert(fact.id.clone(), name.clone());
        }
        Ok(())
    }
}

#[async_trait]
impl Handle<Erasures> for Outside {
    fn key(&self, fact: &Fact<'_, Erasures>) -> String {
        fact.event.subject().to_owned()
    }

    async fn handle(&self, fact: &Fact<'_, Erasures>, to: &Delivery) -> Result<(), HandlerError> {
        let subject = fact.event.subject();
        let name = to.entity::<Member>(subject).read(|member| member.name.clone()).await?.value;
        assert!(to.personal().open(&name).await?.get(&name).is_err(), "it still opens");
        self.0.lock().1.remove(subject);
        Ok(())
    }
}

#[async_trait]
impl ReadModel for Outside {
    fn select(&self, all: Commits) -> Commits {
        all.of::<Member>().of::<Erasures>()
    }

    async fn checkpoint(&self) -> Result<Position, HandlerError> {
        Ok(self.0.lock().0)
    }

    async fn apply(&self, batch: &Batch) -> Result<(), HandlerError> {
        for commit in &batch.commits {
            for fact in commit.facts::<Member>()? {
                let MemberEvent::Named { name } = fact.event else { continue };
                if let Ok(name) = batch.personal().open(name).await?.get(name) {
                    self.0.lock().1.insert(fact.id.clone(), name.clone());
                }
            }
            for fact in commit.facts::<Erasures>()? {
                if let Erasure::Erased { subject, .. } = fact.event {
                    self.0.lock().1.remove(subject);
                }
            }
        }
        self.0.lock().0 = batch.through;
        Ok(())
    }
}

#[tokio::test]
async fn handlers_and_read_models_are_told_even_if_the_eraser_fails_half_way() {
    let (store, vault) = WatchedVault::around(private_store().await);
    let (handled, modelled) = (Outside::default(), Outside::default());
    let handler = Handler::new("outside", Start::Beginning, handled.clone()).retry_forever();
    let builder = club().handler(handler.of::<Member>().of::<Erasures>());
    let app = open(builder.read_model("model", modelled.clone()), store).await;
    let both_have = async |names: &[&str]| {
        let has = |outside: &Outside| outside.0.lock().1.values().eq(names);
        until("both have those names", async || has(&handled) && has(&modelled)).await;
    };
    for (id, name) in [("ada", "Ada"), ("bo", "Bo")] {
        app.entity::<Member>(id).send(rename(name)).await.unwrap();
    }
    both_have(&["Ada", "Bo"]).await;

    vault.refuses_swaps.store(true, SeqCst);
    assert!(matches!(app.personal().erase("ada").await, Err(Error::Unavailable(_))));
    assert!(name_of(&app, "ada").await.is_err());
    vault.refuses_swaps.store(false, SeqCst);
    both_have(&["Bo"]).await;
    assert_eq!(name_of(&app, "ada").await, Ok(None));
}

#[tokio::test]
async fn an_access_request_gives_the_subjects_values_wherever_they_are_and_nobody_elses() {
    let app = open(club(), "memory:").await;
    let (ada, personal) = (app.entity::<Member>("ada"), app.personal());
    ada.send(rename("Ada")).once("key").await.unwrap();
    ada.send(RemindAt(Timestamp::from_micros(i64::MAX), "tea".into())).await.unwrap();
    let numbers = [("ada", "01"), ("cy", "02")].map(|(id, number)| (id.into(), number.into()));
    app.entity::<Member>("bo").send(Meet(0, numbers.into())).await.unwrap();
    app.entity::<Member>("bo").send(rename("Bo")).await.unwrap();

    let held = personal.held_about("ada").await.unwrap();
    let phone = |number| json!([null, {"Phone": {"number": number}}]);
    assert_eq!(
        json!(Vec::from_iter(held.iter().map(|it| (it.entity.id(), &it.name, &it.fields)))),
        json!([
            ["ada", "Named", {"name": "Ada"}],
            ["ada", "reply", "Ada"],
            ["ada", "timer", "tea"],
            ["bo", "Met", {"contacts": {"ada": phone(Some("01")), "cy": phone(None)}}],
        ])
    );
    assert!(!format!("{held:?}").contains("Ada"));
    personal.erase("ada").await.unwrap();
    assert_eq!(personal.held_about("ada").await.unwrap(), []);
    assert_eq!(personal.held_about("cy").await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_value_that_is_damaged_of_another_type_or_of_another_vault_is_an_error() {
    let [app, other] = [open(club(), "memory:").await, open(club(), "memory:").await];
    // With a second generation, damage to its number could pass for the first.
    app.personal().erase("ada").await.unwrap();
    app.personal().readmit("ada").await.unwrap();
    for app in [&app, &other] {
        app.entity::<Member>("ada").send(rename("secret")).await.unwrap();
    }
    other.personal().erase("ada").await.unwrap();
    let name = app.entity::<Member>("ada").read(|member| member.name.clone()).await.unwrap().value;
    let text = json!(name).as_str().unwrap().to_owned();
    let reason = |error| match error {
        Error::Invalid(Invalid::Undecodable { reason, .. }) if !reason.contains("secret") => reason,
        other => panic!("{other}"),
    };
    assert!(reason(other.personal().open(&name).await.unwrap_err()).contains("lacks its key"));
    let number: Personal<u8> = serde_json::from_value(json!(text)).unwrap();
    assert!(reason(app.personal().open(number).await.unwrap_err()).contains("it is no u8"));

    for at in "sealed1:".len()..text.len() - 1 {
        let mut damaged = text.clone();
        damaged.replace_range(at..=at, if &text[at..=at] == "A" { "E" } else { "A" });
        let damaged: Personal<String> = serde_json::from_value(json!(damaged)).unwrap();
        reason(app.personal().open(damaged).await.expect_err(&format!("letter {at}")));
    }
}
