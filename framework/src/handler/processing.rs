//! A running handler or read model, and the handle through which it is operated.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ractor::ActorCell;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use super::courier::Post;
use super::letters::{HandlerMarks, Verdict};
use super::read_model::Model;
use super::{DeadLetter, Declaration, ReadModelDeclaration, Start};
use crate::base::Error;
use crate::domain::{Invalid, Position, Slices, limits};
use crate::entity::Entities;
use crate::journal::{Commits, Node};
use crate::processor::{Plan, Processor, ProcessorStatus};
use crate::store::mark::LEASE;
use crate::store::{Sharing, StoreError, Swap};

/// How often a waiter looks for checkpoints that other nodes have stored.
const POLL_CHECKPOINTS: Duration = Duration::from_millis(50);

pub(crate) struct Running {
    pub processor: Arc<Processor>,
    kind: Kind,
}

enum Kind {
    Handler(Arc<Post>),
    ReadModel(Arc<Model>),
}

fn roster(node: &Node, name: &str) -> Option<String> {
    (node.store.sharing != Sharing::Exclusive).then(|| format!("{LEASE}handler/{name}"))
}

impl Running {
    pub async fn handler(
        node: &Arc<Node>,
        supervisor: &ActorCell,
        entities: Arc<Entities>,
        declaration: Declaration,
    ) -> Result<Self, StoreError> {
        let name = declaration.name.clone();
        let first = match declaration.start {
            Start::Beginning => Position::START,
            Start::Now => node.opened_at,
        };
        let plan = Plan {
            checkpoints: HandlerMarks { marks: &*node.store.marks, name: &name }
                .checkpoints_or(first)
                .await?,
            selection: Arc::new(declaration.selection.clone()),
            shards: declaration.shards,
            roster: roster(node, &name),
            is_paused: false,
            name,
        };
        let workers = Semaphore::new(declaration.concurrency.min(Semaphore::MAX_PERMITS));
        let post =
            Arc::new(Post { declaration, entities, workers, verdicts: watch::Sender::new(()) });
        let processor = Processor::start(node, supervisor, plan, Arc::new(post.clone()));
        Ok(Self { processor, kind: Kind::Handler(post) })
    }

    pub fn read_model(
        node: &Arc<Node>,
        supervisor: &ActorCell,
        all: Commits,
        declaration: ReadModelDeclaration,
    ) -> Self {
        let ReadModelDeclaration { name, model } = declaration;
        let plan = Plan {
            checkpoints: Default::default(),
            selection: Arc::new(model.select(all).into_selection()),
            shards: 1,
            roster: roster(node, &name),
            is_paused: false,
            name,
        };
        let model = Model::new(model);
        let processor = Processor::start(node, supervisor, plan, Arc::new(model.clone()));
        Self { processor, kind: Kind::ReadModel(model) }
    }

    fn marks(&self) -> HandlerMarks<'_> {
        HandlerMarks { marks: &*self.processor.node.store.marks, name: &self.processor.name }
    }

    /// Learns how far other nodes' shards are. One that cannot be asked now is asked again later.
    async fn refresh(&self) {
        if self.processor.node.store.sharing != Sharing::Exclusive {
            let stored = match &self.kind {
                Kind::Handler(_) => self.marks().checkpoints_or(Position::START).await.ok(),
                Kind::ReadModel(model) => model.checkpoints(&self.processor.node).await.ok(),
            };
            stored.inspect(|stored| self.processor.report(stored));
        }
    }

    pub async fn status(&self) -> ProcessorStatus {
        // A status is wanted most when the database that it would ask hangs.
        let _ = timeout(Duration::from_secs(1), self.refresh()).await;
        self.processor.status().await
    }

    async fn reach(&self, position: Position) -> Result<(), Error> {
        loop {
            self.refresh().await;
            if let Ok(reached) =
                timeout(POLL_CHECKPOINTS, self.processor.reach(Slices::ALL, position)).await
            {
                return reached;
            }
        }
    }
}

/// A handler or a read model at work. Clones are cheap.
#[derive(Clone)]
pub struct Processing {
    pub(crate) running: Result<Arc<Running>, Invalid>,
}

impl Processing {
    fn running(&self) -> Result<&Running, Invalid> {
        self.running.as_deref().map_err(Clone::clone)
    }

    /// Waits until it has dealt with everything through `position`, or parked it. It fails with
    /// [`Error::Behind`] when the app's timeout passes.
    pub async fn reached(&self, position: Position) -> Result<(), Error> {
        let running = self.running()?;
        let Processor { node, name, .. } = &*running.processor;
        timeout(node.settings.timeout, running.reach(position)).await.map_err(|_| {
            Error::Behind {
                name: name.clone(),
                reached: running.processor.lowest(Slices::ALL),
                needed: position,
            }
        })?
    }

    /// Waits, with no deadline, until it has dealt with all that is in the journal now. It fails
    /// if a shard halts short of that.
    pub async fn caught_up(&self) -> Result<(), Error> {
        let running = self.running()?;
        running.reach(running.processor.node.store.journal.end().await?).await
    }

    /// Stops this node's shards, and returns once their attempts have ended.
    pub async fn pause(&self) -> Result<(), Error> {
        self.running()?.processor.pause().await;
        Ok(())
    }

    /// Lets this node's paused shards go on, and its halted ones try again.
    pub async fn resume(&self) -> Result<(), Error> {
        self.running()?.processor.resume();
        Ok(())
    }

    /// The first undelivered event of each parked key.
    pub async fn dead_letters(&self) -> Result<Vec<DeadLetter>, Error> {
        Ok(self.running()?.marks().letters().await?)
    }

    /// Has a parked key's dead letter delivered again, and then the events behind it. The letter
    /// stays listed until they are through.
    pub async fn retry(&self, key: &str) -> Result<(), Error> {
        self.judge(key, Verdict::Retry).await
    }

    /// Skips a parked key's dead letter, and has the events behind it delivered.
    pub async fn discard(&self, key: &str) -> Result<(), Error> {
        self.judge(key, Verdict::Discard).await
    }

    async fn judge(&self, key: &str, verdict: Verdict) -> Result<(), Error> {
        let running = self.running()?;
        limits::check("a handler's key", key.len(), limits::ID)?;
        let unknown = || Invalid::unknown("parked key", key);
        let Kind::Handler(post) = &running.kind else { return Err(unknown().into()) };
        let seen = running.marks().letter(key).await?.ok_or_else(unknown)?;
        let judged = DeadLetter { verdict: Some(verdict), ..seen.clone() };
        // A verdict is about the letter that was there, so it is not applied to the next one.
        if running.marks().replace_letter(key, Some(&seen), Some(&judged)).await? == Swap::Stale {
            return Err(
                Invalid::malformed("the verdict", "the dead letter has just changed").into()
            );
        }
        post.verdicts.send_replace(());
        Ok(())
    }
}

impl fmt::Debug for Processing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Processing")
            .field(&self.running().map(|running| &running.processor.name))
            .finish()
    }
}
