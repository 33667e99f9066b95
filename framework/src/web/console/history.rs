//! An entity's commits, a page at a time, and the journal's newest.
//!
//! Versions and stored values travel as text, which a browser cannot round.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Shared, personal};
use crate::base::Error;
use crate::domain::{Codec, CommitId, EntityKey, Invalid, Position, TransactionPart, limits};
use crate::journal::{Entry, History, Schema, plain};
use crate::store::{Commit, Stored, TimerChange};
use crate::web::Problem;

const PAGE_COMMITS: usize = 50;
/// A page ends with the commit that brings it to this size.
const PAGE_BYTES: usize = 256 * 1024;
/// Of a value that does not decode.
const BYTES_SHOWN: usize = 512;
const RECENT_COMMITS: usize = 20;
/// Of one recent commit.
const NAMES_SHOWN: usize = 3;

#[derive(Deserialize)]
pub(super) struct Wanted {
    aggregate: String,
    id: String,
    #[serde(default)]
    after: Position,
}

pub(super) async fn serve(
    State(shared): State<Arc<Shared>>,
    wanted: Result<Query<Wanted>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let Wanted { aggregate, id, after } = wanted?.0;
    limits::check_text("an aggregate's name", &aggregate, limits::NAME)?;
    limits::check_text("an entity's id", &id, limits::ID)?;
    let schemas = shared.app.0.entities.schemas();
    let known = [|it: &Schema| it.name, |it: &Schema| it.present_name]
        .iter()
        .find_map(|name_of| schemas.iter().find(|it| name_of(it) == aggregate));
    let entity = EntityKey::new(known.map_or(&aggregate, |schema| schema.name), &id);
    Ok(Json(page(&shared, &entity, after).await?))
}

async fn page(shared: &Shared, entity: &EntityKey, after: Position) -> Result<Value, Error> {
    let app = &shared.app;
    let schema = app.0.entities.schemas().into_iter().find(|it| it.name == entity.aggregate());
    let journal = &app.node().store.journal;
    let head = journal.head(entity).await?;
    let last = journal.history(entity, head.position.before()).await?.pop();
    let marker = last.as_ref().and_then(|last| marker_of(&last.commit));
    // A purge that is under way leaves any part of the history.
    let tombstone = last.filter(|last| last.commit.is_tombstone());
    let after = tombstone.map_or(after, |tombstone| after.max(tombstone.position.before()));
    let mut history = History::new(app.node(), entity, after);
    let (mut commits, mut size, mut reached) = (Vec::new(), 0, after);
    while commits.len() < PAGE_COMMITS
        && size < PAGE_BYTES
        && let Some(entry) = history.next().await?
    {
        (size, reached) = (size + entry.stored.commit.size(), entry.position());
        commits.push(commit(&entry, schema.as_ref()));
    }
    personal::show(shared, &mut commits).await?;
    let next = (reached < head.position).then_some(reached);
    let mut page = json!({ "version": head.version.to_string(), "commits": commits, "next": next });
    if let Some(marker) = marker {
        page["marker"] = json!(marker);
    }
    Ok(page)
}

fn marker_of(commit: &Commit) -> Option<&'static str> {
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

fn transaction(commit: CommitId) -> Option<Value> {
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

/// The newest commits in the tail, newest first.
pub(super) async fn recent(State(shared): State<Arc<Shared>>) -> Json<Vec<Value>> {
    let tail = &shared.app.node().tail;
    // Positions are not dense, so the place to read from is found by doubling.
    let last = tail.extent().last.get();
    let from = (0..u64::BITS)
        .map(|power| Position::new(last.saturating_sub(1 << power)))
        .find(|&from| tail.count_above(from) >= RECENT_COMMITS)
        .unwrap_or_default();
    let show = |entry: &Arc<Entry>| {
        let Stored { entity, position, commit, .. } = &entry.stored;
        let events = commit.events.iter().filter(|event| event.marker_word().is_none());
        let names: Vec<_> = events.clone().take(NAMES_SHOWN).map(|it| &it.name).collect();
        json!({
            "entity": entity,
            "position": position,
            "transaction": transaction(commit.id),
            "time": commit.time,
            "names": names,
            "events": events.count(),
            "marker": marker_of(commit),
        })
    };
    Json(tail.since(from, from).1.iter().rev().take(RECENT_COMMITS).map(show).collect())
}
