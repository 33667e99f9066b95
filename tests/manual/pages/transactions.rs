use evenfold::{App, Delivery, Fact, RejectedBy, SendError};

use crate::entities::{Account, Deposit, Withdraw};

async fn transactions(app: App, request_id: &str) -> crate::Outcome {
    // block 1
    // block 2
    // block 4
    Ok(())
}

async fn in_a_handler(fact: &Fact<'_, Account>, delivery: &Delivery) -> crate::Outcome {
    // block 3
    Ok(())
}
