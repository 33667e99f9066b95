//! Building a query.

use std::any::{Any, TypeId};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use futures::future::BoxFuture;

use super::core::Core;
use super::question::{AnswerValue, ListedRow, Question, Total};
use super::range::{QueryClosure, QueryOutput, RangeQuery, RowFilter};
use super::read::{AskedQuestion, freshness_options};
use super::reader::Freshness;
use super::row::typed;
use super::search::WordSearch;
use super::span::KeySpan;
use super::{Cursor, Item, Page, Read, Seen, Watch, watch};
use crate::base::Error;
use crate::domain::{
    IntoKey, Invalid, Key, Position, Prefix, Projection, Row, encode_key, limits, successor,
};

/// A query for rows in the order of their keys or of an index, whose values are of type `K`.
///
/// Await it for a [`Page`].
///
/// ```
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// # #[tokio::main] async fn main() -> Outcome {
/// # let app = App::builder().aggregate::<Account>().projection::<Statement>();
/// # let app = app.open("memory:").await?;
/// for (id, amount) in [("ada", 300), ("bo", 50), ("cy", 100)] {
///     app.entity::<Account>(id).send(Deposit(amount)).await?;
/// }
/// let statements = app.view::<Statement>();
/// let largest = || statements.by(Statement::PAID_IN).range(100..).descending().limit(1);
///
/// let first = largest().await?.value;
/// assert_eq!(first.items[0].key, "ada");
///
/// let second = largest().resume(first.next).await?.value;
/// assert_eq!(second.items[0].key, "cy");
/// # Ok(()) }
/// ```
///
/// A row must meet all the conditions that are given. Rows with equal values come in the order of
/// their keys, and a row with several values in the range comes once for each.
#[must_use = "nothing is read until this is awaited or watched"]
pub struct Query<P: Projection, K> {
    draft: UntypedQuery,
    how: Freshness,
    types: PhantomData<fn(K) -> P>,
}

impl<P: Projection, K: Key> Query<P, K> {
    pub(super) fn new(draft: UntypedQuery) -> Self {
        Self { draft, how: Freshness::default(), types: PhantomData }
    }

    /// Selects only the values in `range`.
    pub fn range(mut self, range: impl RangeBounds<K>) -> Self {
        self.draft.keep(range.start_bound().map(encode_key), range.end_bound().map(encode_key));
        self
    }

    /// Selects only one value.
    pub fn equal(mut self, value: impl IntoKey<K>) -> Self {
        self.draft.span.keep_prefix(encode_key(&value.into_key()));
        self
    }

    /// Selects only the values that start with some text, or with the first parts of a tuple.
    pub fn prefix(mut self, prefix: impl Prefix<K>) -> Self {
        let mut start = Vec::new();
        prefix.encode_prefix(&mut start);
        self.draft.span.keep_prefix(start);
        self
    }

    /// Selects only the rows for which `accepts` returns true. It must depend only on the row and
    /// on what it captures.
    ///
    /// Limits, cursors, counts and watches apply to what is left. The other rows are still read,
    /// up to the [`scan_limit`](Self::scan_limit), so narrow the query by an index first.
    pub fn filter<F>(mut self, accepts: F) -> Self
    where
        F: Fn(&Row<P>) -> bool + Send + Sync + 'static,
    {
        let type_if_empty = (size_of::<F>() == 0).then(TypeId::of::<F>);
        self.draft.add_filter(Box::new(move |row| accepts(typed(row))), type_if_empty);
        self
    }

    /// How many rows a filter or a search may pass over. Past that, the query fails with
    /// [`Invalid::TooLarge`]. The default is [`limits::SCAN`].
    pub fn scan_limit(mut self, rows: usize) -> Self {
        self.draft.scan_limit = rows;
        self
    }

    /// Goes from the highest value down.
    pub fn descending(mut self) -> Self {
        self.draft.span.descending = true;
        self
    }

    /// Stops after this many rows. A page has at most [`limits::PAGE`], which is also its default.
    pub fn limit(mut self, rows: usize) -> Self {
        self.draft.limit = Some(rows);
        self
    }

    /// Goes on where an earlier page of the same query ended; `None` starts at the beginning.
    /// A row that keeps its place is given once, whatever happens to others between pages.
    pub fn resume(mut self, cursor: impl Into<Option<Cursor>>) -> Self {
        self.draft.cursor = cursor.into();
        self
    }

    freshness_options!();

    /// Counts the rows.
    pub fn count(self) -> Read<P, u64> {
        Read::new(self.draft.finish(QueryOutput::Count), self.how, count_of)
    }

    /// Folds the rows into one value, in order, without holding them all.
    pub fn fold<T, F>(self, start: T, step: F) -> Read<P, T>
    where
        T: Clone + Send + Sync + 'static,
        F: Fn(T, Item<P>) -> T + Send + Sync + 'static,
    {
        let step = Arc::new(move |total, row| step(total, Item::of(row)));
        let total = Box::new(QueryFold { total: Some(start), step });
        Read::new(self.draft.finish_with_total(total), self.how, total_of)
    }

    /// Gives the page now, and again whenever it changes.
    pub fn watch(self) -> Watch<Page<P>> {
        let asked = self.draft.finish(QueryOutput::Page);
        Watch::new(watch::start(asked, self.how, no_totals), Page::of)
    }
}

impl<P: Projection, K: Key> IntoFuture for Query<P, K> {
    type Output = Result<Seen<Page<P>>, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Read::<P, _>::new(self.draft.finish(QueryOutput::Page), self.how, Page::of).into_future()
    }
}

impl<P: Projection, K> fmt::Debug for Query<P, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let UntypedQuery { index, span, limit, .. } = &self.draft;
        let mut fields = f.debug_struct("Query");
        fields.field("view", &P::NAME).field("index", index).field("span", span);
        fields.field("limit", limit).finish_non_exhaustive()
    }
}

/// A query that is being built, without its types.
pub(super) struct UntypedQuery {
    core: Result<Arc<Core>, Invalid>,
    index: Option<&'static str>,
    span: KeySpan,
    search: Option<WordSearch>,
    filters: Vec<QueryClosure<RowFilter>>,
    cursor: Option<Cursor>,
    limit: Option<usize>,
    scan_limit: usize,
}

impl UntypedQuery {
    pub fn new(core: Result<Arc<Core>, Invalid>, index: Option<&'static str>) -> Self {
        let (span, search, filters, cursor, limit) = Default::default();
        Self { core, index, span, search, filters, cursor, limit, scan_limit: limits::SCAN }
    }

    pub fn searching(self, text: &str) -> Self {
        match WordSearch::parse(text) {
            Ok((search, span)) => Self { search: Some(search), span, ..self },
            Err(invalid) => Self { core: Err(invalid), ..self },
        }
    }

    fn keep(&mut self, start: Bound<Vec<u8>>, end: Bound<Vec<u8>>) {
        match start {
            Bound::Included(first) => self.span.start_at(first),
            Bound::Excluded(before) => match successor(&before) {
                Some(first) => self.span.start_at(first),
                None => self.span.end_before(Some(Vec::new())),
            },
            Bound::Unbounded => {}
        }
        self.span.end_before(match end {
            Bound::Included(last) => successor(&last),
            Bound::Excluded(beyond) => Some(beyond),
            Bound::Unbounded => None,
        });
    }

    fn add_filter(&mut self, filter: Box<RowFilter>, type_if_empty: Option<TypeId>) {
        self.filters.push(QueryClosure::new(filter, type_if_empty));
    }

    fn finish_with_total(self, total: Box<dyn Total>) -> AskedQuestion {
        self.finish(QueryOutput::Total(QueryClosure::new(total, None)))
    }

    fn finish(self, output: QueryOutput) -> AskedQuestion {
        let Self { core, index, mut span, search, filters, cursor, limit, scan_limit } = self;
        let (core, most) =
            (core?, if output == QueryOutput::Page { limits::PAGE } else { usize::MAX });
        let limit = limit.unwrap_or(most);
        if limit == 0 {
            return Err(Invalid::malformed("a query's limit", "it is zero"));
        }
        limits::check("a query's limit", limit, most)?;
        cursor.into_iter().for_each(|Cursor(place)| span.pass(place));
        let query = RangeQuery { index, span, search, filters, limit, scan_limit, output };
        Ok((core, Question::Range(Box::new(query))))
    }
}

struct QueryFold<T> {
    /// It is taken out only during a step, and at the end.
    total: Option<T>,
    step: Arc<dyn Fn(T, ListedRow) -> T + Send + Sync>,
}

impl<T: Clone + Send + Sync + 'static> Total for QueryFold<T> {
    fn add(&mut self, row: ListedRow) {
        self.total = self.total.take().map(|total| (self.step)(total, row));
    }

    fn duplicate(&self) -> Box<dyn Total> {
        Box::new(Self { total: self.total.clone(), step: self.step.clone() })
    }

    fn value(&self) -> &dyn Any {
        &self.total
    }

    fn value_mut(&mut self) -> &mut dyn Any {
        &mut self.total
    }
}

fn total_of<T: 'static>(found: AnswerValue) -> T {
    let AnswerValue::Total(mut total) = found else { unreachable!("a total was asked for") };
    let value = total.value_mut().downcast_mut().and_then(Option::take);
    value.expect("a fold that has ended has a value of its own type")
}

fn count_of(found: AnswerValue) -> u64 {
    let AnswerValue::Count(count) = found else { unreachable!("a count was asked for") };
    count
}

fn no_totals(_: &dyn Any, _: &dyn Any) -> bool {
    unreachable!("a page is no total")
}
