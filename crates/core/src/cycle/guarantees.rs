//! Guaranteed start times. A guarantee is a reservation that each cycle re-adds before it schedules
//! anything else in that priority group, so no job of the same or a later group can delay it.

use super::SchedulingCycle;
use crate::admission::Candidate;
use crate::guarantees::{DelayCause, Guarantee, GuaranteeReason, ReservationDelay};
use crate::plan::{ResourceSet, Slot, Timeline, TimelineId};
use crate::queue::PriorityGroup;
use crate::tentative_plan::Reservation;
use crate::{Decision, JobRef, Scheduler, StartKind, Time, Window};

/// Moving a guarantee earlier (compression) searches all nodes, so each cycle does only this many.
const MAX_COMPRESSIONS_PER_CYCLE: usize = 4;

impl Scheduler {
    fn emit_guarantee(&mut self, job: JobRef, start: Time) {
        if !self.is_beyond_horizon(start) && self.guarantees.get(job).is_some() {
            self.decisions.push(Decision::Guarantee { job, start });
        }
    }
}

impl SchedulingCycle<'_> {
    /// Guarantees `slot` to `candidate`, and reserves it.
    pub(super) fn issue_guarantee(
        &mut self,
        candidate: &Candidate,
        slot: Slot,
        reason: GuaranteeReason,
    ) {
        if let Some(scheduler) = self.scheduler.get_mut() {
            scheduler.guarantees.issue(candidate.clone(), slot.clone(), reason);
            scheduler.emit_guarantee(candidate.job, slot.window.start);
        }
        self.reserve_slot(candidate, slot);
    }

    /// Moves the job's guarantee from a route of a later group to that of `candidate`, if it starts
    /// earlier there. A second reservation would compete with the job's own guarantee.
    pub(super) fn transfer_guarantee(&mut self, candidate: &Candidate) {
        let guarantee = self.scheduler.guarantees.get(candidate.job);
        if let Some((start, reason)) = guarantee.map(|it| (it.slot.window.start, it.reason))
            && self.is_committing()
            && self.group.may_guarantee()
            && let Some(slot) = self.find_earliest_slot(candidate)
            && slot.window.start < start
        {
            self.issue_guarantee(candidate, slot, reason);
        }
    }

    /// Reserves the group's guarantees, starts the jobs that fit now, and compresses some of the
    /// rest.
    pub(super) fn apply_guarantees(&mut self) {
        let Scheduler { guarantees, plan, .. } = &*self.scheduler;
        let copy_guarantee = |Guarantee { candidate, slot, .. }: &Guarantee| {
            let might_start =
                self.tentative.fits_now(plan, &candidate.route.shape, candidate.planned_duration());
            (candidate.clone(), slot.clone(), might_start)
        };
        let guaranteed_jobs: Vec<_> =
            guarantees.list_for_group(self.group).into_iter().map(copy_guarantee).collect();
        let reserved: Vec<_> = (guaranteed_jobs.into_iter())
            .filter_map(|(candidate, slot, might_start)| {
                self.reserve_guaranteed_slot(&candidate, slot).then_some((candidate, might_start))
            })
            .collect();
        let (mut waiting, mut some_might_start) = (Vec::new(), false);
        for (candidate, might_start) in reserved {
            if !(might_start && self.start_early(&candidate)) {
                self.record_blocked(&candidate);
                waiting.push(candidate);
                some_might_start |= might_start;
            }
        }
        if self.is_committing() {
            let decision_count = self.scheduler.decisions.len();
            if !self.has_unplanned_jobs {
                self.compress_stale_guarantees(&waiting);
            }
            // The slot that a compressed guarantee vacated may let another guaranteed job start.
            self.needs_rerun |= some_might_start && self.scheduler.decisions.len() > decision_count;
            waiting.iter().for_each(|candidate| self.preempt_for_guaranteed_job(candidate));
        }
    }

    /// Returns whether the job still has a guarantee.
    fn reserve_guaranteed_slot(&mut self, candidate: &Candidate, guaranteed: Slot) -> bool {
        let (plan, shape, limit) =
            (self.plan(), &candidate.route.shape, candidate.planned_duration());
        let window = Window::from_duration(guaranteed.window.start.max(plan.now), limit);
        let is_forbidden = window.start == plan.now && self.exceeds_limit(candidate, window.end);
        if !is_forbidden
            && self.are_nodes_up(&guaranteed)
            && is_free_during(candidate, &guaranteed, window, |id| plan.get_timeline(id))
        {
            self.reserve_slot(candidate, Slot { window, ..guaranteed });
            return true;
        }
        let relocated = plan.find_slot_during(shape, window);
        let slot = relocated
            .or_else(|| plan.find_earliest_slot(shape, limit, plan.now))
            .filter(|_| !is_forbidden);
        self.reschedule_guarantee(candidate, &guaranteed, slot.clone());
        slot.map(|slot| self.reserve_slot(candidate, slot)).is_some()
    }

    /// A restored guarantee has no nodes if they were removed from the cluster.
    fn are_nodes_up(&self, Slot { allocation, .. }: &Slot) -> bool {
        !allocation.is_empty()
            && allocation.iter().all(|(node, _)| self.scheduler.plan.is_up(*node))
    }

    fn reschedule_guarantee(
        &mut self,
        candidate: &Candidate,
        guaranteed: &Slot,
        slot: Option<Slot>,
    ) {
        let from = guaranteed.window.start;
        let delay = (slot.as_ref().map(|slot| slot.window.start))
            .filter(|to| *to > from && !self.scheduler.is_beyond_horizon(from))
            .map(|to| ReservationDelay {
                from,
                to,
                cause: self.find_delay_cause(candidate, guaranteed),
            });
        let Some(scheduler) = self.scheduler.get_mut() else { return };
        if let (Some(slot), Some(guarantee)) = (slot, scheduler.guarantees.get_mut(candidate.job)) {
            let start = slot.window.start;
            (guarantee.slot, guarantee.last_delay) = (slot, delay.or(guarantee.last_delay));
            scheduler.emit_guarantee(candidate.job, start);
        } else {
            scheduler.guarantees.revoke(candidate.job, scheduler.plan.now);
        }
    }

    fn find_delay_cause(&self, candidate: &Candidate, guaranteed: &Slot) -> DelayCause {
        let (scheduler, window) = (&*self.scheduler, guaranteed.window);
        let nodes = || guaranteed.allocation.iter().map(|(node, _)| *node);
        let resources = guaranteed.get_resources(&candidate.route.shape);
        let competes = |other: ResourceSet| resources.intersects(other);
        let mut maintenance =
            scheduler.config.windows.iter().filter(|it| it.window.overlaps(window));
        let mut reservations = (self.tentative.iter_reservations())
            .filter(|it| it.slot.window.overlaps(window) && competes(it.resources()));
        let is_pool_conflict = |slot: &Slot| {
            slot.window.overlaps(window) && competes(ResourceSet::on_nodes(&slot.allocation))
        };
        if !self.are_nodes_up(guaranteed) {
            DelayCause::NodeUnavailable
        } else if maintenance.any(|node_group| nodes().any(|node| node_group.contains(node))) {
            DelayCause::Maintenance
        } else if !is_free_during(candidate, guaranteed, window, |id| {
            scheduler.plan.get_committed(id)
        }) {
            let mut started = scheduler.decisions.iter().filter_map(|decision| match decision {
                Decision::Start(job, _) => Some(scheduler.jobs.get_running(*job)?.1),
                _ => None,
            });
            match started.rfind(|running| competes(running.resources())).map(|it| it.run.kind) {
                Some(StartKind::FromPool) => DelayCause::InteractivePool,
                Some(_) => DelayCause::HigherTier,
                None => DelayCause::Overrun,
            }
        } else if reservations.clone().any(|it| get_priority_group(it) < self.group) {
            DelayCause::HigherTier
        } else if reservations.next().is_none()
            && self.pool_layout.reservations.iter().any(is_pool_conflict)
        {
            DelayCause::InteractivePool
        } else {
            DelayCause::EarlierGuarantee
        }
    }

    fn start_early(&mut self, candidate: &Candidate) -> bool {
        let started =
            self.try_without_reservation(candidate.job, |cycle| cycle.start_if_allowed(candidate));
        if started {
            // The vacated slot may let another guaranteed job start.
            self.needs_rerun |= self.tentative.iter_reservations().next().is_some();
            self.handle_activated_classes();
        }
        started
    }

    /// Compresses the guarantees that have gone longest without it, if resources were released
    /// since.
    fn compress_stale_guarantees(&mut self, candidates: &[Candidate]) {
        let guarantees = &self.scheduler.guarantees;
        let get_generation =
            |job: &JobRef| guarantees.get(*job).map(|it| it.compressed_at_generation);
        let jobs = candidates.iter().map(|candidate| candidate.job);
        let mut stale: Vec<_> = jobs
            .filter(|job| get_generation(job) < Some(guarantees.release_generation()))
            .collect();
        stale.sort_by_key(get_generation);
        stale
            .into_iter()
            .take(MAX_COMPRESSIONS_PER_CYCLE)
            .for_each(|job| self.compress_guarantee(job));
    }

    /// Moves the guarantee of `job` earlier, if the plan now has an earlier slot.
    fn compress_guarantee(&mut self, job: JobRef) {
        let Some(Reservation { candidate, mut slot, .. }) = self.release_reservation(job) else {
            return;
        };
        let earlier = (self.plan().find_earliest_slot(
            &candidate.route.shape,
            candidate.planned_duration(),
            self.now(),
        ))
        .filter(|earliest| {
            earliest.window.start < slot.window.start && !self.exceeds_limit(&candidate, Time::MAX)
        });
        let is_moved = earlier.is_some();
        if let Some(earlier) = earlier {
            slot = earlier;
            self.needs_rerun |= slot.window.start == self.now();
        }
        if let Some(scheduler) = self.scheduler.get_mut() {
            scheduler.guarantees.record_compression(job, slot.clone());
            if is_moved {
                scheduler.emit_guarantee(job, slot.window.start);
            }
        }
        self.reserve_slot(&candidate, slot);
    }
}

pub(super) fn get_priority_group(reservation: &Reservation) -> PriorityGroup {
    PriorityGroup::from_route(&reservation.candidate.route, true)
}

/// Whether what `candidate` would hold in `slot` is free throughout `window`.
fn is_free_during<'a>(
    candidate: &Candidate,
    slot: &Slot,
    window: Window,
    get_timeline: impl Fn(TimelineId) -> &'a Timeline,
) -> bool {
    let mut resources = slot.get_resources(&candidate.route.shape).iter();
    resources.all(|(id, amounts)| get_timeline(id).get_min_free_during(window).covers(amounts))
}
