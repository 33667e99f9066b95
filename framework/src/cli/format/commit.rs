//! A commit in an export. No position is inside a commit: causes are named by id and time.
//!
//! Both directions name every field, so that one added to a commit cannot be left behind.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::Text;
use super::value::ExportedValue;
use crate::domain::{CommitId, EntityKey, Metadata, Position, Timestamp};
use crate::store::{Commit, EventRecord, Keyed, KeyedOutcome, Stored, TimerChange, TimerRecord};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CommitRecord {
    position: Text<Position>,
    aggregate: CompactString,
    id: CompactString,
    version: u64,
    commit_id: Text<CommitId>,
    time: Text<Timestamp>,
    tags_revision: u16,
    events: Vec<ExportedEvent>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    timers: Vec<ExportedTimer>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    once: Option<ExportedKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    metadata: Option<ExportedMetadata>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportedEvent {
    name: CompactString,
    revision: u16,
    #[serde(default, skip_serializing_if = "is_zero")]
    flags: u8,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tags: Vec<CompactString>,
    value: ExportedValue,
}

fn is_zero(flags: &u8) -> bool {
    *flags == 0
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportedTimer {
    key: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    set: Option<ExportedTimerCommand>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportedTimerCommand {
    due: Text<Timestamp>,
    value: ExportedValue,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportedKey {
    key: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cause: Option<ExportedCause>,
    outcome: KeyedOutcome,
    value: ExportedValue,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportedCause {
    handler: CompactString,
    time: Text<Timestamp>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportedMetadata {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    correlation: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    causation: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    entries: BTreeMap<String, String>,
}

impl From<Stored> for CommitRecord {
    fn from(Stored { entity, position, version, commit }: Stored) -> Self {
        let Commit { id, time, tags_revision, events, timers, keyed, metadata } = commit;
        let event = |EventRecord { name, revision, codec, flags, tags, payload }| ExportedEvent {
            name,
            revision,
            flags,
            tags,
            value: ExportedValue::new(codec, payload),
        };
        let set = |TimerRecord { due, codec, command }| ExportedTimerCommand {
            due: Text(due),
            value: ExportedValue::new(codec, command),
        };
        let timer = |TimerChange { key, set: record }| ExportedTimer { key, set: record.map(set) };
        let once = |Keyed { key, origin, outcome, codec, value }| ExportedKey {
            key,
            cause: origin.map(|(handler, time)| ExportedCause { handler, time: Text(time) }),
            outcome,
            value: ExportedValue::new(codec, value),
        };
        let notes = |Metadata { correlation, causation, entries }| ExportedMetadata {
            correlation,
            causation,
            entries,
        };
        Self {
            position: Text(position),
            aggregate: entity.aggregate().into(),
            id: entity.id().into(),
            version,
            commit_id: Text(id),
            time: Text(time),
            tags_revision,
            events: events.into_iter().map(event).collect(),
            timers: timers.into_iter().map(timer).collect(),
            once: keyed.map(|keyed| once(*keyed)),
            metadata: metadata.map(|metadata| notes(*metadata)),
        }
    }
}

impl From<CommitRecord> for Stored {
    fn from(record: CommitRecord) -> Self {
        let event = |ExportedEvent { name, revision, flags, tags, value }| {
            let (codec, payload) = value.into_stored();
            EventRecord { name, revision, codec, flags, tags, payload }
        };
        let set = |ExportedTimerCommand { due, value }| {
            let (codec, command) = value.into_stored();
            TimerRecord { due: due.0, codec, command }
        };
        let timer = |ExportedTimer { key, set: record }| TimerChange { key, set: record.map(set) };
        let keyed = |ExportedKey { key, cause, outcome, value }| {
            let origin = cause.map(|ExportedCause { handler, time }| (handler, time.0));
            let (codec, value) = value.into_stored();
            Box::new(Keyed { key, origin, outcome, codec, value })
        };
        let metadata = |ExportedMetadata { correlation, causation, entries }| {
            Box::new(Metadata { correlation, causation, entries })
        };
        let commit = Commit {
            id: record.commit_id.0,
            time: record.time.0,
            tags_revision: record.tags_revision,
            events: record.events.into_iter().map(event).collect(),
            timers: record.timers.into_iter().map(timer).collect(),
            keyed: record.once.map(keyed),
            metadata: record.metadata.map(metadata),
        };
        let entity = EntityKey::new(&record.aggregate, &record.id);
        Self::new(entity, record.position.0, record.version, commit)
    }
}
