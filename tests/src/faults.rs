//! A journal that misbehaves on request, around that of any real store.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use evenfold::store::{
    Append, AtomicAppend, Capabilities, Head, Journal, Load, Loaded, Outcome, Page, Store,
    StoreError, StoreErrorKind, Stored,
};
use evenfold::{EntityKey, Position, Timestamp, async_trait};
use parking_lot::Mutex;
use tokio::sync::watch;

/// What happens to one group of appends.
#[derive(Debug, Clone, Copy)]
pub enum Mishap {
    /// It is not stored, and the store says so.
    Refused,
    /// It is stored, and the answer is lost.
    AnswerLost,
    /// It is kept back until [`Faults::land_delayed`], and the answer is lost.
    Delayed,
    /// The call panics.
    Panic,
}

enum Group {
    Plain(Vec<Append>),
    Atomic(Vec<AtomicAppend>),
}

impl Group {
    /// How many commits each of its appends has.
    fn commits(&self) -> Vec<usize> {
        match self {
            Self::Plain(group) => group.iter().map(|append| append.commits.len()).collect(),
            Self::Atomic(group) => group.iter().map(|append| append.commits.len()).collect(),
        }
    }

    async fn append_to(&self, journal: &dyn Journal) -> Vec<Outcome> {
        match self {
            Self::Plain(group) => journal.append(group).await,
            Self::Atomic(group) => journal.append_atomic(group).await,
        }
    }
}

pub struct Faults {
    real: Arc<dyn Journal>,
    mishaps: Mutex<VecDeque<Mishap>>,
    delayed: Mutex<Vec<Group>>,
    /// Whether it says that it has atomic appends.
    pub has_transactions: AtomicBool,
    /// While this is true, appends wait before they reach the store.
    pub holds_appends: watch::Sender<bool>,
    /// While this is true, reads of the journal wait, so the node does not see others' commits.
    pub holds_reads: watch::Sender<bool>,
    /// A read of the journal that would start with the commit at this position panics.
    pub panics_reading: Mutex<Option<Position>>,
    /// While this is true, every call fails as if the store could not be reached.
    pub is_down: AtomicBool,
    /// How much longer a group takes for each of its commits.
    pub pause_per_commit: Mutex<Duration>,
    /// How much longer a group of loads takes.
    pub pause_per_load: Mutex<Duration>,
    /// The most commits that one `read` gives.
    pub page_length: AtomicUsize,
    /// The groups of appends that have been handed in.
    pub groups: AtomicUsize,
    /// The groups of loads that have been handed in.
    pub loads: AtomicUsize,
    /// The commits that `read`, `history` and `load` have given out.
    pub commits_read: AtomicUsize,
    /// How often `history` has been read from the start, for each entity.
    pub replays: Mutex<HashMap<EntityKey, usize>>,
}

fn unreachable() -> StoreError {
    StoreErrorKind::Unavailable.because("the test has cut the store off")
}

impl Faults {
    /// `store` with a journal that misbehaves as the second value is told.
    pub fn around(mut store: Store) -> (Store, Arc<Self>) {
        let faults = Arc::new(Self {
            real: store.journal.clone(),
            mishaps: Mutex::default(),
            delayed: Mutex::default(),
            has_transactions: AtomicBool::new(store.journal.capabilities().atomic_appends),
            holds_appends: watch::Sender::new(false),
            holds_reads: watch::Sender::new(false),
            panics_reading: Mutex::default(),
            is_down: AtomicBool::new(false),
            pause_per_commit: Mutex::default(),
            pause_per_load: Mutex::default(),
            page_length: AtomicUsize::new(usize::MAX),
            groups: AtomicUsize::new(0),
            loads: AtomicUsize::new(0),
            commits_read: AtomicUsize::new(0),
            replays: Mutex::default(),
        });
        store.journal = faults.clone();
        (store, faults)
    }

    /// Gives the next groups these fates, one each.
    pub fn plan(&self, mishaps: impl IntoIterator<Item = Mishap>) {
        self.mishaps.lock().extend(mishaps);
    }

    /// Drops the fates that are still planned.
    pub fn call_off(&self) {
        self.mishaps.lock().clear();
    }

    /// Lets the appends that were kept back reach the store.
    pub async fn land_delayed(&self) -> Vec<Outcome> {
        let (delayed, mut outcomes) = (std::mem::take(&mut *self.delayed.lock()), Vec::new());
        for group in delayed {
            outcomes.extend(group.append_to(&*self.real).await);
        }
        outcomes
    }

    async fn meddle(&self, group: Group) -> Vec<Outcome> {
        self.groups.fetch_add(1, SeqCst);
        let _ = self.holds_appends.subscribe().wait_for(|is_held| !is_held).await;
        let commits = group.commits();
        let pause = *self.pause_per_commit.lock() * commits.iter().sum::<usize>() as u32;
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        let mishap = self.mishaps.lock().pop_front();
        match mishap.or(self.reach().err().map(|_| Mishap::Refused)) {
            None => return group.append_to(&*self.real).await,
            Some(Mishap::Refused) => return vec![Outcome::Refused(unreachable()); commits.len()],
            Some(Mishap::AnswerLost) => drop(group.append_to(&*self.real).await),
            Some(Mishap::Delayed) => self.delayed.lock().push(group),
            Some(Mishap::Panic) => panic!("the test makes this append panic"),
        }
        vec![Outcome::Unknown(unreachable()); commits.len()]
    }

    fn reach(&self) -> Result<&dyn Journal, StoreError> {
        if self.is_down.load(SeqCst) { Err(unreachable()) } else { Ok(&*self.real) }
    }
}

#[async_trait]
impl Journal for Faults {
    async fn append(&self, group: &[Append]) -> Vec<Outcome> {
        self.meddle(Group::Plain(group.to_vec())).await
    }

    async fn append_atomic(&self, group: &[AtomicAppend]) -> Vec<Outcome> {
        self.meddle(Group::Atomic(group.to_vec())).await
    }

    async fn head(&self, entity: &EntityKey) -> Result<Head, StoreError> {
        self.reach()?.head(entity).await
    }

    async fn end(&self) -> Result<Position, StoreError> {
        self.reach()?.end().await
    }

    async fn seek(&self, time: Timestamp) -> Result<Position, StoreError> {
        self.reach()?.seek(time).await
    }

    async fn history(
        &self,
        entity: &EntityKey,
        after: Position,
    ) -> Result<Vec<Stored>, StoreError> {
        if after == Position::START {
            *self.replays.lock().entry(entity.clone()).or_default() += 1;
        }
        let commits = self.reach()?.history(entity, after).await?;
        self.commits_read.fetch_add(commits.len(), SeqCst);
        Ok(commits)
    }

    async fn load(&self, group: &[Load]) -> Vec<Result<Loaded, StoreError>> {
        self.loads.fetch_add(1, SeqCst);
        let pause = *self.pause_per_load.lock();
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        let answers = match self.reach() {
            Ok(real) => real.load(group).await,
            Err(error) => vec![Err(error); group.len()],
        };
        let commits = answers.iter().flatten().map(|loaded| loaded.commits.len()).sum();
        self.commits_read.fetch_add(commits, SeqCst);
        answers
    }

    async fn read(
        &self,
        after: Position,
        aggregates: &[String],
        limit: usize,
    ) -> Result<Page, StoreError> {
        let _ = self.holds_reads.subscribe().wait_for(|is_held| !is_held).await;
        let limit = limit.min(self.page_length.load(SeqCst));
        let page = self.reach()?.read(after, aggregates, limit).await?;
        if let Some(first) = page.commits.first() {
            let is_sound = *self.panics_reading.lock() != Some(first.position);
            assert!(is_sound, "the test's journal is broken");
        }
        self.commits_read.fetch_add(page.commits.len(), SeqCst);
        Ok(page)
    }

    async fn wait(&self, after: Position) {
        self.real.wait(after).await;
    }

    fn capabilities(&self) -> Capabilities {
        let mut passed_on = Capabilities::default();
        passed_on.grouped_loads = self.real.capabilities().grouped_loads;
        passed_on.atomic_appends = self.has_transactions.load(SeqCst);
        passed_on
    }

    async fn close(&self) {
        self.real.close().await;
    }
}
