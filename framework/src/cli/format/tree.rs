//! A value that JSON and MessagePack both hold exactly, with its maps in their order.

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize)]
#[serde(untagged)]
pub enum JsonTree {
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Text(String),
    List(Vec<JsonTree>),
    #[serde(serialize_with = "as_map")]
    Map(Vec<(String, JsonTree)>),
}

fn as_map<S: Serializer>(entries: &[(String, JsonTree)], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(entries.iter().map(|(key, value)| (key, value)))
}

impl JsonTree {
    /// The order of its keys, which tools for JSON are free to change: for each map, outer ones
    /// first, each key's rank among that map's sorted keys. It is `None` if all are sorted.
    pub fn order(&self) -> Option<Vec<usize>> {
        let (mut order, mut is_sorted, mut waiting) = (Vec::new(), true, vec![self]);
        while let Some(tree) = waiting.pop() {
            match tree {
                Self::List(items) => waiting.extend(items.iter().rev()),
                Self::Map(entries) => {
                    let mut keys = Vec::from_iter(entries.iter().map(|(key, _)| key));
                    is_sorted &= keys.is_sorted();
                    keys.sort_unstable();
                    let rank = |key| keys.partition_point(|other| *other < key);
                    order.extend(entries.iter().map(|(key, _)| rank(key)));
                    waiting.extend(entries.iter().rev().map(|(_, value)| value));
                }
                _ => {}
            }
        }
        (!is_sorted).then_some(order)
    }

    /// Puts its keys as [`order`](Self::order) found them, or gives `None` if that does not fit.
    pub fn arrange(&mut self, mut order: Option<&[usize]>) -> Option<()> {
        let mut waiting = vec![self];
        while let Some(tree) = waiting.pop() {
            match tree {
                Self::List(items) => waiting.extend(items.iter_mut().rev()),
                Self::Map(entries) => {
                    entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
                    if let Some(order) = &mut order {
                        let ranks = order.split_off(..entries.len())?;
                        let mut sorted = Vec::from_iter(entries.drain(..).map(Some));
                        for &rank in ranks {
                            entries.push(sorted.get_mut(rank)?.take()?);
                        }
                    }
                    waiting.extend(entries.iter_mut().rev().map(|(_, value)| value));
                }
                _ => {}
            }
        }
        order.is_none_or(<[usize]>::is_empty).then_some(())
    }
}

impl<'de> Deserialize<'de> for JsonTree {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(JsonTreeVisitor)
    }
}

struct JsonTreeVisitor;

impl<'de> de::Visitor<'de> for JsonTreeVisitor {
    type Value = JsonTree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: de::Error>(self) -> Result<JsonTree, E> {
        Ok(JsonTree::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<JsonTree, E> {
        Ok(JsonTree::Bool(value))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<JsonTree, E> {
        Ok(JsonTree::Unsigned(number))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<JsonTree, E> {
        Ok(JsonTree::Signed(number))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<JsonTree, E> {
        match number.is_finite() {
            true => Ok(JsonTree::Float(number)),
            false => Err(E::invalid_value(de::Unexpected::Float(number), &self)),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<JsonTree, E> {
        Ok(JsonTree::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<JsonTree, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        Ok(JsonTree::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<JsonTree, A::Error> {
        let mut entries = Vec::<(String, JsonTree)>::new();
        while let Some(key) = map.next_key::<String>()? {
            let value = match key == NUMBER_KEY {
                false => map.next_value()?,
                true => match map.next_value()? {
                    UnderNumberKey::Digits(digits) => {
                        return self.visit_f64(digits.parse().map_err(de::Error::custom)?);
                    }
                    UnderNumberKey::Text(text) => JsonTree::Text(text),
                },
            };
            entries.push((key, value));
        }
        let mut keys = Vec::from_iter(entries.iter().map(|(key, _)| key));
        keys.sort_unstable();
        match keys.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => {
                Err(de::Error::custom(format_args!("the key {:?} is there twice", pair[0])))
            }
            None => Ok(JsonTree::Map(entries)),
        }
    }
}

/// If any crate in the program turns on serde_json's `arbitrary_precision`, a float arrives as a
/// map with this one key.
pub const NUMBER_KEY: &str = "$serde_json::private::Number";

/// Such a program also stores a `serde_json::Number` as that map, which must stay a map. serde_json
/// hands over a float's digits as an owned string, while both codecs lend the text that they read.
enum UnderNumberKey {
    Digits(String),
    Text(String),
}

impl<'de> Deserialize<'de> for UnderNumberKey {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(UnderNumberKeyVisitor)
    }
}

struct UnderNumberKeyVisitor;

impl de::Visitor<'_> for UnderNumberKeyVisitor {
    type Value = UnderNumberKey;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number as text")
    }

    fn visit_string<E: de::Error>(self, digits: String) -> Result<UnderNumberKey, E> {
        Ok(UnderNumberKey::Digits(digits))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<UnderNumberKey, E> {
        Ok(UnderNumberKey::Text(text.to_owned()))
    }
}
