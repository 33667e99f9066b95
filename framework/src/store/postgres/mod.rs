//! The store on PostgreSQL, which any number of nodes can share.
//!
//! Every write is one statement, so no lock is held while the server waits for a node to send the
//! next. `schema.sql` has the tables, and the functions behind those statements.

mod connection;
mod failure;
mod frozen;
mod journal;
mod lookups;
mod marks;
mod pool;
mod rows;
mod schema;
mod settings;
mod signals;
mod snapshots;
mod sweeper;
mod tls;

use std::sync::Arc;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::connection::Connector;
use self::lookups::Lookups;
use self::pool::Pool;
use self::settings::Settings;
use self::signals::Signals;
use super::{Sharing, Store, StoreError};

/// Opens the store at `url`, first making it if `create` is set and it is not there.
pub(super) async fn open(url: &str, create: bool) -> Result<Store, StoreError> {
    let connector = Arc::new(Connector::new(Settings::parse(url)?).await?);
    let (connection, notifications) = connector.connect().await?;
    schema::ensure(&connection, &connector.settings, create).await?;

    let size = connector.settings.pool_size;
    let half = (size / 2).max(2);
    let calls = Pool::new(&connector, size)?;
    let store = Postgres {
        // Appends take turns on the server. The second is for a resend beside a slow one.
        appends: Pool::new(&connector, 2)?,
        advances: Pool::new(&connector, half)?,
        lookups: Lookups::new(calls.clone()),
        calls,
        freezes: Pool::new(&connector, half)?,
        signals: Arc::default(),
        removals: Arc::default(),
        closed: CancellationToken::new(),
    };
    store.run(store.signals.clone().exchange(connector, connection, notifications));
    store.run(sweeper::sweep(store.calls.clone(), store.removals.clone()));
    Ok(Store::new(Arc::new(store), Sharing::Everything))
}

/// The pools are apart so that no crowd of readers can leave appends without a connection, and
/// shards that wait to store their rows hold none that a read needs.
struct Postgres {
    appends: Pool,
    /// For storing views' rows.
    advances: Pool,
    /// For every other single statement.
    calls: Pool,
    lookups: Lookups,
    /// For the transactions of frozen tables.
    freezes: Pool,
    signals: Arc<Signals>,
    /// Wakes the sweeper.
    removals: Arc<Notify>,
    closed: CancellationToken,
}

impl Postgres {
    /// Runs a task until the store is closed or dropped.
    fn run(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    /// Waits for `signal`, but not past the next poll, because signals can be lost.
    async fn wait_for(&self, signal: impl Future<Output = ()>) {
        self.closed.run_until_cancelled(tokio::time::timeout(signals::POLL, signal)).await;
    }

    fn shut(&self) {
        self.closed.cancel();
        for pool in [&self.appends, &self.advances, &self.calls, &self.freezes] {
            pool.close();
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.shut();
    }
}

/// Roughly the most bytes in one page of commits or rows.
const PAGE_BYTES: i64 = 4 * 1024 * 1024;

/// The most commits or rows in one page. It bounds the work of measuring a page of large ones.
const PAGE_LENGTH: usize = 4096;

/// A number as the server takes it. No position, version or id is larger.
fn bigint(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
