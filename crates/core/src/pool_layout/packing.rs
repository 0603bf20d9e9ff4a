//! Distributes the interactive pool's idle units over its nodes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::interactive_pool::InteractivePool;
use crate::plan::Plan;
use crate::{NodeId, ResourceVector, Time};

/// A candidate node for the pool.
pub(super) struct PoolNode {
    pub node: NodeId,
    /// Free resources on the node, including those lent to borrowers.
    pub free: ResourceVector,
    pub free_units: u32,
    pub in_use: u32,
    pub previous_units: u32,
    /// The node is guaranteed to a job, and was not in the previous layout.
    pub is_contended: bool,
    /// The maximum units that leave enough resources for a job that the pool would otherwise block
    /// forever.
    pub unit_cap: u32,
}

/// The stages of filling the pool, in order of preference. Using idle resources takes precedence
/// over respecting `unit_cap`.
const STAGES: [Stage; 4] = [
    Stage { idle_only: true, respects_cap: true },
    Stage { idle_only: true, respects_cap: false },
    Stage { idle_only: false, respects_cap: true },
    Stage { idle_only: false, respects_cap: false },
];

#[derive(Clone, Copy)]
struct Stage {
    idle_only: bool,
    respects_cap: bool,
}

impl PoolNode {
    /// The maximum units that may be reserved on this node in `stage`.
    fn max_units(&self, pool: &InteractivePool, stage: Stage) -> u32 {
        let unused = pool.count_node_units(self.node).saturating_sub(self.in_use);
        let available_units = if stage.idle_only { self.free_units } else { unused };
        if stage.respects_cap { available_units.min(self.unit_cap) } else { available_units }
    }
}

pub(super) fn lay_out_spread(
    pool: &InteractivePool,
    pool_nodes: &[PoolNode],
    target: u32,
) -> BTreeMap<NodeId, u32> {
    let (mut reserved_units, mut remaining) = (BTreeMap::new(), target);
    // First assign each node's quota; then, one unit at a time, the extra due to a refill or an
    // unavailable node.
    let unused_quota = |pool_node: &PoolNode| {
        pool.quotas.get(&pool_node.node).map_or(0, |quota| quota.saturating_sub(pool_node.in_use))
    };
    let mut nodes_by_idleness: Vec<&PoolNode> = pool_nodes.iter().collect();
    nodes_by_idleness.sort_by_key(|pool_node| {
        (
            pool_node.free_units < unused_quota(pool_node),
            pool_node.is_contended,
            Reverse(pool_node.previous_units),
        )
    });
    for pool_node in &nodes_by_idleness {
        assign_units(&mut reserved_units, &mut remaining, pool_node.node, unused_quota(pool_node));
    }
    for stage in STAGES {
        let mut previous_remaining = u32::MAX;
        while remaining < std::mem::replace(&mut previous_remaining, remaining) {
            for pool_node in &nodes_by_idleness {
                let assigned = reserved_units.get(&pool_node.node).copied().unwrap_or(0);
                assign_units(
                    &mut reserved_units,
                    &mut remaining,
                    pool_node.node,
                    (assigned < pool_node.max_units(pool, stage)).into(),
                );
            }
        }
    }
    reserved_units
}

pub(super) fn lay_out_packed(
    pool: &InteractivePool,
    plan: &Plan,
    pool_nodes: &[PoolNode],
    target: u32,
) -> BTreeMap<NodeId, u32> {
    let (mut reserved_units, mut remaining) = (BTreeMap::new(), target);
    for stage in STAGES {
        let assigned =
            |pool_node: &PoolNode| reserved_units.get(&pool_node.node).copied().unwrap_or(0);
        let evaluate_node = |pool_node| {
            (
                pool_node,
                PoolNode::max_units(pool_node, pool, stage).saturating_sub(assigned(pool_node)),
            )
        };
        let node_options = pool_nodes.iter().take_while(|_| remaining > 0).map(evaluate_node);
        let mut node_options: Vec<(&PoolNode, u32)> =
            node_options.filter(|(_, available_units)| *available_units > 0).collect();
        let sort_key = |&(pool_node, available_units): &(&PoolNode, u32), remaining: u32| {
            // If the pool must wait for resources, prefer the node that is free soonest.
            let (units, busy_until) = match stage.idle_only {
                true => (available_units.min(remaining), Time::MIN),
                false => {
                    (pool_node.free_units, plan.get_committed(pool_node.node).last_change_time())
                }
            };
            let (packed_units, unmoved_units) = (
                pool_node.in_use + units,
                pool_node.previous_units.min(available_units.min(remaining)),
            );
            (
                pool_node.is_contended,
                Reverse(packed_units),
                Reverse(unmoved_units),
                busy_until,
                available_units,
                pool_node.node,
            )
        };
        node_options.sort_by_key(|option| Reverse(sort_key(option, remaining)));
        while let Some(&(_, available_units)) = node_options.last().filter(|_| remaining > 0) {
            if available_units > remaining {
                // The remainder should not fragment an empty node if a smaller gap suffices.
                node_options.sort_by_key(|option| Reverse(sort_key(option, remaining)));
            }
            let Some((best, available_units)) = node_options.pop() else { break };
            assign_units(&mut reserved_units, &mut remaining, best.node, available_units);
        }
    }
    reserved_units
}

fn assign_units(
    reserved_units: &mut BTreeMap<NodeId, u32>,
    remaining: &mut u32,
    node: NodeId,
    units: u32,
) {
    let units = units.min(*remaining);
    if units > 0 {
        *reserved_units.entry(node).or_default() += units;
        *remaining -= units;
    }
}
