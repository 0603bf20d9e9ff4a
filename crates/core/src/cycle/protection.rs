//! Prevents lower priority groups from delaying a group's jobs, regardless of the backfill depth.
//!
//! Each job gets a reservation, in priority order, until no job of a later group can start. That
//! can take seconds on a large cluster, so past a budget the remaining jobs are protected
//! conservatively: each node with idle resources is blocked from the earliest time at which any of
//! them could use it.
//!
//! The reservations are also made, up to that budget, while a later group has a guarantee.
//! Otherwise it would be moved earlier into their slots, only to be delayed again.

use std::collections::BTreeMap;

use super::candidate_heap::CandidateHeap;
use super::guarantees::get_priority_group;
use super::{AttemptResult, ReservationBudget, SchedulingCycle};
use crate::admission::Candidate;
use crate::plan::{Direction, TimelineId};
use crate::tentative_plan::Reservation;
use crate::{NodeId, Time, Window};

/// Upper bound on reservations times nodes in one call of `protect_remaining_jobs`.
const NODE_VISIT_BUDGET: usize = 1 << 16;

impl SchedulingCycle<'_> {
    pub(super) fn protect_remaining_jobs(&mut self) {
        let backs_guarantees = self.later_groups_have_guarantees();
        let slack = if self.needs_strict_protection() {
            self.advance_postponed_reservations();
            0.0
        } else {
            self.compute_budget(self.group).slack
        };
        // `block_nodes` does not cover busy nodes, which a guarantee or a preemption could take.
        let needs_full_plan = backs_guarantees || self.later_groups_need_full_plan();
        let max_depth =
            NODE_VISIT_BUDGET.div_ceil(self.scheduler.config.cluster.nodes().len().max(1)) as u32;
        let mut budget =
            ReservationBudget { depth: u32::MAX, slack, may_guarantee: false, is_protecting: true };
        let mut heap = None;
        loop {
            let may_be_delayed = self.later_groups_may_reserve() || self.has_runnable_later_group();
            if !may_be_delayed && !backs_guarantees {
                return;
            }
            let heap = heap.get_or_insert_with(|| CandidateHeap::new(self, false));
            if u32::MAX - budget.depth >= max_depth && !(may_be_delayed && needs_full_plan) {
                self.has_unplanned_jobs = true;
                if may_be_delayed {
                    self.block_nodes(heap);
                }
                return;
            }
            let Some((entry, candidate)) = heap.pop(self) else { return };
            match self.attempt_candidate(&candidate, entry, &mut budget) {
                AttemptResult::Started => heap.advance_after_start(self, entry),
                AttemptResult::Reserved => heap.advance_after_reservation(self, entry),
                _ => self.skip_class(entry),
            }
        }
    }

    /// Whether a later group is bound by this group's earliest starts. Against the backlog of flood
    /// control, jobs only yield as they do to each other.
    pub(super) fn needs_strict_protection(&mut self) -> bool {
        self.later_groups_have_guarantees()
            || self.later_groups_may_reserve()
            || self.lower_rank_may_start()
    }

    /// Slack benefits only the group's own tier, so each reservation made with it is moved to the
    /// job's earliest start.
    fn advance_postponed_reservations(&mut self) {
        let scheduler = &*self.scheduler;
        let may_be_postponed = |reservation: &&Reservation| {
            scheduler.config.policy.backfill.slack > 0.0
                && get_priority_group(reservation) == self.group
                && reservation.slot.window.start > scheduler.plan.now
                && scheduler.guarantees.get(reservation.candidate.job).is_none()
        };
        let postponed: Vec<_> =
            self.tentative.iter_reservations().filter(may_be_postponed).cloned().collect();
        for Reservation { candidate, slot, .. } in postponed {
            self.release_reservation(candidate.job);
            let earliest = self.find_earliest_slot(&candidate);
            let earlier = earliest.filter(|it| it.window.start < slot.window.start);
            self.reserve_slot(&candidate, earlier.unwrap_or(slot));
        }
    }

    fn block_nodes(&mut self, heap: &CandidateHeap) {
        let mut blocked_from: BTreeMap<NodeId, Time> = BTreeMap::new();
        let mut blocked_licenses = Vec::new();
        for candidate in heap.find_shortest_per_shape(self) {
            for (node, earliest_start) in self.find_earliest_node_uses(&candidate) {
                blocked_from
                    .entry(node)
                    .and_modify(|at| *at = earliest_start.min(*at))
                    .or_insert(earliest_start);
            }
            blocked_licenses.extend(self.find_licenses_to_block(&candidate));
        }
        let plan = &self.scheduler.plan;
        for (node, start) in blocked_from {
            let (capacity, window) =
                (&plan.get_capacity(node).amounts, Window { start, end: Time::MAX });
            self.tentative.adjust_one(plan, node.into(), Direction::Take, capacity, window);
        }
        // Not in the loop above, where one block would hide the earliest start of the next job.
        for (amounts, window) in blocked_licenses {
            self.tentative.adjust_one(
                plan,
                TimelineId::LICENSES,
                Direction::Take,
                &amounts,
                window,
            );
        }
    }

    /// Returns the total of each license that `candidate` needs, from its earliest start on.
    fn find_licenses_to_block(&mut self, candidate: &Candidate) -> Option<(Vec<i64>, Window)> {
        let counts = candidate.route.shape.licenses.as_ref()?.fixed();
        let window = Window { end: Time::MAX, ..self.find_earliest_slot(candidate)?.window };
        let totals = counts.iter().zip(self.scheduler.config.licenses.iter());
        Some((totals.map(|(count, total)| count.signum() * total).collect(), window))
    }

    /// Returns the earliest time at which `candidate` could use each node that has idle resources
    /// now.
    fn find_earliest_node_uses(&mut self, candidate: &Candidate) -> Vec<(NodeId, Time)> {
        let (shape, now) = (&candidate.route.shape, self.scheduler.plan.now);
        let earliest_starts = |cycle: &SchedulingCycle, from: Time| -> Vec<_> {
            let plan = cycle.plan();
            let earliest_start = |node| {
                plan.get_timeline(node).find_earliest_start(
                    shape.demand(node),
                    from,
                    candidate.planned_duration(),
                )
            };
            plan.iter_nodes_with_idle_cpus(shape)
                .filter_map(|node| Some((node, earliest_start(node)?)))
                .collect()
        };
        let independent_starts = earliest_starts(self, now);
        // Otherwise a job would block every idle node while it waits for other nodes or licenses.
        if (shape.nodes > 1 || shape.licenses.is_some())
            && independent_starts.iter().any(|(_, earliest_start)| *earliest_start == now)
        {
            let joint_start = self.find_earliest_slot(candidate).map(|slot| slot.window.start);
            return joint_start.map_or_else(Vec::new, |from| earliest_starts(self, from));
        }
        independent_starts
    }
}
