//! Where requests for an entity go.

use std::sync::Arc;

use super::directory::Directory;
use crate::domain::{EntityKey, Invalid};

/// The way to one entity.
#[derive(Clone)]
pub(super) struct Address {
    /// `None` if the app was not given its aggregate.
    pub directory: Option<Arc<Directory>>,
    pub key: EntityKey,
}

impl Address {
    pub fn directory(&self) -> Result<&Arc<Directory>, Invalid> {
        self.directory.as_ref().ok_or_else(|| Invalid::unknown("aggregate", self.key.aggregate()))
    }
}
