//! Supervised background tasks, which end with their app.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{Error, Obstacle};
use crate::domain::Invalid;
use crate::store::detach;

#[derive(Clone)]
pub(crate) struct Tasks {
    pub runtime: Handle,
    /// Cancelled when the app ends, however it does.
    pub stopped: CancellationToken,
    failure: Arc<OnceLock<String>>,
}

impl Tasks {
    pub fn on_this_runtime() -> Self {
        let (stopped, failure) = Default::default();
        Self { runtime: Handle::current(), stopped, failure }
    }

    /// Runs a task until the app ends. If it panics the app stops, because nothing would do its
    /// job, and whoever relies on it would wait for ever.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_boxed(Box::pin(task));
    }

    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) {
        let tasks = self.clone();
        self.runtime.spawn(async move {
            let task = guarded_async("a background task", task);
            if let Some(Err(panic)) = tasks.stopped.run_until_cancelled(task).await {
                tasks.fail(&panic);
            }
        });
    }

    /// Stops the app, and keeps the reason.
    pub fn fail(&self, reason: &dyn std::fmt::Display) {
        tracing::error!(%reason, "the app stops");
        let _ = self.failure.set(reason.to_string());
        self.stopped.cancel();
    }

    /// Starts `work` in a task of its own, so that it holds nothing if the caller stops polling.
    ///
    /// Dropping the result cancels the work. A panic in it is resumed in the caller.
    pub fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> BoxFuture<'static, Result<T, Error>> {
        let (task, result) = detach(Box::pin(work));
        self.spawn_in_current_span(task);
        Box::pin(async { result.await.ok_or(Obstacle::Stopped.into()) })
    }

    fn spawn_in_current_span(&self, task: BoxFuture<'static, ()>) {
        self.spawn(task.in_current_span());
    }

    /// The panic or the loss of commits that stopped the app, if one did.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    /// Waits for `work`, unless the app ends first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        self.stopped.run_until_cancelled(work).await.ok_or(Obstacle::Stopped.into())
    }
}

/// [`guarded`](crate::domain::guarded), for code that is awaited.
pub(crate) async fn guarded_async<T>(
    during: &'static str,
    code: impl Future<Output = T>,
) -> Result<T, Invalid> {
    AssertUnwindSafe(code).catch_unwind().await.map_err(|panic| Invalid::panicked(during, &*panic))
}

/// The instant `timeout` from now, where a timeout too long to add means about never.
pub(crate) fn deadline_after(timeout: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    Instant::now() + timeout.min(CENTURY)
}
