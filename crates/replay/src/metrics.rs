//! Quality metrics of a schedule.

use rustc_hash::FxHashMap;
use serde::Serialize;
use slotwise_core::{Cluster, Duration, Name, Time, Window};
use slotwise_formats::trace::{Shape, TraceJob};

use crate::{Calendar, Interval};

/// Lower bound on run time in bounded slowdown, so that very short jobs do not dominate the mean.
const SLOWDOWN_MIN_RUN_TIME: Duration = Duration(10);

/// A cluster's size, and the unit in which jobs on it are measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ClusterSize {
    pub nodes: usize,
    pub cpus: u64,
    pub gpus: u64,
    /// At least half the nodes have GPUs, so job size is measured in GPUs instead of cores.
    pub counts_gpus: bool,
    /// The minimum size of a wide job: the GPUs of a whole node, or else a quarter of all cores.
    pub wide: u64,
}

impl ClusterSize {
    pub fn from_cluster(cluster: &Cluster) -> ClusterSize {
        let nodes = cluster.nodes();
        let node_gpu_counts = || nodes.iter().map(|node| node.capacity().gpu_count() as u64);
        let cpus: u64 = nodes.iter().map(|node| u64::from(node.cpus)).sum();
        let counts_gpus = node_gpu_counts().filter(|gpus| *gpus > 0).count() * 2 >= nodes.len();
        let wide =
            if counts_gpus { node_gpu_counts().max().unwrap_or(0) } else { cpus.div_ceil(4) };
        ClusterSize { nodes: nodes.len(), cpus, gpus: node_gpu_counts().sum(), counts_gpus, wide }
    }

    pub fn job_size(&self, shape: &Shape) -> u64 {
        if self.counts_gpus { shape.total_gpus() } else { shape.total_cpus() }
    }

    /// Divides the run `time` of `job` into parts of constant size, each with that size.
    pub fn split_by_size(
        self,
        job: &TraceJob,
        time: Interval,
    ) -> impl Iterator<Item = (Window, f64)> {
        split_by_size(
            job,
            time,
            if self.counts_gpus { Shape::total_gpus } else { Shape::total_cpus },
        )
    }

    pub(crate) fn is_wide(&self, shape: &Shape) -> bool {
        self.job_size(shape) >= self.wide
    }

    /// Returns the job's GPU-seconds or core-seconds.
    pub(crate) fn compute_work(&self, job: &TraceJob) -> f64 {
        self.job_size(&job.shape) as f64 * job.runtime.as_f64()
    }
}

fn split_by_size(
    job: &TraceJob,
    time: Interval,
    job_size: fn(&Shape) -> u64,
) -> impl Iterator<Item = (Window, f64)> {
    let size_per_node = job_size(&job.shape) / u64::from(job.shape.nodes.max(1));
    let parts = job.split_run(time.into());
    parts.map(move |(window, nodes)| (window, (size_per_node * u64::from(nodes)) as f64))
}

/// Waits are in seconds, from submission to the start of a job's last run.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Metrics {
    /// The number of jobs that ran. The other metrics cover only these.
    pub jobs: usize,
    /// The mean of max(1, (wait + run time) / max(run time, 10 s)).
    pub slowdown: f64,
    /// The mean wait.
    pub wait: f64,
    /// The mean over users of their mean wait.
    pub user_wait: f64,
    /// The mean wait of wide jobs, if there are any.
    pub wide_wait: Option<f64>,
    pub median_wait: i64,
    pub p99_wait: i64,
    pub max_wait: i64,
    /// The percentage of GPUs or cores in use between the first submission and the last, excluding
    /// preempted runs. `None` if all jobs were submitted at once.
    pub utilization: Option<f64>,
    pub cpu_utilization: Option<f64>,
    pub gpu_utilization: Option<f64>,
    /// Jobs that ended between the first submission and the last, per day.
    pub jobs_per_day: Option<f64>,
    /// The same, but with the slowdown and waits of only the jobs after the warm-up and outside
    /// reservations. `None` if that is all jobs or none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured: Option<Box<Metrics>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Mean {
    sum: f64,
    pub count: usize,
}

impl Mean {
    pub fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1;
    }

    pub fn get(self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
}

impl Metrics {
    /// Like [`Metrics::compute`], and also sets `measured`.
    pub(crate) fn compute_with_calendar(
        jobs: &[TraceJob],
        times: &[Option<Interval>],
        scale: ClusterSize,
        calendar: &Calendar,
    ) -> Metrics {
        let all = Metrics::compute(jobs, times, scale);
        if calendar.warm_up.is_none() && calendar.reservations.jobs == 0 {
            return all;
        }
        let mask = |(job, time): (_, &Option<Interval>)| time.filter(|_| calendar.is_measured(job));
        let waits =
            Metrics::compute(jobs, &jobs.iter().zip(times).map(mask).collect::<Vec<_>>(), scale);
        let Metrics { jobs, utilization, cpu_utilization, gpu_utilization, jobs_per_day, .. } = all;
        let measured = (waits.jobs > 0).then_some(Metrics {
            jobs,
            utilization,
            cpu_utilization,
            gpu_utilization,
            jobs_per_day,
            ..waits
        });
        Metrics { measured: measured.map(Box::new), ..all }
    }

    /// Returns the metrics whose waits depend on the policy.
    pub fn get_measured(&self) -> &Metrics {
        self.measured.as_deref().unwrap_or(self)
    }

    /// `jobs` must be in order of submission, and `times` holds the last run of each.
    pub fn compute(jobs: &[TraceJob], times: &[Option<Interval>], scale: ClusterSize) -> Metrics {
        let completed_runs =
            || jobs.iter().zip(times).filter_map(|(job, time)| Some((job, (*time)?)));
        let [mut slowdown, mut mean_wait, mut wide_wait, mut user_wait] = [Mean::default(); 4];
        let mut by_user: FxHashMap<&Name, Mean> = FxHashMap::default();
        let mut waits = Vec::with_capacity(jobs.len());
        for (job, time) in completed_runs() {
            let wait = time.start - job.submitted;
            let turnaround = (time.end - job.submitted).as_f64();
            slowdown
                .add((turnaround / time.duration().max(SLOWDOWN_MIN_RUN_TIME).as_f64()).max(1.0));
            mean_wait.add(wait.as_f64());
            by_user.entry(&job.user).or_default().add(wait.as_f64());
            if scale.is_wide(&job.shape) {
                wide_wait.add(wait.as_f64());
            }
            waits.push(wait.0);
        }
        by_user.values().filter_map(|mean| mean.get()).for_each(|mean| user_wait.add(mean));
        let count = waits.len();
        let mut nth_wait = |index| if count > 0 { *waits.select_nth_unstable(index).1 } else { 0 };

        let submitted = |job: Option<&TraceJob>| job.map(|job| job.submitted).unwrap_or_default();
        let (first, last): (Time, Time) = (submitted(jobs.first()), submitted(jobs.last()));
        let period = (first < last).then(|| (last - first).as_f64());
        let compute_utilization = |job_size: fn(&Shape) -> u64, capacity: u64| {
            let parts = completed_runs().flat_map(|(job, time)| split_by_size(job, time, job_size));
            let used = parts.fold(0.0, |sum, (Window { start, end }, size)| {
                sum + size * (end.min(last) - start).as_f64().max(0.0)
            });
            period.filter(|_| capacity > 0).map(|period| 100.0 * used / (capacity as f64 * period))
        };
        let cpu_utilization = compute_utilization(Shape::total_cpus, scale.cpus);
        let gpu_utilization = compute_utilization(Shape::total_gpus, scale.gpus);
        let ended_count = completed_runs().filter(|(_, time)| time.end <= last).count();
        Metrics {
            jobs: count,
            slowdown: slowdown.get().unwrap_or_default(),
            wait: mean_wait.get().unwrap_or_default(),
            user_wait: user_wait.get().unwrap_or_default(),
            wide_wait: wide_wait.get(),
            median_wait: nth_wait(count / 2),
            p99_wait: nth_wait(count * 99 / 100),
            max_wait: nth_wait(count.saturating_sub(1)),
            utilization: if scale.counts_gpus { gpu_utilization } else { cpu_utilization },
            cpu_utilization,
            gpu_utilization,
            jobs_per_day: period
                .map(|period| ended_count as f64 * Duration::days(1).as_f64() / period),
            measured: None,
        }
    }
}
