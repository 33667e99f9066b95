//! What an authorization hook says when it does not let a command through.

use std::fmt::{self, Display};

/// Why an [authorization hook](crate::Builder::authorize) has stopped a command.
///
/// [`Denial::new`] refuses it for good, as [`Invalid::Denied`](crate::Invalid::Denied). `?` makes one
/// of any error, which means that the check itself has failed: the command is then
/// [`NotApplied`](crate::SendError::NotApplied), and can be sent again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Denial {
    reason: Box<str>,
    pub(crate) is_failure: bool,
    /// The status and the word of an HTTP response.
    pub(crate) response: Option<Box<(u16, &'static str)>>,
}

impl Denial {
    /// A refusal. The sender is told the reason, also over HTTP.
    pub fn new(reason: impl Display) -> Self {
        Self { reason: reason.to_string().into(), is_failure: false, response: None }
    }
}

impl<E: std::error::Error> From<E> for Denial {
    fn from(error: E) -> Self {
        Self { is_failure: true, ..Self::new(error) }
    }
}

/// Gives the reason.
impl Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}
