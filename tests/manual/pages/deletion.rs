use std::time::Duration;

use evenfold::{
    App, Batch, Context, Decide, Decision, Delivery, Error, Fact, Invalid, Project, Projection,
    Route, Row, SendError, emit,
};
use serde::{Deserialize, Serialize};

use crate::entities::{Account, AccountEvent, Deposit};

async fn purging(batch: &Batch) -> crate::Outcome {
    // block 1
    // block 4
    // block 5
    // block 6
    Ok(())
}

// block 2

async fn in_a_handler(delivery: &Delivery) -> crate::Outcome {
    // block 3
    Ok(())
}

// block 7

impl Route<Account> for DepositsByDay {
    fn keys(_: &Fact<Account>) -> Vec<u32> {
        Vec::new()
    }
}

impl Project<Account> for DepositsByDay {
    fn project(_: &mut Row<Self>, _: &Fact<Account>) {}
}
