//! What a program would make of a store, found out without changing that.

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use tokio::task::spawn_blocking;

use super::reading::Reading;
use super::{Builder, Finding, Report, aliases, changes};
use crate::base::OpenError;
use crate::domain::{Position, Slices};
use crate::entity::Registration;
use crate::handler::Start;
use crate::journal::{Entry, JournalScan, PartKind, ProgramPart, ProgramRecord, Purges};
use crate::store::mark::HANDLER;
use crate::store::{
    Checkpoints, HALF_IMPORTED, Journal, Location, Store, StoreError, StoreErrorKind, Table,
};
use crate::view::{Fold, Ownership};

impl Builder {
    /// Checks whether this program is compatible with the store at `location`, and changes nothing.
    ///
    /// It reads the whole journal, and runs no handler, timer or view. On a server it can run
    /// beside live nodes. A folder is copied into the temporary directory first, and no app may
    /// have it open meanwhile, so check a [backup](crate::App::backup).
    ///
    /// It fails where [`open`](Self::open) would, and if there is no store.
    pub async fn check(&self, location: impl Into<Location>) -> Result<Report, OpenError> {
        self.check_boxed(location.into()).await
    }

    fn check_boxed(&self, location: Location) -> BoxFuture<'_, Result<Report, OpenError>> {
        Box::pin(async move {
            self.validate()?;
            let inspection = location.inspect().await?;
            let report = self.check_store(&inspection.store).await;
            inspection.end().await;
            report
        })
    }

    async fn check_store(&self, store: &Store) -> Result<Report, OpenError> {
        if store.is_half_imported().await? {
            return Err(StoreErrorKind::Unusable.because(HALF_IMPORTED).into());
        }
        self.check_can_purge(store).await?;
        aliases::check(&*store.marks, &self.names()).await?;
        let (record, parts) = (ProgramRecord::read(&*store.marks).await?, self.parts());
        let (tables, marks) = (store.rows.tables().await?, store.marks.list(HANDLER).await?);
        let views: BTreeSet<_> = tables.iter().map(|table| table.spec.view.as_str()).collect();
        let handlers: Vec<_> = marks.iter().map(|(mark, _)| &mark[HANDLER.len()..]).collect();

        let mut findings = Vec::new();
        for part in &parts {
            let latest = record.latest(part);
            let mut before = latest.map(|latest| latest.lines.as_slice());
            let mut is_same = latest.is_some_and(|it| it.fingerprint == part.fingerprint());
            // A backup has no rows, and on NATS each node has its own. There the record decides.
            if part.kind == PartKind::View
                && views.contains(part.name.as_str())
                && let Some(fold) = self.views.iter().find(|fold| fold.name() == part.name)
            {
                is_same = has_own_rows(store, &tables, fold, &record, part).await?;
                if !is_same && before.is_none() {
                    let (name, changes) = (part.name.clone(), Vec::new());
                    findings.push(Finding::ViewRebuilt { name, changes });
                    continue;
                }
            } else if part.kind == PartKind::Handler && latest.is_none() {
                (is_same, before) = (handlers.contains(&part.name.as_str()), None);
            }
            if !is_same {
                findings.extend(changes::findings(part, before, &part.kept_lines()));
            }
        }

        let purges = Purges::read(&*store.marks).await?;
        findings.extend(self.purge_findings(&purges, &findings, &marks)?);

        for Registration { schema, .. } in &self.aggregates {
            let aggregate = schema.name.to_owned();
            let skipped = schema.outline.skipped();
            findings.extend(skipped.map(|field| Finding::NoSnapshots { aggregate, field }));
        }

        let is_unknown = |kind, name: &str| {
            !self.ignores(name) && !parts.iter().any(|part| part.kind == kind && part.name == name)
        };
        for name in handlers.into_iter().filter(|name| is_unknown(PartKind::Handler, name)) {
            findings.push(Finding::UnknownHandler { name: name.to_owned() });
        }
        // The names of Evenfold's own views start with a dollar sign.
        for name in views.into_iter().filter(|name| !name.starts_with('$')) {
            if is_unknown(PartKind::View, name) {
                findings.push(Finding::UnknownView { name: name.to_owned() });
            }
        }
        let reading = read_all(&*store.journal, Reading::new(self)).await?;
        let commits = reading.commits;
        Ok(Report::new(commits, [reading.findings(), findings].concat()))
    }

    /// The views and handlers that need commits which are gone, or will be. `found` says which
    /// views are to be built, and `checkpoints` are the handlers' marks.
    fn purge_findings(
        &self,
        purges: &Purges,
        found: &[Finding],
        checkpoints: &[(String, Vec<u8>)],
    ) -> Result<Vec<Finding>, StoreError> {
        let mut findings = Vec::new();
        for fold in self.views.iter().filter(|fold| fold.needs_every_commit()) {
            let is_built = found.iter().any(|finding| {
                matches!(finding, Finding::NewView { name } | Finding::ViewRebuilt { name, .. }
                    if name == fold.name())
            });
            for aggregate in fold.selection.aggregates.iter().cloned() {
                let (name, has_purged) = (fold.name().to_owned(), purges.has_purged(&aggregate));
                if has_purged && is_built {
                    findings.push(Finding::NeedsPurged { name, aggregate });
                } else if has_purged || self.policies.iter().any(|it| it.schema.name == aggregate) {
                    findings.push(Finding::NotRebuildable { name, aggregate });
                }
            }
        }
        for handler in self.handlers.iter().filter(|handler| !handler.accepts_purged) {
            let own = checkpoints.iter().find(|it| it.0[HANDLER.len()..] == handler.stored_name);
            let after = match own {
                Some((_, stored)) => Checkpoints::from_bytes(stored)?.lowest(Slices::ALL),
                None if handler.start == Start::Now => continue,
                None => Position::START,
            };
            findings.extend(purges.missed(&handler.selection, after).map(|(entity, _)| {
                let (name, aggregate) =
                    (handler.stored_name.clone(), entity.aggregate().to_owned());
                Finding::NeedsPurged { name, aggregate }
            }));
        }
        Ok(findings)
    }
}

async fn has_own_rows(
    store: &Store,
    tables: &[Table],
    fold: &Fold,
    record: &ProgramRecord,
    part: &ProgramPart,
) -> Result<bool, StoreError> {
    let mut tables = tables.to_vec();
    tables.retain(|table| table.spec.view == part.name);
    let mut ownership = Ownership::new(fold, record.stamp(part));
    ownership.examine(&*store.rows, fold, &tables).await?;
    Ok(tables.iter().any(|table| ownership.owns(table)))
}

/// Reads the journal at least up to where it ends now.
async fn read_all(journal: &dyn Journal, mut reading: Reading) -> Result<Reading, StoreError> {
    let mut scan = JournalScan::to_end(journal, Position::START).await?;
    while let Some(page) = scan.next_page().await? {
        let read = spawn_blocking(move || {
            page.into_iter().for_each(|stored| reading.read(&Entry::read(stored)));
            reading
        });
        reading = read.await.map_err(|error| StoreErrorKind::Closed.because(error))?;
    }
    Ok(reading)
}
