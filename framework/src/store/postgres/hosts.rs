//! The hosts that a URL names, paired with their ports and addresses as libpq pairs them.

use std::fmt;
use std::net::IpAddr;

use percent_encoding::percent_decode_str;

use super::settings::malformed;
use crate::store::StoreError;

#[derive(Clone)]
pub(super) struct Host {
    /// A name, an address, or the folder of a Unix socket.
    pub name: String,
    /// Where to connect, in place of looking the name up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

/// The options `host`, `hostaddr` and `port`. Each is a list with commas, and replaces what the
/// URL has said before.
#[derive(Default)]
pub(super) struct HostLists {
    pub names: String,
    pub addresses: String,
    pub ports: String,
}

impl HostLists {
    /// Reads the part of a URL such as `a:5432,[::1]`.
    pub fn of_authority(authority: &str) -> Result<Self, StoreError> {
        let split = authority.split(',').map(|host| match host.strip_prefix('[') {
            None => Some(host.split_once(':').unwrap_or((host, ""))),
            Some(bracketed) => {
                bracketed.split_once("]:").or_else(|| Some((bracketed.strip_suffix(']')?, "")))
            }
        });
        let (names, ports): (Vec<_>, Vec<_>) = split
            .collect::<Option<_>>()
            .ok_or_else(|| malformed("a host in brackets is not closed"))?;
        let [names, ports] = [names, ports]
            .map(|list| percent_decode_str(&list.join(",")).decode_utf8_lossy().into_owned());
        Ok(Self { names, addresses: String::new(), ports })
    }

    pub fn pair(&self) -> Result<Vec<Host>, StoreError> {
        let [names, addresses, ports] = [&self.names, &self.addresses, &self.ports]
            .map(|list| Vec::from_iter(list.split(',').filter(|_| !list.is_empty())));
        let count = if names.is_empty() { addresses.len().max(1) } else { names.len() };
        for (what, given, most_shared) in [("addresses", &addresses, 0), ("ports", &ports, 1)] {
            if given.len() > most_shared && given.len() != count {
                let hosts = if count == 1 { "host" } else { "hosts" };
                let given = given.len();
                return Err(malformed(format_args!("it has {given} {what} for {count} {hosts}")));
            }
        }
        let host = |index: usize| {
            let [name, address, port] =
                [names.get(index), addresses.get(index), ports.get(index).or(ports.first())]
                    .map(|item| item.copied().filter(|item| !item.is_empty()));
            Ok(Host {
                name: name.or(address).ok_or_else(|| malformed("it names no host"))?.to_owned(),
                address: (address.map(str::parse).transpose())
                    .map_err(|_| malformed("`hostaddr` must be an IP address"))?,
                port: (port.map_or(Ok(5432), str::parse))
                    .map_err(|_| malformed("`port` must be a whole number up to 65535"))?,
            })
        };
        (0..count).map(host).collect()
    }
}
