//! Purging entities: one small record in the log, after which their commits are garbage.
//!
//! The record marks their heads, by which reads pass over those commits until they are rewritten
//! away. It stays for good, so that a rebuilt derived database gets the same marks.

use std::collections::BTreeMap;

use super::LogDatabase;
use super::chunk::{RecordGroup, damage_at, locate};
use super::garbage::{GarbageExtent, PurgeRecord};
use super::reader::{LogItem, LogReader};
use crate::domain::{EntityKey, Position};
use crate::store::StoreError;
use crate::store::embedded::derived::{Derived, HeadChanges};
use crate::store::framing::encode_record;

/// Garbage that no segment holds is counted, and rewritten, by runs of this many chunks.
const CHUNKS_PER_RUN: u64 = 256;

/// A purge whose tombstones have been checked.
pub struct Purge {
    pub tombstones: Vec<(EntityKey, Position)>,
    pub garbage: Vec<GarbageExtent>,
}

/// Checks a tombstone, and adds the records below it to `garbage`.
pub fn measure(
    db: &LogDatabase,
    reader: &mut LogReader,
    (entity, tombstone): (&EntityKey, Position),
    garbage: &mut BTreeMap<u64, GarbageExtent>,
) -> Result<(), StoreError> {
    let record = reader.record_of(entity, tombstone)?;
    let record = record.ok_or_else(|| StoreError::no_tombstone(entity, tombstone))?;
    let mut next = record.link.previous;
    if !record.decode()?.commit.is_tombstone() {
        return Err(StoreError::no_tombstone(entity, tombstone));
    }
    // There is a hole only if another purge of the entity has overtaken this one.
    while next > Position::START
        && let Some(record) = reader.record_of(entity, next)?
    {
        let ((last, _), unsealed) = (locate(next), db.first_unsealed());
        let segment = db.segments.as_ref().and_then(|segments| segments.around(last));
        let first =
            segment.map_or((last - last % CHUNKS_PER_RUN).max(unsealed), |chunks| chunks.start);
        let extent = garbage.entry(first).or_insert(GarbageExtent { first, last, bytes: 0 });
        (extent.last, extent.bytes) = (extent.last.max(last), extent.bytes + record.size as u64);
        next = record.link.previous;
    }
    Ok(())
}

impl Purge {
    /// Adds its record to `group` and marks the heads, unless one has moved since the check.
    pub(super) fn place(
        self,
        derived: &Derived,
        group: &mut RecordGroup,
        heads: &mut HeadChanges,
    ) -> Result<(Position, PurgeRecord), StoreError> {
        let mut found = Vec::with_capacity(self.tombstones.len());
        for (entity, position) in self.tombstones {
            match heads.head(derived, &entity)? {
                head if head.position == position => found.push((entity, head)),
                _ => return Err(StoreError::no_tombstone(&entity, position)),
            }
        }
        let tombstones = found.iter().map(|(_, head)| head.position).collect();
        let record = PurgeRecord { tombstones, garbage: self.garbage };
        let position = group.push_purge(&encode_record(&record));
        found.into_iter().for_each(|(entity, head)| heads.set(entity, head.purged(position)));
        Ok((position, record))
    }
}

impl PurgeRecord {
    /// Does to the derived database what the purge at `position` did.
    pub(super) fn replay(
        &self,
        position: Position,
        reader: &mut LogReader,
        derived: &Derived,
        heads: &mut HeadChanges,
    ) -> Result<(), StoreError> {
        for &tombstone in &self.tombstones {
            let lost = || damage_at(position, "a purge has lost its tombstone");
            let LogItem::Commit(record) = reader.item(tombstone)? else { return Err(lost()) };
            let (entity, head) = (&record.link.entity, heads.head(derived, &record.link.entity)?);
            if head.position != tombstone {
                return Err(lost());
            }
            derived.remove_snapshots([entity])?;
            if head.has_waypoints() {
                derived.remove_waypoints(entity)?;
            }
            heads.set(record.link.entity, head.purged(position));
        }
        Ok(())
    }
}
