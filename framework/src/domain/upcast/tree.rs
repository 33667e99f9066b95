//! A value in MessagePack or JSON without its type, and its passage through what JSON can hold.

use std::fmt;

use foldhash::{HashMap, HashSet};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

#[derive(Debug, Clone)]
pub(super) enum Tree {
    Null,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Tree>),
    Map(Vec<(Tree, Tree)>),
}

impl Tree {
    /// The bytes that a list of small numbers stands for.
    pub fn listed_bytes(&self) -> Option<Vec<u8>> {
        let Self::List(items) = self else { return None };
        let byte = |item: &Self| match *item {
            Self::Unsigned(number) => u8::try_from(number).ok(),
            _ => None,
        };
        items.iter().map(byte).collect()
    }

    /// The text that stands for it as a map's key.
    pub fn key_text(&self) -> String {
        match self {
            Self::Bool(value) => value.to_string(),
            Self::Signed(number) => number.to_string(),
            Self::Unsigned(number) => number.to_string(),
            Self::Text(text) => text.clone(),
            Self::Bytes(bytes) => hex::encode(bytes),
            other => format!("{other:?}"),
        }
    }
}

/// What JSON has no form for, and an upcaster was given a stand-in for. A stand-in that comes back
/// is known by its value, wherever the upcaster has moved it.
#[derive(Default)]
pub(super) struct Originals {
    bytes: HashSet<Vec<u8>>,
    keys: HashMap<String, Tree>,
    floats: HashMap<String, f64>,
}

impl Originals {
    pub fn has_non_finite_floats(&self) -> bool {
        !self.floats.is_empty()
    }

    /// Makes bytes a list of numbers, and makes text of keys and of floats that are not finite.
    pub fn replace(&mut self, tree: &mut Tree) {
        match tree {
            Tree::Float(float) if !float.is_finite() => {
                self.floats.insert(float.to_string(), *float);
                *tree = Tree::Text(float.to_string());
            }
            Tree::Bytes(bytes) => {
                let list = bytes.iter().map(|byte| Tree::Unsigned((*byte).into())).collect();
                // An empty list more likely was one all along.
                if !bytes.is_empty() {
                    self.bytes.insert(std::mem::take(bytes));
                }
                *tree = Tree::List(list);
            }
            Tree::List(items) => items.iter_mut().for_each(|item| self.replace(item)),
            Tree::Map(entries) => {
                for (key, value) in entries {
                    if !matches!(key, Tree::Text(_)) {
                        let text = key.key_text();
                        self.keys.insert(text.clone(), std::mem::replace(key, Tree::Text(text)));
                    }
                    self.replace(value);
                }
            }
            _ => {}
        }
    }

    pub fn restore(&self, tree: &mut Tree) {
        if let Some(bytes) = tree.listed_bytes().filter(|bytes| self.bytes.contains(bytes)) {
            *tree = Tree::Bytes(bytes);
        }
        match tree {
            Tree::Text(text) => {
                if let Some(float) = self.floats.get(text) {
                    *tree = Tree::Float(*float);
                }
            }
            Tree::List(items) => items.iter_mut().for_each(|item| self.restore(item)),
            Tree::Map(entries) => {
                for (key, value) in entries {
                    if let Tree::Text(text) = key
                        && let Some(original) = self.keys.get(text)
                    {
                        *key = original.clone();
                    }
                    self.restore(value);
                }
            }
            _ => {}
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

macro_rules! leaves {
    ($($method:ident($type:ty) => $variant:ident,)+) => {$(
        fn $method<E>(self, value: $type) -> Result<Tree, E> {
            Ok(Tree::$variant(value.into()))
        }
    )+};
}

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    leaves! {
        visit_bool(bool) => Bool,
        visit_i64(i64) => Signed,
        visit_u64(u64) => Unsigned,
        visit_f64(f64) => Float,
        visit_str(&str) => Text,
        visit_bytes(&[u8]) => Bytes,
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Tree, A::Error> {
        let items = std::iter::from_fn(|| seq.next_element().transpose());
        items.collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Tree::Map)
    }
}
