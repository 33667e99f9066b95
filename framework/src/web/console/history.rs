//! An entity's commits, a page at a time, and the journal's newest.
//!
//! Versions and stored values travel as text, which a browser cannot round.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use crate::app::App;
use crate::base::Error;
use crate::domain::{Codec, EntityKey, Invalid, Position, limits};
use crate::journal::{Entry, History, Schema, plain};
use crate::store::{Stored, TimerChange};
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
    Ok(Json(page(&shared.app, &EntityKey::new(&aggregate, &id), after).await?))
}

async fn page(app: &App, entity: &EntityKey, after: Position) -> Result<Value, Error> {
    let schema = app.0.entities.schemas().into_iter().find(|it| it.name == entity.aggregate());
    let head = app.node().store.journal.head(entity).await?;
    let mut history = History::new(app.node(), entity, after);
    let (mut commits, mut size, mut reached) = (Vec::new(), 0, after);
    while commits.len() < PAGE_COMMITS
        && size < PAGE_BYTES
        && let Some(entry) = history.next().await?
    {
        (size, reached) = (size + entry.stored.commit.size(), entry.position());
        commits.push(commit(&entry, schema.as_ref()));
    }
    let next = (reached < head.position).then_some(reached);
    Ok(json!({ "version": head.version.to_string(), "commits": commits, "next": next }))
}

fn commit(entry: &Entry, schema: Option<&Schema>) -> Value {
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
        "time": commit.time,
        "metadata": commit.metadata(),
        "events": events,
        "timers": commit.timers.iter().map(timer).collect::<Vec<_>>(),
        "keyed": keyed,
    })
}

/// An event as it was stored, and what the program makes of it. Only bincode is shown through the
/// program's type, because nothing else can read it.
fn event(entry: &Entry, index: usize, schema: Option<&Schema>) -> Value {
    let record = &entry.stored.commit.events[index];
    let reading = schema.map(|schema| (schema.repack)(entry, index));
    let fields = match &reading {
        Some(Ok(Some(fields))) if record.codec == Codec::Bincode => {
            value(Codec::MessagePack, fields)
        }
        _ => value(record.codec, &record.payload),
    };
    let is_dropped = matches!(reading, Some(Ok(None)));
    let unreadable = reading.and_then(Result::err).map(|error| match error {
        Invalid::Unreadable(event) => event.reason,
        other => other.to_string(),
    });
    json!({
        "version": entry.stored.version_of(index).to_string(),
        "name": record.name,
        "revision": record.revision,
        "tags": record.tags,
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
        let names: Vec<_> = commit.events.iter().take(NAMES_SHOWN).map(|it| &it.name).collect();
        json!({
            "entity": entity,
            "position": position,
            "time": commit.time,
            "names": names,
            "events": commit.events.len(),
        })
    };
    Json(tail.since(from, from).1.iter().rev().take(RECENT_COMMITS).map(show).collect())
}
