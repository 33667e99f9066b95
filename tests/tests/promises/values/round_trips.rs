//! Under each codec, a value is stored exactly if it reads back equal, in every place for one.

use std::fmt::Debug;
use std::time::Duration;

use evenfold::store::Store;
use evenfold::{
    Aggregate, App, Clock, Codec, Context, Decide, Decision, EntityKey, Event, Evolve, Fact,
    Invalid, NoRejection, Project, Projection, Row, SendError, Timestamp, emit, reply,
};
use evenfold_tests::wait::until;
use serde::{Deserialize, Serialize};

use super::shapes::Shape;

const SEEDS: u64 = 250;
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Held {
    seed: u64,
    shape: Shape,
}

impl Held {
    fn of(seed: u64) -> Self {
        Self { seed, shape: Shape::of(seed) }
    }

    /// Whether it comes back equal from the codec's own library.
    fn survives(&self, codec: Codec) -> bool {
        let copy = || match codec {
            Codec::Json => serde_json::from_slice(&serde_json::to_vec(self).ok()?).ok(),
            Codec::Bincode => {
                let config = ::bincode::config::standard().with_limit::<1_000_000>();
                let bytes = ::bincode::serde::encode_to_vec(self, config).ok()?;
                Some(::bincode::serde::decode_from_slice(&bytes, config).ok()?.0)
            }
            _ => rmp_serde::from_slice(&rmp_serde::to_vec_named(self).ok()?).ok(),
        };
        copy().is_some_and(|copy: Self| copy == *self)
    }
}

/// Where a command puts the value with its entity's seed.
enum Place {
    Event,
    Timer,
    Reply,
    StateAndRow,
}

#[track_caller]
fn assert_stored_if(survives: bool, seed: u64, sent: Result<impl Debug, SendError<NoRejection>>) {
    match (sent, survives) {
        (Ok(_), true) => {}
        (Err(SendError::Invalid(Invalid::Unstorable { reason, .. })), false) => {
            assert!(reason.starts_with("its field `shape"), "{:?}: {reason}", Held::of(seed));
        }
        (other, _) => panic!("{:?} gave {other:?}", Held::of(seed)),
    }
}

macro_rules! under_each_codec {
    ($($codec:ident),+) => {$(mod $codec {
        use super::*;

        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
        #[event(codec = $codec)]
        enum Happened {
            Held(Held),
            Seeded(u64),
            Fired { is_equal: bool },
        }

        #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
        #[aggregate(name = "holder", event = Happened, id = u64, timer = Held, codec = $codec)]
        #[snapshot(on_passivation)]
        struct Holder(Held);

        impl Evolve for Holder {
            fn evolve(&mut self, event: &Happened) {
                if let Happened::Seeded(seed) = event {
                    self.0 = Held::of(*seed);
                }
            }
        }

        impl Decide<Held> for Holder {
            type Reply = ();

            fn decide(&self, timer: &Held, on: &Context<Self>) -> Decision<Self> {
                Ok(emit(Happened::Fired { is_equal: *timer == Held::of(*on.id) }))
            }
        }

        impl Decide<Place> for Holder {
            type Reply = Held;

            fn decide(&self, place: &Place, on: &Context<Self>) -> Decision<Self, Held> {
                let held = Held::of(*on.id);
                Ok(match place {
                    Place::Event => emit(Happened::Held(held.clone())),
                    Place::Timer => reply(()).schedule("t", on.now + HOUR, held.clone()),
                    Place::Reply => reply(()),
                    Place::StateAndRow => emit(Happened::Seeded(*on.id)),
                }
                .reply(held))
            }
        }

        #[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
        #[projection(name = "held", from = Holder, event = "Seeded", codec = $codec, park)]
        struct HeldRow(Held);

        impl Project<Holder> for HeldRow {
            fn project(row: &mut Row<Self>, fact: &Fact<Holder>) {
                row.0 = Held::of(*fact.id);
            }
        }

        #[tokio::test]
        async fn a_value_is_stored_exactly_if_it_reads_back_equal() {
            let (store, clock) = (Store::memory(), Clock::manual(Timestamp::EPOCH));
            let open = async || {
                let builder = App::builder().aggregate::<Holder>().projection::<HeldRow>();
                builder.clock(clock.clone()).timeout(HOUR).open(&store).await.unwrap()
            };
            let cases = Vec::from_iter((0..SEEDS).map(|it| (it, Held::of(it).survives(Holder::CODEC))));
            let survivors = cases.iter().filter(|case| case.1).count();
            assert!((15..cases.len() - 15).contains(&survivors), "{survivors} survive");

            let app = open().await;
            for &(seed, survives) in &cases {
                let holder = app.entity::<Holder>(seed);
                assert_stored_if(survives, seed, holder.send(Place::Event).await);
                assert_stored_if(survives, seed, holder.send(Place::Timer).await);
                assert_stored_if(survives, seed, holder.send(Place::Reply).once("k").await);
                holder.send(Place::StateAndRow).await.unwrap();
            }
            app.view::<HeldRow>().caught_up().await.unwrap();
            app.shutdown().await;
            for &(seed, survives) in &cases {
                let entity = EntityKey::new("holder", &seed.to_string());
                assert_eq!(store.snapshots.load(&entity).await.unwrap().is_some(), survives);
            }

            let app = open().await;
            clock.advance(HOUR);
            until("all timers have fired", async || app.timers(1).await.unwrap().is_empty()).await;
            let mut events = vec![Vec::new(); cases.len()];
            let commits: Vec<_> = futures::TryStreamExt::try_collect(app.commits().read()).await.unwrap();
            for fact in commits.iter().flat_map(|commit| commit.facts::<Holder>().unwrap()) {
                events[*fact.id as usize].push(fact.event.clone());
            }
            for ((seed, survives), events) in cases.into_iter().zip(events) {
                let (holder, held) = (app.entity::<Holder>(seed), Held::of(seed));
                assert_eq!(holder.read(|it| it.0.clone()).await.unwrap().value, held);
                let row = app.view::<HeldRow>().get(seed).await.unwrap().value;
                assert_eq!(row.map(|row| row.0), survives.then(|| held.clone()));
                if survives {
                    let repeat = holder.send(Place::Reply).once("k").await.unwrap();
                    assert_eq!((repeat.repeated, &repeat.reply), (true, &held));
                    let fired = Happened::Fired { is_equal: true };
                    assert_eq!(events, [Happened::Held(held), Happened::Seeded(seed), fired]);
                } else {
                    assert_eq!(events, [Happened::Seeded(seed)]);
                }
            }
        }
    })+};
}

under_each_codec!(message_pack, json, bincode);
