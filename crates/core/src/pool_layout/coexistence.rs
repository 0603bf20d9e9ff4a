//! How a shape fits in the interactive pool, or beside it.

use crate::interactive_pool::InteractivePool;
use crate::policy::Layout;
use crate::shape::Shape;
use crate::{Duration, NodeId};

impl InteractivePool {
    /// Whether a job with `shape` and `limit` could ever run in the pool.
    pub fn admits(&self, shape: &Shape, limit: Duration) -> bool {
        self.rules.max_time.is_none_or(|max_time| limit <= max_time)
            && self.count_requested_units(shape) <= self.max_job_units()
    }

    /// Whether `shape` and the idle pool fit on an empty cluster together.
    pub fn can_coexist_with(&self, shape: &Shape) -> bool {
        if self.rules.layout == Layout::Spread {
            let fits_beside_quota = |node: &NodeId| {
                self.count_units_beside(shape, *node) >= self.quotas.get(node).copied().unwrap_or(0)
            };
            return shape.required.iter().all(fits_beside_quota)
                && shape.allowed_nodes().filter(fits_beside_quota).count() >= shape.nodes;
        }
        let displaced =
            |node| (!shape.required.contains(&node), self.count_displaced_units(shape, node));
        let mut displaced: Vec<_> = shape.allowed_nodes().map(displaced).collect();
        displaced.sort_unstable();
        let displaced: u32 = displaced.iter().take(shape.nodes).map(|(_, units)| units).sum();
        displaced + self.size <= self.node_ids().map(|node| self.count_node_units(node)).sum()
    }

    /// The units that fit beside `shape` on an otherwise empty `node`.
    pub(super) fn count_units_beside(&self, shape: &Shape, node: NodeId) -> u32 {
        let capacity = &self.capacities[node.index()].amounts;
        let demand = shape.demand(node);
        let max_units =
            self.count_units_within(node, &(capacity.clone() - &demand.allocate_from(capacity)));
        // On a node with several GPU types, the pool may hold the type that `shape` needs.
        let leaves_gpus = |units: &u32| {
            demand.fits_gres(&(capacity.clone() - &self.units_to_resources(node, *units, capacity)))
        };
        (1..=max_units).rev().find(leaves_gpus).unwrap_or(0)
    }

    /// The units of pool capacity lost if `shape` runs on `node`.
    pub(super) fn count_displaced_units(&self, shape: &Shape, node: NodeId) -> u32 {
        let is_pool_node = self.nodes.contains(node.index());
        if is_pool_node {
            self.count_node_units(node) - self.count_units_beside(shape, node)
        } else {
            0
        }
    }

    /// The units that a job with `shape` would be charged.
    pub fn count_requested_units(&self, shape: &Shape) -> u32 {
        let first = shape.allowed_nodes().next();
        let count_units = |node: NodeId| {
            let allocated =
                shape.demand(node).allocate_from(&self.capacities[node.index()].amounts);
            self.count_used_units(node, &allocated)
        };
        first.map_or(0, count_units) * shape.nodes as u32
    }
}
