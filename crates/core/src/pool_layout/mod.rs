//! Placement of the interactive pool's idle resources. The layout is recomputed in each cycle as
//! reservations in the plan, and changes only to pack onto fewer nodes or to make up a shortfall.

mod coexistence;
mod packing;

use std::collections::BTreeMap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

use packing::{PoolNode, lay_out_packed, lay_out_spread};

use crate::interactive_pool::{InteractivePool, PoolState};
use crate::plan::{Plan, Slot};
use crate::policy::Layout;
use crate::shape::Shape;
use crate::{Allocation, JobRef, NodeId, ResourceVector, Time, Window};

/// A running job that uses the pool or has borrowed from it.
pub(crate) struct PoolJob<'a> {
    pub job: JobRef,
    pub allocation: &'a Allocation,
    pub end: Time,
    pub is_borrower: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PoolLayout {
    /// The units reserved on each node, whether or not they are idle yet.
    pub reserved_units: BTreeMap<NodeId, u32>,
    /// What a cycle reserves for the pool. A negative amount offsets a borrower's
    /// allocation.
    pub reservations: Vec<Slot>,
    /// What each borrower holds on a node besides the pool's resources.
    unborrowed: BTreeMap<(JobRef, NodeId), ResourceVector>,
    pub state: Option<PoolState>,
    /// A job that an earlier layout prevented from ever starting.
    pub blocked_job: Option<(JobRef, Arc<Shape>)>,
}

impl PoolLayout {
    pub fn get_node_units(&self, node: NodeId) -> u32 {
        self.reserved_units.get(&node).copied().unwrap_or(0)
    }

    /// The part of what `job` holds on `node` that does not return to the pool when it ends. `None`
    /// if it has borrowed nothing there.
    pub fn get_unborrowed(&self, job: JobRef, node: NodeId) -> Option<&ResourceVector> {
        self.unborrowed.get(&(job, node))
    }

    /// Restores the units on `node` from before a restart or a policy change.
    pub fn restore_node_units(&mut self, node: NodeId, units: u32) {
        self.reserved_units.extend((units > 0).then_some((node, units)));
    }

    /// Whether `shape` can never start with the current layout, but could with another.
    /// `down_count` is the number of the cluster's nodes that are not up.
    pub fn blocks_shape(
        &self,
        pool: &InteractivePool,
        plan: &Plan,
        shape: &Shape,
        down_count: usize,
    ) -> bool {
        let has_spare_nodes = shape.spare_node_count >= down_count + self.reserved_units.len();
        if (has_spare_nodes && shape.required.is_empty()) || !shape.fits_beside_pool {
            return false;
        }
        let fits_beside_pool =
            |node: &NodeId| self.get_node_units(*node) <= pool.count_units_beside(shape, *node);
        !shape.required.iter().all(fits_beside_pool)
            || plan.iter_usable_nodes(shape).filter(fits_beside_pool).nth(shape.nodes - 1).is_none()
    }

    /// Returns the maximum units that still fit beside `shape`, for the nodes where it displaces
    /// the fewest.
    fn compute_unit_caps(
        &self,
        pool: &InteractivePool,
        plan: &Plan,
        shape: &Shape,
    ) -> BTreeMap<NodeId, u32> {
        let mut nodes: Vec<NodeId> = plan.iter_usable_nodes(shape).collect();
        nodes.sort_by_cached_key(|node| {
            let remaining_units = pool.count_units_beside(shape, *node);
            let quota = pool.quotas.get(node).copied().unwrap_or(0);
            let to_move = self.get_node_units(*node).saturating_sub(remaining_units);
            (
                !shape.required.contains(node),
                quota > remaining_units,
                pool.count_displaced_units(shape, *node),
                to_move,
            )
        });
        let unit_cap = |node: NodeId| (node, pool.count_units_beside(shape, node));
        nodes.into_iter().take(shape.nodes).map(unit_cap).collect()
    }

    /// Computes the layout. Avoids moving onto `guaranteed_nodes` and leaves resources for
    /// `blocked_job`, unless the pool would then fall short.
    pub fn lay_out(
        &mut self,
        pool: &InteractivePool,
        plan: &Plan,
        pool_jobs: &[PoolJob],
        guaranteed_nodes: &FixedBitSet,
    ) {
        let unit_caps = self
            .blocked_job
            .as_ref()
            .map(|(_, shape)| self.compute_unit_caps(pool, plan, shape))
            .unwrap_or_default();
        let periods = pool.list_active_periods(plan.now);
        let Some(start) = periods.first().map(|period| period.start) else { return };
        let (mut in_use, mut lent) = (BTreeMap::new(), BTreeMap::<NodeId, ResourceVector>::new());
        for pool_job in pool_jobs.iter().filter(|pool_job| pool_job.end > start) {
            for &(node, ref allocated) in pool_job.allocation {
                if pool_job.is_borrower {
                    *lent.entry(node).or_default() += allocated;
                } else {
                    *in_use.entry(node).or_default() += pool.count_used_units(node, allocated);
                }
            }
        }
        let build_pool_node = |node| {
            let mut free = lent.get(&node).cloned().unwrap_or_default();
            free += plan.get_committed(node).get_free_at(start);
            let (previous_units, in_use) =
                (self.get_node_units(node), in_use.get(&node).copied().unwrap_or(0));
            let is_contended = guaranteed_nodes.contains(node.index()) && previous_units == 0;
            let unit_cap = unit_caps.get(&node).copied().unwrap_or(u32::MAX);
            // The pool yields to one job only where that breaks no guarantee to another.
            let unit_cap = unit_cap.min(if guaranteed_nodes.contains(node.index()) {
                previous_units
            } else {
                u32::MAX
            });
            let free_units = pool.count_units_within(node, &free);
            let free_units = if guaranteed_nodes.contains(node.index()) && previous_units > 0 {
                free_units.min(previous_units)
            } else {
                free_units
            };
            PoolNode { node, free, free_units, in_use, previous_units, is_contended, unit_cap }
        };
        let pool_nodes: Vec<PoolNode> =
            pool.node_ids().filter(|node| plan.is_up(*node)).map(build_pool_node).collect();
        let used: u32 = in_use.values().sum();
        let target = pool.size.min(pool.ceiling.saturating_sub(used));
        self.reserved_units = match pool.rules.layout {
            Layout::Floating => lay_out_packed(pool, plan, &pool_nodes, target),
            Layout::Spread => lay_out_spread(pool, &pool_nodes, target),
        };
        let is_active = start == plan.now;
        let state = PoolState {
            measure: pool.measure.clone(),
            in_force: is_active,
            size: pool.size,
            in_use: used,
            idle: 0,
            lent: 0,
            unavailable: if is_active { target } else { 0 },
            idle_resources: Vec::new(),
        };
        self.state = Some(state);
        self.compute_reservations(pool, plan, &pool_nodes, pool_jobs, &periods);
    }

    fn compute_reservations(
        &mut self,
        pool: &InteractivePool,
        plan: &Plan,
        pool_nodes: &[PoolNode],
        pool_jobs: &[PoolJob],
        periods: &[Window],
    ) {
        let amount = |pool_node: &PoolNode| {
            Some((
                pool_node.node,
                pool.units_to_resources(
                    pool_node.node,
                    *self.reserved_units.get(&pool_node.node)?,
                    &pool_node.free,
                ),
            ))
        };
        let mut unlent: BTreeMap<NodeId, ResourceVector> =
            pool_nodes.iter().filter_map(amount).collect();
        let mut reservations = Vec::new();
        let mut add_reservation = |allocation: Allocation, from: Time, until: Time| {
            for period in periods {
                let window = Window { start: period.start.max(from), end: period.end.min(until) };
                reservations.extend(
                    (window.start < window.end)
                        .then(|| Slot { window, allocation: allocation.clone() }),
                );
            }
        };
        add_reservation(
            unlent.iter().map(|(node, amount)| (*node, amount.clone())).collect(),
            plan.now,
            Time::MAX,
        );
        let mut lent_units = 0;
        self.unborrowed.clear();
        for pool_job in pool_jobs {
            for &(node, ref allocated) in pool_job.allocation {
                if !pool_job.is_borrower && pool.size == pool.ceiling {
                    // A fixed-size pool reclaims the resources of its jobs when they end.
                    let amount = pool.units_to_resources(
                        node,
                        pool.count_used_units(node, allocated),
                        allocated,
                    );
                    add_reservation([(node, amount)].into(), pool_job.end, Time::MAX);
                } else if let Some(remaining) =
                    unlent.get_mut(&node).filter(|_| pool_job.is_borrower)
                {
                    let part = allocated.clone().component_min(remaining);
                    *remaining -= &part;
                    self.unborrowed.insert((pool_job.job, node), allocated.clone() - &part);
                    lent_units +=
                        if part.cpus() > 0 { pool.count_used_units(node, &part) } else { 0 };
                    add_reservation([(node, -part)].into(), plan.now, pool_job.end);
                }
            }
        }

        self.reservations = reservations;
        if let Some(state) = self.state.as_mut().filter(|state| state.in_force) {
            for (node, amounts) in unlent {
                let idle = amounts.component_min(plan.get_idle(node)).clamp_to_zero();
                if !idle.is_zero() {
                    state.idle += pool.count_units_within(node, &idle);
                    state
                        .idle_resources
                        .push((node, plan.cluster().node(node).to_resources(&idle)));
                }
            }
            state.lent = lent_units;
            state.unavailable = state.unavailable.saturating_sub(state.idle + state.lent);
        }
    }
}
