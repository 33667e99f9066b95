//! A deserializer that takes each part of a value in whichever form it finds it: the one for
//! people or the compact one, and as JSON or as MessagePack would hold it.

use serde::Deserializer;
use serde::de::value::{Error, MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{IntoDeserializer, Visitor};

use super::tree::Tree;

#[derive(Clone, Copy)]
pub(super) struct Lenient<'a> {
    tree: &'a Tree,
    /// In JSON a map's key is text, whatever its type.
    is_key: bool,
}

impl<'a> Lenient<'a> {
    pub fn new(tree: &'a Tree) -> Self {
        Self { tree, is_key: false }
    }

    /// The number or the truth that a key spells.
    fn parsed_key(self) -> Option<Tree> {
        let (Tree::Text(text), true) = (self.tree, self.is_key) else { return None };
        let number = text.parse().map(Tree::Unsigned).or_else(|_| text.parse().map(Tree::Signed));
        number.ok().or_else(|| text.parse().ok().map(Tree::Bool))
    }

    fn bytes(self) -> Option<Vec<u8>> {
        match self.tree {
            Tree::Bytes(bytes) => Some(bytes.clone()),
            other => other.listed_bytes(),
        }
    }

    /// MessagePack holds an integer of 128 bits as its bytes.
    fn wide_integer(self) -> Option<u128> {
        self.bytes()?.try_into().ok().map(u128::from_be_bytes)
    }
}

fn entry((key, value): &(Tree, Tree)) -> (Lenient<'_>, Lenient<'_>) {
    (Lenient { tree: key, is_key: true }, Lenient::new(value))
}

impl IntoDeserializer<'_, Error> for Lenient<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Defines methods that do as another does.
macro_rules! like {
    ($other:ident: $($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, to: V) -> Result<V::Value, Error> {
            self.$other(to)
        }
    )+};
}

impl<'de> Deserializer<'de> for Lenient<'_> {
    type Error = Error;

    /// A type that has two forms asks this, and its form for people is text.
    fn is_human_readable(&self) -> bool {
        matches!(self.tree, Tree::Text(_))
    }

    fn deserialize_any<V: Visitor<'de>>(self, to: V) -> Result<V::Value, Error> {
        match self.tree {
            Tree::Null => to.visit_unit(),
            Tree::Bool(value) => to.visit_bool(*value),
            Tree::Signed(number) => to.visit_i64(*number),
            Tree::Unsigned(number) => to.visit_u64(*number),
            Tree::Float(number) => to.visit_f64(*number),
            Tree::Text(text) => to.visit_str(text),
            Tree::Bytes(bytes) => to.visit_bytes(bytes),
            Tree::List(items) => {
                SeqDeserializer::new(items.iter().map(Lenient::new)).deserialize_any(to)
            }
            Tree::Map(entries) => {
                MapDeserializer::new(entries.iter().map(entry)).deserialize_any(to)
            }
        }
    }

    fn deserialize_u64<V: Visitor<'de>>(self, to: V) -> Result<V::Value, Error> {
        Lenient::new(self.parsed_key().as_ref().unwrap_or(self.tree)).deserialize_any(to)
    }

    like!(deserialize_u64: deserialize_bool deserialize_u8 deserialize_u16 deserialize_u32);
    like!(deserialize_u64: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);

    fn deserialize_u128<V: Visitor<'de>>(self, to: V) -> Result<V::Value, Error> {
        match self.wide_integer() {
            Some(number) => to.visit_u128(number),
            None => self.deserialize_u64(to),
        }
    }

    fn deserialize_i128<V: Visitor<'de>>(self, to: V) -> Result<V::Value, Error> {
        match self.wide_integer() {
            Some(number) => to.visit_i128(number.cast_signed()),
            None => self.deserialize_u64(to),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, to: V) -> Result<V::Value, Error> {
        match self.is_key {
            true => to.visit_str(&self.tree.key_text()),
            false => self.deserialize_any(to),
        }
    }

    like!(deserialize_str: deserialize_string);

    fn deserialize_bytes<V: Visitor<'de>>(self, to: V) -> Result<V::Value, Error> {
        match self.bytes() {
            Some(bytes) => to.visit_byte_buf(bytes),
            None => self.deserialize_any(to),
        }
    }

    like!(deserialize_bytes: deserialize_byte_buf);

    fn deserialize_seq<V: Visitor<'de>>(self, to: V) -> Result<V::Value, Error> {
        let Tree::Bytes(bytes) = self.tree else { return self.deserialize_any(to) };
        let list = bytes.iter().map(|byte| Tree::Unsigned((*byte).into())).collect();
        Lenient::new(&Tree::List(list)).deserialize_any(to)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, to: V) -> Result<V::Value, Error> {
        self.deserialize_seq(to)
    }

    fn deserialize_option<V: Visitor<'de>>(self, to: V) -> Result<V::Value, Error> {
        match self.tree {
            Tree::Null => to.visit_none(),
            _ => to.visit_some(self),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, to: V) -> Result<V::Value, Error> {
        match self.tree {
            Tree::List(items) if items.is_empty() => to.visit_unit(),
            _ => self.deserialize_any(to),
        }
    }

    fn deserialize_newtype_struct<V>(self, _: &str, to: V) -> Result<V::Value, Error>
    where
        V: Visitor<'de>,
    {
        to.visit_newtype_struct(self)
    }

    fn deserialize_enum<V>(self, _: &str, _: &[&str], to: V) -> Result<V::Value, Error>
    where
        V: Visitor<'de>,
    {
        match self.tree {
            Tree::Text(variant) => to.visit_enum(variant.as_str().into_deserializer()),
            Tree::Map(entries) if entries.len() == 1 => {
                let only = MapDeserializer::new(entries.iter().map(entry));
                to.visit_enum(MapAccessDeserializer::new(only))
            }
            _ => self.deserialize_any(to),
        }
    }

    serde::forward_to_deserialize_any! {
        f32 f64 char unit tuple_struct map struct identifier ignored_any
    }
}
