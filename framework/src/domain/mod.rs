//! What an application's rules are written in. Nothing here is async or does I/O.

mod aggregate;
#[cfg(any(feature = "chrono", feature = "jiff", feature = "time"))]
mod calendar;
mod codec;
mod decision;
mod denial;
mod event;
mod index;
mod invalid;
mod key;
pub mod limits;
mod measure;
mod metadata;
mod outline;
pub(crate) mod personal;
mod position;
mod printed;
mod projection;
pub(crate) mod round_trip;
mod slice;
mod time;
mod transaction;
mod upcast;
mod uuid_text;
mod variant;
mod word;

pub use aggregate::{Aggregate, EntityKey, Evolve, Id, NoRejection, NoTimer, SnapshotPolicy};
pub use codec::Codec;
pub use decision::{Context, Decide, Decision, Effect, emit, emit_all, reply};
pub use denial::Denial;
pub use event::{Event, EventKind, Fact};
pub use index::{AnyIndex, Index};
pub use invalid::{Invalid, Unreadable};
pub use key::{IntoKey, Key, Prefix};
pub use metadata::{CommitId, Metadata};
pub use position::Position;
pub use projection::{OnFailure, Project, Projection, Route, Row, Sources};
pub use slice::{Slice, Slices};
pub use time::Timestamp;
pub use transaction::TransactionPart;
pub use upcast::{Revision, Upcaster};
pub use word::Word;

pub(crate) use aggregate::encode_state;
pub(crate) use decision::TimerEffect;
pub(crate) use index::IndexFn;
pub(crate) use invalid::guarded;
pub(crate) use key::{decode_key, encode_key, encode_text, successor};
#[cfg(feature = "axum")]
pub(crate) use key::{key_from_text, key_to_json};
pub(crate) use measure::memory_of;
pub(crate) use outline::{AggregateOutline, Digest, Outline, Pack, TraceType, pack, trace};
pub(crate) use upcast::without_revision;
pub(crate) use upcast::{
    Encoded, Payload, ValueCodec, check_revisions, check_upcasters, decode_event, encode_event,
    has_upcaster,
};
#[cfg(any(feature = "axum", feature = "cli"))]
pub(crate) use uuid_text::uuid_from_text;
pub(crate) use uuid_text::uuid_text;
#[cfg(feature = "axum")]
pub(crate) use variant::Fields;
pub(crate) use word::words_of;
