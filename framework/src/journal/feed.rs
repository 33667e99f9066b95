//! A cursor over the journal: from the store while it is behind, from the tail once it keeps pace.
//!
//! It holds a position and pulls, so a slow reader costs nobody anything.

use std::sync::Arc;

use super::node::PAGE;
use super::pages::{PageCache, PageCursor};
use super::retag::Retagger;
use super::state_replay::StateReplay;
use super::{Entry, Node, Selection};
use crate::base::{Error, Failure, Obstacle};
use crate::domain::{Position, limits};
use crate::store::StoreErrorKind;

/// A batch ends once the states that were replayed for it take this many bytes.
const MOST_STATES_IN_BATCH: usize = 8 * 1024 * 1024;

/// The commits of the wanted aggregates in a range of the journal. It ends with no half transaction.
pub(crate) struct FeedBatch {
    pub entries: Vec<Arc<Entry>>,
    /// The range's end, which may be the position of a commit that was not wanted.
    pub through: Position,
}

pub(crate) struct Feed {
    /// The reader's name, for a failure.
    name: String,
    pub after: Position,
    /// Whether it fails where it may have missed commits that were purged.
    pub needs_every_commit: bool,
    /// Up to here it reads the store, because the tail may still hold commits that were purged.
    pub(super) skips_tail_through: Position,
    pages: Arc<PageCache>,
    /// Its place among those who read the store, until it reaches the tail.
    cursor: Option<PageCursor>,
    retagger: Retagger,
    states: StateReplay,
}

impl Feed {
    pub fn new(node: Arc<Node>, name: &str, selection: Arc<Selection>, after: Position) -> Self {
        Self::sharing(Arc::new(PageCache::private(node, selection)), name, after)
    }

    /// A feed that shares its reads of the store with the other feeds of `pages`.
    pub fn sharing(pages: Arc<PageCache>, name: &str, after: Position) -> Self {
        let cursor = Some(pages.cursor(after));
        Self {
            name: name.to_owned(),
            after,
            needs_every_commit: false,
            skips_tail_through: Position::START,
            pages,
            cursor,
            retagger: Retagger::new(),
            states: StateReplay::default(),
        }
    }

    /// Waits for the next batch. After an error or a cancellation, it starts at the same place.
    pub async fn next(&mut self) -> Result<FeedBatch, Error> {
        let mut batch = self.read().await?;
        let (mut states_size, mut whole, mut purged) = (0, 0, Vec::new());
        for at in 0..batch.entries.len() {
            // The batch can end before `whole`, where this commit or its transaction begins.
            if !batch.entries[at].is_joined_to(&batch.entries[whole]) {
                whole = at;
            }
            let (entry, selection) = (&mut batch.entries[at], &self.pages.selection);
            if selection.retag_schema(entry).is_none() && selection.states_schema(entry).is_none() {
                continue;
            }
            let size = entry.size;
            let is_ready = (whole == 0 || states_size < MOST_STATES_IN_BATCH)
                && match self.replay(entry).await {
                    Ok(()) => true,
                    Err(_) if self.is_purged(entry).await? => {
                        purged.push(entry.position());
                        true
                    }
                    Err(error) if whole == 0 => return Err(error),
                    Err(_) => false,
                };
            states_size += entry.size - size;
            if !is_ready {
                batch.through = batch.entries[whole].position().before();
                batch.entries.truncate(whole);
                break;
            }
        }
        if !purged.is_empty() {
            batch.entries.retain(|entry| purged.binary_search(&entry.position()).is_err());
        }
        self.after = batch.through;
        Ok(batch)
    }

    async fn read(&mut self) -> Result<FeedBatch, Error> {
        let (after, PageCache { node, selection, .. }) = (self.after, &*self.pages);
        if self.cursor.is_some() && after >= node.tail.extent().start {
            self.cursor = None;
        }
        node.tail.until(|tail| tail.through > after).await;
        match (after >= self.skips_tail_through).then(|| node.tail.read(after, PAGE)).flatten() {
            Some((mut entries, through)) => {
                entries.retain(|entry| selection.has_aggregate(entry.aggregate()));
                Ok(FeedBatch { entries, through })
            }
            None => {
                let cursor = self.cursor.get_or_insert_with(|| self.pages.cursor(after));
                let batch = cursor.read(after).await?;
                self.check_nothing_is_missing().await.map(|()| batch)
            }
        }
    }

    async fn check_nothing_is_missing(&mut self) -> Result<(), Error> {
        let PageCache { node, selection, .. } = &*self.pages;
        if self.needs_every_commit
            && let Some(failure) = node.purges().await?.refusal(&self.name, selection, self.after)
        {
            return Err(failure.into());
        }
        Ok(())
    }

    /// Whether a commit cannot be replayed because its entity has been purged since it was read.
    async fn is_purged(&mut self, entry: &Entry) -> Result<bool, Error> {
        if !matches!(self.pages.node.tombstone_of(&entry.stored.entity).await, Ok(Some(_))) {
            return Ok(false);
        }
        self.check_nothing_is_missing().await.map(|()| true)
    }

    /// Gives a commit the tags and the states that the selection needs.
    async fn replay(&mut self, entry: &mut Arc<Entry>) -> Result<(), Error> {
        self.retag(entry).await?;
        let PageCache { node, selection, .. } = &*self.pages;
        if let Some(schema) = selection.states_schema(entry) {
            let replay = self.states.with_states(node, schema, entry, limits::STATES_PER_COMMIT);
            *entry = replay.await.map_err(|error| self.failure(entry, error))?;
        }
        Ok(())
    }

    pub(super) async fn retag(&mut self, entry: &Entry) -> Result<(), Error> {
        let PageCache { node, selection, .. } = &*self.pages;
        self.retagger
            .retag(node, selection, entry)
            .await
            .map_err(|error| self.failure(entry, error))
    }

    fn failure(&self, entry: &Entry, error: Error) -> Error {
        match error {
            Error::Invalid(invalid) => Failure::invalid(&self.name, &entry.stored, &invalid).into(),
            Error::Unavailable(Obstacle::Store(why)) if why.kind() == StoreErrorKind::Damaged => {
                Failure::new(&self.name, &entry.stored, why).into()
            }
            other => other,
        }
    }
}

/// The parts of a batch that are still to be stored, in order, each with the position it reaches.
pub(crate) struct Ranges<'a>(Vec<(&'a [Arc<Entry>], Position)>);

impl FeedBatch {
    pub fn ranges(&self) -> Ranges<'_> {
        Ranges(vec![(&self.entries, self.through)])
    }
}

impl<'a> Ranges<'a> {
    /// Puts back a range that failed as two, unless it is a single commit or transaction, and says
    /// whether it did. Halving isolates what fails, so that all before it is stored and nothing of it.
    pub fn halve(&mut self, entries: &'a [Arc<Entry>], through: Position) -> bool {
        let cuts = (1..entries.len()).filter(|&at| !entries[at].is_joined_to(&entries[at - 1]));
        let Some(cut) = cuts.min_by_key(|at| at.abs_diff(entries.len() / 2)) else { return false };
        let (first, second) = entries.split_at(cut);
        self.0.extend([(second, through), (first, first[cut - 1].position())]);
        true
    }
}

impl<'a> Iterator for Ranges<'a> {
    type Item = (&'a [Arc<Entry>], Position);

    fn next(&mut self) -> Option<Self::Item> {
        self.0.pop()
    }
}
