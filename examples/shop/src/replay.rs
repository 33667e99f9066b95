//! Sending rows as commands: many at a time, each counted once, and in order within an invoice.
//!
//! Waiting for each receipt would cost a sync of the disk per row. So rows are enqueued ahead of
//! their answers, and the store syncs hundreds together. Two options make that safe: `once` lets a
//! row be sent again, and `follows` keeps it from overtaking one that has to be.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::time::{Duration, Instant};

use evenfold::{App, Obstacle, Pending, SendError};

use crate::basket::{AddLine, Basket, Refusal};
use crate::sale::Row;

/// The most rows that are sent and not yet answered.
pub const WINDOW: usize = 2048;

/// How long the replay goes on without any receipt before it gives up.
const RETRY_FOR: Duration = Duration::from_secs(60);
/// The pause before rows are sent again.
const PAUSE: Duration = Duration::from_millis(200);

/// Rows on their way into a shop.
pub struct Replay<'a> {
    app: &'a App,
    /// Oldest first.
    window: VecDeque<Sent>,
    /// For each invoice in the window, the key of its newest row.
    newest: HashMap<String, String>,
    started: Instant,
    /// When the first row since the last receipt failed.
    failing_since: Option<Instant>,
    tally: Tally,
}

struct Sent {
    row: Row,
    answer: Result<Pending<Basket, u32>, SendError<Refusal>>,
}

impl<'a> Replay<'a> {
    /// A replay that has sent nothing yet.
    pub fn new(app: &'a App) -> Self {
        let (window, newest, tally) = Default::default();
        Self { app, window, newest, started: Instant::now(), failing_since: None, tally }
    }

    /// Sends a row, as soon as the window has room. An error is about an earlier row.
    pub async fn send(&mut self, row: Row) -> Result<(), ReplayError> {
        self.settle_down_to(WINDOW - 1).await?;
        self.enqueue(row);
        Ok(())
    }

    /// Waits until every row is durable.
    pub async fn finish(mut self) -> Result<Tally, ReplayError> {
        self.settle_down_to(0).await?;
        Ok(Tally { time: self.started.elapsed(), ..self.tally })
    }

    fn enqueue(&mut self, row: Row) {
        let basket = self.app.entity::<Basket>(&row.sale.invoice);
        let mut command = basket.send(AddLine(row.sale.line())).once(&row.key);
        if let Some(previous) = self.newest.insert(row.sale.invoice.clone(), row.key.clone()) {
            command = command.follows(&previous);
        }
        self.window.push_back(Sent { row, answer: command.enqueue() });
    }

    async fn settle_down_to(&mut self, rows: usize) -> Result<(), ReplayError> {
        let mut failed = Vec::new();
        while self.window.len() > rows {
            self.settle_oldest(&mut failed).await?;
            if !failed.is_empty() {
                // Later rows of its invoice fail with it. All go again, in their first order.
                while !self.window.is_empty() {
                    self.settle_oldest(&mut failed).await?;
                }
                tokio::time::sleep(PAUSE).await;
                failed.drain(..).for_each(|row| self.enqueue(row));
            }
        }
        Ok(())
    }

    /// Waits for the oldest row's answer, and adds the row to `failed` if it is worth another try.
    async fn settle_oldest(&mut self, failed: &mut Vec<Row>) -> Result<(), ReplayError> {
        let Some(Sent { row, answer }) = self.window.pop_front() else { return Ok(()) };
        if self.newest.get(&row.sale.invoice) == Some(&row.key) {
            self.newest.remove(&row.sale.invoice);
        }
        let answer = async { answer?.await }.await;
        self.failing_since =
            answer.is_err().then(|| self.failing_since.unwrap_or_else(Instant::now));
        let may_retry = self.failing_since.is_none_or(|since| since.elapsed() < RETRY_FOR);
        match answer {
            Ok(receipt) if receipt.repeated => self.tally.repeated += 1,
            Ok(_) => self.tally.new += 1,
            // The key makes it harmless to repeat a command that is in doubt.
            Err(SendError::NotApplied(obstacle) | SendError::InDoubt(obstacle))
                if may_pass(&obstacle) && may_retry =>
            {
                failed.push(row);
            }
            Err(SendError::Rejected(refusal)) => {
                return Err(ReplayError::Refused { invoice: row.sale.invoice, refusal });
            }
            Err(cause) => return Err(ReplayError::Failed { invoice: row.sale.invoice, cause }),
        }
        Ok(())
    }
}

fn may_pass(obstacle: &Obstacle) -> bool {
    match obstacle {
        Obstacle::Store(error) => error.is_transient(),
        Obstacle::Stopped => false,
        _ => true,
    }
}

/// What a replay did.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Tally {
    /// The rows that it stored.
    pub new: u64,
    /// The rows that were stored already.
    pub repeated: u64,
    /// How long it took.
    pub time: Duration,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { new, repeated, time } = self;
        let (rows, seconds) = (new + repeated, time.as_secs_f64());
        let rate = rows as f64 / seconds.max(f64::EPSILON);
        write!(f, "Sent {rows} rows in {seconds:.2} s, at {rate:.0} commands per second: ")?;
        write!(f, "{new} new, {repeated} already stored.")
    }
}

/// Why a replay stopped. What it had stored stays, and running it again counts nothing twice.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    /// A basket refused a row.
    #[error("invoice {invoice} refused a row: {refusal}")]
    Refused {
        /// The row's invoice.
        invoice: String,
        /// The basket's reason.
        refusal: Refusal,
    },
    /// A row could not be stored.
    #[error("gave up on invoice {invoice}, and it is safe to replay the same files: {cause}")]
    Failed {
        /// The row's invoice.
        invoice: String,
        /// The last try's error.
        cause: SendError<Refusal>,
    },
}
