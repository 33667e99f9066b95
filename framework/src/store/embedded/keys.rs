//! The keys of the derived database's entries. The first byte says what an entry is.

use crate::domain::{EntityKey, Position, encode_text};
use crate::store::TableId;

/// How far into which journal the other entries reach.
pub const LOG_END: &[u8] = b"a";
/// The id that the last table was given.
pub const LAST_TABLE: &[u8] = b"b";
/// Starts the keys of tables' descriptions.
pub const TABLES: &[u8] = b"c";
/// Starts the keys of removed tables whose rows may still be there.
pub const REMOVED_TABLES: &[u8] = b"e";
/// How many entities have been purged.
pub const PURGED: &[u8] = b"fp";
/// How many had been when all files were last merged, and when that was.
pub const MERGED: &[u8] = b"fm";
/// Starts the keys that say where the log still holds purged commits.
pub const GARBAGE: &[u8] = b"g";

pub fn garbage(first_chunk: u64) -> Vec<u8> {
    [GARBAGE, &first_chunk.to_be_bytes()].concat()
}

fn of_entity(kind: u8, entity: &EntityKey) -> Vec<u8> {
    let mut key = Vec::with_capacity(11 + entity.aggregate().len() + entity.id().len());
    key.push(kind);
    for text in [entity.aggregate(), entity.id()] {
        encode_text(text, &mut key);
        key.push(0);
    }
    key
}

pub fn head(entity: &EntityKey) -> Vec<u8> {
    of_entity(b'h', entity)
}

pub fn snapshot(entity: &EntityKey) -> Vec<u8> {
    of_entity(b's', entity)
}

pub fn waypoint(entity: &EntityKey, position: Position) -> Vec<u8> {
    let mut key = of_entity(b'w', entity);
    key.extend(position.get().to_be_bytes());
    key
}

fn of_table(kind: &[u8], table: TableId, rest: &[&[u8]]) -> Vec<u8> {
    // A length and the significant bytes: it sorts as the number does, and every row carries it.
    let id = table.0.to_be_bytes();
    let id = &id[table.0.leading_zeros() as usize / 8..];
    let mut key = Vec::with_capacity(10 + rest.iter().map(|part| part.len()).sum::<usize>());
    for part in [kind, &[id.len() as u8], id].iter().chain(rest) {
        key.extend_from_slice(part);
    }
    key
}

pub fn table(table: TableId) -> Vec<u8> {
    of_table(TABLES, table, &[])
}

pub fn checkpoints(table: TableId) -> Vec<u8> {
    of_table(b"d", table, &[])
}

pub fn removed_table(table: TableId) -> Vec<u8> {
    of_table(REMOVED_TABLES, table, &[])
}

/// Starts the keys of all of a table's rows and index entries.
pub fn contents(table: TableId) -> Vec<u8> {
    of_table(b"r", table, &[])
}

/// The same, from the table's [`removed_table`] key.
pub fn contents_of_removed(key: &[u8]) -> Vec<u8> {
    [b"r", &key[REMOVED_TABLES.len()..]].concat()
}

pub fn row(table: TableId, key: &[u8]) -> Vec<u8> {
    of_table(b"r", table, &[b"k", key])
}

pub fn index_entry(table: TableId, index: u8, value: &[u8], key: &[u8]) -> Vec<u8> {
    of_table(b"r", table, &[&[b'x', index], value, key])
}
