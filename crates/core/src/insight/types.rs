//! The result types of the insight queries.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Duration, Gres, JobRef, Name, NodeCounts, PendingReason, PriorityFactor, ReservationDelay,
    ReservationOwner, ResourceKind, Time,
};

/// All reasons why a pending job has not started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PendingDiagnosis {
    /// Holds, dependencies, limits and other reasons that block the job regardless of free
    /// resources.
    pub rules: Vec<PendingReason>,
    /// The root of the job's dependency chain.
    pub root: Option<DependencyRoot>,
    #[serde(rename = "ruled_out")]
    pub excluded_nodes: ExcludedNodeCounts,
    /// The current state of the nodes that are not excluded.
    pub nodes: NodeCounts,
    /// Set if enough nodes have free resources now, but not for the job's whole time limit.
    #[serde(rename = "kept")]
    pub blocking_reservation: Option<ReservedResources>,
    #[serde(default)]
    #[serde(rename = "closures")]
    pub blocked_windows: Vec<BlockedWindow>,
    /// Set if the job has the interactive pool's QOS but exceeds the pool's time or size limit.
    #[serde(default)]
    #[serde(rename = "beyond_reserve")]
    pub exceeded_pool_limits: Option<PoolLimits>,
    /// None if the job is not queued yet.
    pub ahead: Option<JobsAhead>,
    #[serde(rename = "promise")]
    pub guaranteed_start: Option<Time>,
    #[serde(rename = "promise_move")]
    pub reservation_delay: Option<ReservationDelay>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DependencyRoot {
    pub job: JobRef,
    /// None if the job is running.
    pub reason: Option<PendingReason>,
}

/// Counts of the nodes that can never run a job, each under the first cause that applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExcludedNodeCounts {
    /// The number of nodes in the cluster.
    #[serde(rename = "of")]
    pub total: u32,
    pub partition: u32,
    /// Buy-in nodes whose guest time is shorter than the job's time limit.
    pub owners: u32,
    pub node_list: u32,
    pub constraint: u32,
    /// Too few GPUs of the requested type and memory.
    pub gpus: u32,
    /// Too little of another generic resource.
    #[serde(default)]
    pub gres: u32,
    /// Too few cores or too little memory.
    pub size: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReservedResources {
    #[serde(rename = "holder")]
    pub owner: ReservationOwner,
    /// The start of the reservation. None if it waits for a job with no time limit.
    pub from: Option<Time>,
}

/// A period in which a job cannot run, and before which it does not fit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BlockedWindow {
    #[serde(rename = "holder")]
    pub owner: ReservationOwner,
    pub from: Time,
    pub until: Time,
}

/// The limits of the interactive pool that a job exceeds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PoolLimits {
    pub time_limit: Option<Duration>,
    pub size: Option<u32>,
    #[serde(rename = "measure")]
    pub resource_kind: ResourceKind,
}

/// The pending jobs that compete for some of the same nodes and have precedence.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobsAhead {
    pub jobs: u64,
    /// The number of those jobs that belong to the same user.
    pub own: u64,
    /// The total requested by those jobs.
    pub gpus: u64,
    pub cpus: u64,
    /// Job counts by the main cause of precedence, largest first.
    #[serde(rename = "by")]
    pub by_cause: Vec<(PrecedenceCause, u64)>,
    /// Set if some jobs are ahead because of fair share.
    #[serde(rename = "recovery")]
    pub crossover: Option<FairShareCrossover>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PrecedenceCause {
    #[serde(rename = "promise")]
    Guarantee,
    /// The other jobs' users own the nodes, or may use the interactive pool.
    #[serde(rename = "right")]
    AccessClass,
    Tier,
    /// Flood control makes this job ineligible, and the other jobs are eligible.
    Eligibility,
    /// This job is preemptible, and the other jobs are not.
    Preemptible,
    Factor(PriorityFactor),
    /// Equal priority and an earlier queue position.
    Submission,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FairShareCrossover {
    /// The user's fair-share factor. `theirs` is the median factor of the jobs that are ahead
    /// because of fair share.
    pub factor: f64,
    #[serde(rename = "theirs")]
    pub competitor_factor: f64,
    /// When the two factors become equal, if the user starts no more jobs and other usage continues
    /// at its current rate.
    #[serde(rename = "level_at")]
    pub crossover_time: Option<Time>,
    pub half_life: Duration,
}

/// The predicted start time of a pending job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Forecast {
    /// The 80% prediction interval is from `low` to `high`.
    pub low: Time,
    pub likely: Time,
    pub high: Time,
    /// The start if every job ran to its time limit and no job arrived. None behind a job with no
    /// limit.
    pub by_limits: Option<Time>,
}

/// The accuracy of each job's first forecast.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ForecastScore {
    /// Counts of starts before, within and after the prediction interval.
    pub early: u64,
    pub within: u64,
    pub late: u64,
}

impl ForecastScore {
    pub fn count(&self) -> u64 {
        self.early + self.within + self.late
    }

    /// The fraction of starts within their prediction interval.
    pub fn coverage(&self) -> Option<f64> {
        (self.count() > 0).then(|| self.within as f64 / self.count() as f64)
    }
}

/// Wait times of the most recent finished jobs with the same partition and a similar size and time
/// limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SimilarWaits {
    pub jobs: u32,
    pub mean: Duration,
    pub median: Duration,
}

/// A simulated change to a job, and its result. Start times assume that jobs run to their time
/// limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Advice {
    pub change: JobChange,
    pub start: Time,
    /// The start without the change, if known.
    #[serde(rename = "instead_of")]
    pub baseline_start: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobChange {
    TimeLimit(Duration),
    /// A time limit short enough to run as a guest on buy-in nodes.
    GuestTime(Duration),
    /// Split the work into several jobs, each resuming from the previous one. The advised start is
    /// that of the first.
    Chain {
        #[serde(rename = "pieces")]
        segment_count: u32,
        #[serde(rename = "each")]
        segment_duration: Duration,
    },
    /// Per node.
    Cpus(u32),
    MemoryMb(u32),
    GpuModel(Name),
    Partition(Name),
    DropConstraint,
    /// The interactive pool's QOS, with the pool's longest time limit if the job's own exceeds it.
    #[serde(rename = "reserve")]
    InteractivePool {
        qos: Name,
        time_limit: Option<Duration>,
    },
}

/// The peak usage of a user's recent jobs with the same name. A missing value means not measured,
/// not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PeakUsage {
    pub jobs: u32,
    pub time: Option<Duration>,
    /// Busy cores per node. `memory_mb` is also per node.
    pub cpus: Option<f64>,
    pub memory_mb: Option<u32>,
    pub gpu_memory_mb: Option<u32>,
    /// A job was killed at this limit, so the measured value is a lower bound.
    pub ran_out_of_time: bool,
    pub ran_out_of_memory: bool,
}

/// A job size that would start immediately and is maximal in every dimension.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BackfillWindow {
    pub partition: Name,
    /// Set if the job needs the interactive pool's QOS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qos: Option<Name>,
    pub nodes: u32,
    /// Per node.
    pub gpus: u16,
    pub gpu_model: Option<Name>,
    pub cpus: u32,
    pub memory_mb: u32,
    /// None if the job would start without a time limit.
    pub time_limit: Option<Duration>,
}

/// The idle resources of a node that have one cause. A node's entries sum to its idle resources.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IdleResources {
    pub cause: IdleCause,
    pub gpus: u32,
    pub cpus: u32,
    /// The generic resources other than GPUs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gres: Vec<Gres>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "kept_for")]
    pub reserved_for: Option<ReservationOwner>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum IdleCause {
    /// No job that is ready to run could use the node.
    NoDemand,
    /// Reserved for a pending job or maintenance that starts before any job that fits would end.
    #[serde(rename = "kept")]
    Reserved,
    #[serde(rename = "reserve")]
    InteractivePool,
    /// The node has too few free cores or too little free memory to use the resource.
    Stranded,
    /// Every job that could use the resource needs more than is free at once.
    Fragmented,
    /// A job fits, but a hard limit or its array's throttle blocks it.
    Limit,
    /// A job fits, but too few of its licenses are free.
    Licenses,
    /// Down, drained or in maintenance.
    Down,
    /// The engine or the store cannot start any job. Only a daemon reports it.
    LaunchFailure,
}

impl IdleCause {
    /// The causes that the core reports.
    pub const ALL: [IdleCause; 8] = [
        IdleCause::NoDemand,
        IdleCause::Reserved,
        IdleCause::InteractivePool,
        IdleCause::Stranded,
        IdleCause::Fragmented,
        IdleCause::Limit,
        IdleCause::Licenses,
        IdleCause::Down,
    ];
}
