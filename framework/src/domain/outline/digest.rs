//! Hashes of an encoded value that do not depend on the order in which a hash map gave its items.

use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use crate::domain::Codec;

#[derive(Clone, Copy, Default)]
pub(crate) struct Digest {
    /// Of the names of its fields and the keys of its maps, at every depth.
    pub names: u64,
    /// Of those and all its values.
    pub content: u64,
}

impl Digest {
    /// It is blank for bincode, which does not say where a value's parts lie.
    pub fn of(codec: Codec, bytes: &[u8]) -> Self {
        codec.decode(bytes).unwrap_or_default()
    }

    /// Whether a value that was read from `stored` and then written has kept the same fields.
    pub fn same_fields(codec: Codec, stored: &[u8], written: &[u8]) -> bool {
        stored == written || Self::of(codec, stored).names == Self::of(codec, written).names
    }

    fn plus(self, names: u64, content: u64) -> Self {
        Self { names: self.names.wrapping_add(names), content: self.content.wrapping_add(content) }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($method:ident($value:ident: $type:ty) => $bytes:expr, $seed:literal;)*) => {$(
        fn $method<E: Error>(self, $value: $type) -> Result<Self, E> {
            Ok(self.plus(0, hash($bytes, $seed)))
        }
    )*};
}

impl<'de> Visitor<'de> for Digest {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars! {
        visit_bool(value: bool) => &[value.into()], 1;
        visit_i64(value: i64) => &value.to_le_bytes(), 2;
        visit_u64(value: u64) => &value.to_le_bytes(), 3;
        visit_f64(value: f64) => &value.to_le_bytes(), 4;
        visit_str(value: &str) => value.as_bytes(), 5;
        visit_bytes(value: &[u8]) => value, 6;
    }

    fn visit_unit<E: Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<Self, A::Error> {
        while let Some(Self { names, content }) = elements.next_element()? {
            self = self.plus(names, hash(&content.to_le_bytes(), 7));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, Self { names, content })) = entries.next_entry::<Self, Self>()? {
            let under_key = |part: u64| hash(&part.to_le_bytes(), key.content);
            self = self.plus(under_key(names), under_key(content));
        }
        Ok(self)
    }
}
