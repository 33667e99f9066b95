//! The dates and times of `chrono`.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Timelike, Utc};

use super::{Days, SecondsAndNanos, Since1970, TimeOfDay, day_and_time, moment, out_of_range};
use crate::domain::{Invalid, Key, Timestamp};

/// The number of 1970's first day, where 1 is that of the year 1.
const DAY_OF_1970: i32 = 719_163;

key!(NaiveTime, "time_of_day", split_time, join_time);
key_and_timestamp!(NaiveDate, "date", split_date, join_date);
key_and_timestamp!(NaiveDateTime, "datetime", split_datetime, join_datetime);

/// It is read back without its offset, so its zone must be `Utc`, `FixedOffset` or `Local`.
#[diagnostic::do_not_recommend]
impl<Tz: TimeZone> Key for DateTime<Tz>
where
    Self: From<DateTime<Utc>> + Send + Sync + 'static,
{
    fn key_outline() -> String {
        "instant".to_owned()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.naive_utc().encode(out);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self::from(NaiveDateTime::decode(bytes)?.and_utc()))
    }
}

impl<Tz: TimeZone> From<DateTime<Tz>> for Timestamp {
    fn from(time: DateTime<Tz>) -> Self {
        time.naive_utc().into()
    }
}

/// Fails outside the type's range.
impl<Tz: TimeZone> TryFrom<Timestamp> for DateTime<Tz>
where
    Self: From<DateTime<Utc>>,
{
    type Error = Invalid;

    fn try_from(time: Timestamp) -> Result<Self, Invalid> {
        let in_utc =
            join_datetime(SecondsAndNanos::of(time)).ok_or_else(|| out_of_range(time, "DateTime"));
        Ok(Self::from(in_utc?.and_utc()))
    }
}

fn split_date(date: &NaiveDate) -> Days {
    date.num_days_from_ce() - DAY_OF_1970
}

fn join_date(days: Days) -> Option<NaiveDate> {
    NaiveDate::from_num_days_from_ce_opt(days.checked_add(DAY_OF_1970)?)
}

fn split_time(time: &NaiveTime) -> TimeOfDay {
    (time.num_seconds_from_midnight(), time.nanosecond())
}

/// An offset can move a leap second to any second, which only `with_nanosecond` allows.
fn join_time((seconds, nanos): TimeOfDay) -> Option<NaiveTime> {
    NaiveTime::from_num_seconds_from_midnight_opt(seconds, 0)?.with_nanosecond(nanos)
}

fn split_datetime(time: &NaiveDateTime) -> SecondsAndNanos {
    moment(split_date(&time.date()), split_time(&time.time()))
}

fn join_datetime(moment: SecondsAndNanos) -> Option<NaiveDateTime> {
    let (days, time) = day_and_time(moment)?;
    Some(join_date(days)?.and_time(join_time(time)?))
}
