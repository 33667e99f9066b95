//! The place between two pages of a query.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::domain::{Invalid, limits};

/// The place between two pages of a query. It prints as text that is safe in a URL, and parses
/// back. It is not secret: it holds the last row's key and index value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor(pub(super) Vec<u8>);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "c{}", hex::encode(&self.0))
    }
}

impl FromStr for Cursor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        limits::check("a cursor", text.len(), 1 + 4 * limits::KEY)?;
        let place = text.strip_prefix('c').and_then(|digits| hex::decode(digits).ok());
        place.map(Self).ok_or_else(|| Invalid::malformed("a cursor", "no page gave it"))
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Cursor {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}
