//! Deadlines, which end a job that cannot start in time, and lower the time limit of one that can.

use slotwise_core::{Duration, Job, JobRef, Time};
use slotwise_model::{Exit, JobEnd, JobState};
use slotwise_store::JobRecord;
use tracing::warn;

use crate::jobs::Jobs;

/// The time that must remain until its deadline for a job with no time limit to start.
const MIN_UNLIMITED_RUN_TIME: Duration = Duration::minutes(1);

/// Returns the first time at which the pending job can no longer end by its deadline.
pub fn get_expiry_time(record: &JobRecord) -> Option<Time> {
    let deadline = record.metadata.details.deadline.filter(|_| !record.is_running())?;
    Some(deadline + Duration(1 - get_min_run_time(record).0))
}

fn get_min_run_time(record: &JobRecord) -> Duration {
    let limits = [record.job.min_time_limit, record.metadata.resolved.time_limit];
    let finite = limits.into_iter().flatten().filter(|limit| (1..i64::MAX).contains(&limit.0));
    finite.min().unwrap_or(MIN_UNLIMITED_RUN_TIME)
}

pub fn end_if_expired(jobs: &mut Jobs, job: JobRef) {
    let Some(record) = jobs.table().get(job) else { return };
    if get_expiry_time(record).is_some_and(|time| time <= jobs.now()) {
        let run_time = get_min_run_time(record);
        let cause = Some(format!("less than {run_time} remained until its deadline"));
        let end = JobEnd { cause, exit: Exit { code: 1, signal: 0 }, ..JobEnd::default() };
        jobs.end_pending(job, JobState::Deadline, end);
    }
}

/// Lowers the time limit of `job`, which has just started, so that it ends by its deadline.
pub fn clamp_time_limit(jobs: &mut Jobs, job: JobRef) {
    let Some(record) = jobs.table().get(job) else { return };
    let Some(deadline) = record.metadata.details.deadline else { return };
    let limit = Duration::minutes((deadline - jobs.now()).0 / 60).max(get_min_run_time(record));
    if record.metadata.resolved.time_limit.is_none_or(|current| current > limit) {
        let revised = Job { time_limit: Some(limit), ..Job::clone(&record.job) };
        if let Err(error) = jobs.replace_job(job, revised) {
            warn!(%job, %error, "cannot lower the time limit to the job's deadline");
        }
    }
}
