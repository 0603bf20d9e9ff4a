//! Derives new workloads from a trace, to test whether a result generalizes.

use std::collections::BTreeMap;

use slotwise_core::{Duration, Name, Time};
use slotwise_formats::trace::{RecordedRun, TraceJob};

use crate::{Calendar, ClusterSize};

/// Maximum relative difference between the total work of a resampled workload and that of the
/// trace.
const WORK_TOLERANCE: f64 = 0.01;
const MAX_DRAWS_PER_USER: usize = 4;

/// Maps each user of a resampled workload to the user whose jobs it copies.
pub(crate) type UserOrigins = BTreeMap<Name, Name>;

/// Divides by `load` the time to each event from the end of the warm-up, or else from the first
/// submission.
pub(crate) fn scale_arrival_rate(jobs: &mut [TraceJob], calendar: &mut Calendar, load: f64) {
    let first = jobs.first().map(|job| job.submitted).unwrap_or_default();
    let origin = calendar.warm_up.map_or(first, |warm_up| warm_up.end);
    let convert = |time: Time| match time > origin {
        true => origin + Duration(((time - origin).as_f64() / load) as i64),
        false => time,
    };
    for job in jobs {
        let fixed_run = calendar.get_fixed_run(job).cloned();
        job.submitted = convert(job.submitted);
        job.recorded = fixed_run.map(|run| RecordedRun { start: convert(run.start), ..run });
    }
    calendar.convert_times(convert);
}

/// Samples users with replacement until their total work matches the trace's. Each draw is a new
/// user whose jobs are shifted cyclically by whole weeks (days, in a short trace) within the
/// trace's period. The jobs of the warm-up and of reservations are kept as they are.
pub(crate) fn resample(
    jobs: &[TraceJob],
    calendar: &Calendar,
    scale: ClusterSize,
    seed: u64,
) -> (Vec<TraceJob>, UserOrigins) {
    let (jobs, kept): (Vec<&TraceJob>, Vec<_>) =
        jobs.iter().partition(|job| calendar.is_measured(job));
    let (Some(first), Some(last)) = (jobs.first(), jobs.last()) else {
        return (kept.into_iter().cloned().collect(), UserOrigins::new());
    };
    let (first, period) = (first.submitted, (last.submitted - first.submitted).0 + 1);
    let unit = Duration::days(if period >= Duration::days(56).0 { 7 } else { 1 }).0;
    let work = |job: &TraceJob| scale.compute_work(job);
    let mut users: BTreeMap<&Name, (f64, Vec<&TraceJob>)> = BTreeMap::new();
    for &job in &jobs {
        let (total, user_jobs) = users.entry(&job.user).or_default();
        *total += work(job);
        user_jobs.push(job);
    }
    let users: Vec<_> = users.into_iter().collect();
    let target_work: f64 = jobs.iter().copied().map(work).sum();
    let (mut rng, mut sampled_work, mut sample) = (fastrand::Rng::with_seed(seed), 0.0, Vec::new());
    let mut origins = UserOrigins::new();
    for draw in 1..=users.len() * MAX_DRAWS_PER_USER {
        let (origin, (total, user_jobs)) = &users[rng.u64(..users.len() as u64) as usize];
        let shift = rng.i64(0..=period / unit) * unit;
        if sampled_work + total > target_work * (1.0 + WORK_TOLERANCE) {
            continue;
        }
        let user = Name::from(format!("{origin}#{draw}"));
        origins.insert(user.clone(), Name::clone(origin));
        sample.extend(user_jobs.iter().map(|job| TraceJob {
            label: format!("{}#{draw}", job.label).into(),
            user: user.clone(),
            submitted: first + Duration(((job.submitted - first).0 + shift) % period),
            recorded: None,
            ..TraceJob::clone(job)
        }));
        sampled_work += total;
        if sampled_work >= target_work * (1.0 - WORK_TOLERANCE) {
            break;
        }
    }
    // One copy of each user inherits the usage of the warm-up.
    let copies: BTreeMap<&Name, &Name> =
        origins.iter().map(|(copy, origin)| (origin, copy)).collect();
    sample.extend(kept.into_iter().map(|job| {
        let user = copies.get(&job.user).copied().unwrap_or(&job.user);
        TraceJob { user: user.clone(), ..job.clone() }
    }));
    sample.sort_by_cached_key(|job| job.submitted);
    (sample, origins)
}
