//! The calls that submit, list and change jobs, and that manage the cluster.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::{
    Constraint, Cpus, Dependency, Duration, Gres, Job, JobId, JobRef, Memory, Name, NodeState,
    ResolvedJob, Resources, Time,
};
use slotwise_model::{Exit, JobState, LaunchOptions, Payload, SignalTarget};

use crate::{ApiError, MaintenanceView};

/// Returns the daemon's status.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct GetStatus {}

/// Submits a job. The reply is sent after the job is synced to disk.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Submit {
    /// The daemon sets `id`, `user`, `groups` and `submitted`.
    pub job: Job,
    pub details: LaunchOptions,
    pub payload: Payload,
    /// Idempotency token: a second submission with the same token returns the id of the first.
    /// `Client::submit` generates one.
    pub token: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Submitted {
    pub id: JobId,
    pub account: Name,
    pub qos: Name,
    pub partitions: Vec<Name>,
    pub time_limit: Option<Duration>,
    pub per_node: Resources,
    /// Messages to print on the submitter's standard error.
    pub notices: Vec<String>,
}

impl Submitted {
    pub fn from_resolved(id: JobId, resolved_job: &ResolvedJob) -> Submitted {
        let ResolvedJob { account, qos, partitions, time_limit, per_node } = resolved_job.clone();
        Submitted { id, account, qos, partitions, time_limit, per_node, notices: Vec::new() }
    }
}

/// Validates a job and replies as a submission would, without queueing it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ValidateJob {
    pub job: Job,
}

/// Selects jobs. A job must match every non-empty list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// An array's id matches all its tasks, and a task's raw id matches that task.
    pub jobs: Vec<JobRef>,
    /// Names or uids.
    pub users: Vec<Name>,
    pub names: Vec<Name>,
    pub accounts: Vec<Name>,
    pub qos: Vec<Name>,
    pub partitions: Vec<Name>,
    /// Nodes on which the job runs or ran.
    pub nodes: Vec<Name>,
    pub states: Vec<JobState>,
}

impl Filter {
    pub fn from_job(job: impl Into<JobRef>) -> Filter {
        Filter { jobs: vec![job.into()], ..Filter::default() }
    }
}

/// Lists the queue. Jobs that ended in the last few minutes are included if the filter names their
/// state.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListJobs {
    pub filter: Filter,
    /// Include each job's `details`, which makes a long list several times slower.
    pub details: bool,
}

/// Lists the jobs, in any state, that existed between `since` and `until`, with their steps and
/// usage.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListHistory {
    pub filter: Filter,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub details: bool,
    /// Include the earlier runs of requeued jobs.
    pub earlier_runs: bool,
    /// Return at most this many finished jobs, the most recent ones.
    pub latest: Option<u32>,
}

/// Lists the priority factors of each pending job.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListPriorities {
    pub filter: Filter,
}

/// Replies when the job reaches `until`, or ends. For the end of a whole array, the reply is the
/// task with the worst result. The reply includes `details`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitForJob {
    pub job: JobRef,
    pub until: WaitTarget,
    /// Timeout after which the job's current state is returned. Zero returns immediately.
    #[serde(default)]
    #[serde(rename = "patience")]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WaitTarget {
    /// The job is running and accepts steps.
    Start,
    End,
}

/// Applies `action` to the matching jobs. A job that cannot be changed is reported as a failure if
/// the filter names its id, and is skipped otherwise.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeJobs {
    /// Must not be empty.
    pub filter: Filter,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Cancel,
    Signal {
        signal: i32,
        target: SignalTarget,
    },
    /// If an admin holds another user's job, only an admin can release it, unless `as_user` is set.
    Hold {
        as_user: bool,
    },
    Release,
    /// Stops the job if it is running, and requeues it with the same id. Also applies to a job that
    /// ended recently.
    Requeue {
        hold: bool,
    },
    Update(Box<Update>),
    /// Releases an allocation that has no batch script, with the exit status of its command.
    Finish(Exit),
}

/// Omitted fields are unchanged. Only an admin may raise a priority or a running job's time limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Update {
    pub name: Option<Name>,
    pub time_limit: Option<LimitChange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_time_limit: Option<Duration>,
    /// Only a pending job's deadline may change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    pub account: Option<Name>,
    pub qos: Option<Name>,
    pub partitions: Option<Vec<Name>>,
    pub nice: Option<i32>,
    pub priority: Option<f64>,
    pub begin: Option<Time>,
    /// A dependency with no conditions removes the job's dependency.
    pub dependency: Option<Dependency>,
    /// Zero removes the throttle.
    pub throttle: Option<u32>,
    pub nodes: Option<u32>,
    pub cpus: Option<Cpus>,
    /// Unless `cpus` is also set, the core count is derived from `tasks` and `cpus_per_task`.
    pub tasks: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub exclusive: Option<bool>,
    pub memory: Option<Memory>,
    /// The GPU count per node, and the GPU type.
    pub gpus: Option<(u16, Option<Name>)>,
    /// Replaces the generic resources other than GPUs, on each node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gres: Option<Vec<Gres>>,
    /// Replaces all of the job's licenses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub licenses: Option<BTreeMap<Name, u32>>,
    /// An empty `all_of` removes the constraint.
    pub constraint: Option<Constraint>,
    pub include: Option<Vec<Name>>,
    pub exclude: Option<Vec<Name>>,
    pub no_requeue: Option<bool>,
    pub comment: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LimitChange {
    To(Duration),
    /// Seconds to add; negative to subtract.
    By(i64),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeResult {
    pub count: usize,
    pub failures: Vec<(JobRef, ApiError)>,
}

/// Returns the nodes, partitions, maintenance windows and licenses.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct GetCluster {}

/// Drains nodes, sets them down (their jobs are requeued or fail) or resumes them. Admins only.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetNodeState {
    pub nodes: Vec<Name>,
    pub state: NodeState,
    #[serde(default)]
    pub reason: String,
}

/// Adds a maintenance window, or replaces the one of that name. Admins only. The reply is `null`,
/// or warnings about the running jobs that the window overlaps.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SetMaintenance(pub MaintenanceView);

/// Removes a maintenance window that is not in the policy file. Admins only.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveMaintenance {
    pub name: Name,
}

/// Lists the fair-share tree in depth-first order.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ListShares {}

/// Lists the accounts and QOS that users may use.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListAssociations {
    /// If empty: the caller and every user named in the policy.
    pub users: Vec<Name>,
}

/// Returns the active policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct GetPolicy {}

/// Reloads the policy file. If the file is invalid, the old policy stays active. Admins only.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Reload {}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReloadResult {
    /// None if the file does not exist, in which case the defaults apply.
    pub file: Option<std::path::PathBuf>,
    /// One warning for each key that has no effect.
    pub warnings: Vec<String>,
}

/// Stops the daemon. Running jobs continue. Admins only.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Stop {}
