//! Earliest-start search for a shape.
//!
//! Free resources only decrease during a scheduling cycle, so each result bounds later results.
//! [`SearchCache`] stores those bounds, which lets a cycle cover a long queue.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{PlanView, ResourceSet, TimelineId};
use crate::shape::Shape;
use crate::{Allocation, Duration, NodeId, Time, Window};

/// Up to this node count, a linear scan is cheaper than maintaining an index.
const MAX_NODES_WITHOUT_INDEX: usize = 64;
/// The number of extra candidate nodes from which a future slot is selected.
const SPARE_CANDIDATES: usize = 64;
/// Maximum total number of entries in all indexes (256 MB).
const MAX_INDEX_ENTRIES: usize = 1 << 24;

/// An allocation during a time window.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub window: Window,
    pub allocation: Allocation,
}

impl Slot {
    /// What a job with `shape` holds in this slot.
    pub fn get_resources<'a>(&'a self, shape: &'a Shape) -> ResourceSet<'a> {
        ResourceSet { nodes: &self.allocation, licenses: shape.license_counts() }
    }
}

/// Min-heap of nodes by a lower bound on the earliest start on each.
type StartBoundHeap = BinaryHeap<Reverse<(Time, NodeId)>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct SearchCache {
    generation: u64,
    /// By shape id: the generation of the entry, and the longest time limit that could start now.
    backfill_windows: Vec<(u64, Duration)>,
    /// Lower bound on the earliest start, by (shape id, time limit).
    not_before: FxHashMap<(usize, Duration), Time>,
    /// By (shape id, time limit rounded down).
    indexes: FxHashMap<(usize, Duration), StartBoundHeap>,
    index_entry_count: usize,
}

impl SearchCache {
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Must be called whenever resources are released in the plan.
    pub fn invalidate(&mut self) {
        self.generation += 1;
        if !self.not_before.is_empty() {
            self.not_before.clear();
            self.indexes.clear();
            self.index_entry_count = 0;
        }
    }

    #[inline]
    pub fn fits_now(&mut self, plan: PlanView, shape: &Shape, limit: Duration) -> bool {
        self.get_cached_backfill_window(shape.id)
            .is_none_or(|backfill_window| backfill_window >= limit)
            && self.check_backfill_window(plan, shape, limit)
    }

    /// Computes and caches the longest time limit with which `shape` could start now.
    pub fn find_backfill_window(&mut self, plan: PlanView, shape: &Shape) -> Duration {
        self.cache_backfill_window(shape, plan.get_backfill_window(shape, Duration::MAX))
    }

    /// The backfill window cached earlier in this cycle: an upper bound on the current one.
    #[inline]
    pub fn get_cached_backfill_window(&self, shape_id: usize) -> Option<Duration> {
        let (generation, backfill_window) = self.backfill_windows.get(shape_id)?;
        (*generation == self.generation).then_some(*backfill_window)
    }

    fn check_backfill_window(&mut self, plan: PlanView, shape: &Shape, limit: Duration) -> bool {
        let backfill_window = plan.get_backfill_window(shape, limit);
        if backfill_window < limit {
            self.cache_backfill_window(shape, backfill_window);
        }
        backfill_window >= limit
    }

    fn cache_backfill_window(&mut self, shape: &Shape, backfill_window: Duration) -> Duration {
        if self.backfill_windows.len() <= shape.id {
            self.backfill_windows.resize(shape.id + 1, (u64::MAX, Duration::ZERO));
        }
        self.backfill_windows[shape.id] = (self.generation, backfill_window);
        backfill_window
    }

    /// Cached equivalent of [`PlanView::find_earliest_slot`] from now.
    pub fn find_earliest_slot(
        &mut self,
        plan: PlanView,
        shape: &Shape,
        limit: Duration,
    ) -> Option<Slot> {
        let bound = self.not_before.entry((shape.id, limit)).or_insert(plan.now);
        let from = std::mem::replace(bound, Time::MAX);
        if from == Time::MAX {
            return None;
        }
        let slot = if plan.node_count() <= MAX_NODES_WITHOUT_INDEX {
            plan.find_earliest_slot(shape, limit, from)
        } else {
            plan.find_slot_with_licenses(shape, limit, from, |from| {
                self.find_earliest_slot_indexed(plan, shape, limit, from)
            })
        }?;
        self.not_before.insert((shape.id, limit), slot.window.start);
        Some(slot)
    }

    /// Similar time limits share an index, which holds the bounds for the shortest of them.
    fn find_earliest_slot_indexed(
        &mut self,
        plan: PlanView,
        shape: &Shape,
        limit: Duration,
        from: Time,
    ) -> Option<Slot> {
        if self.index_entry_count > MAX_INDEX_ENTRIES {
            self.indexes.clear();
            self.index_entry_count = 0;
        }
        let rounded_limit = round_down(limit);
        let index = self.indexes.entry((shape.id, rounded_limit)).or_insert_with(|| {
            self.index_entry_count += plan.node_count();
            plan.build_start_bounds(shape, rounded_limit, plan.now)
        });
        let mut sweep = NodeSweep::new(plan, shape, rounded_limit, index);
        let lower_bound = sweep.run(plan.now, 0);
        sweep.update_index();
        let mut sweep = NodeSweep::new(plan, shape, limit, index);
        let slot = sweep
            .run(lower_bound?.max(from), SPARE_CANDIDATES)
            .and_then(|start| sweep.build_slot(start));
        sweep.restore_index();
        slot
    }
}

/// Rounds down to a power of two. Finer buckets cost more in index maintenance than they save.
fn round_down(limit: Duration) -> Duration {
    Duration(1 << limit.0.max(1).ilog2()).min(limit)
}

impl PlanView<'_> {
    /// The longest time limit with which `shape` could start now, capped at `max_duration`.
    pub fn get_backfill_window(self, shape: &Shape, max_duration: Duration) -> Duration {
        if shape.min_cpus > self.idle_cpus {
            return Duration::ZERO;
        }
        let mut window = Window::from_duration(self.now, max_duration);
        if let Some(demand) = &shape.licenses {
            let timeline = self.get_timeline(TimelineId::LICENSES);
            window.end = window.end.min(timeline.find_fit_end(demand, window));
        }
        let fit_end =
            |node: NodeId| self.get_timeline(node).find_fit_end(shape.demand(node), window);
        let mut end = shape.required.iter().fold(window.end, |end, &node| {
            end.min(if self.is_up(node) { fit_end(node) } else { self.now })
        });
        let (mut missing_count, mut early_ends) = (shape.nodes, SmallVec::<Time, 8>::new());
        for node in self.iter_fitting_nodes(shape) {
            match fit_end(node) {
                Time::MAX if missing_count == 1 => return end - self.now,
                Time::MAX => missing_count -= 1,
                until => early_ends.push(until),
            }
        }
        end = match early_ends.len().checked_sub(missing_count) {
            Some(index) => end.min(*early_ends.select_nth_unstable(index).1),
            None => self.now,
        };
        end - self.now
    }

    /// The first slot for `shape` that starts at or after `from`.
    pub fn find_earliest_slot(self, shape: &Shape, limit: Duration, from: Time) -> Option<Slot> {
        self.find_slot_with_licenses(shape, limit, from, |from| {
            if self.node_count() == 1 {
                let node = self.iter_usable_nodes(shape).next()?;
                let start =
                    self.get_timeline(node).find_earliest_start(shape.demand(node), from, limit)?;
                return self.build_slot(
                    shape,
                    Window::from_duration(start, limit),
                    [node].into_iter(),
                );
            }
            let mut bounds = self.build_start_bounds(shape, limit, from);
            let mut sweep = NodeSweep::new(self, shape, limit, &mut bounds);
            sweep.run(from, SPARE_CANDIDATES).and_then(|start| sweep.build_slot(start))
        })
    }

    /// Alternates between the licenses and `find_on_nodes` until both agree on a start.
    #[inline]
    fn find_slot_with_licenses(
        self,
        shape: &Shape,
        limit: Duration,
        mut from: Time,
        mut find_on_nodes: impl FnMut(Time) -> Option<Slot>,
    ) -> Option<Slot> {
        loop {
            if let Some(demand) = &shape.licenses {
                from = self
                    .get_timeline(TimelineId::LICENSES)
                    .find_earliest_start(demand, from, limit)?;
            }
            let slot = find_on_nodes(from)?;
            if self.has_licenses_during(shape, slot.window) {
                return Some(slot);
            }
            from = slot.window.start;
        }
    }

    /// A slot for `shape` during `window`, on any nodes.
    pub fn find_slot_during(self, shape: &Shape, window: Window) -> Option<Slot> {
        self.has_licenses_during(shape, window)
            .then(|| self.build_slot(shape, window, self.iter_usable_nodes(shape)))?
    }

    fn build_slot(
        self,
        shape: &Shape,
        window: Window,
        candidates: impl Iterator<Item = NodeId>,
    ) -> Option<Slot> {
        Some(Slot { window, allocation: self.select_nodes(shape, window, candidates, |_| false)? })
    }

    fn build_start_bounds(self, shape: &Shape, limit: Duration, from: Time) -> StartBoundHeap {
        let earliest_start =
            |node| self.get_timeline(node).find_earliest_start(shape.demand(node), from, limit);
        self.iter_usable_nodes(shape)
            .filter_map(|node| Some(Reverse((earliest_start(node)?, node))))
            .collect()
    }
}

/// Sweeps forward in time over the nodes' earliest starts until enough nodes are available at once.
struct NodeSweep<'a> {
    plan: PlanView<'a>,
    shape: &'a Shape,
    limit: Duration,
    index: &'a mut StartBoundHeap,
    taken_from_index: Vec<Reverse<(Time, NodeId)>>,
    /// Nodes popped from `index` that are not available at `time`, with tighter bounds.
    closed: StartBoundHeap,
    /// Available nodes, each with the time at which it stops being available.
    open: Vec<(NodeId, Time)>,
    time: Time,
}

impl<'a> NodeSweep<'a> {
    fn new(
        plan: PlanView<'a>,
        shape: &'a Shape,
        limit: Duration,
        index: &'a mut StartBoundHeap,
    ) -> NodeSweep<'a> {
        let (taken_from_index, closed, open) = Default::default();
        NodeSweep { plan, shape, limit, index, taken_from_index, closed, open, time: plan.now }
    }

    /// Returns the earliest start, leaving in `open` the needed nodes and up to `spare_count` more.
    fn run(&mut self, from: Time, spare_count: usize) -> Option<Time> {
        self.time = from;
        while !self.has_enough_nodes() {
            self.examine_next(Time::MAX)?;
        }
        while self.open.len() < self.shape.nodes + spare_count
            && self.examine_next(self.time).is_some()
        {}
        Some(self.time)
    }

    fn has_enough_nodes(&mut self) -> bool {
        let is_sufficient = |open: &[(NodeId, Time)]| {
            let is_open = |node| open.iter().any(|(open, _)| open == node);
            open.len() >= self.shape.nodes && self.shape.required.iter().all(is_open)
        };
        if !is_sufficient(&self.open) {
            return false;
        }
        let end = self.time + self.limit;
        let expired = self.open.extract_if(.., |(_, until)| *until < end);
        self.closed.extend(expired.map(|(node, _)| Reverse((self.time, node))));
        is_sufficient(&self.open)
    }

    /// Pops and checks the node with the earliest bound. `None` if no bound is at or before
    /// `latest`.
    fn examine_next(&mut self, latest: Time) -> Option<()> {
        let from_index = self.index.peek() > self.closed.peek();
        let source = if from_index { &mut *self.index } else { &mut self.closed };
        let Reverse((bound, node)) = *source.peek().filter(|next| next.0.0 <= latest)?;
        source.pop();
        if from_index {
            self.taken_from_index.push(Reverse((bound, node)));
        }
        let (timeline, demand) = (self.plan.get_timeline(node), self.shape.demand(node));
        self.time = self.time.max(bound);
        match timeline.find_earliest_start(demand, self.time, self.limit) {
            Some(start) if start > self.time => self.closed.push(Reverse((start, node))),
            Some(_) if self.shape.nodes == 1 => self.open.push((node, Time::MAX)),
            Some(start) => {
                let onward = Window { start, end: Time::MAX };
                self.open.push((node, timeline.find_fit_end(demand, onward)));
            }
            None => {}
        }
        Some(())
    }

    fn build_slot(&self, start: Time) -> Option<Slot> {
        let open = self.open.iter().map(|(node, _)| *node);
        self.plan.build_slot(self.shape, Window::from_duration(start, self.limit), open)
    }

    fn update_index(self) {
        self.index.extend(self.closed);
        self.index.extend(self.open.iter().map(|(node, _)| Reverse((self.time, *node))));
    }

    fn restore_index(self) {
        self.index.extend(self.taken_from_index);
    }
}
