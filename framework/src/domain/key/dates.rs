//! The text of dates and times, from the numbers that their keys hold.
//!
//! A date is its days since 1970. The others are seconds, since 1970 or since midnight, and
//! nanoseconds, which reach two billion in a leap second.

use std::str::FromStr;

use time::{Date, Month};

use super::{DAY, JULIAN_1970};

/// The calendar repeats every 400 years, which brings any year into the range of `Date`.
const DAYS_IN_CYCLE: i32 = 146_097;
const SECOND: u32 = 1_000_000_000;

pub(super) fn date_text(days: i32) -> Option<String> {
    let date = Date::from_julian_day(JULIAN_1970 + days % DAYS_IN_CYCLE).ok()?;
    let year = date.year() + days / DAYS_IN_CYCLE * 400;
    let sign = if year < 0 { "-" } else { "" };
    Some(format!("{sign}{:04}-{:02}-{:02}", year.abs(), u8::from(date.month()), date.day()))
}

pub(super) fn date(text: &str) -> Option<i32> {
    let (rest, day) = text.rsplit_once('-')?;
    let (year, month) = rest.rsplit_once('-')?;
    let (year, month) = (year.parse::<i32>().ok()?, Month::try_from(digits::<u8>(month)?).ok()?);
    let date = Date::from_calendar_date(year % 400, month, digits(day)?).ok()?;
    (year / 400).checked_mul(DAYS_IN_CYCLE)?.checked_add(date.to_julian_day() - JULIAN_1970)
}

pub(super) fn time_of_day_text((seconds, nanos): (u32, u32)) -> Option<String> {
    let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60 + nanos / SECOND);
    let text = format!("{hour:02}:{minute:02}:{second:02}.{:09}", nanos % SECOND);
    let text = text.trim_end_matches('0').trim_end_matches('.');
    (time_of_day(text)? == (seconds, nanos)).then(|| text.to_owned())
}

pub(super) fn time_of_day(text: &str) -> Option<(u32, u32)> {
    let (whole, places) = text.split_once('.').unwrap_or((text, ""));
    let numbers: Vec<u32> = whole.split(':').map(digits).collect::<Option<_>>()?;
    let (hour, minute, second) = match numbers[..] {
        [hour @ ..24, minute @ ..60] if places.is_empty() => (hour, minute, 0),
        [hour @ ..24, minute @ ..60, second @ ..=60] => (hour, minute, second),
        _ => return None,
    };
    let nanos = fraction::<u32>(places, 9)? + second / 60 * SECOND;
    Some((hour * 3600 + minute * 60 + second.min(59), nanos))
}

pub(super) fn datetime_text((seconds, nanos): (i64, u32)) -> Option<String> {
    let date = date_text(seconds.div_euclid(DAY).try_into().ok()?)?;
    let time = time_of_day_text((seconds.rem_euclid(DAY).try_into().ok()?, nanos))?;
    Some(format!("{date}T{time}"))
}

pub(super) fn datetime(text: &str) -> Option<(i64, u32)> {
    let (day, time) = text.split_once(['T', 't', ' '])?;
    let (seconds, nanos) = time_of_day(time)?;
    Some((i64::from(date(day)?) * DAY + i64::from(seconds), nanos))
}

pub(super) fn instant(text: &str) -> Option<(i64, u32)> {
    if let Some(in_utc) = text.strip_suffix(['Z', 'z']) {
        return datetime(in_utc);
    }
    let (local, offset) = text.split_at(text.rfind(['+', '-'])?);
    let ((seconds, nanos), (ahead, 0)) = (datetime(local)?, time_of_day(&offset[1..])?) else {
        return None;
    };
    let sign = if offset.starts_with('-') { -1 } else { 1 };
    Some((seconds - sign * i64::from(ahead), nanos))
}

/// Unlike `parse`, it takes no sign.
pub(super) fn digits<N: FromStr>(text: &str) -> Option<N> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The digits after a point, as a count of the last of so many places.
pub(super) fn fraction<N: FromStr>(text: &str, places: usize) -> Option<N> {
    digits(&format!("{text:0<places$}")).filter(|_| text.len() <= places)
}
