//! The one mechanism under views, handlers and timers: shard actors that feed a sink from the
//! journal, each with its own cursor, and leases that spread them over nodes.

mod backlog;
mod control;
mod deferred;
mod handover;
mod heartbeat;
mod lazy;
mod leases;
mod membership;
mod roster;
mod settled;
mod shard;
mod sink;
mod start;
mod state;
mod status;

pub use state::ShardState;
pub use status::{ProcessorStatus, RebuildEnd, RebuildStatus, ShardStatus, StuckDelivery};

pub(crate) use control::Processor;
pub(crate) use handover::{generation, has_live_member, until_deserted};
pub(crate) use leases::until_joined;
pub(crate) use sink::{Sink, SinkError, Sinks};
pub(crate) use start::Plan;
pub(crate) use status::MOST_LISTED;
