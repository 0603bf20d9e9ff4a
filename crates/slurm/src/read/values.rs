//! Parsers for the values that several of Slurm's commands print.

use slotwise_core::policy::Megabytes;
use slotwise_core::{Duration, Time};
use slotwise_formats::duration;

/// Returns `value` unless it is one of Slurm's null values.
pub fn non_null(value: &str) -> Option<&str> {
    Some(value).filter(|value| !["", "(null)", "N/A"].contains(value))
}

/// Times are requested as epoch seconds, so non-numeric `text` means that the time is unset.
pub fn parse_time(text: &str) -> Option<Time> {
    text.parse().ok().map(Time)
}

pub fn parse_time_limit(text: &str) -> Option<Duration> {
    duration::parse(text).ok().filter(|limit| *limit != Duration::MAX && *limit > Duration::ZERO)
}

pub fn parse_megabytes(text: &str) -> u64 {
    text.parse().map_or(0, |Megabytes(size)| size)
}
