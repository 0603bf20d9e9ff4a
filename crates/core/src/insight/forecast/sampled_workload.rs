//! One Monte Carlo sample of the workload: run times and job arrivals.

use std::iter::Peekable;

use fastrand::Rng;

use super::SAMPLE_COUNT;
use super::arrivals::ArrivalHistory;
use crate::insight::simulation::WorkloadModel;
use crate::jobs::Task;
use crate::predictor::{JobFeatures, Predictor};
use crate::{Duration, Job, JobId, JobRef, Scheduler, Time};

/// Higher than the id of any real job.
const FIRST_SYNTHETIC_JOB_ID: u64 = 1 << 62;
/// A run time drawn from history is perturbed by up to this factor, because run times never repeat
/// exactly.
const JITTER_FACTOR: f64 = 1.1;
/// The weight of a run time unlike any in the user's history.
const OUTLIER_WEIGHT: f64 = 0.05;
const MIN_RUN_SECONDS: f64 = 10.0;

type ArrivalIter<'a> = Peekable<Box<dyn Iterator<Item = (Time, &'a Job)> + 'a>>;

pub(super) struct SampledWorkload<'a> {
    /// The original scheduler's predictor. The clone's predictor learns from sampled run times, and
    /// so drifts.
    predictor: &'a Predictor,
    sample_index: u64,
    random: Rng,
    future_arrivals: ArrivalIter<'a>,
    next_id: u64,
    outcomes: Vec<(f64, f64)>,
}

impl<'a> SampledWorkload<'a> {
    pub fn new(
        scheduler: &'a Scheduler,
        arrivals: &'a ArrivalHistory,
        sample_index: u64,
    ) -> SampledWorkload<'a> {
        let future_arrivals: Box<dyn Iterator<Item = _>> =
            Box::new(arrivals.replay(scheduler.now(), sample_index));
        let (random, outcomes) = (Rng::with_seed(sample_index), Vec::new());
        SampledWorkload {
            predictor: &scheduler.accounting.predictor,
            sample_index,
            random,
            future_arrivals: future_arrivals.peekable(),
            next_id: FIRST_SYNTHETIC_JOB_ID,
            outcomes,
        }
    }

    /// Returns a value from 0 to 1 by Latin hypercube sampling: across all samples, `job` gets each
    /// stratum once, in its own order, so that few samples cover its run times evenly.
    fn sample_quantile(&mut self, job: JobRef) -> f64 {
        let mut job_random = Rng::with_seed(job.id.0 ^ u64::from(job.task.unwrap_or(0)) << 32);
        let stratum = (job_random.u64(1..SAMPLE_COUNT) * self.sample_index
            + job_random.u64(..SAMPLE_COUNT))
            % SAMPLE_COUNT;
        (stratum as f64 + self.random.f64()) / SAMPLE_COUNT as f64
    }
}

/// Interpolates from `min` to `max` by `fraction` on a log scale.
fn interpolate_log(min: f64, max: f64, fraction: f64) -> f64 {
    min * (max / min).powf(fraction)
}

impl WorkloadModel for SampledWorkload<'_> {
    fn sample_run_time(&mut self, job: JobRef, task: &Task, elapsed: Duration) -> Duration {
        let (limit, elapsed) = (task.admission.planned_duration(), elapsed.as_f64());
        let user_id = task.admission.association.user_id;
        // With neither a limit nor a history, any estimate would be arbitrary.
        if task.admission.time_limit.is_none() && self.predictor.get_history(user_id).is_none() {
            return limit;
        }
        let features = JobFeatures::new(&task.job, limit);
        let outcomes = self.predictor.iter_weighted_run_times(user_id, features);
        self.outcomes.clear();
        self.outcomes.extend(outcomes.filter(|(seconds, _)| *seconds > elapsed));
        let min = elapsed.max(MIN_RUN_SECONDS);
        let max = task.admission.time_limit.map_or(min * 100.0, Duration::as_f64);
        self.outcomes.push((interpolate_log(min, max, self.random.f64()), OUTLIER_WEIGHT));
        self.outcomes.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let total: f64 = self.outcomes.iter().map(|(_, weight)| weight).sum();
        let mut remaining_weight = self.sample_quantile(job) * total;
        let drawn = self.outcomes.iter().find(|(_, weight)| {
            remaining_weight -= weight;
            remaining_weight < 0.0
        });
        let remaining_seconds = drawn.map_or(max, |(seconds, _)| *seconds) - elapsed;
        let seconds = elapsed
            + remaining_seconds
                * interpolate_log(1.0 / JITTER_FACTOR, JITTER_FACTOR, self.random.f64());
        Duration(seconds.ceil() as i64).min(limit)
    }

    fn peek_arrival_time(&mut self) -> Option<Time> {
        self.future_arrivals.peek().map(|(time, _)| *time)
    }

    fn pop_arrival(&mut self) -> Option<Job> {
        let (submitted, job) = self.future_arrivals.next()?;
        self.next_id += 1;
        let id = JobId(self.next_id);
        Some(Job { id, submitted, begin: None, hold: None, dependency: None, ..job.clone() })
    }
}
