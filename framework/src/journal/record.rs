//! What a store remembers of the programs that have opened it: a mark for each shape that each
//! part has had, which is never removed.
//!
//! ```text
//! program/KIND/NAME/FINGERPRINT = a Version, as JSON
//! ```

use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::domain::Outline;
use crate::store::mark::PROGRAM;
use crate::store::{Marks, StoreError};

/// The bytes of lines that a mark keeps. They only explain a change, so the rest can be left out.
const MOST_TEXT: usize = 15 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PartKind {
    /// An aggregate's snapshots.
    State,
    Events,
    View,
    /// A handler or a read model.
    Handler,
    /// An aggregate that was found in the journal, and that no recorded program has declared.
    Found,
}

impl PartKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::State => "state",
            Self::Events => "events",
            Self::View => "view",
            Self::Handler => "handler",
            Self::Found => "found",
        }
    }
}

/// Something that a program declares, under the name by which it is stored.
pub(crate) struct ProgramPart {
    pub kind: PartKind,
    pub name: String,
    /// A hash of as much of the outline as a cache of format 1 says about itself.
    pub base: u64,
    pub outline: Outline,
}

impl ProgramPart {
    pub fn new(kind: PartKind, name: &str, outline: Outline) -> Self {
        Self { kind, name: name.to_owned(), base: 0, outline }
    }

    pub fn fingerprint(&self) -> u64 {
        xxh3_64(self.outline.lines.join("\n").as_bytes())
    }

    /// As many of its lines as a mark has room for.
    pub fn kept_lines(&self) -> Vec<String> {
        let mut size = 0;
        let fits = |line: &&String| {
            size += serde_json::to_string(line).map_or(MOST_TEXT, |quoted| quoted.len() + 1);
            size <= MOST_TEXT
        };
        self.outline.lines.iter().take_while(fits).cloned().collect()
    }
}

/// One of the shapes that a part has had.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PartVersion {
    pub kind: PartKind,
    pub name: String,
    pub fingerprint: u64,
    base: u64,
    /// Its place among the part's shapes, by their first use, from 1.
    number: u32,
    /// Highest in the shape that was opened last.
    turn: u32,
    pub lines: Vec<String>,
}

/// What the program's caches of one part are stamped with, and where that stands in the record.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub fingerprint: u64,
    /// Whether an equal fingerprint leaves doubt, so that stored values must be looked at too.
    pub is_partial: bool,
    /// Caches of format 1 have no stamp. They are taken to be the first recorded program's.
    pub owns_unstamped: bool,
    /// This shape's place among the part's, by their first use.
    pub number: u32,
    /// How many shapes the part has had.
    pub count: u32,
}

#[derive(Default)]
pub(crate) struct ProgramRecord {
    /// By the names of their marks, with those marks' values.
    versions: BTreeMap<String, (PartVersion, Vec<u8>)>,
}

/// The stamps of a node's program.
#[derive(Default)]
pub(crate) struct Stamps(BTreeMap<PartKind, BTreeMap<String, Stamp>>);

impl Stamps {
    /// Evenfold's own views are no part of the program, and their shapes never change.
    pub fn of(&self, kind: PartKind, name: &str) -> Stamp {
        let own =
            Stamp { fingerprint: 0, is_partial: false, owns_unstamped: true, number: 1, count: 1 };
        self.0.get(&kind).and_then(|stamps| stamps.get(name)).copied().unwrap_or(own)
    }
}

impl ProgramRecord {
    /// A mark that does not decode is left out: a later release may record other kinds of part.
    pub async fn read(marks: &dyn Marks) -> Result<Self, StoreError> {
        let decode = |(name, value): (String, Vec<u8>)| {
            Some((name, (serde_json::from_slice(&value).ok()?, value)))
        };
        Ok(Self { versions: marks.list(PROGRAM).await?.into_iter().filter_map(decode).collect() })
    }

    pub fn versions(&self) -> impl Iterator<Item = &PartVersion> + Clone {
        self.versions.values().map(|(version, _)| version)
    }

    fn versions_of(&self, part: &ProgramPart) -> impl Iterator<Item = &PartVersion> + Clone {
        self.versions().filter(|version| version.kind == part.kind && version.name == part.name)
    }

    /// The shape that a part had in the program that opened the store last.
    pub fn latest(&self, part: &ProgramPart) -> Option<&PartVersion> {
        self.versions_of(part).max_by_key(|version| version.turn)
    }

    pub fn stamp(&self, part: &ProgramPart) -> Stamp {
        let (fingerprint, all) = (part.fingerprint(), self.versions_of(part));
        let count = all.clone().map(|version| version.number).max().unwrap_or(0);
        let own = all.clone().find(|version| version.fingerprint == fingerprint);
        let number = own.map_or(count.saturating_add(1), |own| own.number);
        let first = all.filter(|version| version.base == part.base).min_by_key(|it| it.number);
        Stamp {
            fingerprint,
            is_partial: part.outline.is_partial,
            owns_unstamped: first.is_none_or(|first| first.fingerprint == fingerprint),
            number,
            count: count.max(number),
        }
    }

    pub fn stamps(&self, program: &[ProgramPart]) -> Stamps {
        let mut stamps = Stamps::default();
        for part in program {
            stamps.0.entry(part.kind).or_default().insert(part.name.clone(), self.stamp(part));
        }
        stamps
    }

    /// Records the parts that have changed since the last opening, which are usually none.
    pub async fn write(
        &self,
        marks: &dyn Marks,
        program: &[ProgramPart],
    ) -> Result<(), StoreError> {
        let write = async |part: &ProgramPart| {
            let Stamp { fingerprint, number, .. } = self.stamp(part);
            let turn = match self.latest(part) {
                Some(latest) if latest.fingerprint == fingerprint => return Ok(()),
                latest => latest.map_or(1, |latest| latest.turn.saturating_add(1)),
            };
            let (kind, name, base) = (part.kind, part.name.clone(), part.base);
            let mark = format!("{PROGRAM}{}/{name}/{fingerprint:016x}", kind.word());
            let lines = part.kept_lines();
            let version = PartVersion { kind, name, fingerprint, base, number, turn, lines };
            let value = serde_json::to_vec(&version).expect("JSON holds numbers and text");
            let seen = self.versions.get(&mark).map(|(_, value)| value.as_slice());
            // If it is stale, another node of this release has recorded the same.
            marks.swap(&mark, seen, Some(&value)).await.map(drop)
        };
        let mut writes = Vec::new();
        for part in program {
            writes.push(write(part));
        }
        try_join_all(writes).await.map(drop)
    }
}
