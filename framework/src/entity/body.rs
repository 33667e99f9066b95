//! What the runtime asks of a command, a read, a timer or a transaction.

use std::any::Any;

use super::decision::DecisionContext;
use super::transaction::UntypedParticipants;
use super::typed::EntityState;
use crate::domain::Invalid;

/// The part of a request that knows the application's types.
pub(super) trait Body: Send {
    /// Whether it must wait until no change to a timer is on its way.
    fn reads_timers(&self) -> bool {
        false
    }

    /// The application's command, if it is one.
    fn command(&self) -> Option<&dyn Any> {
        None
    }

    /// Runs a transaction's closure, keeps the outcome, and says whether it was accepted.
    fn transact(&mut self, _parts: UntypedParticipants) -> Result<bool, Invalid> {
        unreachable!("only a transaction has participants")
    }

    /// Decides, and keeps the outcome until it may be told. It is called again after a conflict.
    fn decide(&mut self, on: &mut DecisionContext) -> Result<(), Invalid>;

    /// Hears that its outcome, and all that it was decided on, is durable.
    fn finish(&mut self, state: &dyn EntityState);

    /// Where its caller finds the outcome.
    fn outcome(&mut self) -> &mut dyn Any;
}
