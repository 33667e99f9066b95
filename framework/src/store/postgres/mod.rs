//! The store on PostgreSQL, which any number of nodes can share.
//!
//! Every write is one statement, so no lock is held while the server waits for a node to send the
//! next. `schema.sql` has the tables, and the functions behind those statements. `sql.rs` says how
//! they do without the session's settings.

mod append;
mod batcher;
mod checkpoints;
mod connection;
mod connector;
mod error;
mod frozen;
mod hosts;
mod journal;
mod listener;
mod load;
mod lookups;
mod marks;
mod pool;
mod pooler;
mod purge;
mod rows;
mod schema;
mod settings;
mod signals;
mod snapshots;
mod sql;
mod sweeper;
mod tls;
mod vault;
mod witness;

use std::sync::Arc;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::batcher::Batcher;
use self::connector::Connector;
use self::lookups::Lookups;
use self::pool::Pool;
use self::settings::PostgresSettings;
use self::signals::Signals;
use self::vault::PostgresVault;
use super::location::Password;
use super::{CheckpointRequests, Sharing, Store, StoreError, TableId};

/// Opens the store at `url`, first making it if `create` is set and it is not there.
pub(super) async fn open(
    url: &str,
    create: bool,
    password: Option<Password>,
) -> Result<Store, StoreError> {
    let mut settings = PostgresSettings::parse(url)?;
    let listener = match settings.listener.take() {
        Some(own) => {
            let (namespace, call_timeout) = (settings.namespace.clone(), settings.call_timeout);
            let settings = PostgresSettings { namespace, call_timeout, ..*own };
            Some(Connector::new(settings, password.clone()).await?)
        }
        None => None,
    };
    let connector = Connector::new(settings, password).await?;
    let (connection, notifications) = connector.connect().await?;
    schema::ensure(&connection, &connector.settings, create).await?;

    let size = connector.settings.pool_size;
    let half = (size / 2).max(2);
    let (calls, advances) = (Pool::new(&connector, size)?, Pool::new(&connector, half)?);
    let requests = CheckpointRequests::new();
    let store = Postgres {
        // Appends take turns on the server. The second is for a resend beside a slow one.
        appends: Pool::new(&connector, 2)?,
        checkpoints: Batcher::start(&calls, checkpoints::read),
        skips: Batcher::start(&advances, checkpoints::skip),
        mark_reads: Batcher::start(&calls, marks::read),
        mark_updates: Batcher::start(&calls, marks::update),
        advances,
        lookups: Lookups::new(calls.clone()),
        calls,
        freezes: Pool::new(&connector, half)?,
        signals: Arc::new(Signals::new(requests.clone())),
        removals: Arc::default(),
        closed: CancellationToken::new(),
    };
    let failure = Some(connector.witness.failure());
    store.run(store.signals.clone().run(connector, (connection, notifications)));
    if let Some(listener) = listener {
        store.run(store.signals.clone().run_listener(listener));
    }
    store.run(sweeper::sweep(store.calls.clone(), store.removals.clone()));
    let vault = Arc::new(PostgresVault::new(store.calls.clone()));
    let store = Store::new(Arc::new(store), Sharing::Everything);
    Ok(Store { vault, checkpoint_requests: Some(requests), failure, ..store }.spawning_calls())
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
    checkpoints: Batcher<TableId, checkpoints::CheckpointsResult>,
    skips: Batcher<checkpoints::Skip, bool>,
    mark_reads: Batcher<Vec<u8>, Option<Vec<u8>>>,
    mark_updates: Batcher<marks::MarkUpdate, bool>,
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
