//! The one-line status of a pending job that an engine shows in its own scheduler's listings.

use jiff::tz::TimeZone;
use slotwise_core::{BlockingReservation, Duration, PendingReason, ReservationOwner, Time};

use crate::{Describe, ReasonCode};

/// Separates the reason from the forecast.
pub const FORECAST_SEPARATOR: &str = "; likely start ";

/// Each forecast horizon with the step to which a start within it is rounded. Rewriting a comment
/// loads the scheduler, so a comment must not change with every forecast.
const ROUNDING_STEPS: [(Duration, Duration); 3] = [
    (Duration::hours(1), Duration::minutes(5)),
    (Duration::hours(6), Duration::minutes(30)),
    (Duration::days(2), Duration::hours(2)),
];

/// Formats `reason` without its frequently changing values, which `slotwise why` shows.
pub fn format_reason_comment(reason: &PendingReason) -> String {
    let clause = match reason {
        PendingReason::Dependency { .. } => "it depends on another job".into(),
        PendingReason::BeginTime { .. } => "its begin time has not come".into(),
        PendingReason::NodesUnavailable { .. } => "it needs a node that is down or drained".into(),
        PendingReason::Maintenance { .. }
        | PendingReason::Priority {
            blocking_reservation:
                Some(BlockingReservation { owner: ReservationOwner::AdvanceReservation(_), .. }),
            ..
        } => "it would run into a reservation".into(),
        PendingReason::AdvanceReservation { remaining: Duration::ZERO, .. } => {
            "its reservation is full".into()
        }
        PendingReason::AdvanceReservation { .. } => "its reservation has not begun".into(),
        PendingReason::Preempting { .. } => {
            "it waits for preempted jobs to release their resources".into()
        }
        PendingReason::Resources { .. } => "it is first in line, and waits for resources".into(),
        PendingReason::Priority { .. } => "other jobs go first".into(),
        PendingReason::Limit(violation) => {
            let limit = violation.resource_kind.format_amount(violation.limit);
            format!("{} may have {limit}", violation.scope)
        }
        other => other.describe(),
    };
    format!("{}: {clause}", reason.reason_code())
}

/// Formats `start`, rounded up, with [`FORECAST_SEPARATOR`] before it.
pub fn format_forecast_comment(start: Time, now: Time, zone: &TimeZone) -> String {
    let step = ROUNDING_STEPS.iter().find(|(horizon, _)| start - now <= *horizon);
    let (seconds, format) = match step {
        Some((_, step)) => ((start.max(now).0 / step.0 + 1) * step.0, "by %a %R"),
        None => (start.0, "on %a %-d %b"),
    };
    let instant = jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX);
    format!("{FORECAST_SEPARATOR}{}", instant.to_zoned_datetime(zone.clone()).strftime(format))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_forecast_is_rounded_more_coarsely() {
        let format =
            |minutes: i64| format_forecast_comment(Time(minutes * 60), Time(0), &TimeZone::UTC);
        assert_eq!(format(11), format(14));
        assert_eq!(format(14), "; likely start by Thu 00:15");
        assert_eq!(format(130), "; likely start by Thu 02:30");
        assert_eq!(format(5000), "; likely start on Sun 4 Jan");
    }
}
