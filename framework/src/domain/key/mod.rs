//! The one order-preserving encoding of row keys and index values.

#[cfg(feature = "axum")]
mod dates;
#[cfg(feature = "rust_decimal")]
mod decimal;
mod float;
#[cfg(feature = "axum")]
mod layout;
#[cfg(feature = "axum")]
mod scalar;
#[cfg(feature = "axum")]
mod text;

use std::cmp::Reverse;

#[cfg(feature = "axum")]
pub(crate) use self::text::{key_from_text, key_to_json};
use super::{Outline, Timestamp};

/// A decimal is its whole part, and then its fraction as a count of the last of these places.
#[cfg(any(feature = "axum", feature = "rust_decimal"))]
const DECIMAL_PLACES: u32 = 28;
#[cfg(any(feature = "axum", feature = "chrono", feature = "jiff", feature = "time"))]
pub(super) const DAY: i64 = 86_400;
#[cfg(any(feature = "axum", feature = "time"))]
pub(super) const JULIAN_1970: i32 = 2_440_588;

/// A row's key or an index's value. Derive it for a struct or a fieldless enum.
///
/// ```
/// use evenfold::Key;
/// use std::cmp::Reverse;
///
/// // Sorts by league, and within a league from the most points down.
/// #[derive(Clone, Key)]
/// struct Rank {
///     league: String,
///     points: Reverse<u32>,
/// }
///
/// let (mut winner, mut loser) = (Vec::new(), Vec::new());
/// Rank { league: "north".into(), points: Reverse(90) }.encode(&mut winner);
/// Rank { league: "north".into(), points: Reverse(40) }.encode(&mut loser);
/// assert!(winner < loser);
/// ```
///
/// The features `uuid`, `rust_decimal`, `chrono`, `jiff` and `time` make those crates' types keys.
/// Equal values are one key, so a key that is read back has no offset, zone or trailing zeros.
/// All NaNs are one key too, which sorts last.
///
/// To implement it by hand, build on other keys. Encodings must sort as their values do, and none
/// may be a prefix of another, so that they can be joined.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a row key or an index value",
    note = "keys are `String`, integers of a fixed width, floats, `bool`, `Timestamp`, and `Option`, `Reverse` and tuples of keys",
    note = "a `Uuid`, a `Decimal`, a date or a time needs evenfold's feature with its crate's name: `uuid`, `rust_decimal`, `chrono`, `jiff` or `time`",
    note = "in place of any other type that you did not define, use a key made from it, such as its text: `Index::new(\"name\", |row| vec![row.field.to_string()])`",
    note = "only a struct or an enum of your own can have `#[derive(Key)]`, or `#[derive(Id)]` if it is an entity's id"
)]
pub trait Key: Clone + Send + Sync + 'static {
    /// Appends this key's encoding.
    fn encode(&self, out: &mut Vec<u8>);

    /// Takes one key from the front of `bytes`, or gives `None` if there is none.
    fn decode(bytes: &mut &[u8]) -> Option<Self>;

    /// Describes its encoding. A view is rebuilt when this changes for its key or for an index.
    #[doc(hidden)]
    fn key_outline() -> String {
        Outline::UNKNOWN.to_owned()
    }
}

pub(crate) fn encode_key(key: &impl Key) -> Vec<u8> {
    let mut out = Vec::with_capacity(24);
    key.encode(&mut out);
    out
}

pub(crate) fn decode_key<K: Key>(mut bytes: &[u8]) -> Option<K> {
    K::decode(&mut bytes).filter(|_| bytes.is_empty())
}

/// The least byte string above all that start with `prefix`, if there is one.
pub(crate) fn successor(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte < u8::MAX)?;
    let mut next = prefix[..=last].to_vec();
    next[last] += 1;
    Some(next)
}

/// UTF-8 has no byte above 0xF4, so adding one to each frees zero to end the text.
pub(crate) fn encode_text(text: &str, out: &mut Vec<u8>) {
    out.extend(text.bytes().map(|byte| byte + 1));
}

impl Key for String {
    fn key_outline() -> String {
        "text".to_owned()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        encode_text(self, out);
        out.push(0);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let end = bytes.iter().position(|&byte| byte == 0)?;
        let text = bytes[..end].iter().map(|byte| byte - 1).collect();
        *bytes = &bytes[end + 1..];
        Self::from_utf8(text).ok()
    }
}

// Big-endian, with the sign bit flipped so that negative numbers come first.
macro_rules! integer_keys {
    ($($integer:ty),*) => {$(
        impl Key for $integer {
            fn key_outline() -> String {
                stringify!($integer).to_owned()
            }

            fn encode(&self, out: &mut Vec<u8>) {
                out.extend((self ^ Self::MIN).to_be_bytes());
            }

            fn decode(bytes: &mut &[u8]) -> Option<Self> {
                let (number, rest) = bytes.split_first_chunk()?;
                *bytes = rest;
                Some(Self::from_be_bytes(*number) ^ Self::MIN)
            }
        }
    )*};
}
integer_keys!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128);

impl Key for bool {
    fn key_outline() -> String {
        "bool".to_owned()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        u8::decode(bytes).filter(|&byte| byte <= 1).map(|byte| byte == 1)
    }
}

impl Key for Timestamp {
    fn key_outline() -> String {
        "time".to_owned()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.as_micros().encode(out);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        i64::decode(bytes).map(Self::from_micros)
    }
}

#[cfg(feature = "uuid")]
#[diagnostic::do_not_recommend]
impl Key for uuid::Uuid {
    fn key_outline() -> String {
        "uuid".to_owned()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.as_u128().encode(out);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        u128::decode(bytes).map(Self::from_u128)
    }
}

impl<K: Key> Key for Option<K> {
    fn key_outline() -> String {
        "optional ".to_owned() + &K::key_outline()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.is_some().encode(out);
        if let Some(key) = self {
            key.encode(out);
        }
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        if bool::decode(bytes)? { K::decode(bytes).map(Some) } else { Some(None) }
    }
}

impl<K: Key> Key for Reverse<K> {
    fn key_outline() -> String {
        "reversed ".to_owned() + &K::key_outline()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        self.0.encode(out);
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let plain: Vec<u8> = bytes.iter().map(|byte| !byte).collect();
        let mut rest = plain.as_slice();
        let key = K::decode(&mut rest)?;
        *bytes = &bytes[plain.len() - rest.len()..];
        Some(Self(key))
    }
}

/// The key of a projection that has a single row.
impl Key for () {
    fn key_outline() -> String {
        "()".to_owned()
    }

    fn encode(&self, _: &mut Vec<u8>) {}

    fn decode(_: &mut &[u8]) -> Option<Self> {
        Some(())
    }
}

macro_rules! tuple_keys {
    ($(($($part:ident $at:tt),+))*) => {$(
        impl<$($part: Key),+> Key for ($($part,)+) {
            fn key_outline() -> String {
                format!("({})", [$($part::key_outline()),+].join(", "))
            }

            fn encode(&self, out: &mut Vec<u8>) {
                $(self.$at.encode(out);)+
            }

            fn decode(bytes: &mut &[u8]) -> Option<Self> {
                Some(($($part::decode(bytes)?,)+))
            }
        }
    )*};
}
tuple_keys!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

/// What can be given where a key or an id of type `K` is wanted: the value, a reference to it,
/// or `&str` for a `String`.
pub trait IntoKey<K> {
    /// The key that this stands for.
    fn into_key(self) -> K;
}

impl<K> IntoKey<K> for K {
    fn into_key(self) -> K {
        self
    }
}

impl<K: Clone> IntoKey<K> for &K {
    fn into_key(self) -> K {
        self.clone()
    }
}

impl IntoKey<String> for &str {
    fn into_key(self) -> String {
        self.to_owned()
    }
}

/// The start of a key of type `K`: some text for a `String`, or a tuple of a tuple's first parts.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the start of a key of type `{K}`",
    note = "give `&str` for a text key, or the first parts of a tuple key as a tuple, such as `(team,)`"
)]
pub trait Prefix<K> {
    /// Appends the bytes with which the encoding of every matching key starts.
    fn encode_prefix(self, out: &mut Vec<u8>);
}

impl Prefix<String> for &str {
    fn encode_prefix(self, out: &mut Vec<u8>) {
        encode_text(self, out);
    }
}

macro_rules! tuple_prefixes {
    ($(($($given:ident $part:ident $at:tt),+; $($rest:ident),+))*) => {$(
        impl<$($part: Key, $given: IntoKey<$part>,)+ $($rest),+> Prefix<($($part,)+ $($rest),+)>
            for ($($given,)+)
        {
            fn encode_prefix(self, out: &mut Vec<u8>) {
                $(self.$at.into_key().encode(out);)+
            }
        }
    )*};
}
tuple_prefixes! {
    (X A 0; B) (X A 0; B, C) (X A 0; B, C, D)
    (X A 0, Y B 1; C) (X A 0, Y B 1; C, D)
    (X A 0, Y B 1, Z C 2; D)
}
