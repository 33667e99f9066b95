//! Submitting a group, and acting on what became of it.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::group::{GroupedJob, JobGroup};
use super::ids::{GroupId, MemberId};
use super::machine::{CoordinatorAction, CoordinatorMachine};
use super::queued::Queued;
use crate::domain::{EntityKey, Invalid};
use crate::entity::error::RequestError;
use crate::journal::{AppendResult, Entry, Write};
use crate::store::{AtomicAppend, Head};

impl CoordinatorMachine {
    /// Puts the member's staged group in flight, unless one of its members is in flight already.
    pub fn submit_group_of(&mut self, member: MemberId) {
        let staged = self.members.get(member).and_then(|member| member.staged);
        let Some(id) = staged.filter(|&group| self.groups[group].blockers == 0) else { return };
        let group = &mut self.groups[id];
        let mut expected = Vec::with_capacity(group.members.len());
        for &member in &group.members {
            // Jobs may have waited for room in the group.
            self.woken.push_back(member);
            let member = &mut self.members[member];
            (member.staged, member.is_in_flight) = (None, true);
            expected.push((member.key.clone(), member.entity().durable.head()));
        }
        if group.commits.is_empty() {
            return self.check(id, expected);
        }

        let indexes: HashMap<_, _> = group.members.iter().copied().zip(0..).collect();
        let mut write = Write {
            append: AtomicAppend { expected, commits: Vec::with_capacity(group.commits.len()) },
            decoded: SmallVec::with_capacity(group.commits.len()),
            size: group.weight.bytes,
        };
        let mut later = None;
        for (member, staged) in std::mem::take(&mut group.commits) {
            let fairness = &mut self.members[member].entity_mut().fairness;
            later = later.max(fairness.as_mut().and_then(|fairness| fairness.next_append()));
            write.append.commits.push((indexes[&member], staged.commit));
            write.decoded.push(staged.decoded);
        }
        if let Some(later) = later {
            for &member in &group.members {
                let fairness = &mut self.members[member].entity_mut().fairness;
                fairness.iter_mut().for_each(|fairness| fairness.share_pause(later));
            }
        }
        self.actions.push(CoordinatorAction::Append(id, write, later));
    }

    /// A group that stores nothing is answered once its members are known to have been at their
    /// heads all at one moment, after its jobs came.
    ///
    /// The member that was written last needs no check if it was loaded since, and on an entity
    /// that another node keeps writing a check would never pass. The others need one even then:
    /// a transaction may have been stored between two loads.
    fn check(&mut self, id: GroupId, mut expected: Vec<(EntityKey, Head)>) {
        let JobGroup { members, jobs, .. } = &self.groups[id];
        let last_job = jobs.iter().map(|decided| decided.queued.id).max();
        if let Some(latest) = (0..members.len()).max_by_key(|&index| expected[index].1.position)
            && self.members[members[latest]].loaded_after >= last_job
        {
            expected.swap_remove(latest);
        }
        match expected.is_empty() || self.node.is_alone() {
            true => self.completed(id, AppendResult::Committed(Default::default())),
            false => self.actions.push(CoordinatorAction::Check(id, expected)),
        }
    }

    pub fn completed(&mut self, id: GroupId, result: AppendResult) {
        let JobGroup { members, jobs, .. } = self.groups.remove(id);
        for &id in &members {
            let member = &mut self.members[id];
            member.is_in_flight = false;
            if let Some(next) = member.staged {
                self.groups[next].blockers -= 1;
                self.unblocked.push(id);
            }
            if let Some(fairness) = &mut member.entity_mut().fairness {
                fairness.completed(&result);
            }
        }
        self.woken.extend(&members);

        let (error, is_stale) = match result {
            AppendResult::Committed(entries) => return self.answer(jobs, &entries),
            AppendResult::Conflict => (None, true),
            AppendResult::Refused(error) => (Some(error.into()), false),
            AppendResult::InDoubt(error) => (Some(RequestError::InDoubt(error.into())), true),
        };
        for &member in &members {
            self.start_over(member);
            self.members[member].entity_mut().is_current &= !is_stale;
        }
        for GroupedJob { queued, .. } in jobs.into_iter().rev() {
            match &error {
                None => self.put_back(queued),
                Some(error) => {
                    self.end(&queued.members);
                    queued.job.fail(error.clone());
                }
            }
        }
    }

    fn answer(&mut self, jobs: impl IntoIterator<Item = GroupedJob>, entries: &[Arc<Entry>]) {
        // Only an `evolve` that is not deterministic can fail the second time that it runs.
        let (mut entries, mut broken) = (entries.iter(), Vec::<(MemberId, Invalid)>::new());
        for GroupedJob { queued: Queued { mut job, members, .. }, commits } in jobs {
            self.end(&members);
            let damage = broken.iter().find(|(member, _)| members.contains(member));
            let commits = match (commits, damage) {
                (Ok(commits), Some((_, invalid))) if commits.is_empty() => {
                    Err(invalid.clone().into())
                }
                (commits, _) => commits.map_err(|error| *error),
            };
            let commits = match commits {
                Ok(commits) => commits,
                Err(error) => {
                    job.fail(error);
                    continue;
                }
            };
            let mut last = None;
            for (index, ((id, part), entry)) in commits.into_iter().zip(&mut entries).enumerate() {
                let member = &mut self.members[id];
                member.unsettled.remove(part);
                if broken.iter().all(|(member, _)| *member != id) {
                    broken
                        .extend(member.entity_mut().durable.apply(entry).err().map(|it| (id, it)));
                }
                if index == 0 {
                    job.stored(entry);
                }
                last = Some(Head::new(entry.stored.version, entry.position()));
            }
            let durables = members.iter().map(|&member| &self.members[member].entity().durable);
            let latest = durables.map(|durable| durable.head()).max_by_key(|head| head.position);
            job.request.body.finish(self.members[members[0]].entity().durable.state());
            self.stored.push((job, last.or(latest).unwrap_or_default()));
        }
        for (member, _) in broken {
            self.start_over(member);
            let entity = self.members[member].entity_mut();
            entity.durable.unload();
            entity.is_current = false;
        }
    }

    /// Forgets all that was decided on a member which has nothing in flight, and queues the staged
    /// jobs again. Their other members may have commits in flight, which stay as they are.
    fn start_over(&mut self, id: MemberId) {
        if let Some(group) = self.members[id].staged {
            let JobGroup { members, jobs, .. } = self.groups.remove(group);
            for GroupedJob { queued, commits } in jobs.into_iter().rev() {
                for (member, part) in commits.into_iter().flatten() {
                    self.members[member].unsettled.remove(part);
                }
                self.put_back(queued);
            }
            for &member in &members {
                self.members[member].staged = None;
                self.members[member].roll_back();
            }
            self.woken.extend(&members);
        }
        self.members[id].unsettled.clear();
        self.members[id].roll_back();
    }

    pub fn put_back(&mut self, queued: Queued) {
        queued.job.ticket.put_back();
        queued.members.iter().for_each(|&it| self.members[it].waiting.push_front(queued.id));
        self.waiting.insert(queued.id, queued);
    }
}
