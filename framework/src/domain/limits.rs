//! The sizes that every store accepts. Past one, an operation fails at once with
//! [`Invalid::TooLarge`], and stores nothing.

use super::Invalid;

/// Bytes in the name of an aggregate, event, projection, index or handler.
pub const NAME: usize = 64;
/// Bytes in an entity's id, a subject, a timer's or a handler's key, or a bookmark's name.
pub const ID: usize = 256;
/// Bytes in the key given to `once`.
pub const COMMAND_KEY: usize = 1024;
/// Bytes in an encoded row key or index value.
pub const KEY: usize = 640;
/// Bytes in a tag.
pub const TAG: usize = 256;
/// Tags on one event.
pub const TAGS_PER_EVENT: usize = 64;
/// Bytes in a command's metadata, names included.
pub const METADATA: usize = 16 * 1024;
/// Bytes in one encoded event.
pub const EVENT: usize = 768 * 1024;
/// Bytes in all that one command or transaction stores. It fits the default message size of NATS.
pub const COMMIT: usize = 960 * 1024;
/// Events from one command.
pub const EVENTS_PER_COMMIT: usize = 10_000;
/// Entities in one transaction.
pub const PARTICIPANTS: usize = 1000;
/// Pending timers of one entity.
pub const TIMERS_PER_ENTITY: usize = 10_000;
/// Aliases that have been asked for in the name of one subject.
pub const ALIASES_PER_SUBJECT: usize = 1024;
/// Bytes in one encoded row.
pub const ROW: usize = 4 * 1024 * 1024;
/// Rows that one event touches in one projection.
pub const ROWS_PER_EVENT: usize = 10_000;
/// Values that one row has in one index.
pub const INDEX_VALUES_PER_ROW: usize = 10_000;
/// Rows in one page of a query, and keys in one `get_many`.
pub const PAGE: usize = 100_000;
/// Rows that a query's filters, or a search, pass over, unless it sets its own `scan_limit`.
pub const SCAN: usize = 100_000;
/// Bytes in the text of a search.
pub const SEARCH: usize = 1024;
/// Bytes in a snapshot. A larger state is not snapshotted, and loads by replay.
pub const SNAPSHOT: usize = 32 * 1024 * 1024;
/// Bytes of memory for an entity's states before and after all the events of one commit, in a
/// projection that sees them.
pub const STATES_PER_COMMIT: usize = 256 * 1024 * 1024;
/// Levels of nesting in a stored value. A deeper one is [`Invalid::Unstorable`].
pub const NESTING: usize = 100;
/// Shards of one projection or handler.
pub const SHARDS: usize = 64;

pub(crate) fn check(what: &'static str, size: usize, limit: usize) -> Result<(), Invalid> {
    if size > limit { Err(Invalid::TooLarge { what, size, limit }) } else { Ok(()) }
}

/// Checks text that identifies something, and so cannot be empty.
pub(crate) fn check_text(what: &'static str, text: &str, limit: usize) -> Result<(), Invalid> {
    if text.is_empty() {
        return Err(Invalid::malformed(what, "it is empty"));
    }
    check(what, text.len(), limit)
}

/// Checks the name of an aggregate, a projection or a handler.
pub(crate) fn check_name(what: &'static str, name: &str) -> Result<(), Invalid> {
    check_text(what, name, NAME)?;
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)) {
        let reason = format_args!("{name:?} may have only ASCII letters, digits, `_`, `-` and `.`");
        return Err(Invalid::malformed(what, reason));
    }
    Ok(())
}
