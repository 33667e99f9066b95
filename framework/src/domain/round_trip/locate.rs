//! Finds the field at which an encoded value fails to decode.
//!
//! A deserializer that kept track would be compiled again for each of the application's types.
//! Instead the value is cut short at various places: if the same failure comes before the decoder
//! misses the rest, then its cause lies before the cut.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::Attempt;
use super::nodes::{Path, ValueNode};
use super::tokens::Tokenize;
use crate::domain::Codec;

pub(super) fn failure(
    codec: Codec,
    value: &dyn Tokenize,
    bytes: &[u8],
    decode: &Attempt,
    reason: &str,
) -> Path {
    let message = |reason: &str| reason.split(" at line ").next().map(str::to_owned);
    let fails = |cut: &[u8]| decode(cut).is_some_and(|other| message(&other) == message(reason));
    match codec {
        Codec::Bincode => in_bincode(&ValueNode::of(value, codec), bytes, &fails, reason),
        _ => FailureSearch { codec, fails: &fails }.within(&[], bytes).unwrap_or_default(),
    }
}

type Fails<'a> = dyn Fn(&[u8]) -> bool + 'a;

fn in_bincode(value: &ValueNode, bytes: &[u8], fails: &Fails, reason: &str) -> Path {
    if let Some(path) = value.first_skipped() {
        return path;
    }
    let (mut read, mut most) = (0, bytes.len());
    while read < most {
        let middle = read.midpoint(most);
        if fails(&bytes[..middle]) { most = middle } else { read = middle + 1 }
    }
    // A type that needs a format which describes itself fails before it reads anything.
    match reason.contains("NotSupported") {
        true => value.find(&|node| node.offset == read && (read > 0 || node.is_named())).unzip().0,
        false => read.checked_sub(1).map(|last| value.around(last)),
    }
    .unwrap_or_default()
}

/// A list or a map in MessagePack or JSON.
struct Container {
    /// The length of what comes before its first member.
    header: usize,
    /// A header after which the decoder expects more than all of the members.
    open_header: Vec<u8>,
    /// Each member's key or index, and where its value is.
    members: Vec<(String, Range<usize>)>,
}

struct FailureSearch<'a> {
    codec: Codec,
    fails: &'a Fails<'a>,
}

impl FailureSearch<'_> {
    /// The path to the failure inside `value`, unless the decoder gets to the end of it. `before`
    /// is all that precedes it.
    fn within(&self, before: &[u8], value: &[u8]) -> Option<Path> {
        let Container { header, open_header, members } = match self.codec {
            Codec::Json => json(value)?,
            _ => message_pack(value)?,
        };
        let up_to = |end: usize| [before, &open_header, &value[header..end]].concat();
        let first = members.partition_point(|(_, member)| !(self.fails)(&up_to(member.end)));
        let (name, mut path) = match (members.get(first), members.as_slice()) {
            (Some((name, at)), _) => {
                (name, self.within(&up_to(at.start), &value[at.clone()]).unwrap_or_default())
            }
            // An enum is a map that cannot have more than its one entry.
            (None, [(name, at)]) => {
                (name, self.within(&[before, &value[..at.start]].concat(), &value[at.clone()])?)
            }
            (None, _) => return None,
        };
        path.insert(0, name.clone());
        Some(path)
    }
}

fn json(value: &[u8]) -> Option<Container> {
    let members: Vec<(String, &RawValue)> = match value.first()? {
        b'{' => serde_json::from_slice::<BTreeMap<_, _>>(value).ok()?.into_iter().collect(),
        b'[' => {
            let items: Vec<_> = serde_json::from_slice(value).ok()?;
            (0_usize..).map(|index| index.to_string()).zip(items).collect()
        }
        _ => return None,
    };
    let place = |(name, member): (String, &RawValue)| {
        let start = member.get().as_ptr().addr() - value.as_ptr().addr();
        (name, start..start + member.get().len())
    };
    let mut members: Vec<_> = members.into_iter().map(place).collect();
    members.sort_unstable_by_key(|(_, place)| place.start);
    Some(Container { header: 0, open_header: Vec::new(), members })
}

fn message_pack(value: &[u8]) -> Option<Container> {
    const LIST: u8 = 0xDD;
    const MAP: u8 = 0xDF;
    let (widest, header, count) = match *value {
        [marker @ 0x80..=0x8F, ..] => (MAP, 1, u32::from(marker & 0xF)),
        [marker @ 0x90..=0x9F, ..] => (LIST, 1, u32::from(marker & 0xF)),
        [marker @ (0xDC | 0xDE), a, b, ..] => (marker + 1, 3, u32::from_be_bytes([0, 0, a, b])),
        [marker @ (LIST | MAP), a, b, c, d, ..] => (marker, 5, u32::from_be_bytes([a, b, c, d])),
        _ => return None,
    };
    let mut rest = &value[header..];
    let mut next = || {
        let start = value.len() - rest.len();
        IgnoredAny::deserialize(&mut rmp_serde::Deserializer::new(&mut rest)).ok()?;
        Some(start..value.len() - rest.len())
    };
    let mut members = Vec::new();
    for index in 0..count {
        let key = if widest == MAP { &value[next()?] } else { &[] };
        let text = |key| rmp_serde::from_slice::<String>(key).ok();
        let number = |key| rmp_serde::from_slice::<i64>(key).unwrap_or(index.into()).to_string();
        members.push((text(key).unwrap_or_else(|| number(key)), next()?));
    }
    let open_header = [&[widest][..], &count.checked_add(1)?.to_be_bytes()].concat();
    Some(Container { header, open_header, members })
}
