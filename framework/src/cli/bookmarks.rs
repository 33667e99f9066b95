//! Listing, setting and deleting bookmarks.

use serde_json::json;

use super::arguments;
use super::output::Output;
use super::problem::CliError;
use super::status::ReaderStatus;
use crate::journal::Bookmarks;
use crate::store::Store;

pub async fn run(
    store: &Store,
    asked: &arguments::BookmarksArgs,
    output: &mut Output,
) -> Result<(), CliError> {
    let bookmarks = Bookmarks::new(store.marks.clone());
    if let Some(name) = &asked.delete {
        if !bookmarks.delete(name).await? {
            return Err(CliError::Usage(format!("there is no bookmark named {name:?}")));
        }
        return output.result(&json!({ "deleted": name }), format_args!("deleted {name:?}"));
    }
    if let (Some(name), Some(position)) = (&asked.set, asked.to) {
        let end = store.journal.end().await?;
        if position > end {
            return Err(CliError::Usage(format!("{position} is beyond the journal's end, {end}")));
        }
        bookmarks.set(name, position).await?;
        let set = json!({ "name": name, "position": position });
        return output.result(&set, format_args!("{name:?} is at {position}"));
    }

    let (all, end) = (bookmarks.list().await?, store.journal.end().await?);
    let mut readers = Vec::new();
    for (name, position) in all {
        readers.push(ReaderStatus::new(store, name, position, end).await?);
    }
    if output.is_json {
        return readers.iter().try_for_each(|reader| output.json(reader));
    }
    output.line(format_args!("the journal ends at {end}"))?;
    if readers.is_empty() {
        output.line("there are no bookmarks")?;
    }
    ReaderStatus::table("BOOKMARK", &readers, output)
}
