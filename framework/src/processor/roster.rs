//! Which node runs which shard: one record for each processor, changed by compare-and-swap.
//!
//! Nodes of the first release read and write the same record.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::Failure;
use crate::domain::Slices;
use crate::store::{StoreError, read_mark};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Roster {
    pub members: BTreeMap<u64, RosterMember>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct RosterMember {
    /// Raised each time that it writes the record.
    pub beat: u64,
    pub precedence: Precedence,
    /// Ranges rather than shard numbers, because nodes may disagree on the count of shards.
    pub claims: Vec<Slices>,
    /// Its halted shards, so that readers on every node learn of them, and why the first halted.
    /// A mark has no room for every shard's reason.
    pub halted: Option<(Vec<Slices>, Failure)>,
}

/// Only the members with the highest have a share. Nodes of the first release store their count of
/// shards here, and also give way to a higher number.
#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Precedence(u16);

/// Above any count of shards.
const GENERATION: u16 = 128;
pub(super) const MOST_GENERATIONS: u16 = u16::MAX / GENERATION;

impl Precedence {
    /// That of a node which has met something that it cannot read.
    pub const DECLINED: Self = Self(0);

    /// Shares of different splits would leave slices between them that nobody can claim, so the
    /// count of shards is part of it.
    pub fn new(generation: u16, shards: usize) -> Self {
        Self(generation * GENERATION + shards as u16)
    }

    pub fn generation(self) -> u16 {
        self.0 / GENERATION
    }
}

impl Roster {
    pub fn decode(mark: &str, stored: Option<&[u8]>) -> Result<Self, StoreError> {
        stored.map_or_else(|| Ok(Self::default()), |bytes| read_mark(mark, bytes))
    }

    /// Updates the claims of `me`, and says which shards it is to run.
    ///
    /// It runs up to its share, keeping those that it has. A shard beyond that stays claimed for
    /// as long as it `is_busy`, so that two nodes never work on one while both are well.
    pub fn rebalance(
        &mut self,
        me: u64,
        precedence: Precedence,
        shards: &[Slices],
        is_busy: &[bool],
    ) -> Vec<bool> {
        let mut mine = self.members.remove(&me).unwrap_or_default();
        mine.precedence = precedence;
        let others = || self.members.values().map(|other| other.precedence);
        let share = match precedence {
            _ if others().any(|other| other > precedence) => 0,
            // All have declined, and their splits may differ. Each shard stays where it is.
            Precedence::DECLINED => shards.len(),
            _ => shards.len().div_ceil(1 + others().filter(|other| *other == precedence).count()),
        };
        let is_free = |shard: &Slices| {
            !self
                .members
                .values()
                .flat_map(|other| &other.claims)
                .any(|claim| claim.overlaps(*shard))
        };
        let (held, free): (Vec<_>, Vec<_>) = shards
            .iter()
            .filter(|shard| is_free(shard))
            .partition(|shard| mine.claims.contains(shard));
        let run: Vec<Slices> = held.iter().chain(&free).take(share).copied().collect();
        let is_claimed = |(shard, is_busy): &(&Slices, &bool)| {
            run.contains(shard) || **is_busy && held.contains(*shard)
        };
        mine.claims =
            shards.iter().zip(is_busy).filter(is_claimed).map(|(shard, _)| *shard).collect();
        self.members.insert(me, mine);
        shards.iter().map(|shard| run.contains(shard)).collect()
    }
}
