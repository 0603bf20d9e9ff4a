//! API views of the daemon's status, nodes, partitions, fair share and associations.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::policy::Partition;
use slotwise_core::{
    Decision, Duration, Gres, GresId, JobId, JobRef, LicenseUsage, Name, Node, NodeState,
    PoolState, Resources, Time,
};
use slotwise_model::{EngineHealth, Mode, NodeStateReason, UnrecordedRun, Visibility, WithheldGpu};

use crate::Staleness;

/// The daemon's status, and the caller's identity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub started: Time,
    pub cluster_name: Name,
    pub host: Name,
    pub mode: Mode,
    /// The engine's display name, such as `local` or `Slurm`.
    #[serde(default)]
    pub engine: Name,
    /// Whether the engine can suspend a running job.
    #[serde(default)]
    pub can_suspend: bool,
    /// True if the daemon serves all users, false for a personal daemon.
    pub site: bool,
    pub caller: Name,
    pub caller_is_admin: bool,
    /// The data that is hidden from the caller.
    #[serde(default)]
    pub visibility: Visibility,
    pub next_id: JobId,
    /// How long a finished job stays in the queue listing: Slurm's `MinJobAge`.
    #[serde(rename = "linger")]
    pub min_job_age: Duration,
    pub kill_wait: Duration,
    pub counters: Counters,
    /// The error that prevents writing to the store. While it is set, no job is accepted or
    /// started.
    pub storage_failure: Option<String>,
    /// The error that prevents writing to the audit log.
    #[serde(default)]
    pub audit_failure: Option<String>,
    /// The daemon only watches, and simulates its policy.
    #[serde(default)]
    pub is_shadow: bool,
    #[serde(default)]
    pub health: EngineHealth,
    /// Set while answers come from stale data.
    #[serde(default)]
    pub stale: Option<Staleness>,
    /// The pending jobs whose nodes Slotwise cannot choose. An array counts once.
    #[serde(default)]
    pub unplaced_count: usize,
}

/// Counters since the daemon started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counters {
    #[serde(rename = "passes")]
    pub cycles: u64,
    #[serde(rename = "pass_seconds")]
    pub cycle_seconds: f64,
    pub starts: u64,
    pub preemptions: u64,
    /// Starts that the engine refused.
    #[serde(default)]
    pub refusals: u64,
    /// Jobs that were passed to the external scheduler without a choice of nodes.
    #[serde(default)]
    pub releases: u64,
}

impl Counters {
    pub fn record_cycle(&mut self, elapsed: std::time::Duration, decisions: &[Decision]) {
        self.cycles += 1;
        self.cycle_seconds += elapsed.as_secs_f64();
        for decision in decisions {
            self.starts += u64::from(matches!(decision, Decision::Start(..)));
            self.preemptions += u64::from(matches!(decision, Decision::Preempt { .. }));
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterView {
    pub name: Name,
    pub nodes: Vec<NodeView>,
    pub partitions: Vec<PartitionView>,
    pub maintenance: Vec<MaintenanceView>,
    /// The interactive pool, if the policy has one.
    #[serde(rename = "reserve")]
    pub interactive_pool: Option<PoolState>,
    /// In order of name. Empty if the site declares none, or if an external scheduler counts them.
    #[serde(default)]
    pub licenses: Vec<LicenseUsage>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeView {
    pub node: Node,
    pub state: NodeState,
    /// Why the node is drained or down.
    pub note: Option<NodeStateReason>,
    /// Allocated to running jobs.
    pub allocated: Resources,
    pub free: Resources,
    pub jobs: Vec<JobRef>,
    pub withheld: Vec<WithheldGpu>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unrecorded_runs: Vec<UnrecordedRun>,
    /// Why no job can be started here, as on a full disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch_failure: Option<Name>,
    /// A description of how jobs are confined to their allocations.
    pub enforcement: Option<String>,
}

/// The amounts of one of a node's generic resources.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct GresUsage {
    pub id: GresId,
    pub total: u64,
    pub allocated: u64,
    pub free: u64,
}

impl NodeView {
    /// Whether the node is drained, and jobs still run on it. `jobs` omits private jobs.
    pub fn is_draining(&self) -> bool {
        self.state == NodeState::Drained && self.allocated.cpus > 0
    }

    pub fn get_state_name(&self) -> &'static str {
        match self.state {
            NodeState::Up => "up",
            NodeState::Drained if self.is_draining() => "draining",
            NodeState::Drained => "drained",
            NodeState::Down => "down",
        }
    }

    /// Describes what makes the node's resources unavailable, other than its state and its jobs.
    pub fn list_faults(&self) -> impl Iterator<Item = String> {
        let failure = self.launch_failure.iter().map(|cause| format!("cannot start jobs: {cause}"));
        let runs = (self.unrecorded_runs.iter())
            .map(|run| format!("job {} runs, but its start is not in the state file", run.job));
        let gpus = self.withheld.iter().map(|gpu| format!("GPU {}: {}", gpu.index, gpu.cause));
        failure.chain(runs).chain(gpus)
    }

    /// One entry for each of the node's generic resources, GPU types first.
    pub fn list_gres_usage(&self) -> Vec<GresUsage> {
        let installed: Vec<Gres> = self.node.iter_gres().collect();
        let [allocated, free] = [&self.allocated, &self.free].map(|resources| {
            // A node's vector ends with its generic resources.
            let amounts = self.node.to_vector(resources);
            amounts[amounts.len() - installed.len()..].to_vec()
        });
        let to_usage = |(index, Gres { id, count }): (usize, Gres)| GresUsage {
            id,
            total: count,
            allocated: allocated[index] as u64,
            free: free[index] as u64,
        };
        installed.into_iter().enumerate().map(to_usage).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PartitionView {
    pub name: Name,
    pub nodes: Vec<Name>,
    pub rules: Partition,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MaintenanceView {
    pub name: Name,
    /// Empty means all nodes.
    pub nodes: Vec<Name>,
    pub start: Time,
    pub end: Time,
    /// The nodes are reserved for some users' jobs, and not for maintenance.
    #[serde(default)]
    pub is_reservation: bool,
}

/// An account, or a user in an account, in the fair-share tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShareView {
    pub account: Name,
    pub user: Option<Name>,
    pub depth: u32,
    pub shares: u32,
    /// `shares` divided by the total of all siblings, from 0 to 1.
    pub share: f64,
    /// Billed seconds, decayed.
    pub usage: f64,
    pub usage_share: f64,
    /// `share / usage_share`. None means infinity.
    pub level: Option<f64>,
    /// A user's fair-share factor, from 0 to 1.
    pub factor: Option<f64>,
}

/// The priority factors of a pending job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PriorityView {
    pub job: JobRef,
    pub user: Name,
    pub account: Name,
    pub qos: Name,
    pub partitions: Vec<Name>,
    pub tier: i32,
    /// Whether flood control lets the job accrue age and hold a reservation.
    pub eligible: bool,
    /// Each factor's name with its weighted value.
    pub parts: Vec<(Name, f64)>,
    pub total: f64,
}

/// An account that a user may charge, with the QOS that they may use in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Association {
    pub user: Name,
    pub account: Name,
    pub is_default: bool,
    pub qos: Vec<Name>,
}
