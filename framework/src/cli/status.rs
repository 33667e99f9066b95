//! How a store stands, found without reading its journal through.

use serde::Serialize;

use super::format::Text;
use super::marks::{self, Bookmark, ExportedDeadLetter, Mark};
use super::output::Output;
use super::problem::CliError;
use super::scan::CommitScan;
use crate::domain::{Position, Slices, Timestamp};
use crate::store::{Store, StoreError};

#[derive(Default, Serialize)]
struct StoreStatus {
    end: Position,
    last_commit_at: Option<Text<Timestamp>>,
    views: Vec<ReaderStatus>,
    handlers: Vec<ReaderStatus>,
    bookmarks: Vec<ReaderStatus>,
    dead_letters: Vec<ExportedDeadLetter>,
}

/// Something that has read the journal up to a position.
#[derive(Serialize)]
pub struct ReaderStatus {
    name: String,
    position: Position,
    /// The time of the next commit, whether or not the reader will want it.
    behind_since: Option<Text<Timestamp>>,
}

impl ReaderStatus {
    pub async fn new(
        store: &Store,
        name: String,
        position: Position,
        end: Position,
    ) -> Result<Self, StoreError> {
        Ok(Self { name, position, behind_since: time_after(store, position, end).await? })
    }

    pub fn table(kind: &str, readers: &[Self], output: &mut Output) -> Result<(), CliError> {
        let row = |Self { name, position, behind_since }: &Self| {
            let since = behind_since.as_ref().map_or("-".to_owned(), |time| time.0.to_string());
            [name.clone(), position.to_string(), since]
        };
        output.table([kind, "POSITION", "BEHIND SINCE"], readers.iter().map(row))
    }
}

async fn time_after(
    store: &Store,
    position: Position,
    end: Position,
) -> Result<Option<Text<Timestamp>>, StoreError> {
    Ok(CommitScan::new(store, position, end).next().await?.map(|next| Text(next.commit.time)))
}

pub async fn run(store: &Store, output: &mut Output) -> Result<(), CliError> {
    let (marks, tables) = (marks::read_all(&*store.marks).await?, store.rows.tables().await?);
    let end = store.journal.end().await?;
    let last_commit_at = time_after(store, end.before(), end).await?;
    let mut status = StoreStatus { end, last_commit_at, ..StoreStatus::default() };
    // The runtime's own views have names that no application can use.
    for table in tables.into_iter().filter(|table| !table.spec.view.starts_with('$')) {
        let lowest = table.checkpoints.lowest(Slices::ALL);
        status.views.push(ReaderStatus::new(store, table.spec.view, lowest, end).await?);
    }
    for mark in marks {
        let lowest = mark.positions().into_iter().min().unwrap_or_default();
        match mark {
            Mark::Handler(handler) => {
                status.handlers.push(ReaderStatus::new(store, handler.name, lowest, end).await?);
            }
            Mark::Bookmark(Bookmark { name, .. }) => {
                status.bookmarks.push(ReaderStatus::new(store, name, lowest, end).await?);
            }
            Mark::DeadLetter(letter) => status.dead_letters.push(letter),
            Mark::Discarded(_) | Mark::Other(_) => {}
        }
    }
    if output.is_json {
        return output.json(&status);
    }

    match &status.last_commit_at {
        Some(Text(time)) => output.line(format_args!("the journal ends at {end}, at {time}"))?,
        None => output.line("the journal is empty")?,
    }
    ReaderStatus::table("VIEW", &status.views, output)?;
    ReaderStatus::table("HANDLER", &status.handlers, output)?;
    ReaderStatus::table("BOOKMARK", &status.bookmarks, output)?;
    let row = |ExportedDeadLetter { handler, key, position, reason, .. }: ExportedDeadLetter| {
        [key, handler, position.0.to_string(), reason]
    };
    output.table(
        ["PARKED KEY", "HANDLER", "POSITION", "REASON"],
        status.dead_letters.into_iter().map(row),
    )
}
