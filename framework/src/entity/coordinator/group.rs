//! Decided jobs that depend on each other, and so are stored together or not at all.

use smallvec::SmallVec;

use super::ids::{MemberId, MemberIds};
use super::queued::Queued;
use crate::domain::limits;
use crate::entity::error::RequestError;
use crate::entity::staging::{MOST_STAGED_STATES, Staged, UnsettledPart};
use crate::store::AtomicAppend;

/// Jobs that share an entity are in one group, in the order in which they were decided.
#[derive(Default)]
pub(super) struct JobGroup {
    pub members: MemberIds,
    pub jobs: SmallVec<[GroupedJob; 1]>,
    /// The jobs' commits, in their order. They leave when the group is submitted.
    pub commits: Vec<(MemberId, Staged)>,
    /// How many of its members are still in flight in another group.
    pub blockers: usize,
    pub weight: Weight,
}

pub(super) struct GroupedJob {
    pub queued: Queued,
    /// Its commits. An error may be due only to a stale state, so it too waits for the group.
    pub commits: Result<SmallVec<[(MemberId, UnsettledPart); 2]>, Box<RequestError>>,
}

/// What bounds a group.
#[derive(Clone, Copy, Default)]
pub(super) struct Weight {
    /// The sum of its jobs' participants.
    pub parts: usize,
    pub bytes: usize,
    /// The bytes of the states that its commits carry for views.
    pub states: usize,
}

impl Weight {
    pub fn and(self, other: Self) -> Self {
        let (parts, bytes) = (self.parts + other.parts, self.bytes + other.bytes);
        Self { parts, bytes, states: self.states + other.states }
    }

    /// Whether a job with so many participants may be decided on top, whatever it stores.
    pub fn has_room_for(self, parts: usize) -> bool {
        self.parts + parts <= AtomicAppend::MOST_PARTS
            && self.bytes + limits::COMMIT <= AtomicAppend::MOST_BYTES
            && self.states < MOST_STAGED_STATES
    }
}

impl JobGroup {
    /// The two have no entity in common, so either order of their jobs is a serial one.
    pub fn absorb(&mut self, other: Self) {
        self.members.extend(other.members);
        self.jobs.extend(other.jobs);
        self.commits.extend(other.commits);
        self.blockers += other.blockers;
        self.weight = self.weight.and(other.weight);
    }
}
