//! MessagePack that holds a UUID, as JSON and a list of the places whose types JSON lacks.

use std::collections::{BTreeMap, BTreeSet};

use rmp::{Marker, decode, encode};
use serde::{Deserialize, Serialize};

use super::tree::{JsonTree, NUMBER_KEY};
use crate::domain::{limits, uuid_from_text, uuid_text};

/// Each place is a JSON pointer.
pub type Types = BTreeMap<String, Type>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Uuid,
    Hex,
    F32,
    UuidKeys,
    IntegerKeys,
}

/// The caller must make sure that [`write`] gives the same bytes back.
pub fn read(bytes: &[u8]) -> Option<(JsonTree, Types)> {
    // Most values have no UUID, which starts so.
    memchr::memmem::find(bytes, &[Marker::Bin8.to_u8(), 16])?;
    let room = 4 * bytes.len();
    let mut reader = Reader { rest: bytes, place: String::new(), types: Types::new(), room };
    let tree = reader.value(0)?;
    let has_uuid = reader.types.values().any(|it| matches!(it, Type::Uuid | Type::UuidKeys));
    has_uuid.then_some((tree, reader.types))
}

pub fn write(tree: &JsonTree, types: &Types) -> Result<Vec<u8>, String> {
    let mut writer = Writer { out: Vec::new(), place: String::new(), unused: types.clone() };
    let misfit = match writer.value(tree) {
        None => Some(writer.place),
        Some(()) => writer.unused.into_keys().next(),
    };
    misfit.map_or(Ok(writer.out), |place| {
        Err(format!("a value's `types` do not fit what its `json` has at {place:?}"))
    })
}

/// Adds a step to a pointer, and gives the length that it had.
fn enter(place: &mut String, step: &str) -> usize {
    let length = place.len();
    place.extend(["/", &step.replace('~', "~0").replace('/', "~1")]);
    length
}

struct Reader<'a> {
    rest: &'a [u8],
    place: String,
    types: Types,
    /// What the pointers may still take. They repeat keys, and could make a line too long to import.
    room: usize,
}

impl Reader<'_> {
    fn value(&mut self, depth: usize) -> Option<JsonTree> {
        match Marker::from_u8(*self.rest.first()?) {
            _ if depth > limits::NESTING => None,
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => {
                let count = decode::read_array_len(&mut self.rest).ok()?;
                let items = (0..count).map(|at| self.member(&at.to_string(), depth));
                items.collect::<Option<_>>().map(JsonTree::List)
            }
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => self.map(depth),
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => {
                let length = decode::read_bin_len(&mut self.rest).ok()?;
                let bytes = self.rest.split_off(..length as usize)?;
                let (kind, text) = match bytes.try_into() {
                    Ok(uuid) => (Type::Uuid, uuid_text(uuid)),
                    Err(_) => (Type::Hex, format!("0x{}", hex::encode(bytes))),
                };
                self.note(kind).map(|()| JsonTree::Text(text))
            }
            Marker::F32 => {
                let float = decode::read_f32(&mut self.rest).ok().filter(|it| it.is_finite())?;
                self.note(Type::F32)?;
                // Going through its text keeps it as short as it prints.
                float.to_string().parse().ok().map(JsonTree::Float)
            }
            Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                let (text, rest) = decode::read_str_from_slice(self.rest).ok()?;
                self.rest = rest;
                Some(JsonTree::Text(text.to_owned()))
            }
            _ => JsonTree::deserialize(&mut rmp_serde::Deserializer::new(&mut self.rest)).ok(),
        }
    }

    fn member(&mut self, step: &str, depth: usize) -> Option<JsonTree> {
        let outside = enter(&mut self.place, step);
        let value = self.value(depth + 1);
        self.place.truncate(outside);
        value
    }

    fn map(&mut self, depth: usize) -> Option<JsonTree> {
        let mut entries = Vec::new();
        for _ in 0..decode::read_map_len(&mut self.rest).ok()? {
            let key = self.key(depth)?;
            let value = self.member(&key, depth)?;
            entries.push((key, value));
        }
        let keys = BTreeSet::from_iter(entries.iter().map(|(key, _)| key.as_str()));
        let is_object = keys.len() == entries.len() && !keys.contains(NUMBER_KEY);
        is_object.then_some(JsonTree::Map(entries))
    }

    fn key(&mut self, depth: usize) -> Option<String> {
        let is_binary = self.rest.first() == Some(&Marker::Bin8.to_u8());
        match self.value(depth + 1)? {
            JsonTree::Text(uuid) if is_binary => self.note(Type::UuidKeys).map(|()| uuid),
            JsonTree::Text(text) => Some(text),
            JsonTree::Unsigned(number) => self.note(Type::IntegerKeys).map(|()| number.to_string()),
            JsonTree::Signed(number) => self.note(Type::IntegerKeys).map(|()| number.to_string()),
            _ => None,
        }
    }

    fn note(&mut self, kind: Type) -> Option<()> {
        if self.types.insert(self.place.clone(), kind).is_none() {
            self.room = self.room.checked_sub(self.place.len())?;
        }
        Some(())
    }
}

struct Writer {
    out: Vec<u8>,
    /// After a failure, it is where that happened.
    place: String,
    unused: Types,
}

impl Writer {
    fn value(&mut self, tree: &JsonTree) -> Option<()> {
        let out = &mut self.out;
        match (self.unused.remove(&self.place), tree) {
            (None, JsonTree::List(items)) => {
                encode::write_array_len(out, items.len().try_into().ok()?).ok()?;
                items.iter().enumerate().try_for_each(|(at, it)| self.member(&at.to_string(), it))
            }
            (keys @ (None | Some(Type::UuidKeys | Type::IntegerKeys)), JsonTree::Map(entries)) => {
                encode::write_map_len(out, entries.len().try_into().ok()?).ok()?;
                entries.iter().try_for_each(|(key, value)| {
                    self.key(keys, key)?;
                    self.member(key, value)
                })
            }
            (None, scalar) => rmp_serde::encode::write(out, scalar).ok(),
            (Some(Type::Uuid), JsonTree::Text(text)) => {
                encode::write_bin(out, &uuid_from_text(text)?).ok()
            }
            (Some(Type::Hex), JsonTree::Text(text)) => {
                encode::write_bin(out, &hex::decode(text.strip_prefix("0x")?).ok()?).ok()
            }
            (Some(Type::F32), JsonTree::Float(float)) => encode::write_f32(out, *float as f32).ok(),
            _ => None,
        }
    }

    fn member(&mut self, step: &str, tree: &JsonTree) -> Option<()> {
        let outside = enter(&mut self.place, step);
        self.value(tree)?;
        self.place.truncate(outside);
        Some(())
    }

    fn key(&mut self, kind: Option<Type>, key: &str) -> Option<()> {
        let out = &mut self.out;
        match (kind, key.parse()) {
            (None, _) => encode::write_str(out, key).ok(),
            (Some(Type::UuidKeys), _) => encode::write_bin(out, &uuid_from_text(key)?).ok(),
            (_, Ok(number)) => encode::write_uint(out, number).ok().map(drop),
            (_, Err(_)) => encode::write_sint(out, key.parse().ok()?).ok().map(drop),
        }
    }
}
