//! Finishing the purges that a crash or an error has cut short, without their callers.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, sleep};

use super::Purger;
use crate::base::{Backoff, Error};
use crate::domain::Position;
use crate::journal::JournalScan;
use crate::store::Sharing;

/// On a shared store, a node looks for unfinished purges at most this often.
const PAUSE: Duration = Duration::from_secs(1);

/// An unfinished purge that this node has come across.
struct UnfinishedPurge {
    at: Instant,
    /// Its tombstones up to here have been dealt with.
    through: Position,
}

impl Purger {
    /// Looks at opening, after a purge here has failed, and after another node's tombstone.
    pub(super) async fn finish_interrupted(self: Arc<Self>) {
        let (mut markers, mut found) = (self.node.last_marker.subscribe(), HashMap::default());
        let (mut backoff, mut is_opening) = (Backoff::FOR_STORES, true);
        loop {
            match self.finish_notes(&mut found, is_opening).await {
                Err(error) => {
                    tracing::warn!(%error, "unfinished purges will be looked for again");
                    backoff.wait().await;
                    continue;
                }
                Ok(()) if found.is_empty() => tokio::select! {
                    () = self.failed.notified() => {}
                    _ = markers.changed() => sleep(PAUSE).await,
                },
                Ok(()) => sleep(PAUSE).await,
            }
            (backoff, is_opening) = (Backoff::FOR_STORES, false);
        }
    }

    /// Removing twice does no harm. But a note stays until its purge can no longer append a
    /// tombstone, and on a shared store that purge's node has a lease's time to finish it itself.
    async fn finish_notes(
        &self,
        found: &mut HashMap<u64, UnfinishedPurge>,
        is_opening: bool,
    ) -> Result<(), Error> {
        let (node, _turn) = (&self.node, self.turn.lock().await);
        let notes = node.purges().await?.unfinished;
        found.retain(|id, _| notes.iter().any(|note| note.0 == *id));
        let is_exclusive = node.store.sharing == Sharing::Exclusive;
        for (id, after) in notes {
            let note =
                found.entry(id).or_insert(UnfinishedPurge { at: Instant::now(), through: after });
            let age = note.at.elapsed();
            if !(is_opening || is_exclusive || age >= node.settings.lease) {
                continue;
            }
            self.remove_behind_tombstones(note).await?;
            if is_opening && is_exclusive || age >= node.settings.timeout {
                node.change_purges(|purges| purges.unfinished.retain(|note| note.0 != id)).await?;
                found.remove(&id);
            }
        }
        Ok(())
    }

    /// Another purge's tombstones may be among them, whose note is no older than this call.
    async fn remove_behind_tombstones(&self, note: &mut UnfinishedPurge) -> Result<(), Error> {
        let mut scan = JournalScan::to_end(&*self.node.store.journal, note.through).await?;
        let (end, began) = (scan.end, Instant::now());
        while let Some(page) = scan.next_page().await? {
            let commits = page.into_iter().filter(|stored| stored.position <= end);
            let tombstones = commits.filter(|stored| stored.commit.is_tombstone());
            let tombstones: Vec<_> = tombstones.map(|it| (it.entity, it.position)).collect();
            self.remove(&tombstones, began).await?;
            note.through = scan.after.min(end);
        }
        Ok(())
    }
}
