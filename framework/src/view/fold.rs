//! A projection's one fold, as shards, latest reads and the test kit all run it.

use std::any::{Any, TypeId};
use std::ops::Deref;
use std::sync::Arc;

use super::Touches;
use super::row::{self, AnyRow, DecodeRow, Folded, typed_mut};
use crate::base::Failure;
use crate::domain::{
    Codec, Evolve, IndexFn, Invalid, Key, OnFailure, Pack, Project, Projection, Sources, TraceType,
    guarded, limits, pack, trace,
};
use crate::journal::{Entry, Schema, Selection};
use crate::store::{IndexEntry, decode_record, encode_record_into};

/// How the items of one aggregate's commits reach a projection's rows.
#[derive(Clone, Copy)]
pub(crate) struct RowSource {
    pub keys: fn(&Entry, usize, &mut Touches) -> Result<(), Invalid>,
    pub apply: fn(&mut dyn AnyRow, &Entry, usize) -> Result<(), Invalid>,
}

/// The parts of a commit that a view folds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Items {
    Events,
    /// Those of whichever aggregates a node serves. So a table of other aggregates is another
    /// node's, and not an earlier release's.
    TimerChanges,
    /// The marker that closes an entity or purges it, likewise.
    Markers,
}

/// What a projection declares about itself.
pub(crate) struct Declared {
    pub name: &'static str,
    pub type_id: TypeId,
    pub revision: u32,
    pub shards: u16,
    tags: &'static [&'static str],
    events: &'static [&'static str],
    states: bool,
    codec: Codec,
    on_failure: OnFailure,
    decode: DecodeRow,
    pub pack: Pack,
    pub(super) trace: TraceType,
    pub(super) key_outline: fn() -> String,
    pub(super) is_routed_by_id: bool,
    accepts_purged: bool,
}

pub(crate) struct Fold {
    pub projection: Declared,
    pub selection: Arc<Selection>,
    pub indexes: Vec<IndexFn>,
    pub items: Items,
    sources: Vec<(&'static str, RowSource)>,
}

impl<P: Projection> Sources<P> for Fold {
    fn add<A: Evolve>(&mut self)
    where
        P: Project<A>,
    {
        self.add_source(Schema::of::<A>(), RowSource { keys: keys::<P, A>, apply: apply::<P, A> });
    }
}

/// An item is a part of an event, numbered as the event's index times this, plus the part's.
const PARTS_PER_EVENT: usize = limits::EVENTS_PER_COMMIT;

fn keys<P: Project<A>, A: Evolve>(
    entry: &Entry,
    item: usize,
    touches: &mut Touches,
) -> Result<(), Invalid> {
    if P::ROUTED_BY_ID && entry.stored.commit.is_tombstone() {
        let id: &dyn Any = entry.id::<A>()?;
        if let Some(key) = id.downcast_ref::<P::Key>() {
            touches.push(item, key);
        }
    } else if let Some(fact) =
        entry.fact_for::<P, A>(item / PARTS_PER_EVENT, item % PARTS_PER_EVENT)?
    {
        for key in &P::keys(&fact) {
            touches.push(item, key);
        }
    }
    Ok(())
}

fn apply<P: Project<A>, A: Evolve>(
    row: &mut dyn AnyRow,
    entry: &Entry,
    item: usize,
) -> Result<(), Invalid> {
    if let Some(fact) = entry.fact_for::<P, A>(item / PARTS_PER_EVENT, item % PARTS_PER_EVENT)? {
        P::project(typed_mut(row), &fact);
    }
    Ok(())
}

/// A stored row starts with its codec, whether it exists, and whether it is incomplete.
type RowHeader = (Codec, bool, bool);

impl Fold {
    pub fn of<P: Projection>() -> Self {
        let mut fold = Self::without_sources(Declared {
            name: P::NAME,
            type_id: TypeId::of::<P>(),
            revision: P::REVISION,
            shards: P::SHARDS,
            tags: P::TAGS,
            events: P::EVENTS,
            states: P::STATES,
            codec: P::CODEC,
            on_failure: P::ON_FAILURE,
            decode: row::decode::<P>,
            pack: pack::<P>,
            trace: trace::<P>,
            key_outline: P::Key::key_outline,
            is_routed_by_id: P::ROUTED_BY_ID,
            accepts_purged: P::ACCEPTS_PURGED,
        });
        P::sources(&mut fold);
        for index in P::indexes() {
            fold.indexes.push(index.erased);
        }
        fold
    }

    fn without_sources(projection: Declared) -> Self {
        let owned = |texts: &[&str]| texts.iter().map(|text| (*text).to_owned()).collect();
        let (tags, names) = (owned(projection.tags), owned(projection.events));
        let selection =
            Arc::new(Selection { tags, names, states: projection.states, ..Selection::default() });
        let (indexes, sources) = Default::default();
        Self { projection, selection, indexes, items: Items::Events, sources }
    }

    pub fn add_source(&mut self, schema: Schema, source: RowSource) {
        let selection = Arc::make_mut(&mut self.selection);
        selection.aggregates.push(schema.name.to_owned());
        selection.schemas.push(schema);
        self.sources.push((schema.name, source));
    }

    pub fn name(&self) -> &'static str {
        self.projection.name
    }

    /// The sources whose `evolve` its rows depend on: all if it takes states, and a mirror's own.
    pub fn state_sources(&self) -> impl Iterator<Item = &Schema> {
        let Declared { states, type_id, .. } = self.projection;
        self.selection.schemas.iter().filter(move |schema| states || schema.type_id == type_id)
    }

    /// Whether its rows would be others, against its will, without the events of a purged entity.
    pub fn needs_every_commit(&self) -> bool {
        !(self.projection.is_routed_by_id || self.projection.accepts_purged)
    }

    pub(super) fn parks(&self) -> bool {
        self.projection.on_failure == OnFailure::Park
    }

    fn source(&self, entry: &Entry) -> Option<&RowSource> {
        let found = self.sources.iter().find(|(aggregate, _)| *aggregate == entry.aggregate());
        found.map(|(_, source)| source)
    }

    pub(super) fn failure(&self, entry: &Entry, why: Invalid) -> Failure {
        Failure::invalid(self.name(), &entry.stored, &why)
    }

    /// Replaces `touches` by the rows that a commit touches, in the order of its items.
    pub fn route(&self, entry: &Entry, touches: &mut Touches) -> Result<(), Failure> {
        touches.clear();
        let Some(source) = self.source(entry) else { return Ok(()) };
        let mut route_item = |item| {
            guarded("keys", || (source.keys)(entry, item, touches))??;
            touches.finish_item(item)
        };
        let commit = &entry.stored.commit;
        let routed = match self.items {
            Items::Events if commit.is_tombstone() && self.projection.is_routed_by_id => {
                route_item(0)
            }
            Items::Events => (0..entry.event_count()).try_for_each(|index| {
                let parts = self.selection.parts(entry, index)?;
                parts.into_iter().try_for_each(|part| route_item(index * PARTS_PER_EVENT + part))
            }),
            Items::TimerChanges => (0..commit.timers.len()).try_for_each(route_item),
            Items::Markers if commit.has_marker() => route_item(0),
            Items::Markers => Ok(()),
        };
        routed.map_err(|why| self.failure(entry, why))
    }

    /// Folds items, given by their commits and indexes, into a row. After an error, the row must
    /// be discarded.
    pub fn apply(
        &self,
        folded: &mut Folded,
        steps: &[(impl Deref<Target = Entry>, usize)],
    ) -> Result<(), Failure> {
        if self.parks() {
            self.apply_or_park(folded, steps);
            return Ok(());
        }
        steps.iter().try_for_each(|(entry, index)| {
            self.apply_item(folded, entry, *index).map_err(|why| self.failure(entry, why))
        })
    }

    /// The row is copied and checked once for all the steps, since doing that for each would be
    /// quadratic in a row that grows. Halving finds the steps that fail.
    fn apply_or_park(&self, folded: &mut Folded, steps: &[(impl Deref<Target = Entry>, usize)]) {
        let Some((first, _)) = steps.first() else { return };
        let before = folded.clone();
        let applied = steps
            .iter()
            .try_for_each(|(entry, index)| self.apply_item(folded, entry, *index))
            .and_then(|()| self.index_entries(folded))
            .and_then(|_| self.encode(folded));
        let Err(why) = applied else { return };
        *folded = before;
        if steps.len() == 1 {
            tracing::warn!(failure = %self.failure(first, why), "an event is parked");
            folded.is_incomplete = true;
        } else {
            let (earlier, later) = steps.split_at(steps.len() / 2);
            self.apply_or_park(folded, earlier);
            self.apply_or_park(folded, later);
        }
    }

    fn apply_item(&self, folded: &mut Folded, entry: &Entry, index: usize) -> Result<(), Invalid> {
        let Some(source) = self.source(entry) else { return Ok(()) };
        // A tombstone touches only its entity's own row.
        if entry.stored.commit.is_tombstone() {
            folded.is_incomplete = false;
            return guarded("default", || folded.row.remove());
        }
        let (view, commit, position) = (self.name(), entry.stored.commit.id, entry.position());
        let _inside = tracing::debug_span!("project", view, %commit, %position).entered();
        guarded("project", || (source.apply)(&mut *folded.row, entry, index))?
    }

    pub(super) fn index_number(&self, name: &str) -> Option<u8> {
        self.indexes.iter().position(|index| index.name == name).map(|number| number as u8)
    }

    /// A row's values in one index, in order.
    pub(super) fn index_values(&self, index: u8, row: &Folded) -> Result<Vec<Vec<u8>>, Invalid> {
        let Some(value) = row.row.any_value() else { return Ok(Vec::new()) };
        let mut values = guarded("an index", || (self.indexes[usize::from(index)].values)(value))?;
        values.sort_unstable();
        values.dedup();
        limits::check(
            "the count of a row's index values",
            values.len(),
            limits::INDEX_VALUES_PER_ROW,
        )?;
        values
            .iter()
            .try_for_each(|value| limits::check("an index value", value.len(), limits::KEY))?;
        Ok(values)
    }

    /// A row's entries in all indexes, in order.
    pub fn index_entries(&self, folded: &Folded) -> Result<Vec<IndexEntry>, Invalid> {
        let mut entries = Vec::new();
        for index in 0..self.indexes.len() as u8 {
            let values = self.index_values(index, folded)?.into_iter();
            entries.extend(values.map(|value| IndexEntry { index, value }));
        }
        Ok(entries)
    }

    /// A row's stored form, which an absent row has only if it is incomplete.
    pub fn encode(&self, folded: &Folded) -> Result<Option<Vec<u8>>, Invalid> {
        let exists = folded.row.any_value().is_some();
        if !exists && !folded.is_incomplete {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(64);
        let header: RowHeader = (self.projection.codec, exists, folded.is_incomplete);
        encode_record_into(&header, &mut bytes);
        if exists {
            let encoded = guarded("encoding", || folded.row.encode_value(&mut bytes))?;
            encoded.map_err(|reason| Invalid::unstorable("the row", reason))?;
        }
        limits::check("a row", bytes.len(), limits::ROW)?;
        Ok(Some(bytes))
    }

    pub fn decode(&self, key: &[u8], stored: Option<&[u8]>) -> Result<Folded, Invalid> {
        let decode = || {
            let (value, is_incomplete) = match stored.map(decode_record::<RowHeader>).transpose()? {
                Some(((codec, exists, is_incomplete), bytes)) => {
                    (exists.then_some((codec, bytes)), is_incomplete)
                }
                None => (None, false),
            };
            Ok(Folded { row: (self.projection.decode)(key, value)?, is_incomplete })
        };
        guarded("decoding", decode)?.map_err(|reason: String| {
            let hint = "if its type has changed, raise its revision";
            let reason = format!("in {}, {reason}; {hint}", self.name());
            Invalid::Undecodable { what: "a stored row", reason }
        })
    }
}
