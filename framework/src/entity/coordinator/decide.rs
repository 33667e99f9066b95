//! Deciding a job on all its members at once, and staging it.

use smallvec::SmallVec;

use super::group::{GroupedJob, JobGroup, Weight};
use super::ids::{GroupId, MemberId};
use super::machine::CoordinatorMachine;
use super::queued::Queued;
use crate::base::Obstacle;
use crate::domain::personal::scope;
use crate::domain::{Invalid, Metadata, limits};
use crate::entity::error::RequestError;
use crate::entity::life::Life;
use crate::entity::live::Tentative;
use crate::entity::request::Request;
use crate::entity::staging::{DecisionInputs, Staged};
use crate::entity::transaction::{UntypedParticipant, UntypedParticipants};

type StagedCommits = SmallVec<[(MemberId, Staged); 2]>;

impl CoordinatorMachine {
    pub fn decide(&mut self, mut queued: Queued) {
        let (request, members) = (&mut *queued.job.request, &queued.members);
        let first = &self.members[members[0]];
        let commits = match request.options.follows {
            Some(key) if !first.entity().has_had(key, &first.unsettled) => {
                Err(RequestError::NotApplied(Obstacle::OutOfTurn))
            }
            _ => {
                let _inside = request.span.clone().entered();
                let keyring = self.keyring.clone();
                let decide = |request: &mut Request| match request.participants.is_some() {
                    true => self.decide_transaction(request, members),
                    false => self.decide_single(request, members[0]),
                };
                let Some(commits) = request.with_sealing(keyring.as_ref(), decide) else {
                    return self.wait_for_keys(queued);
                };
                commits.map_err(RequestError::from)
            }
        };

        let id = self.join_groups(members);
        let group = &mut self.groups[id];
        group.weight.parts += members.len();
        let mut key = request.options.key.as_deref();
        let add = |(member, staged): (MemberId, Staged)| {
            let part = self.members[member].unsettled.add(&staged.commit, key.take());
            let (bytes, states) = (staged.commit.size(), staged.states_size());
            group.weight = group.weight.and(Weight { parts: 0, bytes, states });
            group.commits.push((member, staged));
            (member, part)
        };
        let commits = commits.map(|all| all.into_iter().map(add).collect()).map_err(Box::new);
        self.unblocked.push(members[0]);
        group.jobs.push(GroupedJob { queued, commits });
    }

    fn decide_single(
        &mut self,
        request: &mut Request,
        id: MemberId,
    ) -> Result<StagedCommits, Invalid> {
        let (Request { options, body, .. }, member) = (request, &mut self.members[id]);
        let (now, unsettled_timers) = (self.node.settings.clock.now(), member.unsettled.timers);
        let inputs = DecisionInputs { options, key: options.key.as_deref(), now, unsettled_timers };
        let entity = member.entity_mut();
        entity.prepare(options.expected_version)?;
        let staged = entity.stage(inputs, || self.node.next_commit_id(), |on| body.decide(on))?;
        Ok(staged.map(|staged| (id, staged)).into_iter().collect())
    }

    /// The closure only collects effects, so a rejection leaves every tentative state as it was.
    fn decide_transaction(
        &mut self,
        Request { options, participants, body, .. }: &mut Request,
        members: &[MemberId],
    ) -> Result<StagedCommits, Invalid> {
        let named = participants.as_deref().expect("it is a transaction");
        for &member in members {
            let entity = self.members[member].entity_mut();
            entity.prepare(None)?;
            entity.tentative.iter().try_for_each(|it| it.life.check_readable(&entity.key))?;
        }
        for &(index, version) in &named.expected {
            self.members[members[index]].entity_mut().prepare(Some(version))?;
        }

        let now = self.node.settings.clock.now();
        let metadata = options.metadata.as_deref().unwrap_or(Metadata::NONE);
        let mut effects: SmallVec<[_; 2]> = members.iter().map(|_| None).collect();
        let mut parts = members.iter().zip(&mut effects).map(|(&member, effects)| {
            let entity = self.members[member].entity();
            let &Tentative { ref state, version, life, .. } =
                entity.tentative.as_ref().expect("it has been prepared");
            let (id, is_closed) = (entity.durable.id(), life != Life::Open);
            UntypedParticipant { id, state: &**state, version, is_closed, effects }
        });
        let keeps_key = options.key.is_some();
        let happened_at = options.happened_at().unwrap_or(now);
        if !body.transact(UntypedParticipants::new(
            &mut parts,
            &named.lengths,
            happened_at,
            metadata,
        ))? {
            effects.fill_with(|| None);
        }

        let writes = |index: usize| effects[index].is_some() || index == 0 && keeps_key;
        let count = (0..members.len()).filter(|&index| writes(index)).count();
        let (id, mut commits, mut size) = (self.node.next_commit_id(), StagedCommits::new(), 0);
        let staged = (0..members.len()).filter(|&index| writes(index)).try_for_each(|index| {
            let member = &mut self.members[members[index]];
            let key = options.key.as_deref().filter(|_| index == 0);
            let inputs =
                DecisionInputs { options, key, now, unsettled_timers: member.unsettled.timers };
            let id = || id.part(commits.len(), count);
            let staged = member.entity_mut().stage(inputs, id, |on| {
                on.life.check_open(on.entity)?;
                if key.is_some() {
                    body.decide(on)?;
                }
                match &effects[index] {
                    Some(effects) => effects.stage(on),
                    None => (on.durable.aggregate.stage_nothing)(on),
                }
            });
            // The others are encoded all the same, so that one fetch gets every missing key.
            let staged = if scope::lacks_keys() { staged.unwrap_or(None) } else { staged? };
            size += staged.as_ref().map_or(0, |staged| staged.commit.size());
            commits.extend(staged.map(|staged| (members[index], staged)));
            limits::check("a transaction", size, limits::COMMIT)
        });
        let staged = staged.and_then(|()| if count > 0 { scope::check_sealed() } else { Ok(()) });
        if staged.is_err() {
            commits.iter().for_each(|(member, _)| self.members[*member].roll_back());
        }
        staged.map(|()| commits)
    }

    /// The groups in which these members are staged, each once.
    pub fn staged_groups(&self, members: &[MemberId]) -> SmallVec<[GroupId; 2]> {
        let mut groups: SmallVec<_> =
            members.iter().filter_map(|&member| self.members[member].staged).collect();
        groups.sort_unstable();
        groups.dedup();
        groups
    }

    /// Makes one staged group of these members and all that is staged with them.
    fn join_groups(&mut self, members: &[MemberId]) -> GroupId {
        let groups = self.staged_groups(members);
        let largest = groups.iter().copied().max_by_key(|&group| self.groups[group].weight.parts);
        let id = largest.unwrap_or_else(|| self.groups.insert(JobGroup::default()));
        for other in groups.into_iter().filter(|&other| other != id) {
            let other = self.groups.remove(other);
            other.members.iter().for_each(|&member| self.members[member].staged = Some(id));
            self.groups[id].absorb(other);
        }
        for &new in members {
            let (member, group) = (&mut self.members[new], &mut self.groups[id]);
            if member.staged.replace(id).is_none() {
                group.members.push(new);
                group.blockers += usize::from(member.is_in_flight);
            }
        }
        id
    }
}
