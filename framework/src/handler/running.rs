//! A handler or a read model at work on this node.
//!
//! Whatever a caller asks of the store or of a read model runs on a task of its own. A caller may
//! stop polling, and must not then keep a connection or a lock, or leave a change half made.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use ractor::ActorCell;
use tokio::time::timeout;

use super::dead_letter::Resolution;
use super::dispatcher::HandlerShared;
use super::marks::HandlerMarks;
use super::read_model::Model;
use super::{DeadLetter, Declaration, ReadModelDeclaration, Start};
use crate::base::{Error, Obstacle};
use crate::domain::{Invalid, Position, Slices, limits};
use crate::entity::Entities;
use crate::journal::{Commits, Node, Pace};
use crate::personal::PersonalData;
use crate::processor::{Plan, Processor, ProcessorStatus, generation};
use crate::store::mark::LEASE;
use crate::store::{Sharing, StoreError, Swap};
use crate::view::Core;

/// How often a waiter looks for checkpoints that other nodes have stored.
const POLL_CHECKPOINTS: Duration = Duration::from_millis(50);
/// A status is wanted most when the database that it would ask hangs.
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Running {
    pub processor: Arc<Processor>,
    pub(super) kind: Kind,
}

#[derive(Clone)]
pub(super) enum Kind {
    Handler(Arc<HandlerShared>),
    ReadModel(Arc<Model>),
}

fn roster(node: &Node, name: &str) -> Option<String> {
    (node.store.sharing != Sharing::Exclusive).then(|| format!("{LEASE}handler/{name}"))
}

// Futures are boxed, because the application's crate compiles each `async fn` that it awaits.
impl Running {
    pub async fn handler(
        node: &Arc<Node>,
        supervisor: &ActorCell,
        entities: Arc<Entities>,
        views: Vec<Arc<Core>>,
        declaration: Declaration,
    ) -> Result<Self, StoreError> {
        let name = declaration.name.clone();
        let first = match declaration.start {
            Start::Beginning => Position::START,
            Start::Now => node.opened_at,
        };
        let plan = Plan {
            checkpoints: HandlerMarks::of(node, &declaration).checkpoints_or(first).await?,
            selection: Arc::new(declaration.selection.clone()),
            shards: declaration.shards,
            roster: roster(node, &declaration.stored_name),
            generation: generation(node, &declaration.stored_name, &declaration.selection).await?,
            is_paused: false,
            pace: Pace::Free,
            needs_every_commit: !declaration.accepts_purged,
            name,
        };
        let shared = HandlerShared::new(declaration, entities, views);
        let processor = Processor::start(node, supervisor, plan, Arc::new(shared.clone()));
        Ok(Self { processor, kind: Kind::Handler(shared) })
    }

    pub async fn read_model(
        node: &Arc<Node>,
        supervisor: &ActorCell,
        entities: Arc<Entities>,
        declaration: ReadModelDeclaration,
    ) -> Result<Self, StoreError> {
        let stored_name = declaration.stored_name().to_owned();
        let ReadModelDeclaration { name, model } = declaration;
        let selection =
            model.select(Commits::new(node.clone(), entities.schemas())).into_selection();
        let plan = Plan {
            checkpoints: Default::default(),
            generation: generation(node, &stored_name, &selection).await?,
            selection: Arc::new(selection),
            shards: 1,
            roster: roster(node, &stored_name),
            is_paused: false,
            pace: Pace::Free,
            needs_every_commit: !model.accepts_purged(),
            name,
        };
        let model =
            Arc::new(Model { code: model, stored_name, personal: PersonalData::new(entities) });
        let processor = Processor::start(node, supervisor, plan, Arc::new(model.clone()));
        Ok(Self { processor, kind: Kind::ReadModel(model) })
    }

    /// Learns how far other nodes' shards are. One that cannot be asked now is asked again later.
    pub(super) async fn refresh(&self, time_limit: Duration) {
        if self.processor.node.store.sharing == Sharing::Exclusive {
            return;
        }
        let (processor, kind) = (self.processor.clone(), self.kind.clone());
        let refresh = async move {
            let stored = match kind {
                Kind::Handler(shared) => HandlerMarks::of(&processor.node, &shared.declaration)
                    .checkpoints_or(Position::START)
                    .await
                    .ok(),
                Kind::ReadModel(model) => model.checkpoints(&processor.node).await,
            };
            stored.inspect(|stored| processor.report(stored));
        };
        let _ = self
            .processor
            .node
            .tasks
            .detached(async move { timeout(time_limit, refresh).await })
            .await;
    }

    pub fn status(&self) -> BoxFuture<'_, ProcessorStatus> {
        Box::pin(async {
            self.refresh(STATUS_TIMEOUT).await;
            let mut status = self.processor.status().await;
            if let Kind::Handler(shared) = &self.kind {
                status.stuck = shared.in_flight.older_than(shared.declaration.stuck_after);
            }
            status
        })
    }

    async fn reach(&self, position: Position) -> Result<(), Error> {
        loop {
            self.refresh(self.processor.node.settings.timeout).await;
            if let Ok(reached) =
                timeout(POLL_CHECKPOINTS, self.processor.reach(Slices::ALL, position)).await
            {
                return reached;
            }
        }
    }

    pub(super) fn reached(&self, position: Position) -> BoxFuture<'_, Result<(), Error>> {
        let Processor { node, name, .. } = &*self.processor;
        Box::pin(async move {
            timeout(node.settings.timeout, self.reach(position)).await.map_err(|_| {
                let reached = self.processor.lowest(Slices::ALL);
                Error::Behind { name: name.clone(), reached, needed: position }
            })?
        })
    }

    pub(super) fn caught_up(&self) -> BoxFuture<'_, Result<(), Error>> {
        let node = &self.processor.node;
        let journal = node.store.journal.clone();
        Box::pin(async move {
            self.reach(node.tasks.detached(async move { journal.end().await }).await??).await
        })
    }

    pub(super) fn pause(&self) -> BoxFuture<'_, ()> {
        self.processor.pause().boxed()
    }

    /// Runs `work` on a task that ends neither with its caller nor with the app, whose store may
    /// have been lent to it and still be open.
    async fn run_to_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        let task = self.processor.node.tasks.runtime.spawn(work);
        task.await.map_err(|error| match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Obstacle::Stopped.into(),
        })
    }

    pub(super) fn dead_letters(&self) -> BoxFuture<'_, Result<Vec<DeadLetter>, Error>> {
        let (processor, kind) = (self.processor.clone(), self.kind.clone());
        let list = async move {
            let Kind::Handler(shared) = kind else { return Ok(Vec::new()) };
            let mut letters =
                HandlerMarks::of(&processor.node, &shared.declaration).letters().await?;
            // A release in which the handler has another name may have parked them.
            letters.iter_mut().for_each(|letter| letter.failure.name.clone_from(&processor.name));
            Ok::<_, StoreError>(letters)
        };
        Box::pin(async { Ok(self.run_to_end(list).await??) })
    }

    pub(super) fn resolve(
        &self,
        key: &str,
        resolution: Resolution,
    ) -> BoxFuture<'_, Result<(), Error>> {
        let (processor, kind, key) = (self.processor.clone(), self.kind.clone(), key.to_owned());
        let resolve = async move {
            limits::check("a handler's key", key.len(), limits::ID)?;
            let unknown = || Invalid::unknown("parked key", &key);
            let Kind::Handler(shared) = kind else { return Err(unknown().into()) };
            let marks = HandlerMarks::of(&processor.node, &shared.declaration);
            let seen = marks.letter(&key).await?.ok_or_else(unknown)?;
            let resolved = DeadLetter { resolution: Some(resolution), ..seen.clone() };
            // The request is about the letter that was there, so it is not applied to the next one.
            let swapped = marks.replace_letter(&key, Some(&seen), Some(&resolved)).await;
            // A swap that failed may have been stored all the same.
            let _ = shared.resolutions.send(key);
            match swapped? {
                Swap::Done => Ok(()),
                Swap::Stale => {
                    Err(Invalid::malformed("the request", "the dead letter has just changed")
                        .into())
                }
            }
        };
        Box::pin(async { self.run_to_end(resolve).await? })
    }
}
