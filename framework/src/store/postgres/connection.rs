//! One connection, and statements on it under a deadline.
//!
//! On a session of its own, a statement is prepared once and then sent alone. Through a pooler it
//! is sent whole each time, between a `begin` that sets up its transaction and a `commit`. Either
//! way it takes one round trip.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Error, Notification, Row, Socket, Statement};

use super::connector::Connector;
use super::error::{QueryError, of_connecting};
use super::pooler;
use super::sql::{BEGIN_FROZEN, Params};
use crate::store::StoreError;

/// What a session hears on the channels that it listens to. It ends with the connection.
pub(super) type Notifications = mpsc::Receiver<Notification>;

type Wire<T> = tokio_postgres::Connection<Socket, T>;

pub(super) struct Connection {
    client: Client,
    connector: Arc<Connector>,
    /// Whether each transaction may get another session, even on another server.
    pub is_pooled: bool,
    statements: Mutex<foldhash::HashMap<&'static str, Statement>>,
    broken: AtomicBool,
    /// Set for good once the server has given up waiting for its standby.
    unreplicated: Arc<AtomicBool>,
    /// Set from before a `begin` until its `rollback` has been answered.
    pub in_transaction: bool,
    _alive: oneshot::Sender<()>,
}

impl Connection {
    pub async fn start(
        connector: Arc<Connector>,
        client: Client,
        wire: Wire<impl AsyncRead + AsyncWrite + Unpin + Send + 'static>,
    ) -> Result<(Self, Notifications), StoreError> {
        let (heard, notifications) = mpsc::channel(1024);
        let (alive, dropped) = oneshot::channel();
        let unreplicated = Arc::<AtomicBool>::default();
        tokio::spawn(drive(wire, heard, unreplicated.clone(), dropped));
        let is_pooled = match connector.settings.is_pooled {
            Some(is_pooled) => is_pooled,
            None => pooler::is_between(&client).await.map_err(of_connecting)?,
        };
        let connection = Self {
            client,
            connector,
            is_pooled,
            statements: Mutex::default(),
            broken: AtomicBool::new(false),
            unreplicated,
            in_transaction: false,
            _alive: alive,
        };
        if !is_pooled {
            connection.script(&connection.guarded(&connection.connector.sql.own_session)).await?;
        }
        Ok((connection, notifications))
    }

    /// Runs a statement. Outside a transaction, the rows come only after the commit.
    pub async fn query(
        &self,
        sql: &'static str,
        params: Params<'_>,
    ) -> Result<Vec<Row>, QueryError> {
        let values = params.iter().map(|&param| param as &(dyn ToSql + Sync));
        if self.is_pooled {
            let typed = Vec::from_iter(values.zip(params.iter().map(|param| param.sql_type())));
            return self
                .run(self.client.query_typed(&self.connector.sql.expand(sql), &typed))
                .await;
        }
        let statement = self.prepare(sql, params).await?;
        self.run(self.client.query(&statement, &Vec::from_iter(values))).await
    }

    /// Runs statements without parameters, as one transaction.
    pub async fn script(&self, sql: &str) -> Result<(), QueryError> {
        self.run(self.client.batch_execute(&self.connector.sql.expand(sql))).await
    }

    /// Begins a read-only transaction that sees one state. `in_transaction` must be set.
    pub async fn begin_frozen(&self) -> Result<(), QueryError> {
        match self.is_pooled {
            true => self.script(&self.guarded(&self.connector.sql.begin_shared_frozen)).await,
            false => self.script(BEGIN_FROZEN).await,
        }
    }

    pub fn is_broken(&self) -> bool {
        self.broken.load(SeqCst) || self.client.is_closed()
    }

    /// The first statements in a session, which go on to check that the server has lost nothing.
    fn guarded(&self, setup: &str) -> String {
        format!("{setup} {}", self.connector.witness.guard())
    }

    async fn prepare(
        &self,
        sql: &'static str,
        params: Params<'_>,
    ) -> Result<Statement, QueryError> {
        if let Some(statement) = self.statements.lock().get(sql) {
            return Ok(statement.clone());
        }
        let types = Vec::from_iter(params.iter().map(|param| param.sql_type()));
        let text = self.connector.sql.expand(sql);
        let prepared = self.in_time(self.client.prepare_typed(&text, &types)).await;
        let statement = prepared.map_err(QueryError::unsent)?;
        self.statements.lock().insert(sql, statement.clone());
        Ok(statement)
    }

    async fn run<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T, QueryError> {
        self.connector.witness.check().map_err(QueryError::unsent)?;
        if !self.is_pooled || self.in_transaction {
            return self.in_time(call).await;
        }
        let sql = &self.connector.sql;
        let begin = sql.expand(&self.guarded(&sql.begin_shared));
        self.in_time(async {
            // The driver sends requests in the order in which they are first polled. After a
            // failure the server refuses the call, and takes `commit` for `rollback`.
            let (begun, answer, committed) = tokio::join!(
                biased;
                self.client.batch_execute(&begin),
                call,
                self.client.batch_execute("commit")
            );
            begun.and(answer).and_then(|answer| committed.map(|()| answer))
        })
        .await
    }

    async fn in_time<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, QueryError> {
        let limit = self.connector.settings.call_timeout;
        let mut failed = match timeout(limit, call).await {
            Ok(Ok(_)) if self.unreplicated.load(SeqCst) => QueryError::unreplicated(),
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => QueryError::from(error),
            Err(_) => QueryError::timed_out(limit),
        };
        if failed.found_commits_missing() {
            failed.error = self.connector.witness.report_loss();
        }
        self.broken.fetch_or(failed.breaks_connection(), SeqCst);
        Err(failed)
    }
}

/// Moves a connection's bytes. Once the client is dropped, it has a moment to take its leave.
async fn drive(
    mut wire: Wire<impl AsyncRead + AsyncWrite + Unpin>,
    heard: mpsc::Sender<Notification>,
    unreplicated: Arc<AtomicBool>,
    dropped: oneshot::Receiver<()>,
) {
    let mut messages = pin!(async {
        while let Some(Ok(message)) = poll_fn(|context| wire.poll_message(context)).await {
            match message {
                // One that finds no room is made up for by the next poll.
                AsyncMessage::Notification(notification) => drop(heard.try_send(notification)),
                // The commit is then reported as a success, and the driver passes that on only in
                // a later poll. The warning has no code of its own, and its text is translated.
                AsyncMessage::Notice(warning) if warning.routine() == Some("SyncRepWaitForLSN") => {
                    unreplicated.store(true, SeqCst);
                }
                _ => {}
            }
        }
    });
    tokio::select! {
        () = &mut messages => {}
        _ = dropped => timeout(Duration::from_secs(1), messages).await.unwrap_or_default(),
    }
}
