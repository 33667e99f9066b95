//! Transfers between accounts, with a view of a row for each, and the choice of those accounts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use evenfold::{
    Aggregate, App, Context, Decide, Decision, Event, Evolve, Fact, Project, Projection, Row, emit,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::load::closed_loop;

pub const ACCOUNTS: u64 = 100_000;
pub const CLIENTS: u64 = 256;
/// No account can run dry in a benchmark's time, so every transfer stores two events.
pub const OPENING_BALANCE: u64 = 1 << 40;

/// How often each account is picked.
#[derive(Clone)]
pub struct Popularity {
    /// The share of the picks that goes to the accounts up to each.
    cumulative: Arc<[f64]>,
}

impl Popularity {
    /// The nth account is picked in proportion to n to the power of `-exponent`, so 0 is uniform.
    /// At 1.5 the first is in nearly two of three transfers.
    pub fn zipf(exponent: f64) -> Self {
        let mut sum = 0.0;
        let add = |rank| {
            sum += (rank as f64).powf(-exponent);
            sum
        };
        let sums: Vec<f64> = (1..=ACCOUNTS).map(add).collect();
        Self { cumulative: sums.into_iter().map(|partial| partial / sum).collect() }
    }

    /// Two different accounts and an amount.
    pub fn transfer(&self, seed: u64) -> (u64, u64, u64) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let amount = rng.u64(1..1000);
        let mut pick = || {
            let share = rng.f64();
            self.cumulative.partition_point(|&up_to| up_to < share) as u64
        };
        let from = pick();
        loop {
            match pick() {
                to if to != from => return (from, to, amount),
                _ => {}
            }
        }
    }
}

#[derive(Clone, Serialize, Deserialize, Event)]
enum AccountEvent {
    Deposited { amount: u64 },
    Withdrawn { amount: u64 },
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "account", event = AccountEvent, id = u64, rejection = Overdrawn)]
struct Account {
    balance: u64,
}

#[derive(Debug)]
struct Overdrawn;

impl Evolve for Account {
    fn evolve(&mut self, event: &AccountEvent) {
        match event {
            AccountEvent::Deposited { amount } => self.balance += amount,
            AccountEvent::Withdrawn { amount } => self.balance -= amount,
        }
    }
}

struct Deposit(u64);

impl Decide<Deposit> for Account {
    type Reply = ();

    fn decide(&self, &Deposit(amount): &Deposit, _: &Context<Self>) -> Decision<Self> {
        Ok(emit(AccountEvent::Deposited { amount }))
    }
}

struct Withdraw(u64);

impl Decide<Withdraw> for Account {
    type Reply = ();

    fn decide(&self, &Withdraw(amount): &Withdraw, _: &Context<Self>) -> Decision<Self> {
        if amount > self.balance {
            Err(Overdrawn)
        } else {
            Ok(emit(AccountEvent::Withdrawn { amount }))
        }
    }
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "statement", from = Account)]
struct Statement {
    events: u64,
    balance: u64,
}

impl Project<Account> for Statement {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        row.events += 1;
        match fact.event {
            AccountEvent::Deposited { amount } => row.balance += amount,
            AccountEvent::Withdrawn { amount } => row.balance -= amount,
        }
    }
}

/// What each request does to the accounts that were picked for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    /// A single command to the first.
    Deposit,
    Transfer,
}

pub struct Measured {
    /// Requests a second, with the time until the view has confirmed them all.
    pub rate: f64,
    /// How many more times a closure ran than there were transfers.
    pub retries: u64,
}

/// Opens every account in an empty store, and then measures.
pub async fn measure(
    location: &str,
    request: Request,
    popularity: Popularity,
    time: Duration,
) -> Result<Measured> {
    let app =
        App::builder().aggregate::<Account>().projection::<Statement>().open(location).await?;
    let (view, runs) = (app.view::<Statement>(), Arc::new(AtomicU64::new(0)));
    let open = |id| app.entity::<Account>(id).send(Deposit(OPENING_BALANCE)).into_future();
    stream::iter(0..ACCOUNTS)
        .map(open)
        .buffer_unordered(1024)
        .try_for_each(async |_| Ok(()))
        .await?;
    view.caught_up().await?;

    let (began, sender, counted) = (Instant::now(), app.clone(), runs.clone());
    let done = closed_loop(CLIENTS, time, move |seed| {
        let ((from, to, amount), app) = (popularity.transfer(seed), sender.clone());
        let runs = counted.clone();
        async move {
            let from = app.entity::<Account>(from);
            if request == Request::Deposit {
                return Ok(from.send(Deposit(amount)).await.map(drop)?);
            }
            let transfer = app.transact((from, app.entity::<Account>(to)), move |(from, to)| {
                runs.fetch_add(1, Relaxed);
                from.send(Withdraw(amount))?;
                to.send(Deposit(amount))
            });
            Ok(transfer.await.map(drop)?)
        }
    })
    .await?;
    view.caught_up().await?;
    let rate = done as f64 / began.elapsed().as_secs_f64();

    let add = |(events, held), item: evenfold::Item<Statement>| {
        (events + item.row.events, held + item.row.balance)
    };
    let (events, held) = view.scan().confirmed().fold((0, 0), add).await?.value;
    let due = ACCOUNTS + if request == Request::Transfer { 2 * done } else { done };
    ensure!(events == due, "the view has {events} events, and should have {due}");
    let is_balanced = request == Request::Deposit || held == ACCOUNTS * OPENING_BALANCE;
    ensure!(is_balanced, "transfers have changed the sum of the balances");
    app.shutdown().await;
    Ok(Measured { rate, retries: runs.load(Relaxed).saturating_sub(done) })
}
