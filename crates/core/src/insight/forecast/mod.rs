//! Forecasts the start times of pending jobs.
//!
//! The scheduler is simulated several times, with run times drawn from each user's history and with
//! recent submissions replayed. The quantiles of the start times are then corrected by the
//! residuals of the last few hundred forecasts.

mod arrivals;
mod calibration;
mod fluid_model;
mod sampled_workload;
mod start_bounds;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use arrivals::ArrivalHistory;
pub use calibration::Calibration;
use calibration::LogWaitRange;
use sampled_workload::SampledWorkload;
use start_bounds::StartBounds;

use super::simulation::{Simulation, StopReason, TimeLimitWorkload, WorkloadModel};
use super::{Forecast, ForecastScore};
use crate::jobs::{BlockReason, TaskState};
use crate::{Duration, Job, JobRef, Scheduler, Time};

/// Must be prime, so that `sample_quantile` permutes the strata.
const SAMPLE_COUNT: u64 = 17;
/// A large queue is slow to clone, and most of its starts are extrapolated.
const LARGE_QUEUE_SAMPLE_COUNT: u64 = 3;
/// The work budget of one simulation: some milliseconds.
pub(super) const SIMULATION_BUDGET: u64 = 150_000;
/// Forecasts of one batch have correlated errors, so only a few are used for calibration.
const MAX_RESIDUALS_PER_BATCH: usize = 4;
const BULK_MERGE_THRESHOLD: usize = 100;

/// Owns the forecast model, and scores its forecasts against actual starts.
#[derive(Clone, Debug, Default)]
pub struct Forecaster {
    model: ForecastModel,
    /// The first forecast of each job that is still pending.
    outstanding: BTreeMap<JobRef, OutstandingForecast>,
}

#[derive(Clone, Copy, Debug)]
struct OutstandingForecast {
    entry: ForecastEntry,
    is_calibration_sample: bool,
}

/// The inputs of a forecast other than the scheduler. Clone it to forecast on another thread.
#[derive(Clone, Debug, Default)]
pub struct ForecastModel {
    arrivals: ArrivalHistory,
    calibration: Calibration,
}

#[derive(Clone, Copy, Debug)]
struct ForecastEntry {
    forecast: Forecast,
    /// The uncorrected waits, measured from `from`.
    range: LogWaitRange,
    from: Time,
}

/// Forecasts by job. For an array, holds the queued tasks and the first and last unqueued task.
#[derive(Clone, Debug, Default)]
pub struct Forecasts {
    entries: BTreeMap<JobRef, ForecastEntry>,
    /// Tasks that will not start, and so must not get an interpolated forecast.
    excluded_tasks: BTreeSet<JobRef>,
}

impl From<ForecastModel> for Forecaster {
    fn from(model: ForecastModel) -> Forecaster {
        Forecaster { model, outstanding: BTreeMap::new() }
    }
}

impl Forecaster {
    pub fn model(&self) -> &ForecastModel {
        &self.model
    }

    /// Call in order of submission.
    pub fn record_arrival(&mut self, job: &Arc<Job>) {
        self.model.arrivals.add(job);
    }

    /// Stores the forecast of each job that has no outstanding forecast.
    pub fn register_forecasts(&mut self, forecasts: &Forecasts) {
        let is_new = |job: &JobRef| !self.outstanding.contains_key(job);
        let new: Vec<_> = forecasts.entries.iter().filter(|(job, _)| is_new(job)).collect();
        let stride = new.len().div_ceil(MAX_RESIDUALS_PER_BATCH);
        let registered = new.into_iter().enumerate().map(|(index, (job, entry))| {
            (
                *job,
                OutstandingForecast {
                    entry: *entry,
                    is_calibration_sample: index % stride == stride / 2,
                },
            )
        });
        // `append` fills the B-tree's nodes, whereas inserting ascending ids leaves them half
        // empty.
        if registered.len() > BULK_MERGE_THRESHOLD {
            self.outstanding.append(&mut registered.collect());
        } else {
            self.outstanding.extend(registered);
        }
    }

    pub fn record_start(&mut self, job: JobRef, start: Time) {
        let Some(OutstandingForecast { entry, is_calibration_sample }) =
            self.outstanding.remove(&job)
        else {
            return;
        };
        let calibration = &mut self.model.calibration;
        *match start {
            _ if start < entry.forecast.low => &mut calibration.score.early,
            _ if start > entry.forecast.high => &mut calibration.score.late,
            _ => &mut calibration.score.within,
        } += 1;
        if is_calibration_sample {
            calibration.record_residual(entry.range, start - entry.from);
        }
    }

    /// Discards the forecast of a cancelled or changed job without scoring it.
    pub fn discard_forecast(&mut self, job: JobRef) {
        let last = JobRef { task: job.task.or(Some(u32::MAX)), ..job };
        self.outstanding.extract_if(job..=last, |_, _| true).for_each(drop);
    }
}

impl ForecastModel {
    pub fn from_calibration(calibration: Calibration) -> ForecastModel {
        ForecastModel { calibration, ..ForecastModel::default() }
    }

    /// The state to persist across restarts.
    pub fn calibration(&self) -> &Calibration {
        &self.calibration
    }

    pub fn score(&self) -> ForecastScore {
        self.calibration.score
    }

    /// Forecasts every job that can start without manual action.
    pub fn forecast_all(&self, scheduler: &Scheduler) -> Forecasts {
        let mut jobs = Vec::new();
        for (id, task) in scheduler.jobs.iter() {
            match scheduler.jobs.get_unsplit_tasks(id.id).filter(|_| id.task.is_none()) {
                Some(rest) => {
                    jobs.extend(
                        rest.first().into_iter().chain(rest.last()).map(|it| id.id.task(it)),
                    );
                }
                None if id.task.is_some() == task.job.array.is_some() => jobs.push(*id),
                None => {}
            }
        }
        self.forecast_jobs(scheduler, jobs)
    }

    /// Forecasts only `jobs`. Each simulation stops once all of them have started.
    pub fn forecast_jobs(&self, scheduler: &Scheduler, mut jobs: Vec<JobRef>) -> Forecasts {
        let mut excluded_tasks: BTreeSet<_> =
            jobs.iter().copied().filter(|job| job.task.is_some()).collect();
        jobs.retain(|job| may_start(scheduler, *job));
        jobs.sort_unstable();
        jobs.dedup();
        let (by_limits, stop_reason) = simulate_starts(scheduler, TimeLimitWorkload, &jobs);
        if stop_reason == StopReason::Drained {
            jobs.retain(|job| by_limits.contains_key(job));
        }
        let sample_count =
            if scheduler.has_large_queue() { LARGE_QUEUE_SAMPLE_COUNT } else { SAMPLE_COUNT };
        let run_sample = |sample_index| {
            simulate_starts(
                scheduler,
                SampledWorkload::new(scheduler, &self.arrivals, sample_index),
                &jobs,
            )
            .0
        };
        let samples: Vec<_> = (0..sample_count).map(run_sample).collect();
        let correction = self.calibration.compute_correction();
        let mut last: Option<(JobRef, [Time; 3])> = None;
        let mut bounds = StartBounds::new(scheduler);
        let build_entry = |job: &JobRef| {
            let admission = &scheduler.jobs.get_record(*job)?.admission;
            let from = bounds.get_earliest_start(*job);
            let waits = samples.iter().filter_map(|starts| Some(*starts.get(job)? - from));
            let by_limits =
                by_limits.get(job).copied().filter(|start| !scheduler.is_beyond_horizon(*start));
            let range =
                correction.compute_range(&Vec::from_iter(waits), by_limits.map(|it| it - from))?;
            let latest = scheduler.get_guaranteed_start(*job).unwrap_or(Time::MAX).max(from);
            // Keep an array's forecasts monotonic: the mode may move backwards from one task to the
            // next.
            let earlier = last.filter(|(earlier, _)| starts_after(*job, *earlier, &samples));
            let (floor, waits) =
                (earlier.map_or([from; 3], |it| it.1), correction.correct_waits(range));
            let times = [0, 1, 2].map(|it| {
                bounds.round_up(admission, (from + waits[it]).max(floor[it])).min(latest)
            });
            last = Some((*job, times));
            excluded_tasks.remove(job);
            let [low, likely, high] = times;
            let forecast = Forecast { low, likely, high, by_limits };
            Some((*job, ForecastEntry { forecast, range, from }))
        };
        let entries = jobs.iter().filter_map(build_entry).collect();
        Forecasts { entries, excluded_tasks }
    }
}

/// Whether `task` is in the same array as `earlier`, and starts no sooner in most `samples`.
fn starts_after(task: JobRef, earlier: JobRef, samples: &[FxHashMap<JobRef, Time>]) -> bool {
    let start =
        |sample: &FxHashMap<JobRef, Time>, job| sample.get(&job).copied().unwrap_or(Time::MAX);
    let in_order = samples.iter().filter(|sample| start(sample, earlier) <= start(sample, task));
    task.id == earlier.id && 2 * in_order.count() > samples.len()
}

/// Returns false if `job` is running, needs manual action, or waits for an event outside the plan.
fn may_start(scheduler: &Scheduler, job: JobRef) -> bool {
    scheduler.jobs.get_record(job).is_some_and(|task| {
        let mut routes = task.admission.routes.iter();
        !matches!(
            task.state,
            TaskState::Running(_)
                | TaskState::Blocked(
                    BlockReason::Held(_)
                        | BlockReason::DependencyNeverSatisfied(_)
                        | BlockReason::StartRejected { .. }
                )
        ) && routes.any(|route| scheduler.plan.has_enough_nodes_up(&route.shape))
    })
}

/// Returns the first start of each of `jobs`, which must be sorted, under `workload`.
fn simulate_starts(
    scheduler: &Scheduler,
    workload: impl WorkloadModel,
    jobs: &[JobRef],
) -> (FxHashMap<JobRef, Time>, StopReason) {
    let mut starts = FxHashMap::default();
    if jobs.is_empty() {
        return (starts, StopReason::StoppedByCaller);
    }
    let mut simulation = Simulation::new(scheduler.clone(), workload);
    let stop_reason = simulation.run(SIMULATION_BUDGET, |job, run| {
        if jobs.binary_search(&job).is_ok() {
            starts.entry(job).or_insert(run.start);
        }
        if starts.len() == jobs.len() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    if stop_reason == StopReason::BudgetExhausted {
        fluid_model::extrapolate_starts(&mut simulation, jobs, &mut starts);
    }
    (starts, stop_reason)
}

impl Forecasts {
    /// For an array, returns the forecast of its first pending task. All times are clamped to at
    /// least `now`.
    pub fn get(&self, job: JobRef, now: Time) -> Option<Forecast> {
        if self.excluded_tasks.contains(&job) {
            return None;
        }
        let is_same_job = |(own, _): &(&JobRef, &ForecastEntry)| own.id == job.id;
        let (next, after) = self.entries.range(job..).next().filter(is_same_job)?;
        let last =
            self.entries.range(..job).next_back().filter(is_same_job).filter(|_| *next != job);
        let (first, before) = last.unwrap_or((next, after));
        let task_index = |job: &JobRef| f64::from(job.task.unwrap_or(0));
        let fraction = (task_index(&job) - task_index(first))
            / (task_index(next) - task_index(first)).max(1.0);
        let interpolate =
            |from: Time, to: Time| (from + Duration(to.0 - from.0).scaled(fraction)).max(now);
        let (before, after) = (before.forecast, after.forecast);
        Some(Forecast {
            low: interpolate(before.low, after.low),
            likely: interpolate(before.likely, after.likely),
            high: interpolate(before.high, after.high),
            by_limits: before
                .by_limits
                .zip(after.by_limits)
                .map(|(from, to)| interpolate(from, to)),
        })
    }
}
