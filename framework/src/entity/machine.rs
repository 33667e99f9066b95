//! An entity's logic, as a state machine without I/O.
//!
//! Jobs pass through three stages. They are *waiting* until they are decided on the tentative
//! state, *staged* while the append before theirs is in flight, and then *in flight* together. Each
//! is answered only when its append has completed, so no answer rests on what is not durable.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::error::RequestError;
use super::job::Job;
use super::keys::{CommandKey, Lookup};
use super::live::LiveEntity;
use super::request::Request;
use super::staging::{DecisionInputs, MOST_STAGED_STATES, Unsettled, UnsettledPart};
use crate::base::Obstacle;
use crate::domain::personal::scope::FetchedKeys;
use crate::domain::{CommitId, Invalid, Timestamp, limits};
use crate::journal::{AppendResult, Decoded, Entry, Write};
use crate::keyring::Keyring;
use crate::store::{Append, Commit, Head};

/// What the machine is told about the world.
pub(super) trait Environment {
    fn now(&self) -> Timestamp;
    fn next_commit_id(&self) -> CommitId;
    /// Whether no other writer can have moved the entity's head.
    fn is_alone(&self) -> bool;
    fn keyring(&self) -> Option<&Arc<Keyring>>;
}

/// What the machine wants done next.
pub(super) enum EntityAction {
    /// Load the entity, or catch it up, and call [`EntityMachine::loaded`].
    Load,
    /// Look for the first waiting job's key, and call [`EntityMachine::looked_up`].
    Lookup(Lookup),
    /// Fetch these subjects' keys, and call [`EntityMachine::fetched_keys`].
    FetchKeys(Vec<SmolStr>),
    /// Store this, and call [`EntityMachine::completed`].
    Append(Write),
    /// Make sure that the entity is still at this head, and call [`EntityMachine::completed`].
    Check(Head),
}

struct DecidedJob {
    job: Job,
    disposition: Disposition,
}

enum Disposition {
    Stores(UnsettledPart),
    StoresNothing,
    /// It may have failed only because the state was stale, so it too waits for its append.
    Fails(Box<RequestError>),
}

pub(super) struct EntityMachine {
    pub entity: Box<LiveEntity>,
    pub jobs: Jobs,
    /// Whether it was loaded after its last job came. Then its head needs no check, which on an
    /// entity that another node keeps writing would never pass.
    is_fresh: bool,
    /// Whether the first waiting job's key has been looked for in vain.
    is_first_new: bool,
    /// The staged jobs' commits, their events, and their size.
    commits: Vec<Commit>,
    decoded: SmallVec<[Decoded; 1]>,
    staged_size: usize,
    /// The bytes of the states that those commits carry.
    staged_states: usize,
}

#[derive(Default)]
pub(super) struct Jobs {
    waiting: VecDeque<Job>,
    staged: Vec<DecidedJob>,
    in_flight: Vec<DecidedJob>,
    /// Those that are durable, and are answered as soon as the next append is on its way.
    stored: Vec<(Job, Head)>,
    /// What those that are staged or in flight will store.
    unsettled: Unsettled,
}

impl Jobs {
    pub fn len(&self) -> usize {
        self.waiting.len() + self.staged.len() + self.in_flight.len()
    }
}

impl EntityMachine {
    /// `jobs` must be empty.
    pub fn new(entity: Box<LiveEntity>, jobs: Jobs) -> Self {
        Self {
            entity,
            jobs,
            is_fresh: false,
            is_first_new: false,
            commits: Vec::new(),
            decoded: SmallVec::new(),
            staged_size: 0,
            staged_states: 0,
        }
    }

    pub fn enqueue(&mut self, job: Job) {
        self.is_fresh = false;
        self.jobs.waiting.push_back(job);
    }

    /// Does all that can be done without I/O. Call it until nothing is needed.
    pub fn advance(&mut self, environment: &impl Environment) -> Option<EntityAction> {
        let action = self.next_action(environment);
        if !matches!(action, Some(EntityAction::Append(_))) {
            self.answer_stored();
        }
        action
    }

    fn answer_stored(&mut self) {
        for (job, head) in self.jobs.stored.drain(..) {
            job.answer(self.entity.durable.state(), head);
        }
    }

    fn next_action(&mut self, environment: &impl Environment) -> Option<EntityAction> {
        if !self.entity.is_current {
            return (!self.jobs.waiting.is_empty()).then_some(EntityAction::Load);
        }
        loop {
            let needed = self.decide_waiting(environment);
            if !self.jobs.in_flight.is_empty() || self.jobs.staged.is_empty() {
                return needed;
            }
            let expected = self.entity.durable.head();
            let write = self.submit(expected);
            if !write.append.commits.is_empty() {
                return Some(EntityAction::Append(write));
            } else if !self.is_fresh && !environment.is_alone() {
                return Some(EntityAction::Check(expected));
            }
            self.answer_in_flight(&[]);
        }
    }

    pub fn loaded(&mut self, loaded: Result<(), RequestError>) {
        match loaded {
            Ok(()) => (self.entity.is_current, self.is_fresh) = (true, true),
            Err(error) => {
                self.entity.durable.unload();
                self.jobs.waiting.drain(..).for_each(|job| job.fail(error.clone()));
            }
        }
    }

    /// The key of the first waiting job.
    pub fn first_key(&self) -> Option<&CommandKey> {
        self.jobs.waiting.front()?.request.options.key.as_deref()
    }

    pub fn looked_up(&mut self, first_use: Result<Option<Arc<Entry>>, RequestError>) {
        match first_use {
            Ok(None) => self.is_first_new = true,
            Ok(Some(entry)) => {
                if let Some(job) = self.take_first() {
                    job.repeat(entry.clone(), entry.position());
                }
            }
            Err(error) => self.fail_first(error),
        }
    }

    pub fn fetched_keys(&mut self, fetched: Result<FetchedKeys, RequestError>) {
        match (fetched, self.jobs.waiting.front_mut()) {
            (Ok(keys), Some(job)) => job.request.add_keys(keys),
            (Ok(_), None) => {}
            (Err(error), _) => self.fail_first(error),
        }
    }

    fn take_first(&mut self) -> Option<Job> {
        self.is_first_new = false;
        self.jobs.waiting.pop_front()
    }

    fn fail_first(&mut self, error: RequestError) {
        if let Some(job) = self.take_first() {
            job.fail(error);
        }
    }

    pub fn completed(&mut self, result: AppendResult) {
        match result {
            AppendResult::Committed(entries) => return self.answer_in_flight(&entries),
            AppendResult::Conflict => self.entity.is_current = false,
            AppendResult::Refused(error) => self.fail_in_flight(&error.into()),
            AppendResult::InDoubt(error) => {
                self.entity.is_current = false;
                self.fail_in_flight(&RequestError::InDoubt(error.into()));
            }
        }
        self.start_over();
    }

    /// Decides waiting jobs until one has to wait for an append, a lookup or subjects' keys.
    fn decide_waiting(&mut self, environment: &impl Environment) -> Option<EntityAction> {
        while let Some(job) = self.jobs.waiting.front() {
            // Looking up keys for callers who have left would keep their retries from ever running.
            if job.ticket.is_abandoned() {
                self.take_first();
                continue;
            }
            let is_full = self.jobs.staged.len() >= Append::MOST_COMMITS
                || self.staged_size >= limits::COMMIT
                || self.staged_states >= MOST_STAGED_STATES;
            let is_poisoned = self.entity.tentative.is_none()
                && !(self.jobs.staged.is_empty() && self.jobs.in_flight.is_empty());
            if is_full
                || is_poisoned
                || (job.request.body.reads_timers() && self.jobs.unsettled.timers > 0)
            {
                break;
            }
            if let Some(key) = &job.request.options.key {
                if self.jobs.unsettled.has_key(key.hash()) {
                    break;
                }
                let lookup = self.entity.durable.system.keys.lookup(key);
                if lookup.is_some() && !self.is_first_new {
                    return lookup.map(EntityAction::Lookup);
                }
            }
            if let subjects @ [_, ..] = job.request.missing_keys() {
                return Some(EntityAction::FetchKeys(subjects.to_vec()));
            }
            let was_new = take(&mut self.is_first_new);
            let mut job = self.jobs.waiting.pop_front()?;
            if job.ticket.take() {
                let disposition = match job.request.options.follows {
                    Some(key) if !self.entity.has_had(key, &self.jobs.unsettled) => {
                        Err(RequestError::NotApplied(Obstacle::OutOfTurn))
                    }
                    _ => {
                        let decide = |request: &mut _| self.decide(request, environment);
                        let Some(decided) = job.request.with_sealing(environment.keyring(), decide)
                        else {
                            job.ticket.put_back();
                            self.jobs.waiting.push_front(job);
                            self.is_first_new = was_new;
                            continue;
                        };
                        decided.map_err(RequestError::from)
                    }
                };
                let disposition =
                    disposition.unwrap_or_else(|error| Disposition::Fails(Box::new(error)));
                self.jobs.staged.push(DecidedJob { job, disposition });
            }
        }
        None
    }

    fn decide(
        &mut self,
        Request { options, span, body, .. }: &mut Request,
        environment: &impl Environment,
    ) -> Result<Disposition, Invalid> {
        self.entity.prepare(options.expected_version)?;
        let (key, unsettled_timers) = (options.key.as_deref(), self.jobs.unsettled.timers);
        let inputs = DecisionInputs { options, key, now: environment.now(), unsettled_timers };
        let (id, _inside) = (|| environment.next_commit_id(), span.enter());
        let Some(staged) = self.entity.stage(inputs, id, |on| body.decide(on))? else {
            return Ok(Disposition::StoresNothing);
        };
        self.staged_size += staged.commit.size();
        self.staged_states += staged.states_size();
        if self.commits.is_empty() {
            self.commits.reserve_exact(self.jobs.in_flight.len().max(1));
        }
        let part = self.jobs.unsettled.add(&staged.commit, key);
        self.commits.push(staged.commit);
        self.decoded.push(staged.decoded);
        Ok(Disposition::Stores(part))
    }

    /// Puts the staged jobs that fit one append in flight, and gives that append.
    fn submit(&mut self, expected: Head) -> Write {
        let (mut commits, mut decoded) = (take(&mut self.commits), take(&mut self.decoded));
        let mut size = take(&mut self.staged_size);
        self.staged_states = 0;
        std::mem::swap(&mut self.jobs.in_flight, &mut self.jobs.staged);
        // Staging stops at the first commit over the limit, so only the last can be too much.
        if size > limits::COMMIT
            && let (Some(job), Some(commit)) = (self.jobs.in_flight.pop(), commits.pop())
        {
            self.staged_size = commit.size();
            self.jobs.staged.push(job);
            self.commits.push(commit);
            self.decoded.extend(decoded.pop());
            size -= self.staged_size;
        }
        Write {
            append: Append { entity: self.entity.key.clone(), expected, commits },
            decoded,
            size,
        }
    }

    fn answer_in_flight(&mut self, entries: &[Arc<Entry>]) {
        let durable = &mut self.entity.durable;
        let (mut entries, mut broken) = (entries.iter(), None::<Invalid>);
        for DecidedJob { job, disposition } in self.jobs.in_flight.drain(..) {
            match (disposition, &broken) {
                (Disposition::Fails(error), _) => job.fail(*error),
                (Disposition::StoresNothing, Some(invalid)) => job.fail(invalid.clone().into()),
                (Disposition::StoresNothing, None) => job.answer(durable.state(), durable.head()),
                (Disposition::Stores(part), _) => {
                    self.jobs.unsettled.remove(part);
                    let Some(entry) = entries.next() else { continue };
                    broken = broken.or_else(|| durable.apply(entry).err());
                    job.stored(entry);
                    self.jobs.stored.push((job, Head::new(entry.stored.version, entry.position())));
                }
            }
        }
        // Only an `evolve` that is not deterministic can fail the second time that it runs.
        if broken.is_some() {
            self.answer_stored();
            self.entity.durable.unload();
            self.entity.is_current = false;
            self.start_over();
        }
    }

    fn fail_in_flight(&mut self, error: &RequestError) {
        self.jobs.in_flight.drain(..).for_each(|decided| decided.job.fail(error.clone()));
    }

    /// Forgets every decision that is not durable, and queues its job again, in order.
    fn start_over(&mut self) {
        for DecidedJob { job, .. } in
            self.jobs.in_flight.drain(..).chain(self.jobs.staged.drain(..)).rev()
        {
            job.ticket.put_back();
            self.jobs.waiting.push_front(job);
        }
        self.commits.clear();
        self.decoded.clear();
        self.jobs.unsettled.clear();
        (self.entity.tentative, self.is_first_new) = (None, false);
        (self.staged_size, self.staged_states) = (0, 0);
    }
}
