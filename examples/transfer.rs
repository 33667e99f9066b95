//! Money moves between two accounts in one transaction, so nobody ever sees it in neither or both.

use evenfold::{Aggregate, App, Context, Decide, Decision, Event, Evolve, emit};
use evenfold::{Projection, RejectedBy, SendError};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, Event)]
enum AccountEvent {
    Deposited { amount: u64 },
    Withdrawn { amount: u64 },
}

#[derive(Debug)]
struct Overdrawn;

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Aggregate, Projection)]
#[aggregate(name = "account", event = AccountEvent, rejection = Overdrawn)]
#[projection(name = "balances", mirror)]
struct Account {
    balance: u64,
}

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
            return Err(Overdrawn);
        }
        Ok(emit(AccountEvent::Withdrawn { amount }))
    }
}

/// Says whether `from` could pay.
async fn transfer(app: &App, from: &str, to: &str, amount: u64) -> anyhow::Result<bool> {
    let accounts = (app.entity::<Account>(from), app.entity::<Account>(to));
    let transfer = app.transact(accounts, move |(from, to)| {
        from.send(Withdraw(amount))?;
        to.send(Deposit(amount))
    });
    match transfer.await {
        Ok(_) => Ok(true),
        Err(SendError::Rejected(RejectedBy::First(Overdrawn))) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

async fn total(app: &App) -> anyhow::Result<u64> {
    Ok(app.view::<Account>().scan().fold(0, |sum, item| sum + item.row.balance).await?.value)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let app = App::builder().aggregate::<Account>().projection::<Account>().open("memory:").await?;
    app.entity::<Account>("ada").send(Deposit(1000)).await?;

    // They all want Ada's account at once. They queue, and none has to try again.
    let pay = async |number: u32| {
        let was_paid = transfer(&app, "ada", &format!("payee-{number}"), 30).await?;
        assert_eq!(total(&app).await?, 1000);
        anyhow::Ok(usize::from(was_paid))
    };
    let paid: usize = try_join_all((0..100).map(pay)).await?.into_iter().sum();
    println!("{paid} of 100 transfers were paid, and the accounts hold {}", total(&app).await?);
    assert_eq!(paid, 33);

    app.shutdown().await;
    Ok(())
}
