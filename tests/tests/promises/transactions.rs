//! A transaction is stored whole or not at all, is serializable, and no latest read shows half of it.

mod contention;
mod handlers;
mod kills;
mod reading;
mod schedules;
mod sending;
mod uses;
mod web;

use std::time::Duration;

use evenfold::{App, Builder, Entity, RejectedBy, SendError, TransactionReceipt};
use evenfold_tests::bank::{Account, Deposit, Refusal, bank};
use evenfold_tests::smallbank;

/// Long enough never to decide a test.
const PATIENT: Duration = Duration::from_secs(100);

type Transferred = Result<TransactionReceipt<u64>, SendError<RejectedBy<Refusal, Refusal>>>;

fn patient() -> Builder {
    bank().timeout(PATIENT)
}

fn pair(app: &App, first: &str, second: &str) -> (Entity<Account>, Entity<Account>) {
    (app.entity(first), app.entity(second))
}

async fn deposit(app: &App, id: &str, amount: u64) {
    app.entity::<Account>(id).send(Deposit(amount)).await.unwrap();
}

/// It is queued at once, and not when it is first polled.
fn transfer(
    app: &App,
    from: &str,
    to: &str,
    amount: u64,
) -> impl Future<Output = Transferred> + Send + use<> {
    let transaction =
        app.transact(pair(app, from, to), move |(from, to)| smallbank::transfer(from, to, amount));
    started(transaction)
}

/// Polls a request once, so that it is queued before whatever comes next.
fn started<R: IntoFuture<IntoFuture: Unpin>>(request: R) -> impl Future<Output = R::Output> {
    use futures::FutureExt;
    let mut future = request.into_future();
    let early = tokio::task::unconstrained(&mut future).now_or_never();
    async { if let Some(answer) = early { answer } else { future.await } }
}

async fn balances<const N: usize>(app: &App, ids: [&str; N]) -> [u64; N] {
    let mut balances = [0; N];
    for (id, balance) in ids.into_iter().zip(&mut balances) {
        *balance = app.entity::<Account>(id).read(|it| it.balance).await.unwrap().value;
    }
    balances
}
