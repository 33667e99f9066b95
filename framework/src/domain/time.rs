//! Points in time, as commits and timers carry them.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::Invalid;
use super::printed::TextOrNumber;

/// A point in time, in microseconds since 1970.
///
/// Its text, in JSON too, is RFC 3339: printed in UTC, and read with any offset. Outside the years
/// 0 to 9999 it is a count, such as `253402300800000000us`.
///
/// It converts to and from `SystemTime`, and the dates and times of `chrono`, `jiff` and `time`
/// with the features of those names.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The start of 1970.
    pub const EPOCH: Self = Self(0);

    /// The time this many microseconds after the start of 1970.
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    /// Microseconds since the start of 1970.
    pub const fn as_micros(self) -> i64 {
        self.0
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(if self > earlier { self.0.abs_diff(earlier.0) } else { 0 })
    }
}

fn micros(span: Duration) -> i64 {
    i64::try_from(span.as_micros()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(micros(span)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(micros(span)))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(UNIX_EPOCH) {
            Ok(after) => Self::EPOCH + after,
            Err(before) => Self::EPOCH - before.duration(),
        }
    }
}

/// Fails outside the system's range, which is the narrower one on Windows.
impl TryFrom<Timestamp> for SystemTime {
    type Error = Invalid;

    fn try_from(time: Timestamp) -> Result<Self, Invalid> {
        let after = UNIX_EPOCH.checked_add(time.since(Timestamp::EPOCH));
        let system = after.and_then(|after| after.checked_sub(Timestamp::EPOCH.since(time)));
        system.ok_or_else(|| out_of_range(time, "SystemTime"))
    }
}

pub(super) fn out_of_range(time: Timestamp, target: &str) -> Invalid {
    Invalid::malformed("a time", format_args!("{time} is outside the range of `{target}`"))
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match OffsetDateTime::from_unix_timestamp_nanos(i128::from(self.0) * 1000) {
            Ok(time) if (0..=9999).contains(&time.year()) => {
                let (year, month, day) = (time.year(), u8::from(time.month()), time.day());
                let (hour, minute, second, micro) = time.to_hms_micro();
                write!(
                    f,
                    "{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{micro:06}Z"
                )
            }
            _ => write!(f, "{}us", self.0),
        }
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Timestamp {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Some(Ok(micros)) = text.strip_suffix("us").map(str::parse) {
            return Ok(Self(micros));
        }
        let time = OffsetDateTime::parse(text, &Rfc3339).map_err(|error| {
            Invalid::malformed("a time", format_args!("{error}; write 2026-01-31T09:00:00Z"))
        })?;
        Ok(Self(time.unix_timestamp() * 1_000_000 + i64::from(time.microsecond())))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.collect_str(self) } else { to.serialize_i64(self.0) }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        TextOrNumber { what: "a time", from_number: Self }.read(from, D::deserialize_i64)
    }
}
