//! The text of each key that has one part. None needs the crate whose type it encodes.

use std::str::FromStr;

use serde_json::Value;

use super::{Key, dates};
use crate::domain::{Timestamp, uuid_from_text, uuid_text};

pub(super) struct Scalar {
    outline: &'static str,
    /// Ends the sentence "it is not ...".
    pub wanted: &'static str,
    pub show: fn(&mut &[u8]) -> Option<Value>,
    pub encode: fn(&str, &mut Vec<u8>) -> Option<()>,
}

impl Scalar {
    pub fn named(outline: &str) -> Option<&'static Self> {
        INTEGERS.iter().chain(OTHERS).find(|scalar| scalar.outline == outline)
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {&[$(Scalar {
        outline: stringify!($integer),
        wanted: concat!("a whole number that fits in ", stringify!($integer)),
        show: |bytes| <$integer>::decode(bytes).map(|number| integer(number.to_string())),
        encode: parsed::<$integer>,
    }),*]};
}

const INTEGERS: &[Scalar] = integers!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128);

const OTHERS: &[Scalar] = &[
    Scalar {
        outline: "text",
        wanted: "text",
        show: |bytes| String::decode(bytes).map(Value::String),
        encode: |text, out| put(text.to_owned(), out),
    },
    Scalar {
        outline: "bool",
        wanted: "true or false",
        show: |bytes| bool::decode(bytes).map(Value::Bool),
        encode: parsed::<bool>,
    },
    Scalar {
        outline: "f32",
        wanted: "a number",
        show: |bytes| f32::decode(bytes).map(|number| float(number.to_string())),
        encode: parsed::<f32>,
    },
    Scalar {
        outline: "f64",
        wanted: "a number",
        show: |bytes| f64::decode(bytes).map(|number| float(number.to_string())),
        encode: parsed::<f64>,
    },
    Scalar {
        outline: "decimal",
        wanted: "a decimal number with up to 28 places, such as 12.5",
        show: |bytes| Key::decode(bytes).map(|parts| decimal_text(parts).into()),
        encode: |text, out| put(decimal_from_text(text.trim())?, out),
    },
    Scalar {
        outline: "uuid",
        wanted: "a UUID, such as 0198c0de-0000-7000-8000-00000000002a",
        show: |bytes| u128::decode(bytes).map(|id| uuid_text(&id.to_be_bytes()).into()),
        encode: |text, out| put(u128::from_be_bytes(uuid_from_text(text.trim())?), out),
    },
    Scalar {
        outline: "time",
        wanted: "a time, such as 2026-01-31T09:00:00Z",
        show: |bytes| Timestamp::decode(bytes).map(|time| time.to_string().into()),
        encode: parsed::<Timestamp>,
    },
    Scalar {
        outline: "instant",
        wanted: "a time, such as 2026-01-31T09:00:00Z",
        show: |bytes| Some((dates::datetime_text(Key::decode(bytes)?)? + "Z").into()),
        encode: |text, out| put(dates::instant(text.trim())?, out),
    },
    Scalar {
        outline: "datetime",
        wanted: "a date and time without an offset, such as 2026-01-31T09:00:00",
        show: |bytes| dates::datetime_text(Key::decode(bytes)?).map(Value::String),
        encode: |text, out| put(dates::datetime(text.trim())?, out),
    },
    Scalar {
        outline: "date",
        wanted: "a date, such as 2026-01-31",
        show: |bytes| dates::date_text(Key::decode(bytes)?).map(Value::String),
        encode: |text, out| put(dates::date(text.trim())?, out),
    },
    Scalar {
        outline: "time_of_day",
        wanted: "a time of day, such as 09:00:00",
        show: |bytes| dates::time_of_day_text(Key::decode(bytes)?).map(Value::String),
        encode: |text, out| put(dates::time_of_day(text.trim())?, out),
    },
];

fn put(key: impl Key, out: &mut Vec<u8>) -> Option<()> {
    key.encode(out);
    Some(())
}

fn parsed<K: Key + FromStr>(text: &str, out: &mut Vec<u8>) -> Option<()> {
    put(text.trim().parse::<K>().ok()?, out)
}

/// JavaScript rounds integers of more than 53 bits.
fn integer(digits: String) -> Value {
    match digits.parse::<i64>() {
        Ok(number) if number.unsigned_abs() < 1 << 53 => number.into(),
        _ => digits.into(),
    }
}

/// Going through the text keeps an `f32` as short as it prints.
fn float(text: String) -> Value {
    text.parse().ok().and_then(serde_json::Number::from_f64).map_or(text.into(), Value::Number)
}

const PLACES: usize = super::DECIMAL_PLACES as usize;

fn decimal_text((whole, fraction): (i128, i128)) -> String {
    let sign = if whole < 0 || fraction < 0 { "-" } else { "" };
    let text = format!("{sign}{}.{:0PLACES$}", whole.unsigned_abs(), fraction.unsigned_abs());
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

fn decimal_from_text(text: &str) -> Option<(i128, i128)> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (whole, fraction): (i128, i128) =
        (dates::digits(whole)?, dates::fraction(fraction, PLACES)?);
    Some((sign * whole, sign * fraction))
}
