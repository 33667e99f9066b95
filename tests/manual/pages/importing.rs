use evenfold::{App, Timestamp};

use crate::Outcome;
use crate::entities::{Account, Deposit};

struct Record {
    id: String,
    account: String,
    amount: u64,
    time: Timestamp,
}

async fn import(app: App, records: Vec<Record>) -> Outcome {
    // block 1
    Ok(())
}
