//! What the coordinator is sent.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

use super::ids::{GroupId, JobId, MemberId};
use crate::domain::personal::scope::FetchedKeys;
use crate::domain::{EntityKey, Position};
use crate::entity::budget::Reservation;
use crate::entity::directory::Directory;
use crate::entity::error::RequestError;
use crate::entity::job::Job;
use crate::entity::live::LiveEntity;
use crate::journal::{AppendResult, Entry};
use crate::store::StoreError;

/// Jobs are bounded by their permits, and the other messages by the jobs.
pub(in crate::entity) type Inbox = UnboundedSender<CoordinatorMessage>;

pub(in crate::entity) enum CoordinatorMessage {
    Transaction(Job),
    /// A job for one entity, which is lent just now.
    Single(Job, Arc<Directory>, EntityKey),
    /// An actor has given up an entity that is to be lent.
    Released(EntityKey),
    Loaded(MemberId, Loading, Result<(), RequestError>),
    LookedUp(JobId, FirstUse),
    FetchedKeys(JobId, Result<FetchedKeys, RequestError>),
    Completed(GroupId, AppendResult),
}

/// The commit that first used a key, and the position at which its transaction ends.
pub(super) type FirstUse = Result<Option<(Arc<Entry>, Position)>, StoreError>;

/// An entity on its way to the store and back.
pub(in crate::entity) struct Loading {
    pub entity: Box<LiveEntity>,
    pub reservation: Reservation,
    pub(super) after: JobId,
}
