//! Wakes those who wait for the journal or a view, on this node at once and on others by NOTIFY.
//!
//! A transaction that notifies holds a server-wide lock through its commit, sync included. So no
//! write does: one task announces writes afterwards, many at a time. Signals are only hints. One
//! that is lost, as when a node dies between its write and the announcement, costs a [`POLL`].

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::future::Either;
use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast, watch};
use tokio::time::{sleep, timeout};

use super::bigint;
use super::checkpoints::{ByTable, by_table};
use super::connection::{Connection, Notifications};
use super::connector::Connector;
use super::error::column;
use super::listener::{channel, reconnect, subscribe};
use super::witness::PostgresWitness;
use crate::domain::Position;
use crate::store::{CheckpointRequests, Checkpoints, StoreError, StoreErrorKind, TableId};

/// The longest that anyone waits before looking again.
pub(super) const POLL: Duration = Duration::from_secs(1);

/// Behind a pooler, polls are all that a node learns from.
const POLL_WITHOUT_LISTENING: Duration = Duration::from_millis(100);

/// The pause after an announcement, in which a busy node's next writes gather.
const PAUSE: Duration = Duration::from_millis(2);

const ANNOUNCE: &str = "
    select pg_notify($1, payload)
    from unnest($2::text[]) payload, set_config('synchronous_commit', 'off', true)";

/// All that anyone waits for: each table's checkpoints, and in a row without any, the journal's
/// end. That row also says whether a commit that was seen before is still there.
const POLL_ALL: &str = "
    select starts, positions, id, null::bigint, null::bool, null::bytea, null::bytea
    from {schema}.views
    union all (
        select null::integer[], null::bigint[], position, time,
            exists (select from {schema}.commits where position = $1 and time = $2),
            aggregate, id
        from {schema}.commits order by position desc limit 1
    )";

pub(super) struct Signals {
    /// The journal's end, as far as this node has heard.
    end: watch::Sender<Position>,
    /// A table that changed, or `None` if any may have.
    changes: broadcast::Sender<Option<TableId>>,
    /// Every table's checkpoints at the last poll.
    polled: watch::Sender<ByTable>,
    pending: Mutex<Unannounced>,
    wrote: Notify,
    /// Whether a connection to the `listen_url` is listening.
    pub has_listener: AtomicBool,
    requests: CheckpointRequests,
}

/// What this node has written and not yet announced.
#[derive(Default)]
struct Unannounced {
    end: Option<Position>,
    tables: BTreeSet<TableId>,
}

impl Signals {
    pub fn new(requests: CheckpointRequests) -> Self {
        Self {
            end: watch::Sender::default(),
            changes: broadcast::Sender::new(256),
            polled: watch::Sender::default(),
            pending: Mutex::default(),
            wrote: Notify::new(),
            has_listener: AtomicBool::new(false),
            requests,
        }
    }

    /// This node has appended through `end`.
    pub fn appended(&self, end: Position) {
        self.raise_end(end);
        let mut pending = self.pending.lock();
        pending.end = pending.end.max(Some(end));
        self.wrote.notify_one();
    }

    /// This node has advanced or removed the table.
    pub fn changed(&self, table: TableId) {
        self.changes.send(Some(table)).ok();
        self.pending.lock().tables.insert(table);
        self.wrote.notify_one();
    }

    pub async fn end_above(&self, after: Position) {
        self.end.subscribe().wait_for(|&end| end > after).await.ok();
    }

    /// Ends with the table's first change after this call, even if it is awaited later.
    pub fn next_change(&self, table: TableId) -> impl Future<Output = ()> + use<> {
        let mut changes = self.changes.subscribe();
        async move { while matches!(changes.recv().await, Ok(Some(other)) if other != table) {} }
    }

    /// Ends when a poll finds the table other than `seen`, or is overdue.
    pub async fn polled_other_than(&self, table: TableId, seen: &Checkpoints) {
        let mut polled = self.polled.subscribe();
        while timeout(2 * POLL, polled.changed()).await.is_ok()
            && polled.borrow().get(&table).is_some_and(|now| now.as_ref() == Ok(seen))
        {}
    }

    /// Announces and polls for good, on this connection and then on its replacements. It listens
    /// there too, unless they lead to a pooler.
    pub async fn run(
        self: Arc<Self>,
        connector: Arc<Connector>,
        first: (Connection, Notifications),
    ) {
        let (channel, mut connected) = (channel(&connector), Some(first));
        while let Some((connection, notifications)) = connected {
            let Err(error) =
                self.run_session(&channel, &connector, connection, notifications).await;
            tracing::warn!(%error, "lost the connection that watches PostgreSQL for changes");
            connected = reconnect(&connector).await;
        }
    }

    async fn run_session(
        &self,
        channel: &str,
        connector: &Connector,
        connection: Connection,
        notifications: Notifications,
    ) -> Result<Infallible, StoreError> {
        let listen = match connection.is_pooled {
            true => Either::Left(std::future::pending()),
            false => {
                Either::Right(self.listen(notifications, subscribe(channel, &connection).await?))
            }
        };
        self.changes.send(None).ok();
        tokio::select! {
            lost = listen => lost,
            lost = self.announce(channel, &connection) => lost,
            lost = self.poll(&connection, &connector.witness) => lost,
        }
    }

    /// Passes on what the session hears, except for what the process `own` has sent.
    pub async fn listen(
        &self,
        mut from: Notifications,
        own: i32,
    ) -> Result<Infallible, StoreError> {
        while let Some(notification) = from.recv().await {
            if notification.process_id() == own {
                continue;
            }
            let payload = notification.payload().split_once(' ');
            match payload.map(|(topic, number)| (topic, number.parse())) {
                Some(("end", Ok(end))) => self.raise_end(Position::new(end)),
                Some(("table", Ok(id))) => drop(self.changes.send(Some(TableId(id)))),
                _ => self.requests.receive(notification.payload()),
            }
        }
        Err(StoreErrorKind::Unavailable.because("PostgreSQL: connection closed"))
    }

    async fn announce(&self, channel: &str, to: &Connection) -> Result<Infallible, StoreError> {
        let mut outgoing = self.requests.outgoing.subscribe();
        loop {
            let first = tokio::select! {
                () = self.wrote.notified() => None,
                request = outgoing.recv() => request.ok(),
            };
            let requests = first.into_iter().chain(std::iter::from_fn(|| outgoing.try_recv().ok()));
            let requests = requests.map(|request| request.to_string());
            let Unannounced { end, tables } = std::mem::take(&mut *self.pending.lock());
            let end = end.map(|end| format!("end {}", end.get()));
            let tables = tables.into_iter().map(|TableId(id)| format!("table {id}"));
            let payloads: Vec<_> = tables.chain(end).chain(requests).collect();
            if !payloads.is_empty() {
                to.query(ANNOUNCE, &[&channel, &payloads]).await?;
                sleep(PAUSE).await;
            }
        }
    }

    /// Also finds out when the connection has gone silent, and when commits have been lost.
    async fn poll(
        &self,
        connection: &Connection,
        witness: &PostgresWitness,
    ) -> Result<Infallible, StoreError> {
        loop {
            let (believed, seen) = (*self.end.borrow(), witness.newest());
            let (at, time) = seen.map(|seen| (bigint(seen.position.get()), seen.micros)).unzip();
            let rows = connection.query(POLL_ALL, &[&at, &time]).await?;
            let (last, tables): (Vec<_>, Vec<_>) = rows
                .into_iter()
                .partition(|row| matches!(column::<Option<Vec<i32>>>(row, 0), Ok(None)));
            if at.is_some() && !last.first().map_or(Ok(false), |row| column(row, 4))? {
                // The guard tells a purge from a loss, and stops the store after the latter.
                connection.script(&witness.guard()).await?;
            }
            self.polled.send_replace(by_table(&tables)?);
            let end = last
                .first()
                .map_or(Ok(Position::START), |row| witness.saw_in(row, [2, 3, 5, 6]))?;
            if end < believed {
                // The hint was false, or its commit is lost. No `wait` would wait.
                self.end.send_replace(end);
            }
            self.raise_end(end);
            let hears = !connection.is_pooled || self.has_listener.load(Relaxed);
            sleep(if hears { POLL } else { POLL_WITHOUT_LISTENING }).await;
        }
    }

    fn raise_end(&self, to: Position) {
        self.end.send_if_modified(|end| std::mem::replace(end, to.max(*end)) < to);
    }
}
