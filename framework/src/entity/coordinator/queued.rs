//! A job while the coordinator has it.

use super::ids::{JobId, MemberIds};
use crate::entity::job::Job;

pub(super) struct Queued {
    pub id: JobId,
    pub job: Job,
    /// The first keeps its key.
    pub members: MemberIds,
    pub key: KeySearch,
}

/// A search for an earlier use of a job's key. It holds for one epoch of the job's first member.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeySearch {
    NotBegun,
    Running { epoch: u64 },
    FoundNone { epoch: u64 },
}
