//! Today's types read the events of every earlier program, under every codec.

use std::fmt::Debug;
use std::time::Duration;

use evenfold::store::Store;
use evenfold::testing::Given;
use evenfold::{
    Aggregate, App, Builder, Context, Decide, Decision, Delivery, Error, Event, Evolve, NoRejection,
};
use evenfold::{Fact, Handle, Handler, HandlerError, Invalid, NoTimer, SendError, Start};
use evenfold::{Unreadable, Upcaster, async_trait, emit_all};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

/// One aggregate, whose event type differs from program to program.
#[derive(Clone, Serialize, Deserialize)]
struct Diary<E>(Vec<E>);

impl<E> Default for Diary<E> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<E: Event> Aggregate for Diary<E> {
    const NAME: &'static str = "diary";
    type Id = String;
    type Event = E;
    type Rejection = NoRejection;
    type Timer = NoTimer;
}

impl<E: Event> Evolve for Diary<E> {
    fn evolve(&mut self, event: &E) {
        self.0.push(event.clone());
    }
}

impl<E: Event> Decide<Vec<E>> for Diary<E> {
    type Reply = ();

    fn decide(&self, events: &Vec<E>, _: &Context<Self>) -> Decision<Self> {
        Ok(emit_all(events.clone()))
    }
}

fn program<E: Event>() -> Builder {
    App::builder().aggregate::<Diary<E>>().timeout(Duration::from_secs(100))
}

async fn write<E: Event>(store: &Store, events: &[E]) -> Result<u64, SendError<NoRejection>> {
    let app = program::<E>().open(store).await.unwrap();
    Ok(app.entity::<Diary<E>>("d").send(events.to_vec()).await?.version)
}

async fn read<E: Event>(store: &Store) -> Result<Vec<E>, Error> {
    let app = program::<E>().open(store).await.unwrap();
    Ok(app.entity::<Diary<E>>("d").read(|diary| diary.0.clone()).await?.value)
}

/// What a program with `New` makes of events that one with `Old` has stored.
async fn reread<Old: Event, New: Event>(events: &[Old]) -> Result<Vec<New>, Error> {
    let store = Store::memory();
    write(&store, events).await.unwrap();
    read(&store).await
}

#[track_caller]
fn unreadable<T: Debug>(result: Result<T, Error>) -> Unreadable {
    match result {
        Err(Error::Invalid(Invalid::Unreadable(event))) => *event,
        other => panic!("{other:?}"),
    }
}

async fn assert_never_stored<E: Event>(events: &[E]) {
    let store = Store::memory();
    let refusal = write(&store, events).await;
    assert!(matches!(refusal, Err(SendError::Invalid(Invalid::Unstorable { .. }))), "{refusal:?}");
    assert_eq!(store.journal.end().await.unwrap(), evenfold::Position::START);
}

macro_rules! events {
    ($($item:item)*) => {
        $(#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)] $item)*
    };
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Euros {
    euros: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Cents {
    cents: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Money {
    cents: u64,
    currency: String,
}

fn in_euros(cents: u64) -> Money {
    Money { cents, currency: "EUR".into() }
}

/// Out of order, which must not matter.
fn upcasters() -> Vec<Upcaster> {
    vec![
        Upcaster::new("Paid", 2, |Cents { cents }| Some(in_euros(cents))).becomes("Settled", 1),
        Upcaster::dropping("Pinged", 1),
        Upcaster::new("Paid", 1, |Euros { euros }| {
            (euros > 0).then_some(Cents { cents: euros * 100 })
        }),
    ]
}

events! {
    #[event(upcasters = upcasters)]
    enum Today {
        #[event(tag = "money")]
        Settled(Money),
        Moved(i8, i8),
        #[event(was = "Ended")]
        Closed,
        #[event(was = "Begun", was = "Created")]
        Opened { name: String },
    }
}

macro_rules! under_each_codec {
    ($($codec:ident: describes_itself = $describes_itself:literal),*) => {$(mod $codec {
        use super::*;

        events! {
            #[event(codec = $codec)]
            pub enum First { Created { name: String }, Paid { euros: u64 }, Pinged, Moved(i8, i8), Ended }

            #[event(codec = $codec)]
            enum Second { #[event(revision = 2)] Paid(Cents) }

            enum Widened {
                Created { #[serde(default)] age: Option<u8>, name: String },
                Ended { #[serde(default)] reason: String },
            }

            #[event(codec = $codec)]
            #[serde(tag = "type")]
            enum Tagged { Pinged, Created { name: String } }

            #[serde(tag = "type")]
            enum TaggedLater { #[event(was = "Created")] #[serde(alias = "Created")] Opened { name: String }, Pinged }

            #[event(codec = $codec)]
            #[serde(untagged)]
            enum Untagged { Created { name: String }, Paid { euros: u64 }, Refunded { euros: u64 } }
        }

        #[tokio::test]
        async fn variants_can_be_renamed_and_reordered() {
            let old = [First::Created { name: "Ada".into() }, First::Moved(1, -2), First::Ended];
            let new = [Today::Opened { name: "Ada".into() }, Today::Moved(1, -2), Today::Closed];
            assert_eq!(reread::<_, Today>(&old).await.unwrap(), new);
        }

        #[tokio::test]
        async fn upcasters_chain_from_any_revision_and_can_drop_events() {
            let old = [First::Paid { euros: 2 }, First::Pinged, First::Paid { euros: 0 }];
            assert_eq!(reread::<_, Today>(&old).await.unwrap(), [Today::Settled(in_euros(200))]);
            let newer = [Second::Paid(Cents { cents: 5 })];
            assert_eq!(reread::<_, Today>(&newer).await.unwrap(), [Today::Settled(in_euros(5))]);
        }

        #[tokio::test]
        async fn an_added_field_takes_its_default_or_is_an_error_but_never_a_guess() {
            let name = || "Ada".to_owned();
            let read = reread::<_, Widened>(&[First::Ended, First::Created { name: name() }]).await;
            if $describes_itself {
                let ended = Widened::Ended { reason: String::new() };
                assert_eq!(read.unwrap(), [ended, Widened::Created { age: None, name: name() }]);
            } else {
                assert_eq!(unreadable(read).name, "Ended");
            }
        }

        #[tokio::test]
        async fn internally_tagged_and_untagged_enums_are_read_back_or_never_stored() {
            let name = || "Ada".to_owned();
            let tagged = [Tagged::Pinged, Tagged::Created { name: name() }];
            let untagged = [Untagged::Paid { euros: 1 }, Untagged::Created { name: name() }];
            if $describes_itself {
                let later = [TaggedLater::Pinged, TaggedLater::Opened { name: name() }];
                assert_eq!(reread::<_, TaggedLater>(&tagged).await.unwrap(), later);
                assert_eq!(reread::<_, Untagged>(&untagged).await.unwrap(), untagged);
            } else {
                assert_never_stored(&tagged).await;
                assert_never_stored(&untagged).await;
            }
            assert_never_stored(&[Untagged::Refunded { euros: 1 }]).await;
        }

        #[tokio::test]
        async fn an_unreadable_event_is_named_by_entity_version_and_type() {
            let event = unreadable(reread::<_, Second>(&[First::Paid { euros: 1 }]).await);
            assert_eq!(
                event.to_string(),
                "event 1 of diary \"d\", a Paid of revision 1, is unreadable: \
                 no upcaster reads revision 1, and the program has revision 2"
            );
            let event = unreadable(reread::<_, Second>(&[First::Pinged]).await);
            assert_eq!(event.reason, "no variant or upcaster is named Pinged");
        }
    })*};
}

under_each_codec! {
    message_pack: describes_itself = true,
    json: describes_itself = true,
    bincode: describes_itself = false
}

#[tokio::test]
async fn three_codecs_share_one_history_in_which_dropped_events_keep_their_versions() {
    let store = Store::memory();
    write(&store, &[json::First::Paid { euros: 1 }, json::First::Pinged]).await.unwrap();
    write(&store, &[bincode::First::Paid { euros: 2 }]).await.unwrap();
    write(&store, &[message_pack::First::Paid { euros: 3 }]).await.unwrap();
    assert_eq!(write(&store, &[Today::Closed]).await, Ok(5));

    let app = program::<Today>().open(&store).await.unwrap();
    let commits: Vec<_> = app.commits().tagged("money").read().try_collect().await.unwrap();
    let facts = commits.iter().flat_map(|commit| commit.facts::<Diary<Today>>().unwrap());
    let expected =
        [(1, 100), (3, 200), (4, 300)].map(|(at, sum)| (at, Today::Settled(in_euros(sum))));
    assert_eq!(Vec::from_iter(facts.map(|fact| (fact.version, fact.event.clone()))), expected);
    assert_eq!(app.entity::<Diary<Today>>("d").at(3).await.unwrap().value.0.len(), 2);
}

events! {
    #[event(codec = json)]
    struct Measured { value: f64 }
}

#[tokio::test]
async fn a_value_that_would_never_decode_is_refused_although_others_of_its_type_are_stored() {
    assert_eq!(write(&Store::memory(), &[Measured { value: 0.1 }]).await, Ok(1));
    assert_never_stored(&[Measured { value: 0.1 }, Measured { value: f64::NAN }]).await;
}

#[test]
#[should_panic(expected = "its field `value` would not decode again")]
fn the_test_kit_catches_a_value_that_would_never_decode() {
    let _ = Diary::given([Measured { value: 0.1 }]).when(vec![Measured { value: f64::NAN }]);
}

#[tokio::test]
async fn a_circular_or_panicking_upcaster_is_an_error() {
    fn broken() -> Vec<Upcaster> {
        vec![
            Upcaster::new("Paid", 1, |euros: Euros| Some(euros)).becomes("Paid", 1),
            Upcaster::new("Moved", 1, |_: (i8, i8)| -> Option<()> { panic!("off the map") }),
        ]
    }
    events! {
        #[event(upcasters = broken)]
        enum Broken { #[event(revision = 2)] Paid(Cents) }
    }
    let circular = unreadable(reread::<_, Broken>(&[json::First::Paid { euros: 1 }]).await);
    assert!(circular.reason.contains("no upcaster reads revision 1"), "{circular}");
    let panicked = unreadable(reread::<_, Broken>(&[json::First::Moved(0, 0)]).await);
    assert!(panicked.reason.contains("off the map"), "{panicked}");
}

#[tokio::test]
async fn an_unreadable_event_halts_a_handler_and_is_an_error_to_a_subscriber() {
    struct Idle;

    #[async_trait]
    impl Handle<Diary<Today>> for Idle {
        async fn handle(
            &self,
            _: &Fact<'_, Diary<Today>>,
            _: &Delivery,
        ) -> Result<(), HandlerError> {
            Ok(())
        }
    }

    let store = Store::memory();
    write(&store, &[Measured { value: 0.1 }]).await.unwrap();
    let idle = Handler::new("idle", Start::Beginning, Idle).of::<Diary<Today>>();
    let app = program::<Today>().handler(idle).open(&store).await.unwrap();
    let halted = app.handler("idle").caught_up().await.unwrap_err().to_string();
    assert!(halted.contains("event 1 of diary \"d\", a Measured"), "{halted}");

    let commit = app.commits().read().try_next().await.unwrap().unwrap();
    let facts = commit.facts::<Diary<Today>>().map(|facts| facts.len());
    assert_eq!(unreadable(facts.map_err(Error::from)).name, "Measured");
}
