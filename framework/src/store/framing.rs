//! How Evenfold's own records become bytes, and the checksum that guards stored bytes.

use bincode::config::standard;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::domain::limits;

/// Encodes one of Evenfold's own records, whose layout the store's format version fixes.
pub(crate) fn encode_record(record: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::new();
    encode_record_into(record, &mut out);
    out
}

pub(crate) fn encode_record_into<T: Serialize>(record: &T, out: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(record, out, standard())
        .expect("our records hold only what bincode encodes, and a vector takes every write");
}

/// Takes one of Evenfold's own records from the front of `bytes`, and gives what follows it.
pub(crate) fn decode_record<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), String> {
    // The limit bounds what a damaged length can make the decoder allocate.
    let config = standard().with_limit::<{ 4 * limits::COMMIT }>();
    let (record, used) = bincode::serde::borrow_decode_from_slice(bytes, config)
        .map_err(|error| error.to_string())?;
    Ok((record, &bytes[used..]))
}

/// Puts a checksum before `body`.
pub(crate) fn add_checksum(body: &[&[u8]]) -> Vec<u8> {
    let mut framed = Vec::with_capacity(4 + body.iter().map(|part| part.len()).sum::<usize>());
    framed.extend([0; 4]);
    body.iter().for_each(|part| framed.extend_from_slice(part));
    let checksum = crc32fast::hash(&framed[4..]);
    framed[..4].copy_from_slice(&checksum.to_le_bytes());
    framed
}

/// The body of what [`add_checksum`] made, if its checksum holds.
pub(crate) fn strip_checksum(framed: &[u8]) -> Option<&[u8]> {
    let (checksum, body) = framed.split_first_chunk()?;
    (crc32fast::hash(body).to_le_bytes() == *checksum).then_some(body)
}

/// A record behind its checksum.
pub(crate) fn encode_checksummed(record: &impl Serialize) -> Vec<u8> {
    add_checksum(&[&encode_record(record)])
}

pub(crate) fn decode_checksummed<T: DeserializeOwned>(framed: &[u8]) -> Option<T> {
    decode_record(strip_checksum(framed)?).ok().map(|(record, _)| record)
}
