//! An upcaster can make several events of one, and every reader sees the same parts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use evenfold::store::Store;
use evenfold::testing::{Given, Projected};
use evenfold::{
    Aggregate, App, Builder, Context, Decide, Decision, Delivery, Event, Evolve, Fact, Handle,
    Handler, HandlerError, OnFailure, Project, Projection, Route, Row, Start, Upcaster,
    async_trait, emit_all,
};
use evenfold_tests::on_every_store;
use evenfold_tests::stores::{Engine, Site};
use evenfold_tests::wait::until;
use futures::TryStreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

on_every_store!(entities_views_and_subscriptions_see_the_parts_under_one_version);

#[derive(Clone, Serialize, Deserialize, Event)]
enum Before {
    #[event(tag = "goods")]
    Ordered(Order),
    Added(String),
}

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    items: Vec<String>,
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "cart", event = Before)]
struct OldCart;

impl Evolve for OldCart {
    fn evolve(&mut self, _: &Before) {}
}

impl Decide<Vec<Before>> for OldCart {
    type Reply = ();

    fn decide(&self, events: &Vec<Before>, _: &Context<Self>) -> Decision<Self> {
        Ok(emit_all(events.clone()))
    }
}

/// The events of the release in between, whose upcaster has stayed as it was.
#[derive(Clone, Serialize, Deserialize, Event)]
enum Between {
    Opened,
    Put(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
#[event(upcasters = upcasters)]
enum Now {
    Opened,
    #[event(tag = "goods")]
    Added(String),
}

fn upcasters() -> Vec<Upcaster> {
    let parts = |Order { items }| {
        [Between::Opened].into_iter().chain(items.into_iter().map(Between::Put)).collect()
    };
    vec![
        Upcaster::splitting("Ordered", 1, parts),
        Upcaster::new("Put", 1, |item: String| (item != "air").then_some(item)).becomes("Added", 1),
    ]
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "cart", event = Now, tags = fullness)]
struct Cart(Vec<String>);

fn fullness(cart: &Cart, _: &Now) -> Vec<String> {
    vec![format!("has {}", cart.0.len())]
}

impl Evolve for Cart {
    fn evolve(&mut self, event: &Now) {
        if let Now::Added(item) = event {
            self.0.push(item.clone());
        }
    }
}

impl Decide<&'static str> for Cart {
    type Reply = ();

    fn decide(&self, item: &&str, _: &Context<Self>) -> Decision<Self> {
        Ok(emit_all([added(item)]))
    }
}

/// For each item, the version and part that added it, and the cart's size before and after.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "items", from = Cart, key = String, tag = "goods", states)]
struct Additions(Vec<(u64, usize, usize, usize)>);

impl Route<Cart> for Additions {
    fn keys(fact: &Fact<Cart>) -> Vec<String> {
        let Now::Added(item) = fact.event else { panic!("it has no such tag") };
        vec![item.clone()]
    }
}

impl Project<Cart> for Additions {
    fn project(row: &mut Row<Self>, fact: &Fact<Cart>) {
        row.0.push((fact.version, fact.part, fact.before().0.len(), fact.after().0.len()));
    }
}

fn added(item: &str) -> Now {
    Now::Added(item.to_owned())
}

fn history() -> Vec<Before> {
    let items = ["tea", "air", "jam", "tea"].map(str::to_owned).to_vec();
    vec![Before::Ordered(Order { items }), Before::Added("jam".into())]
}

fn builder() -> Builder {
    App::builder().timeout(Duration::from_secs(100))
}

async fn store_history(site: &Site) {
    let app = builder().aggregate::<OldCart>().open(site.location()).await.unwrap();
    app.entity::<OldCart>("c").send(history()).once("first").await.unwrap();
    app.shutdown().await;
}

async fn entities_views_and_subscriptions_see_the_parts_under_one_version(site: Site) {
    store_history(&site).await;
    let app = builder()
        .aggregate::<Cart>()
        .projection::<Additions>()
        .open(site.location())
        .await
        .unwrap();
    let cart = app.entity::<Cart>("c");

    let repeat = cart.send("ignored").once("first").await.unwrap();
    let parts = [Now::Opened, added("tea"), added("jam"), added("tea"), added("jam")];
    assert_eq!((repeat.events, repeat.version), (parts.to_vec(), 2));
    assert_eq!(cart.send("tea").expect(2).await.unwrap().version, 3);
    assert_eq!(cart.at(1).await.unwrap().value.0, ["tea", "jam", "tea"]);

    let view = app.view::<Additions>();
    view.caught_up().await.unwrap();
    let tea = Additions(vec![(1, 1, 0, 1), (1, 3, 2, 3), (3, 0, 4, 5)]);
    assert_eq!(view.get("tea").await.unwrap().value, Some(tea));
    let jam = Additions(vec![(1, 2, 1, 2), (2, 0, 3, 4)]);
    assert_eq!(view.get("jam").await.unwrap().value, Some(jam));

    let selected = async |commits: evenfold::Commits| {
        let commits: Vec<_> = commits.read().try_collect().await.unwrap();
        let facts = commits.iter().flat_map(|commit| commit.facts::<Cart>().unwrap());
        Vec::from_iter(facts.map(|fact| (fact.version, fact.part)))
    };
    assert_eq!(
        selected(app.commits().tagged("goods")).await,
        [(1, 1), (1, 2), (1, 3), (2, 0), (3, 0)]
    );
    assert_eq!(selected(app.commits().tagged("has 2")).await, [(1, 0), (1, 1), (1, 2), (1, 3)]);
    app.shutdown().await;
}

#[derive(Clone, Serialize, Deserialize, Event)]
struct Counted;

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "tally", event = Counted)]
struct Tally;

impl Evolve for Tally {
    fn evolve(&mut self, _: &Counted) {}
}

impl Decide<Counted> for Tally {
    type Reply = ();

    fn decide(&self, _: &Counted, _: &Context<Self>) -> Decision<Self> {
        Ok(emit_all([Counted]))
    }
}

/// Notes each delivery's key and the end of its id, and fails on jam while it is `picky`.
#[derive(Clone, Default)]
struct Packer {
    packed: Arc<Mutex<Vec<(String, String)>>>,
    is_picky: Arc<AtomicBool>,
}

#[async_trait]
impl Handle<Cart> for Packer {
    fn key(&self, fact: &Fact<'_, Cart>) -> String {
        match fact.event {
            Now::Opened => "cart".to_owned(),
            Now::Added(item) => item.clone(),
        }
    }

    async fn handle(&self, fact: &Fact<'_, Cart>, it: &Delivery) -> Result<(), HandlerError> {
        if self.is_picky.load(SeqCst) && *fact.event == added("jam") {
            return Err("it is sticky".into());
        }
        // Every part sends under the same label to the same entity.
        it.entity::<Tally>("all").send("count", Counted).await?;
        let index = it.id().rsplit(':').next().unwrap_or_default().to_owned();
        self.packed.lock().push((self.key(fact), index));
        Ok(())
    }
}

#[tokio::test]
async fn each_part_is_delivered_under_its_own_key_and_id_also_from_behind_a_dead_letter() {
    let (site, packer) = (Site::new(Engine::Memory), Packer::default());
    store_history(&site).await;
    packer.is_picky.store(true, SeqCst);
    // The tags are computed anew, and a retry must select by those too.
    let handler = Handler::new("packer", Start::Beginning, packer.clone()).of::<Cart>();
    let handler = handler.tagged("has 1").tagged("has 4").attempts(1).on_failure(OnFailure::Park);
    let app = builder().aggregate::<Tally>().handler(handler).open(site.location()).await.unwrap();
    let packed = |key: &str| {
        let packed = packer.packed.lock();
        Vec::from_iter(packed.iter().filter(|it| it.0 == key).map(|it| it.1.clone()))
    };
    app.handler("packer").caught_up().await.unwrap();
    // The first part and the next event have the ids that they had before the split.
    assert_eq!([packed("cart"), packed("tea"), packed("jam")], [&["0"][..], &["0.1", "0.3"], &[]]);

    packer.is_picky.store(false, SeqCst);
    app.handler("packer").retry("jam").await.unwrap();
    until("the jam is packed", async || packed("jam").len() >= 2).await;
    assert_eq!(packed("jam"), ["0.2", "1"]);
    assert_eq!(app.entity::<Tally>("all").read(|_| ()).await.unwrap().version, 5);
}

#[test]
fn the_test_kit_reads_old_events_through_the_upcasters() {
    let past = || history().into_iter().fold(Cart::given([]), |past, old| past.and_stored(old));
    let then = past().when("oil").then([added("oil")]);
    assert_eq!(then.state().0, ["tea", "jam", "tea", "jam", "oil"]);
    Additions::from_events(past()).has("jam", Additions(vec![(1, 2, 1, 2), (2, 0, 3, 4)]));
}

#[tokio::test]
async fn two_upcasters_for_one_name_and_revision_are_refused_also_under_a_former_name() {
    fn twice() -> Vec<Upcaster> {
        vec![Upcaster::new("Paid", 1, |cents: u64| Some(cents)), Upcaster::dropping("Settled", 1)]
    }

    #[derive(Clone, Serialize, Deserialize, Event)]
    #[event(upcasters = twice, was = "Paid", revision = 2)]
    struct Settled(u64);

    #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
    #[aggregate(name = "bill", event = Settled)]
    struct Bill;

    impl Evolve for Bill {
        fn evolve(&mut self, _: &Settled) {}
    }

    let error = builder().aggregate::<Bill>().open(Store::memory()).await.unwrap_err().to_string();
    assert!(error.contains("in bill, two upcasters read revision 1 of Paid"), "{error}");
}
