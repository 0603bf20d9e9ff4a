//! Statistics of finished jobs: wait times by job category, and peak usage by user.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{PeakUsage, SimilarWaits};
use crate::{Duration, Job, JobRef, Name, ResolvedJob, Time};

const MAX_SIMILAR_JOBS: usize = 100;
const MAX_JOBS_PER_USER: usize = 200;
const MAX_JOBS_PER_SERIES: usize = 12;
/// Fixed margins, added to the proportional one: a slow start or a peak between two samples is as
/// large for a small job as for any other.
const MARGIN_SECONDS: f64 = 120.0;
const MARGIN_MEMORY_MB: f64 = 128.0;

/// Returns `name` without its digits. Jobs of a series differ only in those.
pub fn get_series_name(name: &str) -> String {
    name.replace(|character: char| character.is_ascii_digit(), "")
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct JobCategory {
    partition: Option<Name>,
    uses_gpus: bool,
    /// 1, 2 to 7, 8 to 31 and so on, in GPUs or else cores.
    size_bucket: u32,
    /// Up to an hour, 4 hours or a day, or longer.
    time_limit_bucket: usize,
}

impl JobCategory {
    fn new(job: &Job, resolved_job: &ResolvedJob) -> JobCategory {
        let gpus = resolved_job.per_node.gpu_count();
        let per_node = if gpus > 0 { gpus } else { resolved_job.per_node.cpus };
        let size = i64::from(per_node) * i64::from(job.request.nodes);
        let limit = resolved_job.time_limit.unwrap_or(Duration::MAX);
        JobCategory {
            partition: resolved_job.partitions.first().cloned(),
            uses_gpus: gpus > 0,
            size_bucket: size.max(1).ilog2().div_ceil(2),
            time_limit_bucket: [1, 4, 24]
                .into_iter()
                .filter(|hours| limit > Duration::hours(*hours))
                .count(),
        }
    }
}

/// Recent finished jobs, newest first.
#[derive(Clone, Debug, Default)]
pub struct JobHistory {
    waits: FxHashMap<JobCategory, VecDeque<Duration>>,
    peak_usage_by_user: FxHashMap<Name, VecDeque<(JobRef, Name, PeakUsage)>>,
}

impl JobHistory {
    /// Call in order of end time.
    pub fn record_wait(&mut self, job: &Job, resolved_job: &ResolvedJob, start: Time) {
        // A dependency or begin time causes a wait that is not due to the queue.
        if job.dependency.is_none() && job.begin.is_none() {
            let waits = self.waits.entry(JobCategory::new(job, resolved_job)).or_default();
            waits.truncate(MAX_SIMILAR_JOBS - 1);
            waits.push_front((start - job.submitted).max(Duration::ZERO));
        }
    }

    /// Call in order of end time.
    pub fn record_peak_usage(&mut self, job: &Job, task: Option<u32>, peak_usage: PeakUsage) {
        let user_jobs = self.peak_usage_by_user.entry(job.user.clone()).or_default();
        user_jobs.truncate(MAX_JOBS_PER_USER - 1);
        user_jobs.push_front((JobRef { id: job.id, task }, job.name.clone(), peak_usage));
    }

    /// Replaces a job's peak usage with measurements that arrive after its end.
    pub fn update_peak_usage(&mut self, job: &Job, task: Option<u32>, peak_usage: PeakUsage) {
        let mut user_jobs = self.peak_usage_by_user.get_mut(&job.user).into_iter().flatten();
        if let Some((.., recorded)) = user_jobs.find(|(it, ..)| *it == JobRef { id: job.id, task })
        {
            *recorded = peak_usage;
        }
    }

    pub fn get_similar_waits(&self, job: &Job, resolved_job: &ResolvedJob) -> Option<SimilarWaits> {
        let mut waits = Vec::from(self.waits.get(&JobCategory::new(job, resolved_job))?.clone());
        waits.sort_unstable();
        let count = waits.len();
        Some(SimilarWaits {
            jobs: count as u32,
            mean: Duration(waits.iter().map(|wait| wait.0).sum::<i64>() / count as i64),
            median: Duration((waits[(count - 1) / 2].0 + waits[count / 2].0) / 2),
        })
    }

    /// Returns the peak usage of the user's recent jobs in the same series as `job`.
    pub fn get_peak_usage(&self, job: &Job) -> Option<PeakUsage> {
        let series_name = get_series_name(&job.name);
        let series_jobs = self
            .peak_usage_by_user
            .get(&job.user)?
            .iter()
            .filter(|(_, name, _)| get_series_name(name) == series_name);
        series_jobs
            .take(MAX_JOBS_PER_SERIES)
            .map(|(.., peak_usage)| *peak_usage)
            .reduce(PeakUsage::merge)
    }
}

impl PeakUsage {
    /// Returns the maximum of each measurement, and sums the job counts.
    pub fn merge(self, other: PeakUsage) -> PeakUsage {
        PeakUsage {
            jobs: self.jobs + other.jobs,
            time: self.time.max(other.time),
            cpus: self.cpus.into_iter().chain(other.cpus).reduce(f64::max),
            memory_mb: self.memory_mb.max(other.memory_mb),
            gpu_memory_mb: self.gpu_memory_mb.max(other.gpu_memory_mb),
            ran_out_of_time: self.ran_out_of_time || other.ran_out_of_time,
            ran_out_of_memory: self.ran_out_of_memory || other.ran_out_of_memory,
        }
    }

    /// Returns the peak run time plus a margin, rounded up to whole minutes.
    pub fn recommend_time_limit(&self) -> Option<Duration> {
        let seconds =
            self.time?.as_f64() * get_margin_factor(self.ran_out_of_time) + MARGIN_SECONDS;
        Some(Duration::minutes((seconds / 60.0).floor() as i64 + 1))
    }

    pub fn recommend_memory_mb(&self) -> Option<u32> {
        let size = f64::from(self.memory_mb?) * get_margin_factor(self.ran_out_of_memory)
            + MARGIN_MEMORY_MB;
        let unit = if size > 4096.0 { 1024.0 } else { 128.0 };
        Some(((size / unit).ceil() * unit) as u32)
    }

    pub fn recommend_cpus(&self) -> Option<u32> {
        self.cpus.map(|busy| (busy.ceil() as u32).max(1))
    }
}

fn get_margin_factor(exceeded_limit: bool) -> f64 {
    if exceeded_limit { 2.0 } else { 1.2 }
}
