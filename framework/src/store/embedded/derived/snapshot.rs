//! One unchanging state of the derived database.

use std::ops::Bound::{Excluded, Included};
use std::ops::Range;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::Bytes;
use super::engine::{EngineVersion, KeyChange, starting_with};
use super::memtable::Memtable;
use crate::store::StoreError;
use crate::store::embedded::errors::decode_stored;
use crate::store::embedded::threads::blocking;

/// A scan stops after about this many bytes.
pub const SCAN_BYTES: usize = 2 * 1024 * 1024;

/// The two memtables as they were, over a version that has all that came before them.
#[derive(Clone)]
pub struct DerivedSnapshot {
    pub(super) newer: Memtable,
    pub(super) older: Memtable,
    pub(super) stored: Arc<dyn EngineVersion>,
}

type ChangeLayer<'a> = Box<dyn Iterator<Item = Result<KeyChange, StoreError>> + 'a>;

impl DerivedSnapshot {
    pub(super) fn of(stored: Arc<dyn EngineVersion>) -> Self {
        Self { newer: Memtable::new(), older: Memtable::new(), stored }
    }

    /// Answers without I/O, if the key was written lately.
    fn peek(&self, key: &[u8]) -> Option<Option<&Bytes>> {
        let key = Bytes::from(key);
        self.newer.get(&key).or_else(|| self.older.get(&key)).map(Option::as_ref)
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        self.peek(key).map_or_else(|| self.stored.get(key), |value| Ok(value.cloned()))
    }

    pub(super) fn get_or_default<T: DeserializeOwned + Default>(
        &self,
        key: &[u8],
    ) -> Result<T, StoreError> {
        self.get(key)?.map_or_else(|| Ok(T::default()), |bytes| decode_stored(&bytes))
    }

    /// Looks up keys, leaving the async worker only if some need I/O.
    pub async fn fetch(self, keys: Vec<Vec<u8>>) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        let mut values = Vec::with_capacity(keys.len());
        let mut missing = Vec::new();
        for (at, key) in keys.into_iter().enumerate() {
            let value = self.peek(&key);
            values.push(value.flatten().map(|value| value.to_vec()));
            if value.is_none() {
                missing.push((key, at));
            }
        }
        if missing.is_empty() {
            return Ok(values);
        }
        // While a memtable is shared, each write to it copies a path.
        let Self { stored, newer, older } = self;
        drop((newer, older));
        blocking(move || {
            missing.sort_unstable();
            for (key, at) in missing {
                values[at] = stored.get(&key)?.map(|value| value.to_vec());
            }
            Ok(values)
        })
        .await
    }

    /// The first entries of `range`: `limit` of them, or a few megabytes.
    pub fn scan(
        &self,
        range: Range<Vec<u8>>,
        descending: bool,
        limit: usize,
    ) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        let (mut found, mut size) = (Vec::new(), 0);
        if range.is_empty() {
            return Ok(found);
        }
        let hidden = |key: &[u8]| self.peek(key).is_some();
        let stored = self.stored.range(range.clone(), descending, &hidden);
        let mut layers: [ChangeLayer; 3] = [
            layer(&self.newer, &range, descending),
            layer(&self.older, &range, descending),
            Box::new(stored.map(|pair| pair.map(|(key, value)| (key, Some(value))))),
        ];
        let mut fronts = [None, None, None];
        for (front, layer) in fronts.iter_mut().zip(&mut layers) {
            *front = layer.next().transpose()?;
        }
        while found.len() < limit && size < SCAN_BYTES {
            // Of equal keys, `reduce` keeps the first, which is from the newest layer.
            let next = fronts.iter().flatten().reduce(|best, other| match descending {
                true if other.0 > best.0 => other,
                false if other.0 < best.0 => other,
                _ => best,
            });
            let Some((key, value)) = next.cloned() else { break };
            for (front, layer) in fronts.iter_mut().zip(&mut layers) {
                if front.as_ref().is_some_and(|front| front.0 == key) {
                    *front = layer.next().transpose()?;
                }
            }
            if let Some(value) = value {
                size += key.len() + value.len();
                found.push((key, value));
            }
        }
        Ok(found)
    }

    /// Every entry whose key starts with `prefix`.
    pub fn all(&self, prefix: &[u8]) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        let (mut range, mut all) = (starting_with(prefix), Vec::new());
        loop {
            let page = self.scan(range.clone(), false, usize::MAX)?;
            let Some((last, _)) = page.last() else { return Ok(all) };
            range.start = [last, &[0][..]].concat();
            all.extend(page);
        }
    }
}

fn layer<'a>(
    memtable: &'a Memtable,
    range: &'a Range<Vec<u8>>,
    descending: bool,
) -> ChangeLayer<'a> {
    let bounds = (Included(&range.start[..]), Excluded(&range.end[..]));
    let changes = memtable.range::<_, [u8]>(bounds);
    let changes = changes.map(|(key, value)| Ok((key.clone(), value.clone())));
    if descending { Box::new(changes.rev()) } else { Box::new(changes) }
}
