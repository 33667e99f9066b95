//! Lets the server drop the messages that removed marks, once that is safe.
//!
//! The server does not write down that a newer message has replaced a mark's old one. After a crash
//! it works that out from its files, so if the removal has gone from them first, the old value comes
//! back. A removal is therefore kept until it is the stream's first message: by then every older
//! value is in a file that has been deleted, or in the removal's own. To get it there, the marks in
//! front of it are written again.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::retry::Retry;
use super::stream::{ALL, Stream};
use super::write::{OutgoingMessage, Written, expecting};

/// Any release reads this as no value.
pub(super) const KEPT_REMOVAL: &[u8] = &[0];
const REMOVAL_LIFETIME: &str = "5s";
/// Enough that removals stay fewer than marks, at a constant cost for each.
const STEPS_PER_REMOVAL: usize = 4;

#[derive(Default)]
pub(super) struct Sweep(Mutex<SweepState>);

#[derive(Default)]
struct SweepState {
    steps: usize,
    /// The sequence of this node's latest removal.
    through: u64,
    is_running: bool,
}

impl Sweep {
    /// Takes a few steps in the background towards the removal at `sequence`.
    pub fn after_removal(self: &Arc<Self>, stream: &Arc<Stream>, sequence: u64) {
        let mut work = self.0.lock();
        work.steps += STEPS_PER_REMOVAL;
        work.through = work.through.max(sequence);
        if !std::mem::replace(&mut work.is_running, true) {
            tokio::spawn(self.clone().run(stream.clone()));
        }
    }

    async fn run(self: Arc<Self>, stream: Arc<Stream>) {
        while let Some(through) = self.take_step() {
            if !step(&stream, through).await {
                let mut work = self.0.lock();
                if work.through == through {
                    work.steps = 0;
                }
            }
        }
    }

    fn take_step(&self) -> Option<u64> {
        let mut work = self.0.lock();
        work.is_running = work.steps > 0;
        work.steps = work.steps.checked_sub(1)?;
        Some(work.through)
    }
}

/// Moves the stream's first message to its end, and says whether to go on. What a failure leaves
/// undone, a later removal does.
async fn step(stream: &Stream, through: u64) -> bool {
    let first = stream.next(ALL, 1).await.ok().flatten();
    let Some(first) = first.filter(|first| first.sequence <= through) else { return false };
    let message = match &first.data[..] {
        [] | KEPT_REMOVAL => expiring_removal(first.subject, first.sequence),
        _ => {
            let headers = expecting(first.sequence);
            OutgoingMessage { subject: first.subject, headers, data: first.data }
        }
    };
    let written = stream.write(&[message], Retry::new()).await;
    matches!(written, Written::At(_) | Written::Conflict { .. })
}

/// A removal that follows the message at `sequence`, and that the server soon drops.
pub(super) fn expiring_removal(subject: String, sequence: u64) -> OutgoingMessage {
    let mut headers = expecting(sequence);
    headers.insert("Nats-TTL", REMOVAL_LIFETIME);
    OutgoingMessage { subject, headers, data: Bytes::new() }
}
