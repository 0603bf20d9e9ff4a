//! Describes what a replay takes from the record: its warm-up, outages and reservations.

use slotwise_formats::trace::Format;
use slotwise_render::format_count;
use slotwise_replay::{Calendar, ReservationCounts, WarmUp};

/// Returns one line for each subject. Accounting also gets a line for what is absent.
pub fn describe_calendar(calendar: &Calendar, format: Format) -> String {
    let warm_up = calendar.warm_up.map(|WarmUp { duration, jobs, follows_record, .. }| {
        let scheduler = if follows_record { "as recorded" } else { "under each policy" };
        format!(
            "{duration}, with {} run {scheduler} and left out of the waits",
            format_count(jobs as u64, "job")
        )
    });
    let outages = calendar.outages.map(|count| format!("{count}, in which a node starts no job"));
    let subjects = [
        ("Warm-up", warm_up, "none, so the cluster starts idle and with no usage (see --warm-up)"),
        ("Node outages", outages, "not modeled (see --node-events)"),
        (
            "Reservations",
            describe_reservations(&calendar.reservations),
            "not modeled (see --reservations)",
        ),
    ];
    let format_line = |(subject, description, absent): (&str, Option<String>, &str)| {
        let description = description.as_deref().or(format.is_accounting().then_some(absent))?;
        Some(format!("{subject}: {description}\n"))
    };
    subjects.into_iter().filter_map(format_line).collect()
}

fn describe_reservations(counts: &ReservationCounts) -> Option<String> {
    let &ReservationCounts { jobs, periods, are_inferred, partial } = counts;
    let mut text = format!(
        "{periods} of whole nodes, with {} run as recorded",
        format_count(jobs as u64, "job")
    );
    if are_inferred {
        text += "; inferred from the runs, so unused time is missing (see --reservations)";
    }
    if partial > 0 {
        text += &format!("; {partial} of licenses or of a part of a node, which are not withheld");
    }
    (jobs > 0 || !are_inferred).then_some(text)
}
