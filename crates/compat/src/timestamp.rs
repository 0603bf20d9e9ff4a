//! Parses and formats timestamps as Slurm does, in the local time zone.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};

use jiff::civil::{self, Date};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use slotwise_core::{Duration, Time};

use crate::layout::Cell;

const DEFAULT_FORMAT: &str = "%Y-%m-%dT%H:%M:%S";

static NOW: LazyLock<AtomicI64> = LazyLock::new(|| slotwise_model::now().0.into());

/// Returns the current time. It is cached, so all output of one listing uses the same value.
pub fn now() -> Time {
    Time(NOW.load(Ordering::Relaxed))
}

pub fn refresh_now() {
    NOW.store(slotwise_model::now().0, Ordering::Relaxed);
}

pub fn to_local_time(time: Time) -> Option<ZonedDateTime> {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    Some(Timestamp::from_second(time.0).ok()?.to_zoned_datetime(ZONE.clone()))
}

/// Formats `time` with a `strftime` pattern.
pub fn format_with_pattern(time: Time, pattern: &str) -> String {
    let text = to_local_time(time).and_then(|time| jiff::fmt::strtime::format(pattern, &time).ok());
    text.unwrap_or_else(|| "Unknown".into())
}

/// Formats `time` as `2027-03-01T08:00:00`, or as `SLURM_TIME_FORMAT` says.
pub fn format_timestamp(time: Time) -> String {
    static FORMAT: LazyLock<String> =
        LazyLock::new(|| std::env::var("SLURM_TIME_FORMAT").unwrap_or_default());
    let pattern = match FORMAT.as_str() {
        "relative" => select_relative_pattern(time).unwrap_or(DEFAULT_FORMAT),
        pattern if pattern.contains('%') => pattern,
        _ => DEFAULT_FORMAT,
    };
    format_with_pattern(time, pattern)
}

fn select_relative_pattern(time: Time) -> Option<&'static str> {
    let (today, date) = (to_local_time(now())?.date(), to_local_time(time)?.date());
    Some(match today.duration_until(date).as_hours() / 24 {
        -1 => "Ystday %H:%M",
        0 => "%H:%M:%S",
        1 => "Tomorr %H:%M",
        2..=6 => "%a %H:%M",
        -365..=365 => "%-d %b %H:%M",
        _ => "%-d %b %Y",
    })
}

pub fn format_cell(time: Option<Time>, placeholder: &'static str) -> Cell<'static> {
    Cell::or_placeholder(time.map(|time| Cell::Keyed(time.0, format_timestamp(time))), placeholder)
}

/// Formats the date line that precedes `--long` output.
pub fn format_banner() -> String {
    format_with_pattern(now(), "%a %b %d %H:%M:%S %Y")
}

/// How to resolve a time of day that has no date, or a date that has no year.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DateBias {
    /// Use the next occurrence.
    Future,
    /// Use the current day or year.
    Current,
}

pub fn parse(text: &str, bias: DateBias) -> Result<Time, String> {
    to_local_time(now()).and_then(|now| parse_at(text, bias, &now)).ok_or_else(|| {
        format!(
            "{text:?} is not a timestamp such as 2027-03-01T08:00, 16:00, tomorrow or now+2hours"
        )
    })
}

fn parse_at(text: &str, bias: DateBias, now: &ZonedDateTime) -> Option<Time> {
    let text = text.trim().to_ascii_lowercase();
    let current_time = Time(now.timestamp().as_second());
    if let Some(offset) = text.strip_prefix("now") {
        return Some(current_time + parse_offset(offset)?);
    }
    let resolve = |date: Date, time: civil::Time| {
        let timestamp = now.time_zone().to_timestamp(date.to_datetime(time)).ok()?;
        Some(Time(timestamp.as_second()))
    };
    if let Some(time) = parse_time_of_day(&text) {
        let today = resolve(now.date(), time)?;
        let is_past = bias == DateBias::Future && today < current_time;
        return if is_past { resolve(now.date().tomorrow().ok()?, time) } else { Some(today) };
    }
    if let Some(date) = parse_date(&text, bias, now.date()) {
        return resolve(date, civil::Time::midnight());
    }
    text.match_indices(['t', ' ', '-']).find_map(|(index, _)| {
        resolve(
            parse_date(&text[..index], bias, now.date())?,
            parse_time_of_day(text[index + 1..].trim())?,
        )
    })
}

/// Parses the suffix of `now`: empty, or an offset such as `+90` (seconds) or `-2days`.
fn parse_offset(text: &str) -> Option<Duration> {
    let units =
        [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
    if text.is_empty() {
        return Some(Duration::ZERO);
    }
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let count: i32 = number.trim().parse().ok().filter(|_| number.starts_with(['+', '-']))?;
    let (_, seconds) = units.iter().find(|(name, _)| name.starts_with(unit))?;
    Some(Duration(i64::from(count) * seconds))
}

fn parse_time_of_day(text: &str) -> Option<civil::Time> {
    let named_hours =
        [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
    if let Some((_, hour)) = named_hours.iter().find(|(name, _)| *name == text) {
        return civil::Time::new(*hour, 0, 0, 0).ok();
    }
    let patterns = ["%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"];
    patterns.iter().find_map(|pattern| civil::Time::strptime(pattern, text).ok())
}

/// Parses `YYYY-MM-DD`, `MMDD[YY]`, `MM/DD[/YY]` or `MM.DD[.YY]`.
fn parse_date(text: &str, bias: DateBias, today: Date) -> Option<Date> {
    match text {
        "today" => return Some(today),
        "tomorrow" => return today.tomorrow().ok(),
        _ if text.contains('-') => return Date::strptime("%Y-%m-%d", text).ok(),
        _ => {}
    }
    let parts: Vec<&str> = match text.contains(['/', '.']) {
        true => text.split(['/', '.']).collect(),
        false => (0..text.len())
            .step_by(2)
            .map(|index| text.get(index..index + 2))
            .collect::<Option<_>>()?,
    };
    let date_in_year = |year| Date::new(year, parts[0].parse().ok()?, parts[1].parse().ok()?).ok();
    match parts[..] {
        [_, _] => date_in_year(today.year())
            .filter(|date| bias == DateBias::Current || *date >= today)
            .or_else(|| date_in_year(today.year() + 1)),
        [_, _, year] => {
            date_in_year(year.parse().map(|y: i16| if y < 100 { y + 2000 } else { y }).ok()?)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses `text` relative to the day before daylight saving time ends.
    fn parse_local(text: &str, bias: DateBias) -> Option<String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now =
            civil::date(2027, 10, 30).at(14, 0, 0, 0).to_zoned_datetime(zone.clone()).unwrap();
        let timestamp = Timestamp::from_second(parse_at(text, bias, &now)?.0).unwrap();
        Some(zone.to_datetime(timestamp).to_string())
    }

    #[test]
    fn parses_slurm_time_formats() {
        let cases = [
            ("now", "2027-10-30T14:00:00"),
            ("now+90", "2027-10-30T14:01:30"),
            ("NOW-2hours", "2027-10-30T12:00:00"),
            ("now+1day", "2027-10-31T13:00:00"),
            ("16:30", "2027-10-30T16:30:00"),
            ("4:30 PM", "2027-10-30T16:30:00"),
            ("noon", "2027-10-31T12:00:00"),
            ("tomorrow", "2027-10-31T00:00:00"),
            ("2028-01-02", "2028-01-02T00:00:00"),
            ("2028-01-02T13:00", "2028-01-02T13:00:00"),
            ("2028-01-02 13:00:05", "2028-01-02T13:00:05"),
            ("0102", "2028-01-02T00:00:00"),
            ("11/05/29-08:15", "2029-11-05T08:15:00"),
        ];
        for (text, expected) in cases {
            assert_eq!(parse_local(text, DateBias::Future).as_deref(), Some(expected), "{text}");
        }
        assert_eq!(parse_local("noon", DateBias::Current).unwrap(), "2027-10-30T12:00:00");
        assert_eq!(parse_local("01.02", DateBias::Current).unwrap(), "2027-01-02T00:00:00");
    }

    #[test]
    fn rejects_invalid_timestamps() {
        for text in ["", "soon", "now5", "now+1year", "25:00", "2027-02-30", "13/01", "1", "é1"] {
            assert_eq!(parse_local(text, DateBias::Future), None, "{text}");
        }
    }
}
