//! Opening the log: replaying its end into the derived database, and telling a torn last group
//! from damage.

use super::chunk::{Chunk, FIRST_CHUNK, chunk_key, chunk_number, damage_at, locate, position};
use super::database::LogDatabase;
use super::garbage::{Garbage, PurgeRecord};
use super::reader::{LogItem, LogReader};
use super::witness::Witness;
use crate::domain::{Position, Timestamp};
use crate::store::StoreError;
use crate::store::embedded::derived::{Derived, DerivedSnapshot, HeadChanges, LogEnd};
use crate::store::embedded::engine::{KeyValue, Volume};
use crate::store::embedded::errors::{REMEDY, damaged};
use crate::store::framing::{decode_checksummed, decode_record};

/// How many times marks have been synced.
pub const MARK_SYNCS: &[u8] = b"n";

/// Whether the derived database was computed from this log.
pub fn fits(db: &LogDatabase, derived: &DerivedSnapshot) -> Result<bool, StoreError> {
    Ok(match LogEnd::read(derived)? {
        None => true,
        Some(end) if end.next_chunk == FIRST_CHUNK => end.log == db.identity,
        Some(end) => {
            let last = db.find_chunk(end.next_chunk.wrapping_sub(1))?;
            end.log == db.identity && last.is_some_and(|chunk| chunk.group == end.group)
        }
    })
}

/// Where the writer starts.
pub struct Recovered {
    pub end: LogEnd,
    pub mark_syncs: u64,
    /// The engine has no chunk below this one.
    pub first_in_engine: u64,
}

pub fn recover(
    db: &LogDatabase,
    derived: &Derived,
    garbage: &Garbage,
    volume: &dyn Volume,
) -> Result<Recovered, StoreError> {
    let start = LogEnd {
        log: db.identity,
        next_chunk: FIRST_CHUNK,
        group: 0,
        position: Position::START,
        time: Timestamp::from_micros(i64::MIN),
    };
    let indexed = LogEnd::read(&derived.snapshot()?)?.unwrap_or(start);
    let end = replay(db, derived, garbage, indexed)?;
    garbage.opened_at(position(end.next_chunk, 0).before());
    let unsealed = db.first_unsealed();
    let first = db.first_from(&chunk_key(0))?.and_then(|(key, _)| chunk_number(&key));
    // Sealed chunks may linger in the engine, so the first unsealed one is looked for by itself.
    if unsealed > end.next_chunk
        || unsealed < end.next_chunk && db.get(&chunk_key(unsealed))?.is_none()
    {
        let here = position(unsealed.min(end.next_chunk), 0);
        return Err(damage_at(here, "the chunk is missing, as when a segment file is lost"));
    }
    let mark_syncs = drop_torn_end(db, &end, Witness::read(volume)?.as_ref())?;
    volume.set_witness(&Witness::encode(&end, mark_syncs));
    Ok(Recovered { end, mark_syncs, first_in_engine: first.unwrap_or(unsealed).min(unsealed) })
}

/// Brings the heads from `end` up to the last whole group.
fn replay(
    db: &LogDatabase,
    derived: &Derived,
    garbage: &Garbage,
    mut end: LogEnd,
) -> Result<LogEnd, StoreError> {
    let mut reader = LogReader::new(db);
    while let Some(first) = whole_group(db, end.next_chunk)? {
        end.next_chunk += u64::from(first.count);
        (end.group, end.time) = (first.group, first.time);
        let (mut changes, mut next) = (HeadChanges::default(), position(first.number, 0));
        let mut purges = Vec::new();
        while locate(next).0 < end.next_chunk {
            let (at, item) = (next, reader.item(next)?);
            next = item.next();
            match item {
                LogItem::Commit(record) => {
                    let (link, size) = (record.link, record.size);
                    let (entity, mut head) = (&link.entity, changes.head(derived, &link.entity)?);
                    // Only a rewrite makes a hole, and a chunk's checksum covers its holes.
                    let follows = head.position == link.previous
                        || (head.position..at).contains(&link.previous)
                            && matches!(reader.item(link.previous)?, LogItem::Hole { .. });
                    if !follows {
                        return Err(damage_at(at, format_args!("a commit of {entity} is missing")));
                    }
                    changes.advance(entity, &mut head, (at, size), link.version);
                    changes.set(link.entity, head);
                    end.position = at;
                }
                LogItem::Purge { record, .. } => {
                    let (record, _): (PurgeRecord, _) =
                        decode_record(record).map_err(|why| damage_at(at, why))?;
                    record.replay(at, &mut reader, derived, &mut changes)?;
                    purges.push((at, record));
                }
                LogItem::Hole { .. } => {}
            }
        }
        derived.block_until_room_for_heads()?;
        // When they were made is not known, so their rewrites are due at once.
        let _held = garbage.add(&purges, 0);
        derived.move_heads(changes, end, || ());
    }
    Ok(end)
}

/// The first chunk of the group at `start`, if all of that group is there.
fn whole_group(db: &LogDatabase, start: u64) -> Result<Option<Chunk>, StoreError> {
    let first = db.find_chunk(start)?.filter(|chunk| chunk.index == 0 && chunk.count > 0);
    let Some(first) = first else { return Ok(None) };
    for index in 1..first.count {
        let chunk = db.find_chunk(start + u64::from(index))?;
        if !chunk.is_some_and(|chunk| chunk.group == first.group && chunk.index == index) {
            return Ok(None);
        }
    }
    Ok(Some(first))
}

/// Removes what follows the last whole group, provided that it was never synced, and gives the
/// count of marks' syncs.
fn drop_torn_end(
    db: &LogDatabase,
    end: &LogEnd,
    witness: Option<&Witness>,
) -> Result<u64, StoreError> {
    let here = position(end.next_chunk, 0);
    let witness = witness.filter(|witness| witness.log == end.log);
    let vouched = witness.map_or(0, |witness| u64::from_le_bytes(witness.next_chunk));
    if vouched > end.next_chunk {
        let written = position(vouched, 0);
        return Err(damage_at(here, format_args!("it was written up to {written}; {REMEDY}")));
    }
    let mark_syncs = db.get(MARK_SYNCS)?.and_then(|framed| decode_checksummed(&framed));
    let vouched = witness.map_or(0, |witness| u64::from_le_bytes(witness.mark_syncs));
    if vouched > mark_syncs.unwrap_or(0) {
        return Err(damaged(format_args!("the log has lost marks after {here}; {REMEDY}")));
    }

    let (mut torn, mut next) = (Vec::new(), end.next_chunk);
    while let Some((key, encoded)) = db.first_from(&chunk_key(next))? {
        let Some(number) = chunk_number(&key) else { break };
        if Chunk::decode(number, encoded).is_some_and(|chunk| chunk.group_start() > end.next_chunk)
        {
            return Err(damage_at(here, "a group is incomplete, and later ones follow it"));
        }
        torn.push(key);
        next = number.saturating_add(1);
    }
    torn.iter().try_for_each(|key| db.delete(key))?;
    db.sync()?;
    Ok(mark_syncs.unwrap_or(0))
}
