//! The record of all that one command stored.

use std::fmt;

use compact_str::CompactString;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use smallvec::SmallVec;

use super::framing::{decode_record, encode_record_into};
use super::{StoreError, StoreErrorKind};
use crate::domain::{
    Aggregate, Codec, CommitId, EntityKey, Invalid, Metadata, Position, Timestamp, ValueCodec,
    guarded, limits,
};

/// All that one command stored. To a store it is bytes with an id, a time and a count of events.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub(crate) id: CommitId,
    pub(crate) time: Timestamp,
    /// The aggregate's `TAGS_REVISION` when the events were tagged.
    pub(crate) tags_revision: u16,
    #[serde(deserialize_with = "events")]
    pub(crate) events: SmallVec<[EventRecord; 1]>,
    pub(crate) timers: Vec<TimerChange>,
    pub(crate) keyed: Option<Box<Keyed>>,
    pub(crate) metadata: Option<Box<Metadata>>,
}

/// `SmallVec` itself would reserve room for as many events as a damaged length claims.
fn events<'de, D: Deserializer<'de>>(from: D) -> Result<SmallVec<[EventRecord; 1]>, D::Error> {
    struct EventsVisitor;

    impl<'de> Visitor<'de> for EventsVisitor {
        type Value = SmallVec<[EventRecord; 1]>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("events")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
            let claimed = seq.size_hint().unwrap_or(0);
            let mut events = SmallVec::with_capacity(claimed.min(limits::EVENTS_PER_COMMIT));
            while let Some(event) = seq.next_element()? {
                events.push(event);
            }
            Ok(events)
        }
    }

    from.deserialize_seq(EventsVisitor)
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EventRecord {
    pub name: CompactString,
    pub revision: u16,
    pub codec: Codec,
    /// Set only in a marker. An event with a flag that the reader does not know is unreadable.
    pub flags: u8,
    pub tags: Vec<CompactString>,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TimerChange {
    pub key: String,
    /// `None` when the timer is cancelled or has fired.
    pub set: Option<TimerRecord>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TimerRecord {
    pub due: Timestamp,
    pub codec: Codec,
    #[serde(with = "serde_bytes")]
    pub command: Vec<u8>,
}

/// A command's key, and what to answer when it is repeated.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Keyed {
    pub key: String,
    /// For a handler's command: the handler's name and the time of its cause.
    pub origin: Option<(CompactString, Timestamp)>,
    pub outcome: KeyedOutcome,
    pub codec: Codec,
    #[serde(with = "serde_bytes")]
    pub value: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum KeyedOutcome {
    Replied,
    Rejected,
}

/// A *marker* is an event of Evenfold's own. It takes a version, and stands for no event of the
/// aggregate's. A release that knows no markers refuses it, and so cannot write after one.
impl EventRecord {
    /// The last event of the commit that closes an entity.
    pub const CLOSED: u8 = 1;
    /// The only event of a tombstone.
    pub const PURGED: u8 = 2;

    pub fn marker(flags: u8) -> Self {
        let name = if flags == Self::CLOSED { "$closed" } else { "$purged" };
        // An empty map, so that whatever shows events has something to show.
        let (codec, payload) = (Codec::MessagePack, vec![0x80]);
        Self {
            name: CompactString::const_new(name),
            revision: 1,
            codec,
            flags,
            tags: Vec::new(),
            payload,
        }
    }

    pub fn is_marker(&self) -> bool {
        matches!(self.flags, Self::CLOSED | Self::PURGED)
    }

    /// What the tool and the console call it, if it is a marker.
    #[cfg(any(feature = "cli", feature = "axum"))]
    pub fn marker_word(&self) -> Option<&'static str> {
        match self.flags {
            Self::CLOSED => Some("closed"),
            Self::PURGED => Some("purged"),
            _ => None,
        }
    }
}

impl TimerRecord {
    /// Its command as `A` reads it today, or `None` if an upcaster drops it.
    pub fn command<A: Aggregate>(&self) -> Result<Option<A::Timer>, Invalid> {
        let timers = const { ValueCodec::new(A::CODEC, A::TIMER_REVISION) };
        match guarded("decoding", || timers.decode(self.codec, &self.command))? {
            Ok(command) => Ok(command),
            Err(reason) => Err(unreadable_timer(&reason)),
        }
    }
}

fn unreadable_timer(reason: &str) -> Invalid {
    let hint = "if its type has changed, declare `timer_revision` and `timer_upcasters`";
    Invalid::Undecodable { what: "a stored timer", reason: format!("{reason}; {hint}") }
}

impl Commit {
    /// Its identity.
    pub fn id(&self) -> CommitId {
        self.id
    }

    /// When its command was decided, by the app's clock.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// The time of its events: the one that its command was given, or else its own.
    pub(crate) fn happened_at(&self) -> Timestamp {
        self.metadata().happened_at().unwrap_or(self.time)
    }

    /// By how much it raises its entity's version.
    pub fn event_count(&self) -> u64 {
        self.events.len() as u64
    }

    /// The commit that is all that stays of a purged entity.
    pub(crate) fn tombstone(id: CommitId, time: Timestamp) -> Self {
        let events = [EventRecord::marker(EventRecord::PURGED)].into();
        Self { id, time, tags_revision: 0, events, timers: Vec::new(), keyed: None, metadata: None }
    }

    /// Whether it is the last commit of a purged entity, whose earlier ones may be gone.
    pub fn is_tombstone(&self) -> bool {
        self.events.last().is_some_and(|event| event.flags == EventRecord::PURGED)
    }

    /// Whether it closes its entity. Only a tombstone can follow it.
    pub(crate) fn closes(&self) -> bool {
        self.events.last().is_some_and(|event| event.flags == EventRecord::CLOSED)
    }

    /// Whether it closes its entity, or is a tombstone.
    pub(crate) fn has_marker(&self) -> bool {
        self.events.last().is_some_and(EventRecord::is_marker)
    }

    /// Whether it has an event that is not a marker.
    pub(crate) fn has_events(&self) -> bool {
        self.events.first().is_some_and(|event| !event.is_marker())
    }

    /// Appends its bytes to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        encode_record_into(self, out);
    }

    /// Takes one commit from the front of `bytes`.
    pub fn decode(bytes: &mut &[u8]) -> Result<Self, StoreError> {
        let (commit, rest) = decode_record(bytes).map_err(|reason| {
            StoreErrorKind::Damaged.because(format_args!("a commit does not decode: {reason}"))
        })?;
        *bytes = rest;
        Ok(commit)
    }

    pub(crate) fn metadata(&self) -> &Metadata {
        self.metadata.as_deref().unwrap_or(Metadata::NONE)
    }

    /// No less than its encoded size, and not much more.
    pub(crate) fn size(&self) -> usize {
        let tags = |event: &EventRecord| event.tags.iter().map(|tag| tag.len() + 3).sum::<usize>();
        let event = |event: &EventRecord| 12 + event.name.len() + tags(event) + event.payload.len();
        let timer = |timer: &TimerChange| {
            20 + timer.key.len() + timer.set.as_ref().map_or(0, |set| set.command.len())
        };
        48 + self.events.iter().map(event).sum::<usize>()
            + self.timers.iter().map(timer).sum::<usize>()
            + self.keyed.as_ref().map_or(0, |keyed| 96 + keyed.key.len() + keyed.value.len())
            + self.metadata.as_ref().map_or(0, |metadata| metadata.size())
    }
}

/// A commit in the journal.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stored {
    /// The entity that stored it.
    pub entity: EntityKey,
    /// Its place in the journal.
    pub position: Position,
    /// The entity's version after it.
    pub version: u64,
    /// What was stored.
    pub commit: Commit,
}

impl Stored {
    /// The commit at `position`, which brought `entity` to `version`.
    pub fn new(entity: EntityKey, position: Position, version: u64, commit: Commit) -> Self {
        Self { entity, position, version, commit }
    }

    /// Refuses it as the next commit of an entity that is at `version`, if their events do not join.
    /// A tombstone follows any version, since the commits between may have been purged.
    pub(crate) fn check_follows(&self, version: u64) -> Result<(), StoreError> {
        let Self { entity, position, .. } = self;
        match self.version_of(0) - 1 {
            before if before == version || self.commit.is_tombstone() => Ok(()),
            before => Err(StoreErrorKind::Damaged.because(format_args!(
                "the history of {entity} is broken: it has reached version {version}, and its next \
                 commit, at {position}, follows version {before}; restore a backup"
            ))),
        }
    }

    /// The version of its event with this index.
    pub(crate) fn version_of(&self, index: usize) -> u64 {
        self.version.saturating_sub(self.commit.event_count()) + index as u64 + 1
    }
}
