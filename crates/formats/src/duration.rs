//! Parsing and formatting of durations in Slurm's syntax.

use slotwise_core::Duration;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a time such as 90 (minutes), 10:30 (minutes:seconds), 4:00:00, 2-12 (days-hours) \
     or 2-12:00:00"
)]
pub struct Error(String);

const MINUTE: i64 = 60;
const HOUR: i64 = 3600;
const DAY: i64 = 86_400;

/// Parses `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M`, `D-H:M:S`, `UNLIMITED`, `INFINITE` or `-1`. A field
/// may overflow into the next, as in `90:00`. Fractional seconds are truncated.
pub fn parse(text: &str) -> Result<Duration, Error> {
    let trimmed = text.trim();
    if ["unlimited", "infinite", "-1"].iter().any(|word| trimmed.eq_ignore_ascii_case(word)) {
        return Ok(Duration::MAX);
    }
    parse_seconds(trimmed).map(Duration).ok_or_else(|| Error(text.to_owned()))
}

/// Parses a job's time limit, rounded up to whole minutes. Zero means unlimited.
pub fn parse_limit(text: &str) -> Result<Duration, Error> {
    Ok(match parse(text)? {
        Duration::ZERO | Duration::MAX => Duration::MAX,
        Duration(seconds) => Duration::minutes((seconds + MINUTE - 1) / MINUTE),
    })
}

fn parse_seconds(text: &str) -> Option<i64> {
    let (days, time_part) =
        text.split_once('-').map_or((None, text), |(d, time_part)| (Some(d), time_part));
    let time_part = match time_part.split_once('.') {
        Some((integer_part, fraction)) if integer_part.contains(':') => {
            parse_digits(fraction).and(Some(integer_part))?
        }
        _ => time_part,
    };
    let units: &[i64] = match (days, time_part.split(':').count()) {
        (_, 4..) => return None,
        (None, 1 | 2) => &[MINUTE, 1],
        _ => &[HOUR, MINUTE, 1],
    };
    let fields = time_part.split(':').zip(units).chain(days.map(|days| (days, &DAY)));
    fields.map(|(field, unit)| Some(parse_digits(field)? * unit)).sum()
}

fn parse_digits(digits: &str) -> Option<i64> {
    digits.parse::<u32>().ok().filter(|_| !digits.starts_with('+')).map(i64::from)
}

/// Formats like `sacct` and `scontrol`: `00:05:00`, `1-02:00:00` or `UNLIMITED`.
pub fn format_padded(duration: Duration) -> String {
    match split_fields(duration) {
        None => "UNLIMITED".to_owned(),
        Some([0, hours, minutes, seconds]) => format!("{hours:02}:{minutes:02}:{seconds:02}"),
        Some([days, hours, minutes, seconds]) => {
            format!("{days}-{hours:02}:{minutes:02}:{seconds:02}")
        }
    }
}

/// Formats like `squeue` and `sinfo`: `5:00`, `2:00:00`, `1-02:00:00` or `UNLIMITED`.
pub fn format_short(duration: Duration) -> String {
    match split_fields(duration) {
        Some([0, 0, minutes, seconds]) => format!("{minutes}:{seconds:02}"),
        Some([0, hours, minutes, seconds]) => format!("{hours}:{minutes:02}:{seconds:02}"),
        _ => format_padded(duration),
    }
}

fn split_fields(duration: Duration) -> Option<[i64; 4]> {
    let total_seconds = duration.0.max(0);
    let fields = [
        total_seconds / DAY,
        total_seconds % DAY / HOUR,
        total_seconds % HOUR / MINUTE,
        total_seconds % MINUTE,
    ];
    (duration != Duration::MAX).then_some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_slurm_time_format() {
        let cases = [
            ("90", 5400),
            ("10:30", 630),
            ("48:00:00", 172_800),
            ("2-12", 216_000),
            ("1-0:30", 88_200),
            ("1-00:00:01", 86_401),
            ("00:90:00", 5400),
            ("01:02.345", 62),
        ];
        for (text, seconds) in cases {
            assert_eq!(parse(text), Ok(Duration(seconds)), "{text}");
        }
        assert_eq!(parse("Infinite"), Ok(Duration::MAX));
        for text in ["", "1.5", "4h", "1:2:3:4", "1-", "-2", "1--2", "+1", "99999999999"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn time_limit_rounds_up_to_minutes_and_zero_is_unlimited() {
        assert_eq!(parse_limit("1:01"), Ok(Duration(120)));
        assert_eq!(parse_limit("0"), Ok(Duration::MAX));
    }

    #[test]
    fn formats_match_slurm() {
        let durations = [Duration(5), Duration(7200), Duration(93_600), Duration::MAX];
        assert_eq!(durations.map(format_short), ["0:05", "2:00:00", "1-02:00:00", "UNLIMITED"]);
        assert_eq!(
            durations.map(format_padded),
            ["00:00:05", "02:00:00", "1-02:00:00", "UNLIMITED"]
        );
    }

    proptest::proptest! {
        #[test]
        fn format_and_parse_round_trip(seconds in 0..40_000_000i64) {
            assert_eq!(parse(&format_short(Duration(seconds))), Ok(Duration(seconds)));
            assert_eq!(parse(&format_padded(Duration(seconds))), Ok(Duration(seconds)));
        }
    }
}
