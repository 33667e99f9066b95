//! How the coordinator's jobs, members and groups refer to each other.

use smallvec::SmallVec;

/// Jobs are numbered in the order in which they came.
pub(in crate::entity) type JobId = u64;

pub(super) type MemberId = usize;
pub(super) type MemberIds = SmallVec<[MemberId; 2]>;

pub(in crate::entity) type GroupId = usize;
