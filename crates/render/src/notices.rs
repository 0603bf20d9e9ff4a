//! Warnings about jobs that maintenance or a change of policy affects.

use jiff::tz::TimeZone;
use slotwise_core::{AdmissionError, JobRef, Time};

/// The most jobs that one warning names.
const MAX_LISTED_JOBS: usize = 10;

/// For an admin who has declared maintenance over running `jobs`.
pub fn describe_overlapping_jobs(name: &str, jobs: &[JobRef]) -> String {
    format!("{} may still run during maintenance {name}, which stops no job", format_jobs(jobs))
}

/// For the owner of a running job.
pub fn describe_upcoming_maintenance(job: JobRef, name: &str, start: Time) -> String {
    format!(
        "maintenance {name} begins at {}, before job {job} reaches a time limit: save its work by then",
        format_local_time(start)
    )
}

/// For the submitter of a job with no time limit.
pub fn describe_limit_before_maintenance(name: &str, start: Time) -> String {
    format!(
        "the job has no time limit: if it starts before maintenance {name}, it ends by then, at {}; \
         with `-t UNLIMITED` it would wait until afterwards",
        format_local_time(start)
    )
}

/// For the owner of a running job that was submitted with no time limit.
pub fn describe_implied_limit(job: JobRef, end: Time) -> String {
    format!("job {job} will be ended at {}, ahead of maintenance", format_local_time(end))
}

/// For an admin whose policy rejects the pending `jobs`.
pub fn describe_invalid_jobs(jobs: &[JobRef], error: &AdmissionError) -> String {
    format!("pending {} cannot start under this policy: {error}", format_jobs(jobs))
}

/// Formats like `jobs 3, 4_1 and 20 more`.
fn format_jobs(jobs: &[JobRef]) -> String {
    let ids: Vec<String> = jobs.iter().take(MAX_LISTED_JOBS).map(JobRef::to_string).collect();
    match (jobs.len(), ids.join(", ")) {
        (1, id) => format!("job {id}"),
        (..=MAX_LISTED_JOBS, ids) => format!("jobs {ids}"),
        (count, ids) => format!("jobs {ids} and {} more", count - MAX_LISTED_JOBS),
    }
}

fn format_local_time(time: Time) -> String {
    let instant = jiff::Timestamp::from_second(time.0).unwrap_or(jiff::Timestamp::MAX);
    instant.to_zoned_datetime(TimeZone::system()).strftime("%R on %a %-d %b %Y").to_string()
}
