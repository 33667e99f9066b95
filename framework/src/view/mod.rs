//! The read side: confirmed rows in a table, and the tail's commits folded over them on demand.

mod choice;
mod core;
mod cursor;
mod fold;
mod handle;
#[cfg(feature = "axum")]
mod inspect;
mod lookup;
mod needs;
mod overlay;
mod ownership;
mod page;
mod pending;
mod pins;
mod query;
mod question;
mod range;
mod read;
mod reader;
mod row;
mod scan;
mod search;
mod settled;
mod shape;
mod sink;
mod snapshot;
mod span;
mod tables;
mod touches;
mod watch;

pub use cursor::Cursor;
pub use handle::View;
pub use page::{Item, Page};
pub use query::Query;
pub use read::{Read, Seen};
pub use watch::{Update, Watch};

pub(crate) use self::core::Core;
pub(crate) use fold::{Fold, Items, RowSource};
#[cfg(feature = "axum")]
pub(crate) use inspect::InspectedRow;
pub(crate) use needs::{TableNeed, table_needs};
pub(crate) use ownership::Ownership;
pub(crate) use row::{Folded, typed_mut};
pub(crate) use shape::part_of;
pub(crate) use tables::remove_tables;
pub(crate) use touches::Touches;
