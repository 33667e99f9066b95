//! What the runtime keeps of an aggregate's type.

use std::any::TypeId;

use super::aggregate_type::{AggregateType, SnapshotRules};
use super::command;
use super::live::LiveEntity;
use super::typed::{TypedInstance, parse_id};
use crate::domain::{Aggregate, Decide, NoTimer};
use crate::journal::Schema;

/// An aggregate that an app is to serve.
#[derive(Clone, Copy)]
pub(crate) struct Registration {
    pub schema: Schema,
    pub has_timers: bool,
    pub(super) aggregate: &'static AggregateType,
}

impl Registration {
    pub fn of<A: Decide<<A as Aggregate>::Timer>>() -> Self {
        let schema = Schema::of::<A>();
        let aggregate = match uses_snapshots(&schema) {
            true => const { &AggregateType::of::<A>() },
            false => const { &AggregateType { decode_state: None, ..AggregateType::of::<A>() } },
        };
        Self { schema, has_timers: TypeId::of::<A::Timer>() != TypeId::of::<NoTimer>(), aggregate }
    }
}

fn uses_snapshots(schema: &Schema) -> bool {
    let Some(field) = schema.outline.skipped() else { return true };
    tracing::warn!(
        aggregate = schema.name,
        field,
        "no snapshots are used, because they would lose a field that serde skips; store it, or \
         declare `#[snapshot(allow_skipped)]` if no decision depends on it"
    );
    false
}

impl AggregateType {
    const fn of<A: Decide<<A as Aggregate>::Timer>>() -> Self {
        Self {
            name: A::NAME,
            codec: A::CODEC,
            key_window: A::KEY_WINDOW,
            tags_revision: A::TAGS_REVISION,
            snapshots: SnapshotRules {
                revision: A::SNAPSHOTS.revision,
                every: A::SNAPSHOTS.every,
                after: A::SNAPSHOTS.after,
                on_passivation: A::SNAPSHOTS.on_passivation,
                first_version: A::SNAPSHOTS.first_version(),
            },
            cold: |aggregate, key| {
                let instance = TypedInstance::<A> { id: parse_id::<A>(key)?, state: None };
                Ok(Box::new(LiveEntity::cold(aggregate, key, instance)))
            },
            decode_state: match A::SNAPSHOTS.is_never() {
                true => None,
                false => Some(|codec, bytes| Ok(Box::new(codec.decode::<A>(bytes)?))),
            },
            fire: command::fire::<A>,
            stage_nothing: |on| command::stage::<A>(on, &[], &[], false),
        }
    }
}
