//! The interactive pool. Its size is counted in units: one GPU, or else one core, with a
//! proportional share of the node's other resources.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::NodeCapacity;
use crate::policy::{InteractivePoolPolicy, Layout, Policy};
use crate::resources::{CPUS, MEMORY_MB};
use crate::{
    Allocation, Cluster, Duration, NodeId, ResourceKind, ResourceVector, Resources, Time, Window,
};

/// The number of schedule periods that are planned individually. After them, the pool is planned as
/// always active.
const PLANNED_PERIODS: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolState {
    /// The resource in which the sizes are counted.
    pub measure: ResourceKind,
    pub in_force: bool,
    pub size: u32,
    pub in_use: u32,
    pub idle: u32,
    pub lent: u32,
    /// The units that the pool lacks, because other jobs hold them or their nodes are not up.
    #[serde(default)]
    pub unavailable: u32,
    /// The pool's idle resources, by node.
    #[serde(rename = "kept")]
    pub idle_resources: Vec<(NodeId, Resources)>,
}

#[derive(Debug)]
pub(crate) struct InteractivePool {
    pub rules: InteractivePoolPolicy,
    pub nodes: FixedBitSet,
    pub measure: ResourceKind,
    pub size: u32,
    /// The maximum number of units in use.
    pub ceiling: u32,
    /// The longest gap between two active periods.
    pub max_inactive_duration: Duration,
    /// The capacity of every node in the cluster, by node index.
    pub capacities: Vec<NodeCapacity>,
    /// The units on each node under `Layout::Spread`.
    pub quotas: BTreeMap<NodeId, u32>,
}

impl InteractivePool {
    pub fn new(
        rules: &InteractivePoolPolicy,
        policy: &Policy,
        cluster: &Cluster,
    ) -> InteractivePool {
        let (measure, total) = rules.compute_capacity(policy, cluster);
        let size = rules.size.resolve(total);
        let mut pool = InteractivePool {
            rules: rules.clone(),
            nodes: cluster.build_node_set(rules.resolve_nodes(policy, cluster)),
            measure,
            size,
            ceiling: rules.ceiling.map_or(size, |ceiling| ceiling.resolve(total)),
            max_inactive_duration: Duration::ZERO,
            capacities: cluster.nodes().iter().map(NodeCapacity::new).collect(),
            quotas: BTreeMap::new(),
        };
        // Any two weeks without a daylight saving transition would do.
        let periods = pool.list_active_periods(Time(Duration::days(10).0));
        let gaps = periods.windows(2).map(|pair| pair[1].start - pair[0].end);
        pool.max_inactive_duration = gaps.max().unwrap_or_default();
        if rules.layout == Layout::Spread {
            pool.quotas = pool.compute_quotas();
        }
        pool
    }

    fn compute_quotas(&self) -> BTreeMap<NodeId, u32> {
        let mut nodes: Vec<NodeId> =
            self.node_ids().filter(|node| self.count_node_units(*node) > 0).collect();
        nodes.sort_by_key(|node| self.count_node_units(*node));
        let mut remaining = self.size;
        let quota = |(node, nodes_left): (&NodeId, u32)| {
            let quota = remaining.div_ceil(nodes_left).min(self.count_node_units(*node));
            remaining -= quota;
            (*node, quota)
        };
        nodes.iter().zip((1..=nodes.len() as u32).rev()).map(quota).collect()
    }

    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.nodes.ones().map(|node| NodeId(node as u32))
    }

    /// The periods from `now` on in which the pool is active.
    pub fn list_active_periods(&self, now: Time) -> Vec<Window> {
        let Some(schedule) = &self.rules.schedule else {
            return vec![Window { start: now, end: Time::MAX }];
        };
        let periods = schedule.iter_periods(now).take(PLANNED_PERIODS);
        let mut periods: Vec<_> =
            periods.map(|(start, end)| Window { start: start.max(now), end }).collect();
        periods.last_mut().into_iter().for_each(|last| last.end = Time::MAX);
        periods
    }

    pub fn is_active(&self, now: Time) -> bool {
        let schedule = self.rules.schedule.as_ref();
        schedule.is_none_or(|schedule| {
            schedule.iter_periods(now).next().is_some_and(|(start, _)| start <= now)
        })
    }

    pub fn max_job_units(&self) -> u32 {
        self.rules.per_user.map_or(self.ceiling, |cap| cap.min(self.ceiling))
    }

    pub fn count_allocated_units(&self, allocation: &Allocation) -> u32 {
        allocation.iter().map(|(node, allocated)| self.count_used_units(*node, allocated)).sum()
    }

    /// A job counts for its GPUs or, without GPUs, for its fraction of the node's cores.
    pub fn count_used_units(&self, node: NodeId, allocated: &[i64]) -> u32 {
        let capacity = &self.capacities[node.index()];
        if let (ResourceKind::Gpus, gpus @ 1..) = (&self.measure, capacity.count_gpus(allocated)) {
            return gpus as u32;
        }
        let units = allocated[CPUS] as u64 * u64::from(self.count_node_units(node));
        units.div_ceil(capacity.cpus() as u64).max(1) as u32
    }

    pub fn count_node_units(&self, node: NodeId) -> u32 {
        let capacity = &self.capacities[node.index()];
        (if self.measure == ResourceKind::Gpus { capacity.gpus() } else { capacity.cpus() }) as u32
    }

    /// How many whole units fit in `free`.
    pub fn count_units_within(&self, node: NodeId, free: &[i64]) -> u32 {
        let (capacity, units) =
            (&self.capacities[node.index()], i64::from(self.count_node_units(node)));
        // The inverse of the rounding in `units_to_resources`.
        let to_units = |index: usize| match capacity.amounts[index] {
            0 => units,
            total => ((free[index] + 1) * units - 1) / total,
        };
        let gpus = if self.measure == ResourceKind::Gpus {
            capacity.count_whole_gpus(free)
        } else {
            units
        };
        to_units(CPUS).min(to_units(MEMORY_MB)).min(gpus).clamp(0, units) as u32
    }

    /// Converts `units` on `node` to resources, taking GPUs from `free` first.
    pub fn units_to_resources(&self, node: NodeId, units: u32, free: &[i64]) -> ResourceVector {
        let (capacity, node_units) = (&self.capacities[node.index()], self.count_node_units(node));
        let units = i64::from(units.min(node_units));
        let mut amounts = ResourceVector::zeros(capacity.amounts.len());
        for index in [CPUS, MEMORY_MB] {
            amounts[index] = capacity.amounts[index] * units / i64::from(node_units.max(1));
        }
        let mut remaining_gpus = if self.measure == ResourceKind::Gpus { units } else { 0 };
        capacity.iter_gpu_shares(remaining_gpus).for_each(|(index, it)| amounts[index] = it);
        for source in [free, &capacity.amounts] {
            for index in capacity.gpu_indexes() {
                let extra = (source[index] - amounts[index]).clamp(0, remaining_gpus);
                amounts[index] += extra;
                remaining_gpus -= extra;
            }
        }
        amounts
    }
}
