//! Node selection: chooses among the nodes on which a job fits.

use smallvec::SmallVec;

use super::PlanView;
use crate::cluster::NodeCapacity;
use crate::policy::Placement;
use crate::resources::{CPUS, MEMORY_MB};
use crate::shape::Shape;
use crate::{Allocation, Duration, NodeId, Time, Window};
use std::borrow::Cow;
use std::ops::Sub;

/// Cost of being a node's only job for the whole time limit, relative to a cost of 1 for leaving
/// all of a node free.
const SOLE_OCCUPANCY_WEIGHT: f64 = 1.5;

/// The cost of using a node. Fields are compared in order; lower is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct PlacementCost {
    optional: bool,
    not_preferred: bool,
    lacks_preferred_features: bool,
    is_powered_down: bool,
    weight: u32,
    /// The node has GPUs, or another kind of generic resource, that the job does not request.
    has_unneeded_gres: bool,
    gpu_memory_mb: u32,
    waste: i64,
}

impl PlanView<'_> {
    /// Selects the lowest-cost nodes on which `shape` can run from now for `limit`.
    pub fn place_now(
        self,
        shape: &Shape,
        limit: Duration,
        is_preferred: impl Fn(NodeId) -> bool,
    ) -> Option<Allocation> {
        let window = Window::from_duration(self.now, limit);
        self.has_licenses_during(shape, window).then(|| {
            self.select_nodes(shape, window, self.iter_fitting_nodes(shape), is_preferred)
        })?
    }

    /// Selects the lowest-cost `candidates` that fit `shape` throughout `window`, ignoring
    /// licenses. `None` if too few fit.
    pub(super) fn select_nodes(
        self,
        shape: &Shape,
        window: Window,
        candidates: impl Iterator<Item = NodeId>,
        is_preferred: impl Fn(NodeId) -> bool,
    ) -> Option<Allocation> {
        let evaluate_node = |node| {
            let cost = PlacementCost {
                optional: !shape.required.contains(&node),
                not_preferred: !is_preferred(node),
                lacks_preferred_features: shape.lacks_preferred_features(node),
                is_powered_down: self.is_powered_down(node),
                weight: self.cluster().node(node).weight,
                ..self.compute_cost(shape, node, window)
            };
            (cost, node)
        };
        let fits = |node: &NodeId| {
            self.get_timeline(*node).find_fit_end(shape.demand(*node), window) == Time::MAX
        };
        let mut options: SmallVec<_, 8> = candidates.filter(fits).map(evaluate_node).collect();
        if options.len() > shape.nodes {
            options.select_nth_unstable(shape.nodes);
            options.truncate(shape.nodes);
        }
        options.sort_unstable_by_key(|(_, node)| *node);
        let required_count = options.iter().filter(|(cost, _)| !cost.optional).count();
        let allocate = |&(_, node): &(_, NodeId)| {
            (node, self.allocate_on(shape, node, window).as_ref().into())
        };
        (options.len() == shape.nodes && required_count == shape.required.len())
            .then(|| options.iter().map(allocate).collect())
    }

    /// The amounts that `shape` would get on `node`.
    #[inline]
    fn allocate_on(self, shape: &Shape, node: NodeId, window: Window) -> Cow<'_, [i64]> {
        match shape.demand(node) {
            demand if demand.has_choices() => demand
                .allocate_from(&self.get_timeline(node).get_min_free_during(window))
                .to_vec()
                .into(),
            demand => demand.fixed().into(),
        }
    }

    fn compute_cost(self, shape: &Shape, node: NodeId, window: Window) -> PlacementCost {
        if self.config.policy.placement == Placement::FirstFit || self.node_count() == 1 {
            return PlacementCost::default();
        }
        let (capacity, allocated) =
            (self.get_capacity(node), self.allocate_on(shape, node, window));
        let total = NodeTotals::new(&capacity.amounts, capacity);
        let before = NodeTotals::new(self.get_timeline(node).get_free_at(window.start), capacity);
        let after = before - NodeTotals::new(&allocated, capacity);
        let stranded = after.compute_stranded_gpu_fraction(total)
            - before.compute_stranded_gpu_fraction(total);
        let free_fraction =
            if shape.requests_gpus { after.gpus / total.gpus } else { after.cpus / total.cpus };
        // The fraction of `window` during which this job is the only one on the node.
        let busy_until =
            self.get_committed(node).last_change_time().clamp(window.start, window.end);
        let sole_fraction =
            (window.end - busy_until).as_f64() / (window.end - window.start).as_f64();
        let waste = stranded + free_fraction + SOLE_OCCUPANCY_WEIGHT * sole_fraction;
        PlacementCost {
            has_unneeded_gres: shape.leaves_gres_unused(node),
            gpu_memory_mb: capacity.get_max_gpu_memory_mb(&allocated),
            waste: (waste * 1e6) as i64,
            ..PlacementCost::default()
        }
    }
}

/// The amounts of a node that packing weighs, with all GPU types summed.
#[derive(Clone, Copy)]
struct NodeTotals {
    cpus: f64,
    memory_mb: f64,
    gpus: f64,
}

impl NodeTotals {
    #[inline]
    fn new(amounts: &[i64], capacity: &NodeCapacity) -> NodeTotals {
        let [cpus, memory_mb, gpus] =
            [amounts[CPUS], amounts[MEMORY_MB], capacity.count_gpus(amounts)].map(|it| it as f64);
        NodeTotals { cpus, memory_mb, gpus }
    }

    /// The fraction of a node's GPUs that is idle but lacks its proportional share of cores and
    /// memory.
    fn compute_stranded_gpu_fraction(self, total: NodeTotals) -> f64 {
        let fraction = |free: f64, total: f64| if total > 0.0 { free / total } else { 1.0 };
        if total.gpus == 0.0 {
            return 0.0;
        }
        let supported_fraction =
            fraction(self.cpus, total.cpus).min(fraction(self.memory_mb, total.memory_mb));
        (self.gpus / total.gpus - supported_fraction).max(0.0)
    }
}

impl Sub for NodeTotals {
    type Output = NodeTotals;

    fn sub(self, other: NodeTotals) -> NodeTotals {
        NodeTotals {
            cpus: self.cpus - other.cpus,
            memory_mb: self.memory_mb - other.memory_mb,
            gpus: self.gpus - other.gpus,
        }
    }
}
