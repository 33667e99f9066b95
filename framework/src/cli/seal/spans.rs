//! Where the parts of a stored value lie in its bytes.
//!
//! A field is sealed as the very bytes that it had, and all others stay as they are. Going through
//! a tree of values instead would alter what the tree cannot hold, such as an `f32` or a `u128`.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::domain::{Codec, limits, uuid_text, without_revision};

/// A codec's own message may quote the value.
const UNDECODABLE: &str = "it does not decode";

#[derive(Clone, Copy)]
pub struct ValueSpan<'a> {
    pub codec: Codec,
    whole: &'a [u8],
    /// A part of `whole`.
    bytes: &'a [u8],
}

impl<'a> ValueSpan<'a> {
    pub fn root(codec: Codec, whole: &'a [u8]) -> Result<Self, String> {
        match without_revision(codec, whole) {
            (Codec::Bincode, _) => Err("it is in bincode, which has no field names, so only the \
                application can rewrite it"
                .to_owned()),
            (codec, bytes) => Ok(Self { codec, whole, bytes }),
        }
    }

    pub fn span(&self) -> Range<usize> {
        let start = self.bytes.as_ptr().addr() - self.whole.as_ptr().addr();
        start..start + self.bytes.len()
    }

    pub fn is_null(&self) -> bool {
        self.bytes == if self.codec == Codec::Json { &b"null"[..] } else { &[0xC0] }
    }

    /// Text as it is, or a whole number or a UUID as it prints.
    pub fn text(&self) -> Option<String> {
        let Self { codec, bytes, .. } = *self;
        // Binary that happens to be UTF-8 would decode as text too.
        if codec == Codec::MessagePack && matches!(bytes, [0xC4..=0xC6, ..]) {
            // A `u128` is stored alike but prints otherwise, so the version and variant must fit.
            let is_uuid = |it: &&[u8; 16]| matches!((it[6] >> 4, it[8] >> 6), (1..=8, 0b10));
            return bytes.strip_prefix(&[0xC4, 16])?.try_into().ok().filter(is_uuid).map(uuid_text);
        }
        (codec.decode::<String>(bytes).ok())
            .or_else(|| Some(codec.decode::<u64>(bytes).ok()?.to_string()))
            .or_else(|| Some(codec.decode::<i64>(bytes).ok()?.to_string()))
    }

    /// A map's values with their keys, or a list's items with their numbers from 0.
    pub fn members(&self) -> Result<Option<Vec<(String, Self)>>, String> {
        let members = match self.codec {
            Codec::Json => self.json_members().ok(),
            _ => self.packed_members(),
        };
        members.ok_or_else(|| UNDECODABLE.to_owned())
    }

    fn json_members(&self) -> serde_json::Result<Option<Vec<(String, Self)>>> {
        let node = |raw: &'a RawValue| Self { bytes: raw.get().as_bytes(), ..*self };
        Ok(match self.bytes.trim_ascii_start() {
            [b'{', ..] => {
                let members: BTreeMap<String, &RawValue> = serde_json::from_slice(self.bytes)?;
                Some(members.into_iter().map(|(key, raw)| (key, node(raw))).collect())
            }
            [b'[', ..] => {
                let items: Vec<&RawValue> = serde_json::from_slice(self.bytes)?;
                Some(
                    (0..)
                        .zip(items)
                        .map(|(at, raw): (u64, _)| (at.to_string(), node(raw)))
                        .collect(),
                )
            }
            _ => None,
        })
    }

    fn packed_members(&self) -> Option<Option<Vec<(String, Self)>>> {
        let (mut of_map, mut of_list) = (self.bytes, self.bytes);
        let (count, is_map, mut rest) = match rmp::decode::read_map_len(&mut of_map) {
            Ok(count) => (count, true, of_map),
            Err(_) => match rmp::decode::read_array_len(&mut of_list) {
                Ok(count) => (count, false, of_list),
                Err(_) => return Some(None),
            },
        };
        let mut next = || {
            let start = rest;
            let mut from = rmp_serde::Deserializer::new(&mut rest);
            from.set_max_depth(limits::NESTING + 1);
            IgnoredAny::deserialize(&mut from).ok()?;
            Some(Self { bytes: &start[..start.len() - rest.len()], ..*self })
        };
        let member = |at: u32| {
            let key = match is_map {
                // Only a wildcard reaches a key that is not text, and no path has a dot in a step.
                true => next()?.text().unwrap_or_else(|| format!(".{at}")),
                false => at.to_string(),
            };
            Some((key, next()?))
        };
        (0..count).map(member).collect::<Option<_>>().map(Some)
    }
}
