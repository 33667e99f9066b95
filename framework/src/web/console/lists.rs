//! Dead letters, timers and bookmarks: the first of each, and whether there are more.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use serde_json::{Value, json};

use super::ConsoleShared;
use crate::base::Error;
use crate::handler::DeadLetter;
use crate::timer::PendingTimer;

const SHOWN: usize = 200;

#[derive(Serialize)]
pub(super) struct List {
    items: Vec<Value>,
    is_cut: bool,
}

fn first<T>(all: impl IntoIterator<Item = T>, show: impl Fn(T) -> Value) -> Json<List> {
    let mut all = all.into_iter();
    let items = all.by_ref().take(SHOWN).map(show).collect();
    Json(List { items, is_cut: all.next().is_some() })
}

/// Those that have been parked longest come first.
pub(super) async fn letters(State(shared): State<Arc<ConsoleShared>>) -> Result<Json<List>, Error> {
    let mut letters = Vec::new();
    for running in &shared.app.0.handlers {
        letters.extend(shared.app.handler(&running.processor.name).dead_letters().await?);
    }
    letters.sort_by_key(|letter| letter.parked_at);
    Ok(first(
        letters,
        |DeadLetter { key, failure, parked_at, resolution, .. }| json!({ "key": key, "failure": failure, "parked_at": parked_at, "resolution": resolution }),
    ))
}

pub(super) async fn timers(State(shared): State<Arc<ConsoleShared>>) -> Result<Json<List>, Error> {
    let show = |it: PendingTimer| json!({ "entity": it.entity, "key": it.key, "due": it.due });
    Ok(first(shared.app.timers(SHOWN + 1).await?, show))
}

pub(super) async fn bookmarks(
    State(shared): State<Arc<ConsoleShared>>,
) -> Result<Json<List>, Error> {
    let show = |(name, position)| json!({ "name": name, "position": position });
    Ok(first(shared.app.bookmarks().list().await?, show))
}
