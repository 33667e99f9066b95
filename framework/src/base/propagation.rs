//! What follows a command through the handlers and timers that it sets off.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::trace_context;

/// The names of the metadata entries that an app passes on.
#[derive(Debug, Clone, Default)]
pub(crate) struct Propagated(Arc<Vec<String>>);

impl Propagated {
    pub fn add(&mut self, name: String) {
        Arc::make_mut(&mut self.0).push(name);
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|known| known == name)
    }

    pub fn has_names(&self) -> bool {
        !self.0.is_empty()
    }

    /// Those of a cause's entries that its effects get too.
    pub fn among<'a>(
        &self,
        entries: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> BTreeMap<String, String> {
        let is_passed_on = |name| self.has(name) || trace_context::is_entry(name);
        let entries = entries.into_iter().filter(|(name, _)| is_passed_on(name));
        entries.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}
