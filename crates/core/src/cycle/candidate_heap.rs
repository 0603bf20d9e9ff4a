//! Yields the jobs of one priority group in priority order: a k-way merge of its job classes.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::SchedulingCycle;
use super::early_exit::{RunnableCursor, might_start};
use super::lazy_heap::LazyHeap;
use crate::Scheduler;
use crate::admission::Candidate;
use crate::fair_share::MemberId;
use crate::queue::{JobClass, PriorityGroup, QueueKey};

/// The next job of a class.
#[derive(Clone, Copy, Debug)]
pub(super) struct HeapEntry {
    /// Preemptible jobs sort last, so that none is started and then immediately preempted.
    is_preemptible: bool,
    pub was_deferred: bool,
    points: f64,
    /// `points` without the fair-share term, which changes as jobs start.
    base_points: f64,
    is_fixed: bool,
    member: MemberId,
    key: QueueKey,
    /// The partition and the split of the route.
    route_key: (u32, u8),
    pub class_index: usize,
}

impl Ord for HeapEntry {
    fn cmp(&self, other: &HeapEntry) -> Ordering {
        (other.is_preemptible.cmp(&self.is_preemptible))
            .then_with(|| self.points.total_cmp(&other.points))
            .then_with(|| other.key.cmp(&self.key))
            // One job may be in the classes of several routes.
            .then_with(|| other.route_key.cmp(&self.route_key))
    }
}

impl PartialOrd for HeapEntry {
    fn partial_cmp(&self, other: &HeapEntry) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for HeapEntry {
    fn eq(&self, other: &HeapEntry) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for HeapEntry {}

pub(super) struct CandidateHeap {
    entries: LazyHeap<HeapEntry>,
}

impl CandidateHeap {
    /// With `starts_only` (the cycle makes no reservations), omits the classes that cannot start
    /// now.
    pub fn new(cycle: &mut SchedulingCycle, starts_only: bool) -> CandidateHeap {
        let starts_only = starts_only && cycle.only_starts_matter();
        if let Some(scheduler) = cycle.scheduler.get_mut() {
            scheduler.queue.clear_activated();
        }
        let scheduler = &*cycle.scheduler;
        let mut heap = CandidateHeap { entries: LazyHeap::default() };
        let Some(classes) = scheduler.queue.get_classes(cycle.group) else { return heap };
        let mut entries = Vec::with_capacity(if starts_only { 0 } else { classes.len() });
        for class_index in 0..classes.len() {
            if (!starts_only || might_start(classes, class_index, &scheduler.plan, cycle.tentative))
                && let Some(key) = classes[class_index].first
            {
                entries.push(HeapEntry::new(
                    scheduler,
                    cycle.group,
                    &classes[class_index],
                    class_index,
                    key,
                ));
            }
        }
        heap.add_fair_share(scheduler, entries);
        heap
    }

    fn add_fair_share(&mut self, scheduler: &Scheduler, mut entries: Vec<HeapEntry>) {
        if scheduler.config.policy.priority.uses_fair_share() {
            // Ranks do not affect the order among jobs of a single user.
            if entries.iter().any(|entry| entry.member != entries[0].member || entry.is_fixed) {
                scheduler.accounting.rank_users();
            }
            entries.iter_mut().for_each(|entry| entry.add_fair_share(scheduler));
        }
        self.entries = entries.into();
    }

    pub fn pop(&mut self, cycle: &mut SchedulingCycle) -> Option<(HeapEntry, Candidate)> {
        loop {
            let entry = self.entries.pop()?;
            let class = &cycle.scheduler.queue.get_classes(cycle.group)?[entry.class_index];
            if class.jobs.contains(&entry.key) {
                return Some((entry, class.to_candidate(entry.key.1)));
            }
            // The job has already started on another route.
            self.advance_after_reservation(cycle, entry);
        }
    }

    pub fn advance_after_reservation(&mut self, cycle: &mut SchedulingCycle, entry: HeapEntry) {
        self.push_next(cycle, entry.class_index, |class| class.next_after(entry.key));
    }

    pub fn advance_after_start(&mut self, cycle: &mut SchedulingCycle, entry: HeapEntry) {
        if !cycle.is_committing() {
            return self.advance_after_reservation(cycle, entry);
        }
        self.push_next(cycle, entry.class_index, |class| class.first);
        // The start may have made other jobs ready or eligible.
        while let Some((group, class_index)) =
            cycle.scheduler.get_mut().and_then(|it| it.queue.pop_activated())
        {
            if (group, class_index) == (cycle.group, entry.class_index) {
                continue;
            }
            cycle.runnable_cursor = RunnableCursor::default();
            cycle.needs_rerun |= group < cycle.group;
            if group == cycle.group {
                self.push_next(cycle, class_index, |class| class.first);
            }
        }
        if cycle.scheduler.config.policy.priority.is_learned()
            && !cycle.scheduler.accounting.ranks_periodically()
            && cycle.find_runnable_group() == Some(cycle.group)
        {
            let entries = self.entries.take_all();
            self.add_fair_share(&cycle.scheduler, entries);
        }
    }

    pub fn defer(&mut self, entry: HeapEntry, points: f64) {
        let (points, base_points) = (entry.points - points, entry.base_points - points);
        self.entries.push(HeapEntry { was_deferred: true, points, base_points, ..entry });
    }

    /// Drops the classes that cannot start now. Called once the reservation budget is exhausted.
    pub fn retain_runnable(&mut self, cycle: &mut SchedulingCycle) {
        if !cycle.only_starts_matter() {
            return;
        }
        let Scheduler { queue, plan, .. } = &*cycle.scheduler;
        let Some(classes) = queue.get_classes(cycle.group) else { return };
        self.entries.retain(|entry| {
            entry.was_deferred || might_start(classes, entry.class_index, plan, cycle.tentative)
        });
    }

    /// For each shape, returns the remaining job with the shortest time limit among those blocked
    /// only by resources.
    pub fn find_shortest_per_shape(&self, cycle: &SchedulingCycle) -> Vec<Candidate> {
        let mut shortest: BTreeMap<usize, Candidate> = BTreeMap::new();
        let Some(classes) = cycle.scheduler.queue.get_classes(cycle.group) else {
            return Vec::new();
        };
        for entry in self.entries.iter() {
            let class = &classes[entry.class_index];
            if shortest
                .get(&class.route.shape.id)
                .is_none_or(|best| class.limit < best.planned_duration())
            {
                let candidate = class.to_candidate(entry.key.1);
                if cycle.is_blocked_by_resources(&candidate) {
                    shortest.insert(class.route.shape.id, candidate);
                }
            }
        }
        shortest.into_values().collect()
    }

    fn push_next(
        &mut self,
        cycle: &mut SchedulingCycle,
        class_index: usize,
        select_next: impl Fn(&JobClass) -> Option<QueueKey>,
    ) {
        let Some(classes) = cycle.scheduler.queue.get_classes(cycle.group) else { return };
        let class = &classes[class_index];
        let Some(key) = select_next(class) else {
            return cycle.exhausted_classes.grow_and_insert(class_index);
        };
        if cycle.exhausted_classes.contains(class_index) {
            cycle.exhausted_classes.remove(class_index);
        }
        let mut entry = HeapEntry::new(&cycle.scheduler, cycle.group, class, class_index, key);
        entry.add_fair_share(&cycle.scheduler);
        self.entries.push(entry);
    }
}

impl SchedulingCycle<'_> {
    pub(super) fn skip_class(&mut self, entry: HeapEntry) {
        self.exhausted_classes.grow_and_insert(entry.class_index);
    }

    fn only_starts_matter(&self) -> bool {
        self.is_committing() && !self.first_blocked.is_empty() && !self.may_preempt_in(self.group)
    }
}

impl HeapEntry {
    /// The entry has no fair-share points yet.
    #[inline(always)]
    fn new(
        scheduler: &Scheduler,
        group: PriorityGroup,
        class: &JobClass,
        class_index: usize,
        key: QueueKey,
    ) -> HeapEntry {
        let priority = &scheduler.config.policy.priority;
        let points = class.get_estimate(priority, &scheduler.accounting.predictor).static_points
            + priority.compute_age_points(group.compute_age(key, scheduler.plan.now));
        let fixed_priority = class.fixed_priority;
        HeapEntry {
            is_preemptible: class.is_preemptible,
            was_deferred: false,
            points: fixed_priority.unwrap_or(points),
            base_points: fixed_priority.unwrap_or(points),
            is_fixed: fixed_priority.is_some(),
            member: class.member,
            key,
            route_key: (class.route.partition as u32, class.route.split_index),
            class_index,
        }
    }

    fn add_fair_share(&mut self, scheduler: &Scheduler) {
        let points = || {
            scheduler
                .config
                .policy
                .priority
                .compute_fair_share_points(&scheduler.accounting.fair_share, self.member)
        };
        self.points = self.base_points + if self.is_fixed { 0.0 } else { points() };
    }
}
