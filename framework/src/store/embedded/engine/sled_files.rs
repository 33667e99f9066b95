//! Checks sled's data file before sled sees it.
//!
//! sled's recovery takes a message that fails its checksum for a torn write. It passes over the
//! rest of that segment, or overwrites all that follows, and says nothing. So the part that it is
//! about to replay is read here first, as far as it is known to have been synced.
//!
//! ```text
//! segment = !crc32  u64 place ^ i64::MAX  u64 stable place  message*
//! message = !crc32  u8 kind  varint length  varint segment's number  varint page  body
//! ```
//!
//! A *place* counts all the bytes that were ever written. Segments of the file are reused.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

pub const SEGMENT: usize = 2 * 1024 * 1024;
const SEGMENT_HEADER: usize = 20;
/// No message starts this near a segment's end.
const LONGEST_MESSAGE_HEADER: usize = 32;
/// The kind of the message that fills up a segment.
const CAP: u8 = 2;

/// The offset in `file` of the first damage among these places, if there is any.
pub fn find_damage(mut file: &File, places: Range<u64>) -> io::Result<Option<u64>> {
    let length = file.metadata()?.len();
    let (mut bytes, mut reaches_end) = (Vec::new(), places.is_empty());
    let mut read = |offset, length: usize, bytes: &mut Vec<u8>| {
        bytes.clear();
        file.seek(SeekFrom::Start(offset))?;
        file.take(length as u64).read_to_end(bytes)
    };
    for offset in (0..length).step_by(SEGMENT) {
        read(offset, SEGMENT_HEADER, &mut bytes)?;
        let Some(start) = place_of_segment(&bytes) else {
            // A free segment is all zeros, so only one that has lost its header has a message.
            read(offset, SEGMENT, &mut bytes)?;
            match bytes.get(SEGMENT_HEADER..).and_then(SledMessage::read) {
                Some(first) if overlap(first.segment_start, &places).is_some() => {
                    return Ok(Some(offset));
                }
                _ => continue,
            }
        };
        reaches_end |= start.saturating_add(SEGMENT as u64) >= places.end;
        if let Some(end) = overlap(start, &places) {
            read(offset, SEGMENT, &mut bytes)?;
            if let Some(at) = first_bad_message(&bytes, start, end) {
                return Ok(Some(offset + at as u64));
            }
        }
    }
    Ok((!reaches_end).then_some(length))
}

/// How far `places` go into the segment at `start`, if they touch it.
fn overlap(start: u64, places: &Range<u64>) -> Option<usize> {
    let offset = |place: u64| place.saturating_sub(start).min(SEGMENT as u64) as usize;
    Some(offset(places.end)).filter(|&end| offset(places.start) < end)
}

fn place_of_segment(header: &[u8]) -> Option<u64> {
    let (checksum, fields) = header.split_first_chunk()?;
    let place = u64::from_le_bytes(*fields.first_chunk()?) ^ i64::MAX as u64;
    (!crc32fast::hash(fields) == u32::from_le_bytes(*checksum)).then_some(place)
}

fn first_bad_message(segment: &[u8], start: u64, end: usize) -> Option<usize> {
    let mut at = SEGMENT_HEADER;
    while at < end && at + LONGEST_MESSAGE_HEADER <= SEGMENT {
        match segment.get(at..).and_then(SledMessage::read) {
            Some(message) if message.segment_start != start => return Some(at),
            Some(message) if message.kind == CAP => break,
            Some(message) => at += message.size,
            None => return Some(at),
        }
    }
    None
}

struct SledMessage {
    kind: u8,
    segment_start: u64,
    size: usize,
}

impl SledMessage {
    /// The message that `bytes` start with, if it is intact.
    fn read(bytes: &[u8]) -> Option<Self> {
        let (checksum, fields) = bytes.split_first_chunk()?;
        let (&kind, mut rest) = fields.split_first()?;
        let (length, segment, _page) = (varint(&mut rest)?, varint(&mut rest)?, varint(&mut rest)?);
        let header = &fields[..fields.len() - rest.len()];
        let body = rest.get(..usize::try_from(length).ok()?)?;
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(body);
        hasher.update(header);
        (!hasher.finalize() == u32::from_le_bytes(*checksum)).then_some(Self {
            kind,
            segment_start: segment.checked_mul(SEGMENT as u64)?,
            size: 4 + header.len() + body.len(),
        })
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut next = || bytes.split_off_first().copied().map(u64::from);
    match next()? {
        small @ 0..=240 => Some(small),
        high @ 241..=248 => Some(240 + 256 * (high - 241) + next()?),
        249 => Some(2288 + 256 * next()? + next()?),
        marker => {
            (0..marker - 247).try_fold(0, |number, byte| Some(number | next()? << (8 * byte)))
        }
    }
}
