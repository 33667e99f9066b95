//! Finding entities without their ids: the newest commits, and a search back through the journal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use foldhash::HashSet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::backwards::{Backwards, CommitSource};
use super::history::{marker_of, transaction};
use super::{ConsoleShared, rows};
use crate::base::Error;
use crate::domain::{EntityKey, Invalid, Position, Timestamp, limits};
use crate::journal::Entry;
use crate::store::{EventRecord, Head, Stored};
use crate::view::Core;
use crate::web::Problem;

/// Recent commits, and entities in one answer of a search.
const SHOWN: usize = 20;
/// Of one commit.
const NAMES_SHOWN: usize = 3;
/// One request of a search ends with the read that passes either of these.
const MOST_SCANNED: usize = 10_000;
const LONGEST_SCAN: Duration = Duration::from_secs(2);

fn summary(Stored { entity, position, commit, .. }: &Stored) -> Value {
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
}

/// The journal's newest commits, newest first.
pub(super) async fn recent(
    State(shared): State<Arc<ConsoleShared>>,
) -> Result<Json<Vec<Value>>, Error> {
    let journal = &*shared.app.node().store.journal;
    let end = journal.end().await?;
    let newest = Backwards::new(journal, CommitSource::Aggregates(&[]), Position::START, end);
    Ok(Json(newest.take(SHOWN, usize::MAX).await?.0.iter().map(summary).collect()))
}

/// A commit matches if it meets all that is given.
#[derive(Deserialize)]
pub(super) struct FindParams {
    aggregate: Option<String>,
    /// Part of an id, in either case.
    part: Option<String>,
    /// The name under which an event was stored, in either case.
    event: Option<String>,
    tag: Option<String>,
    from: Option<Timestamp>,
    until: Option<Timestamp>,
    /// With `row`, the commits that touch this view's row.
    view: Option<String>,
    /// An encoded key, in hexadecimal.
    row: Option<String>,
    /// The `next` of the previous answer.
    through: Option<Position>,
}

struct Search<'a> {
    wanted: &'a FindParams,
    lowercase_part: Option<String>,
    row: Option<(&'a Core, Vec<u8>)>,
}

impl Search<'_> {
    /// `None` if it cannot be told.
    fn matches(&self, entry: &Entry) -> Option<bool> {
        let FindParams { event, tag, from, until, .. } = self.wanted;
        let Stored { entity, commit, .. } = &entry.stored;
        let is_wanted = |it: &EventRecord| {
            event.as_ref().is_none_or(|name| it.name.eq_ignore_ascii_case(name))
                && tag.as_ref().is_none_or(|tag| it.tags.iter().any(|it| it == tag))
        };
        let matches = from.is_none_or(|from| commit.time >= from)
            && until.is_none_or(|until| commit.time < until)
            && self
                .lowercase_part
                .as_ref()
                .is_none_or(|it| entity.id().to_lowercase().contains(it))
            && (event.is_none() && tag.is_none() || commit.events.iter().any(is_wanted));
        match &self.row {
            Some((view, key)) if matches => view.touches(entry, key),
            _ => Some(matches),
        }
    }
}

/// Each entity that has a matching commit in the next stretch of the journal, with its newest one.
pub(super) async fn serve(
    State(shared): State<Arc<ConsoleShared>>,
    wanted: Result<Query<FindParams>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    Ok(Json(find(&shared, &wanted?.0).await?))
}

async fn find(shared: &ConsoleShared, wanted: &FindParams) -> Result<Value, Error> {
    let journal = &*shared.app.node().store.journal;
    let FindParams { aggregate, part, event, tag, .. } = wanted;
    for (what, text, limit) in [
        ("an aggregate's name", aggregate, limits::NAME),
        ("a part of an id", part, limits::ID),
        ("an event's name", event, limits::NAME),
        ("a tag", tag, limits::TAG),
    ] {
        text.iter().try_for_each(|text| limits::check_text(what, text, limit))?;
    }
    let row = match (&wanted.view, &wanted.row) {
        (Some(view), Some(row)) => Some((&**shared.app.view_named(view)?, rows::encoded_key(row)?)),
        (None, None) => None,
        _ => return Err(Invalid::malformed("the search", "`view` and `row` go together").into()),
    };
    let schema = aggregate.as_ref().and_then(|name| shared.schema(name));
    let aggregates: Vec<_> = match (aggregate, &row) {
        (Some(name), _) => vec![schema.map_or(name.as_str(), |it| it.name).to_owned()],
        (None, Some((view, _))) => view.sources().iter().map(|it| it.name.to_owned()).collect(),
        (None, None) => Vec::new(),
    };
    let (mut floor, mut top) = (Position::START, journal.end().await?);
    if let Some(from) = wanted.from {
        floor = journal.seek(from).await?;
    }
    match (wanted.through, wanted.until) {
        (Some(through), _) => top = top.min(through),
        (None, Some(until)) => top = top.min(journal.seek(until).await?),
        (None, None) => {}
    }
    let search = Search { wanted, lowercase_part: part.as_deref().map(str::to_lowercase), row };
    let commits = Backwards::new(journal, CommitSource::Aggregates(&aggregates), floor, top);
    let mut answer = scan(commits, &search).await?;
    answer["is_unknown"] = json!(aggregate.is_some() && schema.is_none());
    answer["exact"] = match (part, wanted.through) {
        (Some(id), None) => json!(with_id(shared, &aggregates, id).await?),
        _ => json!([]),
    };
    Ok(answer)
}

async fn scan(mut commits: Backwards<'_>, search: &Search<'_>) -> Result<Value, Error> {
    let (began, mut seen, mut items) = (Instant::now(), HashSet::default(), Vec::new());
    let (mut scanned, mut undecided, mut reached) = (0, 0, None);
    let next = 'scan: loop {
        let Some(top) = commits.rest() else { break None };
        for stored in commits.step().await? {
            let entry = Entry::read(stored);
            let matches = search.matches(&entry);
            if matches == Some(true) && seen.insert(entry.stored.entity.clone()) {
                if items.len() == SHOWN {
                    break 'scan Some(entry.position());
                }
                items.push(summary(&entry.stored));
            }
            (scanned, reached) = (scanned + 1, Some(entry.stored.commit.time));
            undecided += usize::from(matches.is_none());
        }
        // Each answer gets further than the last, however slow the store is.
        let has_moved = commits.rest() != Some(top);
        if has_moved && (scanned >= MOST_SCANNED || began.elapsed() >= LONGEST_SCAN) {
            break commits.rest();
        }
        tokio::task::yield_now().await;
    };
    Ok(
        json!({ "items": items, "scanned": scanned, "undecided": undecided, "reached": reached, "next": next }),
    )
}

/// The entities that have exactly this id, however old they are.
async fn with_id(
    shared: &ConsoleShared,
    aggregates: &[String],
    id: &str,
) -> Result<Vec<EntityKey>, Error> {
    let names: Vec<_> = match aggregates {
        [] => shared.app.0.entities.schemas().iter().map(|schema| schema.name).collect(),
        named => named.iter().map(String::as_str).collect(),
    };
    let mut found = Vec::new();
    for name in names {
        let entity = EntityKey::new(name, id);
        if shared.app.node().store.journal.head(&entity).await? != Head::default() {
            found.push(entity);
        }
    }
    Ok(found)
}
