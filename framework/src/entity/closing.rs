//! The requests that end an entity's life: closing it, and appending its tombstone.

use std::any::Any;

use super::address::Address;
use super::body::Body;
use super::decision::DecisionContext;
use super::life::Life;
use super::registry::Entities;
use super::request::Request;
use super::typed::{EntityState, downcast};
use crate::base::Error;
use crate::domain::{EntityKey, Invalid, Position};

/// Takes an entity one step towards its end, unless it is there. Its outcome is what it found.
struct AdvanceLife {
    /// With `Open` it only looks.
    to: Life,
    found: Life,
}

impl Body for AdvanceLife {
    fn decide(&mut self, on: &mut DecisionContext) -> Result<(), Invalid> {
        self.found = on.life;
        match (on.life, self.to) {
            (Life::Open, Life::Closed) => on.close()?,
            (Life::Closed, Life::Purged) => on.draft.is_tombstone = true,
            (Life::Open, Life::Purged) => return Err(not_closed(on.entity)),
            _ => return Ok(()),
        }
        (on.durable.aggregate.stage_nothing)(on)
    }

    fn finish(&mut self, _: &dyn EntityState) {}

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
        let (mut request, head) = self.ask(Request::plain(AdvanceLife { to, found: to })).await?;
        Ok((*downcast(request.body.outcome()), head.position))
    }
}

impl Entities {
    /// How far the entity's life has got, and the position of its last commit.
    pub async fn life(&self, entity: &EntityKey) -> Result<(Life, Position), Error> {
        self.address_of(entity).advance(Life::Open).await
    }

    /// Gives a closed entity its tombstone unless it has one. Says what it found, and where.
    pub async fn append_tombstone(&self, entity: &EntityKey) -> Result<(Life, Position), Error> {
        self.address_of(entity).advance(Life::Purged).await
    }
}
