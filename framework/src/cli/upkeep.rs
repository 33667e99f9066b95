//! Checking a store, and copying one.

use std::collections::BTreeMap;
use std::fmt::Display;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::arguments::Verify;
use super::audit::Audit;
use super::format::Counts;
use super::keys::{self, KeyCheck};
use super::output::{Output, progress};
use super::problem::CliError;
use super::scan::CommitScan;
use super::{location, marks};
use crate::domain::{Codec, Position};
use crate::store::{Sharing, Store, Stored};

const HEADS_AT_ONCE: usize = 8;

#[derive(Serialize)]
struct Verified {
    #[serde(flatten)]
    counts: Counts,
    end: Position,
    aggregates: BTreeMap<String, VerifiedCounts>,
}

#[derive(Default, Serialize)]
struct VerifiedCounts {
    entities: u64,
    events: u64,
    /// These and their events are not counted above.
    #[serde(skip_serializing_if = "is_zero")]
    purged: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

pub async fn verify(store: &Store, asked: &Verify, output: &mut Output) -> Result<(), CliError> {
    let marks = marks::read_all(&*store.marks).await?;
    let end = store.journal.end().await?;
    let in_mark = |name, flaw| CliError::Unsound(format!("the mark {name:?} is damaged: {flaw}"));
    let mut audit = Audit::default();
    for mark in &marks {
        audit.mark(mark).map_err(|flaw| in_mark(mark.name(), flaw))?;
    }
    let mut keys = KeyCheck::new(store, !asked.without_keys).await?;
    let bar = progress("reading commits", Some(end.get()));
    let mut scan = CommitScan::new(store, Position::START, end).then_tombstones();
    while let Some(stored) = scan.next().await? {
        let checked = audit.commit(&stored, stored.position.get());
        checked
            .and_then(|()| Ok(check_events(&stored)?))
            .map_err(|flaw| in_commit(stored.position, flaw))?;
        keys.commit(&stored).await?;
        bar.set_position(stored.position.get());
    }
    drop(bar);
    if let Some((position, flaw)) = audit.first_gap() {
        return Err(in_commit(Position::new(*position), flaw));
    }
    audit
        .ends_whole()
        .map_err(|flaw| CliError::Unsound(format!("the journal is damaged: {flaw}")))?;
    for mark in &marks {
        audit.placed(mark).map_err(|flaw| in_mark(mark.name(), flaw))?;
    }
    check_heads(store, &audit, end).await?;
    keys.finish().await?;

    let (counts, mut aggregates) = (audit.counts, BTreeMap::<_, VerifiedCounts>::new());
    for (entity, head) in &audit.heads {
        let tally = aggregates.entry(entity.aggregate().to_owned()).or_default();
        match audit.purged.contains(entity) {
            true => tally.purged += 1,
            false => {
                (tally.entities, tally.events) = (tally.entities + 1, tally.events + head.version)
            }
        }
    }
    if output.is_json {
        return output.json(&Verified { counts, end, aggregates });
    }
    output.line(format_args!("the store is sound: {counts}, up to {end}"))?;
    let row = |(name, VerifiedCounts { entities, events, purged })| {
        [name, entities.to_string(), events.to_string(), purged.to_string()]
    };
    output.table(["AGGREGATE", "ENTITIES", "EVENTS", "PURGED"], aggregates.into_iter().map(row))
}

fn in_commit(position: Position, flaw: impl Display) -> CliError {
    CliError::Unsound(format!("the commit at {position} is damaged: {flaw}"))
}

/// Bincode has no form that can be checked without its type.
fn check_events(stored: &Stored) -> Result<(), String> {
    let events = stored.commit.events.iter().enumerate();
    events.filter(|(_, event)| event.codec != Codec::Bincode).try_for_each(|(index, event)| {
        event.codec.decode::<IgnoredAny>(&event.payload).map(drop).map_err(|reason| {
            format!(
                "event {} of {} does not decode: {reason}",
                stored.version_of(index),
                stored.entity
            )
        })
    })
}

/// Whether the store's index finds each entity's last commit, unless it has a newer one by now.
async fn check_heads(store: &Store, audit: &Audit, end: Position) -> Result<(), CliError> {
    let bar = progress("finding entities", Some(audit.heads.len() as u64));
    let checks = stream::iter(&audit.heads).map(async |(entity, read)| {
        let found = store.journal.head(entity).await?;
        if found == *read || found.position > end {
            return Ok(());
        }
        Err(CliError::Unsound(format!(
            "the last commit of {entity} is at {}, but the store's index has {}",
            read.position, found.position
        )))
    });
    checks.buffer_unordered(HEADS_AT_ONCE).inspect(|_| bar.inc(1)).try_collect().await
}

pub async fn backup(store: &Store, folder: &str, output: &mut Output) -> Result<(), CliError> {
    if store.sharing != Sharing::Exclusive {
        let reason = "only a folder is backed up so; use `evenfold export`, or the server's tools";
        return Err(CliError::Usage(reason.to_owned()));
    }
    if folder.starts_with("fjall:") {
        let reason = "a backup is on its source's engine, so name only its folder";
        return Err(CliError::Usage(reason.to_owned()));
    }
    let bar = progress("copying", None);
    let end = store.backup(location::folder(folder)?).await?;
    drop(bar);
    keys::remind(store).await?;
    output.result(&json!({ "end": end }), format_args!("the copy is whole, and ends at {end}"))
}
