//! Where the embedded store does work that blocks.

use crate::store::error::{StoreError, StoreErrorKind};

/// Runs `work` off the async workers. Every call into an engine goes through here or a thread.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| StoreErrorKind::Closed.because(error))?
}

pub fn spawn_thread(
    name: &str,
    run: impl FnOnce() + Send + 'static,
) -> Result<std::thread::JoinHandle<()>, StoreError> {
    std::thread::Builder::new().name(name.to_owned()).spawn(run).map_err(|error| {
        StoreErrorKind::Unavailable.because(format_args!("cannot start a thread: {error}"))
    })
}
