//! Firing an entity's timer.

use std::any::Any;

use super::body::Body;
use super::decision::DecisionContext;
use super::durable::Durable;
use super::life::Life;
use super::typed::EntityState;
use crate::base::Propagated;
use crate::domain::{Invalid, Metadata};
use crate::store::TimerChange;

/// A timer that fires. Its outcome is whether it was still pending and due.
pub(super) struct FireTimer {
    pub key: String,
    pub propagated: Propagated,
    pub has_fired: bool,
}

/// The entity, not the scheduler, knows whether a timer is pending, so none fires twice.
impl Body for FireTimer {
    fn reads_timers(&self) -> bool {
        true
    }

    fn decide(&mut self, on: &mut DecisionContext) -> Result<(), Invalid> {
        let Durable { aggregate, system, .. } = on.durable;
        let timer = system.timers.get(&self.key).filter(|timer| timer.record.due <= on.now);
        // A view that has missed the commit which closed the entity still has its timers.
        self.has_fired = timer.is_some() || on.life != Life::Open;
        let Some(timer) = timer else { return Ok(()) };
        // First, so that the decision can set the same key again.
        on.draft.timers.push(TimerChange { key: self.key.clone(), set: None });
        let entries = timer.entries().iter().map(|(name, value)| (name, value));
        let entries = self.propagated.among(entries);
        let metadata = Metadata::caused_by(timer.set_by, timer.correlation.as_deref(), entries);
        on.draft.metadata = Some(Box::new(metadata));
        (aggregate.fire)(on, &timer.record)
    }

    fn finish(&mut self, _: &dyn EntityState) {}

    fn outcome(&mut self) -> &mut dyn Any {
        &mut self.has_fired
    }
}
