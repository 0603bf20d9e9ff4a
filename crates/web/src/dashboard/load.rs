//! Totals of the current cluster state, for the overview and for Prometheus.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::Serialize;
use slotwise_api::{ClusterView, IdleNode, JobView, NodeView};
use slotwise_core::insight::IdleCause;
use slotwise_core::{Gres, GresId, Name, NodeState, Resources, Time};

/// Resource totals, possibly over many nodes.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ResourceTotals {
    pub gpus: i64,
    pub cpus: i64,
    pub memory_mb: i64,
}

impl ResourceTotals {
    /// The resources allocated to `job` or, if it never ran, requested by it. For an array, those
    /// of one task.
    pub fn from_job(job: &JobView) -> ResourceTotals {
        let mut size = ResourceTotals::default();
        match &job.run {
            Some(run) => {
                run.nodes.iter().for_each(|allocation| size += (&allocation.resources).into())
            }
            None => size = ResourceTotals::from(&job.per_node).scale(job.request.nodes.into()),
        }
        size
    }

    /// Subtracts `other`, down to zero.
    pub fn subtract(self, other: ResourceTotals) -> ResourceTotals {
        ResourceTotals {
            gpus: (self.gpus - other.gpus).max(0),
            cpus: (self.cpus - other.cpus).max(0),
            memory_mb: (self.memory_mb - other.memory_mb).max(0),
        }
    }

    fn scale(self, count: i64) -> ResourceTotals {
        let multiply = |amount: i64| amount.saturating_mul(count);
        ResourceTotals {
            gpus: multiply(self.gpus),
            cpus: multiply(self.cpus),
            memory_mb: multiply(self.memory_mb),
        }
    }
}

impl From<&Resources> for ResourceTotals {
    fn from(resources: &Resources) -> ResourceTotals {
        ResourceTotals {
            gpus: resources.gpu_count().into(),
            cpus: resources.cpus.into(),
            memory_mb: resources.memory_mb.into(),
        }
    }
}

impl AddAssign for ResourceTotals {
    fn add_assign(&mut self, other: ResourceTotals) {
        self.gpus = self.gpus.saturating_add(other.gpus);
        self.cpus = self.cpus.saturating_add(other.cpus);
        self.memory_mb = self.memory_mb.saturating_add(other.memory_mb);
    }
}

/// Counts and resources of running and pending jobs and array tasks.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Demand {
    pub running: usize,
    pub held: ResourceTotals,
    pub waiting: usize,
    pub requested: ResourceTotals,
}

impl Demand {
    fn add(&mut self, job: &JobView, size: ResourceTotals) {
        if job.run.is_some() {
            self.running += 1;
            self.held += size;
        } else {
            self.waiting += count_tasks(job);
            self.requested += size.scale(count_tasks(job) as i64);
        }
    }
}

/// Returns the number of jobs or array tasks that `job` represents.
pub fn count_tasks(job: &JobView) -> usize {
    job.array.as_ref().map_or(1, |array| array.tasks.len())
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct NodeStates {
    pub up: usize,
    /// Includes `draining`.
    pub drained: usize,
    pub draining: usize,
    pub down: usize,
}

#[derive(Debug, Default)]
pub struct ClusterLoad {
    pub capacity: ResourceTotals,
    pub allocated: ResourceTotals,
    pub nodes: NodeStates,
    /// Has an entry for every cause.
    pub idle: BTreeMap<IdleCause, ResourceTotals>,
    /// Every generic resource, GPUs included, by name and type.
    pub installed_gres: BTreeMap<GresId, u64>,
    pub allocated_gres: BTreeMap<GresId, u64>,
    /// By name. Has an entry for every cause of every installed name.
    pub idle_gres: BTreeMap<(Name, IdleCause), u64>,
    pub jobs: Demand,
    pub users: BTreeMap<Name, Demand>,
    pub accounts: BTreeMap<Name, Demand>,
    /// The number of pending jobs by Slurm reason code.
    pub reasons: BTreeMap<Name, usize>,
    pub oldest_submit_time: Option<Time>,
}

impl ClusterLoad {
    pub fn new(cluster: &ClusterView, idle: &[IdleNode], jobs: &[JobView]) -> ClusterLoad {
        let zero_idle = IdleCause::ALL.map(|cause| (cause, ResourceTotals::default()));
        let mut load = ClusterLoad { idle: zero_idle.into(), ..ClusterLoad::default() };
        for node in &cluster.nodes {
            load.capacity += (&node.node.capacity()).into();
            load.allocated += (&node.allocated).into();
            match node.state {
                NodeState::Up => load.nodes.up += 1,
                NodeState::Drained => load.nodes.drained += 1,
                NodeState::Down => load.nodes.down += 1,
            }
            load.nodes.draining += usize::from(node.is_draining());
        }
        for part in idle.iter().flat_map(|node| &node.parts) {
            *load.idle.entry(part.cause).or_default() +=
                ResourceTotals { gpus: part.gpus.into(), cpus: part.cpus.into(), memory_mb: 0 };
        }
        for job in jobs {
            let size = ResourceTotals::from_job(job);
            load.jobs.add(job, size);
            load.users.entry(job.owner.name.clone()).or_default().add(job, size);
            load.accounts.entry(job.account.clone()).or_default().add(job, size);
            if let Some(pending) = &job.pending {
                *load.reasons.entry(pending.code.clone()).or_default() += count_tasks(job);
            }
        }
        load.count_gres(cluster, idle);
        let pending = jobs.iter().filter(|job| job.run.is_none());
        ClusterLoad { oldest_submit_time: pending.map(|job| job.submitted).min(), ..load }
    }

    fn count_gres(&mut self, cluster: &ClusterView, idle: &[IdleNode]) {
        let add = |total: &mut u64, count| *total = total.saturating_add(count);
        for usage in cluster.nodes.iter().flat_map(NodeView::list_gres_usage) {
            add(self.installed_gres.entry(usage.id.clone()).or_default(), usage.total);
            add(self.allocated_gres.entry(usage.id).or_default(), usage.allocated);
        }
        for id in self.installed_gres.keys() {
            self.idle_gres.extend(IdleCause::ALL.map(|cause| ((id.name.clone(), cause), 0)));
        }
        for part in idle.iter().flat_map(|node| &node.parts) {
            let gpus = Gres { id: GresId::from_gpu_model(None), count: part.gpus.into() };
            for Gres { id, count } in part.gres.iter().chain([&gpus]).filter(|gres| gres.count > 0)
            {
                add(self.idle_gres.entry((id.name.clone(), part.cause)).or_default(), *count);
            }
        }
    }
}
