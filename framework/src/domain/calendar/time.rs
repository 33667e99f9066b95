//! The dates and times of `time`.

use time::{Date, OffsetDateTime, PrimitiveDateTime, Time, UtcDateTime, UtcOffset};

use super::{Days, SecondsAndNanos, Since1970, TimeOfDay, day_and_time, moment, out_of_range};
use crate::domain::key::JULIAN_1970;
use crate::domain::{Invalid, Key, Timestamp};

/// 25:59:59, in seconds.
const WIDEST_OFFSET: i32 = 93_599;

key!(Time, "time_of_day", split_time, join_time);
key_and_timestamp!(Date, "date", split_date, join_date);
key_and_timestamp!(PrimitiveDateTime, "datetime", split_datetime, join_datetime);
key_and_timestamp!(UtcDateTime, "instant", split_utc, join_utc);
key_and_timestamp!(OffsetDateTime, "instant", split_offset, join_offset);

fn split_date(date: &Date) -> Days {
    date.to_julian_day() - JULIAN_1970
}

fn join_date(days: Days) -> Option<Date> {
    Date::from_julian_day(days.checked_add(JULIAN_1970)?).ok()
}

fn split_time(time: &Time) -> TimeOfDay {
    let (hour, minute, second, nanos) = time.as_hms_nano();
    (u32::from(hour) * 3600 + u32::from(minute) * 60 + u32::from(second), nanos)
}

fn join_time((seconds, nanos): TimeOfDay) -> Option<Time> {
    let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    Time::from_hms_nano(hour.try_into().ok()?, minute as u8, second as u8, nanos).ok()
}

fn split_datetime(time: &PrimitiveDateTime) -> SecondsAndNanos {
    moment(split_date(&time.date()), split_time(&time.time()))
}

fn join_datetime(moment: SecondsAndNanos) -> Option<PrimitiveDateTime> {
    let (days, time) = day_and_time(moment)?;
    Some(join_date(days)?.with_time(join_time(time)?))
}

fn split_utc(time: &UtcDateTime) -> SecondsAndNanos {
    (time.unix_timestamp(), time.nanosecond())
}

fn join_utc(moment: SecondsAndNanos) -> Option<UtcDateTime> {
    join_datetime(moment).map(|time| UtcDateTime::new(time.date(), time.time()))
}

fn split_offset(time: &OffsetDateTime) -> SecondsAndNanos {
    (time.unix_timestamp(), time.nanosecond())
}

/// The instants at either end of the range have a date only with an offset.
fn join_offset((seconds, nanos): SecondsAndNanos) -> Option<OffsetDateTime> {
    [0, -WIDEST_OFFSET, WIDEST_OFFSET].into_iter().find_map(|offset| {
        let local = join_datetime((seconds.checked_add(offset.into())?, nanos))?;
        Some(local.assume_offset(UtcOffset::from_whole_seconds(offset).ok()?))
    })
}
