//! Whether a handler or a read model has work left, for those who wait until the app has settled.

use std::time::Duration;

use super::Running;
use super::marks::HandlerMarks;
use super::running::Kind;
use crate::base::Error;
use crate::domain::{Position, Slice, Slices};
use crate::processor::{Processor, StuckDelivery};

impl Running {
    /// Describes it if it has not dealt with all through `end`, or has a dead letter to carry out.
    pub async fn unfinished_work(&self, end: Position) -> Result<Option<String>, Error> {
        let (processor, Processor { node, name, .. }) = (&self.processor, &*self.processor);
        if processor.lowest(Slices::ALL) < end {
            // A read model that hangs must leave the time to say so.
            self.refresh(node.settings.timeout / 4).await;
        }
        let Kind::Handler(shared) = &self.kind else {
            return processor.unfinished_work(&format!("the read model {name}"), end).await;
        };
        let title = format!("the handler {name}");
        let mut work = processor.unfinished_work(&title, end).await?;
        if work.is_none() {
            // The checkpoint has passed a parked key's events, so it says nothing of their retry.
            let letters = HandlerMarks::of(node, &shared.declaration).letters().await?;
            for letter in letters.iter().filter(|letter| letter.resolution.is_some()) {
                processor.check_can_work(&title, Slice::of(&letter.key).into())?;
                work = Some(format!("{title}, which has yet to catch up on {:?}", letter.key));
            }
        }
        Ok(work.map(|work| match shared.in_flight.older_than(Duration::ZERO).first() {
            Some(StuckDelivery { key, last_error: Some(error), .. }) => {
                format!("{work} (its delivery for {key:?} has failed: {error})")
            }
            Some(StuckDelivery { key, .. }) => {
                format!("{work} (its delivery for {key:?} has not returned)")
            }
            None => work,
        }))
    }
}
