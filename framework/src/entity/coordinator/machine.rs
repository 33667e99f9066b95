//! The coordinator's logic, as a state machine without I/O.
//!
//! Jobs pass through the same three stages as those of a single entity. A job is *waiting* until it
//! is first in the queue of each of its entities. It is then decided on their tentative states, and
//! *staged* in a group with the other staged jobs of those entities. The group is *in flight* once
//! none of its entities has another append in flight. So a hot entity takes part in hundreds of
//! transactions for each sync, and those that share nothing do not fail each other.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;
use smol_str::SmolStr;
use tokio::time::Instant;

use super::group::JobGroup;
use super::ids::{GroupId, JobId, MemberId, MemberIds};
use super::member::{Member, Presence};
use super::message::{FirstUse, Loading};
use super::queued::{KeySearch, Queued};
use crate::base::Obstacle;
use crate::domain::EntityKey;
use crate::domain::personal::scope::FetchedKeys;
use crate::entity::budget::Reservation;
use crate::entity::directory::Directory;
use crate::entity::error::RequestError;
use crate::entity::job::Job;
use crate::entity::keys::{CommandKey, Lookup};
use crate::journal::{Node, Write};
use crate::keyring::Keyring;
use crate::store::{AtomicAppend, Head};

/// What the machine wants done next.
pub(super) enum CoordinatorAction {
    /// Load the entity, or catch it up, and call [`CoordinatorMachine::loaded`].
    Load(MemberId, Arc<Directory>, Loading),
    /// Look for the job's key, and call [`CoordinatorMachine::looked_up`].
    Lookup(JobId, EntityKey, Box<CommandKey>, Lookup),
    /// Fetch these subjects' keys for the job, and call [`CoordinatorMachine::fetched_keys`].
    FetchKeys(JobId, Vec<SmolStr>),
    /// Store this, no sooner than the instant, and call [`CoordinatorMachine::completed`].
    Append(GroupId, Write<AtomicAppend>, Option<Instant>),
    /// Make sure that these are still the entities' heads, and call
    /// [`CoordinatorMachine::completed`].
    Check(GroupId, Vec<(EntityKey, Head)>),
}

pub(super) struct CoordinatorMachine {
    pub node: Arc<Node>,
    pub keyring: Option<Arc<Keyring>>,
    pub members: Slab<Member>,
    by_key: HashMap<EntityKey, MemberId>,
    pub waiting: HashMap<JobId, Queued>,
    last_job: JobId,
    pub groups: Slab<JobGroup>,
    /// Members whose first waiting job may be able to go on.
    pub woken: VecDeque<MemberId>,
    /// Members whose staged group may be able to leave.
    pub unblocked: Vec<MemberId>,
    /// Members with jobs that have ended.
    ended: Vec<MemberId>,
    /// Jobs that are durable, and are answered as soon as the next appends are on their way.
    pub stored: Vec<(Job, Head)>,
    pub actions: Vec<CoordinatorAction>,
}

impl CoordinatorMachine {
    pub fn new(node: Arc<Node>, keyring: Option<Arc<Keyring>>) -> Self {
        let (members, by_key, waiting, last_job, groups) = Default::default();
        let (woken, unblocked, ended, stored, actions) = Default::default();
        Self {
            node,
            keyring,
            members,
            by_key,
            waiting,
            last_job,
            groups,
            woken,
            unblocked,
            ended,
            stored,
            actions,
        }
    }

    pub fn has_waiting_jobs(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn member(&mut self, directory: &Arc<Directory>, key: &EntityKey) -> MemberId {
        let add = || self.members.insert(Member::new(directory.clone(), key.clone()));
        *self.by_key.entry(key.clone()).or_insert_with(add)
    }

    pub fn enqueue(&mut self, job: Job, members: MemberIds) {
        self.last_job += 1;
        let id = self.last_job;
        for &member in &members {
            self.members[member].waiting.push_back(id);
            self.members[member].jobs += 1;
        }
        self.woken.extend(&members);
        self.waiting.insert(id, Queued { id, job, members, key: KeySearch::NotBegun });
    }

    pub fn released(&mut self, key: &EntityKey) {
        self.woken.extend(self.by_key.get(key));
    }

    /// Does all that can be done without I/O, and gives what needs it.
    pub fn advance(&mut self) -> impl Iterator<Item = CoordinatorAction> {
        while !(self.woken.is_empty() && self.unblocked.is_empty()) {
            while let Some(member) = self.woken.pop_front() {
                self.look_at(member);
            }
            while let Some(member) = self.unblocked.pop() {
                self.submit_group_of(member);
            }
        }
        self.actions.drain(..)
    }

    pub fn answer_and_report(&mut self) {
        self.stored.drain(..).for_each(|(job, head)| job.send_answer(head));
        for id in self.ended.drain(..) {
            if self.members.get_mut(id).is_some_and(Member::report) {
                self.by_key.remove(&self.members.remove(id).key);
            }
        }
    }

    /// Ends the transactions whose time is up, because other jobs wait behind them.
    pub fn sweep(&mut self, now: Instant) {
        let is_late = |Queued { job, .. }: &&Queued| {
            let participants = job.request.participants.as_ref();
            job.ticket.is_abandoned() || participants.is_some_and(|it| it.deadline <= now)
        };
        let late: Vec<_> = self.waiting.values().filter(is_late).map(|late| late.id).collect();
        late.into_iter().for_each(|job| self.fail(job, Obstacle::TimedOut.into()));
        // An actor that has failed says nothing when it gives up its entity.
        let awaited =
            self.members.iter().filter(|(_, it)| matches!(it.presence, Presence::Awaited));
        self.woken.extend(awaited.map(|(id, _)| id));
    }

    pub fn loaded(&mut self, id: MemberId, loading: Loading, loaded: Result<(), RequestError>) {
        let (Loading { mut entity, reservation, after }, member) = (loading, &mut self.members[id]);
        entity.is_current = loaded.is_ok();
        if loaded.is_err() {
            entity.durable.unload();
        }
        (member.presence, member.loaded_after) = (Presence::Here(entity, reservation), Some(after));
        member.roll_back();
        self.woken.push_back(id);
        self.ended.push(id);
        if let Err(error) = loaded {
            self.fail_jobs_of(id, &error);
        }
    }

    pub fn looked_up(&mut self, id: JobId, first_use: FirstUse) {
        let Some(queued) = self.waiting.get_mut(&id) else { return };
        match (first_use, queued.key) {
            (Ok(None), KeySearch::Running { epoch }) => {
                queued.key = KeySearch::FoundNone { epoch };
                self.woken.push_back(queued.members[0]);
            }
            (Ok(None), _) => {}
            (Ok(Some((first, end))), _) => {
                self.take_out(id).into_iter().for_each(|job| job.repeat(first.clone(), end));
            }
            (Err(error), _) => self.fail(id, error.into()),
        }
    }

    /// Gives a job that has just been taken its place again, until its subjects' keys are there.
    pub fn wait_for_keys(&mut self, queued: Queued) {
        self.actions.push(CoordinatorAction::FetchKeys(
            queued.id,
            queued.job.request.missing_keys().to_vec(),
        ));
        self.put_back(queued);
    }

    pub fn fetched_keys(&mut self, id: JobId, fetched: Result<FetchedKeys, RequestError>) {
        let Some(queued) = self.waiting.get_mut(&id) else { return };
        match fetched {
            Ok(keys) => {
                queued.job.request.add_keys(keys);
                self.woken.push_back(queued.members[0]);
            }
            Err(error) => self.fail(id, error),
        }
    }

    fn look_at(&mut self, id: MemberId) {
        let Some(member) = self.members.get_mut(id) else { return };
        while member.waiting.pop_front_if(|job| !self.waiting.contains_key(job)).is_some() {}
        let Some(&first) = member.waiting.front() else { return };
        if let Err(error) = self.fetch(id) {
            self.fail_jobs_of(id, &error);
        } else if self.waiting[&first].job.ticket.is_abandoned() {
            self.take_out(first);
        } else if self.may_decide(first)
            && let Some(queued) = self.waiting.remove(&first)
        {
            for &member in &queued.members {
                self.members[member].waiting.pop_front();
            }
            self.woken.extend(&queued.members);
            match queued.job.ticket.take() {
                true => self.decide(queued),
                false => self.end(&queued.members),
            }
        }
    }

    /// Takes the entity from its directory as soon as it can be had, and has it loaded.
    fn fetch(&mut self, id: MemberId) -> Result<(), RequestError> {
        let Member { key, directory, presence, .. } = &mut self.members[id];
        if matches!(presence, Presence::Awaited)
            && let Some(entity) = directory.take_lent(key)?
        {
            *presence = Presence::Here(entity, Reservation::new(directory.budget.clone()));
        }
        if matches!(presence, Presence::Here(entity, _) if !entity.is_current)
            && let Presence::Here(entity, reservation) =
                std::mem::replace(presence, Presence::Loading)
        {
            let loading = Loading { entity, reservation, after: self.last_job };
            self.actions.push(CoordinatorAction::Load(id, directory.clone(), loading));
        }
        Ok(())
    }

    /// Whatever makes it say no wakes one of the job's members when it passes.
    fn may_decide(&mut self, id: JobId) -> bool {
        let Queued { job, members, .. } = &self.waiting[&id];
        let is_its_turn =
            |member: &Member| member.waiting.front() == Some(&id) && member.is_ready();
        if !members.iter().all(|&member| is_its_turn(&self.members[member])) {
            return false;
        }
        let weights = self.staged_groups(members).into_iter().map(|it| self.groups[it].weight);
        let first = &self.members[members[0]];
        weights.reduce(|a, b| a.and(b)).is_none_or(|staged| staged.has_room_for(members.len()))
            && !(job.request.body.reads_timers() && first.unsettled.timers > 0)
            && job.request.missing_keys().is_empty()
            && self.is_key_new(id)
    }

    /// Starts a search if that is not known.
    fn is_key_new(&mut self, id: JobId) -> bool {
        let Some(queued) = self.waiting.get_mut(&id) else { return false };
        let Some(key) = &queued.job.request.options.key else { return true };
        let member @ &Member { epoch, .. } = &self.members[queued.members[0]];
        if member.unsettled.has_key(key.hash()) {
            return false;
        }
        match (member.entity().durable.system.keys.lookup(key), queued.key) {
            (None, _) => true,
            (_, search) if search == KeySearch::FoundNone { epoch } => true,
            (_, KeySearch::Running { .. }) => false,
            (Some(lookup), _) => {
                queued.key = KeySearch::Running { epoch };
                self.actions.push(CoordinatorAction::Lookup(
                    id,
                    member.key.clone(),
                    key.clone(),
                    lookup,
                ));
                false
            }
        }
    }

    fn fail_jobs_of(&mut self, member: MemberId, error: &RequestError) {
        let jobs = std::mem::take(&mut self.members[member].waiting);
        jobs.into_iter().for_each(|job| self.fail(job, error.clone()));
    }

    fn fail(&mut self, id: JobId, error: RequestError) {
        if let Some(job) = self.take_out(id) {
            job.fail(error);
        }
    }

    /// Ends a job that is still waiting.
    fn take_out(&mut self, id: JobId) -> Option<Job> {
        let Queued { job, members, .. } = self.waiting.remove(&id)?;
        self.woken.extend(&members);
        self.end(&members);
        Some(job)
    }

    /// Counts a job of these members as ended.
    pub fn end(&mut self, members: &[MemberId]) {
        for &id in members {
            let member = &mut self.members[id];
            (member.jobs, member.unreported) = (member.jobs - 1, member.unreported + 1);
            if member.unreported == 1 {
                self.ended.push(id);
            }
        }
    }
}
