//! The bank's next release, which has a variant that the first cannot read.

use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, Fact, Project, Projection};
use evenfold::{Route, Row, emit};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize, Event)]
pub enum AccountEvent {
    /// The first release has revision 1.
    #[event(revision = 2)]
    Noted {
        lines: Vec<String>,
    },
    #[event(tag = "money")]
    Deposited {
        amount: u64,
    },
    #[event(tag = "money")]
    Withdrawn {
        amount: u64,
    },
    Rewarded {
        amount: u64,
    },
}

impl AccountEvent {
    pub fn amount(&self) -> u64 {
        match self {
            Self::Deposited { amount } | Self::Rewarded { amount } => *amount,
            Self::Noted { .. } | Self::Withdrawn { .. } => 0,
        }
    }
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "account", event = AccountEvent)]
pub struct Account {
    pub balance: u64,
}

impl Evolve for Account {
    fn evolve(&mut self, event: &AccountEvent) {
        self.balance += event.amount();
    }
}

impl Decide<AccountEvent> for Account {
    type Reply = u64;

    fn decide(&self, event: &AccountEvent, _: &Context<Self>) -> Decision<Self, u64> {
        Ok(emit(event.clone()).reply(self.balance + event.amount()))
    }
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize, Projection)]
#[projection(name = "totals", from = Account, key = ())]
pub struct Totals {
    pub events: u64,
    pub held: u64,
}

impl Route<Account> for Totals {
    fn keys(_: &Fact<Account>) -> Vec<()> {
        vec![()]
    }
}

impl Project<Account> for Totals {
    fn project(row: &mut Row<Self>, fact: &Fact<Account>) {
        row.events += 1;
        row.held += fact.event.amount();
    }
}
