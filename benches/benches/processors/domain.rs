//! A sensor whose alarms are rare, and views that read only those.

use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, Fact, Project, Projection};
use evenfold::{Route, Row, Sources, emit};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, Event)]
pub enum Signal {
    Measured,
    #[event(tag = "rare")]
    Alarmed,
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "sensor", event = Signal, id = u64)]
pub struct Sensor;

impl Evolve for Sensor {
    fn evolve(&mut self, _: &Signal) {}
}

impl Decide<Signal> for Sensor {
    type Reply = ();

    fn decide(&self, signal: &Signal, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(signal.clone()))
    }
}

/// One of up to 30 views that differ in their names.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alarms<const NUMBER: usize, const SHARDS: u16 = 1>(pub u64);

impl<const NUMBER: usize, const SHARDS: u16> Projection for Alarms<NUMBER, SHARDS> {
    const NAME: &'static str = "abcdefghijklmnopqrstuvwxyzabcd".split_at(NUMBER + 1).0;
    const SHARDS: u16 = SHARDS;
    const TAGS: &'static [&'static str] = &["rare"];
    type Key = u64;

    fn sources(sources: &mut impl Sources<Self>) {
        sources.add::<Sensor>();
    }
}

impl<const NUMBER: usize, const SHARDS: u16> Route<Sensor> for Alarms<NUMBER, SHARDS> {
    fn keys(fact: &Fact<Sensor>) -> Vec<u64> {
        vec![*fact.id]
    }
}

impl<const NUMBER: usize, const SHARDS: u16> Project<Sensor> for Alarms<NUMBER, SHARDS> {
    fn project(row: &mut Row<Self>, _: &Fact<Sensor>) {
        row.0 += 1;
    }
}
