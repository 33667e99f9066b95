//! The ordered log of commits.

use std::path::Path;

use async_trait::async_trait;
use futures::future::join_all;

use super::{AtomicAppend, Capabilities, Commit, Load, Loaded, StoreError, StoreErrorKind, Stored};
use crate::domain::{EntityKey, Position, Timestamp};

/// The ordered log of commits.
///
/// Positions become visible in order: a reader that has seen one never meets a new commit below
/// it. Every read reflects all appends that were reported committed before it began, on any node.
/// No call may hang for good on a lost connection.
///
/// A caller may stop polling a read without dropping it. So a read that takes a connection, a
/// permit or a lock should run in a task of its own.
#[async_trait]
pub trait Journal: Send + Sync + 'static {
    /// Stores each append whose entity is still at its expected position, durably and whole, and
    /// gives an outcome for each. One append's conflict does not affect the others.
    ///
    /// Appends to different entities may be stored in any order. A group may name an entity twice
    /// with the same expectation, and then one of the two conflicts.
    async fn append(&self, group: &[Append]) -> Vec<Outcome>;

    /// Stores each append whose entities are all still at their expected positions, durably and
    /// whole, and gives an outcome for each. An append's commits keep their order, and no other
    /// commit comes between them. One append's conflict does not affect the others, except that
    /// the later of two which name one entity may be told of a conflict in any case.
    ///
    /// The default refuses: a store that implements it says so with
    /// [`Capabilities::atomic_appends`].
    async fn append_atomic(&self, group: &[AtomicAppend]) -> Vec<Outcome> {
        vec![Outcome::Refused(AtomicAppend::unsupported()); group.len()]
    }

    /// Where an entity's history ends.
    async fn head(&self, entity: &EntityKey) -> Result<Head, StoreError>;

    /// The position of the last commit.
    async fn end(&self) -> Result<Position, StoreError>;

    /// A position after which the first commit decided at or after `time` comes next, found
    /// without scanning. Where times go backwards in the journal, it may be off by that much.
    async fn seek(&self, time: Timestamp) -> Result<Position, StoreError>;

    /// An entity's next commits above `after`, in order: a few megabytes at most, and none only
    /// if there are none.
    async fn history(&self, entity: &EntityKey, after: Position)
    -> Result<Vec<Stored>, StoreError>;

    /// The head and the first commits of each of several entities, with a result for each.
    ///
    /// The default calls [`head`](Self::head) and [`history`](Self::history). A store that does
    /// better says so with [`Capabilities::grouped_loads`], and gives a few megabytes in all.
    async fn load(&self, group: &[Load]) -> Vec<Result<Loaded, StoreError>> {
        join_all(group.iter().map(async |load| {
            let head = self.head(&load.entity).await?;
            let commits = match load.wants_commits(head) {
                true => self.history(&load.entity, load.after).await?,
                false => Vec::new(),
            };
            Ok(Loaded::new(head, commits))
        }))
        .await
    }

    /// The next commits above `after` of these aggregates, or of all if none is named: at most
    /// `limit`, and a few megabytes. `after` need not be a commit's position.
    async fn read(
        &self,
        after: Position,
        aggregates: &[String],
        limit: usize,
    ) -> Result<Page, StoreError>;

    /// Waits until the journal may have a commit above `after`. Returning early is harmless, and
    /// a store that can miss a notification returns now and then.
    async fn wait(&self, after: Position);

    /// Does the work of [`Store::backup`](super::Store::backup). The default refuses.
    async fn backup(&self, folder: &Path) -> Result<Position, StoreError> {
        let _ = folder;
        Err(StoreErrorKind::Unusable.because("back this store up with its server's own tools"))
    }

    /// Durably raises the store's format to at least `format`, after which releases that cannot
    /// read that format refuse to open it. A feature calls this before it first stores something new.
    ///
    /// It may be repeated, and never lowers the format. It fails if this release cannot read
    /// `format`, or the format that the store has reached meanwhile. The default refuses: a store
    /// that implements it says so with [`Capabilities::format_upgrades`].
    async fn raise_format(&self, format: u32) -> Result<(), StoreError> {
        Err(StoreErrorKind::Unusable
            .because(format_args!("this store cannot raise its format to {format}")))
    }

    /// Durably removes every commit of each entity that lies below its tombstone, and gives their
    /// space back, at once or soon. Heads and all other commits' positions stay as they are.
    ///
    /// Each position is that of its entity's last commit, which is a
    /// [tombstone](Commit::is_tombstone). From the return on, no read on any node gives a removed
    /// commit. After an error any of them may be gone, and the call may be repeated. With no
    /// entities it only says whether this store could purge. The default refuses.
    async fn purge(&self, tombstones: &[(EntityKey, Position)]) -> Result<(), StoreError> {
        let _ = tombstones;
        Err(StoreErrorKind::Unusable
            .because("this store cannot delete commits: its journal must implement `purge`"))
    }

    /// What this store can do beyond the required methods. The default claims nothing.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Releases what the journal, the marks and the snapshots hold. It may be called twice.
    async fn close(&self);
}

/// Where an entity's history ends. The default is that of an entity without commits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Head {
    /// How many events it has.
    pub version: u64,
    /// The position of its last commit, which may have no events.
    pub position: Position,
}

impl Head {
    /// The head of an entity with `version` events, whose last commit is at `position`.
    pub const fn new(version: u64, position: Position) -> Self {
        Self { version, position }
    }
}

/// Commits of one entity, to be stored together or not at all.
///
/// Its first commit's id identifies it. It has from one to [`MOST_COMMITS`](Self::MOST_COMMITS),
/// which together keep within [`limits::COMMIT`](crate::limits::COMMIT).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Append {
    /// Whose commits they are.
    pub entity: EntityKey,
    /// The head on which they were decided.
    pub expected: Head,
    /// The commits, in order.
    pub commits: Vec<Commit>,
}

impl Append {
    /// The most commits in one append.
    pub const MOST_COMMITS: usize = 1024;

    pub(crate) fn size(&self) -> usize {
        self.commits.iter().map(Commit::size).sum()
    }
}

/// What became of an [`Append`] or an [`AtomicAppend`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It is durable, with its commits at these positions.
    Committed(Vec<Position>),
    /// An entity is not at the expected position. This attempt stored nothing.
    Conflict,
    /// This attempt stored nothing, and never will.
    Refused(StoreError),
    /// This attempt may have stored it, or may yet.
    Unknown(StoreError),
}

/// A stretch of the journal.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// The commits that were asked for, in order.
    pub commits: Vec<Stored>,
    /// How far the journal was scanned, passing commits that were not asked for. It equals the
    /// position that was read after only if the journal has nothing above that.
    pub through: Position,
}

impl Page {
    /// The page that has `commits` and reaches `through`.
    pub fn new(commits: Vec<Stored>, through: Position) -> Self {
        Self { commits, through }
    }
}
