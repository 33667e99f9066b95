//! The dates and times of `jiff`.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Zoned};

use super::{DAY, Days, SecondsAndNanos, Since1970, TimeOfDay, day_and_time, moment, out_of_range};
use crate::domain::{Invalid, Key, Timestamp};

const EPOCH: Date = Date::constant(1970, 1, 1);

key!(Time, "time_of_day", split_time, join_time);
key_and_timestamp!(Date, "date", split_date, join_date);
key_and_timestamp!(DateTime, "datetime", split_datetime, join_datetime);
key_and_timestamp!(jiff::Timestamp, "instant", split_instant, join_instant);
key_and_timestamp!(Zoned, "instant", split_zoned, join_zoned);

fn split_date(date: &Date) -> Days {
    (date.duration_since(EPOCH).as_secs() / DAY) as Days
}

fn join_date(days: Days) -> Option<Date> {
    EPOCH.checked_add(SignedDuration::from_secs(i64::from(days) * DAY)).ok()
}

fn split_time(time: &Time) -> TimeOfDay {
    let since = time.duration_since(Time::MIN).unsigned_abs();
    (since.as_secs() as u32, since.subsec_nanos())
}

fn join_time((seconds, nanos): TimeOfDay) -> Option<Time> {
    let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    Time::new(hour.try_into().ok()?, minute as i8, second as i8, nanos.try_into().ok()?).ok()
}

fn split_datetime(time: &DateTime) -> SecondsAndNanos {
    moment(split_date(&time.date()), split_time(&time.time()))
}

fn join_datetime(moment: SecondsAndNanos) -> Option<DateTime> {
    let (days, time) = day_and_time(moment)?;
    Some(join_date(days)?.to_datetime(join_time(time)?))
}

fn split_instant(time: &jiff::Timestamp) -> SecondsAndNanos {
    split_datetime(&Offset::UTC.to_datetime(*time))
}

fn join_instant(moment: SecondsAndNanos) -> Option<jiff::Timestamp> {
    Offset::UTC.to_timestamp(join_datetime(moment)?).ok()
}

fn split_zoned(time: &Zoned) -> SecondsAndNanos {
    split_instant(&time.timestamp())
}

fn join_zoned(moment: SecondsAndNanos) -> Option<Zoned> {
    Some(join_instant(moment)?.to_zoned(TimeZone::UTC))
}
