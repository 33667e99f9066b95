//! One entity's commits as a message, and their positions.
//!
//! A position is the message's sequence, shifted left by ten bits, plus a slot. Commits take the
//! *last* slots, so a position alone says whether its message has more, and a sequence alone
//! gives a head's position.

use serde::{Deserialize, Serialize};

use crate::domain::Position;
use crate::store::framing::{decode_record, encode_record};
use crate::store::{Append, AtomicAppend, Commit};

const SLOTS: u64 = Append::MOST_COMMITS as u64;

/// The position of the last commit in a message, or the start for 0.
pub(super) fn end_of(sequence: u64) -> Position {
    match sequence {
        0 => Position::START,
        _ => Position::new(sequence.saturating_mul(SLOTS) | (SLOTS - 1)),
    }
}

/// The message that ends at `position`, if any can.
pub(super) fn ending_at(position: Position) -> Option<u64> {
    Some(position.get() / SLOTS).filter(|&sequence| end_of(sequence) == position)
}

/// The first message that can have a commit above `position`.
pub(super) fn first_above(position: Position) -> u64 {
    (position.get().saturating_add(1) / SLOTS).max(1)
}

/// The positions of a message's `count` commits.
pub(super) fn positions(sequence: u64, count: usize) -> impl Iterator<Item = Position> {
    let end = end_of(sequence).get();
    (0..count as u64).rev().map(move |back| Position::new(end.saturating_sub(back)))
}

/// What comes before the commits in a message.
#[derive(Serialize, Deserialize)]
pub(super) struct MessageHeader {
    /// The sequence of the entity's previous message, or 0.
    pub previous: u64,
    /// The entity's version after the last commit.
    pub version: u64,
}

impl MessageHeader {
    /// The header of a message whose entity's previous one is `distance` messages before it in the
    /// same batch, and so has no sequence yet. The distance is counted down from the highest
    /// number, which a reader of format 1 reports as a lost message instead of skipping commits.
    pub fn linked(distance: usize, version: u64) -> Self {
        Self { previous: u64::MAX - distance as u64, version }
    }
}

pub(super) fn encode(header: &MessageHeader, commits: &[&Commit], bytes: usize) -> Vec<u8> {
    let mut data = encode_record(header);
    data.reserve(bytes);
    commits.iter().for_each(|commit| commit.encode(&mut data));
    data
}

/// The header of the message at `sequence`, with a link turned into the sequence that it means.
pub(super) fn header(sequence: u64, data: &[u8]) -> Option<MessageHeader> {
    let (MessageHeader { mut previous, version }, _) = decode_record(data).ok()?;
    if u64::MAX - previous < AtomicAppend::MOST_PARTS as u64 {
        previous = sequence.checked_sub(u64::MAX - previous)?;
    }
    (previous < sequence).then_some(MessageHeader { previous, version })
}

/// A message's commits, each with its position and the entity's version after it.
pub(super) fn decode(sequence: u64, data: &[u8]) -> Option<Vec<(Position, u64, Commit)>> {
    let (header, mut rest) = decode_record::<MessageHeader>(data).ok()?;
    let mut commits = Vec::new();
    while commits.is_empty() || !rest.is_empty() {
        commits.push(Commit::decode(&mut rest).ok()?);
    }
    if commits.len() > Append::MOST_COMMITS {
        return None;
    }
    let mut version = header.version.checked_sub(commits.iter().map(Commit::event_count).sum())?;
    let placed = positions(sequence, commits.len()).zip(commits).map(|(position, commit)| {
        version += commit.event_count();
        (position, version, commit)
    });
    Some(placed.collect())
}
