//! The program that wrote the kept stores of format 2. What it declares must stay as it is.

pub mod checks;
pub mod story;

use std::sync::Arc;
use std::time::Duration;

use evenfold::personal::{MasterKey, Personal};
use evenfold::{
    Aggregate, App, Batch, Builder, Clock, Commits, Context, Decide, Decision, Delivery, Event,
    Evolve, Fact, Handle, Handler, HandlerError, Position, Project, Projection, ReadModel,
    Revision, Route, Row, Start, Timestamp, async_trait, emit, emit_all,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
pub enum MemberEvent {
    Named(Personal<String>),
    Said(String),
    Paid(i64),
    Reminded(Personal<String>),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Overdrawn {
    pub by: i64,
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "member", was = "guest", event = MemberEvent)]
#[aggregate(timer = Remind, timer_revision = 2, rejection = Overdrawn, rejection_revision = 3)]
#[snapshot(every = 3, allow_skipped)]
pub struct Member {
    pub name: Personal<String>,
    pub balance: i64,
    /// The events that were folded since it was loaded from a snapshot, or from nothing.
    #[serde(skip)]
    pub replayed: u64,
}

impl Evolve for Member {
    fn evolve(&mut self, event: &MemberEvent) {
        self.replayed += 1;
        match event {
            MemberEvent::Named(name) => self.name = name.clone(),
            MemberEvent::Paid(amount) => self.balance += amount,
            MemberEvent::Said(_) | MemberEvent::Reminded(_) => {}
        }
    }
}

#[derive(Clone)]
pub struct Rename(pub &'static str);

impl Decide<Rename> for Member {
    type Reply = Personal<String>;

    fn decide(&self, name: &Rename, context: &Context<Self>) -> Decision<Self, Self::Reply> {
        let name = Personal::new(context.id, name.0.to_owned());
        Ok(emit(MemberEvent::Named(name.clone())).reply(name))
    }
}

#[derive(Clone, Serialize)]
pub struct Say(pub String);

impl Decide<Say> for Member {
    type Reply = ();

    fn decide(&self, Say(motto): &Say, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(MemberEvent::Said(motto.clone())))
    }
}

/// The reply is the new balance.
#[derive(Clone, Serialize)]
pub struct Pay(pub i64);

impl Decide<Pay> for Member {
    type Reply = i64;
    const REPLY_REVISION: Revision = Revision::new(4, Vec::new);

    fn decide(&self, &Pay(amount): &Pay, _: &Context<Self>) -> Decision<Self, i64> {
        match self.balance + amount {
            balance @ 0.. => Ok(emit(MemberEvent::Paid(amount)).reply(balance)),
            balance => Err(Overdrawn { by: -balance }),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Remind(Personal<String>);

pub struct RemindAt(pub Timestamp, pub Personal<String>);

impl Decide<RemindAt> for Member {
    type Reply = ();

    fn decide(&self, RemindAt(due, text): &RemindAt, _: &Context<Self>) -> Decision<Self> {
        Ok(emit_all([]).schedule("reminder", *due, Remind(text.clone())))
    }
}

impl Decide<Remind> for Member {
    type Reply = ();

    fn decide(&self, Remind(text): &Remind, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(MemberEvent::Reminded(text.clone())))
    }
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "profiles", from = Member, shards = 2)]
pub struct Profile {
    pub name: Personal<String>,
    #[index(words)]
    pub motto: String,
}

impl Project<Member> for Profile {
    fn project(row: &mut Row<Self>, fact: &Fact<Member>) {
        match fact.event {
            MemberEvent::Named(name) => row.name = name.clone(),
            MemberEvent::Said(motto) => row.motto.clone_from(motto),
            _ => {}
        }
    }
}

/// Its one row has the payments of purged members, until it is built again.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "takings", from = Member, key = String, accept_purged, shards = 1)]
pub struct Takings {
    pub total: i64,
}

impl Route<Member> for Takings {
    fn keys(_: &Fact<Member>) -> Vec<String> {
        vec!["all".to_owned()]
    }
}

impl Project<Member> for Takings {
    fn project(row: &mut Row<Self>, fact: &Fact<Member>) {
        if let MemberEvent::Paid(amount) = fact.event {
            row.total += amount;
        }
    }
}

/// Notes the events that it is given.
#[derive(Clone, Default)]
pub struct Greeter(pub Arc<Mutex<Vec<MemberEvent>>>);

#[async_trait]
impl Handle<Member> for Greeter {
    async fn handle(&self, fact: &Fact<'_, Member>, _: &Delivery) -> Result<(), HandlerError> {
        self.0.lock().push(fact.event.clone());
        Ok(())
    }
}

/// A read model with its checkpoint, and the events that it has been given.
#[derive(Clone, Default)]
pub struct Ledger(pub Arc<Mutex<(Position, Vec<MemberEvent>)>>);

#[async_trait]
impl ReadModel for Ledger {
    fn select(&self, all: Commits) -> Commits {
        all.of::<Member>()
    }

    async fn checkpoint(&self) -> Result<Position, HandlerError> {
        Ok(self.0.lock().0)
    }

    async fn apply(&self, batch: &Batch) -> Result<(), HandlerError> {
        let facts = batch.commits.iter().flat_map(|commit| commit.facts::<Member>().unwrap());
        let mut stored = self.0.lock();
        stored.1.extend(facts.map(|fact| fact.event.clone()));
        stored.0 = batch.through;
        Ok(())
    }
}

pub fn club(clock: &Clock, greeter: &Greeter, ledger: &Ledger) -> Builder {
    let greeter = Handler::new("greeter", Start::Beginning, greeter.clone()).of::<Member>();
    App::builder()
        .aggregate::<Member>()
        .projection::<Profile>()
        .projection::<Takings>()
        .handler(greeter.was("mailer").shards(1))
        .read_model("ledger", ledger.clone())
        .purge_after::<Member>(30 * DAY)
        .master_key(MasterKey::from([7; 32]))
        .propagate("desk")
        .clock(clock.clone())
        .lease(Duration::from_secs(2))
        .timeout(Duration::from_secs(120))
}
