//! A range of places, in the order of the keys or of an index, and a direction through it.
//!
//! A row's *place* is its key, or in an index its value joined with its key.

use crate::domain::successor;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct KeySpan {
    pub from: Vec<u8>,
    /// `None` is no end.
    pub until: Option<Vec<u8>>,
    pub descending: bool,
}

impl KeySpan {
    pub fn start_at(&mut self, place: Vec<u8>) {
        self.from = std::mem::take(&mut self.from).max(place);
    }

    pub fn end_before(&mut self, place: Option<Vec<u8>>) {
        self.until = self.until.take().into_iter().chain(place).min();
    }

    pub fn keep_prefix(&mut self, prefix: Vec<u8>) {
        self.end_before(successor(&prefix));
        self.start_at(prefix);
    }

    /// Leaves out `place` and all before it, in the span's direction.
    pub fn pass(&mut self, mut place: Vec<u8>) {
        if self.descending {
            self.end_before(Some(place));
        } else {
            place.push(0);
            self.start_at(place);
        }
    }

    /// The places of this span of keys under one value of an index.
    pub fn under(&self, value: &[u8]) -> Self {
        let until = self.until.as_ref().map(|until| [value, until].concat());
        let from = [value, &self.from].concat();
        Self { from, until: until.or_else(|| successor(value)), descending: self.descending }
    }

    pub fn is_empty(&self) -> bool {
        self.until.as_ref().is_some_and(|until| *until <= self.from)
    }

    pub fn contains(&self, place: &[u8]) -> bool {
        self.from[..] <= *place && self.until.as_ref().is_none_or(|until| *place < until[..])
    }

    pub fn precedes(&self, first: &[u8], second: &[u8]) -> bool {
        if self.descending { first > second } else { first < second }
    }

    /// Bytes with which every place in the span starts.
    pub fn common_prefix(&self) -> &[u8] {
        let Some(until) = &self.until else { return &[] };
        let shared = self.from.iter().zip(until).take_while(|(low, high)| low == high).count();
        let is_one_prefix = successor(&self.from).as_ref() == Some(until);
        if is_one_prefix { &self.from } else { &self.from[..shared] }
    }
}
