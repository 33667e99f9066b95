//! What a NATS URL says.
//!
//! No error quotes a value from the URL, because a mistyped password may end up in any part of it.

use std::fmt::Display;
use std::path::PathBuf;

use async_nats::ServerAddr;
use percent_encoding::percent_decode_str;

use crate::store::{StoreError, StoreErrorKind};

const LONGEST_NAMESPACE: usize = 48;
/// The most that JetStream allows.
const MOST_REPLICAS: u8 = 5;

/// A parsed URL. It has no `Debug`, so that it cannot reach a log.
pub(super) struct NatsUrl {
    /// Without the login, because the client logs them.
    pub servers: Vec<ServerAddr>,
    pub login: Option<Login>,
    pub tls: bool,
    pub ca: Option<PathBuf>,
    pub namespace: String,
    pub replicas: u8,
    /// The limit of each new stream.
    pub max_bytes: Option<i64>,
    pub views: Option<PathBuf>,
}

pub(super) enum Login {
    Password { user: String, password: String },
    Token(String),
    File(PathBuf),
}

impl NatsUrl {
    pub fn parse(url: &str) -> Result<Self, StoreError> {
        let (scheme, rest) = url.split_once("://").ok_or_else(misshapen)?;
        let (authority, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, hosts) = match authority.split_once('@') {
            Some((login, hosts)) => (Some(Login::parse(login)?), hosts),
            None => (None, authority),
        };
        if options.contains('@') {
            return Err(misshapen());
        }
        let hosts = hosts.strip_suffix('/').unwrap_or(hosts).split(',');
        let mut address = Self {
            servers: hosts.map(|host| server(scheme, host)).collect::<Result<_, _>>()?,
            login,
            tls: scheme == "tls",
            ca: None,
            namespace: "evenfold".into(),
            replicas: 1,
            max_bytes: None,
            views: None,
        };
        let mut seen = Vec::new();
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').ok_or_else(misshapen)?;
            if seen.contains(&name) {
                return Err(malformed(format_args!("it has the option {name:?} twice")));
            }
            address.set(name, decode(value)?)?;
            seen.push(name);
        }
        Ok(address)
    }

    fn set(&mut self, name: &str, value: String) -> Result<(), StoreError> {
        match name {
            "namespace" => self.namespace = namespace(value)?,
            "replicas" => {
                let replicas = value.parse().ok().filter(|n| (1..=MOST_REPLICAS).contains(n));
                self.replicas = replicas.ok_or_else(|| {
                    malformed(format_args!("`replicas` must be from 1 to {MOST_REPLICAS}"))
                })?;
            }
            "max_bytes" => self.max_bytes = Some(max_bytes(&value)?),
            "views" | "ca" | "creds" if value.is_empty() => {
                return Err(malformed(format_args!("`{name}` needs a path")));
            }
            "views" => self.views = Some(value.into()),
            "ca" => (self.tls, self.ca) = (true, Some(value.into())),
            "creds" if self.login.is_some() => {
                return Err(malformed("it has both `creds` and a password or token"));
            }
            "creds" => self.login = Some(Login::File(value.into())),
            _ => {
                return Err(malformed(format_args!(
                    "there is no option {name:?}, only namespace, replicas, max_bytes, views, ca \
                     and creds"
                )));
            }
        }
        Ok(())
    }

    /// The servers, for messages.
    pub fn hosts(&self) -> String {
        let host = |server: &ServerAddr| format!("{}:{}", server.host(), server.port());
        self.servers.iter().map(host).collect::<Vec<_>>().join(",")
    }
}

impl Login {
    fn parse(text: &str) -> Result<Self, StoreError> {
        Ok(match text.split_once(':') {
            Some((user, password)) => {
                Self::Password { user: decode(user)?, password: decode(password)? }
            }
            None => Self::Token(decode(text)?),
        })
    }
}

fn server(scheme: &str, host: &str) -> Result<ServerAddr, StoreError> {
    if host.is_empty() || host.starts_with(':') || host.contains(['@', '/', '#']) {
        return Err(misshapen());
    }
    format!("{scheme}://{host}").parse().map_err(|_| misshapen())
}

/// Lower case only, because the server names folders after streams.
fn namespace(name: String) -> Result<String, StoreError> {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
    if (1..=LONGEST_NAMESPACE).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(name);
    }
    Err(malformed(format_args!(
        "`namespace` must be 1 to {LONGEST_NAMESPACE} lower-case letters, digits, `_` or `-`"
    )))
}

fn max_bytes(size: &str) -> Result<i64, StoreError> {
    let mut units = [("KiB", 10), ("MiB", 20), ("GiB", 30), ("TiB", 40)].into_iter();
    let with_unit = units.find_map(|(unit, shift)| Some((size.strip_suffix(unit)?, shift)));
    let (number, shift) = with_unit.unwrap_or((size, 0));
    let bytes = number.parse::<i64>().ok().and_then(|number| number.checked_mul(1 << shift));
    bytes.filter(|&bytes| bytes > 0).ok_or_else(|| {
        malformed("`max_bytes` must be a whole number above 0, of bytes or KiB, MiB, GiB or TiB")
    })
}

fn decode(text: &str) -> Result<String, StoreError> {
    let text = percent_decode_str(text).decode_utf8();
    text.map(String::from).map_err(|_| malformed("its percent-escapes are not UTF-8"))
}

fn misshapen() -> StoreError {
    malformed(
        "write nats://[user:password@|token@]host:port[,host:port][?option=value&…], \
         and percent-encode any `@`, `?`, `&` or `%` within a part",
    )
}

fn malformed(reason: impl Display) -> StoreError {
    StoreErrorKind::Unusable.because(format_args!("the NATS URL is malformed: {reason}"))
}
