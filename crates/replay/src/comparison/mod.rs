//! Compares the mean waits of policies on the same jobs, with a range from resampled workloads.

mod sentences;

use rayon::prelude::*;
use rustc_hash::FxHashSet;
use serde::Serialize;
use slotwise_core::policy::ValidationError;
use slotwise_core::{Duration, Policy};

use crate::metrics::Mean;
use crate::{ClusterSize, Experiment, ReplayResult};

/// A policy is left out of the comparison if it runs less than this fraction of the jobs, or of the
/// work, of the policy that runs the most jobs.
const MIN_COMPARABLE_FRACTION: f64 = 0.9;
/// A policy that completes less than this fraction of the baseline's work cannot be a gain.
const MIN_COMPLETED_FRACTION: f64 = 0.99;
/// Samples of fewer users mostly repeat the trace, so their range would be too narrow.
const MIN_USER_COUNT: usize = 5;
pub const MIN_SAMPLE_COUNT: usize = 10;
/// By default, the samples of a trace have this many jobs in total, within the two bounds.
const SAMPLED_JOB_BUDGET: usize = 1_000_000;
const MAX_DEFAULT_SAMPLE_COUNT: usize = 20;
/// The range omits one sample in this many at each end.
const SAMPLES_PER_OUTLIER: usize = 20;
/// Waits that differ by no more than this, or than a tenth, count as equal.
const MIN_WAIT_DIFFERENCE: Duration = Duration::minutes(1);

/// A policy and its replay of the whole trace.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub name: &'a str,
    pub policy: &'a Policy,
    pub result: &'a ReplayResult,
}

#[derive(Clone, Debug, Serialize)]
pub struct PolicyComparison {
    /// The index in `policies` of the one that the others are compared with.
    pub baseline: usize,
    /// The number of jobs that the waits cover.
    pub jobs: usize,
    /// The number of resampled workloads. 0 if they were disabled or the trace has too few users.
    pub samples: usize,
    /// One for each candidate.
    pub policies: Vec<ComparedPolicy>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ComparedPolicy {
    pub policy: String,
    pub verdict: Verdict,
    /// Of the jobs after the warm-up and outside reservations.
    pub jobs_run: usize,
    /// The mean wait in seconds. `None` if the policy is not comparable.
    pub wait: Option<f64>,
    /// The bounds of the ratio of `wait` to the baseline's, over the resampled workloads.
    pub range: Option<[f64; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Baseline,
    /// Waits are shorter on the trace, and throughout the range.
    Gain,
    Loss,
    NoClearDifference,
    /// Waits are shorter, but it rejects or cuts short jobs that the baseline completes.
    RunsLess,
    NotComparable,
}

/// Whether two waits differ by more than a minute and by more than a tenth of `before`.
pub fn is_significant(before: Duration, after: Duration) -> bool {
    before.0.abs_diff(after.0) > MIN_WAIT_DIFFERENCE.0.max(before.0.abs() / 10).unsigned_abs()
}

impl PolicyComparison {
    pub fn get_default_sample_count(experiment: &Experiment) -> usize {
        (SAMPLED_JOB_BUDGET / experiment.trace.jobs.len().max(1))
            .clamp(MIN_SAMPLE_COUNT, MAX_DEFAULT_SAMPLE_COUNT)
    }

    /// Compares `candidates` with the one at index `baseline` or, if that is not comparable, with the
    /// first that is. Calls `on_sample` after each resampled workload, from any thread.
    pub fn run(
        experiment: &Experiment,
        candidates: &[Candidate],
        baseline: usize,
        sample_count: usize,
        on_sample: &(dyn Fn() + Sync),
    ) -> Result<PolicyComparison, ValidationError> {
        let totals: Vec<_> =
            candidates.iter().map(|it| Totals::new(experiment, it.result)).collect();
        let mut indexes = list_comparable(&totals);
        indexes.sort_by_key(|index| *index != baseline);
        let comparable: Vec<Candidate> = indexes.iter().map(|index| candidates[*index]).collect();
        let measurements = Measurements::collect(experiment, &comparable, sample_count, on_sample)?;
        let build_entry = |(index, candidate): (usize, &Candidate)| {
            let position = indexes.iter().position(|it| *it == index);
            let mut entry = ComparedPolicy {
                policy: candidate.name.to_owned(),
                verdict: Verdict::NotComparable,
                jobs_run: totals[index].job_count,
                wait: position.map(|position| measurements.waits.means[position]),
                range: position.filter(|it| *it > 0).and_then(|it| measurements.compute_range(it)),
            };
            if let Some(position) = position {
                let times = [comparable[0], *candidate].map(|it| &it.result.schedule.times);
                let runs_less =
                    times[0].iter().zip(times[1]).any(|(a, b)| a.is_some() && b.is_none())
                        || totals[index].completed_work
                            < MIN_COMPLETED_FRACTION * totals[indexes[0]].completed_work;
                entry.verdict = measurements.decide_verdict(position, runs_less);
            }
            entry
        };
        Ok(PolicyComparison {
            baseline: indexes.first().copied().unwrap_or(baseline),
            jobs: measurements.waits.job_count,
            samples: measurements.samples.len(),
            policies: candidates.iter().enumerate().map(build_entry).collect(),
        })
    }

    /// Returns the index of the policy that the headline is about: a gain if there is one, and of
    /// those the one with the shortest wait. `None` if only the baseline is comparable.
    pub fn find_challenger(&self) -> Option<usize> {
        let others = self.policies.iter().enumerate().filter(|(index, _)| *index != self.baseline);
        let ranks = others.filter_map(|(index, it)| {
            let rank =
                [Verdict::Gain, Verdict::NoClearDifference, Verdict::RunsLess, Verdict::Loss];
            Some((rank.iter().position(|verdict| *verdict == it.verdict)?, it.wait? as i64, index))
        });
        ranks.min().map(|(.., index)| index)
    }
}

/// Of the measured jobs that one replay ran.
#[derive(Default)]
struct Totals {
    job_count: usize,
    /// In GPU-seconds or core-seconds.
    recorded_work: f64,
    /// Less than `recorded_work` if the policy cancels or truncates jobs.
    completed_work: f64,
}

impl Totals {
    fn new(experiment: &Experiment, result: &ReplayResult) -> Totals {
        let (scale, mut totals) =
            (ClusterSize::from_cluster(&experiment.site.cluster), Totals::default());
        for (job, time) in experiment.trace.jobs.iter().zip(&result.schedule.times) {
            if let Some(time) = time.filter(|_| experiment.calendar.is_measured(job)) {
                totals.job_count += 1;
                totals.recorded_work += scale.compute_work(job);
                totals.completed_work +=
                    scale.job_size(&job.shape) as f64 * time.duration().as_f64();
            }
        }
        totals
    }
}

fn list_comparable(totals: &[Totals]) -> Vec<usize> {
    let Some(most) = totals.iter().max_by_key(|it| it.job_count) else { return Vec::new() };
    let is_comparable = |index: &usize| {
        totals[*index].job_count as f64 >= MIN_COMPARABLE_FRACTION * most.job_count as f64
            && totals[*index].recorded_work >= MIN_COMPARABLE_FRACTION * most.recorded_work
    };
    (0..totals.len()).filter(is_comparable).collect()
}

/// The mean wait under each policy, over the measured jobs that all of them ran.
struct PairedWaits {
    job_count: usize,
    means: Vec<f64>,
}

impl PairedWaits {
    fn from_results(workload: &Experiment, results: &[&ReplayResult]) -> PairedWaits {
        let mut means = vec![Mean::default(); results.len()];
        for (index, job) in workload.trace.jobs.iter().enumerate() {
            let times = results.iter().map(|result| result.schedule.times[index]);
            if workload.calendar.is_measured(job) && times.clone().all(|time| time.is_some()) {
                for (mean, time) in means.iter_mut().zip(times.flatten()) {
                    mean.add((time.start - job.submitted).as_f64());
                }
            }
        }
        PairedWaits {
            job_count: means.first().map_or(0, |mean| mean.count),
            means: means.iter().map(|mean| mean.get().unwrap_or_default()).collect(),
        }
    }

    fn from_replays(
        workload: &Experiment,
        candidates: &[Candidate],
    ) -> Result<PairedWaits, ValidationError> {
        let replays = candidates.par_iter().map(|it| workload.run(it.policy.clone(), &mut []));
        let results = replays.collect::<Result<Vec<_>, _>>()?;
        Ok(PairedWaits::from_results(workload, &results.iter().collect::<Vec<_>>()))
    }

    /// Returns the ratio of the wait at `index` to the first. Negligible waits count as equal.
    fn compute_ratio(&self, index: usize) -> f64 {
        let (before, after) = (self.means[0], self.means[index]);
        if before.max(after) <= MIN_WAIT_DIFFERENCE.as_f64() {
            1.0
        } else {
            after / before.max(1.0)
        }
    }
}

/// The waits of the comparable policies, the baseline first.
struct Measurements {
    waits: PairedWaits,
    samples: Vec<PairedWaits>,
}

impl Measurements {
    fn collect(
        experiment: &Experiment,
        candidates: &[Candidate],
        sample_count: usize,
        on_sample: &(dyn Fn() + Sync),
    ) -> Result<Measurements, ValidationError> {
        let results: Vec<&ReplayResult> = candidates.iter().map(|it| it.result).collect();
        if candidates.len() < 2 {
            let waits = PairedWaits::from_results(experiment, &results);
            return Ok(Measurements { waits, samples: Vec::new() });
        }
        let jobs = experiment.trace.jobs.iter().enumerate();
        let common =
            jobs.filter(|(index, _)| results.iter().all(|it| it.schedule.times[*index].is_some()));
        let common = experiment.with_jobs(common.map(|(_, job)| job.clone()).collect());
        // A job that only some policies reject would leave those policies more free resources.
        let waits = match results.iter().all(|it| it.metrics.jobs == common.trace.jobs.len()) {
            true => PairedWaits::from_results(experiment, &results),
            false => PairedWaits::from_replays(&common, candidates)?,
        };
        let measured = common.trace.jobs.iter().filter(|job| common.calendar.is_measured(job));
        let user_count = measured.map(|job| &job.user).collect::<FxHashSet<_>>().len();
        let seeds = 0..if user_count >= MIN_USER_COUNT { sample_count as u64 } else { 0 };
        let samples = seeds
            .into_par_iter()
            .map(|seed| PairedWaits::from_replays(&common.resample(seed), candidates))
            .inspect(|_| on_sample());
        Ok(Measurements { waits, samples: samples.collect::<Result<_, _>>()? })
    }

    fn compute_range(&self, index: usize) -> Option<[f64; 2]> {
        let mut ratios: Vec<f64> = self.samples.iter().map(|it| it.compute_ratio(index)).collect();
        ratios.sort_by(f64::total_cmp);
        let outlier_count = ratios.len() / SAMPLES_PER_OUTLIER;
        Some([*ratios.get(outlier_count)?, *ratios.iter().nth_back(outlier_count)?])
    }

    fn decide_verdict(&self, index: usize, runs_less: bool) -> Verdict {
        let [before, after] = [0, index].map(|it| Duration(self.waits.means[it].round() as i64));
        let range = self.compute_range(index).filter(|_| is_significant(before, after));
        match range {
            _ if index == 0 => Verdict::Baseline,
            _ if runs_less && after < before => Verdict::RunsLess,
            Some([_, high]) if after < before && high < 1.0 => Verdict::Gain,
            Some([low, _]) if after > before && low > 1.0 => Verdict::Loss,
            _ => Verdict::NoClearDifference,
        }
    }
}
