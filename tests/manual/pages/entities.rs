use std::time::Duration;

use evenfold::{Aggregate, App, Context, Decide, Decision, Event, Evolve, Id, emit};
use serde::{Deserialize, Serialize};

// block 1
// block 2

async fn using() -> crate::Outcome {
    // block 3
    Ok(())
}

// block 4
// block 5
// block 6

fn memory() {
    // block 7
}

// The rest is for the other pages, which go on with this account.

#[derive(Clone, Serialize)]
pub struct Deposit(pub u64);

impl Decide<Deposit> for Account {
    type Reply = u64;

    fn decide(&self, &Deposit(amount): &Deposit, _: &Context<Self>) -> Decision<Self, u64> {
        Ok(emit(AccountEvent::Deposited { amount }).reply(self.balance + amount))
    }
}
