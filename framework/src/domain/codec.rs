//! How values become bytes.

use bincode::config::standard;
use bincode::de::read::{Reader, SliceReader};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Invalid, limits, measure, round_trip};

/// How an application's values are stored. Each record names its own, so they can be mixed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Codec {
    /// MessagePack with field names: compact, and tolerant of added and reordered fields.
    #[default]
    MessagePack,
    /// JSON. It has no NaN, and its map keys are text.
    Json,
    /// Bincode: the smallest, but positional, so any change to a type needs a new revision.
    Bincode,
}

/// Something that takes a value from whichever deserializer a codec uses.
pub(super) trait Seed<T> {
    fn read<'de, D: Deserializer<'de>>(self, from: D) -> Result<T, D::Error>;
}

#[derive(Clone, Copy)]
pub(super) struct Whole;

impl<T: DeserializeOwned> Seed<T> for Whole {
    fn read<'de, D: Deserializer<'de>>(self, from: D) -> Result<T, D::Error> {
        T::deserialize(from)
    }
}

/// One codec's code for one type.
///
/// Make it in a `const` block. Then the application's crate compiles only the codec that the type
/// declares, and not all three. Decoding needs them all, since stored values may be in any.
pub(crate) struct Encoder<T> {
    pub(super) codec: Codec,
    write: fn(&T, &mut Vec<u8>) -> Result<(), String>,
}

impl<T: Serialize> Encoder<T> {
    pub fn encode(&self, value: &T) -> Result<Vec<u8>, String> {
        let mut out = Vec::with_capacity(40);
        self.encode_into(value, &mut out)?;
        Ok(out)
    }

    fn encode_into(&self, value: &T, out: &mut Vec<u8>) -> Result<(), String> {
        measure::check_nesting(value)?;
        (self.write)(value, out)
    }

    /// Encodes a value, and makes sure that it reads back equal.
    pub fn encode_checked(&self, value: &T) -> Result<Vec<u8>, Invalid>
    where
        T: DeserializeOwned,
    {
        let mut out = Vec::with_capacity(40);
        let reason = match self.read_back(value, &mut out) {
            Ok(copy) => match round_trip::compare(self.codec, value, &copy) {
                Ok(()) => return Ok(out),
                Err(reason) => reason,
            },
            Err(reason) => reason,
        };
        Err(Invalid::unstorable(std::any::type_name::<T>(), reason))
    }

    /// Appends a value to `out`, and gives what that decodes to.
    pub fn read_back(&self, value: &T, out: &mut Vec<u8>) -> Result<T, String>
    where
        T: DeserializeOwned,
    {
        let (codec, start) = (self.codec, out.len());
        if let Err(reason) = self.encode_into(value, out) {
            return Err(round_trip::unencodable(codec, value, reason));
        }
        match codec.decode(&out[start..]) {
            Ok(copy) => Ok(copy),
            Err(_) => {
                let decode = |bytes: &[u8]| codec.decode::<T>(bytes).err();
                Err(round_trip::undecodable(codec, value, &out[start..], &decode))
            }
        }
    }
}

impl Codec {
    pub(crate) const fn encoder<T: Serialize>(self) -> Encoder<T> {
        let write: fn(&T, &mut Vec<u8>) -> Result<(), String> = match self {
            Self::MessagePack => {
                |value, out| rmp_serde::encode::write_named(out, value).map_err(text)
            }
            Self::Json => |value, out| serde_json::to_writer(out, value).map_err(text),
            Self::Bincode => |value, out| {
                bincode::serde::encode_into_std_write(value, out, standard())
                    .map(drop)
                    .map_err(text)
            },
        };
        Encoder { codec: self, write }
    }

    pub(crate) fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, String> {
        self.decode_with(bytes, Whole)
    }

    pub(super) fn decode_with<T>(self, bytes: &[u8], how: impl Seed<T>) -> Result<T, String> {
        match self {
            Self::MessagePack => {
                let mut from = rmp_serde::Deserializer::from_read_ref(bytes);
                from.set_max_depth(limits::NESTING + 1);
                how.read(&mut from).map_err(text)
            }
            Self::Json => {
                let mut from = serde_json::Deserializer::from_slice(bytes);
                how.read(&mut from).and_then(|value| from.end().map(|()| value)).map_err(text)
            }
            Self::Bincode => {
                // The limit bounds what a damaged length can make the decoder allocate. Bincode
                // counts an integer at its full width, however short it was stored.
                let config = standard().with_limit::<{ 8 * limits::SNAPSHOT }>();
                let mut rest = SliceReader::new(bytes);
                let mut from = bincode::serde::OwnedSerdeDecoder::from_reader(&mut rest, config);
                let value = how.read(from.as_deserializer()).map_err(text)?;
                match rest.peek_read(1) {
                    None => Ok(value),
                    Some(_) => Err("bytes are left over, so the type has changed".to_owned()),
                }
            }
        }
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}
