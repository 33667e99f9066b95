use evenfold::{App, Denial, Entity, EntityKey, Envelope};
use evenfold::{Fact, Project, Projection, Row};
use serde::{Deserialize, Serialize};

use crate::Outcome;
use crate::entities::{Account, Deposit, Withdraw};

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "roles", from = Account)]
struct Roles {
    is_clerk: bool,
}

impl Project<Account> for Roles {
    fn project(_: &mut Row<Self>, _: &Fact<Account>) {}
}

async fn send(account: Entity<Account>) -> Outcome {
    // block 1
    Ok(())
}

fn build() {
    // block 2
    // block 3
}
