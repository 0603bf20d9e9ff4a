//! The plan: free resources over time, on one timeline for each node and one for the licenses.
//!
//! [`Plan`] holds what is committed: running jobs and maintenance. A scheduling cycle keeps its
//! reservations in an [`Overlay`], and searches both through a [`PlanView`].

mod overlay;
mod placement;
mod search;
mod timeline;

use std::collections::BTreeMap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

pub(crate) use overlay::{Overlay, PlanView};
pub(crate) use search::{SearchCache, Slot};
pub(crate) use timeline::{Direction, Timeline};

use crate::cluster::NodeCapacity;
use crate::resolved_config::ResolvedConfig;
use crate::resolved_window::ResolvedWindow;
use crate::shape::Shape;
use crate::{Cluster, NodeId, NodeState, ResourceVector, Time, Window};

/// Amounts on nodes and of licenses.
#[derive(Clone, Copy)]
pub(crate) struct ResourceSet<'a> {
    pub nodes: &'a [(NodeId, ResourceVector)],
    /// Empty if the set has no license.
    pub licenses: &'a [i64],
}

impl<'a> ResourceSet<'a> {
    pub fn on_nodes(nodes: &'a [(NodeId, ResourceVector)]) -> ResourceSet<'a> {
        ResourceSet { nodes, licenses: &[] }
    }

    /// Whether the sets have a node or a license in common. The nodes of `self` must be sorted.
    pub fn intersects(self, other: ResourceSet) -> bool {
        let has_node = |node| self.nodes.binary_search_by_key(node, |(it, _)| *it).is_ok();
        other.nodes.iter().any(|(node, _)| has_node(node))
            || self.licenses.iter().zip(other.licenses).any(|(a, b)| *a > 0 && *b > 0)
    }

    /// The amounts by timeline.
    pub fn iter(self) -> impl Iterator<Item = (TimelineId, &'a [i64])> {
        let nodes = self.nodes.iter().map(|(node, amounts)| ((*node).into(), &**amounts));
        nodes.chain((!self.licenses.is_empty()).then_some((TimelineId::LICENSES, self.licenses)))
    }
}

/// Identifies the timeline of a node or that of the licenses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimelineId(usize);

impl TimelineId {
    pub const LICENSES: TimelineId = TimelineId(0);
}

impl From<NodeId> for TimelineId {
    #[inline]
    fn from(node: NodeId) -> TimelineId {
        TimelineId(node.index() + 1)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub now: Time,
    config: Arc<ResolvedConfig>,
    /// By [`TimelineId`].
    supplies: Vec<Supply>,
    states: Vec<NodeState>,
    /// What is in use outside the scheduler, by node.
    external_usage: BTreeMap<NodeId, ResourceVector>,
    up: FixedBitSet,
    /// Nodes that must boot before they run a job.
    powered_down: FixedBitSet,
    /// Nodes that are up and have an idle core. On a busy cluster they are few.
    with_idle_cpus: FixedBitSet,
    /// The subset of `with_idle_cpus` that also has an idle GPU.
    with_idle_gpus: FixedBitSet,
    /// Total number of unallocated cores on all nodes.
    idle_cpus: i64,
}

#[derive(Clone, Debug)]
struct Supply {
    /// The amounts that are currently unallocated.
    idle: ResourceVector,
    committed: Timeline,
}

impl Plan {
    /// Creates a plan with no jobs, and with the maintenance windows of `config`.
    pub fn new(config: &Arc<ResolvedConfig>, now: Time) -> Plan {
        let nodes = config.cluster.ids().map(|node| &config.get_node_type(node).capacity.amounts);
        let to_supply =
            |it: &ResourceVector| Supply { idle: it.clone(), committed: Timeline::new(it) };
        let node_count = config.cluster.nodes().len();
        let mut plan = Plan {
            now,
            config: config.clone(),
            supplies: [&config.licenses].into_iter().chain(nodes).map(to_supply).collect(),
            states: vec![NodeState::Up; node_count],
            external_usage: BTreeMap::new(),
            up: FixedBitSet::with_capacity(node_count),
            powered_down: FixedBitSet::with_capacity(node_count),
            with_idle_cpus: FixedBitSet::with_capacity(node_count),
            with_idle_gpus: FixedBitSet::with_capacity(node_count),
            idle_cpus: config.cpus as i64,
        };
        config.cluster.ids().for_each(|node| plan.update_node_sets(node));
        for ResolvedWindow { amounts, window, .. } in &config.windows {
            for (node, amounts) in amounts {
                plan.adjust_committed((*node).into(), Direction::Take, amounts, *window);
            }
        }
        plan
    }

    pub fn cluster(&self) -> &Cluster {
        &self.config.cluster
    }

    pub fn node_count(&self) -> usize {
        self.states.len()
    }

    pub fn get_capacity(&self, node: NodeId) -> &NodeCapacity {
        &self.config.get_node_type(node).capacity
    }

    #[inline]
    pub fn get_idle(&self, id: impl Into<TimelineId>) -> &ResourceVector {
        &self.supplies[id.into().0].idle
    }

    pub fn idle_cpus(&self) -> i64 {
        self.idle_cpus
    }

    pub fn get_state(&self, node: NodeId) -> NodeState {
        self.states[node.index()]
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        self.up.contains(node.index())
    }

    /// The number of nodes that are down or drained.
    pub fn down_count(&self) -> usize {
        self.up.count_zeroes(..)
    }

    #[inline]
    pub fn is_powered_down(&self, node: NodeId) -> bool {
        self.powered_down.contains(node.index())
    }

    pub fn set_powered_down(&mut self, nodes: FixedBitSet) {
        self.powered_down = nodes;
    }

    pub fn set_state(&mut self, node: NodeId, state: NodeState) {
        self.states[node.index()] = state;
        self.update_node_sets(node);
    }

    #[inline]
    pub fn get_committed(&self, id: impl Into<TimelineId>) -> &Timeline {
        &self.supplies[id.into().0].committed
    }

    /// Marks `resources` as in use from now until the expected `end`.
    pub fn occupy(&mut self, resources: ResourceSet, end: Time) {
        self.adjust_allocated(Direction::Take, resources, end);
    }

    /// Undoes [`Plan::occupy`].
    pub fn vacate(&mut self, resources: ResourceSet, end: Time) {
        self.adjust_allocated(Direction::Return, resources, end);
    }

    /// Changes the expected end of `resources` from `end` to `new_end`.
    pub fn move_end(&mut self, resources: ResourceSet, end: Time, new_end: Time) {
        let window = Window { start: end.min(new_end), end: end.max(new_end) };
        let direction = if new_end > end { Direction::Take } else { Direction::Return };
        resources.iter().for_each(|(id, it)| self.adjust_committed(id, direction, it, window));
    }

    pub fn get_external_usage(&self, node: NodeId) -> Option<&ResourceVector> {
        self.external_usage.get(&node)
    }

    /// Replaces the amounts of `node` that are in use, indefinitely, outside the scheduler.
    pub fn set_external_usage(&mut self, node: NodeId, amounts: ResourceVector) {
        let previous = self.external_usage.insert(node, amounts.clone()).unwrap_or_default();
        self.occupy(ResourceSet::on_nodes(&[(node, amounts - &previous)]), Time::MAX);
    }

    /// The allowed nodes of `shape` that are up.
    pub fn iter_usable_nodes<'a>(&'a self, shape: &'a Shape) -> impl Iterator<Item = NodeId> + 'a {
        intersect_nodes(&shape.allowed, &self.up)
    }

    pub fn has_enough_nodes_up(&self, shape: &Shape) -> bool {
        shape.allowed.intersection_count(&self.up) >= shape.nodes
            && shape.required.iter().all(|node| self.is_up(*node))
    }

    /// The allowed nodes of `shape` that currently have an idle core.
    pub fn iter_nodes_with_idle_cpus<'a>(
        &'a self,
        shape: &'a Shape,
    ) -> impl Iterator<Item = NodeId> + 'a {
        intersect_nodes(&shape.allowed, &self.with_idle_cpus)
    }

    /// The allowed nodes of `shape` whose idle resources currently fit its demand, ignoring
    /// reservations.
    #[inline]
    pub fn iter_fitting_nodes<'a>(&'a self, shape: &'a Shape) -> impl Iterator<Item = NodeId> + 'a {
        let candidates =
            if shape.requests_gpus { &self.with_idle_gpus } else { &self.with_idle_cpus };
        intersect_nodes(&shape.allowed, candidates)
            .filter(|node| shape.demand(*node).fits(self.get_idle(*node)))
    }

    /// Whether enough nodes fit `shape` now, ignoring reservations.
    pub fn has_enough_fitting_nodes(&self, shape: &Shape) -> bool {
        self.iter_fitting_nodes(shape).nth(shape.nodes - 1).is_some()
    }

    fn adjust_allocated(&mut self, direction: Direction, resources: ResourceSet, end: Time) {
        let window = Window { start: self.now, end };
        resources.iter().for_each(|(id, it)| self.adjust_committed(id, direction, it, window));
        direction.apply(resources.licenses, &mut self.supplies[TimelineId::LICENSES.0].idle);
        for (node, amounts) in resources.nodes {
            let idle = &mut self.supplies[TimelineId::from(*node).0].idle;
            self.idle_cpus -= idle.cpus().max(0);
            direction.apply(amounts, idle);
            self.idle_cpus += idle.cpus().max(0);
            self.update_node_sets(*node);
        }
    }

    fn adjust_committed(
        &mut self,
        id: TimelineId,
        direction: Direction,
        amounts: &[i64],
        window: Window,
    ) {
        self.supplies[id.0].committed.adjust(direction, amounts, window, self.now);
    }

    fn update_node_sets(&mut self, node: NodeId) {
        let (idle, is_up) = (self.get_idle(node), self.get_state(node) == NodeState::Up);
        let has_cpus = is_up && idle.cpus() > 0;
        let has_gpus = has_cpus && self.get_capacity(node).gpu_indexes().any(|it| idle[it] > 0);
        self.up.set(node.index(), is_up);
        self.with_idle_cpus.set(node.index(), has_cpus);
        self.with_idle_gpus.set(node.index(), has_gpus);
    }
}

/// Iterates over the intersection of `a` and `b`, one machine word at a time.
fn intersect_nodes<'a>(
    a: &'a FixedBitSet,
    b: &'a FixedBitSet,
) -> impl Iterator<Item = NodeId> + 'a {
    let mut words = a.as_slice().iter().zip(b.as_slice()).map(|(a, b)| a & b).zip(0u32..);
    let (mut word, mut word_index) = (0, 0);
    std::iter::from_fn(move || {
        while word == 0 {
            (word, word_index) = words.next()?;
        }
        let bit = word.trailing_zeros();
        word &= word - 1;
        Some(NodeId(word_index * usize::BITS + bit))
    })
}
