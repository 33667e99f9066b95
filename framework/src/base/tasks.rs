//! Background tasks that end with their app.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Error, Obstacle};
use crate::domain::Invalid;

#[derive(Clone)]
pub(crate) struct Tasks {
    pub runtime: Handle,
    /// Cancelled when the app ends, however it does.
    pub stopped: CancellationToken,
}

impl Tasks {
    pub fn on_this_runtime() -> Self {
        Self { runtime: Handle::current(), stopped: CancellationToken::new() }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.stopped.clone().run_until_cancelled_owned(task));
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
