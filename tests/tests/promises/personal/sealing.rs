//! What a decision stores is sealed, wherever it lies, and opens again in one call.

use std::sync::atomic::Ordering::SeqCst;

use evenfold::personal::{MasterKey, Personal};
use evenfold::{
    Aggregate, App, Clock, Context, Decide, Decision, Error, Event, Evolve, Fact, Invalid, Project,
    Projection, Row, SendError, Timestamp, emit,
};
use evenfold_tests::faults::Faults;
use evenfold_tests::members::*;
use evenfold_tests::on_every_store;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::{in_time, until};
use futures::future::try_join_all;
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{LONG, WatchedVault, assert_refused, open, private_store};

on_every_store!(events_states_rows_replies_and_timers_open_after_a_restart);

fn numbers(subjects: impl IntoIterator<Item = u64>) -> Vec<(String, String)> {
    subjects.into_iter().map(|number| (format!("s{number}"), format!("0{number}"))).collect()
}

async fn events_states_rows_replies_and_timers_open_after_a_restart(site: Site) {
    let clock = Clock::manual(Timestamp::EPOCH);
    let app = open(club().clock(clock.clone()), site.location()).await;
    let ada = app.entity::<Member>("ada");
    let receipt = ada.send(rename("Ada")).once("first").await.unwrap();
    let receipt = app.personal().open(receipt).await.unwrap();
    let MemberEvent::Named { name } = &receipt.events[0] else { panic!("{receipt:?}") };
    assert_eq!([receipt.get(&receipt.reply).unwrap(), receipt.get(name).unwrap()], ["Ada"; 2]);
    ada.send(Meet(1, numbers([7, 8]))).await.unwrap();
    ada.send(RemindAt(Timestamp::EPOCH + LONG, "tea".into())).await.unwrap();
    app.shutdown().await;

    let app = open(club().clock(clock.clone()), site.location()).await;
    let (ada, personal) = (app.entity::<Member>("ada"), app.personal());
    assert_eq!(name_of(&app, "ada").await.unwrap().unwrap(), "Ada");
    let repeated =
        personal.open(ada.send(rename("Bo")).once("first").await.unwrap()).await.unwrap();
    assert_eq!((&json!(repeated)["reply"], repeated.repeated), (&json!("Ada"), true));
    let card = personal.open(app.view::<Card>().get("ada").await.unwrap().value).await.unwrap();
    assert_eq!(json!(card), json!({"name": "Ada", "events": 3}));

    clock.advance(LONG);
    let commits = app.commits().entity::<Member>("ada").follow().take(4).try_collect();
    let commits: Vec<_> = in_time("the timer has fired", commits).await.unwrap();
    let facts = commits.iter().flat_map(|commit| commit.facts::<Member>().unwrap());
    let events = personal.open(Vec::from_iter(facts.map(|fact| fact.event))).await.unwrap();
    let phone = |number| json!([null, {"Phone": {"number": number}}]);
    let met = json!({"Met": {"contacts": {"s7": phone("07"), "s8": phone("08")}}});
    assert_eq!(json!(events)[2], met);
    assert_eq!(json!(events)[3], json!({"Reminded": {"text": "tea"}}));
    app.shutdown().await;
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
struct Address {
    lines: Vec<String>,
    floor: Option<i8>,
    home: Option<std::net::IpAddr>,
}

macro_rules! under_codec {
    ($module:ident, $codec:ident) => {
        mod $module {
            use super::*;

            #[derive(Clone, Serialize, Deserialize, Event)]
            #[event(codec = $codec)]
            enum Moved {
                To(Personal<Address>),
            }

            #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
            #[aggregate(name = "tenant", event = Moved, codec = $codec)]
            struct Tenant(Option<Personal<Address>>);

            impl Evolve for Tenant {
                fn evolve(&mut self, Moved::To(address): &Moved) {
                    self.0 = Some(address.clone());
                }
            }

            impl Decide<Personal<Address>> for Tenant {
                type Reply = Personal<Address>;

                fn decide(&self, to: &Self::Reply, _: &Context<Self>) -> Decision<Self, Self::Reply> {
                    Ok(emit(Moved::To(to.clone())).reply(to.clone()))
                }
            }

            #[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
            #[projection(name = "homes", from = Tenant, codec = $codec)]
            struct Homes {
                all: Vec<(Personal<Address>, u8)>,
                unset: Personal<u32>,
            }

            impl Project<Tenant> for Homes {
                fn project(row: &mut Row<Self>, fact: &Fact<Tenant>) {
                    let Moved::To(address) = fact.event;
                    row.all.push((address.clone(), 1));
                }
            }

            #[tokio::test]
            async fn a_struct_is_sealed_opened_reported_and_erased() {
                let builder = club().aggregate::<Tenant>().projection::<Homes>();
                let app = open(builder, private_store().await).await;
                let (lines, home) = (vec!["1 Elm Row".to_owned()], "10.0.0.1".parse().ok());
                let address = Address { lines, floor: Some(0), home };
                let moving = app.entity::<Tenant>("t").send(Personal::new("ada", address.clone()));
                moving.once("key").check_payload().await.unwrap();

                let homes = app.view::<Homes>();
                homes.caught_up().await.unwrap();
                let row = homes.get("t").confirmed().await.unwrap().value.unwrap();
                let opened = app.personal().open(&row).await.unwrap();
                assert_eq!((opened.get(&row.all[0].0), opened.get(&row.unset)), (Ok(&address), Ok(&0)));
                let held = app.personal().held_about("ada").await.unwrap();
                assert_eq!(Vec::from_iter(held.iter().map(|held| &held.name)), ["To", "reply"]);
                assert!(held.iter().all(|held| held.fields.to_string().contains("1 Elm Row")));

                app.personal().erase("ada").await.unwrap();
                let opened = app.personal().open(&row).await.unwrap();
                assert_eq!(json!(opened), json!({"all": [[null, 1]], "unset": 0}));
            }
        }
    };
}
under_codec!(in_messagepack, message_pack);
under_codec!(in_json, json);
under_codec!(in_bincode, bincode);

#[tokio::test]
async fn a_page_opens_in_one_trip_and_an_events_new_subjects_get_their_keys_in_one() {
    let (store, vault) = WatchedVault::around(evenfold::store::Store::memory());
    let app = open(club(), &store).await;
    let swaps = vault.swaps.load(SeqCst);
    app.entity::<Member>("host").send(Meet(0, numbers(0..40))).await.unwrap();
    assert_eq!(vault.swaps.load(SeqCst), swaps + 1);
    let naming = (0..300).map(|id| app.entity::<Member>(format!("m{id:03}")).send(rename("Ada")));
    try_join_all(naming.map(IntoFuture::into_future)).await.unwrap();
    app.shutdown().await;

    let app = open(club(), &store).await;
    let page = app.view::<Card>().scan().range("m".to_owned()..).limit(300).await.unwrap();
    let gets = vault.gets.load(SeqCst);
    let page = app.personal().open(page).await.unwrap();
    assert_eq!(vault.gets.load(SeqCst), gets + 1);
    let names = page.value.items.iter().map(|item| page.get(&item.row.name).unwrap());
    assert_eq!(Vec::from_iter(names), ["Ada"; 300]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn commands_and_transactions_that_wait_for_keys_keep_their_order() {
    let (store, faults) = Faults::around(private_store().await);
    let app = open(club(), store).await;
    let (host, guest) = (app.entity::<Member>("host"), app.entity::<Member>("guest"));
    // The repeat waits for the first one's append, so the next few commands queue up behind it.
    faults.holds_appends.send_replace(true);
    for _ in 0..2 {
        drop(host.send(rename("Ada")).once("key").enqueue().unwrap());
    }
    for count in 0..60 {
        // Every other one needs a new key.
        let meeting = move || Meet(count, numbers(Some(count).filter(|count| count % 2 == 1)));
        if count % 10 == 5 {
            until("an append is held", async || faults.groups.load(SeqCst) > 0).await;
            faults.holds_appends.send_replace(false);
            let both = app.transact((host.clone(), guest.clone()), move |(host, guest)| {
                host.send(meeting())?;
                guest.send(Meet(count, numbers([1000 + count])))
            });
            both.await.unwrap();
        } else {
            drop(host.send(meeting()).enqueue().unwrap());
        }
    }
    let counts = host.read(|host| host.counts.clone()).await.unwrap().value;
    assert_eq!(counts, Vec::from_iter(0..60));
    assert_eq!(app.personal().held_about("s1055").await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_transaction_fetches_its_keys_together_and_an_erased_subject_refuses_all_of_it() {
    let (store, vault) = WatchedVault::around(private_store().await);
    let app = open(club(), store).await;
    let naming = |ids: [&str; 3]| {
        app.transact(Vec::from(ids.map(|id| app.entity::<Member>(id))), |members| {
            members.iter_mut().try_for_each(|member| {
                if member.id() == "a" {
                    member.send(rename("first"))?;
                    assert_ne!(member.state().name, Personal::default());
                }
                member.send(rename("second")).map(drop)
            })
        })
    };
    let swaps = vault.swaps.load(SeqCst);
    naming(["a", "b", "c"]).await.unwrap();
    assert_eq!(vault.swaps.load(SeqCst), swaps + 1);
    assert_eq!(name_of(&app, "c").await.unwrap().unwrap(), "second");

    app.personal().erase("b").await.unwrap();
    assert_refused(naming(["a", "b", "d"]).await, "b");
    let version = async |id| app.entity::<Member>(id).read(|_| ()).await.unwrap().version;
    assert_eq!([version("a").await, version("d").await], [2, 0]);
}

#[tokio::test]
async fn no_commit_is_stored_before_its_key() {
    let (store, vault) = WatchedVault::around(private_store().await);
    let app = open(club(), store).await;
    vault.refuses_swaps.store(true, SeqCst);
    let ada = app.entity::<Member>("ada");
    assert!(matches!(ada.send(rename("Ada")).await, Err(SendError::NotApplied(_))));
    let both = app.transact((ada.clone(), app.entity::<Member>("bo")), |(ada, _)| {
        ada.send(rename("Ada")).map(drop)
    });
    assert!(matches!(both.await, Err(SendError::NotApplied(_))));
    assert_eq!(app.end().await.unwrap(), evenfold::Position::START);

    vault.refuses_swaps.store(false, SeqCst);
    assert_eq!(ada.send(rename("Ada")).await.unwrap().version, 1);

    // Those who only read share their trip with one whose key cannot be stored.
    let name = ada.read(|ada| ada.name.clone()).await.unwrap().value;
    vault.refuses_swaps.store(true, SeqCst);
    let (personal, refused) = (app.personal(), app.entity::<Member>("bo").send(rename("Bo")));
    let mut refused = refused.enqueue().unwrap();
    while (&mut refused).now_or_never().is_none() {
        personal.open(&name).await.unwrap();
    }
}

struct NameAtRandom;

impl Decide<NameAtRandom> for Member {
    type Reply = ();

    fn decide(&self, _: &NameAtRandom, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(MemberEvent::Named { name: Personal::new(fastrand::u64(..), String::new()) }))
    }
}

#[tokio::test]
async fn a_decision_whose_subject_is_another_each_time_is_refused() {
    let app = open(club(), "memory:").await;
    let error = app.entity::<Member>("ada").send(NameAtRandom).await.unwrap_err().to_string();
    assert!(error.contains("it is another each time"), "{error}");
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "careless", from = Member)]
struct Careless(Personal<String>);

impl Project<Member> for Careless {
    fn project(row: &mut Row<Self>, fact: &Fact<Member>) {
        row.0 = Personal::new(fact.id, "secret".to_owned());
    }
}

#[tokio::test]
async fn a_value_that_cannot_be_sealed_is_never_stored_and_no_message_quotes_it() {
    let app = open(App::builder().aggregate::<Member>(), "memory:").await;
    let error = app.entity::<Member>("ada").send(rename("secret")).await.unwrap_err().to_string();
    assert!(error.contains("`master_key`") && !error.contains("secret"), "{error}");
    let error = app.personal().erase("ada").await.unwrap_err().to_string();
    assert!(error.contains("`master_key`"), "{error}");

    let app = open(club().projection::<Careless>(), "memory:").await;
    let nameless =
        app.entity::<Member>("ada").send(Meet(0, vec![(String::new(), "secret".into())]));
    let error = nameless.await.unwrap_err().to_string();
    assert!(error.contains("a subject is not valid") && !error.contains("secret"), "{error}");
    app.entity::<Member>("ada").send(rename("Ada")).await.unwrap();
    let halted = async || matches!(app.view::<Careless>().caught_up().await, Err(Error::Halted(_)));
    until("the view has halted", halted).await;

    let nested = Personal::new("ada", Personal::new("bo", "secret".to_owned()));
    let lossy = Personal::new("ada", (Some(None::<u8>), "secret".to_owned()));
    let errors = [app.personal().open(nested).await.err(), app.personal().open(lossy).await.err()];
    for error in errors {
        let Some(Error::Invalid(error @ Invalid::Unstorable { .. })) = error else { panic!() };
        assert!(!error.to_string().contains("secret"), "{error}");
    }
    let error = serde_json::from_str::<Personal<String>>("\"secret\"").unwrap_err().to_string();
    assert!(error.contains("--seal") && !error.contains("secret"), "{error}");
    assert!(serde_json::to_string(&Personal::new("ada", 1)).is_err());
}

#[test]
fn a_master_key_is_parsed_as_people_paste_it_and_never_shown() {
    let shown = |text: &str| text.parse::<MasterKey>().map(|key| format!("{key:?}"));
    assert_eq!(shown(&format!(" {}\r\n", "AB".repeat(32))), Ok(format!("{:?}", master_key(0xab))));
    assert!(!shown(&"ab".repeat(32)).unwrap().contains("abab"));
    let error = shown(&"ab".repeat(31)).unwrap_err().to_string();
    assert!(error.contains("64 hexadecimal digits") && !error.contains("abab"), "{error}");
}
