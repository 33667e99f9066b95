use evenfold::{Aggregate, Event, Evolve, Key, Projection};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, Event)]
struct Turned;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Aggregate, Projection)]
#[aggregate(name = "dial", event = Turned)]
#[projection(name = "dials", mirror)]
struct Dial {
    #[index]
    owner: Option<std::net::IpAddr>,
}

impl Evolve for Dial {
    fn evolve(&mut self, _: &Turned) {}
}

#[derive(Clone, Key)]
struct Place {
    town: String,
    height: usize,
}

fn main() {}
