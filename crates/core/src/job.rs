//! A job's scheduling request. Launch options (script, environment, files) belong to the engine.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, Gres, Name, PlacementOptions, ResourceKind, TaskSet, Time};

/// The id of a submission. Ids increase in submission order, and break ties in priority.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct JobId(pub u64);

/// A job or one array task: `12` or `12_3`. For an array, no task means all tasks.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct JobRef {
    pub id: JobId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<u32>,
}

impl JobId {
    pub fn task(self, task: u32) -> JobRef {
        JobRef { id: self, task: Some(task) }
    }
}

impl From<JobId> for JobRef {
    fn from(id: JobId) -> JobRef {
        JobRef { id, task: None }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.task {
            Some(task) => write!(f, "{}_{task}", self.id),
            None => write!(f, "{}", self.id),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Job {
    pub id: JobId,
    pub name: Name,
    pub user: Name,
    /// The user's Unix groups, which accounts, QOS and partitions may list.
    pub groups: Vec<Name>,
    pub submitted: Time,
    pub request: Request,
    /// None selects the site's default, or no limit if there is no default.
    pub time_limit: Option<Duration>,
    /// The job accepts a time limit as short as this, if it then starts sooner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_time_limit: Option<Duration>,
    pub account: Option<Name>,
    pub qos: Option<Name>,
    /// The job runs in the partition that can start it first. Empty means the default partition.
    pub partitions: Vec<Name>,
    /// Lowers the job's priority. Only an admin should be allowed a negative value.
    pub nice: i32,
    pub begin: Option<Time>,
    pub hold: Option<Hold>,
    pub dependency: Option<Dependency>,
    pub array: Option<Array>,
    /// Cancel the job instead of requeueing it when it is preempted.
    pub no_requeue: bool,
    /// An interactive shell or allocation, which a site may route to the interactive pool.
    pub interactive: bool,
    /// Overrides the computed priority. Set by an admin, or by the external scheduler in watch
    /// mode.
    pub fixed_priority: Option<f64>,
}

impl Job {
    /// Whether an admin has moved the job in the queue, which flood control must not undo.
    pub(crate) fn is_moved_by_admin(&self) -> bool {
        self.fixed_priority.is_some() || self.nice < 0
    }
}

/// A request for the same resources on each of `nodes` nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Request {
    pub nodes: u32,
    pub cpus: Cpus,
    pub memory: Memory,
    pub gpus: u16,
    pub gpu_model: Option<Name>,
    /// The minimum memory of each GPU.
    pub gpu_memory_mb: Option<u32>,
    /// Generic resources other than GPUs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gres: Vec<Gres>,
    /// The count of each license, for the whole job.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub licenses: BTreeMap<Name, u32>,
    /// Allocate whole nodes.
    pub exclusive: bool,
    pub constraint: Option<Constraint>,
    /// Required nodes. If the list is longer than `nodes`, the job gets a subset.
    pub include: Vec<Name>,
    pub exclude: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<Box<PlacementOptions>>,
}

impl Request {
    pub fn get_license_count(&self, name: &str) -> u32 {
        self.licenses.get(name).copied().unwrap_or(0)
    }

    /// The amount of `kind` that a job on `node_count` nodes holds, unless it depends on the nodes.
    pub(crate) fn get_job_wide_amount(
        &self,
        kind: &ResourceKind,
        node_count: usize,
    ) -> Option<u64> {
        match kind {
            ResourceKind::Jobs | ResourceKind::Submitted => Some(1),
            ResourceKind::Nodes => Some(node_count as u64),
            ResourceKind::License(name) => Some(self.get_license_count(name).into()),
            ResourceKind::Cpus
            | ResourceKind::MemoryMb
            | ResourceKind::Gpus
            | ResourceKind::Gres(_) => None,
        }
    }
}

impl Default for Request {
    fn default() -> Request {
        Request {
            nodes: 1,
            cpus: Cpus::default(),
            memory: Memory::default(),
            gpus: 0,
            gpu_model: None,
            gpu_memory_mb: None,
            gres: Vec::new(),
            licenses: BTreeMap::new(),
            exclusive: false,
            constraint: None,
            include: Vec::new(),
            exclude: Vec::new(),
            placement: None,
        }
    }
}

/// Cores on each node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cpus {
    /// The same fraction of the node as the job's GPUs, with a minimum of `at_least` (one per
    /// task).
    Share {
        at_least: u32,
    },
    Exactly(u32),
}

impl Default for Cpus {
    fn default() -> Cpus {
        Cpus::Share { at_least: 1 }
    }
}

/// Memory on each node, in megabytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    /// The partition's default, or else the same fraction of the node as the job's cores.
    #[default]
    Share,
    /// Zero requests no memory, as in a trace that records none.
    PerNode(u32),
    PerCpu(u32),
    PerGpu(u32),
    All,
}

/// A condition on a node's features.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Constraint {
    Feature(Name),
    AllOf(Vec<Constraint>),
    AnyOf(Vec<Constraint>),
}

impl Constraint {
    pub fn is_met_by(&self, features: &[Name]) -> bool {
        match self {
            Constraint::Feature(name) => features.contains(name),
            Constraint::AllOf(parts) => parts.iter().all(|part| part.is_met_by(features)),
            Constraint::AnyOf(parts) => parts.iter().any(|part| part.is_met_by(features)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    User,
    Admin,
    /// The job was restored from a backup, and may have run since. Its owner may release it.
    Restore,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Array {
    pub tasks: TaskSet,
    /// The maximum number of tasks that run concurrently.
    pub throttle: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Dependency {
    /// If true, any one condition satisfies the dependency; otherwise all are required.
    pub any: bool,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// The job has started, or was cancelled.
    Started(JobRef),
    Succeeded(JobRef),
    Failed(JobRef),
    Ended(JobRef),
    /// The task with the same index in that array has succeeded.
    Corresponding(JobId),
    /// The user's earlier jobs of this name have ended.
    Singleton,
}

impl Condition {
    pub fn target(&self) -> Option<JobRef> {
        match *self {
            Self::Started(job) | Self::Succeeded(job) | Self::Failed(job) | Self::Ended(job) => {
                Some(job)
            }
            Self::Corresponding(id) => Some(id.into()),
            Self::Singleton => None,
        }
    }
}

/// A job's final result, as far as it affects scheduling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    /// Includes cancellation and timeout.
    Failed,
}
