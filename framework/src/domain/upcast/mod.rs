//! How stored events, timers and outcomes of any age are read as today's types.

mod events;
mod lenient;
mod pass;
mod tree;
mod upcaster;
mod values;

pub use upcaster::Upcaster;
pub use values::Revision;

pub(crate) use events::{Payload, check_upcasters, decode_event, encode_event, has_upcaster};
pub(crate) use values::without_revision;
pub(crate) use values::{Encoded, ValueCodec, check_revisions};
