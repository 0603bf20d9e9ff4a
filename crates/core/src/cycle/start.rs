//! Starts a job that fits now.

use super::SchedulingCycle;
use crate::admission::Candidate;
use crate::guarantees::Guarantee;
use crate::plan::{Direction, Slot};
use crate::{Allocation, Decision, Duration, JobRef, NodeId, Run, StartKind, Time, Window};

impl SchedulingCycle<'_> {
    pub(super) fn try_start(&mut self, candidate: &Candidate) -> bool {
        let (plan, Candidate { job, route, .. }) = (&self.scheduler.plan, candidate);
        if !self.tentative.fits_now(plan, &route.shape, candidate.planned_duration())
            && !self.tentative.might_start_on_other_route(plan, *job, route)
        {
            return false;
        }
        let had_reservation = self.tentative.get_reservation(*job).is_some();
        let started = self.try_without_reservation(*job, |cycle| cycle.start_if_allowed(candidate));
        self.needs_rerun |= started && had_reservation;
        started
    }

    /// The job must have no reservation.
    pub(super) fn start_if_allowed(&mut self, candidate: &Candidate) -> bool {
        let (route, limit) = (&candidate.route, candidate.planned_duration());
        let window = Window::from_duration(self.now(), limit);
        // Quota is already reserved for a job whose guarantee is due, so ignore reserved usage.
        let is_due = |guarantee: &Guarantee| guarantee.slot.window.start <= window.start;
        let is_due = self.scheduler.guarantees.get(candidate.job).is_some_and(is_due);
        if self.exceeds_limit(candidate, if is_due { Time::MIN } else { window.end }) {
            return false;
        }
        let (limit, limits) =
            (self.extend_time_limit(candidate), &self.scheduler.accounting.limits);
        let is_preferred = |node| {
            limits.prefers_node(route, node).unwrap_or_else(|| self.is_preferred_node(route, node))
        };
        let allocation = self.plan().place_now(&route.shape, limit, is_preferred);
        let Some(mut allocation) = allocation.filter(|it| limits.allows_nodes(route, it)) else {
            return false;
        };
        let window = Window::from_duration(window.start, limit);
        for (node, allocated) in &mut allocation {
            let get_free = || self.plan().get_timeline(*node).get_min_free_during(window);
            route.shape.grow_allocation(*node, allocated, get_free);
        }
        self.commit_start(candidate, Slot { window, allocation });
        true
    }

    /// The longest time limit, in whole minutes, with which a job that accepts a shorter one fits.
    fn extend_time_limit(&self, candidate: &Candidate) -> Duration {
        let (min, max) = (candidate.planned_duration(), candidate.admission.planned_duration());
        if min == max {
            return max;
        }
        let limit = match self.plan().get_backfill_window(&candidate.route.shape, max) {
            window if window >= max => max,
            window => Duration::minutes(window.0 / 60).max(min),
        };
        if self.exceeds_limit(candidate, self.now() + limit) { min } else { limit }
    }

    pub(super) fn commit_start(&mut self, candidate: &Candidate, slot: Slot) {
        let (route, kind) = (&candidate.route, self.classify_start(candidate, &slot.allocation));
        let Some(scheduler) = self.scheduler.get_mut() else {
            self.would_start.insert(candidate.job);
            return self.reserve_slot(candidate, slot);
        };
        let (resources, window) = (slot.get_resources(&route.shape), slot.window);
        self.tentative.mirror(&scheduler.plan, Direction::Take, resources, window);
        let partition = scheduler.config.partitions[route.partition].name.clone();
        let run = Run { start: window.start, allocation: slot.allocation, partition, kind };
        scheduler.decisions.push(Decision::Start(candidate.job, run.clone()));
        scheduler.start_running(candidate.job, run);
        if window.end - window.start < candidate.admission.planned_duration() {
            scheduler.shorten_time_limit(candidate.job, window.end - window.start);
        }
        scheduler.propagate_changes();
    }

    fn classify_start(
        &self,
        Candidate { job, admission, route }: &Candidate,
        allocation: &Allocation,
    ) -> StartKind {
        let owned = admission.routes.iter().find(|route| route.access().owns_nodes);
        let is_guest_node = |node: NodeId| {
            self.scheduler.config.buy_ins.iter().any(|buy_in| buy_in.contains(node))
                && owned.is_none_or(|route| !route.shape.allows(node))
        };
        let is_ahead =
            |(partition, other): &(usize, JobRef)| *partition == route.partition && other != job;
        match route.access().start_kind {
            Some(kind) => kind,
            None if allocation.iter().any(|(node, _)| is_guest_node(*node)) => StartKind::AsGuest,
            None if self.first_blocked.iter().any(is_ahead) => StartKind::Backfilled,
            None => StartKind::InOrder,
        }
    }
}
