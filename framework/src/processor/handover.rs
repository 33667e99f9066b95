//! Which release runs a processor's shards, while several share a store.
//!
//! Only the members of a roster with the highest precedence get shards. A node has none once it has
//! met something that it cannot read, and it has more if its release has changed the selection.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::Processor;
use super::heartbeat::{FailureDetector, mark_of};
use super::leases::interval;
use super::roster::{MOST_GENERATIONS, Precedence, Roster};
use crate::domain::Slices;
use crate::journal::{Node, Selection};
use crate::store::mark::SELECTIONS;
use crate::store::{Sharing, StoreError, Swap, encode_record, read_mark};

impl Processor {
    pub(super) fn precedence(&self) -> Precedence {
        match self.has_declined.load(SeqCst) {
            true => Precedence::DECLINED,
            false => Precedence::new(self.generation, self.shards.len()),
        }
    }

    /// Leaves the shards to any node that has not declined them too, until they are resumed here.
    pub fn decline(&self) {
        if let Some(next_round) = &self.next_round
            && !self.has_declined.swap(true, SeqCst)
        {
            tracing::warn!(
                name = self.name,
                "this node offers its shards to one that can read more"
            );
            next_round.notify_one();
        }
    }

    /// Declines, and says whether this node has lost `slices`. If not, no other will do better.
    pub async fn give_way(&self, slices: Slices) -> bool {
        let Some(next_round) = &self.next_round else { return false };
        self.decline();
        let asked = Some(Instant::now());
        next_round.notify_one();
        let (mut desired, mut renewed) = (self.desired.subscribe(), self.renewed.subscribe());
        let owns = |owned: &[bool]| {
            self.shards.iter().zip(owned).any(|(shard, owned)| *owned && shard.overlaps(slices))
        };
        tokio::select! {
            biased;
            _ = desired.wait_for(|desired| desired.is_stopped || !owns(&desired.owned)) => true,
            _ = renewed.wait_for(|began| *began > asked) => !owns(&self.desired.borrow().owned),
        }
    }
}

/// How many other selections the handler with this stored name had before it first had this one.
///
/// An older one would move the shared checkpoints past events that only this one selects.
pub(crate) async fn generation(
    node: &Node,
    name: &str,
    selection: &Selection,
) -> Result<u16, StoreError> {
    if node.store.sharing == Sharing::Exclusive {
        return Ok(0);
    }
    let (marks, mark) = (&node.store.marks, format!("{SELECTIONS}{name}"));
    let own = selection.criteria().fingerprint();
    loop {
        let seen = marks.get(&mark).await?;
        let mut all: Vec<u64> = seen.as_ref().map_or(Ok(Vec::new()), |it| read_mark(&mark, it))?;
        if let Some(generation) = all.iter().position(|other| *other == own) {
            return Ok(generation as u16);
        }
        if all.len() >= MOST_GENERATIONS.into() {
            return Ok(MOST_GENERATIONS);
        }
        all.push(own);
        if marks.swap(&mark, seen.as_deref(), Some(&encode_record(&all))).await? == Swap::Done {
            return Ok(all.len() as u16 - 1);
        }
    }
}

/// Whether the roster under `mark` has a node that holds a lease. One that was killed stays in it.
pub(crate) async fn has_live_member(node: &Node, mark: &str) -> Result<bool, StoreError> {
    let marks = &node.store.marks;
    for id in Roster::decode(mark, marks.get(mark).await?.as_deref())?.members.into_keys() {
        if marks.get(&mark_of(id)).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Waits until the roster under `mark` has no live member.
pub(crate) async fn until_deserted(node: &Node, mark: &str) {
    let (marks, lease) = (&node.store.marks, node.settings.lease);
    let mut beats = FailureDetector::new();
    let mut is_deserted = async || {
        let roster = Roster::decode(mark, marks.get(mark).await?.as_deref())?;
        let mut all = Vec::new();
        for (id, member) in &roster.members {
            // A node of the first release has no lease, and beats in the roster.
            all.push((*id, (member.beat, marks.get(&mark_of(*id)).await?)));
        }
        let silent = beats.silent(all.into_iter(), Instant::now(), lease);
        Ok::<_, StoreError>(silent.len() == roster.members.len())
    };
    while !is_deserted().await.unwrap_or(false) {
        tokio::time::sleep(interval(lease)).await;
    }
}
