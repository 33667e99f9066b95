use std::time::Duration;

use evenfold::{App, Invalid, SendError};

use crate::entities::{Account, Deposit, Withdraw};

async fn sending(app: App, request_id: &str) -> crate::Outcome {
    // block 1
    // block 2
    // block 3
    // block 4
    // block 5
    // block 6
    // block 7
    Ok(())
}

#[tokio::test]
async fn the_page_runs_as_it_says() -> crate::Outcome {
    let app = App::builder().aggregate::<Account>().open("memory:").await?;
    app.entity::<Account>("acc-1").send(Deposit(1000)).await?;
    sending(app, "request-1").await
}
