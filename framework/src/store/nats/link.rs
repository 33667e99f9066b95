//! The connection, and requests over it that always end and say whether they may have arrived.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::rustls::crypto;
use async_nats::{
    Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, Message, Request,
    RequestErrorKind,
};
use parking_lot::RwLock;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::address::{Login, NatsUrl};
use crate::domain::limits;
use crate::store::{StoreError, StoreErrorKind};

const OLDEST_SERVER: (u32, u32) = (2, 12);
/// The largest append, with its header and the protocol's.
const LARGEST_MESSAGE: usize = limits::COMMIT + 1024;
/// That message as a leader's answer, which has it in base 64.
const LARGEST_ANSWER: usize = LARGEST_MESSAGE / 3 * 4 + 4096;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// The client gives a connection up after three of these without an answer.
const PING_INTERVAL: Duration = Duration::from_secs(4);

/// A connection that reconnects until it is closed or dropped.
pub(super) struct NatsLink {
    client: RwLock<Option<Client>>,
    hosts: String,
    lost: Arc<Notify>,
    closed: CancellationToken,
    poisoned: OnceLock<StoreError>,
    /// Whether JetStream has ever answered. A leaf node does not say that it leads there.
    has_answered: AtomicBool,
    /// The last connection that was given up for another.
    left: AtomicU64,
}

/// Why a request has no answer.
pub(super) enum NatsRequestError {
    /// Nothing received it, and nothing will.
    Undelivered(StoreError),
    /// It may have been acted on, or may yet be.
    Unanswered(StoreError),
}

impl NatsLink {
    pub async fn connect(address: &NatsUrl) -> Result<Self, StoreError> {
        let link = Self {
            client: RwLock::default(),
            hosts: address.hosts(),
            lost: Arc::default(),
            closed: CancellationToken::new(),
            poisoned: OnceLock::new(),
            has_answered: AtomicBool::new(false),
            left: AtomicU64::new(0),
        };
        let connecting = link.options(address).await?.connect(address.servers.as_slice());
        let client = connecting.await.map_err(|error| link.not_connected(&error))?;
        link.check_server(&client)?;
        *link.client.write() = Some(client);
        Ok(link)
    }

    async fn options(&self, address: &NatsUrl) -> Result<ConnectOptions, StoreError> {
        let (lost, closed) = (self.lost.clone(), self.closed.clone());
        let mut options = ConnectOptions::new()
            .name("evenfold")
            .no_echo()
            .require_tls(address.tls)
            .connection_timeout(CONNECT_TIMEOUT)
            .ping_interval(PING_INTERVAL)
            .request_timeout(None)
            // A client that is dropped while it has no connection would go on dialling.
            .reconnect_delay_callback(move |attempt| match closed.is_cancelled() {
                true => Duration::MAX,
                false => Duration::from_millis(25) * (attempt.clamp(1, 41) as u32 - 1),
            })
            .event_callback(move |event| {
                if event == Event::Disconnected {
                    lost.notify_waiters();
                }
                async {}
            });
        if address.tls {
            // The client panics if a program links two providers and has chosen neither.
            #[allow(deprecated, reason = "the other provider is far slower to build")]
            let _already_chosen = crypto::ring::default_provider().install_default();
        }
        if let Some(ca) = &address.ca {
            options = options.add_root_certificates(ca.clone());
        }
        Ok(match &address.login {
            None => options,
            Some(Login::Token(token)) => options.token(token.clone()),
            Some(Login::Password { user, password }) => {
                options.user_and_password(user.clone(), password.clone())
            }
            Some(Login::File(path)) => options.credentials_file(path).await.map_err(|error| {
                self.unusable(format_args!("cannot use the file given as `creds`: {error}"))
            })?,
        })
    }

    fn not_connected(&self, error: &ConnectError) -> StoreError {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                self.unusable("the credentials are missing or wrong")
            }
            ConnectErrorKind::Tls | ConnectErrorKind::Configuration => self.unusable(error),
            // Which is how a failed TLS handshake is reported.
            _ if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::InvalidData) => {
                self.unusable(error)
            }
            _ => self.unavailable(format_args!("cannot connect: {error}")),
        }
    }

    fn check_server(&self, client: &Client) -> Result<(), StoreError> {
        let server = client.server_info();
        let mut numbers = server.version.split('.').map(|number| number.parse().unwrap_or(0));
        if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST_SERVER {
            let (version, (major, minor)) = (server.version, OLDEST_SERVER);
            return Err(self.unusable(format_args!(
                "the server is version {version}, and Evenfold needs {major}.{minor} or later"
            )));
        }
        if server.max_payload < LARGEST_MESSAGE {
            return Err(self.unusable(format_args!(
                "the server's max_payload is {} bytes, and Evenfold needs {LARGEST_MESSAGE}",
                server.max_payload
            )));
        }
        Ok(())
    }

    /// Refuses a leaf node that would drop its own link over a large answer from the cluster
    /// `home`, where the streams are. Clients and routes take answers of any size.
    pub fn check_path_to(&self, home: Option<&str>) -> Result<(), StoreError> {
        let server = self.client()?.server_info();
        let is_near = server.jetstream || (home.is_some() && server.cluster.as_deref() == home);
        if is_near || server.max_payload >= LARGEST_ANSWER {
            return Ok(());
        }
        Err(self.unusable(format_args!(
            "the server is a leaf node or a gateway, so its max_payload of {} bytes is too low to \
             read a large commit; set `max_payload: 2MB` on it, or connect to JetStream's own servers",
            server.max_payload
        )))
    }

    /// Sends a request once.
    pub async fn request(
        &self,
        subject: String,
        request: Request,
        limit: Duration,
    ) -> Result<Message, NatsRequestError> {
        let client = self.client().map_err(NatsRequestError::Undelivered)?;
        let answer = self.within(limit, client.send_request(subject, request)).await;
        let answer = answer.map_err(NatsRequestError::Unanswered)?;
        self.has_answered.fetch_or(answer.is_ok(), SeqCst);
        answer.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => NatsRequestError::Undelivered(self.no_responders()),
            RequestErrorKind::InvalidSubject | RequestErrorKind::MaxPayloadExceeded => {
                NatsRequestError::Undelivered(self.unusable(error))
            }
            RequestErrorKind::TimedOut | RequestErrorKind::Other => {
                NatsRequestError::Unanswered(self.unavailable(error))
            }
        })
    }

    /// Waits for `work` until `limit` has passed, the connection is lost or the store is closed.
    pub async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, StoreError> {
        tokio::select! {
            biased;
            done = timeout(limit, work) => {
                done.map_err(|_| self.unavailable(format_args!("no answer within {limit:?}")))
            }
            () = self.lost.notified() => Err(self.unavailable("the connection was lost")),
            () = self.closed.cancelled() => Err(closed()),
        }
    }

    /// The client, while it is connected. At other times it would queue what it is given, and
    /// a refusal would turn into a doubt.
    pub fn client(&self) -> Result<Client, StoreError> {
        let client = self.client.read().clone().ok_or_else(closed)?;
        if let Some(error) = self.poisoned.get() {
            return Err(error.clone());
        }
        match client.connection_state() {
            State::Connected => Ok(client),
            _ => Err(self.unavailable("the connection was lost, and is not yet restored")),
        }
    }

    /// A number that rises with each reconnection, which may be to another server.
    pub fn connection(&self) -> Result<u64, StoreError> {
        Ok(self.client()?.statistics().connects.load(SeqCst))
    }

    /// Gives up `connection`, whose server may be cut off from the others, for one picked at random.
    pub async fn leave(&self, connection: u64) {
        if let Ok(client) = self.client()
            && self.connection() == Ok(connection)
            && self.left.fetch_max(connection, SeqCst) < connection
            // Closing waits for unsent bytes. The pings deal with a server that takes none.
            && self.within(Duration::from_secs(1), client.flush()).await.is_ok()
        {
            let _already_closed = client.force_reconnect().await;
        }
    }

    pub fn no_responders(&self) -> StoreError {
        let server = self.client().map(|client| client.server_info());
        let lacks_it = server.is_ok_and(|server| !server.jetstream && server.cluster.is_none());
        match lacks_it && !self.has_answered.load(SeqCst) {
            true => self.unusable("JetStream is not enabled on the server"),
            false => {
                self.unavailable("JetStream is not answering: a stream has no leader or is gone")
            }
        }
    }

    /// Is cancelled when the link is closed or dropped.
    pub fn closing(&self) -> CancellationToken {
        self.closed.clone()
    }

    /// Makes every later call fail with `error`, and gives it back.
    pub fn poison(&self, error: StoreError) -> StoreError {
        self.poisoned.get_or_init(|| error).clone()
    }

    pub fn close(&self) {
        self.client.write().take();
        self.closed.cancel();
    }

    pub fn unavailable(&self, reason: impl Display) -> StoreError {
        self.error(StoreErrorKind::Unavailable, reason)
    }

    pub fn unusable(&self, reason: impl Display) -> StoreError {
        self.error(StoreErrorKind::Unusable, reason)
    }

    pub fn error(&self, kind: StoreErrorKind, reason: impl Display) -> StoreError {
        kind.because(format_args!("NATS at {}: {reason}", self.hosts))
    }
}

impl Drop for NatsLink {
    fn drop(&mut self) {
        self.close();
    }
}

fn closed() -> StoreError {
    StoreErrorKind::Closed.because("the store is closed")
}
