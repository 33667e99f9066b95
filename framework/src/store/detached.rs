//! Runs work in a task of its own, so that a caller who stops polling holds nothing.
//!
//! A future that is left half polled keeps its connection, or is handed a permit that it never
//! uses. A task runs to its end, and leaves only its result.

use std::panic::{AssertUnwindSafe, resume_unwind};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;

/// Splits `work` into a task to be spawned and its result, which is `None` if the task is dropped.
///
/// Dropping the result cancels the work, and a panic in the work is resumed where the result is awaited.
pub(crate) fn detach<T: Send + 'static>(
    work: BoxFuture<'static, T>,
) -> (BoxFuture<'static, ()>, impl Future<Output = Option<T>> + Send) {
    let (mut reply, result) = oneshot::channel();
    let task = async move {
        let outcome = tokio::select! {
            biased;
            () = reply.closed() => return,
            outcome = AssertUnwindSafe(work).catch_unwind() => outcome,
        };
        let _ = reply.send(outcome);
    };
    let result = async { Some(result.await.ok()?.unwrap_or_else(|panic| resume_unwind(panic))) };
    (Box::pin(task), result)
}
