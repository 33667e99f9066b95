//! Which of a view's tables is read, which is built, and which can go: a state machine without I/O.
//!
//! Nothing records a switch. A table is complete once its checkpoints pass the journal's end at
//! its creation, and the newest complete table of the program's shape is the one that is read.

use std::sync::Arc;

use super::fold::Items;
use super::ownership::Ownership;
use super::shape::{Description, Shape};
use crate::domain::{Position, Slices};
use crate::store::{Table, TableId};

pub(super) struct Chooser {
    shape: Arc<Shape>,
    items: Items,
    shares_rows: bool,
    phase: TablePhase,
    /// Tables that are still listed, although their removal has begun.
    removing: Vec<TableId>,
}

#[derive(Clone, Copy)]
enum TablePhase {
    NoTable,
    Serving(TableId),
    /// A newer table takes over when it reaches `bar`, where the served one stood at the last
    /// look. Under steady writes it might never be seen to draw level.
    Rebuilding {
        serving: TableId,
        bar: Position,
    },
}

/// A table of the program's shape.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub table: &'a Table,
    pub target: Position,
}

#[derive(Default)]
pub(super) struct Choice<'a> {
    pub serving: Option<Candidate<'a>>,
    pub building: Option<Candidate<'a>>,
    /// A complete table of another shape, while `serving` is not complete.
    pub outdated: Option<(TableId, Arc<Shape>)>,
    /// Tables that nobody reads any more. Each is named once.
    pub replaced: Vec<TableId>,
}

impl Candidate<'_> {
    fn reached(self) -> Position {
        self.table.checkpoints.lowest(Slices::ALL)
    }

    fn is_complete(self) -> bool {
        self.reached() >= self.target
    }
}

impl Chooser {
    pub fn new(shape: Arc<Shape>, items: Items, shares_rows: bool) -> Self {
        Self { shape, items, shares_rows, phase: TablePhase::NoTable, removing: Vec::new() }
    }

    /// Takes the view's tables as the store lists them now, oldest first.
    pub fn choose<'a>(&mut self, tables: &'a [Table], ownership: &Ownership) -> Choice<'a> {
        let (mut own, mut outdated) = (Vec::new(), None);
        for table in tables {
            let Some(Description { shape, target, .. }) = Description::of(table) else { continue };
            let candidate = Candidate { table, target };
            if ownership.owns(table) {
                own.push(candidate);
            } else if candidate.is_complete() {
                outdated = Some((table.id, Arc::new(shape)));
            }
        }
        let Some((serving, building)) = self.step(&own) else {
            return Choice { outdated, ..Choice::default() };
        };
        let (outdated, replaced) = match serving.is_complete() {
            true => (None, self.replaced(tables, ownership, serving, building)),
            false => (outdated, Vec::new()),
        };
        Choice { serving: Some(serving), building, outdated, replaced }
    }

    /// Moves to the next phase, and gives the table to serve with the one to build.
    fn step<'a>(
        &mut self,
        own: &[Candidate<'a>],
    ) -> Option<(Candidate<'a>, Option<Candidate<'a>>)> {
        let (served, bar) = match std::mem::replace(&mut self.phase, TablePhase::NoTable) {
            TablePhase::NoTable => (None, None),
            TablePhase::Serving(serving) => (Some(serving), None),
            TablePhase::Rebuilding { serving, bar } => (Some(serving), Some(bar)),
        };
        let current = *own.iter().find(|it| Some(it.table.id) == served).or(own.first())?;
        let newest = *own.last()?;
        let has_caught_up =
            newest.is_complete() && newest.reached() >= bar.unwrap_or(current.reached());
        if newest.table.id == current.table.id || has_caught_up || !current.is_complete() {
            self.phase = TablePhase::Serving(newest.table.id);
            return Some((newest, None));
        }
        self.phase = TablePhase::Rebuilding { serving: current.table.id, bar: current.reached() };
        Some((current, Some(newest)))
    }

    /// On shared rows, tables of a later revision, and those made later, may belong to another
    /// release that is running beside this one.
    fn replaced(
        &mut self,
        tables: &[Table],
        ownership: &Ownership,
        serving: Candidate,
        building: Option<Candidate>,
    ) -> Vec<TableId> {
        let is_superseded = |Description { shape, .. }| {
            shape.revision <= self.shape.revision
                && (self.items == Items::Events || shape.aggregates().eq(self.shape.aggregates()))
        };
        let is_unread = |table: &&Table| {
            let is_used = building.iter().chain([&serving]).any(|it| it.table.id == table.id);
            let is_older =
                table.id < serving.table.id && Description::of(table).is_some_and(is_superseded);
            !is_used && !ownership.spares(table) && (is_older || !self.shares_rows)
        };
        let unread: Vec<_> = tables.iter().filter(is_unread).map(|table| table.id).collect();
        let new = unread.iter().copied().filter(|id| !self.removing.contains(id)).collect();
        self.removing = unread;
        new
    }
}
