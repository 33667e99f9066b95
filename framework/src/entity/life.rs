//! The end of an entity's life: the commit that closes it, and its tombstone.

use std::any::Any;
use std::collections::BTreeSet;

use super::Entities;
use super::call::Address;
use super::request::{Body, DecisionContext, Request};
use super::typed::{State, downcast};
use crate::base::Error;
use crate::domain::{Aggregate, EntityKey, Invalid, Position};
use crate::keyring::Erasures;
use crate::store::Commit;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Life {
    #[default]
    Open,
    Closed,
    Purged,
}

impl Life {
    pub(super) fn after(commit: &Commit) -> Self {
        match commit.has_marker() {
            false => Self::Open,
            true if commit.closes() => Self::Closed,
            true => Self::Purged,
        }
    }

    pub(crate) fn check_open(self, entity: &EntityKey) -> Result<(), Invalid> {
        match self {
            Self::Open => Ok(()),
            Self::Closed => Err(Invalid::Closed { entity: entity.clone() }),
            Self::Purged => Err(Invalid::Purged { entity: entity.clone() }),
        }
    }

    pub(super) fn check_readable(self, entity: &EntityKey) -> Result<(), Invalid> {
        if self == Self::Purged { self.check_open(entity) } else { Ok(()) }
    }
}

impl DecisionContext<'_> {
    /// Ends the draft with the marker, and has it cancel every timer that may be pending.
    pub fn close(&mut self) -> Result<(), Invalid> {
        if self.entity.aggregate() == Erasures::NAME {
            let reason = "the record of erasures is never closed";
            return Err(Invalid::malformed("the request", reason));
        }
        let timers = self.durable.system.timers.keys().chain(self.unsettled_timer_keys);
        self.draft.close(timers.cloned().collect::<BTreeSet<_>>())
    }
}

/// Takes an entity one step towards its end, unless it is there. Its outcome is what it found.
struct Advance {
    /// With `Open` it only looks.
    to: Life,
    found: Life,
}

impl Body for Advance {
    fn decide(&mut self, on: &mut DecisionContext) -> Result<(), Invalid> {
        self.found = on.life;
        match (on.life, self.to) {
            (Life::Open, Life::Closed) => on.close()?,
            (Life::Closed, Life::Purged) => on.draft.make_tombstone(),
            (Life::Open, Life::Purged) => return Err(not_closed(on.entity)),
            _ => return Ok(()),
        }
        (on.durable.aggregate.stage_nothing)(on)
    }

    fn finish(&mut self, _: &dyn State) {}

    fn outcome(&mut self) -> &mut dyn Any {
        &mut self.found
    }
}

pub(crate) fn not_closed(entity: &EntityKey) -> Invalid {
    Invalid::malformed("the purge", format_args!("{entity} is not closed: close it first"))
}

impl Address {
    /// Gives what the entity was before, and the position of its last commit afterwards.
    pub(super) async fn advance(&self, to: Life) -> Result<(Life, Position), Error> {
        let (mut request, head) = self.ask(Request::plain(Advance { to, found: to })).await?;
        Ok((*downcast(request.body.outcome()), head.position))
    }
}

impl Entities {
    /// How far the entity's life has got, and the position of its last commit.
    pub async fn life(&self, entity: &EntityKey) -> Result<(Life, Position), Error> {
        self.address_of(entity).advance(Life::Open).await
    }

    /// Gives a closed entity its tombstone unless it has one. Says what it found, and where that is.
    pub async fn append_tombstone(&self, entity: &EntityKey) -> Result<(Life, Position), Error> {
        self.address_of(entity).advance(Life::Purged).await
    }
}
