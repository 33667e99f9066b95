//! What views and handlers have in common: supervision, catching up, leases and checkpoints.

mod catching_up;
#[cfg(any(feature = "postgres", feature = "nats"))]
mod lazy_checkpoints;
mod leases;
mod retagging;
mod stale_owners;
mod supervision;

use std::time::Duration;

use evenfold::{App, Builder, Delivery, Fact, Handle, Handler, HandlerError, Position};
use evenfold::{ShardState, Start, async_trait};
use evenfold_tests::bank::{Account, Deposit};

/// Long enough never to decide a test.
const LONG: Duration = Duration::from_secs(100);

pub struct Quiet;

#[async_trait]
impl Handle<Account> for Quiet {
    async fn handle(&self, _: &Fact<'_, Account>, _: &Delivery) -> Result<(), HandlerError> {
        Ok(())
    }
}

/// A handler that does nothing with deposits and withdrawals, and is not given notes.
pub fn quiet(name: &str) -> Handler<Quiet> {
    Handler::new(name, Start::Beginning, Quiet).of::<Account>().tagged("money")
}

fn accounts() -> Builder {
    App::builder().aggregate::<Account>().timeout(LONG).lease(LONG)
}

async fn deposit(app: &App, id: &str, amount: u64) -> Position {
    app.entity::<Account>(id).send(Deposit(amount)).await.unwrap().position
}

/// The states of the shards of all views, and then of all handlers.
async fn states(app: &App) -> Vec<ShardState> {
    let status = app.status().await;
    let processors = status.views.into_iter().chain(status.handlers);
    processors.flat_map(|processor| processor.shards).map(|shard| shard.state).collect()
}
