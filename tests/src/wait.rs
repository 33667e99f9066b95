//! Waiting on conditions. The limit only turns a hang into a failure.

use std::time::Duration;

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// The result of something that must end.
pub async fn in_time<T>(what: &str, work: impl IntoFuture<Output = T>) -> T {
    let ended = tokio::time::timeout(TIME_LIMIT, work).await;
    ended.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

/// Waits until a condition holds.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}
