//! An entity's commits, a page at a time, from either end.
//!
//! Versions and stored values travel as text, which a browser cannot round.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::backwards::{Backwards, CommitSource};
use super::{ConsoleShared, personal};
use crate::base::Error;
use crate::domain::{Codec, CommitId, Invalid, Position, TransactionPart};
use crate::journal::{Entry, History, Schema, plain};
use crate::store::{Commit, Stored, TimerChange};
use crate::web::Problem;

const PAGE_COMMITS: usize = 50;
/// A page ends with the commit that brings it to this size.
const PAGE_BYTES: usize = 256 * 1024;
/// Of a value that does not decode.
const BYTES_SHOWN: usize = 512;

#[derive(Deserialize)]
pub(super) struct HistoryParams {
    aggregate: String,
    id: String,
    #[serde(default)]
    after: Position,
    /// Asks for the last commits up to this position, in place of the first ones above `after`.
    through: Option<Position>,
}

pub(super) async fn serve(
    State(shared): State<Arc<ConsoleShared>>,
    wanted: Result<Query<HistoryParams>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    Ok(Json(page(&shared, wanted?.0).await?))
}

async fn page(shared: &ConsoleShared, wanted: HistoryParams) -> Result<Value, Error> {
    let (entity, schema) = shared.entity(&wanted.aggregate, &wanted.id)?;
    let (node, entity) = (shared.app.node(), &entity);
    let journal = &*node.store.journal;
    let head = journal.head(entity).await?;
    let last = journal.history(entity, head.position.before()).await?.pop();
    let marker = last.as_ref().and_then(|last| marker_of(&last.commit));
    // A purge that is under way leaves any part of the history.
    let tombstone = last.filter(|last| last.commit.is_tombstone());
    let floor = tombstone.map_or(Position::START, |tombstone| tombstone.position.before());
    let after = wanted.after.max(floor);
    let (entries, has_earlier) = match wanted.through {
        Some(through) => {
            let top = through.min(head.position);
            let earlier = Backwards::new(journal, CommitSource::Entity(entity), floor, top);
            let (commits, has_more) = earlier.take(PAGE_COMMITS, PAGE_BYTES).await?;
            (commits.into_iter().rev().map(Entry::read).collect(), has_more)
        }
        None => {
            let has_earlier = after > floor
                && journal
                    .history(entity, floor)
                    .await?
                    .first()
                    .is_some_and(|it| it.position <= after);
            (first_commits(History::new(node, entity, after)).await?, has_earlier)
        }
    };
    let reached = entries.last().map_or(after, |entry| entry.position());
    let previous = entries.first().map_or(after, |entry| entry.position().before());
    let mut commits: Vec<_> = entries.iter().map(|entry| commit(entry, schema.as_ref())).collect();
    personal::show(shared, &mut commits).await?;
    let next = (reached < head.position).then_some(reached);
    let mut page = json!({ "version": head.version.to_string(), "commits": commits, "next": next });
    if has_earlier {
        page["previous"] = json!(previous);
    }
    if schema.is_none() {
        page["is_unknown"] = json!(true);
    }
    if let Some(marker) = marker {
        page["marker"] = json!(marker);
    }
    Ok(page)
}

async fn first_commits(mut history: History<'_>) -> Result<Vec<Arc<Entry>>, Error> {
    let (mut entries, mut size) = (Vec::new(), 0);
    while entries.len() < PAGE_COMMITS
        && size < PAGE_BYTES
        && let Some(entry) = history.next().await?
    {
        size += entry.stored.commit.size();
        entries.push(entry);
    }
    Ok(entries)
}

pub(super) fn marker_of(commit: &Commit) -> Option<&'static str> {
    commit.events.last()?.marker_word()
}

pub(super) fn commit(entry: &Entry, schema: Option<&Schema>) -> Value {
    let Stored { position, commit, .. } = &entry.stored;
    let events: Vec<_> = (0..entry.event_count()).map(|at| event(entry, at, schema)).collect();
    let timer = |TimerChange { key, set }: &TimerChange| {
        let set = set.as_ref().map(|set| {
            let command = value(set.codec, &set.command);
            json!({ "due": set.due, "command": command })
        });
        json!({ "key": key, "set": set })
    };
    let keyed = commit.keyed.as_ref().map(|it| {
        let value = value(it.codec, &it.value);
        json!({ "key": it.key, "outcome": it.outcome, "value": value })
    });
    json!({
        "position": position,
        "id": commit.id.to_string(),
        "transaction": transaction(commit.id),
        "time": commit.time,
        "metadata": commit.metadata(),
        "events": events,
        "timers": commit.timers.iter().map(timer).collect::<Vec<_>>(),
        "keyed": keyed,
    })
}

pub(super) fn transaction(commit: CommitId) -> Option<Value> {
    let TransactionPart { id, index, count } = commit.transaction()?;
    Some(json!({ "id": id.to_string(), "index": index, "count": count }))
}

/// An event as it was stored, and what the program makes of it. Only bincode is shown through the
/// program's type, because nothing else can read it.
fn event(entry: &Entry, index: usize, schema: Option<&Schema>) -> Value {
    let record = &entry.stored.commit.events[index];
    let marker = record.marker_word();
    let reading = schema.filter(|_| marker.is_none()).map(|schema| (schema.repack)(entry, index));
    let fields = match &reading {
        Some(Ok(parts)) if record.codec == Codec::Bincode && parts.len() == 1 => {
            value(Codec::MessagePack, &parts[0])
        }
        _ => value(record.codec, &record.payload),
    };
    let is_dropped = matches!(&reading, Some(Ok(parts)) if parts.is_empty());
    let unreadable = reading.and_then(Result::err).map(|error| match error {
        Invalid::Unreadable(event) => event.reason,
        other => other.to_string(),
    });
    json!({
        "version": entry.stored.version_of(index).to_string(),
        "name": record.name,
        "revision": record.revision,
        "tags": record.tags,
        "marker": marker,
        "fields": fields,
        "is_dropped": is_dropped,
        "unreadable": unreadable,
    })
}

fn value(codec: Codec, bytes: &[u8]) -> Value {
    match plain(codec, bytes) {
        Ok(text) => json!({ "json": text.get() }),
        Err(reason) => {
            let hex = hex::encode(&bytes[..bytes.len().min(BYTES_SHOWN)]);
            json!({ "reason": reason, "hex": hex, "size": bytes.len() })
        }
    }
}
