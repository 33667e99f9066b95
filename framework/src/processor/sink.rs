//! What a shard feeds.
//!
//! These traits box their futures by hand. With the lifetime bounds that `async_trait` adds, the
//! compiler proves `Send` for the whole app again in each method, which nearly doubles the time
//! to check this crate.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::Processor;
use crate::base::{Error, Failure};
use crate::domain::Slices;
use crate::journal::FeedBatch;
use crate::store::{Checkpoints, StoreError};

/// Why a sink cannot go on. It is dropped, and a new one starts from the stored checkpoints.
pub(crate) enum SinkError {
    /// Someone else has moved its checkpoints.
    Stale,
    /// Something that it depends on has failed for now.
    Retry(String),
    /// It cannot get past a commit.
    Halt(Box<Failure>),
}

impl From<StoreError> for SinkError {
    fn from(error: StoreError) -> Self {
        Self::Retry(error.to_string())
    }
}

impl From<Failure> for SinkError {
    fn from(failure: Failure) -> Self {
        Self::Halt(Box::new(failure))
    }
}

impl From<Error> for SinkError {
    fn from(error: Error) -> Self {
        match error {
            Error::Halted(failure) => Self::Halt(failure),
            other => Self::Retry(other.to_string()),
        }
    }
}

pub(crate) trait Sinks: Send + Sync + 'static {
    fn open(
        &self,
        processor: Arc<Processor>,
        slices: Slices,
    ) -> BoxFuture<'_, Result<Box<dyn Sink>, SinkError>>;
}

pub(crate) trait Sink: Send {
    /// What it has stored. Only its own slices count.
    fn checkpoints(&self) -> &Checkpoints;

    /// Takes the next batch of commits, skipping what a slice has passed already.
    fn take(&mut self, batch: FeedBatch) -> BoxFuture<'_, Result<(), SinkError>>;

    fn has_room(&self) -> bool {
        true
    }

    /// Waits until there is something to [`poll`](Self::poll). It may be cancelled.
    fn ready(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::pending())
    }

    fn poll(&mut self) -> BoxFuture<'_, Result<(), SinkError>> {
        Box::pin(async { Ok(()) })
    }

    /// Ends its work gracefully.
    fn finish(&mut self) -> BoxFuture<'_, Result<(), SinkError>> {
        Box::pin(async { Ok(()) })
    }
}

impl Processor {
    /// Cuts short a sink's long preparation when its shards are paused or stopped.
    pub async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Result<T, SinkError> {
        let mut desired = self.desired.subscribe();
        tokio::select! {
            done = work => Ok(done),
            _ = desired.wait_for(|it| it.is_stopped || it.is_paused) => Err(SinkError::Stale),
        }
    }
}
