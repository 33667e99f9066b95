//! Random values of all of serde's shapes, and of the types that applications commonly store.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::CString;
use std::net::IpAddr;

use fastrand::Rng;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! stored {
    ($($item:item)*) => {$(#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)] $item)*};
}

stored! {
    #[derive(Default)]
    pub enum Shape {
        #[default]
        Unit,
        Scalars(Marker, bool, u8, i64, char, String, CString),
        Wide(u128, i128),
        Floats { short: f32, long: Option<Float> },
        Twice(Option<Option<u8>>),
        Nothing(Option<()>),
        Maybe(Option<Box<Shape>>),
        List(Vec<Shape>),
        Set(HashSet<u16>),
        ByText(HashMap<String, Shape>),
        ByNumber(BTreeMap<i16, bool>),
        ByPair(BTreeMap<(u8, u8), bool>),
        Sparse { #[serde(default, skip_serializing_if = "Option::is_none")] rare: Option<u8>, last: u8 },
        Tagged(Box<Tagged>),
        Untagged(Untagged),
        Flat(Box<Flat>),
        Json(Option<serde_json::Value>),
        Uuid(Uuid),
        Address(IpAddr),
        Own(evenfold::Timestamp),
        Chrono(chrono::DateTime<chrono::FixedOffset>, chrono::NaiveDate),
        Jiff(jiff::Timestamp, jiff::SignedDuration),
        Decimal(Decimal),
    }

    pub struct Marker;

    #[serde(tag = "type")]
    pub enum Tagged { Around { inner: Shape } }

    /// A small unsigned number is read back as a signed one.
    #[serde(untagged)]
    pub enum Untagged { Signed(i64), Unsigned(u64), Text(String) }

    pub struct Flat { id: u8, #[serde(flatten)] rest: BTreeMap<String, Shape> }
}

/// Equal to itself even if it is NaN.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Float(f64);

impl PartialEq for Float {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Shape {
    pub fn of(seed: u64) -> Self {
        Self::random(&mut Rng::with_seed(seed), 3)
    }

    fn random(rng: &mut Rng, levels: u8) -> Self {
        let inner = |rng: &mut Rng| Self::random(rng, levels - 1);
        let text = |rng: &mut Rng| String::from_iter((0..rng.u8(..4)).map(|_| rng.char('\x01'..)));
        let (number, byte, flag) = (rng.i64(..) >> rng.u8(..64), rng.u8(..), rng.bool());
        let (seconds, nanos) = (rng.i64(0..4_000_000_000), rng.u32(..1_000_000_000));
        match rng.u8(..if levels == 0 { 18 } else { 28 }) {
            0 => Self::Unit,
            1 => {
                let bytes = CString::new(text(rng)).unwrap();
                Self::Scalars(Marker, flag, byte, number, rng.char(..), text(rng), bytes)
            }
            2 => Self::Wide(rng.u128(..) >> (byte / 2), number.into()),
            3 => {
                let floats = [f64::NAN, f64::INFINITY, -0.0, 1e-310, rng.f64()];
                Self::Floats { short: rng.f32(), long: rng.choice(floats).map(Float) }
            }
            4 => Self::Twice(rng.choice([None, Some(None), Some(Some(byte))]).unwrap()),
            5 => Self::Nothing(flag.then_some(())),
            6 => Self::Set((0..byte % 20).map(|_| rng.u16(..)).collect()),
            7 => Self::ByNumber([(rng.i16(..), flag)].into()),
            8 => Self::ByPair(flag.then_some(((byte, 0), flag)).into_iter().collect()),
            9 => Self::Sparse { rare: flag.then_some(byte), last: rng.u8(2..) },
            10 => Self::Untagged(match byte % 3 {
                0 => Untagged::Signed(number),
                1 => Untagged::Unsigned(number.cast_unsigned()),
                _ => Untagged::Text(text(rng)),
            }),
            11 => {
                let value = serde_json::json!({ "n": number, "list": [flag, null, 0.5] });
                Self::Json(rng.choice([None, Some(serde_json::Value::Null), Some(value)]).unwrap())
            }
            12 => Self::Uuid(Uuid::from_u128(rng.u128(..))),
            13 => Self::Address(if flag { [byte; 4].into() } else { [byte; 16].into() }),
            14 => Self::Own(evenfold::Timestamp::from_micros(number)),
            15 => {
                let offset = chrono::FixedOffset::east_opt(rng.i32(-48..48) * 900).unwrap();
                let time = chrono::DateTime::from_timestamp(seconds, nanos).unwrap();
                Self::Chrono(time.with_timezone(&offset), time.date_naive())
            }
            16 => Self::Jiff(
                jiff::Timestamp::new(seconds, nanos.cast_signed()).unwrap(),
                jiff::SignedDuration::from_nanos(number),
            ),
            17 => Self::Decimal(Decimal::new(number, rng.u32(..20))),
            18 => Self::Maybe(flag.then(|| Box::new(inner(rng)))),
            19..=21 => Self::List((0..byte % 4).map(|_| inner(rng)).collect()),
            22 | 23 => Self::ByText((0..byte % 4).map(|_| (text(rng), inner(rng))).collect()),
            24 => Self::Flat(Box::new(Flat { id: byte, rest: [("x".into(), inner(rng))].into() })),
            _ => Self::Tagged(Box::new(Tagged::Around { inner: inner(rng) })),
        }
    }
}
