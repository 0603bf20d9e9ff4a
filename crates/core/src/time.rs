//! Times and durations in whole seconds. Arithmetic saturates, so `Time::MAX` (never) and
//! `Duration::MAX` (unlimited) need no special cases.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};

/// An instant: seconds since the Unix epoch, or since the start of a trace.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct Time(pub i64);

/// A duration in seconds, written like `90s`, `4h` or `1d12h`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Duration(pub i64);

/// The half-open interval from `start` to `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: Time,
    pub end: Time,
}

impl Window {
    pub fn from_duration(start: Time, duration: Duration) -> Window {
        Window { start, end: start + duration }
    }

    pub fn contains(self, time: Time) -> bool {
        self.start <= time && time < self.end
    }

    pub fn overlaps(self, other: Window) -> bool {
        self.start < other.end && other.start < self.end
    }
}

impl Time {
    pub const MIN: Time = Time(i64::MIN);
    pub const MAX: Time = Time(i64::MAX);
}

impl Duration {
    pub const ZERO: Duration = Duration(0);
    pub const MAX: Duration = Duration(i64::MAX);
    /// The planned length of a job with no time limit: 136 years. It is finite so that a job can
    /// hold a reservation behind such a job, against later jobs that also have no limit.
    pub(crate) const UNLIMITED_JOB_LENGTH: Duration = Duration(1 << 32);

    pub const fn minutes(count: i64) -> Duration {
        Duration(count.saturating_mul(60))
    }

    pub const fn hours(count: i64) -> Duration {
        Duration(count.saturating_mul(3600))
    }

    pub const fn days(count: i64) -> Duration {
        Duration(count.saturating_mul(86_400))
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64
    }

    pub fn scaled(self, factor: f64) -> Duration {
        Duration((self.as_f64() * factor) as i64)
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        if duration == Duration::MAX { Time::MAX } else { Time(self.0.saturating_add(duration.0)) }
    }
}

impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Time) -> Duration {
        if self == Time::MAX { Duration::MAX } else { Duration(self.0.saturating_sub(earlier.0)) }
    }
}

/// Formats the two largest units, as in `2 h 50 min`.
impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(i64, &str); 4] = [(86_400, "d"), (3600, "h"), (60, "min"), (1, "s")];
        if *self == Duration::MAX {
            return f.write_str("unlimited");
        }
        let first = UNITS.iter().position(|(size, _)| self.0 >= *size).unwrap_or(3);
        let (size, unit) = UNITS[first];
        write!(f, "{} {unit}", self.0 / size)?;
        match UNITS.get(first + 1) {
            Some((next, unit)) if self.0 % size >= *next => {
                write!(f, " {} {unit}", self.0 % size / next)
            }
            _ => Ok(()),
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a length of time: write it like \"90s\", \"30m\", \"4h\" or \"1d12h\"")]
pub struct ParseDurationError(String);

impl FromStr for Duration {
    type Err = ParseDurationError;

    fn from_str(text: &str) -> Result<Duration, ParseDurationError> {
        if text.eq_ignore_ascii_case("unlimited") {
            return Ok(Duration::MAX);
        }
        let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
        text.to_ascii_lowercase()
            .parse::<jiff::Span>()
            .and_then(|span| span.to_duration(days_are_24_hours))
            .ok()
            .filter(|length| !length.is_negative())
            .map(|length| Duration(length.as_secs()))
            .ok_or_else(|| ParseDurationError(text.to_owned()))
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        struct SecondsOrText;

        impl de::Visitor<'_> for SecondsOrText {
            type Value = Duration;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a length of time such as \"4h\", or a number of seconds")
            }

            fn visit_i64<E: de::Error>(self, seconds: i64) -> Result<Duration, E> {
                let negative = |_| E::invalid_value(de::Unexpected::Signed(seconds), &self);
                SecondsOrText.visit_u64(u64::try_from(seconds).map_err(negative)?)
            }

            fn visit_u64<E: de::Error>(self, seconds: u64) -> Result<Duration, E> {
                Ok(i64::try_from(seconds).map_or(Duration::MAX, Duration))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_any(SecondsOrText)
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Seconds, or text such as \"30m\", \"4h\", \"1d12h\" or \"unlimited\".",
            "type": ["integer", "string"],
            "minimum": 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_durations_with_units() {
        for (text, seconds) in [("90s", 90), ("30m", 1800), ("1d12h", 129_600), ("2 H 5 min", 7500)]
        {
            assert_eq!(text.parse(), Ok(Duration(seconds)), "{text}");
        }
        for text in ["", "4", "-1h", "1 month", "soon"] {
            assert!(text.parse::<Duration>().is_err(), "{text}");
        }
    }

    #[test]
    fn formats_durations_with_two_largest_units() {
        let printed = [0, 59, 10_230, 86_459, 90_000].map(|seconds| Duration(seconds).to_string());
        assert_eq!(printed, ["0 s", "59 s", "2 h 50 min", "1 d", "1 d 1 h"]);
    }
}
