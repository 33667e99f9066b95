use evenfold::{Aggregate, Event, Evolve};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, Event)]
pub struct Deposited {
    amount: u32,
}

#[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
#[aggregate(name = "account", event = Deposited)]
pub struct Account;

impl Evolve for Account {
    fn evolve(&mut self, _: &Deposited) {}
}

#[cfg(feature = "sqlx")]
mod with_sqlx {
    use evenfold::{App, Context, Decide, Decision, emit};

    use super::{Account, Deposited};

    struct Deposit(u32);

    impl Decide<Deposit> for Account {
        type Reply = ();

        fn decide(&self, &Deposit(amount): &Deposit, _: &Context<Self>) -> Decision<Self> {
            Ok(emit(Deposited { amount }))
        }
    }

    // block 1

    async fn opening(pool: sqlx::PgPool) -> crate::Outcome {
        // block 2
        Ok(())
    }

    fn behind_a_pooler(url: &str) -> crate::Outcome {
        use sqlx::postgres::PgConnectOptions;
        // block 3
        Ok(())
    }
}

mod by_hand {
    use evenfold::{App, Batch, Commits, HandlerError, Position, ReadModel, async_trait};

    use super::Account;

    struct Client;

    impl Client {
        async fn begin(&self) -> Result<Self, HandlerError> {
            Ok(Self)
        }

        async fn get(&self, key: &str) -> Result<Option<u64>, HandlerError> {
            Ok(None)
        }

        async fn get_for_update(&mut self, key: &str) -> Result<Option<u64>, HandlerError> {
            Ok(None)
        }

        async fn add(&mut self, key: &str, amount: u32) -> crate::Outcome {
            Ok(())
        }

        async fn set(&mut self, key: &str, value: u64) -> crate::Outcome {
            Ok(())
        }

        async fn commit(self) -> crate::Outcome {
            Ok(())
        }
    }

    // block 4

    fn opening(client: Client) {
        // block 5
    }
}
