//! What a `postgres://` URL says. No error repeats any part of it that may be a password.

use std::fmt::Display;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use tokio_postgres::Config;
use tokio_postgres::config::TargetSessionAttrs;

use super::error::describe;
use super::hosts::{Host, HostLists};
use super::tls::{Tls, TlsMode};
use crate::store::{StoreError, StoreErrorKind};

/// It has no `Debug`, because it holds the password.
pub(super) struct PostgresSettings {
    /// All that the driver needs, except for a host.
    pub driver: Config,
    pub hosts: Vec<Host>,
    pub tls: Tls,
    /// The schema's name. It is safe between either kind of quotes.
    pub namespace: String,
    pub pool_size: usize,
    /// How long a statement may take, and how long a call may wait for a connection.
    pub call_timeout: Duration,
    /// How long each address of each host has to accept a connection and log in.
    pub connect_timeout: Duration,
    /// Whether each transaction may get another session, if the URL says.
    pub is_pooled: Option<bool>,
    /// Where to listen for notifications.
    pub listener: Option<Box<PostgresSettings>>,
}

impl PostgresSettings {
    pub fn parse(url: &str) -> Result<Self, StoreError> {
        check_credentials(url)?;
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let address =
            ["postgres://", "postgresql://"].iter().find_map(|it| address.strip_prefix(it));
        let address = address.ok_or_else(|| malformed("it must start with postgres://"))?;
        let (login, place) = address.split_at(address.find('@').map_or(0, |at| at + 1));
        let (authority, database) = place.split_once('/').unwrap_or((place, ""));

        let mut settings = Self {
            driver: Config::new(),
            hosts: Vec::new(),
            tls: Tls::default(),
            namespace: "evenfold".to_owned(),
            pool_size: 8,
            call_timeout: Duration::from_secs(10),
            connect_timeout: Duration::from_secs(5),
            is_pooled: None,
            listener: None,
        };
        let (mut hosts, mut others) = (HostLists::of_authority(authority)?, Vec::new());
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, raw) =
                option.split_once('=').ok_or_else(|| malformed("an option has no value"))?;
            let name = percent_decode_str(name).decode_utf8_lossy();
            let value = || {
                let text = percent_decode_str(raw).decode_utf8().map(String::from);
                text.map_err(|_| malformed("an option's value is not UTF-8"))
            };
            match &*name {
                "host" => hosts.names = value()?,
                "hostaddr" => hosts.addresses = value()?,
                "port" => hosts.ports = value()?,
                "password" => others.push((name.into_owned(), raw)),
                "keepalives_count" => others.push(("keepalives_retries".to_owned(), raw)),
                _ if settings.set(&name, value()?)? => {}
                _ => others.push((name.into_owned(), raw)),
            }
        }
        settings.driver = driver(&format!("postgres://{login}/{database}"), others)?;
        settings.hosts = hosts.pair()?;
        settings.tls.mode()?;
        Ok(settings)
    }

    /// Takes an option, unless it is one for the driver.
    fn set(&mut self, name: &str, value: String) -> Result<bool, StoreError> {
        let path = || Some(value.clone()).filter(|path| !path.is_empty());
        match (name, value.as_str()) {
            ("namespace", _) => self.namespace = namespace(value)?,
            ("pool_size", _) => self.pool_size = count(name, &value)?.into(),
            ("call_timeout", _) => {
                self.call_timeout = Duration::from_secs(count(name, &value)?.into());
            }
            ("connect_timeout", _) => self.connect_timeout = connect_timeout(&value)?,
            ("pool_mode", "session" | "transaction") => self.is_pooled = Some(value != "session"),
            ("pool_mode", _) => {
                return Err(malformed("`pool_mode` must be session or transaction"));
            }
            ("listen_url", _) => {
                let named =
                    |error| StoreErrorKind::Unusable.because(format!("in `listen_url`, {error}"));
                self.listener = Some(Box::new(Self::parse(&value).map_err(named)?));
            }

            ("sslmode", _) => self.tls.mode = Some(value.parse()?),
            ("ssl", "true") | ("requiressl", "1") => self.tls.mode = Some(TlsMode::Require),
            ("sslrootcert", _) => self.tls.roots = path(),
            ("sslcert", _) => self.tls.certificate = path(),
            ("sslkey", _) => self.tls.key = path(),

            // These ask for what is done in any case, or for what libpq may leave undone.
            ("target_session_attrs", "any" | "read-write" | "primary")
            | ("gssencmode", "disable" | "prefer")
            | ("client_encoding", "auto" | "utf8" | "utf-8" | "UTF8" | "UTF-8")
            | ("sslsni", "1")
            | ("requiressl", "0")
            | ("sslcompression" | "krbsrvname" | "gsslib" | "gssdelegation", _) => {}
            ("target_session_attrs", _) => {
                return Err(malformed(
                    "a standby's reads may be stale, so the store needs the primary: \
                     `target_session_attrs` must be any, read-write or primary",
                ));
            }
            ("gssencmode", _) => {
                return Err(malformed(
                    "there is no GSSAPI, so `gssencmode` must be disable or prefer",
                ));
            }
            ("client_encoding", _) => return Err(malformed("`client_encoding` must be UTF8")),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The server, as messages name it.
    pub fn server(&self) -> String {
        let hosts = Vec::from_iter(self.hosts.iter().map(Host::to_string));
        format!("PostgreSQL at {}", hosts.join(", "))
    }
}

/// With a stray delimiter, part of a password would be taken for a host, looked up and shown.
fn check_credentials(url: &str) -> Result<(), StoreError> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    match rest.rsplit_once('@') {
        Some((credentials, _)) if credentials.contains(['@', '/', '?']) => Err(malformed(
            "in a user name, password or option, write @ as %40, / as %2F and ? as %3F",
        )),
        _ => Ok(()),
    }
}

/// Lets the driver read the options that are its own, and gives it defaults that notice a loss.
/// Their values are still encoded.
fn driver(address: &str, mut options: Vec<(String, &str)>) -> Result<Config, StoreError> {
    // A later option replaces an earlier one.
    let fallback = options.extract_if(.., |option| option.0 == "fallback_application_name").last();
    let name = fallback.map_or("evenfold", |option| option.1);
    let mut url = format!("{address}?application_name={name}&keepalives_idle=30");
    for (name, value) in &options {
        url += &format!("&{}={value}", percent_encode(name.as_bytes(), NON_ALPHANUMERIC));
    }
    let mut driver: Config = url.parse().map_err(|error| {
        // What follows an unescaped `&` in the password would be named as an unknown option.
        match options.iter().any(|option| option.0 == "password") {
            true => malformed("an option is unknown or invalid; in a password, write & as %26"),
            false => malformed(describe(&error)),
        }
    })?;
    if let (None, Ok(password)) = (driver.get_password(), std::env::var("PGPASSWORD")) {
        driver.password(password);
    }
    driver.target_session_attrs(TargetSessionAttrs::ReadWrite);
    Ok(driver)
}

fn connect_timeout(value: &str) -> Result<Duration, StoreError> {
    match value.parse::<i32>() {
        Ok(seconds @ 1..) => Ok(Duration::from_secs(seconds.unsigned_abs().into())),
        Ok(_) => Ok(Duration::MAX),
        Err(_) => Err(malformed("`connect_timeout` must be a whole number")),
    }
}

fn namespace(name: String) -> Result<String, StoreError> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if plain && (1..=63).contains(&name.len()) && !name.starts_with("pg_") {
        return Ok(name);
    }
    Err(malformed("`namespace` must be 1 to 63 letters, digits, _ and -, not starting with pg_"))
}

fn count(name: &str, value: &str) -> Result<u16, StoreError> {
    let count = value.parse().ok().filter(|count| (1..=3600).contains(count));
    count.ok_or_else(|| malformed(format_args!("`{name}` must be a whole number from 1 to 3600")))
}

pub(super) fn malformed(reason: impl Display) -> StoreError {
    StoreErrorKind::Unusable.because(format_args!("the PostgreSQL URL is malformed: {reason}"))
}
