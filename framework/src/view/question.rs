//! Reads and their answers, without the projection's type.

use std::any::Any;

use super::core::Core;
use super::range::RangeQuery;
use super::reader::{Basis, Freshness};
use super::row::Folded;
use super::{Cursor, Seen};
use crate::base::Error;
use crate::domain::{Position, Slices};

/// Equal questions have equal answers.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Question {
    Keys(Vec<Vec<u8>>),
    Range(Box<RangeQuery>),
}

#[derive(Clone)]
pub(super) enum AnswerValue {
    /// One for each key, whether it exists or not.
    Rows(Vec<Folded>),
    Page(Vec<ListedRow>, Option<Cursor>),
    Count(u64),
    Total(Box<dyn Total>),
}

/// A row that a query has found.
#[derive(Clone)]
pub(super) struct ListedRow {
    pub key: Vec<u8>,
    pub folded: Folded,
    pub is_provisional: bool,
}

/// The application's fold over a query's rows, with its value so far.
pub(super) trait Total: Send + Sync {
    fn add(&mut self, row: ListedRow);
    fn duplicate(&self) -> Box<dyn Total>;
    /// An `Option` of the application's type.
    fn value(&self) -> &dyn Any;
    fn value_mut(&mut self) -> &mut dyn Any;
}

impl Clone for Box<dyn Total> {
    fn clone(&self) -> Self {
        self.duplicate()
    }
}

/// Compares the values of two totals.
pub(super) type SameTotal = fn(&dyn Any, &dyn Any) -> bool;

impl AnswerValue {
    pub fn equals(&self, other: &Self, same_total: SameTotal) -> bool {
        let same_row = |(a, b): (&Folded, &Folded)| a.row.has_value_of(&*b.row);
        let same_item = |(a, b): (&ListedRow, &ListedRow)| {
            a.key == b.key
                && a.is_provisional == b.is_provisional
                && same_row((&a.folded, &b.folded))
        };
        match (self, other) {
            (Self::Rows(a), Self::Rows(b)) => a.iter().zip(b).all(same_row),
            (Self::Page(a, a_next), Self::Page(b, b_next)) => {
                a.len() == b.len() && a_next == b_next && a.iter().zip(b).all(same_item)
            }
            (Self::Count(a), Self::Count(b)) => a == b,
            (Self::Total(a), Self::Total(b)) => same_total(a.value(), b.value()),
            _ => false,
        }
    }
}

/// Which changes could make the answer of a query another.
#[derive(Default)]
pub(super) struct Dependencies {
    /// Hashes of the keys of its rows, which any change may take out of it. It stops growing once
    /// it has more than [`MOST_KEYS`](Self::MOST_KEYS), and then stands for every row.
    pub keys: Vec<u64>,
    /// The last place that was looked at, unless the span was read to its end.
    pub bound: Option<Vec<u8>>,
}

impl Dependencies {
    pub const MOST_KEYS: usize = 10_000;
}

pub(super) fn hash_of(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}

pub(super) struct ViewAnswer {
    pub seen: Seen<AnswerValue>,
    pub basis: Basis,
    /// What the checkpoints must reach for it to be confirmed.
    pub unconfirmed: Vec<(Slices, Position)>,
    pub dependencies: Dependencies,
}

impl Core {
    /// A read that the app's end overtakes says that, and not how the closed store failed.
    pub(super) async fn answer(
        &self,
        question: &Question,
        how: Freshness,
    ) -> Result<ViewAnswer, Error> {
        self.check_running()?;
        let answer = match question {
            Question::Keys(keys) => self.look_up(keys, how).await,
            Question::Range(query) => Box::pin(query.answer(self, how)).await,
        };
        if let Err(Error::Unavailable(_)) = answer {
            self.check_running()?;
        }
        answer
    }
}
