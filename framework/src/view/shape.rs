//! What a table records about the projection whose rows it holds.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::fold::Fold;
use crate::domain::{Outline, Position};
use crate::journal::{PartKind, ProgramPart};
use crate::store::{Table, decode_record, encode_record, encode_record_into};

/// What format 1 records of a projection. [`part_of`] has all that changes its rows.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Shape {
    pub revision: u32,
    indexes: Vec<String>,
    /// Each source's name, the revision of its computed tags, and its wanted kinds of event.
    sources: Vec<(String, u16, Vec<String>)>,
    tags: Vec<String>,
}

impl Shape {
    pub fn of(fold: &Fold) -> Self {
        fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
            std::collections::BTreeSet::from_iter(items).into_iter().collect()
        }
        let selection = &fold.selection;
        let sources = selection.schemas.iter().map(|schema| {
            let wanted = schema.kinds.iter().filter(|kind| selection.picks(kind));
            let tags_revision = if selection.tags.is_empty() { 0 } else { schema.tags_revision };
            (schema.name.to_owned(), tags_revision, sorted(wanted.map(|kind| kind.name.to_owned())))
        });
        Self {
            revision: fold.projection.revision,
            indexes: fold.indexes.iter().map(|index| index.name.to_owned()).collect(),
            sources: sorted(sources),
            tags: sorted(selection.tags.iter().cloned()),
        }
    }

    pub fn aggregates(&self) -> impl Iterator<Item = &String> {
        self.sources.iter().map(|(name, ..)| name)
    }

    pub fn index_number(&self, name: &str) -> Option<u8> {
        self.indexes.iter().position(|index| index == name).map(|number| number as u8)
    }
}

/// All that is declared about a projection and changes its rows.
pub(crate) fn part_of(fold: &Fold) -> ProgramPart {
    let (shape, declared, selection) = (Shape::of(fold), &fold.projection, &fold.selection);
    let mut outline = Outline::default();
    outline.add(format_args!("revision: {}", shape.revision));
    for (source, tags_revision, events) in &shape.sources {
        let route = if declared.is_routed_by_id { "by id" } else { "routed" };
        outline.add(format_args!("source: {source}, {route}"));
        events.iter().for_each(|name| outline.add(format_args!("event of {source}: {name}")));
        if *tags_revision != 0 {
            outline.add(format_args!("tags revision of {source}: {tags_revision}"));
        }
        for schema in selection.schemas.iter().filter(|schema| schema.name == source) {
            let has_states = fold.state_sources().any(|other| other.name == source);
            if has_states {
                schema.outline.add_state(&mut outline, source);
            }
            let takes_any = has_states || *tags_revision != 0 || selection.takes_every_event();
            let is_wanted = |kind: &_| takes_any || selection.picks(kind);
            schema.outline.add_upcasters(&mut outline, source, &is_wanted);
        }
    }
    shape.tags.iter().for_each(|tag| outline.add(format_args!("tag: {tag}")));
    let indexes = fold.indexes.iter().map(|it| (format!("index {}", it.name), it.outline));
    for (label, of_key) in [("key".to_owned(), declared.key_outline)].into_iter().chain(indexes) {
        let key = of_key();
        outline.is_partial |= key.contains(Outline::UNKNOWN);
        outline.add(format_args!("{label}: {key}"));
    }
    outline.add_type("row", &declared.trace);
    let base = xxh3_64(&encode_record(&shape));
    ProgramPart { base, ..ProgramPart::new(PartKind::View, fold.name(), outline) }
}

/// A table's description is its shape and its target, and since format 2 then its origin.
pub(super) struct Description {
    pub shape: Shape,
    /// The journal's end when the table was made.
    pub target: Position,
    pub origin: Option<TableOrigin>,
    /// Whether it is stored with an empty tag. A release that knows only format 1 ignores the
    /// origin, and would otherwise take the table for its own and write rows of its type there.
    pub is_hidden: bool,
}

/// The program that made a table.
#[derive(Serialize, Deserialize)]
pub(super) struct TableOrigin {
    pub fingerprint: u64,
    /// How many shapes of the view the store had recorded by then.
    pub shapes: u32,
    /// Tells it from an earlier program whose outline is the same.
    pub example: Option<Example>,
}

/// A row as a program writes it, which the program before it wrote with other fields.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Example {
    pub key: Vec<u8>,
    pub row: Vec<u8>,
}

impl Description {
    /// `None` if a later release wrote it in another form.
    pub fn of(table: &Table) -> Option<Self> {
        let ((mut shape, target), rest): ((Shape, _), _) =
            decode_record(&table.spec.description).ok()?;
        let origin = if rest.is_empty() { None } else { Some(decode_record(rest).ok()?.0) };
        let is_hidden = shape.tags.pop_if(|tag| tag.is_empty()).is_some();
        Some(Self { shape, target, origin, is_hidden })
    }

    pub fn encode(mut self) -> Vec<u8> {
        self.shape.tags.extend(self.is_hidden.then(String::new));
        let mut bytes = encode_record(&(self.shape, self.target));
        self.origin.iter().for_each(|origin| encode_record_into(origin, &mut bytes));
        bytes
    }
}
