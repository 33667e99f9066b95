//! The people who ask for help, and those who give it.

use evenfold::personal::Personal;
use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, Id, Projection, emit};
use serde::{Deserialize, Serialize};

/// It is also the subject of all that is personal about them.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize, Id)]
pub struct PersonId(pub u32);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
pub enum PersonEvent {
    Registered { name: Personal<String>, email: Personal<String> },
}

#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("a person needs a name")]
    NoName,
    #[error("an email address needs an @")]
    NoAddress,
}

/// As a mirror it is its own view too, from which many names are read at once.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Aggregate, Projection)]
#[aggregate(name = "person", id = PersonId, event = PersonEvent, rejection = Refusal)]
#[projection(name = "people", mirror)]
pub struct Person {
    pub name: Personal<String>,
    pub email: Personal<String>,
}

impl Evolve for Person {
    fn evolve(&mut self, PersonEvent::Registered { name, email }: &PersonEvent) {
        *self = Self { name: name.clone(), email: email.clone() };
    }
}

/// Adds a person, or replaces their name and address.
#[derive(Clone, Deserialize)]
pub struct Register {
    pub name: String,
    pub email: String,
}

impl Decide<Register> for Person {
    type Reply = ();

    fn decide(&self, register: &Register, context: &Context<Self>) -> Decision<Self> {
        let Register { name, email } = register.clone();
        if name.trim().is_empty() {
            return Err(Refusal::NoName);
        }
        if !email.contains('@') {
            return Err(Refusal::NoAddress);
        }
        let (name, email) = (Personal::new(context.id, name), Personal::new(context.id, email));
        Ok(emit(PersonEvent::Registered { name, email }))
    }
}
