//! Early exit from a scheduling cycle.
//!
//! A reservation matters only if a lower-priority job could otherwise start. While free resources
//! only decrease, a job class that does not fit now will not fit later in the cycle. One cursor
//! therefore scans the classes once, stopping at any that still fits, and the cycle ends when the
//! cursor is exhausted.

use super::{ReservationBudget, SchedulingCycle};
use crate::plan::Plan;
use crate::queue::{JobClass, JobClassTable, PriorityGroup};
use crate::tentative_plan::TentativePlan;

#[derive(Clone, Copy, Debug)]
pub(super) struct RunnableCursor {
    /// The group and the index of the next class to check. `None` if the cursor is exhausted.
    position: Option<(PriorityGroup, usize)>,
    /// The cursor restarts if [`TentativePlan::generation`] differs from this.
    generation: u64,
}

impl Default for RunnableCursor {
    fn default() -> RunnableCursor {
        RunnableCursor { position: Some((PriorityGroup::FIRST, 0)), generation: 0 }
    }
}

/// Returns `false` only if the first job of the class cannot start now, even without its
/// reservation on another route.
#[inline(always)]
pub(super) fn might_start(
    classes: &JobClassTable,
    class_index: usize,
    plan: &Plan,
    tentative: &mut TentativePlan,
) -> bool {
    classes.might_fit(class_index, plan, tentative)
        || (tentative.has_multi_route_jobs()
            && might_switch_route(&classes[class_index], plan, tentative))
}

#[inline]
fn might_switch_route(class: &JobClass, plan: &Plan, tentative: &TentativePlan) -> bool {
    class
        .first
        .is_some_and(|(_, job)| tentative.might_start_on_other_route(plan, job, &class.route))
}

impl SchedulingCycle<'_> {
    pub(super) fn should_continue(&mut self, budget: ReservationBudget) -> bool {
        !self.is_committing()
            || budget.may_issue_guarantees()
            || self.find_runnable_group() == Some(self.group)
            || self.may_preempt_in(self.group)
            // Protection would reserve without deferral, and so in another order than this group.
            || (budget.depth > 0 && budget.slack > 0.0 && self.needs_strict_protection())
    }

    /// A start may have made other jobs ready, even in groups that were already scheduled.
    pub(super) fn handle_activated_classes(&mut self) {
        self.runnable_cursor = RunnableCursor::default();
        self.needs_rerun |=
            self.scheduler.queue.activated().iter().any(|(group, _)| *group < self.group);
    }

    pub(super) fn later_groups_may_act(&mut self) -> bool {
        self.iter_later_groups().next().is_some()
            && (self.later_groups_have_guarantees()
                || self.later_groups_may_reserve()
                || self.has_runnable_later_group())
    }

    pub(super) fn later_groups_have_guarantees(&self) -> bool {
        self.scheduler.guarantees.iter().any(|it| it.priority_group() > self.group)
    }

    pub(super) fn later_groups_need_full_plan(&self) -> bool {
        self.iter_later_groups()
            .any(|group| self.may_serve_overdue_in(group) || self.may_preempt_in(group))
    }

    /// Whether a job could start that has a lower access class or tier, as opposed to one that is
    /// only ineligible under flood control.
    pub(super) fn lower_rank_may_start(&mut self) -> bool {
        let rank = (self.group.access_class, self.group.tier);
        self.has_runnable_later_group()
            && self.iter_later_groups().any(|it| (it.access_class, it.tier) != rank)
    }

    fn iter_later_groups(&self) -> impl Iterator<Item = PriorityGroup> + '_ {
        let next_group = |group: &PriorityGroup| self.scheduler.queue.find_next_group(Some(*group));
        std::iter::successors(next_group(&self.group), next_group)
    }

    pub(super) fn later_groups_may_reserve(&self) -> bool {
        self.later_groups_need_full_plan()
            || self
                .iter_later_groups()
                .any(|group| self.compute_budget(group).may_issue_guarantees())
    }

    pub(super) fn has_runnable_later_group(&mut self) -> bool {
        if self.get_cursor_position().is_some_and(|(group, _)| group <= self.group) {
            self.move_cursor_past(self.group);
        }
        self.find_runnable_group().is_some()
    }

    /// Returns the first group, from the current one on, in which some job could start.
    pub(super) fn find_runnable_group(&mut self) -> Option<PriorityGroup> {
        loop {
            let (group, start_index) = self.get_cursor_position()?.max((self.group, 0));
            if let Some(class_index) = self.find_runnable_class(group, start_index) {
                self.runnable_cursor.position = Some((group, class_index));
                return Some(group);
            }
            self.move_cursor_past(group);
        }
    }

    fn get_cursor_position(&mut self) -> Option<(PriorityGroup, usize)> {
        let generation = self.tentative.generation();
        if self.runnable_cursor.generation != generation {
            self.runnable_cursor = RunnableCursor { generation, ..RunnableCursor::default() };
        }
        self.runnable_cursor.position
    }

    fn move_cursor_past(&mut self, group: PriorityGroup) {
        self.runnable_cursor.position =
            self.scheduler.queue.find_next_group(Some(group)).map(|next| (next, 0));
    }

    fn find_runnable_class(&mut self, group: PriorityGroup, start_index: usize) -> Option<usize> {
        // Until the pool is lent, its reservations hide the resources that a borrower could use.
        let ignores_reservations = group.access().borrows_pool && !self.is_pool_lent;
        let (scheduler, tentative) = (&*self.scheduler, &mut *self.tentative);
        let (plan, classes) = (&scheduler.plan, scheduler.queue.get_classes(group)?);
        let may_skip = !ignores_reservations && !tentative.has_multi_route_jobs();
        let is_runnable = |class_index: usize, tentative: &mut TentativePlan| {
            if !ignores_reservations && !might_start(classes, class_index, plan, tentative) {
                return false;
            }
            let class @ JobClass { admission, route, limit, .. } = &classes[class_index];
            if class.first.is_none()
                || (group == self.group && self.exhausted_classes.contains(class_index))
            {
                return false;
            }
            let fits = match ignores_reservations {
                true => plan.has_enough_fitting_nodes(&route.shape),
                false => tentative.fits_now(plan, &route.shape, *limit),
            };
            (fits
                && scheduler
                    .find_limit_violation(tentative, admission, route, plan.now + *limit)
                    .is_none())
                || might_switch_route(class, plan, tentative)
        };
        let mut index = start_index;
        loop {
            if may_skip {
                index = classes.skip_known_unfitting(index, plan, tentative);
            }
            if index >= classes.len() {
                return None;
            }
            if is_runnable(index, tentative) {
                return Some(index);
            }
            index += 1;
        }
    }
}
