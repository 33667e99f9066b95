//! Hashes of what a program's folds make of sample histories.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use crate::domain::{Codec, Digest, guarded};
use crate::journal::{Entry, Schema, history_with_states};
use crate::store::Stored;
use crate::view::{Fold, Folded, Touches};

/// How often a fold runs. A hash set of two items keeps its order in all runs once in two billion.
const RUNS: usize = 32;

/// One entity's commits.
pub(super) type EntityCommits = Vec<Stored>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ResultDigest {
    /// It does not depend on the order within any list, set or map.
    content: String,
    /// It does, so there is none if that order changes from run to run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    bytes: Option<String>,
}

impl ResultDigest {
    pub fn differs_from(&self, other: &Self) -> bool {
        self.content != other.content
            || self.bytes.as_ref().zip(other.bytes.as_ref()).is_some_and(|(a, b)| a != b)
    }
}

#[derive(Default)]
struct Hasher {
    content: u64,
    bytes: u64,
}

impl Hasher {
    fn add(&mut self, bytes: &[u8]) {
        (self.content, self.bytes) = (hash(bytes, self.content), hash(bytes, self.bytes));
    }

    fn add_packed(&mut self, pack: impl FnOnce() -> Result<Vec<u8>, String>) -> Result<(), String> {
        let packed = guarded("encoding", pack).map_err(text)??;
        let content = Digest::of(Codec::MessagePack, &packed).content.to_le_bytes();
        (self.content, self.bytes) = (hash(&content, self.content), hash(&packed, self.bytes));
        Ok(())
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

fn results(fold: impl Fn(&mut Hasher) -> Result<(), String>) -> Result<ResultDigest, String> {
    let run = || {
        let mut hasher = Hasher::default();
        fold(&mut hasher).map(|()| hasher)
    };
    let (first, mut is_steady) = (run()?, true);
    for _ in 1..RUNS {
        let again = run()?;
        if again.content != first.content {
            return Err(
                "its result changes from run to run, so it depends on more than events".into()
            );
        }
        is_steady &= again.bytes == first.bytes;
    }
    let hex = |hash: u64| format!("{hash:016x}");
    Ok(ResultDigest { content: hex(first.content), bytes: is_steady.then(|| hex(first.bytes)) })
}

/// Each run decodes its own events, as their sets have an order too.
fn entries(history: &EntityCommits) -> Vec<Arc<Entry>> {
    history.iter().cloned().map(Entry::read).collect()
}

#[derive(Clone, Copy)]
pub(super) enum ResultKind {
    States,
    Tags,
}

/// Of the state, or of the computed tags, after each of an aggregate's events.
pub(super) fn of_entities(
    schema: &Schema,
    wanted: ResultKind,
    histories: &[EntityCommits],
) -> Result<ResultDigest, String> {
    let add_entity = |hasher: &mut Hasher, history| {
        let mut state = guarded("default", schema.initial).map_err(text)?;
        for entry in entries(history).iter().filter(|entry| entry.aggregate() == schema.name) {
            for index in 0..entry.event_count() {
                for part in schema.parts(entry, index).map_err(text)? {
                    (schema.evolve_part)(&mut state, entry, index, part).map_err(text)?;
                    if let ResultKind::Tags = wanted {
                        let mut tags = (schema.tags)(&*state, entry, index, part).map_err(text)?;
                        tags.sort();
                        hasher.add(tags.join("\n").as_bytes());
                    } else {
                        hasher.add_packed(|| (schema.outline.pack_state)(&*state))?;
                    }
                }
            }
        }
        Ok::<_, String>(())
    };
    results(|hasher| histories.iter().try_for_each(|history| add_entity(hasher, history)))
}

/// Of each row that an event touches, with its key and its index entries.
pub(super) fn of_view(fold: &Fold, histories: &[EntityCommits]) -> Result<ResultDigest, String> {
    results(|hasher| {
        // Samples may share an entity's id, so the second with an id goes into a second table.
        let (mut uses, mut rows) = (HashMap::new(), BTreeMap::<_, Folded>::new());
        let mut touches = Touches::default();
        for history in histories {
            let Some(first) = history.first() else { continue };
            let table = *uses.entry(&first.entity).and_modify(|uses| *uses += 1).or_insert(0);
            for entry in history_with_states(&fold.selection, &entries(history)).map_err(text)? {
                fold.route(&entry, &mut touches).map_err(text)?;
                for (index, key) in touches.iter() {
                    let mut row = match rows.remove(&(table, key.to_vec())) {
                        Some(row) => row,
                        None => fold.decode(key, None).map_err(text)?,
                    };
                    fold.apply(&mut row, &[(&*entry, index)]).map_err(text)?;
                    hasher.add(key);
                    if let Some(value) = row.row.any_value() {
                        hasher.add_packed(|| (fold.projection.pack)(value))?;
                    }
                    for indexed in fold.index_entries(&row).map_err(text)? {
                        hasher.add(&[&[indexed.index], &*indexed.value].concat());
                    }
                    rows.insert((table, key.to_vec()), row);
                }
            }
        }
        Ok(())
    })
}
