//! Trying a call again.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::store::StoreError;

/// How long one call goes on trying: enough for a reconnection, and for most elections.
#[derive(Clone, Copy)]
pub(super) struct Retry {
    until: Instant,
    pause: Duration,
}

impl Retry {
    pub fn new() -> Self {
        Self { until: Instant::now() + Duration::from_secs(8), pause: Duration::from_millis(1) }
    }

    /// Makes attempts until one succeeds or there is to be no other.
    pub async fn run<T, F>(mut self, attempt: impl Fn() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        loop {
            let error = match attempt().await {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            self.back_off(error).await?;
        }
    }

    /// Pauses before another attempt, or gives `error` back if there is to be none.
    pub async fn back_off(&mut self, error: StoreError) -> Result<(), StoreError> {
        if !error.is_transient() || Instant::now() >= self.until {
            return Err(error);
        }
        sleep(self.pause.mul_f64(0.5 + fastrand::f64())).await;
        self.pause = (self.pause * 2).min(Duration::from_millis(250));
        Ok(())
    }
}
