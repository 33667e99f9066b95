//! An entity as the journal has it.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::aggregate_type::AggregateType;
use super::keys::KeyWindow;
use super::life::Life;
use super::typed::{EntityState, Instance};
use crate::domain::{CommitId, Invalid, Position, Timestamp, guarded};
use crate::journal::Entry;
use crate::store::{Head, Stored, TimerRecord};

/// Until it is loaded it has no state, and its head is that of an entity without commits.
pub(super) struct Durable<I: ?Sized = dyn Instance> {
    pub aggregate: &'static AggregateType,
    pub system: SystemState,
    unsnapshotted: Unsnapshotted,
    measured: Measured,
    instance: I,
}

/// What Evenfold itself keeps about an entity.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct SystemState {
    version: u64,
    position: Position,
    /// The id of the commit at `position`, which a snapshot of format 1 does not know.
    #[serde(skip)]
    pub commit: Option<CommitId>,
    /// Only open entities are snapshotted, so a load always meets the commit that closed one.
    #[serde(skip)]
    pub life: Life,
    pub keys: KeyWindow,
    pub timers: BTreeMap<String, EntityTimer>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct EntityTimer {
    pub record: TimerRecord,
    pub set_by: CommitId,
    pub correlation: Option<String>,
    /// All of that commit's metadata entries, since the program may come to propagate any of them.
    /// It is `None` if the timer came from a snapshot of format 1.
    #[serde(default)]
    pub entries: Option<Arc<[(String, String)]>>,
}

impl EntityTimer {
    pub fn entries(&self) -> &[(String, String)] {
        self.entries.as_deref().unwrap_or_default()
    }

    /// The bytes that depend on what the application has put in it.
    fn content_size(&self) -> usize {
        let entry = |(name, value): &(String, String)| 64 + name.len() + value.len();
        self.record.command.len() + self.entries().iter().map(entry).sum::<usize>()
    }
}

/// All that it takes to load an entity up to one of its commits.
pub(super) struct EntitySnapshot {
    pub aggregate: &'static AggregateType,
    pub system: SystemState,
    pub state: Box<dyn EntityState>,
}

impl EntitySnapshot {
    pub fn lacks_timers_metadata(&self) -> bool {
        self.system.timers.values().any(|timer| timer.entries.is_none())
    }
}

#[derive(Default)]
struct Unsnapshotted {
    events: u64,
    since: Option<Timestamp>,
    is_due: bool,
}

/// The state's size when it was last measured, and what has happened to it since.
#[derive(Default)]
struct Measured {
    /// 0 if it never was.
    size: usize,
    /// By how much it had grown with each commit.
    growth: usize,
    commits: usize,
    /// The bytes of those commits.
    added: usize,
}

/// A state is measured again once there has been a commit for every so many of its bytes, which
/// makes the cost for each commit constant.
const BYTES_PER_COMMIT: usize = 256;

impl SystemState {
    /// About how many bytes it takes on the heap.
    pub fn size(&self) -> usize {
        const TIMER: usize = 256;
        self.keys.size() + self.timers.len() * TIMER
    }
}

impl<I> Durable<I> {
    pub fn unloaded(aggregate: &'static AggregateType, instance: I) -> Self {
        let (system, unsnapshotted, measured) = Default::default();
        Self { aggregate, system, unsnapshotted, measured, instance }
    }
}

impl Durable {
    pub fn id(&self) -> &dyn Any {
        self.instance.id()
    }

    pub fn is_loaded(&self) -> bool {
        self.instance.state().is_some()
    }

    pub fn state(&self) -> &dyn EntityState {
        self.instance.state().expect("no job is decided or answered before its entity is loaded")
    }

    pub fn head(&self) -> Head {
        Head::new(self.system.version, self.system.position)
    }

    /// Whether `stored` is the last commit that it has folded.
    pub fn ends_with(&self, stored: &Stored) -> bool {
        self.head() == Head::new(stored.version, stored.position)
            && self.system.commit.is_none_or(|id| id == stored.commit.id)
    }

    /// Loads it as an entity to which nothing has happened.
    pub fn load_default(&mut self) -> Result<(), Invalid> {
        guarded("default", || _ = self.instance.state_or_default())
    }

    pub fn load_snapshot(&mut self, EntitySnapshot { system, state, .. }: EntitySnapshot) {
        self.system = system;
        self.system.keys.index();
        self.instance.put_state(state);
    }

    /// Gives up all that was loaded.
    pub fn unload(&mut self) -> Option<EntitySnapshot> {
        (self.unsnapshotted, self.measured) = Default::default();
        let system = std::mem::take(&mut self.system);
        Some(EntitySnapshot {
            aggregate: self.aggregate,
            system,
            state: self.instance.take_state()?,
        })
    }

    /// Copies what is loaded.
    pub fn snapshot(&self) -> Result<EntitySnapshot, Invalid> {
        let state = guarded("clone", || self.state().clone_boxed())?;
        Ok(EntitySnapshot { aggregate: self.aggregate, system: self.system.clone(), state })
    }

    /// Folds the entity's next commit, whether just stored or replayed. After an error, it must be
    /// unloaded.
    pub fn apply(&mut self, entry: &Entry) -> Result<(), Invalid> {
        let life = Life::after(&entry.stored.commit);
        if life == Life::Purged {
            self.unload();
            self.load_default()?;
        }
        let (commit, rules, behind) =
            (&entry.stored.commit, &self.aggregate.snapshots, &mut self.unsnapshotted);
        behind.is_due |= self.instance.state_or_default().apply(entry)?;
        behind.events += commit.event_count().max(1);
        let age = commit.time.since(*behind.since.get_or_insert(commit.time));
        behind.is_due |= rules.every.is_some_and(|every| behind.events >= every)
            || rules.after.is_some_and(|after| age >= after);

        self.measured.commits += 1;
        self.measured.added += entry.commit_size();

        let system = &mut self.system;
        (system.version, system.position) = (entry.stored.version, entry.position());
        (system.commit, system.life) = (Some(commit.id), life);
        if let Some(keyed) = &commit.keyed {
            system.keys.remember(keyed, entry.position(), self.aggregate.key_window);
        }
        let mut shared_entries = None;
        for change in &commit.timers {
            let Some(record) = change.set.clone() else {
                system.timers.remove(&change.key);
                continue;
            };
            let metadata = commit.metadata();
            let copy = || metadata.entries.clone().into_iter().collect();
            let entries = Some(Arc::clone(shared_entries.get_or_insert_with(copy)));
            let correlation = metadata.correlation.clone();
            let timer = EntityTimer { record, set_by: commit.id, correlation, entries };
            system.timers.insert(change.key.clone(), timer);
        }
        Ok(())
    }

    /// About how many bytes the state takes, with the commands of its timers.
    pub fn state_size(&mut self) -> usize {
        let Measured { size, growth, commits, added } = self.measured;
        let expected = size + added.max(growth.saturating_mul(commits));
        if size > 0 && commits * BYTES_PER_COMMIT < size && expected < 2 * size + 1024 {
            return expected;
        }
        let Some(state) = self.instance.state() else { return 0 };
        let commands = self.system.timers.values().map(EntityTimer::content_size);
        let state = guarded("measuring", || state.memory()).unwrap_or(expected);
        let now = 1 + state + commands.sum::<usize>();
        let growth = now.saturating_sub(size) / commits.max(1) * usize::from(commits > 0);
        self.measured = Measured { size: now, growth, commits: 0, added: 0 };
        now
    }

    pub fn wants_snapshot(&self, is_passivating: bool) -> bool {
        let (rules, behind) = (&self.aggregate.snapshots, &self.unsnapshotted);
        self.aggregate.decode_state.is_some()
            && self.system.life == Life::Open
            && (behind.is_due || (is_passivating && rules.on_passivation && behind.events > 0))
    }

    pub fn snapshotted(&mut self) {
        self.unsnapshotted = Unsnapshotted::default();
    }
}
