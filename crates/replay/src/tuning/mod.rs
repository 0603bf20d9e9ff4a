//! Fits the policy's tunable parameters to a trace: searches on its earlier part, and validates on
//! its later part. The result does not depend on the number of threads.

mod measures;
mod parameters;
mod regression;
mod search;
mod validation;
mod workload;

use serde::Serialize;
use slotwise_core::policy::{PriorityOrder, ValidationError};
use slotwise_core::{Duration, Policy};

pub use measures::{Group, Measure, Objective, Tail};
pub use parameters::{Change, ParameterValue};
pub use validation::{Comparison, Rejection, Validation};

use crate::{ClusterSize, Experiment};
use measures::Measurements;
use parameters::{Point, SearchSpace};
use validation::Trial;
use workload::Workload;

/// The fraction of the trace's period that the search sees.
const SEARCH_FRACTION: f64 = 2.0 / 3.0;
const MIN_PERIOD: Duration = Duration::days(7);
const MIN_PART_JOB_COUNT: usize = 300;
/// The number of jobs to replay in total: under five minutes on two cores, at 3 s per 100,000 jobs.
const JOB_BUDGET: usize = 15_000_000;
/// For the starting policy, the best candidate, and the candidate halfway between them.
const VALIDATION_REPLAY_COUNT: usize = 3 * validation::REPLAYS_PER_POLICY;

#[derive(Debug, thiserror::Error)]
pub enum TuningError {
    #[error(
        "only a policy with priority.order = \"learned\" can be tuned: set that key, or start from \
         the preset default"
    )]
    UnsupportedOrder,
    #[error(
        "the history is too short to validate on: it spans {period}, with {earlier_job_count} jobs \
         in its first two thirds and {later_job_count} in its last third. Tuning requires \
         {MIN_PERIOD}, and {MIN_PART_JOB_COUNT} jobs in each part"
    )]
    ShortHistory { period: Duration, earlier_job_count: usize, later_job_count: usize },
    #[error(
        "the objective wide-wait requires jobs of at least {min_size} {unit} in both the first two \
         thirds and the last third of the history"
    )]
    NoWideJobs { min_size: u64, unit: &'static str },
}

pub struct Tuner {
    start: Policy,
    objective: Objective,
    earlier: Workload,
    later: Workload,
}

#[derive(Debug, Serialize)]
pub struct TuningResult {
    /// The number of random candidates that the search scored.
    pub candidates: usize,
    /// How the best candidate differs from the starting policy.
    pub changes: Vec<Change>,
    /// `None` if `changes` is empty.
    pub validation: Option<Validation>,
    /// Why `changes` must not be applied. Empty if they passed validation.
    pub rejections: Vec<Rejection>,
}

/// Called after each replay, from any thread.
type ReplayCallback<'a> = &'a (dyn Fn() + Sync);

impl Tuner {
    pub fn new(
        experiment: &Experiment,
        start: Policy,
        objective: Objective,
    ) -> Result<Tuner, TuningError> {
        if start.priority.order != PriorityOrder::Learned {
            return Err(TuningError::UnsupportedOrder);
        }
        let jobs = &experiment.trace.jobs;
        let [first, last] =
            [jobs.first(), jobs.last()].map(|job| job.map(|job| job.submitted).unwrap_or_default());
        let period = last - first;
        let split_time = first + period.scaled(SEARCH_FRACTION);
        let (earlier, later) = jobs.split_at(jobs.partition_point(|it| it.submitted < split_time));
        if period < MIN_PERIOD || earlier.len().min(later.len()) < MIN_PART_JOB_COUNT {
            let (earlier_job_count, later_job_count) = (earlier.len(), later.len());
            return Err(TuningError::ShortHistory { period, earlier_job_count, later_job_count });
        }
        let scale = ClusterSize::from_cluster(&experiment.site.cluster);
        let has_wide_jobs =
            [earlier, later].iter().all(|part| part.iter().any(|job| scale.is_wide(&job.shape)));
        if objective == Objective::WideWait && !has_wide_jobs {
            let unit = if scale.counts_gpus { "GPUs" } else { "cores" };
            return Err(TuningError::NoWideJobs { min_size: scale.wide, unit });
        }
        let [earlier, later] =
            [earlier, later].map(|part| Workload::new(experiment.with_jobs(part.to_vec())));
        Ok(Tuner { start, objective, earlier, later })
    }

    /// Returns the job counts of the earlier and the later part.
    pub fn count_jobs(&self) -> [usize; 2] {
        [&self.earlier, &self.later].map(|part| part.recorded.trace.jobs.len())
    }

    /// Returns the maximum number of replays that [`Tuner::run`] performs.
    pub fn count_replays(&self) -> usize {
        self.count_batches() * search::REPLAYS_PER_BATCH + VALIDATION_REPLAY_COUNT
    }

    fn count_batches(&self) -> usize {
        let [earlier_job_count, later_job_count] = self.count_jobs();
        let budget = JOB_BUDGET.saturating_sub(VALIDATION_REPLAY_COUNT * later_job_count);
        (budget / (search::REPLAYS_PER_BATCH * earlier_job_count))
            .clamp(search::MIN_BATCH_COUNT, search::MAX_BATCH_COUNT)
    }

    /// Runs on rayon's current thread pool.
    pub fn run(&self, on_replay: ReplayCallback) -> Result<TuningResult, ValidationError> {
        let (space, batch_count) = (SearchSpace::new(&self.start), self.count_batches());
        let best =
            search::find_best_point(&space, &self.earlier, self.objective, batch_count, on_replay)?;
        let candidates = batch_count * search::CANDIDATES_PER_BATCH;
        if best == space.get_start_point() {
            let rejections = vec![Rejection::NoBetterCandidate];
            return Ok(TuningResult {
                candidates,
                changes: Vec::new(),
                validation: None,
                rejections,
            });
        }
        let start_trial = Trial::run(&self.later, &self.start, on_replay)?;
        let validate = |point: &Point| {
            let trial = Trial::run(&self.later, &space.build_policy(point), on_replay)?;
            let validation = Validation::new(&start_trial, &trial, self.later.higher_load);
            Ok(TuningResult {
                candidates,
                changes: space.list_changes(point),
                rejections: validation.find_rejections(self.objective),
                validation: Some(validation),
            })
        };
        let result = validate(&best)?;
        // A smaller change often keeps part of the gain without the loss that was rejected.
        let halfway = space.find_halfway_point(&best).filter(|_| !result.rejections.is_empty());
        let fallback = halfway.as_ref().map(validate).transpose()?;
        Ok(fallback.filter(|it| it.rejections.is_empty()).unwrap_or(result))
    }
}

fn measure_policy(
    workload: &Experiment,
    policy: Policy,
    on_replay: ReplayCallback,
) -> Result<Measurements, ValidationError> {
    let result = workload.run(policy, &mut [])?;
    on_replay();
    Ok(Measurements::compute(workload, &result))
}
