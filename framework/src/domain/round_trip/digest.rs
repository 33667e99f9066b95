//! A hash of all that a value tells a serializer.
//!
//! Fingerprints are stored, so the hash of a value must never change.

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use super::tokens::{Compound, Token, TokenSink, Tokenize, Tokens};
use crate::domain::Codec;

#[derive(Default)]
pub(super) struct TokenDigest {
    /// Serde presents a set as a list, and a copy of a set may have another order. So the order of
    /// a list counts only in a fingerprint, where it may be all that tells two commands apart.
    minds_order: bool,
    open: SmallVec<[Frame; 8]>,
    /// The hash of the value that was completed last.
    pub last: u64,
}

struct Frame {
    hash: u64,
    members: Members,
}

enum Members {
    Ordered,
    Unordered,
    /// With the hash of the key whose value comes next.
    Keyed(Option<u64>),
}

fn mix(first: u64, second: u64) -> u64 {
    hash(&second.to_le_bytes(), first)
}

fn is_set(collection: &str) -> bool {
    let name = collection.split('<').next().unwrap_or_default();
    name.ends_with("Set") || name.ends_with("Heap")
}

impl TokenDigest {
    /// The hash of a value in the form that it has in `codec`, unless it fails to serialize.
    pub fn of(value: &dyn Tokenize, codec: Codec) -> Option<u64> {
        let mut digest = Self::default();
        value.tokenize(&mut Tokens::new(&mut digest, codec == Codec::Json)).ok()?;
        Some(digest.last)
    }

    pub fn fingerprint(value: &dyn Tokenize, salt: &str) -> Result<u64, String> {
        let mut digest = Self { minds_order: true, ..Self::default() };
        value.tokenize(&mut Tokens::new(&mut digest, false)).map_err(|error| error.to_string())?;
        Ok(hash(salt.as_bytes(), digest.last))
    }

    fn open(&mut self, group: Compound) {
        let (seed, name, members) = match group {
            Compound::Some => (10, "", Members::Ordered),
            Compound::Newtype(name) => (11, name, Members::Ordered),
            Compound::Variant(_, name) => (12, name, Members::Ordered),
            Compound::List(_, name) if self.minds_order && !is_set(name) => {
                (13, "", Members::Ordered)
            }
            Compound::List(..) => (13, "", Members::Unordered),
            Compound::Tuple(name) => (14, name, Members::Ordered),
            Compound::Map(_) => (15, "", Members::Keyed(None)),
            Compound::Struct(name) => (16, name, Members::Keyed(None)),
        };
        self.open.push(Frame { hash: hash(name.as_bytes(), seed), members });
    }

    fn complete(&mut self, member: u64) {
        self.last = member;
        let Some(Frame { hash, members }) = self.open.last_mut() else { return };
        match members {
            Members::Ordered => *hash = mix(*hash, member),
            Members::Unordered => *hash = hash.wrapping_add(member),
            Members::Keyed(key) => match key.take() {
                Some(key) => *hash = hash.wrapping_add(mix(key, member)),
                None => *key = Some(member),
            },
        }
    }
}

impl TokenSink for TokenDigest {
    fn take(&mut self, token: Token) {
        let sized = |seed: u64, size: u8| seed | (u64::from(size) << 8);
        let member = match token {
            Token::Open(group) => return self.open(group),
            Token::Skipped(_) => return,
            Token::Close => mix(self.open.pop().map_or(0, |frame| frame.hash), 0),
            Token::Unit => hash(&[], 1),
            Token::None => hash(&[], 2),
            Token::Bool(value) => hash(&[value.into()], 3),
            Token::Unsigned(number, size) => hash(&number.to_le_bytes(), sized(4, size)),
            Token::Signed(number, size) => hash(&number.to_le_bytes(), sized(5, size)),
            Token::Float(number, size) if number.is_nan() => hash(&[], sized(6, size)),
            Token::Float(number, size) => hash(&number.to_le_bytes(), sized(6, size)),
            Token::Char(letter) => hash(&u32::from(letter).to_le_bytes(), 7),
            Token::Text(text) | Token::Field(text) => hash(text.as_bytes(), 8),
            Token::Bytes(bytes) => hash(bytes, 9),
        };
        self.complete(member);
    }
}
