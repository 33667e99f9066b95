//! The times and dates of other crates convert to and from `Timestamp`.

use std::time::SystemTime;

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, Utc};
use evenfold::Invalid;

use super::*;

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn through<T>(time: Timestamp) -> Result<Timestamp, Invalid>
where
    T: TryFrom<Timestamp, Error = Invalid> + Into<Timestamp>,
{
    T::try_from(time).map(T::into)
}

#[test]
fn a_timestamp_comes_back_whole_from_a_time_and_as_its_midnight_from_a_date() {
    let times = [
        through::<DateTime<Utc>>,
        through::<DateTime<FixedOffset>>,
        through::<NaiveDateTime>,
        through::<jiff::Timestamp>,
        through::<jiff::Zoned>,
        through::<jiff::civil::DateTime>,
        through::<time::OffsetDateTime>,
        through::<time::UtcDateTime>,
        through::<time::PrimitiveDateTime>,
    ];
    let dates = [through::<NaiveDate>, through::<jiff::civil::Date>, through::<time::Date>];
    let mut rng = Rng::with_seed(3);
    for _ in 0..1000 {
        let micros = i64::random(&mut rng) % 250_000_000_000_000_000;
        let midnight = micros - micros.rem_euclid(86_400_000_000);
        let [time, midnight] = [micros, midnight].map(Timestamp::from_micros);
        assert_eq!(through::<SystemTime>(time), Ok(time));
        times.iter().for_each(|through| assert_eq!(through(time), Ok(time)));
        dates.iter().for_each(|through| assert_eq!(through(time), Ok(midnight)));
    }
    for through in times.iter().chain(&dates) {
        for micros in [i64::MIN, i64::MAX] {
            let error = through(Timestamp::from_micros(micros)).unwrap_err().to_string();
            assert!(error.contains(&format!("{micros}us is outside the range of")), "{error}");
        }
    }
}

#[test]
fn a_time_becomes_the_microsecond_that_it_lies_in() {
    for (text, expected) in [
        ("2026-01-31T09:00:00.0000019+05:30", "2026-01-31T03:30:00.000001Z"),
        ("1969-12-31T23:59:59.9999999Z", "1969-12-31T23:59:59.999999Z"),
    ] {
        assert_eq!(Timestamp::from(text.parse::<DateTime<FixedOffset>>().unwrap()), at(expected));
        assert_eq!(Timestamp::from(text.parse::<jiff::Timestamp>().unwrap()), at(expected));
    }
    let leap: DateTime<Utc> = "2016-12-31T23:59:60.5Z".parse().unwrap();
    assert_eq!(Timestamp::from(leap), at("2016-12-31T23:59:59.999999Z"));
}
