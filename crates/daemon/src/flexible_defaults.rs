//! Defaults that adapt to the machine, so that a job does not wait for what it never requested.
//!
//! Before maintenance, a job with no time limit is scheduled as if it had `--time-min`, and so gets
//! a limit when it starts. That limit is *implied*: it goes when the run or the maintenance does.

use slotwise_core::policy::FlexibleDefaults;
use slotwise_core::{Duration, Job, JobRef, Name, Policy, Time};
use slotwise_engine::Capabilities;
use slotwise_render::notices;
use slotwise_store::JobRecord;

use crate::dispatcher::Dispatcher;
use crate::jobs::{Jobs, get_run_id};

/// With less time until maintenance, a job with no time limit waits until after it.
const MIN_TIME_UNTIL_MAINTENANCE: Duration = Duration::hours(1);

pub fn compute_defaults(
    policy: &Policy,
    capabilities: Capabilities,
    now: Time,
) -> FlexibleDefaults {
    if !capabilities.applies_job_settings {
        return FlexibleDefaults::default();
    }
    let remaining = find_next_maintenance(policy, now).map(|(_, start)| start - now);
    // Well below the remaining time, so that a job that has to wait can still get a reservation
    // before the maintenance. Rounded, because each change admits every job again.
    let min_time_limit = remaining
        .filter(|remaining| *remaining >= MIN_TIME_UNTIL_MAINTENANCE)
        .map(|remaining| Duration::minutes(1 << (remaining.0 * 2 / 3 / 60).ilog2()));
    FlexibleDefaults { cpus: true, min_time_limit }
}

/// Returns the name and the start of the first window that starts after `time`.
pub fn find_next_maintenance(policy: &Policy, time: Time) -> Option<(&Name, Time)> {
    let starts = policy.maintenance.iter().map(|(name, window)| (name, window.start.0));
    starts.filter(|(_, start)| *start > time).min_by_key(|(_, start)| *start)
}

/// Returns the notice for the submitter of `job`, if it will get an implied time limit.
pub fn describe_implied_limit(jobs: &Jobs, job: JobRef) -> Option<String> {
    let record = jobs.table().get(job)?;
    jobs.policy().flexible_defaults.min_time_limit.filter(|_| has_no_limit(record))?;
    let (name, start) = find_next_maintenance(jobs.policy(), jobs.now())?;
    Some(notices::describe_limit_before_maintenance(name, start))
}

/// Whether neither the submission nor the policy gives the job a time limit.
pub fn has_no_limit(JobRecord { job, metadata, .. }: &JobRecord) -> bool {
    job.time_limit.or(job.min_time_limit).or(metadata.resolved.time_limit).is_none()
}

/// Tells the owner of `job`, which has just started, when its implied time limit ends it.
pub fn announce_implied_limit(jobs: &Jobs, dispatcher: &mut Dispatcher, job: JobRef) {
    if let Some(record) = jobs.table().get(job)
        && record.run_state.limiting_maintenance.is_some()
        && let Some((run, limit)) = record.run_state.run.as_ref().zip(record.job.time_limit)
    {
        let text = notices::describe_implied_limit(job, run.start + limit);
        dispatcher.warn_owner(get_run_id(record), text);
    }
}

/// Extends each implied time limit whose maintenance has been postponed or removed: to the next
/// maintenance, or without bound if there is none.
pub fn extend_implied_limits(jobs: &mut Jobs, dispatcher: &mut Dispatcher) {
    let find_extension = |record: &JobRecord| {
        let previous = record.run_state.limiting_maintenance?;
        let start = record.run_state.run.as_ref()?.start;
        let next = find_next_maintenance(jobs.policy(), start).map(|(_, next)| next);
        let time_limit = next.map(|next| Duration::minutes((next - start).0 / 60));
        let revised = || Job { time_limit, ..Job::clone(&record.job) };
        next.is_none_or(|next| next > previous).then(|| (get_run_id(record), revised(), next))
    };
    for (run, job, next) in jobs.table().iter().filter_map(find_extension).collect::<Vec<_>>() {
        if jobs.replace_job(run.job, job).is_ok() {
            jobs.set_limiting_maintenance(run.job, next);
            dispatcher.update_time_limit(run);
            announce_implied_limit(jobs, dispatcher, run.job);
        }
    }
}
