//! Users, accounts, QOS, partitions, buy-in nodes, maintenance and billing.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{Count, deserialize_counts};
use super::{AdvanceReservation, Megabytes, NodeList, Timestamp};
use crate::{Duration, GresId, Name, ResourceKind};

/// The account of users that no other account lists. Open to everyone unless it is declared.
pub const DEFAULT_ACCOUNT: &str = "default";
/// The QOS of jobs that specify none. Open to everyone unless it is declared.
pub const DEFAULT_QOS: &str = "normal";
/// The partition of all nodes, used if a site declares no partition.
pub const DEFAULT_PARTITION: &str = "main";

/// Hard limits, which apply even when resources are idle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Running jobs.
    pub jobs: Option<u64>,
    pub cpus: Option<u64>,
    pub memory: Option<Megabytes>,
    pub gpus: Option<u64>,
    /// Nodes, counted once for each job on them.
    pub nodes: Option<u64>,
    /// Pending and running jobs and array tasks. Further submissions are rejected.
    pub submitted: Option<u64>,
    /// Generic resources by name or by name and type, as in `{ fpga = 1, "gpu:a100" = 2, scratch = "50G" }`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "deserialize_counts")]
    #[schemars(with = "BTreeMap<GresId, Count>")]
    pub gres: BTreeMap<GresId, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub licenses: BTreeMap<Name, u64>,
}

impl Limits {
    /// Takes each limit from `self` if it is set, and otherwise from `other`.
    pub fn or(&self, other: &Limits) -> Limits {
        Limits {
            jobs: self.jobs.or(other.jobs),
            cpus: self.cpus.or(other.cpus),
            memory: self.memory.or(other.memory),
            gpus: self.gpus.or(other.gpus),
            nodes: self.nodes.or(other.nodes),
            submitted: self.submitted.or(other.submitted),
            gres: other.gres.clone().into_iter().chain(self.gres.clone()).collect(),
            licenses: other.licenses.clone().into_iter().chain(self.licenses.clone()).collect(),
        }
    }

    /// Each limit that is set.
    pub fn iter(&self) -> impl Iterator<Item = (ResourceKind, u64)> {
        self.iter_running().chain(self.submitted.map(|max| (ResourceKind::Submitted, max)))
    }

    pub fn set(&mut self, kind: ResourceKind, max: u64) {
        match kind {
            ResourceKind::Jobs => self.jobs = Some(max),
            ResourceKind::Cpus => self.cpus = Some(max),
            ResourceKind::MemoryMb => self.memory = Some(Megabytes(max)),
            ResourceKind::Gpus => self.gpus = Some(max),
            ResourceKind::Nodes => self.nodes = Some(max),
            ResourceKind::Submitted => self.submitted = Some(max),
            ResourceKind::Gres(id) => _ = self.gres.insert(id, max),
            ResourceKind::License(name) => _ = self.licenses.insert(name, max),
        }
    }

    /// Each limit on running jobs that is set.
    pub fn iter_running(&self) -> impl Iterator<Item = (ResourceKind, u64)> {
        let built_in = [
            (ResourceKind::Jobs, self.jobs),
            (ResourceKind::Cpus, self.cpus),
            (ResourceKind::MemoryMb, self.memory.map(|size| size.0)),
            (ResourceKind::Gpus, self.gpus),
            (ResourceKind::Nodes, self.nodes),
        ];
        (built_in.into_iter().filter_map(|(kind, max)| Some((kind, max?))))
            .chain(self.gres.iter().map(|(id, max)| (ResourceKind::Gres(id.clone()), *max)))
            .chain(self.licenses.iter().map(|(it, max)| (ResourceKind::License(it.clone()), *max)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct User {
    /// The user's weight relative to the other members of each of their accounts.
    pub shares: u32,
    /// The account of jobs that specify none. Defaults to the first account that lists the user.
    pub default_account: Option<Name>,
    /// Overrides `user_limits`, key by key.
    pub limits: Limits,
}

impl Default for User {
    fn default() -> User {
        User { shares: 1, default_account: None, limits: Limits::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Account {
    pub parent: Option<Name>,
    /// The account's weight relative to its siblings.
    pub shares: u32,
    /// Members by name; "*" is everyone.
    pub users: Vec<Name>,
    /// Members by Unix group.
    pub groups: Vec<Name>,
    /// Limits on the account and its descendants together.
    pub limits: Limits,
}

impl Default for Account {
    fn default() -> Account {
        let limits = Limits::default();
        Account { parent: None, shares: 1, users: Vec::new(), groups: Vec::new(), limits }
    }
}

/// A quality of service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Qos {
    /// The users who may use the QOS; "*" is everyone.
    pub users: Vec<Name>,
    pub groups: Vec<Name>,
    pub accounts: Vec<Name>,
    /// Added to the partition's tier. A job never delays an eligible job of a higher tier.
    pub tier: i16,
    /// Added to the priority of its jobs, within their tier.
    pub priority: f64,
    pub max_time: Option<Duration>,
    /// Limits on all its jobs together.
    pub limits: Limits,
    /// Limits on each user's jobs in it.
    pub user_limits: Limits,
    /// The fraction of its jobs' usage that counts toward fair share.
    pub charge: f64,
    /// Makes the QOS preemptible, and selects what happens to a preempted job.
    pub preempt: Option<PreemptMode>,
    /// The time from a preempted job's warning signal to its termination.
    pub grace: Duration,
}

impl Default for Qos {
    fn default() -> Qos {
        Qos {
            users: Vec::new(),
            groups: Vec::new(),
            accounts: Vec::new(),
            tier: 0,
            priority: 0.0,
            max_time: None,
            limits: Limits::default(),
            user_limits: Limits::default(),
            charge: 1.0,
            preempt: None,
            grace: Duration(30),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PreemptMode {
    Requeue,
    Cancel,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Partition {
    /// Defaults to all nodes.
    pub nodes: Option<NodeList>,
    /// Receives the jobs that specify no partition. A sole partition is always the default.
    pub default: bool,
    /// The users who may use the partition. With no users, groups or accounts, everyone may.
    pub users: Vec<Name>,
    pub groups: Vec<Name>,
    pub accounts: Vec<Name>,
    /// The QOS allowed in the partition. Empty means any.
    pub qos: Vec<Name>,
    /// Added to the QOS's tier.
    pub tier: i16,
    pub max_time: Option<Duration>,
    /// The time limit of jobs that specify none. Defaults to the longest allowed.
    pub default_time: Option<Duration>,
    /// The memory per core of jobs that specify no memory. By default they get their share of the
    /// node.
    pub default_memory_per_cpu: Option<Megabytes>,
}

/// Nodes that a group has paid for. The group's jobs have precedence on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BuyIn {
    pub nodes: NodeList,
    /// The owners.
    pub users: Vec<Name>,
    pub groups: Vec<Name>,
    pub accounts: Vec<Name>,
    /// The maximum time limit of other users' jobs on these nodes, unless they are preemptible.
    pub guest_time: Duration,
    /// The partitions whose short jobs are routed to these nodes automatically. Defaults to all.
    pub guests_from: Option<Vec<Name>>,
}

impl Default for BuyIn {
    fn default() -> BuyIn {
        BuyIn {
            nodes: NodeList::default(),
            users: Vec::new(),
            groups: Vec::new(),
            accounts: Vec::new(),
            guest_time: Duration::hours(4),
            guests_from: None,
        }
    }
}

/// A period in which no job may run on some nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Maintenance {
    /// Defaults to all nodes.
    #[serde(default)]
    pub nodes: Option<NodeList>,
    pub start: Timestamp,
    pub end: Timestamp,
    /// Set if the window is an external scheduler's reservation, in which some jobs may run.
    #[serde(skip)]
    pub reservation: Option<Box<AdvanceReservation>>,
}

/// The billing weight of an hour of each resource. With no weights, a job is billed for the largest
/// fraction of a node that it blocks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Billing {
    pub cpu: Option<f64>,
    pub memory_gb: Option<f64>,
    /// The weight of a GPU whose model is not in `gpu_models`.
    pub gpu: Option<f64>,
    pub gpu_models: BTreeMap<Name, f64>,
    /// Generic resources by name or by name and type, as in `{ fpga = 4 }`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gres: BTreeMap<GresId, f64>,
    /// Added to the cost of a job's nodes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub licenses: BTreeMap<Name, f64>,
    pub combine: BillingMode,
}

/// How a job's weighted resources on one node are combined into its billing rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BillingMode {
    #[default]
    Sum,
    Max,
    /// Ignore the weights: count GPUs, or cores on a cluster that has no GPU.
    Count,
}

/// Whether `name` can appear in a list of licenses such as `matlab:2,ansys@server`.
pub fn is_valid_license_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|it: char| it.is_whitespace() || ":,;|*=".contains(it))
}
