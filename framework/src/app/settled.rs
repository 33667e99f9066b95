//! Waiting until an app has nothing left to do.
//!
//! Whatever timers, handlers and purges do for one another passes through the journal. So the app
//! has settled if each part has finished with the journal's end, no command is pending after that,
//! and the end is then still the same.

use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::{Instant, timeout_at};

use super::App;
use super::handle::AppInner;
use crate::base::{Backoff, Error, Obstacle, deadline_after};
use crate::domain::Position;

/// The pauses between two looks at an app that is busy.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(10));

impl App {
    /// Waits until due timers, handlers, read models, views and due purges have nothing left to do,
    /// however they set each other off. It is meant for tests: an app in use may never settle.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # async fn test(app: evenfold::App, clock: evenfold::Clock) -> Result<(), evenfold::Error> {
    /// clock.advance(Duration::from_mins(30));
    /// app.settled().await?;
    /// // The timers have fired, and all that follows from them has happened.
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// It also waits for retries, rebuilds and the commands that were enqueued on this node, and for
    /// the shards that other nodes run of what this app declares. A parked key counts as settled
    /// until it is retried or discarded, and so does a timer until it is due.
    ///
    /// # Errors
    ///
    /// - [`Halted`](Error::Halted), at once, if a shard has halted.
    /// - [`Unsettled`](Error::Unsettled), which names what it waits for: at once if that is paused
    ///   on this node, and otherwise after the app's [timeout](crate::Builder::timeout).
    /// - [`Stopped`](Obstacle::Stopped), if the app has stopped.
    pub async fn settled(&self) -> Result<(), Error> {
        self.start_settling().await?
    }

    fn start_settling(&self) -> BoxFuture<'static, Result<Result<(), Error>, Error>> {
        self.node().tasks.detached(self.clone().settle())
    }

    async fn settle(self) -> Result<(), Error> {
        let (node, mut pauses) = (self.node(), BACKOFF);
        let deadline = deadline_after(node.settings.timeout);
        let mut waiting_for = vec!["an answer from the store".to_owned()];
        let mut last_commit = (node.tail.extent().last, None);
        while let Ok(unfinished) = timeout_at(deadline, self.unfinished_work()).await {
            waiting_for = match unfinished {
                Ok(work) if work.is_empty() => return Ok(()),
                Ok(work) => work,
                Err(Error::Unavailable(Obstacle::Store(error))) => {
                    vec![format!("the store, which has failed: {error}")]
                }
                // Its reads have the same timeout, and may be the first to notice that it has passed.
                Err(Error::Behind { .. } | Error::Unavailable(Obstacle::TimedOut))
                    if Instant::now() >= deadline =>
                {
                    break;
                }
                Err(error) => return Err(error),
            };
            let (last, now) = (node.tail.extent().last, Instant::now());
            if last > last_commit.0 {
                last_commit = (last, Some(now));
            }
            if now >= deadline {
                break;
            }
            pauses.wait().await;
        }
        // A chain without an end is at another part with each look, so that part says little.
        if let (position, Some(seen)) = last_commit
            && seen.elapsed() < node.settings.timeout / 2
            && let Some(entry) = node.tail.since(position.before(), position.before()).1.last()
        {
            let entity = &entry.stored.entity;
            waiting_for.push(format!("an end to new commits, the last of which is to {entity}"));
        }
        Err(Error::Unsettled { waiting_for })
    }

    /// Looks at each part once, and describes those that have work left.
    async fn unfinished_work(&self) -> Result<Vec<String>, Error> {
        let AppInner { entities, views, handlers, timers, purger, retention, .. } = &*self.0;
        let (end, mut work) = (self.latest_position().await?, Vec::new());
        for view in views {
            work.extend(view.unfinished_work(end).await?);
        }
        for handler in handlers {
            work.extend(handler.unfinished_work(end).await?);
        }
        if let Some(timers) = timers {
            work.extend(timers.unfinished_work(end).await?);
        }
        if let Some(retention) = retention {
            work.extend(retention.unfinished_work(end).await?);
        }
        work.extend(purger.unfinished_work().await?);
        // After the handlers, which may have enqueued commands, and before the journal, where those end.
        if let count @ 1.. = entities.pending() {
            work.push(format!("pending commands ({count})"));
        }
        if work.is_empty() && self.latest_position().await? != end {
            work.push("what follows from the latest commit".to_owned());
        }
        Ok(work)
    }

    async fn latest_position(&self) -> Result<Position, Error> {
        Ok(self.end().await?.max(self.node().tail.extent().last))
    }
}
