//! What a sender says about a command or a transaction.

use super::keys::{Cause, CommandKey};
use crate::domain::{Invalid, Metadata, Timestamp, limits};

#[derive(Default)]
pub(super) struct SendOptions {
    pub key: Option<Box<CommandKey>>,
    pub expected_version: Option<u64>,
    /// The hash of the key of a command that must have come before it.
    pub follows: Option<u64>,
    pub metadata: Option<Box<Metadata>>,
    /// Why what was asked for cannot be done.
    pub refusal: Option<Box<Invalid>>,
    /// Whether Evenfold itself sends it, so that it is not the application's to authorize.
    pub is_internal: bool,
}

impl SendOptions {
    pub fn metadata_mut(&mut self) -> &mut Metadata {
        self.metadata.get_or_insert_default()
    }

    /// Entries may come straight from a request's headers, and those must not backdate a command.
    pub fn add_metadata(&mut self, name: String, value: String) {
        if name == Metadata::HAPPENED_AT {
            let reason = format_args!("the name {name} is reserved; use `happened_at`");
            self.refusal = Some(Box::new(Invalid::malformed("the metadata", reason)));
        }
        self.metadata_mut().entries.insert(name, value);
    }

    pub fn set_happened_at(&mut self, time: Timestamp) {
        self.metadata_mut().entries.insert(Metadata::HAPPENED_AT.to_owned(), time.to_string());
    }

    pub fn happened_at(&self) -> Option<Timestamp> {
        self.metadata.as_ref()?.happened_at()
    }

    /// It is there if a handler sends it.
    pub fn cause(&self) -> Option<&Cause> {
        self.key.as_ref()?.cause.as_ref()
    }

    pub fn check_not_refused(&self) -> Result<(), Invalid> {
        self.refusal.as_deref().cloned().map_or(Ok(()), Err)
    }

    pub fn check(&self) -> Result<(), Invalid> {
        self.check_not_refused()?;
        // A handler's has only what its cause had, with two ids more, and must not fail on those.
        if let Some(metadata) = self.metadata.as_ref().filter(|_| self.cause().is_none()) {
            limits::check("the metadata", metadata.size(), limits::METADATA)?;
        }
        let Some(key) = &self.key else { return Ok(()) };
        limits::check_text("a command's key", &key.text, limits::COMMAND_KEY)
    }
}
