//! The rows that have pending commits, folded and indexed, in maps that are cheap to copy.

use std::collections::VecDeque;
use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;

use super::span::KeySpan;
use crate::domain::Position;
use crate::store::{IndexEntry, TableId};

/// About how many bytes one view's pending rows may take. Past that, queries wait for the shards.
const MOST_BYTES: usize = 128 * 1024 * 1024;
/// What an entry of a map costs beside its bytes.
const ENTRY_OVERHEAD: usize = 128;

/// It is kept encoded, so that its size is known and a query reads it as it does a stored row.
pub(super) struct PendingRow {
    pub key: Arc<[u8]>,
    pub encoded: Option<Box<[u8]>>,
    /// Its places in the indexes, each after the index's number.
    places: Box<[Arc<[u8]>]>,
    /// The last commit that touched it.
    pub last: Position,
    /// The checkpoint of the stored row from which it was folded.
    pub loaded_at: Position,
}

impl PendingRow {
    pub fn new(
        key: Arc<[u8]>,
        encoded: Option<Vec<u8>>,
        entries: Vec<IndexEntry>,
        last: Position,
        loaded_at: Position,
    ) -> Self {
        let place = |entry: &IndexEntry| [&[entry.index][..], &entry.value, &key].concat().into();
        let places = entries.iter().map(place).collect();
        Self { key, encoded: encoded.map(Vec::into), places, last, loaded_at }
    }

    fn size(&self) -> usize {
        let places: usize = self.places.iter().map(|place| ENTRY_OVERHEAD + place.len()).sum();
        2 * ENTRY_OVERHEAD
            + self.key.len()
            + self.encoded.as_deref().map_or(0, <[u8]>::len)
            + places
    }
}

pub(super) type InOrder<'a> = Box<dyn Iterator<Item = (&'a [u8], &'a PendingRow)> + Send + 'a>;

/// Rows that take the place of the stored ones. Clones share their memory.
#[derive(Clone, Default)]
pub(super) struct PendingRows {
    by_key: OrdMap<Arc<[u8]>, Arc<PendingRow>>,
    by_index: OrdMap<Arc<[u8]>, Arc<PendingRow>>,
    /// The last commit that touched any.
    pub last: Position,
    size: usize,
}

impl PendingRows {
    pub fn get(&self, key: &[u8]) -> Option<&Arc<PendingRow>> {
        self.by_key.get(key)
    }

    pub fn insert(&mut self, row: PendingRow) {
        let row = Arc::new(row);
        if let Some(old) = self.by_key.insert(row.key.clone(), row.clone()) {
            self.unindex(&old);
        }
        for place in &row.places {
            self.by_index.insert(place.clone(), row.clone());
        }
        (self.last, self.size) = (self.last.max(row.last), self.size + row.size());
    }

    fn unindex(&mut self, row: &PendingRow) {
        for place in &row.places {
            self.by_index.remove(place);
        }
        self.size -= row.size();
    }

    /// The rows in a span of the keys, or of the index with this number, each with its place.
    pub fn within(&self, index: Option<u8>, span: &KeySpan) -> InOrder<'_> {
        let prefix = index.as_slice();
        let place = |place: &[u8]| Arc::<[u8]>::from([prefix, place].concat());
        let end = match (&span.until, index) {
            (Some(until), _) => Bound::Excluded(place(until)),
            // There are at most 255 indexes, so the last has the number 254.
            (None, Some(index)) => Bound::Excluded(Arc::from([index + 1])),
            (None, None) => Bound::Unbounded,
        };
        let map = if index.is_some() { &self.by_index } else { &self.by_key };
        if map.is_empty() || span.is_empty() {
            return Box::new(std::iter::empty());
        }
        let skipped = prefix.len();
        let rows = map.range::<_, Arc<[u8]>>((Bound::Included(place(&span.from)), end));
        let rows = rows.map(move |(place, row)| (&place[skipped..], &**row));
        if span.descending { Box::new(rows.rev()) } else { Box::new(rows) }
    }
}

/// The true value at `through` of every row that a commit above `base` touched. Over any state
/// of the table whose checkpoints lie between the two, it gives the whole view at `through`.
#[derive(Default)]
pub(super) struct PendingLayer {
    pub table: Option<TableId>,
    pub base: Position,
    pub through: Position,
    /// The highest checkpoint at which a row was loaded. Until `through` gets there, that row is
    /// ahead of the others.
    loaded_at: Position,
    pub rows: PendingRows,
    /// Each change of a row, oldest first.
    changes: VecDeque<(Position, Arc<[u8]>)>,
}

impl PendingLayer {
    pub fn of(table: TableId) -> Self {
        Self { table: Some(table), ..Self::default() }
    }

    pub fn has_reached(&self, position: Position) -> bool {
        self.through >= position.max(self.loaded_at)
    }

    /// Takes the rows that the commits up to `through` changed.
    pub fn advance(&mut self, mut rows: Vec<PendingRow>, through: Position) {
        rows.sort_unstable_by_key(|row| row.last);
        for row in rows {
            self.loaded_at = self.loaded_at.max(row.loaded_at);
            self.changes.push_back((row.last, row.key.clone()));
            self.rows.insert(row);
        }
        self.through = through;
        while self.rows.size > MOST_BYTES
            && let Some(&(oldest, _)) = self.changes.front()
        {
            self.retire(oldest);
        }
    }

    /// Drops the rows that no commit above `position` touched.
    pub fn retire(&mut self, position: Position) {
        (self.base, self.through) = (self.base.max(position), self.through.max(position));
        if self.rows.last <= position {
            (self.rows, self.changes) = Default::default();
        }
        while let Some((_, key)) = self.changes.pop_front_if(|change| change.0 <= position) {
            if self.rows.get(&key).is_some_and(|row| row.last <= position)
                && let Some(row) = self.rows.by_key.remove(&key)
            {
                self.rows.unindex(&row);
            }
        }
    }
}
