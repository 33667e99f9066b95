//! Taking turns on an entity that several nodes write.
//!
//! A node that has lost a conflict must read before it can append again, and by then the winner's
//! next append is stored. So losers try again at once, and winners pause: after each append if they
//! have lately met a conflict themselves, and otherwise after a long run, because a node that
//! always wins never learns of the others. Commands that come during a pause travel together.

use std::time::Duration;

use tokio::time::Instant;

use crate::journal::AppendResult;

/// A run is long once it has both this many appends and this length.
const LONG_RUN: (u32, Duration) = (64, Duration::from_millis(200));
/// How many appends after a conflict are each followed by a pause.
const CONTENDED_APPENDS: u8 = 3;
/// A pause, as a multiple of the append before it: time for another node to lose the attempt that
/// it is making, catch up and try again.
const PAUSE_IN_APPENDS: std::ops::RangeInclusive<u32> = 2..=8;
/// An append can also be slow because the store was away.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// One entity's run of appends on this node.
pub(super) struct Fairness {
    /// When the run began, or will begin after a pause.
    begins: Instant,
    appends: u32,
    sent: Instant,
    contended_appends: u8,
}

impl Fairness {
    pub fn starting_now() -> Self {
        let now = Instant::now();
        Self { begins: now, appends: 0, sent: now, contended_appends: 0 }
    }

    /// When the next append may leave, if not now.
    pub fn next_append(&mut self) -> Option<Instant> {
        let now = Instant::now();
        self.sent = now.max(self.begins);
        (self.sent > now).then_some(self.sent)
    }

    /// Hears that its append leaves only at `later`, with another entity's. That pause counts as its
    /// own. Otherwise a group of many hot entities would wait out a pause for each of them.
    pub fn share_pause(&mut self, later: Instant) {
        (self.begins, self.sent, self.appends) = (later, later, 0);
    }

    /// Hears what became of an append, or of a check that stored nothing.
    pub fn completed(&mut self, result: &AppendResult) {
        match result {
            AppendResult::Committed(entries) if !entries.is_empty() => self.won(),
            AppendResult::Conflict => self.contended_appends = CONTENDED_APPENDS,
            _ => {}
        }
    }

    fn won(&mut self) {
        let now = Instant::now();
        self.appends = self.appends.saturating_add(1);
        let is_long = self.appends >= LONG_RUN.0 && now - self.begins >= LONG_RUN.1;
        if is_long || self.contended_appends > 0 {
            let pause = LONGEST_PAUSE.min((now - self.sent) * fastrand::u32(PAUSE_IN_APPENDS));
            (self.begins, self.appends) = (now + pause, 0);
            self.contended_appends = self.contended_appends.saturating_sub(1);
        }
    }
}
