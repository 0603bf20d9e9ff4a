//! Parses timestamps as `sacct` prints them and as spreadsheets re-save them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use slotwise_core::{Duration, Time};

use crate::table::parse_integer;

/// Parses timestamps that omit their time zone or have an ambiguous day and month order.
#[derive(Clone, Debug)]
pub struct TimestampParser {
    pub zone: TimeZone,
    /// If `None`, it is inferred from the first date that is valid in only one order.
    pub date_order: Option<DateOrder>,
}

impl Default for TimestampParser {
    fn default() -> TimestampParser {
        TimestampParser { zone: TimeZone::UTC, date_order: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// The two instants that a local time may denote. They differ only in the hour that a daylight
/// saving transition repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct AmbiguousTime {
    pub earlier: Time,
    pub later: Time,
}

impl AmbiguousTime {
    fn from_seconds(seconds: i64) -> AmbiguousTime {
        AmbiguousTime { earlier: Time(seconds), later: Time(seconds) }
    }
}

pub(super) const INVALID_TIME_MESSAGE: &str =
    "is not a time such as 2027-03-01T08:00:00, or seconds since 1970";

pub(super) const AMBIGUOUS_DATE_MESSAGE: &str = "could have its day or its month first, and no other \
    date in the file tells: say which with --dates day-first or --dates month-first";

impl TimestampParser {
    /// Returns `None` if `text` is invalid, and `Some(None)` for Slurm's null values such as
    /// `Unknown`.
    pub(super) fn parse(&self, text: &str) -> Option<Option<AmbiguousTime>> {
        if ["", "unknown", "none", "n/a", "0"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
            return Some(None);
        }
        // Smaller numbers are more likely spreadsheet serial dates.
        if let Some(seconds) = parse_integer(text) {
            return (100_000_000..=u32::MAX.into())
                .contains(&seconds)
                .then(|| Some(AmbiguousTime::from_seconds(seconds)));
        }
        const LOCAL_ISO_LENGTH: usize = "2027-03-01T08:00:00".len();
        if let Some(Ok(timestamp)) =
            (text.len() > LOCAL_ISO_LENGTH).then(|| text.parse::<Timestamp>())
        {
            return Some(Some(AmbiguousTime::from_seconds(timestamp.as_second())));
        }
        let local =
            text.parse().ok().or_else(|| parse_spreadsheet_datetime(text, self.date_order))?;
        let ambiguous = self.zone.to_ambiguous_timestamp(local);
        let (earlier, later) = (ambiguous.compatible().ok()?, ambiguous.later().ok()?);
        let time =
            AmbiguousTime { earlier: Time(earlier.as_second()), later: Time(later.as_second()) };
        // Reject a date without a time: it would move every job of that day to midnight.
        text.contains(':').then_some(Some(time))
    }

    /// Sets `date_order` if `text` is valid in only one order. Returns false if `text` is still
    /// ambiguous.
    pub(super) fn infer_date_order(&mut self, text: &str) -> bool {
        if self.date_order.is_some() || text.as_bytes().get(4) == Some(&b'-') {
            return true;
        }
        let parse_in_order = |order| parse_spreadsheet_datetime(text, Some(order));
        match (parse_in_order(DateOrder::DayFirst), parse_in_order(DateOrder::MonthFirst)) {
            (Some(_), None) => self.date_order = Some(DateOrder::DayFirst),
            (None, Some(_)) => self.date_order = Some(DateOrder::MonthFirst),
            (day_first, month_first) => return day_first == month_first,
        }
        true
    }
}

/// Parses formats such as `2027/3/1 8:00`, `1.3.2027 08:00:00` and `3/1/27 8:00 AM`.
fn parse_spreadsheet_datetime(text: &str, order: Option<DateOrder>) -> Option<DateTime> {
    let (date, time) = text.split_once([' ', 'T'])?;
    let parts: Vec<&str> = date.trim_end_matches(',').split(['/', '-', '.']).collect();
    let (year, month, day) = match (&parts[..], order) {
        (&[year, month, day], _) if year.len() == 4 => (year, month, day),
        (&[day, month, year], _) if date.contains('.') => (year, month, day),
        (&[month, day, year], Some(DateOrder::MonthFirst)) => (year, month, day),
        (&[day, month, year], _) => (year, month, day),
        _ => return None,
    };
    let year = year.parse::<i16>().ok()? + if year.len() == 2 { 2000 } else { 0 };
    let date = jiff::civil::Date::new(year, month.parse().ok()?, day.parse().ok()?).ok()?;
    let formats = ["%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
    let parse_time = |format: &&str| jiff::civil::Time::strptime(format, time.trim()).ok();
    Some(date.to_datetime(formats.iter().find_map(parse_time)?))
}

/// Resolves a job's submit, start and end `times` around a daylight saving transition. Prefers the
/// combination that is in chronological order, then best matches `duration`, then has the shortest
/// wait.
pub(super) fn disambiguate_times(
    times: [Option<AmbiguousTime>; 3],
    duration: Option<Duration>,
) -> [Option<Time>; 3] {
    let apply_bitmask = |bitmask: usize| {
        let select_time = |index: usize, m: AmbiguousTime| {
            if bitmask >> index & 1 == 0 { m.earlier } else { m.later }
        };
        std::array::from_fn(|index| times[index].map(|time| select_time(index, time)))
    };
    let cost = |[submit, start, end]: &[Option<Time>; 3]| {
        let seconds_between = |from: &Option<Time>, to: &Option<Time>| Some(((*to)? - (*from)?).0);
        let (wait, run) =
            (seconds_between(submit, start).unwrap_or(0), seconds_between(start, end));
        let mismatch = run.zip(duration).map(|(run, duration)| (run - duration.0).abs());
        (wait < 0 || run.is_some_and(|run| run < 0), mismatch, wait.abs(), run)
    };
    let is_unambiguous = times.iter().flatten().all(|time| time.earlier == time.later);
    (0..if is_unambiguous { 1 } else { 8 }).map(apply_bitmask).min_by_key(cost).unwrap_or_default()
}
