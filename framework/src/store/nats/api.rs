//! What JetStream answers.

use std::collections::HashMap;
use std::fmt::{self, Display};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::de::{self, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::part::AppendPart;
use crate::store::StoreErrorKind;

/// JetStream's error codes.
pub(super) mod code {
    pub const ACCOUNT_FULL: u32 = 10002;
    pub const NO_PEERS: u32 = 10005;
    pub const NO_LEADER: u32 = 10008;
    pub const SERVER_FULL: u32 = 10023;
    pub const NO_MESSAGE: u32 = 10037;
    pub const NOT_FOR_ACCOUNT: u32 = 10039;
    pub const TOO_LARGE: u32 = 10054;
    pub const NAME_TAKEN: u32 = 10058;
    pub const NO_STREAM: u32 = 10059;
    pub const WRONG_SEQUENCE: u32 = 10071;
    pub const NOT_CLUSTERED: u32 = 10074;
    pub const NOT_ENABLED: u32 = 10076;
    pub const NOT_STORED: u32 = 10077;
    pub const SEALED: u32 = 10109;
    pub const MAX_BYTES_REQUIRED: u32 = 10113;
    pub const OFFLINE: u32 = 10118;
    pub const WRITE_IN_FLIGHT: u32 = 10164;
    pub const TOO_MANY_REQUESTS: u32 = 10167;
    pub const BATCHES_DISABLED: u32 = 10174;
    pub const BATCH_INCOMPLETE: u32 = 10176;
    pub const BATCH_TOO_LARGE: u32 = 10199;
}

/// A stored message.
#[derive(Clone, Deserialize)]
pub(super) struct StoredMessage {
    pub subject: String,
    #[serde(rename = "seq")]
    pub sequence: u64,
    #[serde(default, rename = "hdrs", deserialize_with = "part")]
    pub part: Option<AppendPart>,
    #[serde(default, deserialize_with = "base64")]
    pub data: Bytes,
}

#[derive(Deserialize)]
pub(super) struct Info {
    pub config: Value,
    pub state: StreamState,
    /// How many subjects matched the filter, on all pages.
    #[serde(default)]
    pub total: usize,
    pub cluster: Option<Cluster>,
}

#[derive(Deserialize)]
pub(super) struct StreamState {
    pub messages: u64,
    pub last_seq: u64,
    #[serde(default)]
    pub subjects: HashMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
pub(super) struct Cluster {
    pub name: Option<String>,
    pub leader: Option<String>,
    #[serde(default, rename = "replicas")]
    pub followers: Vec<Follower>,
}

#[derive(Deserialize)]
pub(super) struct Follower {
    /// Nanoseconds since the leader last heard from it, or 0 if it never has.
    #[serde(default, rename = "active")]
    pub silence: u64,
}

/// An answer that says no.
#[derive(Deserialize)]
pub(super) struct ApiError {
    #[serde(default, rename = "err_code")]
    pub code: u32,
    #[serde(default, rename = "code")]
    status: u16,
    #[serde(default)]
    pub description: String,
}

impl ApiError {
    pub fn kind(&self) -> StoreErrorKind {
        match (self.code, self.status) {
            (code::NOT_ENABLED | code::NOT_FOR_ACCOUNT | code::NOT_CLUSTERED, _) => {
                StoreErrorKind::Unusable
            }
            // A server that is starting may not know its streams or its peers yet.
            (code::NO_STREAM | code::NO_PEERS | code::WRITE_IN_FLIGHT | code::ACCOUNT_FULL, _)
            | (code::BATCHES_DISABLED | code::BATCH_INCOMPLETE, _)
            | (_, 429 | 500..) => StoreErrorKind::Unavailable,
            _ => StoreErrorKind::Unusable,
        }
    }

    /// A stream at its limit shares its code with a failing disk, so only the words tell.
    pub fn is_stream_full(&self) -> bool {
        self.code == code::NOT_STORED && self.description.starts_with("maximum ")
    }
}

impl Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}: {}", self.code, self.description)?;
        f.write_str(match self.code {
            code::MAX_BYTES_REQUIRED => "; add the option `max_bytes` to the URL",
            code::BATCH_TOO_LARGE => "; raise the server's limit on batches to its default, 1000",
            _ if self.is_stream_full() => "; it is full, so raise its limit",
            _ => "",
        })
    }
}

fn base64<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(from)?).map(Bytes::from).map_err(de::Error::custom)
}

fn part<'de, D: Deserializer<'de>>(from: D) -> Result<Option<AppendPart>, D::Error> {
    base64(from).map(|headers| AppendPart::among(&headers))
}
