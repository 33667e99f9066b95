//! How a commit's id says which transaction it belongs to.
//!
//! The serial number of such an id has its top bit set, and ends in ten bits for the count of the
//! transaction's commits less one, and ten for this one's index. So every store, backup and export
//! keeps transactions, and a release that knows none reads their commits as ordinary ones.

use super::{CommitId, limits};

const FLAG: u64 = 1 << 63;
const BITS: u32 = 10;
const MASK: u64 = (1 << BITS) - 1;
const _: () = assert!(limits::PARTICIPANTS <= 1 << BITS);

/// A commit's place in its transaction, whose commits follow each other in the journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionPart {
    /// Names the transaction. It is the id of its first commit.
    pub id: CommitId,
    /// How many of the transaction's commits come before this one.
    pub index: usize,
    /// How many commits the transaction has: one for each entity that it changed.
    pub count: usize,
}

impl TransactionPart {
    /// How many of the transaction's commits come after this one.
    pub fn remaining(&self) -> usize {
        self.count.saturating_sub(self.index + 1)
    }
}

impl CommitId {
    /// The transaction that stored this commit, if one did.
    pub fn transaction(self) -> Option<TransactionPart> {
        let (index, count) = (self.serial & MASK, (self.serial >> BITS & MASK) + 1);
        (self.serial & FLAG != 0 && index < count).then_some(TransactionPart {
            id: Self { serial: self.serial & !MASK, ..self },
            index: index as usize,
            count: count as usize,
        })
    }

    /// The id of one of `count` commits of the transaction that has taken this fresh id.
    pub(crate) fn part(self, index: usize, count: usize) -> Self {
        let place = (count as u64 - 1) << BITS | index as u64;
        Self { serial: FLAG | self.serial << (2 * BITS) | place, ..self }
    }

    /// Whether both are commits of one transaction.
    pub(crate) fn is_joined_to(self, other: Self) -> bool {
        self.transaction().zip(other.transaction()).is_some_and(|(a, b)| a.id == b.id)
    }
}
