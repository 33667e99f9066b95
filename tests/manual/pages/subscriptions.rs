use evenfold::{App, Recorded, Timestamp};

use crate::entities::Account;

async fn export(commit: &Recorded) -> crate::Outcome {
    Ok(())
}

async fn subscriptions(app: App) -> crate::Outcome {
    // block 1
    // block 2
    // block 3
    Ok(())
}
