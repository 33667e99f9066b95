//! Whether a processor has work left, for those who wait until the app has settled.

use super::{Processor, ShardState};
use crate::base::Error;
use crate::domain::{Position, Slices};

impl Processor {
    /// Describes it, as `title`, if it is short of `end`. It fails if waiting cannot help.
    pub async fn unfinished_work(
        &self,
        title: &str,
        end: Position,
    ) -> Result<Option<String>, Error> {
        let mut behind = Vec::new();
        for (index, &slices) in self.shards.iter().enumerate() {
            if self.lowest(slices) < end {
                self.check_can_work(title, slices)?;
                behind.push(self.progress.borrow().states[index].clone());
            }
        }
        if behind.is_empty() {
            return Ok(None);
        }
        self.request_checkpoint(Slices::ALL, end).await;
        let why = behind.iter().find_map(|state| match state {
            ShardState::Retrying(reason) => Some(format!(", which has failed: {reason}")),
            ShardState::Elsewhere => Some(", which is left to another node".to_owned()),
            _ => None,
        });
        Ok(Some(format!("{title}{}", why.unwrap_or_default())))
    }

    /// Fails if a shard of `slices` has halted, or is paused on this node.
    pub fn check_can_work(&self, title: &str, slices: Slices) -> Result<(), Error> {
        if let Some(failure) = self.failure(slices) {
            return Err(failure.into());
        }
        // The shards' states would still say so for a moment after a resumption.
        let desired = self.desired.borrow();
        let mut shards = self.shards.iter().zip(&desired.owned);
        if desired.is_paused && shards.any(|(shard, is_owned)| *is_owned && shard.overlaps(slices))
        {
            let waiting_for = vec![format!("{title}, which is paused")];
            return Err(Error::Unsettled { waiting_for });
        }
        Ok(())
    }
}
