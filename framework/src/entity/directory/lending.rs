//! Lending entities to the coordinator of transactions.
//!
//! From the moment that an entity is lent, no new job goes to an actor of its own. The coordinator
//! takes it once that actor has finished, and gives it back with its last job.

use std::sync::Arc;

use super::{Admission, Busy, Directory, TOO_MANY_ENTITIES, TOO_MANY_FOR_ONE, is_alive};
use crate::base::Obstacle;
use crate::domain::{EntityKey, Invalid};
use crate::entity::coordinator::CoordinatorMessage;
use crate::entity::error::RequestError;
use crate::entity::job::Job;
use crate::entity::live::LiveEntity;

impl Directory {
    /// The bound that another job for this entity would pass.
    pub fn obstacle_to_lending(&self, key: &EntityKey) -> Option<Obstacle> {
        let entities = self.entities.lock();
        match entities.lent.get(key) {
            Some(jobs) => (*jobs >= self.most_jobs()).then_some(TOO_MANY_FOR_ONE),
            None => (entities.lent.len() >= self.most_actors()).then_some(TOO_MANY_ENTITIES),
        }
    }

    /// Counts a job that is about to go to the coordinator.
    pub fn lend(&self, key: &EntityKey) {
        *self.entities.lock().lent.entry(key.clone()).or_default() += 1;
    }

    /// Passes on a job for a lent entity, which has `jobs` already.
    pub(super) fn forward(
        self: &Arc<Self>,
        key: &EntityKey,
        job: Job,
        jobs: &mut usize,
    ) -> Result<Admission, RequestError> {
        if *jobs >= self.most_jobs() {
            return Ok(Admission::Full(job, TOO_MANY_FOR_ONE));
        }
        *jobs += 1;
        let message = CoordinatorMessage::Single(job, self.clone(), key.clone());
        self.shared.coordinator.send(message).map_err(|_| Obstacle::Stopped)?;
        Ok(Admission::Running)
    }

    /// A lent entity, unless its own actor still has jobs. It must be taken only once.
    pub fn take_lent(&self, key: &EntityKey) -> Result<Option<Box<LiveEntity>>, Invalid> {
        let mut entities = self.entities.lock();
        match entities.busy.get(key) {
            Some(Busy::Running { actor, .. }) if !is_alive(actor) => {
                drop(entities.busy.remove(key))
            }
            Some(_) => return Ok(None),
            None => {}
        }
        let idle = entities.idle.take(key);
        // The id's own code must not run under the lock.
        drop(entities);
        idle.map_or_else(|| self.cold(key), Ok).map(Some)
    }

    /// Hears from the coordinator that it has finished some jobs, and says whether those were the
    /// last. Then `release` has given up the entity, with its size if it is worth keeping.
    pub fn returned(
        &self,
        key: &EntityKey,
        count: usize,
        release: impl FnOnce() -> Option<(Box<LiveEntity>, usize)>,
    ) -> bool {
        let mut entities = self.entities.lock();
        if let Some(jobs) = entities.lent.get_mut(key)
            && *jobs > count
        {
            *jobs -= count;
            return false;
        }
        entities.lent.remove(key);
        if let Some((entity, size)) = release() {
            entities.idle.put(entity, size);
        }
        self.trim(entities);
        true
    }
}
