//! Writing a whole store as JSON Lines.

use super::format::{Counts, ExportHeader, ExportLine, ExportRecord, ExportedValue};
use super::keys;
use super::marks::{self, Mark};
use super::output::{Output, note, progress};
use super::problem::CliError;
use super::scan::CommitScan;
use crate::domain::{Codec, Position, without_revision};
use crate::store::mark::PURGES;
use crate::store::{Commit, Store, format};

pub async fn run(store: &Store, output: &mut Output) -> Result<(), CliError> {
    // The end is taken after the marks, so that all which they count as done lies within it.
    let began_at = store.journal.end().await?;
    let mut marks = marks::read_all(&*store.marks).await?;
    let end = store.journal.end().await?;

    let shows_progress = !output.is_terminal();
    let format = lowest_format(store, &marks, end, shows_progress).await?;
    let bar = shows_progress.then(|| progress("exporting", Some(end.get())));
    let mut write = |record| output.json(&ExportLine::new(record));
    write(ExportRecord::Header(ExportHeader { format }))?;
    marks.retain(|mark| mark.name() != PURGES);
    let mut counts = Counts { marks: marks.len() as u64, ..Counts::default() };
    marks.into_iter().try_for_each(|mark| write(ExportRecord::Mark(mark)))?;
    let mut scan = CommitScan::new(store, Position::START, end).then_tombstones();
    while let Some(stored) = scan.next().await? {
        counts.add(&stored.commit);
        bar.iter().for_each(|bar| bar.set_position(stored.position.get()));
        write(ExportRecord::Commit(Box::new(stored.into())))?;
    }
    // The record of purges comes last, so that it covers those which ran meanwhile.
    if let Some(record) = store.marks.get(PURGES).await? {
        counts.marks += 1;
        write(ExportRecord::Mark(Mark::decode(PURGES.to_owned(), record)?))?;
    }
    write(ExportRecord::End(counts))?;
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

/// The lowest format whose readers understand these marks and the commits up to `end`.
///
/// It goes in the first line, and no mark says what the commits hold. So unless a mark decides, the
/// journal is read once more.
async fn lowest_format(
    store: &Store,
    marks: &[Mark],
    end: Position,
    shows_progress: bool,
) -> Result<u32, CliError> {
    if marks.iter().any(Mark::needs_format_2) {
        return Ok(format::NEWEST);
    }
    let bar = shows_progress.then(|| progress("reading", Some(end.get())));
    let mut scan = CommitScan::new(store, Position::START, end).then_tombstones();
    while let Some(stored) = scan.next().await? {
        if needs_format_2(&stored.commit) {
            return Ok(format::NEWEST);
        }
        bar.iter().for_each(|bar| bar.set_position(stored.position.get()));
    }
    Ok(format::FIRST)
}

/// Whether the first release would refuse its line, or import it and then fail to read it or give it
/// another time.
///
/// That release rightly reads a transaction's commits as ordinary ones, and has no use for a
/// fingerprint. Personal values come with the vault's mark.
fn needs_format_2(commit: &Commit) -> bool {
    let is_new = |codec: Codec, value: &[u8]| {
        without_revision(codec, value).1.len() < value.len()
            || ExportedValue::has_types(codec, value)
    };
    let mut timers = commit.timers.iter().flat_map(|change| &change.set);
    commit.has_marker()
        || commit.metadata().happened_at().is_some()
        || commit.events.iter().any(|it| ExportedValue::has_types(it.codec, &it.payload))
        || timers.any(|timer| is_new(timer.codec, &timer.command))
        || commit.keyed.as_ref().is_some_and(|keyed| is_new(keyed.codec, &keyed.value))
}
