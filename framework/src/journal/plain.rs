//! Stored values as JSON, for showing them without the application's types.

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::domain::{Codec, uuid_text, without_revision};

/// A stored value as one line of JSON, with its fields in order and its numbers exact; or why
/// only its bytes can be shown.
///
/// It is for reading, and cannot be turned back. What JSON lacks is written so: 16 bytes as a UUID,
/// other binary as `"0x00ff"`, floats that are not finite as `"NaN"`, `"inf"` and `"-inf"`, a number
/// as a key in quotes, and a map with a list or a map among its keys as a list of pairs.
pub(crate) fn plain(codec: Codec, bytes: &[u8]) -> Result<Box<RawValue>, String> {
    let (codec, bytes) = without_revision(codec, bytes);
    let text = match codec {
        Codec::MessagePack => codec.decode::<Json>(bytes)?.0,
        // In valid JSON a line break is never inside a string.
        Codec::Json => codec.decode::<Box<RawValue>>(bytes)?.get().replace(['\n', '\r'], " "),
        Codec::Bincode => return Err("bincode cannot be read without its type".to_owned()),
    };
    RawValue::from_string(text).map_err(|error| error.to_string())
}

/// The text of any value. The codec limits the nesting.
struct Json(String);

impl Json {
    fn scalar<E: de::Error>(value: impl Serialize) -> Result<Self, E> {
        serde_json::to_string(&value).map(Self).map_err(E::custom)
    }

    fn between(open: char, members: impl Iterator<Item = String>, close: char) -> Self {
        Self(format!("{open}{}{close}", members.collect::<Vec<_>>().join(",")))
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Anything)
    }
}

struct Anything;

macro_rules! scalars {
    ($($method:ident($value:ident: $type:ty) => $shown:expr;)+) => {$(
        fn $method<E: de::Error>(self, $value: $type) -> Result<Json, E> {
            $shown
        }
    )+};
}

impl<'de> Visitor<'de> for Anything {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars! {
        visit_bool(it: bool) => Json::scalar(it);
        visit_i64(it: i64) => Json::scalar(it);
        visit_u64(it: u64) => Json::scalar(it);
        visit_f32(it: f32) => if it.is_finite() { Json::scalar(it) } else { Json::scalar(it.to_string()) };
        visit_f64(it: f64) => if it.is_finite() { Json::scalar(it) } else { Json::scalar(it.to_string()) };
        visit_str(it: &str) => Json::scalar(it);
        visit_bytes(it: &[u8]) => Json::scalar(it.try_into().map_or_else(|_| format!("0x{}", hex::encode(it)), uuid_text));
    }

    fn visit_unit<E: de::Error>(self) -> Result<Json, E> {
        Json::scalar(())
    }

    /// A MessagePack extension, which shows as its number and its bytes.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Json, D::Error> {
        Json::deserialize(inner)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Json, A::Error> {
        let mut items = Vec::new();
        while let Some(Json(item)) = list.next_element()? {
            items.push(item);
        }
        Ok(Json::between('[', items.into_iter(), ']'))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Json, A::Error> {
        let mut pairs = Vec::new();
        while let Some((Json(key), Json(value))) = map.next_entry()? {
            pairs.push((key, value));
        }
        // Quoting such keys would double their escapes at each level of nesting.
        if pairs.iter().any(|(key, _)| key.starts_with(['[', '{'])) {
            let pair = |(key, value)| format!("[{key},{value}]");
            return Ok(Json::between('[', pairs.into_iter().map(pair), ']'));
        }
        let field = |(key, value): (String, String)| match key.starts_with('"') {
            true => format!("{key}:{value}"),
            false => format!("\"{key}\":{value}"),
        };
        Ok(Json::between('{', pairs.into_iter().map(field), '}'))
    }
}
