use evenfold::personal::{Erased, Erasure, Erasures};
use evenfold::testing::Given;
use evenfold::unique::{Claim, Unique};
use evenfold::web::Live;
use evenfold::{Aggregate, App, Context, Decide, Decision, Event, Evolve, emit};
use evenfold::{Delivery, Fact, Handle, HandlerError, Project, Projection, Row, async_trait};
use serde::{Deserialize, Serialize};

// block 2

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "profile", from = User)]
struct Profile {
    email: Personal<String>,
}

impl Project<User> for Profile {
    fn project(row: &mut Row<Self>, fact: &Fact<User>) {
        let UserEvent::SignedUp { email } = fact.event;
        row.email = email.clone();
    }
}

async fn in_a_service(live: Live) -> crate::Outcome {
    // block 3
    // block 4
    // block 5
    // block 1
    // block 6
    // block 8
    // block 9
    // block 10
    Ok(())
}

struct MailingList;

impl MailingList {
    async fn unsubscribe(&self, subject: &str) -> crate::Outcome {
        Ok(())
    }
}

// block 7

#[test]
fn testing() {
    // block 11
}
