//! Whether a timer is due, for those who wait until the app has settled.

use super::{BrokenTimer, PendingTimer, Timers};
use crate::base::Error;
use crate::domain::Position;

impl Timers {
    /// Describes a timer that is broken or due. It asks the view, which has every node's timers.
    pub async fn unfinished_work(&self, end: Position) -> Result<Option<String>, Error> {
        if let Some(BrokenTimer { entity, key, last_error, .. }) = self.broken().first() {
            return Ok(Some(format!(
                "the timer {key:?} of {entity}, which has failed: {last_error}"
            )));
        }
        if let Some(work) = self.view().unfinished_work(end).await? {
            return Ok(Some(work));
        }
        let now = self.processor.node.settings.clock.now();
        let first = self.pending(1).await?.pop().filter(|timer| timer.due <= now);
        Ok(first.map(|PendingTimer { entity, key, due }| {
            format!("the timer {key:?} of {entity}, which was due at {due}")
        }))
    }
}
