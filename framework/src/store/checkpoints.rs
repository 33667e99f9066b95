//! How far each slice has been processed.

use std::sync::Arc;

use super::framing::{decode_record, encode_record};
use super::{StoreError, StoreErrorKind};
use crate::domain::{Position, Slice, Slices};

/// A position for every slice. The default has all at the start. Clones are cheap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoints {
    /// Each run's end (exclusive) and position. Ends rise to the slice count; neighbours differ.
    runs: Arc<[(u16, Position)]>,
}

impl Default for Checkpoints {
    fn default() -> Self {
        Self::all(Position::START)
    }
}

impl Checkpoints {
    pub(crate) fn all(position: Position) -> Self {
        Self { runs: Arc::new([(Slice::COUNT, position)]) }
    }

    /// The checkpoint of one slice.
    pub fn of(&self, slice: Slice) -> Position {
        self.at(slice.get())
    }

    /// The lowest checkpoint among `slices`.
    pub fn lowest(&self, slices: Slices) -> Position {
        self.within(slices).map(|(_, position)| position).min().unwrap_or_default()
    }

    pub(crate) fn highest(&self, slices: Slices) -> Position {
        self.within(slices).map(|(_, position)| position).max().unwrap_or_default()
    }

    /// The compare-and-swap: if `slices` stand here as they do in `from`, these checkpoints with
    /// those slices raised to `to`. A slice that is further already stays where it is.
    pub fn advanced(&self, slices: Slices, from: &Self, to: Position) -> Option<Self> {
        self.within(slices).eq(from.within(slices)).then(|| self.raised(slices, to))
    }

    pub(crate) fn raised(&self, slices: Slices, to: Position) -> Self {
        let ends = self.runs.iter().map(|run| run.0).chain([slices.start, slices.end]);
        Self::from_fn(ends, |slice| match (slices.start..slices.end).contains(&slice) {
            true => self.at(slice).max(to),
            false => self.at(slice),
        })
    }

    /// Whether any of `slices` is further here than in `other`.
    pub(crate) fn is_ahead_of(&self, other: &Self, slices: Slices) -> bool {
        self.within(slices).any(|(run, position)| position > other.lowest(run))
    }

    /// For each slice, the further of the two.
    pub(crate) fn merged(&self, other: &Self) -> Self {
        let ends = self.runs.iter().chain(other.runs.iter()).map(|run| run.0);
        Self::from_fn(ends, |slice| self.at(slice).max(other.at(slice)))
    }

    /// Its stored form.
    pub fn to_bytes(&self) -> Vec<u8> {
        encode_record(&self.runs)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, StoreError> {
        match decode_record::<Vec<(u16, Position)>>(bytes) {
            Ok((runs, []))
                if runs.last().is_some_and(|run| run.0 == Slice::COUNT)
                    && runs.is_sorted_by(|a, b| a.0 < b.0 && a.1 != b.1) =>
            {
                Ok(Self { runs: runs.into() })
            }
            _ => Err(StoreErrorKind::Damaged.because("a record of checkpoints does not decode")),
        }
    }

    /// The runs that overlap `slices`, clipped to them.
    pub(crate) fn within(&self, slices: Slices) -> impl Iterator<Item = (Slices, Position)> {
        let starts = std::iter::once(0).chain(self.runs.iter().map(|run| run.0));
        starts.zip(self.runs.iter()).filter_map(move |(start, &(end, position))| {
            let (start, end) = (start.max(slices.start), end.min(slices.end));
            (start < end).then_some((Slices { start, end }, position))
        })
    }

    fn at(&self, slice: u16) -> Position {
        self.runs[self.runs.partition_point(|run| run.0 <= slice)].1
    }

    /// Builds the runs of a function that changes only at `ends`.
    pub(super) fn from_fn(
        ends: impl Iterator<Item = u16>,
        position: impl Fn(u16) -> Position,
    ) -> Self {
        let mut runs: Vec<_> =
            ends.filter(|&end| end > 0).map(|end| (end, position(end - 1))).collect();
        runs.sort_unstable();
        runs.dedup_by(|next, run| {
            let same = next.1 == run.1;
            if same {
                run.0 = next.0;
            }
            same
        });
        Self { runs: runs.into() }
    }
}
