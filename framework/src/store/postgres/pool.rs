//! Connections that are opened when needed, and replaced when lost.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{self, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;

use super::connection::Connection;
use super::connector::Connector;
use super::error::{Execution, QueryError};
use super::sql::Params;
use super::witness::PostgresWitness;
use crate::store::{StoreError, StoreErrorKind};

/// Ends this role's sessions that have written to the store and wait for the end of that very
/// request. The driver sends the commit as five last bytes, and no timeout of the server covers them.
const END_FROZEN_SENDERS: &str = "
    select pg_terminate_backend(pid) from pg_stat_activity
    where usename = current_user and datname = current_database() and backend_xid is not null
        and state = 'active' and wait_event = 'ClientRead' and query_start < now() - interval '1s'
        and pid in (
            select pid from pg_locks join pg_class on pg_class.oid = relation
            where relnamespace = '{schema}'::regnamespace
        )";

/// A connection that goes back to its pool when dropped.
pub(super) type Pooled = managed::Object<Manager>;

#[derive(Clone)]
pub(super) struct Pool {
    connections: managed::Pool<Manager>,
    timeout: Duration,
}

impl Pool {
    pub fn new(connector: &Arc<Connector>, size: usize) -> Result<Self, StoreError> {
        let connections = managed::Pool::builder(Manager(connector.clone()))
            .max_size(size)
            // The connection used last has its statements prepared and its caches warm.
            .queue_mode(QueueMode::Lifo)
            .build()
            .map_err(|error| StoreErrorKind::Unusable.because(error))?;
        Ok(Self { connections, timeout: connector.settings.call_timeout })
    }

    pub fn witness(&self) -> &PostgresWitness {
        &self.connections.manager().0.witness
    }

    /// Runs one statement as a transaction of its own.
    pub async fn query(
        &self,
        sql: &'static str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, QueryError> {
        self.query_on(self.borrow().await.map_err(QueryError::unsent)?, sql, params).await
    }

    /// The same on a borrowed connection, which it gives back.
    pub async fn query_on(
        &self,
        connection: Pooled,
        sql: &'static str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, QueryError> {
        let result = connection.query(sql, params).await;
        if let Err(QueryError {
            execution: Execution::RolledBack(SqlState::LOCK_NOT_AVAILABLE),
            ..
        }) = &result
            && connection.query(END_FROZEN_SENDERS, &[]).await.is_ok_and(|ended| !ended.is_empty())
        {
            tracing::warn!("ended the session of a node that froze while it held a lock");
        }
        self.give_back(connection);
        result
    }

    pub async fn borrow(&self) -> Result<Pooled, StoreError> {
        let unavailable = StoreErrorKind::Unavailable;
        match tokio::time::timeout(self.timeout, self.connections.get()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(PoolError::Closed)) => Err(closed()),
            Ok(Err(PoolError::Backend(error))) if error.kind() == StoreErrorKind::Closed => {
                Err(error)
            }
            // These settings have worked before, so even a refused login can be fixed.
            Ok(Err(PoolError::Backend(error))) => Err(unavailable.because(error)),
            Ok(Err(error)) => Err(unavailable.because(error)),
            Err(_) => Err(unavailable.because(format_args!(
                "no connection to PostgreSQL was to be had within {:?}",
                self.timeout
            ))),
        }
    }

    /// If the connection was lost, the idle ones go too: each might take a timeout to say so.
    pub fn give_back(&self, connection: Pooled) {
        if connection.is_broken() {
            drop(Pooled::take(connection));
            self.drop_idle();
        }
    }

    pub fn check_open(&self) -> Result<(), StoreError> {
        if self.connections.is_closed() { Err(closed()) } else { Ok(()) }
    }

    /// Calls under way run to their end, so that no append is left in doubt by closing.
    pub fn close(&self) {
        self.connections.close();
        self.drop_idle();
    }

    fn drop_idle(&self) {
        drop(self.connections.retain(|_, _| false));
    }
}

fn closed() -> StoreError {
    StoreErrorKind::Closed.because("the PostgreSQL store is closed")
}

pub(super) struct Manager(Arc<Connector>);

impl managed::Manager for Manager {
    type Type = Connection;
    type Error = StoreError;

    async fn create(&self) -> Result<Connection, StoreError> {
        Ok(self.0.connect().await?.0)
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<StoreError> {
        match connection.is_broken() || connection.in_transaction {
            true => Err(RecycleError::message("lost, or left in a transaction")),
            false => Ok(()),
        }
    }
}
