//! A trace and a cluster, which can be replayed under any number of policies.

use std::path::Path;

use slotwise_core::policy::ValidationError;
use slotwise_core::{Duration, Policy};
use slotwise_formats::ReadError;
use slotwise_formats::sacct::{self, TimestampParser};
use slotwise_formats::trace::{self, Trace, TraceJob};

use crate::admission::{self, PartitionRouter};
use crate::workload::UserOrigins;
use crate::{
    Calendar, ClusterSize, ClusterSource, Interval, Metrics, Observer, ReplayCluster, Schedule,
    simulation, uneven_jobs, workload,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("the trace has no job that can be replayed{0}")]
    NoJobs(String),
    #[error("the trace does not say what cluster it ran on: name a file with --slurm-conf")]
    NoCluster,
    #[error(
        "this sacct export lacks the column AllocTRES, which has each job's GPUs. {}",
        sacct::format_export_hint()
    )]
    NoGpus,
    #[error("{0}")]
    Nodes(String),
    #[error("no job arrives after the warm-up: it can be at most {0}")]
    LongWarmUp(Duration),
}

/// Modifications to the recorded workload and cluster.
#[derive(Clone, Debug, Default)]
pub struct ReplayOptions {
    /// Multiplier of the arrival rate.
    pub load: Option<f64>,
    /// The seed for a new workload, sampled from the trace's users.
    pub resample: Option<u64>,
    /// Node lines, as in `NodeName=new[1-4] Like=gpu01`.
    pub add_nodes: Vec<String>,
    /// Host lists.
    pub remove_nodes: Vec<String>,
    /// `None` selects a duration that suits the trace.
    pub warm_up: Option<Duration>,
}

pub struct Experiment {
    pub trace: Trace,
    pub site: ReplayCluster,
    /// `None` if the trace records no start times, or if the workload was modified.
    pub history: Option<RecordedSchedule>,
    pub calendar: Calendar,
    user_origins: UserOrigins,
}

/// The schedule that the trace records, measured on the original cluster.
pub struct RecordedSchedule {
    /// One for each of the trace's jobs.
    pub times: Vec<Option<Interval>>,
    pub metrics: Metrics,
    /// Whether the policies are replayed on the cluster of the record.
    pub is_same_cluster: bool,
}

/// The result of a replay under one policy.
pub struct ReplayResult {
    pub schedule: Schedule,
    pub metrics: Metrics,
    /// What was added to the policy so that it admits the trace's jobs.
    pub notes: Vec<String>,
}

impl Experiment {
    /// Reads the trace at `path`, with the cluster from [`ReplayCluster::from_trace`]. Local times
    /// are read as UTC.
    pub fn open(path: &Path, options: &ReplayOptions) -> Result<Experiment, Error> {
        let trace = trace::read(path, &TimestampParser::default())?;
        let site = ReplayCluster::from_trace(&trace, path)?;
        Experiment::new(trace, site, options)
    }

    pub fn new(
        mut trace: Trace,
        mut site: ReplayCluster,
        options: &ReplayOptions,
    ) -> Result<Experiment, Error> {
        require_jobs(&trace)?;
        site.remove_excluded_nodes(&trace)?;
        admission::check_gpus(&mut trace, &site)?;
        let is_same_workload = options.load.is_none() && options.resample.is_none();
        let scale = ClusterSize::from_cluster(&site.cluster);
        let logged_cpus = trace.processors.filter(|_| site.source == ClusterSource::Given);
        let original_site = logged_cpus
            .map(|count| ReplayCluster::from_cpu_count(count, ClusterSource::SwfHeader))
            .transpose()?;
        let original_scale =
            original_site.map_or(scale, |site| ClusterSize::from_cluster(&site.cluster));
        site.core_sizes.round_up_requests(&mut trace);
        uneven_jobs::request_whole_nodes(&mut trace, &site.cluster);
        site.change_nodes(&options.add_nodes, &options.remove_nodes)?;
        let is_same_cluster = site.describe_changes().is_none() && original_scale == scale;
        let mut calendar = Calendar::new(&trace, &site.cluster, options.warm_up)?;
        let history = is_same_workload
            .then(|| {
                RecordedSchedule::from_trace(&trace, &calendar, original_scale, is_same_cluster)
            })
            .flatten();

        let mut user_origins = UserOrigins::new();
        if let Some(seed) = options.resample {
            (trace.jobs, user_origins) = workload::resample(&trace.jobs, &calendar, scale, seed);
        }
        if let Some(load) = options.load {
            workload::scale_arrival_rate(&mut trace.jobs, &mut calendar, load);
        }
        // The daemon's history records every request.
        if site.source != ClusterSource::Daemon {
            site.remove_unrequested_gres(&trace)?;
        }
        admission::adapt_jobs_to_cluster(&mut trace, &site.cluster);
        site.slurm.iter_mut().for_each(|slurm| slurm.size_jobs(&mut trace));
        Ok(Experiment { trace, site, history, calendar, user_origins })
    }

    /// Returns the same cluster with other `jobs`, which must be derived from this trace's.
    pub(crate) fn with_jobs(&self, jobs: Vec<TraceJob>) -> Experiment {
        let Trace { format, processors, missing_columns, .. } = self.trace;
        Experiment {
            trace: Trace { format, jobs, processors, missing_columns, ..Trace::default() },
            site: self.site.clone(),
            history: None,
            calendar: self.calendar.clone(),
            user_origins: self.user_origins.clone(),
        }
    }

    /// Returns the same cluster with a workload sampled from this trace's users.
    pub(crate) fn resample(&self, seed: u64) -> Experiment {
        let scale = ClusterSize::from_cluster(&self.site.cluster);
        let (jobs, mut user_origins) =
            workload::resample(&self.trace.jobs, &self.calendar, scale, seed);
        user_origins.extend(self.user_origins.clone());
        Experiment { user_origins, ..self.with_jobs(jobs) }
    }

    /// Returns `policy` as a replay runs it: with the cluster's licenses, its partitions if it has
    /// none, and the accounts and QOS that the trace names.
    pub fn complete_policy(&self, mut policy: Policy) -> (Policy, Vec<String>) {
        self.site.apply_to(&mut policy);
        admission::copy_user_rules(&mut policy, &self.user_origins);
        let notes = admission::extend_policy_for_trace(&mut policy, &self.trace.jobs);
        (policy, notes)
    }

    pub fn run(
        &self,
        policy: Policy,
        observers: &mut [&mut dyn Observer],
    ) -> Result<ReplayResult, ValidationError> {
        let (policy, notes) = self.complete_policy(policy);
        let (jobs, cluster) = (&self.trace.jobs, &self.site.cluster);
        let router = PartitionRouter::new(&policy, &self.trace);
        let schedule = simulation::run_simulation(
            jobs,
            &self.calendar,
            cluster.clone(),
            policy,
            router,
            observers,
        )?;
        let scale = ClusterSize::from_cluster(cluster);
        let metrics = Metrics::compute_with_calendar(jobs, &schedule.times, scale, &self.calendar);
        Ok(ReplayResult { schedule, metrics, notes })
    }
}

pub(crate) fn require_jobs(trace: &Trace) -> Result<(), Error> {
    if !trace.jobs.is_empty() {
        return Ok(());
    }
    let causes = trace.anomalies.iter().filter(|(anomaly, _)| anomaly.skips_row());
    let causes =
        causes.map(|(anomaly, summary)| format!("\n  {} skipped: {anomaly}", summary.count));
    Err(Error::NoJobs(causes.collect()))
}

impl RecordedSchedule {
    fn from_trace(
        trace: &Trace,
        calendar: &Calendar,
        scale: ClusterSize,
        is_same_cluster: bool,
    ) -> Option<RecordedSchedule> {
        let times: Vec<_> = trace.jobs.iter().map(Interval::from_recorded).collect();
        let metrics = Metrics::compute_with_calendar(&trace.jobs, &times, scale, calendar);
        (metrics.jobs > 0).then_some(RecordedSchedule { times, metrics, is_same_cluster })
    }
}
