//! Going through a span of a snapshot: stored rows and pending ones, merged in order.

use std::collections::VecDeque;
use std::iter::Peekable;

use super::pending::{InOrder, PendingRow};
use super::snapshot::ViewSnapshot;
use super::span::KeySpan;
use crate::domain::Slice;
use crate::store::{Hit, Scan, StoreError};

/// The most stored rows that are fetched at once.
const LONGEST_STRIDE: usize = 2048;
/// A scan whose first stride has this many rows, or bytes, is a long one.
const LONG_ROWS: usize = 1024;
const LONG_BYTES: usize = 1024 * 1024;

/// A row at one of its places.
pub(super) struct Scanned {
    pub hit: Hit,
    pub is_provisional: bool,
    /// Whether this is only where the table has a row that has changed since.
    pub is_replaced: bool,
}

pub(super) struct Scanner<'a> {
    snapshot: &'a ViewSnapshot,
    index: Option<u8>,
    /// What has not been fetched yet.
    rest: KeySpan,
    stride: usize,
    stored: VecDeque<Hit>,
    pending: Peekable<InOrder<'a>>,
}

impl<'a> Scanner<'a> {
    /// It fetches `expected` rows at first, and twice as many each time after.
    pub fn new(
        snapshot: &'a ViewSnapshot,
        index: Option<u8>,
        span: KeySpan,
        expected: usize,
    ) -> Self {
        let pending = snapshot.pending.within(index, &span).peekable();
        let stride = expected.min(LONGEST_STRIDE);
        Self { snapshot, index, rest: span, stride, stored: VecDeque::new(), pending }
    }

    async fn fetch(&mut self) -> Result<(), StoreError> {
        if !self.stored.is_empty() || self.rest.is_empty() {
            return Ok(());
        }
        let KeySpan { from, until, descending } = self.rest.clone();
        let scan = Scan { index: self.index, from, until, descending, limit: self.stride };
        let hits = self.snapshot.frozen.scan(&scan).await?;
        match hits.last().filter(|_| !self.snapshot.frozen.is_last_page(&scan, &hits)) {
            Some(last) => self.rest.pass(last.place.clone()),
            None => self.rest.end_before(Some(Vec::new())),
        }
        self.stored = hits.into();
        self.stride = (2 * self.stride).min(LONGEST_STRIDE);
        Ok(())
    }

    /// Whether the first stride suggests that many more will follow.
    pub async fn is_long(&mut self) -> Result<bool, StoreError> {
        self.fetch().await?;
        let bytes: usize = self.stored.iter().map(|hit| hit.row.len()).sum();
        Ok(self.stored.len() >= LONG_ROWS || bytes >= LONG_BYTES)
    }

    /// At a place that both have, the pending row comes first.
    pub async fn next(&mut self) -> Result<Option<Scanned>, StoreError> {
        tokio::task::coop::consume_budget().await;
        self.fetch().await?;
        let ViewSnapshot { pending, basis, .. } = self.snapshot;
        let is_provisional =
            |row: &PendingRow| row.last > basis.checkpoints.of(Slice::of_encoded(&row.key));
        let comes_first = |(place, _): &(&[u8], _)| {
            self.stored.front().is_none_or(|hit| !self.rest.precedes(&hit.place, place))
        };
        while let Some((place, row)) = self.pending.next_if(comes_first) {
            if let Some(encoded) = &row.encoded {
                let hit = Hit::new(place.to_vec(), row.key.to_vec(), encoded.to_vec());
                return Ok(Some(Scanned {
                    hit,
                    is_provisional: is_provisional(row),
                    is_replaced: false,
                }));
            }
        }
        Ok(self.stored.pop_front().map(|hit| {
            let newer = pending.get(&hit.key);
            let is_provisional = newer.is_some_and(|row| is_provisional(row));
            Scanned { hit, is_provisional, is_replaced: newer.is_some() }
        }))
    }
}
