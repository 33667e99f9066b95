//! What a commit says about where it came from.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Invalid, Timestamp};

/// A commit's identity. Unlike its position, it stays the same when a store is moved.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CommitId {
    /// Drawn at random each time an app opens.
    pub(crate) node: u64,
    pub(crate) serial: u64,
}

impl fmt::Display for CommitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{:x}", self.node, self.serial)
    }
}

impl fmt::Debug for CommitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for CommitId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        text.split_once('-')
            .and_then(|(node, serial)| Some(Self { node: number(node)?, serial: number(serial)? }))
            .ok_or_else(|| Invalid::malformed("a commit id", "it must be two hexadecimal numbers"))
    }
}

/// Text that travels with a command and is stored with its commit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Metadata {
    /// Names the whole conversation that the command belongs to. Handlers and timers pass it
    /// on, and use the id of the first commit if that has none.
    pub correlation: Option<String>,
    /// Names what directly led to the command. Handlers and timers put their cause's commit id.
    pub causation: Option<String>,
    /// The application's own entries, such as the acting user. Handlers and timers pass on those
    /// that the app [propagates](crate::Builder::propagate).
    pub entries: BTreeMap<String, String>,
}

impl Metadata {
    pub(crate) const NONE: &Self =
        &Self { correlation: None, causation: None, entries: BTreeMap::new() };

    /// The entry that holds a command's own time. As an entry, it needs no change to any store.
    pub(crate) const HAPPENED_AT: &str = "evenfold.happened_at";

    /// The application's entry with this name.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.entries.get(name).map(String::as_str)
    }

    /// The time that the command was [given](crate::Sending::happened_at), if it was given one.
    pub fn happened_at(&self) -> Option<Timestamp> {
        self.get(Self::HAPPENED_AT)?.parse().ok()
    }

    /// The metadata of a command caused by the commit `cause`, which carried `correlation`.
    pub(crate) fn caused_by(
        cause: CommitId,
        correlation: Option<&str>,
        entries: BTreeMap<String, String>,
    ) -> Self {
        Self {
            correlation: Some(correlation.map_or_else(|| cause.to_string(), str::to_owned)),
            causation: Some(cause.to_string()),
            entries,
        }
    }

    /// No less than its encoded size.
    pub(crate) fn size(&self) -> usize {
        let ids = self.correlation.iter().chain(&self.causation);
        let entries = self.entries.iter().flat_map(|(name, value)| [name, value]);
        ids.chain(entries).map(|text| text.len() + 3).sum()
    }
}
