//! What an entity promises to those who send it commands.

mod abandoned;
mod bounds;
mod commands;
mod conflicts;
mod decoders;
mod kit;
mod limits;
mod memory;
mod once;
mod panics;
mod pipelining;
mod puppet;
mod snapshots;
mod stopping;
mod unknown_appends;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use evenfold::store::Store;
use evenfold::{App, Builder, Entity, Pending, Recorded};
use evenfold_tests::bank::{Account, Deposit};
use evenfold_tests::faults::Faults;
use evenfold_tests::stores::Site;
use evenfold_tests::wait::until;
use futures::TryStreamExt;

/// The timeout of a command that is meant to run into it.
const BRIEFLY: Duration = Duration::from_millis(50);

/// An app of accounts, whose timeout decides no test.
fn accounts() -> Builder {
    App::builder().aggregate::<Account>().timeout(Duration::from_secs(120))
}

async fn in_memory(builder: Builder) -> App {
    builder.open(Store::memory()).await.unwrap()
}

async fn with_faults(builder: Builder, site: &Site) -> (App, Arc<Faults>) {
    let (store, faults) = Faults::around(site.store().await);
    (builder.open(store).await.unwrap(), faults)
}

/// Deposits 1, and keeps that append from the store until [`release`].
async fn hold(account: &Entity<Account>, faults: &Faults) -> Pending<Account, u64> {
    faults.holds_appends.send_replace(true);
    let before = faults.groups.load(SeqCst);
    let pending = account.send(Deposit(1)).enqueue().unwrap();
    until("the append is in flight", async || faults.groups.load(SeqCst) > before).await;
    pending
}

fn release(faults: &Faults) {
    faults.holds_appends.send_replace(false);
}

async fn balance(account: &Entity<Account>) -> u64 {
    account.read(|account| account.balance).await.unwrap().value
}

async fn journal(app: &App) -> Vec<Recorded> {
    app.commits().read().try_collect().await.unwrap()
}

/// The entity's version after each commit in the journal.
async fn versions(app: &App) -> Vec<u64> {
    journal(app).await.iter().map(Recorded::version).collect()
}

/// Asserts that a value matches a pattern, and shows the value if not.
macro_rules! assert_is {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            ref other => panic!("{other:?} is not {}", stringify!($pattern $(if $guard)?)),
        }
    };
}
use assert_is;
