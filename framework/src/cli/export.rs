//! Writing a whole store as JSON Lines.

use super::format::{Counts, Header, Line, Record};
use super::keys;
use super::marks::{self, Mark};
use super::output::{Output, note, progress};
use super::problem::CliError;
use super::scan::CommitScan;
use crate::domain::Position;
use crate::store::mark::PURGES;
use crate::store::{Store, format};

pub async fn run(store: &Store, output: &mut Output) -> Result<(), CliError> {
    // The end is taken after the marks, so that all which they count as done lies within it.
    let began_at = store.journal.end().await?;
    let mut marks = marks::read_all(&*store.marks).await?;
    let end = store.journal.end().await?;

    let bar = (!output.is_terminal()).then(|| progress("exporting", Some(end.get())));
    let mut write = |record| output.json(&Line::new(record));
    let format =
        if marks.iter().any(Mark::needs_format_2) { format::NEWEST } else { format::FIRST };
    write(Record::Header(Header { format }))?;
    marks.retain(|mark| mark.name() != PURGES);
    let mut counts = Counts { marks: marks.len() as u64, ..Counts::default() };
    marks.into_iter().try_for_each(|mark| write(Record::Mark(mark)))?;
    let mut scan = CommitScan::new(store, Position::START, end).then_tombstones();
    while let Some(stored) = scan.next().await? {
        counts.add(&stored.commit);
        bar.iter().for_each(|bar| bar.set_position(stored.position.get()));
        write(Record::Commit(Box::new(stored.into())))?;
    }
    // The record of purges comes last, so that it covers those which ran meanwhile.
    if let Some(record) = store.marks.get(PURGES).await? {
        counts.marks += 1;
        write(Record::Mark(Mark::decode(PURGES.to_owned(), record)?))?;
    }
    write(Record::End(counts))?;
    drop(bar);
    keys::remind(store).await?;

    if store.journal.end().await.is_ok_and(|now| now > began_at) {
        note(format_args!(
            "the store is being written, and this export ends at {end}; \
             to move a store, stop its apps first"
        ));
    }
    Ok(())
}
