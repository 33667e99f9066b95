// The account and the view that the API docs' examples share. No module declares this file: each
// example includes it in a hidden line.

pub use std::time::Duration;

pub use evenfold::*;
pub use serde::{Deserialize, Serialize};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Event)]
pub enum AccountEvent {
    Deposited { amount: u64 },
    Withdrawn { amount: u64 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the balance is too low")]
    InsufficientFunds,
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "account", event = AccountEvent, rejection = Refusal)]
pub struct Account {
    pub balance: u64,
}

impl Evolve for Account {
    fn evolve(&mut self, event: &AccountEvent) {
        match event {
            AccountEvent::Deposited { amount } => self.balance += amount,
            AccountEvent::Withdrawn { amount } => self.balance -= amount,
        }
    }
}

#[derive(Clone)]
pub struct Deposit(pub u64);

impl Decide<Deposit> for Account {
    type Reply = u64;

    fn decide(&self, &Deposit(amount): &Deposit, _: &Context<Self>) -> Decision<Self, u64> {
        Ok(emit(AccountEvent::Deposited { amount }).reply(self.balance + amount))
    }
}

pub struct Withdraw(pub u64);

impl Decide<Withdraw> for Account {
    type Reply = u64;

    fn decide(&self, &Withdraw(amount): &Withdraw, _: &Context<Self>) -> Decision<Self, u64> {
        let left = self.balance.checked_sub(amount).ok_or(Refusal::InsufficientFunds)?;
        Ok(emit(AccountEvent::Withdrawn { amount }).reply(left))
    }
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "statement", from = Account)]
pub struct Statement {
    #[index]
    pub paid_in: u64,
}

impl Project<Account> for Statement {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        if let AccountEvent::Deposited { amount } = fact.event {
            row.paid_in += amount;
        }
    }
}
