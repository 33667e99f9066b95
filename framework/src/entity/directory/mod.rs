//! The entities of one aggregate that are in memory: queueing jobs, and lending actors.
//!
//! An entity is *busy* while it has jobs, and then has an actor of its own, or waits for one.
//! Afterwards it is *idle*: its state stays in a cache, and its actor serves the next entity. Jobs
//! are counted and sent under one lock, under which an actor is also given back, so every job
//! reaches the actor that has its entity. No step looks at more entities than it moves.

mod lending;
mod passivation;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use foldhash::HashMap;
use parking_lot::Mutex;
use ractor::{ActorCell, ActorId, ActorRef, ActorRuntime, ActorStatus};
use tokio::sync::oneshot;

use super::actor::{EntityActor, EntityMessage};
use super::admission::Waiter;
use super::aggregate_type::AggregateType;
use super::authorization::Authorizer;
use super::budget::Budget;
use super::cache::IdleCache;
use super::coordinator::{CoordinatorMessage, Inbox};
use super::error::RequestError;
use super::fairness::Fairness;
use super::job::Job;
use super::live::LiveEntity;
use super::loader::Loader;
use super::metrics::Metrics;
use super::permits::Permits;
use super::snapshots::Snapshotter;
use crate::base::Obstacle;
use crate::domain::{EntityKey, Invalid};
use crate::journal::Node;
use crate::keyring::Keyring;
use crate::store::Sharing;

pub(super) const TOO_MANY_ENTITIES: Obstacle = Obstacle::Overloaded("busy entities");
const TOO_MANY_FOR_ONE: Obstacle = Obstacle::Overloaded("pending commands for one entity");
/// How many entities of an aggregate may be busy, unless the app says.
const MOST_ACTORS: usize = 16_384;

/// What all directories of an app share.
pub(super) struct DirectoryShared {
    pub node: Arc<Node>,
    pub supervisor: ActorCell,
    pub loader: Loader,
    pub snapshotter: Snapshotter,
    /// A permit for each pending job.
    pub permits: Permits<Waiter>,
    /// It is there if the app has personal values.
    pub keyring: Option<Arc<Keyring>>,
    pub authorizer: Option<Arc<Authorizer>>,
    pub coordinator: Inbox,
    /// Whether the store can store them.
    pub has_transactions: bool,
    pub is_closed: AtomicBool,
}

pub(super) struct Directory {
    pub aggregate: &'static AggregateType,
    pub shared: Arc<DirectoryShared>,
    pub metrics: Metrics,
    /// The memory of the busy entities' states.
    pub budget: Arc<Budget>,
    entities: Mutex<DirectoryState>,
}

struct DirectoryState {
    busy: HashMap<EntityKey, Busy>,
    /// The busy entities that wait for an actor, in the order in which they came.
    queue: VecDeque<Box<LiveEntity>>,
    /// How many jobs the coordinator has for each entity that is lent to it.
    lent: HashMap<EntityKey, usize>,
    idle: IdleCache,
    /// Actors without an entity. The last was used last, so its memory is the warmest.
    spare: Vec<ActorRef<EntityMessage>>,
    /// What the gauge of live entities has been told.
    reported: usize,
}

enum Busy {
    Running {
        actor: ActorRef<EntityMessage>,
        jobs: usize,
    },
    /// Each sender is dropped when the entity gets its actor.
    Queued(Vec<(Job, oneshot::Sender<()>)>),
}

/// Whether a job for which no actor is free may wait for one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WhenBusy {
    Refuse,
    Queue,
}

pub(super) enum Admission {
    Running,
    /// The receiver ends when the job's entity has an actor.
    Queued(oneshot::Receiver<()>),
    /// The app has too many pending jobs, so here is this one back.
    NoPermit(Job),
    /// An entity has too many jobs, or too many are lent, so here is this one back.
    Full(Job, Obstacle),
}

impl Directory {
    pub fn new(aggregate: &'static AggregateType, shared: Arc<DirectoryShared>) -> Self {
        let (busy, queue, lent, idle, spare, reported) = Default::default();
        Self {
            budget: Arc::new(Budget::new(shared.node.settings.entity_memory)),
            metrics: Metrics::of(aggregate.name),
            aggregate,
            entities: Mutex::new(DirectoryState { busy, queue, lent, idle, spare, reported }),
            shared,
        }
    }

    /// Queues a job that has its permit.
    pub fn admit(
        self: &Arc<Self>,
        key: &EntityKey,
        job: Job,
        when_busy: WhenBusy,
    ) -> Result<Admission, RequestError> {
        let (most_jobs, mut new) = (self.most_jobs(), None);
        let (mut entities, entity) = loop {
            let mut entities = self.entities.lock();
            if let Some(jobs) = entities.lent.get_mut(key) {
                return self.forward(key, job, jobs);
            }
            match entities.busy.get_mut(key) {
                Some(Busy::Running { jobs, .. }) if *jobs >= most_jobs => {
                    return Ok(Admission::Full(job, TOO_MANY_FOR_ONE));
                }
                Some(Busy::Queued(jobs)) if jobs.len() >= most_jobs => {
                    return Ok(Admission::Full(job, TOO_MANY_FOR_ONE));
                }
                Some(Busy::Running { actor, jobs }) if is_alive(actor) => {
                    *jobs += 1;
                    actor.send_message(EntityMessage::Run(job)).map_err(|_| Obstacle::Stopped)?;
                    return Ok(Admission::Running);
                }
                Some(Busy::Queued(jobs)) => {
                    let (started, receiver) = oneshot::channel();
                    jobs.push((job, started));
                    return Ok(Admission::Queued(receiver));
                }
                // Its actor has failed, so it starts again from the journal.
                Some(Busy::Running { .. }) => drop(entities.busy.remove(key)),
                None => {}
            }
            if when_busy == WhenBusy::Refuse && entities.running() >= self.most_actors() {
                return Err(TOO_MANY_ENTITIES.into());
            }
            if let Some(entity) = entities.idle.take(key).or(new) {
                break (entities, entity);
            }
            // The id's own code must not run under the lock.
            drop(entities);
            new = Some(self.cold(key)?);
        };

        if entities.running() >= self.most_actors() {
            if self.shared.node.tasks.stopped.is_cancelled() {
                return Err(Obstacle::Stopped.into());
            }
            let (started, receiver) = oneshot::channel();
            entities.busy.insert(key.clone(), Busy::Queued(vec![(job, started)]));
            entities.queue.push_back(entity);
            return Ok(Admission::Queued(receiver));
        }
        let started = self.start(&mut entities, entity, [job]);
        self.trim(entities);
        started.map(|()| Admission::Running).map_err(Into::into)
    }

    fn cold(&self, key: &EntityKey) -> Result<Box<LiveEntity>, Invalid> {
        let mut entity = (self.aggregate.cold)(self.aggregate, key)?;
        let node = &self.shared.node;
        entity.shares_states = node.state_schema(self.aggregate.name).is_some();
        if node.store.sharing != Sharing::Exclusive {
            entity.fairness = Some(Box::new(Fairness::starting_now()));
        }
        Ok(entity)
    }

    /// One stuck entity must leave room for the others.
    fn most_jobs(&self) -> usize {
        self.shared.node.settings.pending_commands.div_ceil(2) as usize
    }

    fn most_actors(&self) -> usize {
        self.shared.node.settings.live_entities.unwrap_or(MOST_ACTORS)
    }

    /// Gives an entity an actor, and that actor its first jobs.
    fn start(
        self: &Arc<Self>,
        entities: &mut DirectoryState,
        entity: Box<LiveEntity>,
        jobs: impl IntoIterator<Item = Job>,
    ) -> Result<(), Obstacle> {
        let spare = std::iter::from_fn(|| entities.spare.pop()).find(is_alive);
        let actor = spare.map_or_else(|| self.spawn(), Ok)?;
        let (key, mut entity, mut count) = (entity.key.clone(), Some(entity), 0);
        for job in jobs {
            let message = match entity.take() {
                Some(entity) => EntityMessage::Start(entity, job),
                None => EntityMessage::Run(job),
            };
            actor.send_message(message).map_err(|_| Obstacle::Stopped)?;
            count += 1;
        }
        entities.busy.insert(key, Busy::Running { actor, jobs: count });
        Ok(())
    }

    fn spawn(self: &Arc<Self>) -> Result<ActorRef<EntityMessage>, Obstacle> {
        let DirectoryShared { node, supervisor, .. } = &*self.shared;
        // The caller may be on a thread of its own.
        let _inside = node.tasks.runtime.enter();
        ActorRuntime::spawn_linked_instant(None, EntityActor(self.clone()), (), supervisor.clone())
            .map(|(actor, _)| actor)
            .map_err(|_| Obstacle::Stopped)
    }

    /// Hears from an actor that it has finished some jobs. If those were the last, `release` must
    /// give up the entity, with its size if it is worth keeping.
    pub fn finished(
        self: &Arc<Self>,
        key: &EntityKey,
        count: usize,
        release: impl FnOnce() -> Option<(Box<LiveEntity>, usize)>,
    ) {
        let mut entities = self.entities.lock();
        let Some(Busy::Running { jobs, .. }) = entities.busy.get_mut(key) else { return };
        *jobs -= count;
        if *jobs > 0 {
            return;
        }
        if let Some(Busy::Running { actor, .. }) = entities.busy.remove(key) {
            entities.spare.push(actor);
        }
        if let Some((entity, size)) = release() {
            entities.idle.put(entity, size);
        }
        if entities.lent.contains_key(key) {
            let _ = self.shared.coordinator.send(CoordinatorMessage::Released(key.clone()));
        }
        self.start_queued(&mut entities);
        self.trim(entities);
    }

    /// Forgets an entity whose actor has ended with it.
    pub fn lost(self: &Arc<Self>, key: &EntityKey, by: ActorId) {
        let mut entities = self.entities.lock();
        if matches!(entities.busy.get(key), Some(Busy::Running { actor, .. }) if actor.get_id() == by)
        {
            entities.busy.remove(key);
            if !self.shared.node.tasks.stopped.is_cancelled() {
                self.start_queued(&mut entities);
            }
            self.trim(entities);
        }
    }

    fn start_queued(self: &Arc<Self>, entities: &mut DirectoryState) {
        while entities.running() < self.most_actors()
            && let Some(entity) = entities.queue.pop_front()
            && let Some(Busy::Queued(jobs)) = entities.busy.remove(&entity.key)
        {
            // It fails only if the app has ended, and then the dropped jobs say so.
            let _ = self.start(entities, entity, jobs.into_iter().map(|(job, _started)| job));
        }
    }

    fn report(&self, entities: &mut DirectoryState) {
        let live = entities.live();
        if live != entities.reported {
            self.metrics.live.increment(live as f64 - entities.reported as f64);
            entities.reported = live;
        }
    }

    /// Drops every entity and every job that has no actor, because the app has ended.
    pub fn clear(&self) {
        let mut entities = self.entities.lock();
        let DirectoryState { busy, queue, lent, idle, spare, .. } = &mut *entities;
        let _freed_last = (std::mem::take(busy), std::mem::take(queue), std::mem::take(idle));
        lent.clear();
        spare.clear();
        self.report(&mut entities);
        drop(entities);
    }

    pub fn live(&self) -> usize {
        self.entities.lock().live()
    }

    pub fn is_busy(&self) -> bool {
        let entities = self.entities.lock();
        !(entities.busy.is_empty() && entities.lent.is_empty())
    }
}

impl DirectoryState {
    fn running(&self) -> usize {
        self.busy.len() - self.queue.len()
    }

    fn in_use(&self) -> usize {
        self.running() + self.lent.len()
    }

    fn live(&self) -> usize {
        self.in_use() + self.idle.len()
    }
}

fn is_alive(actor: &ActorRef<EntityMessage>) -> bool {
    actor.get_status() < ActorStatus::Draining
}
