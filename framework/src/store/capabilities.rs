//! What a store can do beyond the methods that every store must have.

/// What a store can do beyond the required methods. An app asks once, when it opens.
///
/// The default claims nothing. A wrapper claims only what it passes on to the store inside it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Whether one [`load`](super::Journal::load) of many entities is cheaper than a `head` and a
    /// `history` for each.
    pub grouped_loads: bool,
    /// Whether it implements [`raise_format`](super::Journal::raise_format).
    pub format_upgrades: bool,
    /// Whether it implements [`append_atomic`](super::Journal::append_atomic), which transactions need.
    pub atomic_appends: bool,
}
