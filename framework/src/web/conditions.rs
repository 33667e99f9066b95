//! The headers that make a command take effect once, or only at one version.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Problem;
use super::header::{malformed, single};
use crate::domain::{Decide, limits};
use crate::entity::{Participants, Sending, Transaction};

const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
const IF_MATCH: &str = "If-Match";
const IF_NONE_MATCH: &str = "If-None-Match";
const CODINGS: [&str; 4] = ["-gzip", "-zstd", "-br", "-deflate"];

/// An extractor of what a request asks of its command. Give it to [`Sending::under`] or
/// [`Transaction::under`].
///
/// | Header | Does as |
/// |---|---|
/// | `Idempotency-Key: k` | [`once("k")`](Sending::once) |
/// | `If-Match: "7"` | [`expect(7)`](Sending::expect) |
/// | `If-None-Match: *` | `expect(0)`: only if the entity has no events |
///
/// Each is optional. One that cannot be honoured is answered with 400, and never ignored.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conditions {
    /// The command's key.
    pub key: Option<String>,
    /// The version that the entity must have.
    pub version: Option<u64>,
}

impl<S: Sync> FromRequestParts<S> for Conditions {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        let version = match (single(request, IF_MATCH)?, single(request, IF_NONE_MATCH)?) {
            (None, None) => None,
            (Some(tag), None) => Some(version(tag)?),
            (None, Some("*")) => Some(0),
            _ => return Err(malformed(IF_NONE_MATCH, "it must be *, and come without If-Match")),
        };
        Ok(Self { key: single(request, IDEMPOTENCY_KEY)?.map(key).transpose()?, version })
    }
}

fn key(text: &str) -> Result<String, Problem> {
    match unquoted(text) {
        key if (1..=limits::COMMAND_KEY).contains(&key.len()) => Ok(key.to_owned()),
        _ => Err(malformed(
            IDEMPOTENCY_KEY,
            format_args!("it must have 1 to {} bytes", limits::COMMAND_KEY),
        )),
    }
}

/// A proxy that compresses a response marks its tag as weak, as nginx does, or adds the name of the
/// coding, as Caddy does. The version is as exact as before.
fn version(tag: &str) -> Result<u64, Problem> {
    let tag = unquoted(tag.strip_prefix("W/").unwrap_or(tag));
    let version = CODINGS.iter().find_map(|coding| tag.strip_suffix(coding)).unwrap_or(tag).parse();
    version.map_err(|_| malformed(IF_MATCH, r#"it must be one version from an ETag, such as "7""#))
}

fn unquoted(text: &str) -> &str {
    text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text)
}

impl<A: Decide<C>, C: Send + 'static> Sending<A, C> {
    /// Sends the command under a request's `Idempotency-Key` and `If-Match`, if it has them.
    pub fn under(mut self, conditions: Conditions) -> Self
    where
        A::Reply: Serialize + DeserializeOwned,
        A::Rejection: Serialize + DeserializeOwned,
    {
        if let Some(key) = conditions.key {
            self = self.once(key);
        }
        if let Some(version) = conditions.version {
            self = self.expect(version);
        }
        self
    }
}

impl<P: Participants, F, Reply> Transaction<P, F, Reply> {
    /// Sends the transaction under a request's `Idempotency-Key` and `If-Match`, if it has them.
    /// The version is that of the first participant.
    pub fn under(mut self, conditions: Conditions) -> Self
    where
        Reply: Serialize + DeserializeOwned,
        P::Rejection: Serialize + DeserializeOwned,
    {
        if let Some(key) = conditions.key {
            self = self.once(key);
        }
        if let Some(version) = conditions.version {
            self = self.expect_of_first(version);
        }
        self
    }
}
