//! Predicts a job's run time from its user's recent similar jobs.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::{Cpus, Duration, Job, Time};

/// The number of finished jobs kept per user.
const MAX_RUNS_PER_USER: usize = 32;
/// Run times are clamped to at least this, because shorter runs are equivalent to a waiting user.
const MIN_RUN_SECONDS: f64 = 10.0;
/// Time limits are clamped to this, because longer ones carry no more information.
const MAX_TIME_LIMIT: Duration = Duration::days(30);
/// Jobs that end within about this time of each other have about equal weight.
const RECENCY_SCALE: Duration = Duration::minutes(30);
const HARMONIC_MEAN_WEIGHT: f64 = 0.2;

/// The features by which two jobs of one user are compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct JobFeatures {
    name: u32,
    size: (u32, u32, u16),
    limit: Duration,
}

impl JobFeatures {
    pub fn new(job: &Job, limit: Duration) -> JobFeatures {
        let (Cpus::Exactly(cpus) | Cpus::Share { at_least: cpus }) = job.request.cpus;
        // Digits are ignored, because they vary within a job series. The hash is persisted, so it
        // must be stable: FNV-1a.
        let series_name = job.name.bytes().filter(|byte| !byte.is_ascii_digit());
        let name = series_name.fold(0x811c_9dc5, |hash: u32, byte| {
            (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
        });
        JobFeatures { name, size: (job.request.nodes, cpus, job.request.gpus), limit }
    }

    pub fn without_name(self) -> JobFeatures {
        JobFeatures { name: 0, ..self }
    }

    /// Returns 1 for identical features, decreasing towards 0.
    fn compute_similarity(&self, other: &JobFeatures) -> f64 {
        let ratio = |a: f64, b: f64| a.min(b) / a.max(b);
        let size_similarity = if self.size == other.size {
            1.0
        } else {
            ratio(self.total_size(), other.total_size()).sqrt() / 2.0
        };
        let name_similarity = if self.name == other.name { 1.0 } else { 0.2 };
        ratio(self.limit_seconds(), other.limit_seconds()) * size_similarity * name_similarity
    }

    fn total_size(&self) -> f64 {
        let (nodes, cpus, gpus) = self.size;
        (f64::from(nodes) * if gpus > 0 { f64::from(gpus) } else { f64::from(cpus) }).max(1.0)
    }

    fn limit_seconds(&self) -> f64 {
        self.limit.clamp(Duration(1), MAX_TIME_LIMIT).as_f64()
    }
}

/// A user's finished jobs, newest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct UserHistory {
    runs: VecDeque<FinishedRun>,
    /// The total number of runs ever recorded.
    count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct FinishedRun {
    job: JobFeatures,
    #[serde(rename = "ran")]
    run_time: Duration,
    end: Time,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Predictor {
    /// Indexed by user id.
    histories: Vec<UserHistory>,
}

impl Predictor {
    pub fn get_history(&self, user_id: usize) -> Option<&UserHistory> {
        self.histories.get(user_id).filter(|history| history.count > 0)
    }

    pub fn get_history_mut(&mut self, user_id: usize) -> &mut UserHistory {
        if self.histories.len() <= user_id {
            self.histories.resize_with(user_id + 1, UserHistory::default);
        }
        &mut self.histories[user_id]
    }

    /// Returns a counter that changes whenever the user's estimates may change.
    #[inline]
    pub fn get_version(&self, user_id: usize) -> u64 {
        self.histories.get(user_id).map_or(0, |history| history.count)
    }

    pub fn record_run(&mut self, user_id: usize, features: JobFeatures, start: Time, end: Time) {
        let history = self.get_history_mut(user_id);
        history.runs.truncate(MAX_RUNS_PER_USER - 1);
        history.runs.push_front(FinishedRun { job: features, run_time: end - start, end });
        history.count += 1;
    }

    /// Returns weighted run time samples: the fraction of its limit that each earlier job used,
    /// scaled to this job's limit, and three priors with a total weight of a quarter of one such
    /// job.
    pub fn iter_weighted_run_times(
        &self,
        user_id: usize,
        features: JobFeatures,
    ) -> impl Iterator<Item = (f64, f64)> {
        let limit = features.limit_seconds();
        // Jobs with longer limits use a smaller fraction of them.
        let full_run = (limit.powf(0.8) * Duration::hours(1).as_f64().powf(0.2)).min(limit);
        let priors = [(limit.min(15.0), 0.035), (full_run / 20.0, 0.07), (full_run, 0.15)];
        let runs = self.get_history(user_id).map(|history| &history.runs);
        let newest = runs.and_then(VecDeque::front).map(|run| run.end).unwrap_or_default();
        let observed = runs.into_iter().flatten().map(move |run| {
            let age = (newest - run.end).as_f64().max(0.0) / RECENCY_SCALE.as_f64();
            let used_fraction = (run.run_time.as_f64() / run.job.limit_seconds()).min(1.0);
            (used_fraction * limit, features.compute_similarity(&run.job) / (1.0 + age).sqrt())
        });
        priors.into_iter().chain(observed)
    }

    /// Returns seconds: the mean run time, which is the delay that the job causes others, pulled
    /// towards the harmonic mean, which is small if the job may be very short and so suffer most
    /// from a wait.
    pub fn estimate_run_time(&self, user_id: usize, features: JobFeatures) -> f64 {
        let (mut seconds, mut inverse_run_time, mut total_weight) = (0.0, 0.0, 0.0);
        for (run_time, weight) in self.iter_weighted_run_times(user_id, features) {
            seconds += weight * run_time.max(MIN_RUN_SECONDS);
            inverse_run_time += weight / run_time.max(MIN_RUN_SECONDS);
            total_weight += weight;
        }
        let (mean, harmonic_mean) = (seconds / total_weight, total_weight / inverse_run_time);
        mean * (harmonic_mean / mean).powf(HARMONIC_MEAN_WEIGHT)
    }
}
