//! The parts that a builder declares, and what the store has that none of them answers to.

use std::collections::BTreeSet;

use super::Builder;
use crate::domain::{Aggregate, Outline, Position};
use crate::journal::{PartKind, ProgramPart, ProgramRecord, Schema, Stamps};
use crate::keyring::Erasures;
use crate::store::{Journal, Store, StoreError};
use crate::unique::Unique;
use crate::view::part_of;

/// An opening reads at most this many pages to learn whether an aggregate has commits.
const MOST_PAGES_READ: u64 = 16;
const PAGE_LENGTH: usize = 256;

impl Builder {
    pub(crate) fn parts(&self) -> Vec<ProgramPart> {
        let mut parts = Vec::new();
        for Schema { name, outline, .. } in self.aggregates.iter().map(|found| &found.schema) {
            parts.push(ProgramPart::new(PartKind::Events, name, outline.events()));
            if outline.takes_snapshots {
                let mut state = Outline::default();
                outline.add_state(&mut state, name);
                outline.add_upcasters(&mut state, name, &|_| true);
                let base = outline.snapshot_revision.into();
                parts.push(ProgramPart { base, ..ProgramPart::new(PartKind::State, name, state) });
            }
        }
        parts.extend(self.views.iter().map(part_of));
        for handler in &self.handlers {
            let selection = &handler.selection;
            let named = [
                ("source", &selection.aggregates),
                ("event", &selection.names),
                ("tag", &selection.tags),
            ];
            let mut outline = Outline::default();
            for (what, names) in named {
                names.iter().for_each(|name| outline.add(format_args!("{what}: {name}")));
            }
            outline.lines.sort();
            parts.push(ProgramPart::new(PartKind::Handler, &handler.stored_name, outline));
        }
        let models = self.read_models.iter().map(|model| model.stored_name());
        parts.extend(
            models.map(|name| ProgramPart::new(PartKind::Handler, name, Outline::default())),
        );
        parts
    }

    /// The aggregates that it serves, and then those that it only reads.
    pub(crate) fn schemas(&self) -> impl Iterator<Item = &Schema> {
        let selections = self.views.iter().map(|view| &*view.selection);
        let selections = selections.chain(self.handlers.iter().map(|handler| &handler.selection));
        let served = self.aggregates.iter().map(|found| &found.schema);
        served.chain(selections.flat_map(|selection| &selection.schemas))
    }

    /// The names that it was told to ignore, and the aggregates that come with a master key.
    pub(super) fn ignored(&self) -> impl Iterator<Item = &str> {
        let aliases = self.master_keys.as_ref().map(|_| Unique::NAME);
        self.ignored.iter().map(String::as_str).chain([Erasures::NAME]).chain(aliases)
    }

    pub(crate) fn ignores(&self, name: &str) -> bool {
        self.ignored().any(|ignored| ignored == name)
    }

    pub(crate) fn knows_aggregate(&self, name: &str) -> bool {
        self.ignores(name) || self.schemas().any(|schema| schema.name == name)
    }

    /// Records the program in the store. Gives its stamps, and the stored aggregates that it lacks.
    pub(super) async fn record(&self, store: &Store) -> Result<(Stamps, Vec<String>), StoreError> {
        if self.is_tool {
            return Ok(Default::default());
        }
        let (record, mut parts) = (ProgramRecord::read(&*store.marks).await?, self.parts());
        let (journal, time_limit) = (&*store.journal, self.settings.timeout);
        let mut unknown = BTreeSet::new();
        if record.versions().next().is_none() {
            // Whatever is in the way here will be reported by those who need the commits.
            let _ = tokio::time::timeout(time_limit, sample(journal, &mut unknown)).await;
            unknown.retain(|name| !self.knows_aggregate(name));
            let found = |name: &String| ProgramPart::new(PartKind::Found, name, Outline::default());
            parts.extend(unknown.iter().map(found));
        }
        let recorded = record.versions().filter(|version| !self.knows_aggregate(&version.name));
        let recorded = recorded.filter(|it| matches!(it.kind, PartKind::Events | PartKind::Found));
        for name in BTreeSet::from_iter(recorded.map(|version| version.name.clone())) {
            let search = tokio::time::timeout(time_limit, may_have_commits(journal, &name));
            if search.await.unwrap_or(true) {
                unknown.insert(name);
            }
        }
        for aggregate in &unknown {
            tracing::warn!(
                aggregate,
                "the store has an aggregate that the program does not know: if it was renamed, \
                 give this name with `was`; if it is not wanted, with `Builder::ignoring`"
            );
        }
        // A store that takes no writes, such as one on a full disk, can still be read.
        if let Err(error) = record.write(&*store.marks, &parts).await {
            tracing::warn!(%error, "the program was not recorded in the store");
        }
        Ok((record.stamps(&parts), unknown.into_iter().collect()))
    }
}

/// Finds the aggregates in pages from all over a journal that has no record: one of format 1, or
/// one that was imported.
async fn sample(journal: &dyn Journal, found: &mut BTreeSet<String>) -> Result<(), StoreError> {
    let (end, mut after) = (journal.end().await?, Position::START);
    for page in 0..MOST_PAGES_READ {
        after = after.max(Position::new(end.get() / MOST_PAGES_READ * page));
        if after < end {
            let page = journal.read(after, &[], PAGE_LENGTH).await?;
            found.extend(page.commits.iter().map(|stored| stored.entity.aggregate().to_owned()));
            after = page.through;
        }
    }
    Ok(())
}

async fn may_have_commits(journal: &dyn Journal, aggregate: &str) -> bool {
    let (names, mut after) = ([aggregate.to_owned()], Position::START);
    for _ in 0..MOST_PAGES_READ {
        match journal.read(after, &names, 1).await {
            Ok(page) if page.commits.is_empty() && page.through == after => return false,
            Ok(page) if page.commits.is_empty() => after = page.through,
            _ => break,
        }
    }
    true
}
