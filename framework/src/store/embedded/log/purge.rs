//! Purging entities: one small record in the log, after which their commits are garbage.
//!
//! The record marks their heads, by which reads pass over those commits until they are rewritten
//! away. It stays for good, so that a rebuilt derived database gets the same marks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::chunk::{Group, locate};
use super::reader::{Item, Reader, damage_at};
use super::{Log, LogDatabase, Work};
use crate::domain::{EntityKey, Position, encode_record};
use crate::store::StoreError;
use crate::store::embedded::closed;
use crate::store::embedded::derived::{Derived, HeadChanges};

/// Garbage that no segment holds is counted, and rewritten, by runs of this many chunks.
const RUN: u64 = 256;

#[derive(Serialize, Deserialize)]
pub struct PurgeRecord {
    pub tombstones: Vec<Position>,
    pub garbage: Vec<Extent>,
}

/// Purged records of this many bytes start in the chunks from `first` to `last`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Extent {
    pub first: u64,
    pub last: u64,
    pub bytes: u64,
}

/// A purge whose tombstones have been checked.
pub struct Purge {
    tombstones: Vec<(EntityKey, Position)>,
    garbage: Vec<Extent>,
}

impl Log {
    /// It blocks. The chains are walked here, so that the writer has little to do.
    pub fn purge(&self, tombstones: Vec<(EntityKey, Position)>) -> Result<(), StoreError> {
        let (db, derived) = (&self.shared.db, &self.shared.derived);
        let (mut reader, mut garbage) = (Reader::new(db), BTreeMap::new());
        let (mut due, mut with_waypoints) = (Vec::new(), Vec::new());
        for (entity, position) in tombstones {
            let head = derived.load_head(&entity)?;
            if head.position != position || position == Position::START {
                return Err(StoreError::no_tombstone(&entity, position));
            }
            if head.purged_at().is_none() {
                measure(db, &mut reader, (&entity, position), &mut garbage)?;
                with_waypoints.extend(head.has_waypoints().then(|| entity.clone()));
                due.push((entity, position));
            }
        }
        if due.is_empty() {
            return Ok(());
        }
        // A flush that has the purge then has this too, and a replay of the purge repeats it.
        derived.remove_snapshots(due.iter().map(|(entity, _)| entity))?;
        let purge = Purge { tombstones: due, garbage: garbage.into_values().collect() };
        let (reply, done) = oneshot::channel();
        self.submit(Work::Purge(purge, reply))?;
        done.blocking_recv().map_err(|_| closed())??;
        with_waypoints.iter().try_for_each(|entity| derived.remove_waypoints(entity))
    }
}

/// Checks a tombstone, and adds the records below it to `garbage`.
fn measure(
    db: &LogDatabase,
    reader: &mut Reader,
    (entity, tombstone): (&EntityKey, Position),
    garbage: &mut BTreeMap<u64, Extent>,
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
        let first = segment.map_or((last - last % RUN).max(unsealed), |chunks| chunks.start);
        let extent = garbage.entry(first).or_insert(Extent { first, last, bytes: 0 });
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
        group: &mut Group,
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
        reader: &mut Reader,
        derived: &Derived,
        heads: &mut HeadChanges,
    ) -> Result<(), StoreError> {
        for &tombstone in &self.tombstones {
            let lost = || damage_at(position, "a purge has lost its tombstone");
            let Item::Commit(record) = reader.item(tombstone)? else { return Err(lost()) };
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
