//! The test kits seal too, and let a test say what it expects in clear.

use std::panic::catch_unwind;

use evenfold::personal::Personal;
use evenfold::testing::{Given, Projected, transact};
use evenfold::{Context, Decide, Decision, Timestamp, reply};
use evenfold_tests::members::*;

fn about(subject: &str, text: &str) -> Personal<String> {
    Personal::new(subject, text.to_owned())
}

fn named(subject: &str, name: &str) -> MemberEvent {
    MemberEvent::Named { name: about(subject, name) }
}

#[test]
fn events_replies_states_timers_rows_and_transactions_are_compared_by_their_values() {
    let renamed = Member::given_for("ada", [named("ada", "A")]).when(rename("Ada"));
    let renamed = renamed.then([named("ada", "Ada")]).replies(about("ada", "Ada"));
    assert_eq!(renamed.state().name, about("ada", "Ada"));
    let reminded = renamed.next().when(RemindAt(Timestamp::EPOCH, "tea".into()));
    let reminded = reminded.timers([("reminder", Timestamp::EPOCH, Remind(about("ada", "tea")))]);
    Card::from_events(reminded.next()).has("ada", Card { name: about("ada", "Ada"), events: 2 });

    let both = (Member::given_for("ada", []), Member::given_for("bo", []));
    let (_, (_, bo)) = transact(both, |(_, bo)| bo.send(rename("Bo"))).unwrap();
    bo.then([named("bo", "Bo")]);
}

#[test]
fn another_value_or_another_subject_fails_the_test() {
    for (subject, name) in [("ada", "Bo"), ("bo", "Ada")] {
        let test =
            || drop(Member::given_for("ada", []).when(rename("Ada")).then([named(subject, name)]));
        assert!(catch_unwind(test).is_err(), "{subject} {name}");
    }
}

struct IsCalled(&'static str);

impl Decide<IsCalled> for Member {
    type Reply = bool;

    fn decide(&self, IsCalled(name): &IsCalled, context: &Context<Self>) -> Decision<Self, bool> {
        Ok(reply(self.name == about(context.id, name)))
    }
}

#[test]
fn a_decision_can_no_more_look_inside_a_stored_value_than_in_an_app() {
    Member::given_for("ada", [named("ada", "Ada")]).when(IsCalled("Ada")).replies(false);
}
