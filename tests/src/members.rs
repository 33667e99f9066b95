//! The members of a club, whose names, contacts and reminders are personal values.

use std::collections::BTreeMap;

use evenfold::personal::{MasterKey, Personal};
use evenfold::{
    Aggregate, App, Builder, Context, Decide, Decision, Error, Event, Evolve, Fact, Project,
    Projection, Row, Timestamp, emit, emit_all,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Contact {
    Phone { number: Personal<String> },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
pub enum MemberEvent {
    Named {
        name: Personal<String>,
    },
    /// Each contact is about the member under whose id it is.
    Met {
        contacts: BTreeMap<String, Vec<Option<Contact>>>,
    },
    Reminded {
        text: Personal<String>,
    },
    Counted(u64),
}

#[derive(Debug, Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "member", event = MemberEvent, timer = Remind)]
#[snapshot(every = 2)]
pub struct Member {
    pub name: Personal<String>,
    pub counts: Vec<u64>,
}

impl Evolve for Member {
    fn evolve(&mut self, event: &MemberEvent) {
        match event {
            MemberEvent::Named { name } => self.name = name.clone(),
            MemberEvent::Counted(count) => self.counts.push(*count),
            MemberEvent::Met { .. } | MemberEvent::Reminded { .. } => {}
        }
    }
}

/// Its reply is the name.
#[derive(Clone)]
pub struct Rename(pub String);

pub fn rename(name: &str) -> Rename {
    Rename(name.to_owned())
}

impl Decide<Rename> for Member {
    type Reply = Personal<String>;

    fn decide(&self, name: &Rename, context: &Context<Self>) -> Decision<Self, Personal<String>> {
        let name = Personal::new(context.id, name.0.clone());
        Ok(emit(MemberEvent::Named { name: name.clone() }).reply(name))
    }
}

/// Counts, and stores each of these subjects' phone numbers.
pub struct Meet(pub u64, pub Vec<(String, String)>);

impl Decide<Meet> for Member {
    type Reply = ();

    fn decide(&self, Meet(count, numbers): &Meet, _: &Context<Self>) -> Decision<Self> {
        let contact = |(subject, number): &(String, String)| {
            let number = Personal::new(subject, number.clone());
            (subject.clone(), vec![None, Some(Contact::Phone { number })])
        };
        let contacts = numbers.iter().map(contact).collect();
        Ok(emit_all([MemberEvent::Counted(*count), MemberEvent::Met { contacts }]))
    }
}

pub struct RemindAt(pub Timestamp, pub String);

impl Decide<RemindAt> for Member {
    type Reply = ();

    fn decide(&self, RemindAt(due, text): &RemindAt, context: &Context<Self>) -> Decision<Self> {
        Ok(emit_all([]).schedule("reminder", *due, Remind(Personal::new(context.id, text.clone()))))
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Remind(pub Personal<String>);

impl Decide<Remind> for Member {
    type Reply = ();

    fn decide(&self, Remind(text): &Remind, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(MemberEvent::Reminded { text: text.clone() }))
    }
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "card", from = Member)]
pub struct Card {
    pub name: Personal<String>,
    pub events: u64,
}

impl Project<Member> for Card {
    fn project(row: &mut Row<Self>, fact: &Fact<Member>) {
        row.events += 1;
        if let MemberEvent::Named { name } = fact.event {
            row.name = name.clone();
        }
    }
}

pub fn master_key(byte: u8) -> MasterKey {
    MasterKey::from([byte; 32])
}

pub fn club() -> Builder {
    App::builder().aggregate::<Member>().projection::<Card>().master_key(master_key(1))
}

/// The name in a member's state, or `None` if it has been erased.
pub async fn name_of(app: &App, id: &str) -> Result<Option<String>, Error> {
    let name = app.entity::<Member>(id).read(|member| member.name.clone()).await?.value;
    Ok(app.personal().open(&name).await?.get(&name).ok().cloned())
}
