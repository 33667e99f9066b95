//! What an authorization hook says when it does not let a command through.

use std::fmt::Display;

/// Why an [authorization hook](crate::Builder::authorize) has stopped a command. Either the command
/// is not allowed, or the check itself has failed. `?` makes the latter of one of Evenfold's errors.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Denial {
    reason: Box<str>,
    pub(crate) is_failure: bool,
    /// The status and the word of an HTTP response.
    pub(crate) response: Option<Box<(u16, &'static str)>>,
}

impl Denial {
    /// The command is not allowed, and is [`Denied`](crate::Invalid::Denied). The sender is told the
    /// reason, also over HTTP.
    pub fn new(reason: impl Display) -> Self {
        Self { reason: reason.to_string().into(), is_failure: false, response: None }
    }

    /// The check could not be made, so the command is [`NotApplied`](crate::SendError::NotApplied)
    /// and can be sent again. Over HTTP, the cause goes only to the log.
    pub fn failed(cause: impl Display) -> Self {
        Self { is_failure: true, ..Self::new(cause) }
    }
}
