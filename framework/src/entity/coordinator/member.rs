//! An entity while the coordinator has jobs for it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::ids::{GroupId, JobId};
use crate::domain::EntityKey;
use crate::entity::budget::Reservation;
use crate::entity::directory::Directory;
use crate::entity::live::LiveEntity;
use crate::entity::staging::Unsettled;

pub(super) struct Member {
    pub key: EntityKey,
    pub directory: Arc<Directory>,
    pub presence: Presence,
    /// Its undecided jobs, in order. Those that have ended are dropped when they reach the front.
    pub waiting: VecDeque<JobId>,
    pub unsettled: Unsettled,
    /// The group in which its latest jobs wait to be stored.
    pub staged: Option<GroupId>,
    pub is_in_flight: bool,
    /// Rises whenever its history may have become another, which outdates a lookup of a key.
    pub epoch: u64,
    /// The last job that had come when its latest load began.
    pub loaded_after: Option<JobId>,
    /// Its jobs that have not ended.
    pub jobs: usize,
    /// Those that have, and that the directory still counts.
    pub unreported: usize,
}

pub(super) enum Presence {
    /// Its own actor may still have it.
    Awaited,
    Loading,
    Here(Box<LiveEntity>, Reservation),
}

impl Member {
    pub fn new(directory: Arc<Directory>, key: EntityKey) -> Self {
        Self {
            key,
            directory,
            presence: Presence::Awaited,
            waiting: VecDeque::new(),
            unsettled: Unsettled::default(),
            staged: None,
            is_in_flight: false,
            epoch: 0,
            loaded_after: None,
            jobs: 0,
            unreported: 0,
        }
    }

    /// Whether a job can be decided on it. One whose tentative state was lost to an error must
    /// wait until all its commits are durable.
    pub fn is_ready(&self) -> bool {
        let is_settled = self.staged.is_none() && !self.is_in_flight;
        matches!(&self.presence, Presence::Here(entity, _)
            if entity.is_current && (entity.tentative.is_some() || is_settled))
    }

    pub fn entity(&self) -> &LiveEntity {
        match &self.presence {
            Presence::Here(entity, _) => entity,
            _ => unreachable!("{ABSENT}"),
        }
    }

    pub fn entity_mut(&mut self) -> &mut LiveEntity {
        match &mut self.presence {
            Presence::Here(entity, _) => entity,
            _ => unreachable!("{ABSENT}"),
        }
    }

    /// Forgets every decision that is not durable.
    pub fn roll_back(&mut self) {
        self.entity_mut().tentative = None;
        self.epoch += 1;
    }

    /// Tells the directory of ended jobs, and says whether that has taken the entity back.
    pub fn report(&mut self) -> bool {
        // The directory would give another copy to an actor while this one is away.
        if self.unreported == 0 || self.jobs == 0 && matches!(self.presence, Presence::Loading) {
            return false;
        }
        let mut size = 0;
        if let Presence::Here(entity, reservation) = &mut self.presence {
            self.directory.offer_snapshot(entity);
            if self.jobs == 0 {
                entity.shrink();
            }
            size = entity.size();
            reservation.set(size);
        }
        let release = || match std::mem::replace(&mut self.presence, Presence::Awaited) {
            Presence::Here(entity, _) if entity.durable.is_loaded() => Some((entity, size)),
            _ => None,
        };
        self.directory.returned(&self.key, std::mem::take(&mut self.unreported), release)
    }
}

const ABSENT: &str = "an entity leaves to be loaded only when no decision rests on it";
