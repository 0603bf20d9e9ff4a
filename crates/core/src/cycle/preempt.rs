//! Preemption. Victims are stopped only if the preemptor then fits. The freed resources are
//! guaranteed to the preemptor, so a requeued victim cannot take them back.

use super::SchedulingCycle;
use super::victims::{choose_victims, find_victims, list_after_dependencies, may_displace_tier};
use crate::admission::Candidate;
use crate::guarantees::GuaranteeReason;
use crate::plan::Direction;
use crate::queue::{JobClass, PriorityGroup};
use crate::tentative_plan::Reservation;
use crate::{Decision, JobRef, Time, Window};

impl SchedulingCycle<'_> {
    pub(super) fn may_preempt_in(&self, group: PriorityGroup) -> bool {
        if self.may_preempt_externally_in(group) {
            return true;
        }
        let Some((lowest_tier, _)) = self.scheduler.running.iter_preemptible().next() else {
            return false;
        };
        let may_displace =
            |class: &JobClass| may_displace_tier(&class.admission, &class.route, lowest_tier);
        self.is_committing()
            && group.may_reserve()
            && self.scheduler.queue.iter_group(group).any(may_displace)
    }

    /// Tries to start a job earlier than its guaranteed start by preemption.
    pub(super) fn preempt_for_guaranteed_job(&mut self, candidate: &Candidate) {
        let reason = self.scheduler.guarantees.get(candidate.job).map(|guarantee| guarantee.reason);
        if self.tentative.get_reservation(candidate.job).is_none()
            || self.try_start_over_victims(candidate)
        {
            return;
        }
        if self.scheduler.running.has_preemptible_jobs()
            && !matches!(reason, Some(GuaranteeReason::Preempting(deadline)) if deadline >= self.now())
            && let Some(reservation) = self.tentative.get_reservation(candidate.job)
        {
            let latest = reservation.slot.window.start;
            self.try_without_reservation(candidate.job, |cycle| {
                cycle.preempt_for(candidate, latest)
            });
        }
    }

    /// Returns whether victims were preempted so that `candidate` starts before `latest`.
    pub(super) fn preempt_for(&mut self, candidate: &Candidate, latest: Time) -> bool {
        let (route, limit) = (&candidate.route, candidate.planned_duration());
        let cache_key = (route.shape.id, route.tier, candidate.admission.is_preemptible());
        if !self.scheduler.running.has_preemptible_jobs()
            || !self.is_committing()
            || !self.group.may_reserve()
            || self.failed_preemptions.get(&cache_key).is_some_and(|shortest| *shortest <= limit)
            || self.exceeds_limit(candidate, Time::MAX)
        {
            return false;
        }
        let Some(victims) = choose_victims(
            self.plan(),
            candidate,
            &find_victims(&self.scheduler, &self.pool_layout, candidate),
            latest,
        ) else {
            if latest == Time::MAX
                && list_after_dependencies(&self.scheduler, candidate.job).is_empty()
            {
                self.failed_preemptions.insert(cache_key, limit);
            }
            return false;
        };
        let deadlines = victims.into_iter().filter_map(|job| self.preempt_job(job, candidate.job));
        let last_deadline = deadlines.max().unwrap_or(self.now());
        self.needs_rerun = true;
        let Some(slot) = self.find_earliest_slot(candidate) else { return false };
        self.issue_guarantee(candidate, slot, GuaranteeReason::Preempting(last_deadline));
        true
    }

    /// Returns the deadline by which `job` must end.
    fn preempt_job(&mut self, job: JobRef, preemptor: JobRef) -> Option<Time> {
        let scheduler = self.scheduler.get_mut()?;
        let (task, running) = scheduler.jobs.get_running(job)?;
        let (deadline, end) =
            (scheduler.plan.now + task.admission.association.rules.grace, running.end);
        let requeue = task.is_requeued_on_preemption();
        scheduler.decisions.push(Decision::Preempt { job, preemptor, deadline, requeue });
        scheduler.preempt(job, deadline);
        let (_, running) = scheduler.jobs.get_running(job)?;
        let freed_window = Window { start: running.end, end };
        self.tentative.mirror(
            &scheduler.plan,
            Direction::Return,
            running.resources(),
            freed_window,
        );
        Some(deadline)
    }

    /// An owner's reservation starts after the time limits of preemptible guests, which may be days
    /// away. Reserves the interval until then, because if other guests filled it, preemption could
    /// never make the owner's job fit.
    pub(super) fn protect_owners_from_guests(&mut self) {
        if !self.scheduler.running.has_preemptible_jobs() || self.plans_all {
            return;
        }
        let (scheduler, tentative) = (&*self.scheduler, &mut *self.tentative);
        let plan = &scheduler.plan;
        let owner_reservations =
            tentative.iter_reservations().filter(|it| it.candidate.route.access().owns_nodes);
        for Reservation { candidate, slot, .. } in owner_reservations.cloned().collect::<Vec<_>>() {
            let (shape, transaction) = (&candidate.route.shape, tentative.begin());
            tentative.adjust(plan, Direction::Return, slot.get_resources(shape), slot.window);
            for (id, victims) in find_victims(scheduler, &self.pool_layout, &candidate) {
                for victim in victims {
                    tentative.adjust_one(
                        plan,
                        id,
                        Direction::Return,
                        victim.amounts,
                        victim.freed_window,
                    );
                }
            }
            let earliest = tentative.view(plan).find_earliest_slot(
                shape,
                candidate.planned_duration(),
                plan.now,
            );
            tentative.roll_back(plan, transaction);
            if let Some(earlier) = earliest.filter(|it| it.window.start < slot.window.start) {
                let window = Window { end: slot.window.start, ..earlier.window };
                tentative.adjust(plan, Direction::Take, earlier.get_resources(shape), window);
            }
        }
    }
}
