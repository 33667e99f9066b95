//! A transaction's participants without their types, as the runtime hands them to its closure.
#![allow(unnameable_types, missing_debug_implementations, reason = "they seal the traits")]

use std::any::Any;

use crate::domain::{Invalid, Metadata, Timestamp};
use crate::entity::decision::DecisionContext;

/// A participant without its type.
pub(crate) struct UntypedParticipant<'a> {
    pub id: &'a dyn Any,
    pub state: &'a dyn Any,
    pub version: u64,
    pub is_closed: bool,
    /// All that its accepted commands store. It stays `None` while that is nothing.
    pub effects: &'a mut Option<Box<dyn Effects>>,
}

/// An [`Effect`] without a reply.
pub(crate) trait Effects: Any {
    #[expect(private_interfaces, reason = "the test kit takes only the effect itself")]
    fn stage(&self, on: &mut DecisionContext) -> Result<(), Invalid>;
}

pub struct UntypedParticipants<'a, 'b> {
    pub(super) parts: &'b mut dyn Iterator<Item = UntypedParticipant<'a>>,
    pub(super) opened: usize,
    pub(super) lengths: std::slice::Iter<'b, usize>,
    pub(super) now: Timestamp,
    pub(super) metadata: &'a Metadata,
}

impl<'a, 'b> UntypedParticipants<'a, 'b> {
    pub(crate) fn new(
        parts: &'b mut dyn Iterator<Item = UntypedParticipant<'a>>,
        lengths: &'b [usize],
        now: Timestamp,
        metadata: &'a Metadata,
    ) -> Self {
        Self { parts, opened: 0, lengths: lengths.iter(), now, metadata }
    }
}
