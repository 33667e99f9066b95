//! Listing commits for people and scripts: an entity's, or the journal's latest.

use std::collections::VecDeque;
use std::fmt;

use compact_str::CompactString;
use serde::Serialize;
use serde_json::value::RawValue;

use super::arguments::{HistoryArgs, TailArgs};
use super::format::{Base64, Text};
use super::output::{Output, note};
use super::problem::CliError;
use super::scan::CommitScan;
use crate::base::Backoff;
use crate::domain::{
    Codec, CommitId, EntityKey, Metadata, Position, Timestamp, TransactionPart, limits,
};
use crate::journal::{plain, replace_sealed};
use crate::store::{Head, KeyedOutcome, Sharing, Store, StoreError, Stored};

pub async fn history(
    store: &Store,
    asked: &HistoryArgs,
    output: &mut Output,
) -> Result<(), CliError> {
    limits::check_name("an aggregate's name", &asked.aggregate)
        .and_then(|()| limits::check_text("an entity's id", &asked.id, limits::ID))
        .map_err(|invalid| CliError::Usage(invalid.to_string()))?;
    let entity = EntityKey::new(&asked.aggregate, &asked.id);
    let head = store.journal.head(&entity).await?;
    if head == Head::default() {
        let hint = "`evenfold tail` shows how entities are named";
        return Err(CliError::Usage(format!("{entity} has no commits; {hint}")));
    }
    let mut after = asked.after.unwrap_or_default();
    while after < head.position {
        let page = store.journal.history(&entity, after).await?;
        let last = page.last().map(|last| last.position);
        after =
            last.ok_or_else(|| CliError::Unsound(format!("the history of {entity} ends early")))?;
        page.iter().try_for_each(|stored| show(stored, output))?;
    }
    Ok(())
}

pub async fn tail(store: &Store, asked: &TailArgs, output: &mut Output) -> Result<(), CliError> {
    if asked.follow && store.sharing == Sharing::Exclusive {
        let reason = "--follow needs a server: no app can write to a folder while this has it open";
        return Err(CliError::Usage(reason.to_owned()));
    }
    let end = store.journal.end().await?;
    let after = match asked.after {
        Some(after) if after > end => {
            return Err(CliError::Usage(format!("{after} is beyond the journal's end, {end}")));
        }
        Some(after) => after,
        None => before_last(store, asked, end).await?,
    };
    let mut scan = CommitScan::new(store, after, end).of(&asked.aggregates);
    while let Some(stored) = scan.next().await? {
        show(&stored, output)?;
    }
    if asked.follow { follow(store, &asked.aggregates, end, output).await } else { Ok(()) }
}

/// The position after which the commits that were asked for lie. A journal is read only forwards
/// and its positions are not dense, so this goes back in ever longer stretches.
async fn before_last(
    store: &Store,
    asked: &TailArgs,
    end: Position,
) -> Result<Position, StoreError> {
    let (mut missing, mut high, mut stride) = (asked.last, end, 1024_u64);
    while missing > 0 && high > Position::START {
        let low = Position::new(high.get().saturating_sub(stride));
        let (mut scan, mut last) =
            (CommitScan::new(store, low, high).of(&asked.aggregates), VecDeque::new());
        while let Some(stored) = scan.next().await? {
            if last.len() == missing {
                last.pop_front();
            }
            last.push_back(stored.position);
        }
        missing -= last.len();
        high = last.front().filter(|_| missing == 0).map_or(low, |first| first.before());
        stride = stride.saturating_mul(4);
    }
    Ok(high)
}

async fn follow(
    store: &Store,
    aggregates: &[String],
    mut after: Position,
    output: &mut Output,
) -> Result<(), CliError> {
    let mut backoff = None;
    loop {
        output.flush()?;
        store.journal.wait(after).await;
        match store.journal.read(after, aggregates, 1024).await {
            Ok(page) => {
                page.commits.iter().try_for_each(|stored| show(stored, output))?;
                (after, backoff) = (page.through, None);
            }
            Err(error) if error.is_transient() => {
                if backoff.is_none() {
                    note(format_args!("{error}; trying again"));
                }
                backoff.get_or_insert(Backoff::FOR_STORES).wait().await;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

#[derive(Serialize)]
struct ShownCommit<'a> {
    position: Position,
    time: Text<Timestamp>,
    aggregate: &'a str,
    id: &'a str,
    version: u64,
    commit_id: Text<CommitId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    transaction: Option<ShownTransaction>,
    events: Vec<ShownEvent<'a>>,
    timers: Vec<ShownTimer<'a>>,
    once: Option<ShownKey<'a>>,
    metadata: &'a Metadata,
}

#[derive(Serialize)]
struct ShownTransaction {
    id: Text<CommitId>,
    index: usize,
    count: usize,
}

#[derive(Serialize)]
struct ShownEvent<'a> {
    version: u64,
    name: &'a str,
    revision: u16,
    tags: &'a [CompactString],
    /// It has one if it is Evenfold's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    marker: Option<&'static str>,
    #[serde(flatten)]
    value: ShownValue,
}

#[derive(Serialize)]
struct ShownTimer<'a> {
    key: &'a str,
    /// It has none if it was cancelled or has fired.
    due: Option<Text<Timestamp>>,
    #[serde(flatten)]
    value: Option<ShownValue>,
}

#[derive(Serialize)]
struct ShownKey<'a> {
    key: &'a str,
    outcome: KeyedOutcome,
    #[serde(flatten)]
    value: ShownValue,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum ShownValue {
    Json(Box<RawValue>),
    Base64(Base64),
}

impl ShownValue {
    fn new(codec: Codec, bytes: &[u8]) -> Self {
        let hide = |json: &RawValue| replace_sealed(json.get(), |_| r#""<sealed>""#.to_owned());
        let json = plain(codec, bytes).ok().and_then(|it| RawValue::from_string(hide(&it)).ok());
        json.map_or_else(|| Self::Base64(Base64(bytes.to_vec())), Self::Json)
    }
}

impl fmt::Display for ShownValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Json(json) => f.write_str(json.get()),
            Self::Base64(Base64(bytes)) => write!(f, "0x{}", hex::encode(bytes)),
        }
    }
}

fn show(stored: &Stored, output: &mut Output) -> Result<(), CliError> {
    let Stored { entity, position, version, commit } = stored;
    let events = commit.events.iter().enumerate().map(|(index, event)| ShownEvent {
        version: stored.version_of(index),
        name: &event.name,
        revision: event.revision,
        tags: &event.tags,
        marker: event.marker_word(),
        value: ShownValue::new(event.codec, &event.payload),
    });
    let timers = commit.timers.iter().map(|change| ShownTimer {
        key: &change.key,
        due: change.set.as_ref().map(|set| Text(set.due)),
        value: change.set.as_ref().map(|set| ShownValue::new(set.codec, &set.command)),
    });
    let shown = ShownCommit {
        position: *position,
        time: Text(commit.time),
        aggregate: entity.aggregate(),
        id: entity.id(),
        version: *version,
        commit_id: Text(commit.id),
        transaction: commit.id.transaction().map(|TransactionPart { id, index, count }| {
            ShownTransaction { id: Text(id), index, count }
        }),
        events: events.collect(),
        timers: timers.collect(),
        once: commit.keyed.as_ref().map(|keyed| ShownKey {
            key: &keyed.key,
            outcome: keyed.outcome,
            value: ShownValue::new(keyed.codec, &keyed.value),
        }),
        metadata: commit.metadata(),
    };
    if output.is_json {
        return output.json(&shown);
    }

    output.line(format_args!("{position}  {}  {entity}", commit.time))?;
    if let Some(ShownTransaction { id: Text(id), index, count }) = shown.transaction {
        output.line(format_args!("  commit {} of {count} in transaction {id}", index + 1))?;
    }
    for ShownEvent { version, name, tags, marker, value, .. } in shown.events {
        if let Some(marker) = marker {
            output.line(format_args!("  {version} ({marker})"))?;
            continue;
        }
        let tags: String = tags.iter().map(|tag| format!(" #{tag}")).collect();
        output.line(format_args!("  {version} {name} {value}{tags}"))?;
    }
    for ShownTimer { key, due, value } in shown.timers {
        output.line(match due.zip(value) {
            Some((Text(due), command)) => format!("  timer {key:?} is due at {due}: {command}"),
            None => format!("  timer {key:?} has fired or is cancelled"),
        })?;
    }
    if let Some(ShownKey { key, outcome, value }) = shown.once {
        let outcome =
            if outcome == KeyedOutcome::Replied { "replied" } else { "was rejected with" };
        output.line(format_args!("  key {key:?} {outcome} {value}"))?;
    }
    let Metadata { correlation, causation, entries } = shown.metadata;
    let ids = [("correlation", correlation), ("causation", causation)];
    let ids = ids.into_iter().filter_map(|(name, id)| Some((name, id.as_ref()?)));
    ids.chain(entries.iter().map(|(name, value)| (name.as_str(), value)))
        .try_for_each(|(name, value)| output.line(format_args!("  {name}: {value:?}")))
}
