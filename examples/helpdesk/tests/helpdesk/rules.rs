//! A ticket's rules and its listing, with no store and no runtime.

use std::time::Duration;

use evenfold::Timestamp;
use evenfold::personal::Personal;
use evenfold::testing::{Given, Projected};
use helpdesk::lists::Listing;
use helpdesk::ticket::TicketEvent::{self, Assigned, Closed, FellOverdue, Moved, Opened};
use helpdesk::ticket::{Assign, Close, Expire, Move, Open, Refusal, Team, Ticket};

use crate::desk::{ADA, BO};

fn deadline() -> Timestamp {
    Timestamp::EPOCH + Duration::from_hours(4)
}

fn open(subject: &str) -> Open {
    Open { requester: ADA, subject: subject.into(), urgent: true }
}

fn about_ada(text: &str) -> Personal<String> {
    Personal::new(ADA, text.into())
}

fn opened() -> TicketEvent {
    Opened {
        requester: ADA,
        subject: about_ada("No sound"),
        team: Team::Support,
        deadline: deadline(),
    }
}

#[test]
fn opening_sets_the_deadline_and_closing_cancels_it() {
    Ticket::given([])
        .when(open("No sound"))
        .then([opened()])
        .timers([("deadline", deadline(), Expire)])
        .next()
        .when(Close { answer: Some("Unmute it.".into()) })
        .then([Closed { requester: ADA, answer: Some(about_ada("Unmute it.")) }])
        .timers([]);
}

#[test]
fn a_ticket_is_opened_once_and_with_a_subject() {
    Ticket::given([]).when(open(" ")).rejects(Refusal::NoSubject);
    Ticket::given([opened()]).when(open("No picture")).rejects(Refusal::Taken);
}

#[test]
fn only_an_open_ticket_changes() {
    Ticket::given([]).when(Assign(BO)).rejects(Refusal::Unknown);
    Ticket::given([opened()]).when(Expire).then([FellOverdue]);
    Ticket::given([opened(), Closed { requester: ADA, answer: None }])
        .when(Move(Team::Billing))
        .rejects(Refusal::Closed);
}

#[test]
fn a_move_to_the_same_team_stores_nothing() {
    Ticket::given([opened()])
        .when(Move(Team::Billing))
        .then([Moved { team: Team::Billing }])
        .next()
        .when(Move(Team::Billing))
        .then([]);
}

#[test]
fn a_moved_ticket_loses_its_assignee_and_keeps_its_deadline() {
    let past = [opened(), Assigned { assignee: BO }, Moved { team: Team::Billing }];
    let listing = Listing {
        requester: ADA,
        subject: about_ada("No sound"),
        team: Team::Billing,
        assignee: None,
        deadline: deadline(),
        overdue: false,
    };
    Listing::from_events(Ticket::given_for("sound", past)).has("sound", listing);
}
