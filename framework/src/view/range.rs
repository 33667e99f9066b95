//! Answering a query: each row of its span is filtered, and then listed, counted or folded.

use std::any::TypeId;
use std::hash::{Hash, Hasher};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::time::timeout;

use super::core::Core;
use super::fold::Fold;
use super::question::{AnswerValue, Dependencies, ListedRow, Total, ViewAnswer, hash_of};
use super::reader::Freshness;
use super::row::{AnyRow, Folded};
use super::scan::{Scanned, Scanner};
use super::search::WordSearch;
use super::snapshot::ViewSnapshot;
use super::span::KeySpan;
use super::tables::shares_rows;
use super::{Cursor, Seen};
use crate::base::{Error, Obstacle};
use crate::domain::{Invalid, Slices, guarded, limits};
use crate::store::Hit;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct RangeQuery {
    pub index: Option<&'static str>,
    /// In a search by several words, it is a span of the keys.
    pub span: KeySpan,
    pub search: Option<WordSearch>,
    pub filters: Vec<QueryClosure<RowFilter>>,
    pub limit: usize,
    pub scan_limit: usize,
    pub output: QueryOutput,
}

pub(super) type RowFilter = dyn Fn(&dyn AnyRow) -> bool + Send + Sync;

#[derive(PartialEq, Eq, Hash)]
pub(super) enum QueryOutput {
    Page,
    Count,
    Total(QueryClosure<dyn Total>),
}

/// The application's code, which equals other code only where it must do the same.
pub(super) struct QueryClosure<F: ?Sized> {
    code: Box<F>,
    identity: Identity,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// A closure that captures nothing is told by its type.
    Type(TypeId),
    Serial(u64),
}

impl<F: ?Sized> QueryClosure<F> {
    pub fn new(code: Box<F>, type_if_empty: Option<TypeId>) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let unique = || Identity::Serial(SERIAL.fetch_add(1, Relaxed));
        Self { code, identity: type_if_empty.map_or_else(unique, Identity::Type) }
    }
}

impl<F: ?Sized> PartialEq for QueryClosure<F> {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl<F: ?Sized> Eq for QueryClosure<F> {}

impl<F: ?Sized> Hash for QueryClosure<F> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

impl RangeQuery {
    /// The places that a row must enter to join the answer.
    pub fn watched_span(&self) -> KeySpan {
        match &self.search {
            Some(search) if search.is_in_key_order() => search.watched_span(),
            _ => self.span.clone(),
        }
    }

    pub async fn answer(&self, core: &Core, how: Freshness) -> Result<ViewAnswer, Error> {
        let mut turn = None;
        loop {
            let snapshot = core.snapshot(self.index, how).await?;
            let number = |name| {
                snapshot.shape.index_number(name).ok_or_else(|| Invalid::unknown("index", name))
            };
            let index = self.index.map(number).transpose()?;
            let mut collector = Collector::new(self, &core.fold);
            if let Some(search) = self.search.as_ref().filter(|search| search.is_in_key_order()) {
                search.run(&snapshot, index, self.span.clone(), &mut collector).await?;
                // It is a key, where a watch needs a place in the index.
                collector.dependencies.bound = None;
                return Ok(collector.finish(snapshot));
            }
            let expected = self.limit.saturating_add(1);
            let mut scanner = Scanner::new(&snapshot, index, self.span.clone(), expected);
            // Long scans take turns, so that they leave a server's connections to short ones.
            if turn.is_none() && shares_rows(&core.node) && scanner.is_long().await? {
                let turns = &core.node.long_scans;
                turn = turns.try_acquire().ok();
                if turn.is_none() {
                    drop(scanner);
                    drop(snapshot);
                    let waited = timeout(core.node.settings.timeout, turns.acquire()).await;
                    turn = waited.map_err(|_| Obstacle::Overloaded("long scans"))?.ok();
                    continue;
                }
            }
            while let Some(scanned) = scanner.next().await?
                && collector.offer(scanned)?.is_continue()
            {}
            drop(scanner);
            return Ok(collector.finish(snapshot));
        }
    }
}

/// Builds the answer from the rows that a scan meets.
pub(super) struct Collector<'a> {
    query: &'a RangeQuery,
    fold: &'a Fold,
    found: AnswerValue,
    taken: usize,
    rejected: usize,
    last_place: Option<Vec<u8>>,
    is_provisional: bool,
    is_incomplete: bool,
    dependencies: Dependencies,
}

impl<'a> Collector<'a> {
    fn new(query: &'a RangeQuery, fold: &'a Fold) -> Self {
        let found = match &query.output {
            QueryOutput::Page => AnswerValue::Page(Vec::new(), None),
            QueryOutput::Count => AnswerValue::Count(0),
            QueryOutput::Total(start) => AnswerValue::Total(start.code.duplicate()),
        };
        Self {
            query,
            fold,
            found,
            taken: 0,
            rejected: 0,
            last_place: None,
            is_provisional: false,
            is_incomplete: false,
            dependencies: Dependencies::default(),
        }
    }

    pub fn offer(&mut self, scanned: Scanned) -> Result<ControlFlow<()>, Invalid> {
        let Scanned { hit, is_provisional, is_replaced } = scanned;
        self.is_provisional |= is_provisional;
        if is_replaced {
            return Ok(ControlFlow::Continue(()));
        }
        let folded = self.fold.decode(&hit.key, Some(&hit.row))?;
        self.is_incomplete |= folded.is_incomplete;
        if folded.row.any_value().is_none() {
            return Ok(ControlFlow::Continue(()));
        }
        let is_full = self.taken == self.query.limit;
        if self.matches(&hit, &folded)? {
            // A scan by key is woken by the keys in its span.
            if self.query.index.is_some() && self.dependencies.keys.len() <= Dependencies::MOST_KEYS
            {
                self.dependencies.keys.push(hash_of(&hit.key));
            }
        } else if self.rejected < self.query.scan_limit {
            self.rejected += 1;
            return Ok(ControlFlow::Continue(()));
        } else if !is_full {
            let what = "the count of rows that a query passes over";
            limits::check(what, self.rejected + 1, self.query.scan_limit)?;
        }
        if is_full {
            if let AnswerValue::Page(_, next) = &mut self.found {
                *next = self.last_place.take().map(Cursor);
            }
            self.dependencies.bound = Some(hit.place);
            return Ok(ControlFlow::Break(()));
        }
        let listed = ListedRow { key: hit.key, folded, is_provisional };
        match &mut self.found {
            AnswerValue::Page(items, _) => items.push(listed),
            AnswerValue::Count(count) => *count += 1,
            AnswerValue::Total(total) => guarded("a query's fold", || total.add(listed))?,
            AnswerValue::Rows(_) => unreachable!("only a read by keys finds rows"),
        }
        (self.taken, self.last_place) = (self.taken + 1, Some(hit.place));
        Ok(ControlFlow::Continue(()))
    }

    fn matches(&self, hit: &Hit, folded: &Folded) -> Result<bool, Invalid> {
        let RangeQuery { index, search, filters, .. } = self.query;
        if let (Some(search), Some(name)) = (search, index) {
            let index =
                self.fold.index_number(name).ok_or_else(|| Invalid::unknown("index", name))?;
            if !search.matches(hit, &self.fold.index_values(index, folded)?) {
                return Ok(false);
            }
        }
        guarded("a query's filter", || filters.iter().all(|filter| (filter.code)(&*folded.row)))
    }

    fn finish(self, ViewSnapshot { pending, basis, .. }: ViewSnapshot) -> ViewAnswer {
        let seen = Seen {
            value: self.found,
            position: basis.checkpoints.highest(Slices::ALL).max(pending.last),
            provisional: self.is_provisional,
            incomplete: self.is_incomplete,
            outdated: basis.is_outdated,
        };
        let unconfirmed = Vec::from_iter(seen.provisional.then_some((Slices::ALL, seen.position)));
        ViewAnswer { seen, basis, unconfirmed, dependencies: self.dependencies }
    }
}
