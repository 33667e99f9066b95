//! Timers, replies and rejections of any revision.
//!
//! Their records have no field for a revision. So the first is stored as it is, and a later one
//! in an envelope that calls itself MessagePack:
//!
//! ```text
//! envelope = 0xC1  revision  codec  value
//! ```
//!
//! No MessagePack starts with that byte. So an envelope is never taken for a plain value, and a
//! release that knows no envelopes fails to decode it.

use std::fmt;

use bincode::config::standard;
use bincode::serde::{decode_from_slice, encode_to_vec};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Upcaster;
use super::pass::UpcastPass;
use super::upcaster::Upcasted;
use crate::domain::codec::Encoder;
use crate::domain::{Aggregate, Codec, Invalid};

const ENVELOPE: u8 = 0xC1;

/// The revision of a type of timer, reply or rejection, with the upcasters from its earlier ones.
///
/// ```no_run
/// # mod bank { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/doctest.rs")); }
/// # use bank::*;
/// struct GetBalance;
///
/// impl Decide<GetBalance> for Account {
///     type Reply = u64;
///
///     // The replies stored for idempotency keys were in euros, and are now in cents.
///     const REPLY_REVISION: Revision =
///         Revision::new(2, || vec![Upcaster::value(1, |euros: u64| Some(euros * 100))]);
///
///     fn decide(&self, _: &GetBalance, _: &Context<Self>) -> Decision<Self, u64> {
///         Ok(reply(self.balance))
///     }
/// }
/// ```
#[derive(Clone, Copy)]
pub struct Revision {
    number: u16,
    upcasters: fn() -> Vec<Upcaster>,
}

impl Revision {
    /// Revision 1, which a type has until it declares another.
    pub const FIRST: Self = Self::new(1, Vec::new);

    /// A revision whose `upcasters` are made with [`Upcaster::value`], one for each earlier
    /// revision that may still be read.
    pub const fn new(number: u16, upcasters: fn() -> Vec<Upcaster>) -> Self {
        assert!(number > 0, "revisions start at 1");
        Self { number, upcasters }
    }

    /// Its number, from 1.
    pub const fn number(self) -> u16 {
        self.number
    }

    /// Its upcasters, unless one of them would be ignored.
    fn upcasters(self) -> Result<Vec<Upcaster>, String> {
        let upcasters = (self.upcasters)();
        for (at, upcaster) in upcasters.iter().enumerate() {
            let (name, revision) = upcaster.from;
            if name != Upcaster::NO_NAME || upcaster.splits || upcaster.is_redirected() {
                return Err("each upcaster must be a plain `Upcaster::value`".to_owned());
            } else if revision >= self.number {
                return Err(format!(
                    "an upcaster reads revision {revision}, so declare a later one"
                ));
            } else if upcasters[..at].iter().any(|earlier| earlier.from == upcaster.from) {
                return Err(format!("two upcasters read revision {revision}; keep one"));
            }
        }
        Ok(upcasters)
    }

    /// Brings a value up to this revision, and gives it to `read` unless it is dropped.
    fn upcast(self, stored: RevisedValue, read: &mut ReadValue) -> Result<(), String> {
        let upcasters = self.upcasters()?;
        UpcastPass::run(&mut |pass| {
            let (mut revision, mut codec, mut bytes) = (stored.0, stored.1, stored.2.to_vec());
            while revision != self.number {
                let Some(upcaster) = upcasters.iter().find(|it| it.from.1 == revision) else {
                    return Err(self.lacks_upcaster(revision));
                };
                let Upcasted::Fields(next) = (upcaster.step)(pass, codec, &bytes)? else {
                    return Ok(());
                };
                (revision, codec, bytes) = (revision + 1, Codec::MessagePack, next);
            }
            read(pass, codec, &bytes)
        })
    }

    fn lacks_upcaster(self, stored: u16) -> String {
        format!("no upcaster reads revision {stored}, and the program has revision {}", self.number)
    }
}

impl fmt::Debug for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Revision").field(&self.number).finish()
    }
}

/// Refuses upcasters of an aggregate's timers or rejections that would be ignored.
pub(crate) fn check_revisions<A: Aggregate>() -> Result<(), String> {
    fn check(timers: Revision, rejections: Revision) -> Result<(), String> {
        timers.upcasters().map_err(|reason| format!("for its timers, {reason}"))?;
        rejections.upcasters().map_err(|reason| format!("for its rejections, {reason}")).map(drop)
    }
    check(A::TIMER_REVISION, A::REJECTION_REVISION)
}

type ReadValue<'a> = dyn FnMut(&mut UpcastPass, Codec, &[u8]) -> Result<(), String> + 'a;
/// A value's revision, codec and bytes.
type RevisedValue<'a> = (u16, Codec, &'a [u8]);

/// A value as its record holds it.
pub(crate) struct Encoded {
    pub codec: Codec,
    pub bytes: Vec<u8>,
}

impl Encoded {
    fn new(revision: u16, codec: Codec, bytes: Vec<u8>) -> Self {
        if revision == 1 {
            return Self { codec, bytes };
        }
        let header = encode_to_vec((revision, codec), standard()).expect("bincode encodes both");
        let bytes = [&[ENVELOPE][..], &header, &bytes].concat();
        Self { codec: Codec::MessagePack, bytes }
    }
}

fn open_envelope(codec: Codec, bytes: &[u8]) -> Result<RevisedValue<'_>, String> {
    let (Codec::MessagePack, [ENVELOPE, rest @ ..]) = (codec, bytes) else {
        return Ok((1, codec, bytes));
    };
    let ((revision, codec), used) =
        decode_from_slice(rest, standard()).map_err(|error| error.to_string())?;
    Ok((revision, codec, &rest[used..]))
}

/// A stored value out of its envelope, if it has one.
pub(crate) fn without_revision(codec: Codec, bytes: &[u8]) -> (Codec, &[u8]) {
    open_envelope(codec, bytes).map_or((codec, bytes), |(_, codec, value)| (codec, value))
}

/// Stores and reads one type of timer, reply or rejection.
///
/// Make it in a `const` block. Then only a type that has earlier revisions has the code for them.
pub(crate) struct ValueCodec<T> {
    encoder: Encoder<T>,
    revision: Revision,
    upcast: fn(Revision, RevisedValue) -> Result<Option<T>, String>,
}

impl<T: Serialize + DeserializeOwned> ValueCodec<T> {
    pub const fn new(codec: Codec, revision: Revision) -> Self {
        let upcast: fn(Revision, RevisedValue) -> Result<Option<T>, String> = match revision.number
        {
            1 => |revision, stored| Err(revision.lacks_upcaster(stored.0)),
            _ => |revision, stored| {
                let mut value = None;
                revision.upcast(stored, &mut |pass, codec, bytes| {
                    value = Some(pass.decode(codec, bytes)?);
                    Ok(())
                })?;
                Ok(value)
            },
        };
        Self { encoder: codec.encoder(), revision, upcast }
    }

    pub fn encode(&self, value: &T) -> Result<Encoded, Invalid> {
        let bytes = self.encoder.encode_checked(value)?;
        Ok(Encoded::new(self.revision.number, self.encoder.codec, bytes))
    }

    /// Gives `None` if an upcaster drops the value.
    pub fn decode(&self, codec: Codec, bytes: &[u8]) -> Result<Option<T>, String> {
        match open_envelope(codec, bytes)? {
            (revision, codec, bytes) if revision == self.revision.number => {
                Ok(Some(codec.decode(bytes)?))
            }
            stored => (self.upcast)(self.revision, stored),
        }
    }
}
