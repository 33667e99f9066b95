use evenfold::testing::{Baseline, Given};
use evenfold::{Aggregate, App, Builder, Event, Evolve};
use serde::{Deserialize, Serialize};

use self::AccountEvent::{Deposited, Withdrawn};

#[derive(Clone, Serialize, Deserialize, Event)]
enum AccountEvent {
    Deposited { amount: u64 },
    Withdrawn { amount: u64 },
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "account", event = AccountEvent)]
struct Account;

impl Evolve for Account {
    fn evolve(&mut self, _: &AccountEvent) {}
}

fn program() -> Builder {
    App::builder().aggregate::<Account>()
}

async fn before_deploying() -> crate::Outcome {
    // block 1
    Ok(())
}

// The page has no file for it to read.
#[ignore = "it is only compiled"]
// block 2
