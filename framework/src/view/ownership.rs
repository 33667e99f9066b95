//! Which of a view's tables hold rows that this program would have made.

use std::collections::HashMap;
use std::sync::Arc;

use super::fold::Fold;
use super::shape::{Description, Example, Shape, TableOrigin};
use crate::domain::{Codec, Digest, Position};
use crate::journal::Stamp;
use crate::store::{Hit, Rows, Scan, StoreError, Table, TableId, decode_record};

/// How many rows are read from each end of a table whose stamp does not settle the matter.
const SAMPLE: usize = 128;
/// The bytes of a row that can serve as an example. Each node lists all descriptions often.
const LARGEST_EXAMPLE: usize = 4096;

pub(crate) struct Ownership {
    shape: Arc<Shape>,
    stamp: Stamp,
    /// Whether each listed table is the program's. Each is judged once.
    is_own: HashMap<TableId, bool>,
    example: Option<Example>,
}

/// What comes of reading a stored row and writing it again.
enum Rewritten {
    Alike,
    WithOtherFields(Vec<u8>),
    Unreadable,
}

fn rewrite(fold: &Fold, key: &[u8], row: &[u8]) -> Rewritten {
    fn value(row: &[u8]) -> Option<(Codec, &[u8])> {
        decode_record::<(Codec, bool, bool)>(row).ok().map(|((codec, ..), value)| (codec, value))
    }
    let Ok(folded) = fold.decode(key, Some(row)) else { return Rewritten::Unreadable };
    let Ok(Some(written)) = fold.encode(&folded) else { return Rewritten::Alike };
    match (value(row), value(&written)) {
        (Some((codec, old)), Some((today, new)))
            if codec == today && !Digest::same_fields(codec, old, new) =>
        {
            Rewritten::WithOtherFields(written)
        }
        _ => Rewritten::Alike,
    }
}

impl Ownership {
    pub fn new(fold: &Fold, stamp: Stamp) -> Self {
        Self { shape: Arc::new(Shape::of(fold)), stamp, is_own: HashMap::new(), example: None }
    }

    /// Judges those of the view's tables, oldest first, that it has not met before.
    pub async fn examine(
        &mut self,
        rows: &dyn Rows,
        fold: &Fold,
        tables: &[Table],
    ) -> Result<(), StoreError> {
        self.is_own.retain(|id, _| tables.iter().any(|table| table.id == *id));
        // Once a table has been hidden from releases of format 1, what those make is not ours.
        let mut takes_unstamped = self.stamp.owns_unstamped;
        for table in tables {
            let found = Description::of(table).filter(|found| found.shape == *self.shape);
            takes_unstamped &= !found.as_ref().is_some_and(|found| found.is_hidden);
            if self.is_own.contains_key(&table.id) {
                continue;
            }
            let is_own = match found.map(|found| found.origin) {
                None => false,
                Some(None) => takes_unstamped && self.reads_alike(rows, fold, table.id).await?,
                Some(Some(TableOrigin { fingerprint, example, .. })) => {
                    let fits = |Example { key, row }: Example| {
                        matches!(rewrite(fold, &key, &row), Rewritten::Alike)
                    };
                    fingerprint == self.stamp.fingerprint
                        && example.clone().is_none_or(fits)
                        && (!self.stamp.is_partial || {
                            self.example = example.or(self.example.take());
                            self.reads_alike(rows, fold, table.id).await?
                        })
                }
            };
            self.is_own.insert(table.id, is_own);
        }
        Ok(())
    }

    /// Whether the rows at both ends of a table have the fields of the program's type.
    async fn reads_alike(
        &mut self,
        rows: &dyn Rows,
        fold: &Fold,
        table: TableId,
    ) -> Result<bool, StoreError> {
        let Some(frozen) = rows.freeze(table).await? else { return Ok(true) };
        for descending in [false, true] {
            let (from, limit) = (Vec::new(), SAMPLE);
            let scan = Scan { index: None, from, until: None, descending, limit };
            for Hit { key, row, .. } in frozen.scan(&scan).await? {
                match rewrite(fold, &key, &row) {
                    Rewritten::Alike => continue,
                    Rewritten::Unreadable => {}
                    Rewritten::WithOtherFields(row) => {
                        let is_fit = row.len() <= LARGEST_EXAMPLE
                            && matches!(rewrite(fold, &key, &row), Rewritten::Alike);
                        self.example = is_fit.then_some(Example { key, row });
                    }
                }
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn owns(&self, table: &Table) -> bool {
        self.is_own.get(&table.id) == Some(&true)
    }

    /// Takes a table that this node has just made as its own, whatever another has put in it.
    pub(super) fn claim(&mut self, table: &Table) {
        self.is_own.insert(table.id, true);
    }

    /// Whether a table of another shape was made after this program's shape had been recorded.
    ///
    /// Its release is then a later one, or has come back since this one replaced its rows. Such a
    /// table stays until a shape that is new to the store replaces it, so that releases which take
    /// turns rebuild once at most.
    pub(super) fn spares(&self, table: &Table) -> bool {
        Description::of(table).and_then(|found| found.origin).is_some_and(|origin| {
            origin.fingerprint != self.stamp.fingerprint && origin.shapes >= self.stamp.number
        })
    }

    /// The description of a new table beside those that are `listed`.
    pub(super) fn describe(&self, target: Position, listed: &[Table]) -> Vec<u8> {
        let needs_hiding = |table: &Table| {
            Description::of(table).is_some_and(|found| {
                found.shape == *self.shape && (found.is_hidden || !self.owns(table))
            })
        };
        let Stamp { fingerprint, count: shapes, .. } = self.stamp;
        let origin = Some(TableOrigin { fingerprint, shapes, example: self.example.clone() });
        let (shape, is_hidden) = ((*self.shape).clone(), listed.iter().any(needs_hiding));
        Description { shape, target, origin, is_hidden }.encode()
    }
}
