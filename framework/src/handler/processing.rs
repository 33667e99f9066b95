//! The handle through which a handler or a read model is operated.

use std::fmt;
use std::sync::Arc;

use super::dead_letter::Resolution;
use super::{DeadLetter, Running};
use crate::base::Error;
use crate::domain::{Invalid, Position};

/// A handler or a read model at work. Clones are cheap.
#[derive(Clone)]
pub struct Processing {
    pub(crate) running: Result<Arc<Running>, Invalid>,
}

impl Processing {
    fn running(&self) -> Result<&Running, Invalid> {
        self.running.as_deref().map_err(Clone::clone)
    }

    /// Waits until it has dealt with everything through `position`, or parked it. It fails with
    /// [`Error::Behind`] when the app's timeout passes.
    pub async fn reached(&self, position: Position) -> Result<(), Error> {
        self.running()?.reached(position).await
    }

    /// Waits, with no deadline, until it has dealt with all that is in the journal now. It fails
    /// if a shard halts short of that.
    pub async fn caught_up(&self) -> Result<(), Error> {
        self.running()?.caught_up().await
    }

    /// Stops this node's shards, and returns once their attempts have ended. An attempt that goes
    /// on for half of the app's timeout is cancelled, and made again after [`resume`](Self::resume).
    pub async fn pause(&self) -> Result<(), Error> {
        self.running()?.pause().await;
        Ok(())
    }

    /// Lets this node's paused shards go on, and its halted ones try again.
    pub async fn resume(&self) -> Result<(), Error> {
        self.running()?.processor.resume();
        Ok(())
    }

    /// The first undelivered event of each parked key.
    pub async fn dead_letters(&self) -> Result<Vec<DeadLetter>, Error> {
        self.running()?.dead_letters().await
    }

    /// Has a parked key's dead letter delivered again, and then the events behind it. The letter
    /// stays listed until they are through.
    pub async fn retry(&self, key: &str) -> Result<(), Error> {
        self.running()?.resolve(key, Resolution::Retry).await
    }

    /// Skips a parked key's dead letter, and has the events behind it delivered.
    pub async fn discard(&self, key: &str) -> Result<(), Error> {
        self.running()?.resolve(key, Resolution::Discard).await
    }
}

impl fmt::Debug for Processing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Processing")
            .field(&self.running().map(|running| &running.processor.name))
            .finish()
    }
}
