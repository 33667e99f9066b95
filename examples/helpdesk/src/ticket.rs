//! A ticket: what can happen to it, and its rules.

use std::time::Duration;

use evenfold::personal::Personal;
use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, Key, Timestamp, emit, reply};
use serde::{Deserialize, Serialize};

use crate::person::PersonId;

/// The key of the timer that marks a ticket as overdue.
const DEADLINE: &str = "deadline";

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize, Key)]
#[serde(rename_all = "lowercase")]
pub enum Team {
    #[default]
    Support,
    Billing,
    Engineering,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
pub enum TicketEvent {
    Opened { requester: PersonId, subject: Personal<String>, team: Team, deadline: Timestamp },
    Assigned { assignee: PersonId },
    Moved { team: Team },
    FellOverdue,
    Closed { requester: PersonId, answer: Option<Personal<String>> },
}

#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("a ticket needs a subject")]
    NoSubject,
    #[error("there is already a ticket with this id")]
    Taken,
    #[error("there is no such ticket")]
    Unknown,
    #[error("the ticket is closed")]
    Closed,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Stage {
    #[default]
    Unknown,
    Open,
    Closed,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "ticket", event = TicketEvent, rejection = Refusal, timer = Expire)]
pub struct Ticket {
    pub requester: PersonId,
    pub subject: Personal<String>,
    team: Team,
    stage: Stage,
}

impl Evolve for Ticket {
    fn evolve(&mut self, event: &TicketEvent) {
        match *event {
            TicketEvent::Opened { requester, ref subject, team, .. } => {
                *self = Self { requester, subject: subject.clone(), team, stage: Stage::Open };
            }
            TicketEvent::Moved { team } => self.team = team,
            TicketEvent::Closed { .. } => self.stage = Stage::Closed,
            TicketEvent::Assigned { .. } | TicketEvent::FellOverdue => {}
        }
    }
}

impl Ticket {
    fn must_be_open(&self) -> Result<(), Refusal> {
        match self.stage {
            Stage::Unknown => Err(Refusal::Unknown),
            Stage::Open => Ok(()),
            Stage::Closed => Err(Refusal::Closed),
        }
    }
}

/// Opens a ticket with the support team. It is due in a day, or in four hours if it is urgent.
#[derive(Clone, Deserialize)]
pub struct Open {
    pub requester: PersonId,
    pub subject: String,
    #[serde(default)]
    pub urgent: bool,
}

impl Decide<Open> for Ticket {
    type Reply = ();

    fn decide(&self, open: &Open, context: &Context<Self>) -> Decision<Self> {
        let Open { requester, subject, urgent } = open.clone();
        if self.stage != Stage::Unknown {
            return Err(Refusal::Taken);
        }
        if subject.trim().is_empty() {
            return Err(Refusal::NoSubject);
        }
        let subject = Personal::new(requester, subject);
        let deadline = context.now + Duration::from_hours(if urgent { 4 } else { 24 });
        let opened = TicketEvent::Opened { requester, subject, team: Team::Support, deadline };
        Ok(emit(opened).schedule(DEADLINE, deadline, Expire))
    }
}

#[derive(Deserialize)]
pub struct Assign(pub PersonId);

impl Decide<Assign> for Ticket {
    type Reply = ();

    fn decide(&self, &Assign(assignee): &Assign, _: &Context<Self>) -> Decision<Self> {
        self.must_be_open()?;
        Ok(emit(TicketEvent::Assigned { assignee }))
    }
}

/// Hands the ticket to another team. It loses its assignee, and keeps its deadline.
#[derive(Deserialize)]
pub struct Move(pub Team);

impl Decide<Move> for Ticket {
    type Reply = ();

    fn decide(&self, &Move(team): &Move, _: &Context<Self>) -> Decision<Self> {
        self.must_be_open()?;
        Ok(if team == self.team { reply(()) } else { emit(TicketEvent::Moved { team }) })
    }
}

/// Nothing new is stored about a person who has been forgotten, so their tickets take no answer.
#[derive(Deserialize)]
pub struct Close {
    pub answer: Option<String>,
}

impl Decide<Close> for Ticket {
    type Reply = ();

    fn decide(&self, Close { answer }: &Close, _: &Context<Self>) -> Decision<Self> {
        self.must_be_open()?;
        let requester = self.requester;
        let answer = answer.clone().map(|answer| Personal::new(requester, answer));
        Ok(emit(TicketEvent::Closed { requester, answer }).cancel(DEADLINE))
    }
}

/// What the deadline's timer comes back as.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Expire;

impl Decide<Expire> for Ticket {
    type Reply = ();

    fn decide(&self, _: &Expire, _: &Context<Self>) -> Decision<Self> {
        self.must_be_open()?;
        Ok(emit(TicketEvent::FellOverdue))
    }
}
