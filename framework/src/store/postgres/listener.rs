//! The connections on which a node listens, and their replacement when they are lost.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;
use xxhash_rust::xxh3::xxh3_64;

use super::connection::{Connection, Notifications};
use super::connector::Connector;
use super::error::{column, only};
use super::signals::{POLL, Signals};
use crate::store::StoreError;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

impl Signals {
    /// Listens for good at the `listen_url`.
    pub async fn run_listener(self: Arc<Self>, connector: Arc<Connector>) {
        let first = connector.connect().await;
        let mut connected = first.inspect_err(warn_of_polling).ok();
        loop {
            match connected {
                Some((connection, _)) if connection.is_pooled => {
                    return tracing::warn!(
                        "`listen_url` leads to a pooler, so the store polls; if that pooler \
                         keeps sessions, give that URL pool_mode=session"
                    );
                }
                Some((connection, notifications)) => {
                    let Err(error) = self.only_listen(&connector, connection, notifications).await;
                    self.has_listener.store(false, Relaxed);
                    warn_of_polling(&error);
                }
                None => {}
            }
            connected = reconnect(&connector).await;
        }
    }

    async fn only_listen(
        &self,
        connector: &Connector,
        connection: Connection,
        notifications: Notifications,
    ) -> Result<Infallible, StoreError> {
        let own = subscribe(&channel(connector), &connection).await?;
        self.has_listener.store(true, Relaxed);
        let heartbeat = async {
            loop {
                connection.script("select").await?;
                sleep(POLL).await;
            }
        };
        tokio::select! {
            lost = self.listen(notifications, own) => lost,
            lost = heartbeat => lost,
        }
    }
}

/// Channels belong to the database, and a namespace may use up all the room in a name.
pub(super) fn channel(connector: &Connector) -> String {
    format!("evenfold_{:x}", xxh3_64(connector.settings.namespace.as_bytes()))
}

/// Has the session listen, and gives the id by which it knows its own notifications.
pub(super) async fn subscribe(channel: &str, connection: &Connection) -> Result<i32, StoreError> {
    connection.script(&format!("listen {channel}")).await?;
    column(only(&connection.query("select pg_backend_pid()", &[]).await?)?, 0)
}

fn warn_of_polling(error: &StoreError) {
    tracing::warn!(%error, "not listening to PostgreSQL; polling meanwhile");
}

/// Gives `None` only if the store has stopped.
pub(super) async fn reconnect(connector: &Arc<Connector>) -> Option<(Connection, Notifications)> {
    let mut pause = FIRST_RETRY;
    while connector.witness.check().is_ok() {
        sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
        match connector.connect().await {
            Ok(connected) => {
                tracing::info!("connected to PostgreSQL again");
                return Some(connected);
            }
            Err(error) => tracing::debug!(%error, "PostgreSQL is still out of reach"),
        }
        pause = (pause * 2).min(LONGEST_RETRY);
    }
    None
}
