//! Makes connections: finds a host that takes writes, and logs in.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::time::timeout;
use tokio_postgres::Config;
use tokio_postgres::config::{LoadBalanceHosts, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::{Connection, Notifications};
use super::error::of_connecting;
use super::hosts::Host;
use super::settings::PostgresSettings;
use super::sql::Sql;
use super::witness::PostgresWitness;
use crate::store::location::Password;
use crate::store::{StoreError, StoreErrorKind};

const OLDEST_SERVER: u32 = 13;

type Connected = Result<(Connection, Notifications), StoreError>;

pub(super) struct Connector {
    pub settings: PostgresSettings,
    pub sql: Sql,
    pub witness: PostgresWitness,
    tls: MakeRustlsConnect,
    password: Option<Password>,
    /// The host that worked last is tried first, so that a silent one costs its time only once.
    first: AtomicUsize,
}

impl Connector {
    pub async fn new(
        settings: PostgresSettings,
        password: Option<Password>,
    ) -> Result<Arc<Self>, StoreError> {
        let tls = settings.tls.clone();
        let tls = tokio::task::spawn_blocking(move || tls.load()).await;
        let tls = tls.map_err(|error| StoreErrorKind::Closed.because(error))??;
        let (sql, witness, first) = (Sql::new(&settings), PostgresWitness::default(), 0.into());
        Ok(Arc::new(Self { settings, sql, witness, tls, password, first }))
    }

    pub async fn connect(self: &Arc<Self>) -> Connected {
        self.witness.check()?;
        let (hosts, login) = (&self.settings.hosts, self.login().await?);
        let mut order = Vec::from_iter(0..hosts.len());
        match login.get_load_balance_hosts() {
            LoadBalanceHosts::Random => fastrand::shuffle(&mut order),
            _ => order.rotate_left(self.first.load(Relaxed)),
        }
        let (mut kind, mut reasons) = (StoreErrorKind::Unavailable, Vec::new());
        for index in order {
            let error = match self.connect_to(&hosts[index], &login).await {
                Ok(connected) => {
                    self.first.store(index, Relaxed);
                    return Ok(connected);
                }
                Err(error) => error,
            };
            self.witness.check()?;
            if !error.is_transient() {
                kind = error.kind();
            }
            reasons.push(format!("at {}: {error}", hosts[index]));
        }
        Err(kind.because(format_args!("cannot connect to PostgreSQL {}", reasons.join("; "))))
    }

    async fn login(&self) -> Result<Config, StoreError> {
        let mut login = self.settings.driver.clone();
        if let Some(fetch) = &self.password {
            login.password(self.in_time(fetch()).await.map_err(|error| {
                let server = self.settings.server();
                error.kind().because(format_args!("there is no password for {server}: {error}"))
            })?);
        }
        Ok(login)
    }

    /// Tries each of a host's addresses.
    async fn connect_to(self: &Arc<Self>, host: &Host, login: &Config) -> Connected {
        let mut driver = login.clone();
        driver.host(&host.name).port(host.port);
        if host.is_socket() {
            return self.in_time(self.handshake(driver, SslMode::Disable)).await;
        }
        let (first, second) = self.settings.tls.mode()?.attempts();
        let mut result = Err(StoreErrorKind::Unavailable.because("its name has no address"));
        for address in self.in_time(addresses(host)).await? {
            let mut driver = driver.clone();
            driver.hostaddr(address);
            let attempts = async {
                match (self.handshake(driver.clone(), first).await, second) {
                    (Err(refusal), Some(second)) if refusal.kind() == StoreErrorKind::Unusable => {
                        self.handshake(driver, second).await
                    }
                    (result, _) => result,
                }
            };
            result = self.in_time(attempts).await;
            // A refusal says more than the next address's silence would.
            if !result.as_ref().is_err_and(StoreError::is_transient) {
                break;
            }
        }
        result
    }

    async fn handshake(self: &Arc<Self>, mut driver: Config, tls: SslMode) -> Connected {
        let (client, wire) =
            driver.ssl_mode(tls).connect(self.tls.clone()).await.map_err(of_connecting)?;
        check_version(wire.parameter("server_version").unwrap_or("unknown"))?;
        Connection::start(self.clone(), client, wire).await
    }

    async fn in_time<T>(
        &self,
        step: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let limit = self.settings.connect_timeout;
        timeout(limit, step).await.unwrap_or_else(|_| {
            Err(StoreErrorKind::Unavailable.because(format_args!("no answer within {limit:?}")))
        })
    }
}

async fn addresses(host: &Host) -> Result<Vec<IpAddr>, StoreError> {
    if let Some(address) = host.address {
        return Ok(vec![address]);
    }
    let found = tokio::net::lookup_host((host.name.as_str(), host.port)).await;
    let found = found.map_err(|error| StoreErrorKind::Unavailable.because(error))?;
    Ok(found.map(|address| address.ip()).collect())
}

fn check_version(version: &str) -> Result<(), StoreError> {
    let major = version.split(|c: char| !c.is_ascii_digit()).next();
    if major.and_then(|major| major.parse().ok()) >= Some(OLDEST_SERVER) {
        return Ok(());
    }
    Err(StoreErrorKind::Unusable
        .because(format_args!("its version is {version}, and {OLDEST_SERVER} or later is needed")))
}
