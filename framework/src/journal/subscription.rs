//! Reading and following commits.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};

use super::scan::commit_at;
use super::{Bookmarks, Entry, Feed, Node, Recorded, Schema, Selection};
use crate::base::{Backoff, Error, Obstacle};
use crate::domain::{CommitId, EntityKey, Evolve, IntoKey, Invalid, Position, Timestamp};

/// Selects commits to read or to subscribe to. By default it is all of them, from the start.
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// use futures::TryStreamExt;
///
/// # #[tokio::main] async fn main() -> Outcome {
/// # let app = App::builder().aggregate::<Account>().open("memory:").await?;
/// app.entity::<Account>("ada").send(Deposit(50)).await?;
///
/// // `read` stops at the journal's end, where `follow` would wait for more.
/// let mut commits = app.commits().of::<Account>().read();
/// let mut events = Vec::new();
/// while let Some(commit) = commits.try_next().await? {
///     for fact in commit.facts::<Account>()? {
///         events.push(fact.event.clone());
///     }
/// }
/// assert_eq!(events, [AccountEvent::Deposited { amount: 50 }]);
/// # Ok(()) }
/// ```
///
/// Of a purged entity only the [tombstone](Recorded::is_tombstone) is left to read.
#[must_use = "nothing is read until `read` or `follow` is called"]
#[derive(Clone)]
pub struct Commits {
    node: Arc<Node>,
    selection: Selection,
    entity: Option<EntityKey>,
    origin: SubscriptionStart,
}

#[derive(Debug, Clone)]
enum SubscriptionStart {
    After(Position),
    Commit(Position, CommitId),
    Time(Timestamp),
    Bookmark(String),
}

impl Commits {
    pub(crate) fn new(node: Arc<Node>, schemas: Vec<Schema>) -> Self {
        let selection = Selection { schemas, ..Selection::default() };
        Self { node, selection, entity: None, origin: SubscriptionStart::After(Position::START) }
    }

    pub(crate) fn into_selection(self) -> Selection {
        self.selection
    }

    /// Selects only the aggregate `A`. Call it again to add another.
    pub fn of<A: Evolve>(mut self) -> Self {
        self.selection.add::<A>();
        self
    }

    /// Selects only one entity. Its history is found without scanning the journal.
    pub fn entity<A: Evolve>(self, id: impl IntoKey<A::Id>) -> Self {
        self.of::<A>().of_entity(EntityKey::of::<A>(&id.into_key()))
    }

    pub(crate) fn of_entity(mut self, entity: EntityKey) -> Self {
        self.selection.aggregates = vec![entity.aggregate().to_owned()];
        Self { entity: Some(entity), ..self }
    }

    /// Selects only events with this tag. With several tags, an event needs any one of them.
    pub fn tagged(mut self, tag: impl Into<String>) -> Self {
        self.selection.tags.push(tag.into());
        self
    }

    /// Starts with the first commit above `position`. A position beyond the journal's end is an error.
    pub fn after(self, position: Position) -> Self {
        Self { origin: SubscriptionStart::After(position), ..self }
    }

    /// Starts after the commit with this position and id. It is an error if the journal does not have
    /// it there, as after a restore or an import. Use it for a position that is kept outside the store.
    ///
    /// Where a purge may have removed the commit, the position is taken on trust.
    pub fn after_commit(self, position: Position, id: CommitId) -> Self {
        Self { origin: SubscriptionStart::Commit(position, id), ..self }
    }

    /// Starts with the first commit that was decided at or after `time`, by the app's clock. So it
    /// includes older history that has been [imported](crate::Sending::happened_at) since then.
    pub fn since(self, time: Timestamp) -> Self {
        Self { origin: SubscriptionStart::Time(time), ..self }
    }

    /// Starts after the position in this bookmark, or at the start if there is no such bookmark.
    pub fn resume(self, bookmark: impl Into<String>) -> Self {
        Self { origin: SubscriptionStart::Bookmark(bookmark.into()), ..self }
    }

    /// Reads up to where the journal ends when the stream is first polled.
    pub fn read(self) -> Subscription {
        self.subscribe(false)
    }

    /// Reads, and then gives each new commit as it is stored, with no gap or repeat.
    /// It waits out a store that is unavailable.
    pub fn follow(self) -> Subscription {
        self.subscribe(true)
    }

    fn subscribe(self, follow: bool) -> Subscription {
        let Self { node, selection, entity, origin } = self;
        let selection = Arc::new(selection);
        let feed = Feed::new(node.clone(), "a subscription", selection.clone(), Position::START);
        let cursor = SubscriptionState {
            node,
            selection,
            entity,
            origin,
            follow,
            feed,
            end: None,
            version: None,
        };
        let pages = stream::unfold(Some(cursor), |cursor| async {
            let mut cursor = cursor?;
            match cursor.page_with_retries().await {
                Ok(page) => Some((page?.into_iter().map(Ok).collect(), Some(cursor))),
                Err(error) => Some((vec![Err(error)], None)),
            }
        });
        Subscription(pages.flat_map(stream::iter).fuse().boxed())
    }
}

impl fmt::Debug for Commits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Commits").field("origin", &self.origin).finish_non_exhaustive()
    }
}

struct SubscriptionState {
    node: Arc<Node>,
    selection: Arc<Selection>,
    entity: Option<EntityKey>,
    origin: SubscriptionStart,
    follow: bool,
    feed: Feed,
    /// The journal's end at the first poll, once the origin has been looked up.
    end: Option<Position>,
    /// The version up to which the one entity's history has been read, if that is known.
    version: Option<u64>,
}

impl SubscriptionState {
    async fn page_with_retries(&mut self) -> Result<Option<Vec<Recorded>>, Error> {
        let (tasks, mut backoff) = (self.node.tasks.clone(), Backoff::FOR_STORES);
        loop {
            match tasks.unless_stopped(self.page()).await? {
                Err(Error::Unavailable(Obstacle::Store(error)))
                    if self.follow && error.is_transient() =>
                {
                    backoff.wait().await;
                }
                page => return page,
            }
        }
    }

    async fn page(&mut self) -> Result<Option<Vec<Recorded>>, Error> {
        let end = match self.end {
            Some(end) => end,
            None => self.begin().await?,
        };
        let is_past = self.feed.after < end;
        let mut entries = match self.entity.clone() {
            _ if !is_past && !self.follow => return Ok(None),
            Some(entity) if is_past => self.history(&entity, end).await?,
            _ => self.feed.next().await?.entries,
        };
        let end = self.end.unwrap_or(end);
        entries.retain(|entry| {
            (self.follow || entry.position() <= end)
                && self.entity.as_ref().is_none_or(|entity| *entity == entry.stored.entity)
        });
        // Seeking a time that is still to come stops at the journal's end, short of that time.
        if let SubscriptionStart::Time(time) = self.origin {
            entries.drain(..entries.iter().take_while(|it| it.stored.commit.time < time).count());
            if let Some(first) = entries.first() {
                self.origin = SubscriptionStart::After(first.position().before());
            }
        }
        let select = |entry| Recorded::select(entry, &self.selection);
        Ok(Some(entries.into_iter().filter_map(select).collect()))
    }

    async fn begin(&mut self) -> Result<Position, Error> {
        let journal = &self.node.store.journal;
        self.feed.after = match &self.origin {
            SubscriptionStart::After(position) | SubscriptionStart::Commit(position, _) => {
                *position
            }
            SubscriptionStart::Time(time) => journal.seek(*time).await?,
            SubscriptionStart::Bookmark(name) => {
                Bookmarks::new(self.node.store.marks.clone()).get(name).await?.unwrap_or_default()
            }
        };
        self.feed.skips_tail_through = self.node.purges().await?.horizon();
        let end = journal.end().await?;
        let is_foreign = match self.origin {
            SubscriptionStart::After(position) => position > end,
            SubscriptionStart::Commit(position, id) => {
                match commit_at(&**journal, position).await? {
                    Some(found) => found.commit.id != id,
                    // It may have been purged, and then nothing tells whose position it was.
                    None => position == Position::START || position > self.feed.skips_tail_through,
                }
            }
            SubscriptionStart::Time(_) | SubscriptionStart::Bookmark(_) => false,
        };
        if is_foreign {
            let reason = format!(
                "{} is from another store, or from before this one was restored or imported: \
                read from the start",
                self.feed.after
            );
            return Err(Invalid::malformed("the position", reason).into());
        }
        Ok(*self.end.insert(end))
    }

    async fn history(
        &mut self,
        entity: &EntityKey,
        end: Position,
    ) -> Result<Vec<Arc<Entry>>, Error> {
        let mut page = self.node.store.journal.history(entity, self.feed.after).await?;
        // A purge that is under way leaves any part of the history.
        if let Some(tombstone) = self.node.tombstone_of(entity).await? {
            self.end = Some(end.max(tombstone.position));
            page = Vec::from_iter(Some(tombstone).filter(|it| it.position > self.feed.after));
        }
        let mut version = self.version.or((self.feed.after == Position::START).then_some(0));
        for stored in &page {
            version.replace(stored.version).map_or(Ok(()), |last| stored.check_follows(last))?;
        }
        let entries: Vec<_> = page.into_iter().map(Entry::read).collect();
        for entry in &entries {
            self.feed.retag(entry).await?;
        }
        self.version = version;
        self.feed.after = entries.last().map_or(end, |last| last.position());
        Ok(entries)
    }
}

/// A stream of commits in the journal's order. It ends after an error.
///
/// It holds one page at a time and stores nothing, so it costs nothing to drop.
#[must_use = "streams do nothing unless they are polled"]
pub struct Subscription(BoxStream<'static, Result<Recorded, Error>>);

impl Stream for Subscription {
    type Item = Result<Recorded, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
