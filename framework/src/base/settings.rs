//! An app's bounds and deadlines. The builder's methods say what each one means.

use std::time::Duration;

use super::{Clock, Propagated};

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub clock: Clock,
    pub timeout: Duration,
    pub pending_commands: u32,
    pub live_entities: Option<usize>,
    pub entity_memory: usize,
    pub passivate_after: Duration,
    pub tail: usize,
    pub lease: Duration,
    pub propagated: Propagated,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            clock: Clock::default(),
            timeout: Duration::from_secs(10),
            pending_commands: 65_536,
            live_entities: None,
            entity_memory: 64 * 1024 * 1024,
            passivate_after: Duration::from_secs(120),
            tail: 100_000,
            lease: Duration::from_secs(5),
            propagated: Propagated::default(),
        }
    }
}
