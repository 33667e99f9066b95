//! The time that decisions see and timers wait for.

use std::time::{Duration, SystemTime};

use tokio::sync::watch;

use crate::domain::Timestamp;

/// Tells decisions and timers the time. The default is the system's clock.
///
/// In a test, give the app a manual one, and advance it to fire timers:
///
/// ```
/// use evenfold::{App, Clock, Timestamp};
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let clock = Clock::manual(Timestamp::EPOCH);
/// let app = App::builder().clock(clock.clone()).open("memory:").await?;
///
/// clock.advance(Duration::from_mins(30));
/// app.settled().await?; // Every timer that became due has fired.
/// assert_eq!(clock.now(), Timestamp::EPOCH + Duration::from_mins(30));
/// # Ok(()) }
/// ```
///
/// Timeouts, retries and leases do not use it.
#[derive(Debug, Clone, Default)]
pub struct Clock {
    manual: Option<watch::Sender<Timestamp>>,
}

impl Clock {
    /// A clock that stands at `start` until it, or a clone of it, is [advanced](Self::advance).
    pub fn manual(start: Timestamp) -> Self {
        Self { manual: Some(watch::Sender::new(start)) }
    }

    /// The time now.
    pub fn now(&self) -> Timestamp {
        self.manual.as_ref().map_or_else(|| SystemTime::now().into(), |time| *time.borrow())
    }

    /// Moves a manual clock forward, which fires the timers that become due.
    ///
    /// # Panics
    ///
    /// On the system's clock.
    pub fn advance(&self, by: Duration) {
        let time = self.manual.as_ref().expect("only a manual clock can be advanced");
        time.send_modify(|time| *time = *time + by);
    }

    pub(crate) async fn reach(&self, due: Timestamp) {
        /// The system's clock can be set, or the machine suspended, during a sleep.
        const LONGEST_SLEEP: Duration = Duration::from_secs(10);
        if let Some(time) = &self.manual {
            let _ = time.subscribe().wait_for(|now| *now >= due).await;
        }
        while self.now() < due {
            tokio::time::sleep(due.since(self.now()).min(LONGEST_SLEEP)).await;
        }
    }
}
