//! The actor around an entity's state machine. It does the I/O that the machine asks for, and
//! serves one entity after another.

use std::mem::take;
use std::sync::Arc;

use ractor::{ActorId, ActorProcessingErr, ActorRef};
use tokio::time::{Instant, sleep_until};

use super::budget::Reservation;
use super::directory::{Directory, DirectoryShared};
use super::job::Job;
use super::keys::Lookup;
use super::live::LiveEntity;
use super::machine::{EntityAction, EntityMachine, Environment, Jobs};
use super::recovery::{catch_up, first_use};
use super::sealing::fetch_keys;
use crate::base::local_message;
use crate::domain::{CommitId, Timestamp};
use crate::journal::{AppendListener, AppendResult, Node, Write};
use crate::keyring::Keyring;
use crate::store::Head;

pub(super) enum EntityMessage {
    /// Gives an actor that has no entity one, with its first job.
    Start(Box<LiveEntity>, Job),
    Run(Job),
    Completed(AppendResult),
}
local_message!(EntityMessage);

pub(super) struct EntityActor(pub Arc<Directory>);

pub(super) struct ActorState {
    /// `None` between two entities.
    machine: Option<EntityMachine>,
    /// The last machine's empty queues, whose memory the next one uses.
    spare_jobs: Jobs,
    /// The jobs that have come, and that the directory does not know to be finished.
    unreported: usize,
    reservation: Reservation,
    listener: Arc<dyn AppendListener>,
    directory: Arc<Directory>,
    id: ActorId,
}

impl Drop for ActorState {
    fn drop(&mut self) {
        if let Some(machine) = &self.machine {
            self.directory.lost(&machine.entity.key, self.id);
        }
    }
}

impl AppendListener for ActorRef<EntityMessage> {
    fn completed(&self, result: AppendResult) {
        let _ = self.send_message(EntityMessage::Completed(result));
    }
}

impl Environment for DirectoryShared {
    fn now(&self) -> Timestamp {
        self.node.settings.clock.now()
    }

    fn next_commit_id(&self) -> CommitId {
        self.node.next_commit_id()
    }

    fn is_alone(&self) -> bool {
        self.node.is_alone()
    }

    fn keyring(&self) -> Option<&Arc<Keyring>> {
        self.keyring.as_ref()
    }
}

#[ractor::actor(message = EntityMessage, state = Box<ActorState>)]
impl EntityActor {
    async fn pre_start(
        &self,
        myself: ActorRef<EntityMessage>,
        _none: (),
    ) -> Result<Box<ActorState>, ActorProcessingErr> {
        Ok(Box::new(ActorState {
            machine: None,
            spare_jobs: Jobs::default(),
            unreported: 0,
            reservation: Reservation::new(self.0.budget.clone()),
            directory: self.0.clone(),
            id: myself.get_id(),
            listener: Arc::new(myself),
        }))
    }

    async fn handle(
        &self,
        _myself: ActorRef<EntityMessage>,
        message: EntityMessage,
        state: &mut Box<ActorState>,
    ) -> Result<(), ActorProcessingErr> {
        state.receive(message);
        let ActorState { machine: Some(machine), reservation, listener, .. } = &mut **state else {
            return Ok(());
        };
        // Rare steps are boxed, because every actor pays for this future's size.
        while let Some(action) = machine.advance(&*self.0.shared) {
            match action {
                EntityAction::Append(write) => {
                    self.append(&mut machine.entity, write, listener.clone())
                }
                EntityAction::Check(head) => self.check(&machine.entity, head, listener.clone()),
                EntityAction::Load => Box::pin(self.load(machine, reservation)).await,
                EntityAction::Lookup(lookup) => Box::pin(self.look_up(machine, lookup)).await,
                EntityAction::FetchKeys(subjects) => {
                    let fetch = fetch_keys(self.0.shared.keyring.as_ref(), subjects);
                    machine.fetched_keys(Box::pin(fetch).await);
                }
            }
        }
        self.0.offer_snapshot(&mut machine.entity);
        state.report();
        Ok(())
    }
}

impl ActorState {
    fn receive(&mut self, message: EntityMessage) {
        match (message, &mut self.machine) {
            (EntityMessage::Start(entity, job), none) => {
                none.insert(EntityMachine::new(entity, take(&mut self.spare_jobs))).enqueue(job);
                self.unreported += 1;
            }
            (EntityMessage::Run(job), Some(machine)) => {
                machine.enqueue(job);
                self.unreported += 1;
            }
            (EntityMessage::Completed(result), Some(machine)) => {
                if let Some(fairness) = &mut machine.entity.fairness {
                    fairness.completed(&result);
                }
                machine.completed(result);
            }
            // An entity is given up only when no job or append of it is on its way.
            (EntityMessage::Run(_) | EntityMessage::Completed(_), None) => {}
        }
    }

    /// Tells the directory of finished jobs, and gives the entity back if it has no others.
    fn report(&mut self) {
        let Some(machine) = &mut self.machine else { return };
        let held = machine.jobs.len();
        let finished = std::mem::replace(&mut self.unreported, held) - held;
        if held == 0 {
            machine.entity.shrink();
        }
        let size = machine.entity.size();
        if finished > 0 {
            let key = machine.entity.key.clone();
            self.directory.finished(&key, finished, || {
                let EntityMachine { entity, jobs, .. } = self.machine.take()?;
                self.spare_jobs = jobs;
                entity.durable.is_loaded().then_some((entity, size))
            });
        }
        self.reservation.set(if self.machine.is_some() { size } else { 0 });
    }
}

impl EntityActor {
    fn node(&self) -> &Arc<Node> {
        &self.0.shared.node
    }

    async fn load(&self, machine: &mut EntityMachine, reservation: &mut Reservation) {
        let (began, entity) = (Instant::now(), &mut machine.entity);
        let loaded =
            catch_up(&self.0.shared.loader, &entity.key, &mut entity.durable, reservation).await;
        self.0.metrics.loads.record(began.elapsed());
        machine.loaded(loaded);
    }

    async fn look_up(&self, machine: &mut EntityMachine, lookup: Lookup) {
        let Some(key) = machine.first_key() else { return };
        let found = first_use(self.node(), &machine.entity.key, key, lookup).await;
        machine.looked_up(found.map_err(Into::into));
    }

    fn append(&self, entity: &mut LiveEntity, write: Write, listener: Arc<dyn AppendListener>) {
        match entity.fairness.as_mut().and_then(|fairness| fairness.next_append()) {
            None => self.node().submit(write, listener),
            Some(later) => {
                let node = self.node().clone();
                self.node().tasks.spawn(async move {
                    sleep_until(later).await;
                    node.submit(write, listener);
                });
            }
        }
    }

    /// Runs beside the actor like an append, so that the jobs that come meanwhile share the next.
    fn check(&self, entity: &LiveEntity, expected: Head, listener: Arc<dyn AppendListener>) {
        let (journal, entity) = (self.node().store.journal.clone(), entity.key.clone());
        self.node().tasks.spawn(async move {
            listener.completed(match journal.head(&entity).await {
                Ok(head) if head == expected => AppendResult::Committed(Default::default()),
                Ok(_) => AppendResult::Conflict,
                Err(error) => AppendResult::Refused(error),
            });
        });
    }
}
