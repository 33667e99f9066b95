//! Read models in the application's own database, which keep their own checkpoint.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::provenance::Provenance;
use super::{HandlerError, explain};
use crate::base::{Failure, guarded_async};
use crate::domain::{Invalid, Position, Slices};
use crate::journal::{self, Commits, Node, Recorded};
use crate::personal::PersonalData;
use crate::processor::{Processor, Sink, SinkError, Sinks};
use crate::store::Checkpoints;

/// A read model in your own database, in which each commit takes effect exactly once.
///
/// It stores its checkpoint in the same transaction as its changes. Implement it with
/// [`#[async_trait]`](macro@crate::async_trait). Here a mutex stands in for the database:
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # use std::sync::Arc;
/// # use tokio::sync::Mutex;
/// #[derive(Clone)]
/// struct CountEvents(Arc<Mutex<(Position, usize)>>);
///
/// #[evenfold::async_trait]
/// impl ReadModel for CountEvents {
///     fn select(&self, all: Commits) -> Commits {
///         all.of::<Account>()
///     }
///
///     async fn checkpoint(&self) -> Result<Position, HandlerError> {
///         Ok(self.0.lock().await.0)
///     }
///
///     async fn apply(&self, batch: &Batch) -> Result<(), HandlerError> {
///         let mut stored = self.0.lock().await;
///         let (checkpoint, mut count) = *stored;
///         if checkpoint != batch.after {
///             return Err("another node has moved the checkpoint".into());
///         }
///         for commit in &batch.commits {
///             count += commit.facts::<Account>()?.len();
///         }
///         *stored = (batch.through, count);
///         Ok(())
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Outcome {
/// let model = CountEvents(Arc::new(Mutex::new((Position::START, 0))));
/// let builder = App::builder().aggregate::<Account>().read_model("count", model.clone());
/// let app = builder.open("memory:").await?;
///
/// let receipt = app.entity::<Account>("ada").send(Deposit(50)).await?;
/// app.handler("count").reached(receipt.position).await?;
/// assert_eq!(model.0.lock().await.1, 1);
/// # Ok(()) }
/// ```
///
/// After an error it is asked for its checkpoint again, with back-off. A panic, or an error that
/// is an [`Invalid`], halts it at the commit that caused it.
#[async_trait]
pub trait ReadModel: Send + Sync + 'static {
    /// Narrows the commits that it is given, with [`of`](Commits::of) and [`tagged`](Commits::tagged).
    fn select(&self, all: Commits) -> Commits;

    /// After a rename, the first name that it had. Keep it through later renames too.
    fn was(&self) -> Option<&str> {
        None
    }

    /// Whether it may start from before a [purge](crate::App::purge), and so miss the events of the
    /// purged entities. By default it halts instead. Later purges wait for it either way.
    fn accepts_purged(&self) -> bool {
        false
    }

    /// The `through` of the last batch that it stored, or [`Position::START`].
    async fn checkpoint(&self) -> Result<Position, HandlerError>;

    /// In one transaction: fails unless the stored checkpoint is `batch.after`, applies the
    /// commits, and stores `batch.through` as the checkpoint.
    async fn apply(&self, batch: &Batch) -> Result<(), HandlerError>;
}

/// A range of the journal, for a [`ReadModel`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The checkpoint from which it goes on.
    pub after: Position,
    /// The checkpoint after it.
    pub through: Position,
    /// The selected commits in between, perhaps none. No transaction is split between two batches.
    pub commits: Vec<Recorded>,
    personal: PersonalData,
}

impl Batch {
    /// Opens its events' [personal](crate::personal) values.
    pub fn personal(&self) -> &PersonalData {
        &self.personal
    }
}

pub(crate) struct ReadModelDeclaration {
    pub name: String,
    pub model: Arc<dyn ReadModel>,
}

impl ReadModelDeclaration {
    pub fn stored_name(&self) -> &str {
        self.model.was().unwrap_or(&self.name)
    }
}

/// Awaits the application's code, turning a panic into an error that is an [`Invalid`].
async fn attempt<T>(
    during: &'static str,
    code: impl Future<Output = Result<T, HandlerError>>,
) -> Result<T, HandlerError> {
    guarded_async(during, code).await?
}

/// A read model at work.
pub(super) struct Model {
    pub code: Arc<dyn ReadModel>,
    pub stored_name: String,
    pub personal: PersonalData,
}

impl Model {
    async fn checkpoint(&self) -> Result<Position, String> {
        attempt("checkpoint", self.code.checkpoint()).await.map_err(explain)
    }

    /// How far it is, if that can be told now and is a position in this journal.
    pub async fn checkpoints(&self, node: &Node) -> Option<Checkpoints> {
        let checkpoint = self.checkpoint().await.ok()?;
        let end = node.store.journal.end().await.ok()?;
        let provenance = Provenance::read(node, &self.stored_name).await.ok()?;
        provenance.objection(checkpoint, end).is_none().then(|| Checkpoints::all(checkpoint))
    }
}

impl Sinks for Arc<Model> {
    fn open(
        &self,
        processor: Arc<Processor>,
        _: Slices,
    ) -> BoxFuture<'_, Result<Box<dyn Sink>, SinkError>> {
        Box::pin(async move {
            let checkpoint = self.checkpoint().await.map_err(SinkError::Retry)?;
            let mut provenance = Provenance::read(&processor.node, &self.stored_name).await?;
            provenance.admit(&processor, checkpoint).await?;
            let (model, checkpoints) = (self.clone(), Checkpoints::all(checkpoint));
            let sink = ModelSink { model, processor, checkpoints, provenance };
            Ok(Box::new(sink) as _)
        })
    }
}

struct ModelSink {
    model: Arc<Model>,
    processor: Arc<Processor>,
    checkpoints: Checkpoints,
    provenance: Provenance,
}

impl Sink for ModelSink {
    fn checkpoints(&self) -> &Checkpoints {
        &self.checkpoints
    }

    /// A node of the first release may have joined since the last batch, and be the next owner.
    fn finish(&mut self) -> BoxFuture<'_, Result<(), SinkError>> {
        Box::pin(async move {
            self.provenance.offer(&self.processor, self.checkpoints.lowest(Slices::ALL)).await
        })
    }

    fn take(&mut self, batch: journal::FeedBatch) -> BoxFuture<'_, Result<(), SinkError>> {
        Box::pin(async move {
            self.provenance.offer(&self.processor, batch.through).await?;
            let mut ranges = batch.ranges();
            while let Some((entries, through)) = ranges.next() {
                let commits = entries
                    .iter()
                    .filter_map(|entry| Recorded::select(entry.clone(), &self.processor.selection));
                let batch = Batch {
                    after: self.checkpoints.lowest(Slices::ALL),
                    through,
                    commits: commits.collect(),
                    personal: self.model.personal.clone(),
                };
                let Err(error) = attempt("apply", self.model.code.apply(&batch)).await else {
                    self.checkpoints = Checkpoints::all(through);
                    continue;
                };
                let invalid = error
                    .downcast::<Invalid>()
                    .map_err(|error| SinkError::Retry(explain(error)))?;
                if !ranges.halve(entries, through) {
                    return Err(match entries.first() {
                        Some(first) => {
                            Failure::invalid(&self.processor.name, &first.stored, &invalid).into()
                        }
                        None => SinkError::Retry(invalid.to_string()),
                    });
                }
            }
            Ok(())
        })
    }
}
