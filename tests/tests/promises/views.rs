//! The read side: queries, live results, rebuilds, shards and failures.

mod failures;
mod filters;
pub mod hindered;
mod isolation;
mod lag;
mod model;
mod pending;
mod projections;
mod queries;
mod rebuilds;
mod search;
mod shards;
mod states;
mod wakeups;
mod watches;

use std::time::Duration;

use evenfold::{App, Builder, ProcessorStatus, Update, Watch};
use evenfold_tests::bank::{Account, Deposit};
use evenfold_tests::wait::in_time;
use futures::StreamExt;

/// Long enough never to decide a test.
const PATIENT: Duration = Duration::from_secs(100);

fn accounts() -> Builder {
    App::builder().aggregate::<Account>().timeout(PATIENT).lease(PATIENT)
}

async fn deposit(app: &App, id: &str, amount: u64) -> evenfold::Position {
    app.entity::<Account>(id).send(Deposit(amount)).timeout(PATIENT).await.unwrap().position
}

/// Pays `amount` into each of the accounts `0` to `count - 1`.
async fn deposit_in_each(app: &App, count: u64, amount: u64) {
    let one = async |number: u64| deposit(app, &number.to_string(), amount).await;
    futures::future::join_all((0..count).map(one)).await;
}

/// The status of the app's first view.
async fn status(app: &App) -> ProcessorStatus {
    app.status().await.views.remove(0)
}

async fn next<T>(watch: &mut Watch<T>) -> Update<T> {
    in_time("the watcher is told", watch.next()).await.unwrap().unwrap()
}
