//! The view of the entities that are closed and not yet purged, in the order of their closing.

use std::sync::Arc;

use ractor::ActorCell;
use serde::{Deserialize, Serialize};

use super::Policy;
use crate::domain::{AnyIndex, Codec, Index, Position, Projection, Sources, Timestamp};
use crate::journal::Node;
use crate::store::StoreError;
use crate::view::{Core, Fold, Items, RowSource, typed_mut};

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClosedEntities {
    aggregate: String,
    pub(super) at: Timestamp,
    /// Of the commit that closed it.
    pub(super) position: Position,
}

impl ClosedEntities {
    pub(super) const BY_TIME: Index<Self, (String, Timestamp)> =
        Index::new("time", |closed| vec![(closed.aggregate.clone(), closed.at)]);

    /// Starts the view for the aggregates that have a policy.
    pub async fn open(
        node: &Arc<Node>,
        supervisor: &ActorCell,
        policies: &[Policy],
    ) -> Result<Arc<Core>, StoreError> {
        // The fold itself removes the row that a tombstone touches.
        let source = RowSource {
            keys: |entry, index, touches| {
                let entity = &entry.stored.entity;
                touches.push(index, &(entity.aggregate().to_owned(), entity.id().to_owned()));
                Ok(())
            },
            apply: |row, entry, _| {
                let (aggregate, at) = (entry.aggregate().to_owned(), entry.stored.commit.time);
                **typed_mut::<Self>(row) = Self { aggregate, at, position: entry.position() };
                Ok(())
            },
        };
        let mut fold = Fold::of::<Self>();
        fold.items = Items::Markers;
        policies.iter().for_each(|policy| fold.add_source(policy.schema, source));
        Core::open(node, supervisor.clone(), fold).await
    }
}

impl Projection for ClosedEntities {
    // No projection of an application can have this name.
    const NAME: &'static str = "$closed";
    const CODEC: Codec = Codec::Bincode;
    const ACCEPTS_PURGED: bool = true;

    /// The entity's aggregate and id.
    type Key = (String, String);

    fn sources(_: &mut impl Sources<Self>) {}

    fn indexes() -> Vec<AnyIndex<Self>> {
        vec![Self::BY_TIME.into()]
    }
}
