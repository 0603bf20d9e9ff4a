//! Why a job is pending, as a typed value. The `render` crate turns it into text.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::insight::subtract_reaction_margin;
use crate::policy::{AssociationId, LimitKind};
use crate::{AdmissionError, Duration, GresId, Hold, JobRef, Name, ResourceKind, TaskSet, Time};

/// Why a job is pending. Durations are relative to the time of the query.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum PendingReason {
    Held {
        by: Hold,
    },
    BeginTime {
        at: Time,
        remaining: Duration,
    },
    Dependency {
        on: JobRef,
    },
    /// `cause` is the job at the root of the chain.
    DependencyNeverSatisfied {
        cause: JobRef,
        /// The tasks of `cause` that failed or were cancelled, if it is an array.
        #[serde(default, skip_serializing_if = "TaskSet::is_empty")]
        failed_tasks: TaskSet,
    },
    /// The dependency appears satisfied, but the external scheduler has not confirmed it.
    DependencyUnconfirmed,
    ArrayThrottle {
        limit: u32,
    },
    Limit(LimitViolation),
    /// Too few of a license are free for the job's whole time limit.
    Licenses(LicenseShortage),
    /// The job would exceed the interactive pool's per-user limit, and no other resources are free.
    #[serde(rename = "reserve_cap")]
    PoolUserLimit {
        cap: u32,
        held: u32,
        #[serde(rename = "asked")]
        requested: u32,
        #[serde(rename = "measure")]
        resource_kind: ResourceKind,
    },
    /// The interactive pool is exhausted or inactive, and no other resources are free.
    #[serde(rename = "reserve_full")]
    PoolFull {
        size: u32,
        in_use: u32,
        #[serde(rename = "asked")]
        requested: u32,
        #[serde(rename = "measure")]
        resource_kind: ResourceKind,
    },
    /// The policy or the cluster changed, and the job would now be rejected.
    Invalid {
        #[serde(rename = "refusal")]
        error: AdmissionError,
    },
    /// The job needs nodes that are down or drained.
    NodesUnavailable {
        nodes: NodeCounts,
    },
    /// The job would overlap maintenance. With a time limit of `fits_before` it would not.
    Maintenance {
        name: Name,
        fits_before: Duration,
    },
    /// The job runs only in this advance reservation, which is full or begins in `remaining`.
    AdvanceReservation {
        name: Name,
        remaining: Duration,
    },
    /// The job's turn has come, and the external scheduler has not started it yet.
    Starting,
    /// Preemption is freeing resources for the job.
    Preempting {
        remaining: Duration,
    },
    /// The job has the highest priority, and too few of its nodes have free resources.
    Resources {
        nodes: NodeCounts,
    },
    /// Other jobs have higher priority. `kept` is set if free resources on the job's nodes are
    /// reserved for one of them.
    Priority {
        nodes: NodeCounts,
        #[serde(rename = "kept")]
        blocking_reservation: Option<BlockingReservation>,
    },
    /// The job's user or account has reached the flood control limit on eligible jobs.
    NotEligible {
        scope: LimitScope,
        limit: u32,
        nodes: NodeCounts,
    },
    /// The engine rejected the start, which is retried later.
    StartRefused {
        cause: Name,
    },
    /// The job waits for a condition that only the external scheduler can evaluate.
    #[serde(rename = "foreign")]
    External {
        code: Name,
    },
}

/// The reservation that keeps a job from using idle resources.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BlockingReservation {
    #[serde(rename = "holder")]
    pub owner: ReservationOwner,
    /// The longest time limit with which the pending job would start now and delay nobody. None if
    /// any limit would do, because the owner waits for a job that has none.
    pub fits_before: Option<Duration>,
}

impl BlockingReservation {
    /// `fits_before`, less the time that the user needs to act on it.
    pub fn get_advised_limit(&self) -> Option<Duration> {
        self.fits_before.map(subtract_reaction_margin)
    }
}

/// The owner of a reservation in the plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReservationOwner {
    Job(JobRef),
    #[serde(rename = "reserve")]
    InteractivePool,
    Maintenance(Name),
    AdvanceReservation(Name),
    /// A job that the caller is not allowed to see.
    Private,
}

/// The set of jobs that a limit applies to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LimitScope {
    User(Name),
    Account(Name),
    Qos(Name),
    /// One user's jobs in this QOS.
    UserInQos(Name),
    /// One account's jobs in this QOS.
    AccountInQos(Name),
    /// One user's jobs in one account of an external scheduler.
    Association(AssociationId),
    Partition(Name),
}

/// A hard limit that a job would exceed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LimitViolation {
    pub scope: LimitScope,
    #[serde(default)]
    pub limit_kind: LimitKind,
    #[serde(rename = "measure")]
    pub resource_kind: ResourceKind,
    pub limit: u64,
    pub used: u64,
    /// The amount reserved for pending jobs that have a reservation.
    pub reserved: u64,
    #[serde(rename = "asked")]
    pub requested: u64,
}

impl fmt::Display for LimitScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            LimitScope::User(name) => write!(f, "user {name}"),
            LimitScope::Account(name) => write!(f, "account {name}"),
            LimitScope::Qos(name) => write!(f, "QOS {name}"),
            LimitScope::UserInQos(name) => write!(f, "each user of QOS {name}"),
            LimitScope::AccountInQos(name) => write!(f, "each account of QOS {name}"),
            LimitScope::Association(id) => id.fmt(f),
            LimitScope::Partition(name) => write!(f, "partition {name}"),
        }
    }
}

impl fmt::Display for LimitViolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_amount = |amount| match self.limit_kind.counts_minutes() {
            true => format!("{amount} {} minutes", self.resource_kind.format_unit()),
            false => self.resource_kind.format_amount(amount),
        };
        let [limit, used, requested] = [self.limit, self.used, self.requested].map(format_amount);
        if self.limit_kind.is_per_job() {
            let (verb, unit) = match self.limit_kind {
                LimitKind::MinPerJob => ("needs at least", "job"),
                LimitKind::PerNode => ("may have", "node"),
                _ => ("may have", "job"),
            };
            let scope = &self.scope;
            return write!(
                f,
                "{scope} {verb} {limit} per {unit}, and this job asks for {requested}"
            );
        }
        if self.requested > self.limit {
            return write!(
                f,
                "{} may have {limit}, and this job alone needs {requested}",
                self.scope
            );
        }
        write!(f, "{} may have {limit}; it has {used}, ", self.scope)?;
        if self.reserved > 0 {
            write!(f, "jobs ahead of this one need {}, ", format_amount(self.reserved))?;
        }
        write!(f, "and this job needs {requested}")
    }
}

/// The nodes that could ever run a job, counted by what blocks it there now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeCounts {
    pub needed: u32,
    /// Down or drained.
    pub unavailable: u32,
    pub short_of_gpus: u32,
    pub short_of_cpus: u32,
    pub short_of_memory: u32,
    /// Short of a generic resource other than GPUs, by its name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub short_of_gres: BTreeMap<GresId, u32>,
    /// The resources are free now, but not for the whole time limit.
    #[serde(rename = "kept")]
    pub reserved: u32,
    pub free: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scarce: Option<Box<ScarceResource>>,
}

/// The resource that most of a job's nodes lack or, if they lack none, its GPUs or cores.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ScarceResource {
    pub kind: ResourceKind,
    /// Per node.
    pub requested: u64,
    /// The most that no running job holds on any one of the nodes.
    pub free: u64,
    /// The user who holds the most of it on those nodes.
    pub holder: Option<ResourceHolder>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceHolder {
    pub user: Name,
    pub amount: u64,
}

impl NodeCounts {
    /// Each resource with the number of nodes that are short of it, which may be 0.
    pub fn iter_shortages(&self) -> impl Iterator<Item = (ResourceKind, u32)> {
        let gres = self.short_of_gres.iter().map(|(id, it)| (ResourceKind::Gres(id.clone()), *it));
        gres.chain([
            (ResourceKind::Gpus, self.short_of_gpus),
            (ResourceKind::Cpus, self.short_of_cpus),
            (ResourceKind::MemoryMb, self.short_of_memory),
        ])
    }

    pub(crate) fn add_shortage(&mut self, kind: ResourceKind) {
        *match kind {
            ResourceKind::Gres(id) => self.short_of_gres.entry(id).or_default(),
            ResourceKind::Gpus => &mut self.short_of_gpus,
            ResourceKind::MemoryMb => &mut self.short_of_memory,
            _ => &mut self.short_of_cpus,
        } += 1;
    }
}

/// A license of which a job cannot get enough.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LicenseShortage {
    pub name: Name,
    pub total: u32,
    /// Held by running jobs.
    pub used: u32,
    /// Free now, but reserved for pending jobs within this job's time limit.
    pub reserved: u32,
    pub requested: u32,
}
