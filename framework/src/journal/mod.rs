//! The journal as one node sees it: its writer, its tail of recent commits, and its readers.

mod appends;
mod bookmarks;
mod catalog;
mod criteria;
mod entry;
mod feed;
mod history;
mod node;
mod pages;
mod parts;
#[cfg(any(feature = "axum", feature = "cli"))]
mod placeholders;
mod plain;
mod purges;
mod readers;
mod record;
mod recorded;
mod retag;
mod scan;
mod selection;
mod state_replay;
mod states;
mod subscription;
mod tag_queue;
mod tail;
mod transactions;
mod writer;

pub use bookmarks::Bookmarks;
pub use history::{Moment, Versioned};
pub use recorded::Recorded;
pub use subscription::{Commits, Subscription};

pub(crate) use criteria::Criteria;
pub(crate) use entry::{Decoded, Entry};
pub(crate) use feed::{Feed, FeedBatch};
pub(crate) use history::{History, evolve, state_at};
pub(crate) use node::Node;
pub(crate) use pages::PageCache;
#[cfg(any(feature = "axum", feature = "cli"))]
pub(crate) use placeholders::replace_sealed;
pub(crate) use plain::plain;
pub(crate) use purges::{Purges, RECORD_LEASE, last_if_tombstone};
pub(crate) use readers::{Pace, TailReader};
pub(crate) use record::{PartKind, ProgramPart, ProgramRecord, Stamp, Stamps};
pub(crate) use scan::{JournalScan, commit_at};
#[cfg(feature = "axum")]
pub(crate) use selection::AnyState;
pub(crate) use selection::{Schema, Selection};
pub(crate) use states::{SharedState, States, history_with_states};
pub(crate) use tail::{Tail, TailBounds};
#[cfg(feature = "axum")]
pub(crate) use transactions::transaction_at;
pub(crate) use transactions::{has_any_moved, rest_of_transaction};
pub(crate) use writer::{AppendListener, AppendResult, Write};
