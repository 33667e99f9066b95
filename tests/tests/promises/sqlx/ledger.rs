//! A read model that adds a row for each deposit, and has whatever trouble a test asks for.

use std::time::Duration;

use evenfold::{App, Batch, Builder, Commits, HandlerError, SqlReadModel, async_trait};
use evenfold_tests::bank::{Account, AccountEvent};
use evenfold_tests::wait::in_time;
use sqlx::{Executor, PgConnection, Postgres, Sqlite, SqliteConnection};
use tokio::sync::watch;

pub fn accounts() -> Builder {
    let long = Duration::from_secs(100);
    App::builder().aggregate::<Account>().timeout(long).lease(long)
}

/// What happens after a deposit's row has been written.
#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    None,
    Fails,
    /// It ignores an error that has ended the transaction.
    HidesARollback,
    /// It waits until the trouble is another.
    Stalls,
    PanicsOn(u64),
}

#[derive(Clone)]
pub struct Ledger {
    pub was: Option<&'static str>,
    /// What it multiplies amounts by.
    pub factor: u64,
    pub trouble: watch::Sender<Trouble>,
    pub has_stalled: watch::Sender<bool>,
}

impl Default for Ledger {
    fn default() -> Self {
        let (trouble, has_stalled) = (watch::Sender::new(Trouble::None), watch::Sender::new(false));
        Self { was: None, factor: 1, trouble, has_stalled }
    }
}

impl Ledger {
    pub async fn until_stalled(&self) {
        let mut has_stalled = self.has_stalled.subscribe();
        in_time("it stalls", has_stalled.wait_for(|it| *it)).await.unwrap();
    }
}

macro_rules! ledger_on {
    ($database:ty, $connection:ty, $ends_the_transaction:literal) => {
        #[async_trait]
        impl SqlReadModel<$database> for Ledger {
            fn select(&self, all: Commits) -> Commits {
                all.of::<Account>().tagged("money")
            }

            fn was(&self) -> Option<&str> {
                self.was
            }

            async fn apply(
                &self,
                sql: &mut $connection,
                batch: &Batch,
            ) -> Result<(), HandlerError> {
                let trouble = *self.trouble.borrow();
                for amount in amounts(batch)? {
                    let insert = sqlx::query("insert into amounts values ($1)");
                    insert.bind(i64::try_from(amount * self.factor)?).execute(&mut *sql).await?;
                    match trouble {
                        Trouble::None => {}
                        Trouble::Fails => _ = sql.execute("select * from nowhere").await?,
                        Trouble::HidesARollback => _ = sql.execute($ends_the_transaction).await,
                        Trouble::Stalls => {
                            self.has_stalled.send_replace(true);
                            self.trouble.subscribe().wait_for(|now| *now != trouble).await?;
                        }
                        Trouble::PanicsOn(bad) => assert_ne!(amount, bad),
                    }
                }
                Ok(())
            }
        }
    };
}

ledger_on!(Sqlite, SqliteConnection, "insert or rollback into amounts values (null)");
ledger_on!(Postgres, PgConnection, "insert into amounts values (null)");

fn amounts(batch: &Batch) -> Result<Vec<u64>, HandlerError> {
    let mut amounts = Vec::new();
    for commit in &batch.commits {
        for fact in commit.facts::<Account>()? {
            let &AccountEvent::Deposited { amount } = fact.event else { panic!("not asked for") };
            amounts.push(amount);
        }
    }
    Ok(amounts)
}
