//! Random floats, decimals, UUIDs, dates and times, and what is particular to them as keys.

use std::cmp::Ordering;

use chrono::{FixedOffset, Timelike, Utc};
use jiff::SignedDuration;
use jiff::tz::Offset;
use rust_decimal::Decimal;
use uuid::Uuid;

use super::*;

/// A float in the order that its key should have.
#[derive(Debug, Clone, Key)]
pub struct Ordered<F>(F);

impl<F: PartialOrd> Ord for Ordered<F> {
    fn cmp(&self, other: &Self) -> Ordering {
        let is_nan = |float: &F| float.partial_cmp(float).is_none();
        self.0.partial_cmp(&other.0).unwrap_or(is_nan(&self.0).cmp(&is_nan(&other.0)))
    }
}

impl<F: PartialOrd> PartialOrd for Ordered<F> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<F: PartialOrd> PartialEq for Ordered<F> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<F: PartialOrd> Eq for Ordered<F> {}

/// A number that is often one of the bounds, or next to zero.
fn within(rng: &mut Rng, least: i64, most: i64) -> i64 {
    let any = rng.i64(least..=most);
    rng.choice([least, most, -1, 0, 1, any, any]).unwrap().clamp(least, most)
}

fn nanos(rng: &mut Rng) -> u32 {
    within(rng, 0, 999_999_999) as u32
}

fn offset(rng: &mut Rng, hours: i64) -> i32 {
    within(rng, 1 - hours * 3600, hours * 3600 - 1) as i32
}

macro_rules! random_floats {
    ($($float:ident $bits:ident)*) => {$(random! {
        Ordered<$float>: |rng| {
            let any = $float::from_bits($bits::random(rng));
            let float = rng.choice([0.0, 1.0, $float::MAX, $float::INFINITY, $float::NAN, any, any]);
            Self(if rng.bool() { float.unwrap() } else { -float.unwrap() })
        };
    })*};
}

random_floats!(f32 u32 f64 u64);

random! {
    Uuid: |rng| Self::from_u128(u128::random(rng));
    Decimal: |rng| {
        let scale = within(rng, 0, 28) as u32;
        let any = (u128::random(rng) % (1 << 96)) as i128;
        let mantissa = rng.choice([any, any, 10_i128.pow(scale), 15]).unwrap();
        let decimal = Self::from_i128_with_scale(mantissa, scale);
        if rng.bool() { decimal } else { -decimal }
    };

    chrono::NaiveDate: |rng| {
        let epoch = chrono::DateTime::UNIX_EPOCH.date_naive();
        let days = within(rng, (Self::MIN - epoch).num_days(), (Self::MAX - epoch).num_days());
        epoch + chrono::TimeDelta::days(days)
    };
    chrono::NaiveTime: |rng| {
        let time = Self::MIN + chrono::TimeDelta::seconds(within(rng, 0, 86_399));
        let is_leap = time.second() == 59 && rng.bool();
        time.with_nanosecond(nanos(rng) + u32::from(is_leap) * 1_000_000_000).unwrap()
    };
    chrono::NaiveDateTime: |rng| Self::new(Random::random(rng), Random::random(rng));
    chrono::DateTime<Utc>: |rng| chrono::NaiveDateTime::random(rng).and_utc();
    chrono::DateTime<FixedOffset>: |rng| {
        let zone = FixedOffset::east_opt(offset(rng, 24)).unwrap();
        chrono::DateTime::<Utc>::random(rng).with_timezone(&zone)
    };

    jiff::civil::Date: |rng| {
        let epoch = jiff::civil::date(1970, 1, 1);
        let days = |date: Self| date.duration_since(epoch).as_hours() / 24;
        epoch + SignedDuration::from_hours(24 * within(rng, days(Self::MIN), days(Self::MAX)))
    };
    jiff::civil::Time: |rng| Self::MIN + SignedDuration::new(within(rng, 0, 86_399), nanos(rng) as i32);
    jiff::civil::DateTime: |rng| Self::from_parts(Random::random(rng), Random::random(rng));
    jiff::Timestamp: |rng| {
        let seconds = within(rng, Self::MIN.as_second(), Self::MAX.as_second());
        Self::from_second(seconds).unwrap() + SignedDuration::from_nanos(nanos(rng).into())
    };
    jiff::Zoned: |rng| {
        let zone = Offset::from_seconds(offset(rng, 26)).unwrap().to_time_zone();
        jiff::Timestamp::random(rng).to_zoned(zone)
    };

    time::Date: |rng| {
        let epoch = time::OffsetDateTime::UNIX_EPOCH.date();
        let days = within(rng, (Self::MIN - epoch).whole_days(), (Self::MAX - epoch).whole_days());
        epoch + time::Duration::days(days)
    };
    time::Time: |rng| Self::MIDNIGHT + time::Duration::new(within(rng, 0, 86_399), nanos(rng) as i32);
    time::PrimitiveDateTime: |rng| Self::new(Random::random(rng), Random::random(rng));
    time::UtcDateTime: |rng| Self::new(Random::random(rng), Random::random(rng));
    time::OffsetDateTime: |rng| {
        let offset = time::UtcOffset::from_whole_seconds(offset(rng, 26)).unwrap();
        time::PrimitiveDateTime::random(rng).assume_offset(offset)
    };
}

fn bytes(key: impl Key) -> String {
    hex::encode(encoded(&key))
}

#[test]
fn stored_numbers_and_uuids_keep_their_bytes() {
    assert_eq!(bytes((1.0_f32, -1.0_f32, -0.0_f32)), "bf8000004080000080000000");
    assert_eq!(bytes((2.0_f64, -f64::NAN)), "c000000000000000ffffffffffffffff");
    assert_eq!(bytes(Uuid::from_u128(0x0102)), "00000000000000000000000000000102");
    assert_eq!(bytes(Decimal::new(-1250, 2)), bytes((-12_i128, -5 * 10_i128.pow(27))));
}

#[test]
fn a_date_or_a_time_has_the_same_bytes_in_each_crate() {
    let of_chrono = chrono::NaiveDate::from_ymd_opt(1969, 12, 30).unwrap();
    let of_chrono = of_chrono.and_hms_nano_opt(1, 2, 3, 4).unwrap();
    let of_jiff = jiff::civil::datetime(1969, 12, 30, 1, 2, 3, 4);
    let of_time = time::Date::from_calendar_date(1969, time::Month::December, 30).unwrap();
    let of_time = of_time.with_hms_nano(1, 2, 3, 4).unwrap();

    let (seconds, moment) = (3723_u32, (3723 - 2 * 86_400_i64, 4_u32));
    let expected = bytes((-2_i32, (seconds, 4_u32), moment, moment));
    assert_eq!(
        bytes((of_chrono.date(), of_chrono.time(), of_chrono, of_chrono.and_utc())),
        expected
    );
    let instant = Offset::UTC.to_timestamp(of_jiff).unwrap();
    assert_eq!(bytes((of_jiff.date(), of_jiff.time(), of_jiff, instant)), expected);
    assert_eq!(bytes((of_time.date(), of_time.time(), of_time, of_time.assume_utc())), expected);
}
