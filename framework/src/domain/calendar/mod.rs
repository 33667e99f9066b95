//! The dates and times of other crates, as keys and as timestamps.
//!
//! Each is split into plain numbers, which are the same for all crates. So a view can go from one
//! crate to another without a rebuild, and the console needs none of them.

/// Makes a type a key, given the functions that split it into numbers and join those.
macro_rules! key {
    ($type:ty, $outline:literal, $split:path, $join:path) => {
        #[diagnostic::do_not_recommend]
        impl Key for $type {
            fn key_outline() -> String {
                $outline.to_owned()
            }

            fn encode(&self, out: &mut Vec<u8>) {
                $split(self).encode(out);
            }

            fn decode(bytes: &mut &[u8]) -> Option<Self> {
                $join(Key::decode(bytes)?)
            }
        }
    };
}

/// Makes a type a key, and converts it to and from `Timestamp`.
macro_rules! key_and_timestamp {
    ($type:ty, $outline:literal, $split:path, $join:path) => {
        key!($type, $outline, $split, $join);

        /// Whatever has no offset is taken to be in UTC, and a date at its midnight.
        impl From<$type> for Timestamp {
            fn from(time: $type) -> Self {
                $split(&time).into_timestamp()
            }
        }

        /// Gives it in UTC, and fails outside the type's range.
        impl TryFrom<Timestamp> for $type {
            type Error = Invalid;

            fn try_from(time: Timestamp) -> Result<Self, Invalid> {
                $join(Since1970::of(time)).ok_or_else(|| out_of_range(time, stringify!($type)))
            }
        }
    };
}

#[cfg(feature = "chrono")]
mod chrono;
#[cfg(feature = "jiff")]
mod jiff;
#[cfg(feature = "time")]
mod time;

use super::Timestamp;
use super::key::DAY;
use super::time::out_of_range;

/// Days since 1970.
type Days = i32;
/// Seconds since midnight, and nanoseconds, which reach two billion in a leap second.
type TimeOfDay = (u32, u32);
/// Seconds since 1970, and nanoseconds as in a [`TimeOfDay`].
type SecondsAndNanos = (i64, u32);

fn moment(days: Days, (seconds, nanos): TimeOfDay) -> SecondsAndNanos {
    (i64::from(days) * DAY + i64::from(seconds), nanos)
}

fn day_and_time((seconds, nanos): SecondsAndNanos) -> Option<(Days, TimeOfDay)> {
    let time = (seconds.rem_euclid(DAY).try_into().ok()?, nanos);
    Some((seconds.div_euclid(DAY).try_into().ok()?, time))
}

/// Both directions round towards the past, so they never change the order of two times.
trait Since1970 {
    fn of(time: Timestamp) -> Self;
    fn into_timestamp(self) -> Timestamp;
}

impl Since1970 for SecondsAndNanos {
    fn of(time: Timestamp) -> Self {
        let micros = time.as_micros();
        (micros.div_euclid(1_000_000), micros.rem_euclid(1_000_000) as u32 * 1000)
    }

    fn into_timestamp(self) -> Timestamp {
        // A leap second stays in the last microsecond of its minute.
        let micros = i128::from(self.0) * 1_000_000 + i128::from(self.1 / 1000).min(999_999);
        Timestamp::from_micros(micros.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

impl Since1970 for Days {
    fn of(time: Timestamp) -> Self {
        time.as_micros().div_euclid(DAY * 1_000_000) as Self
    }

    fn into_timestamp(self) -> Timestamp {
        moment(self, (0, 0)).into_timestamp()
    }
}
