use evenfold::{Aggregate, Id};

#[derive(Aggregate)]
#[aggregate(name = "account")]
struct NoEvent;

#[derive(Aggregate)]
#[aggregate(name = "bank account", event = Opened)]
struct SpaceInName;

#[derive(Aggregate)]
#[aggregate(name = "account", event = Opened, event = Closed)]
struct TwoEventTypes;

#[derive(Aggregate)]
#[aggregate(name = "account", event = Opened, tags_revision = 2)]
struct RevisesNoTags;

#[derive(Aggregate)]
#[aggregate(name = "account", event = Opened)]
#[snapshot(after = "10")]
struct NoUnit;

#[derive(Aggregate)]
#[aggregate(name = "account", event = Opened)]
#[snapshot(every = 10, never)]
struct Contradicts;

#[derive(Id)]
struct TwoParts(String, u32);

#[derive(Aggregate)]
#[aggregate(name = "purse", was = "wallet", was = "account", event = Opened)]
struct TwoFirstNames;

fn main() {}
