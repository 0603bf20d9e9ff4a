//! The reservations of one scheduling cycle, on top of the committed plan.
//!
//! Every change goes through [`TentativePlan`], which keeps the timelines, the reserved quota and
//! the search cache consistent, and can roll a transaction back.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::admission::{Candidate, Route};
use crate::limits::ReservedUsage;
use crate::plan::{Direction, Overlay, Plan, PlanView, ResourceSet, SearchCache, Slot, TimelineId};
use crate::shape::Shape;
use crate::{Duration, JobRef, ResourceVector, Window};

/// Resources reserved for a pending job for the rest of the cycle.
#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub candidate: Candidate,
    pub slot: Slot,
    /// Set only if the job has hard limits, whose reserved quota depends on it.
    pub is_guaranteed: bool,
}

impl Reservation {
    pub fn resources(&self) -> ResourceSet<'_> {
        self.slot.get_resources(&self.candidate.route.shape)
    }
}

#[derive(Debug, Default)]
pub(crate) struct TentativePlan {
    overlay: Overlay,
    reservations: IndexMap<JobRef, Reservation, FxBuildHasher>,
    reserved_usage: ReservedUsage,
    /// Jobs that have had a reservation on one route, and have another route.
    multi_route_jobs: FxHashSet<JobRef>,
    search: SearchCache,
    /// The inverse of each change since the outermost open transaction began.
    undo_log: Vec<Change>,
    open_transaction_count: usize,
}

#[derive(Debug)]
enum Change {
    Adjust { id: TimelineId, direction: Direction, amounts: ResourceVector, window: Window },
    SetReservation(JobRef, Option<Reservation>),
}

/// An open transaction. Transactions may nest.
#[must_use = "a transaction must be committed or rolled back"]
pub(crate) struct Transaction {
    undo_log_len: usize,
}

impl TentativePlan {
    /// Discards every reservation, keeping the buffers. Call it whenever `plan` has changed.
    pub fn reset(&mut self, plan: &Plan) {
        self.overlay.reset(plan);
        self.reservations.clear();
        self.reserved_usage.clear();
        self.multi_route_jobs.clear();
        self.search.invalidate();
    }

    #[inline]
    pub fn view<'a>(&'a self, plan: &'a Plan) -> PlanView<'a> {
        PlanView::new(plan, &self.overlay)
    }

    pub fn get_reservation(&self, job: JobRef) -> Option<&Reservation> {
        self.reservations.get(&job)
    }

    pub fn iter_reservations(&self) -> impl Iterator<Item = &Reservation> + Clone {
        self.reservations.values()
    }

    pub fn reserved_usage(&self) -> &ReservedUsage {
        &self.reserved_usage
    }

    /// Changes whenever resources are released, after which a job that did not fit may fit.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.search.generation()
    }

    pub fn begin(&mut self) -> Transaction {
        self.open_transaction_count += 1;
        Transaction { undo_log_len: self.undo_log.len() }
    }

    pub fn commit(&mut self, _: Transaction) {
        self.open_transaction_count -= 1;
        if self.open_transaction_count == 0 {
            self.undo_log.clear();
        }
    }

    pub fn roll_back(&mut self, plan: &Plan, transaction: Transaction) {
        while self.undo_log.len() > transaction.undo_log_len
            && let Some(change) = self.undo_log.pop()
        {
            match change {
                Change::Adjust { id, direction, amounts, window } => {
                    self.adjust_timeline(plan, id, direction, &amounts, window);
                }
                Change::SetReservation(job, previous) => _ = self.swap_reservation(job, previous),
            }
        }
        self.commit(transaction);
    }

    pub fn add_reservation(&mut self, plan: &Plan, reservation: Reservation) {
        self.adjust(plan, Direction::Take, reservation.resources(), reservation.slot.window);
        let Candidate { job, admission, .. } = &reservation.candidate;
        self.multi_route_jobs.extend((admission.routes.len() > 1).then_some(*job));
        let job = *job;
        let previous = self.swap_reservation(job, Some(reservation));
        self.log(|| Change::SetReservation(job, previous));
    }

    pub fn remove_reservation(&mut self, plan: &Plan, job: JobRef) -> Option<Reservation> {
        let reservation = self.swap_reservation(job, None)?;
        self.log(|| Change::SetReservation(job, Some(reservation.clone())));
        self.adjust(plan, Direction::Return, reservation.resources(), reservation.slot.window);
        Some(reservation)
    }

    /// Takes or returns `resources` during `window` on behalf of no job.
    pub fn adjust(
        &mut self,
        plan: &Plan,
        direction: Direction,
        resources: ResourceSet,
        window: Window,
    ) {
        for (id, amounts) in resources.iter() {
            self.adjust_one(plan, id, direction, amounts, window);
        }
    }

    /// Like [`TentativePlan::adjust`], on one timeline.
    pub fn adjust_one(
        &mut self,
        plan: &Plan,
        id: TimelineId,
        direction: Direction,
        amounts: &[i64],
        window: Window,
    ) {
        self.adjust_timeline(plan, id, direction, amounts, window);
        let direction = direction.reverse();
        self.log(|| Change::Adjust { id, direction, amounts: amounts.into(), window });
    }

    /// Repeats a change that the cycle made to the committed `plan`. It is never rolled back.
    pub fn mirror(
        &mut self,
        plan: &Plan,
        direction: Direction,
        resources: ResourceSet,
        window: Window,
    ) {
        self.overlay.mirror(plan, direction, resources, window);
        if direction == Direction::Return {
            self.search.invalidate();
        }
    }

    #[inline]
    pub fn fits_now(&mut self, plan: &Plan, shape: &Shape, limit: Duration) -> bool {
        self.search.fits_now(PlanView::new(plan, &self.overlay), shape, limit)
    }

    /// An upper bound on the longest time limit with which a shape could start now. `get_shape` is
    /// called only if no bound is cached.
    #[inline]
    pub fn get_max_backfill_window<'a>(
        &mut self,
        plan: &Plan,
        shape_id: usize,
        get_shape: impl FnOnce() -> &'a Shape,
    ) -> Duration {
        self.search.get_cached_backfill_window(shape_id).unwrap_or_else(|| {
            self.search.find_backfill_window(PlanView::new(plan, &self.overlay), get_shape())
        })
    }

    #[inline]
    pub fn get_cached_backfill_window(&self, shape_id: usize) -> Option<Duration> {
        self.search.get_cached_backfill_window(shape_id)
    }

    pub fn find_earliest_slot(&mut self, plan: &Plan, candidate: &Candidate) -> Option<Slot> {
        let view = PlanView::new(plan, &self.overlay);
        self.search.find_earliest_slot(view, &candidate.route.shape, candidate.planned_duration())
    }

    #[inline]
    pub fn has_multi_route_jobs(&self) -> bool {
        !self.multi_route_jobs.is_empty()
    }

    /// Whether `job` might start on `route` if its reservation on another route were removed.
    pub fn might_start_on_other_route(&self, plan: &Plan, job: JobRef, route: &Route) -> bool {
        self.multi_route_jobs.contains(&job) && plan.has_enough_fitting_nodes(&route.shape)
    }

    fn adjust_timeline(
        &mut self,
        plan: &Plan,
        id: TimelineId,
        direction: Direction,
        amounts: &[i64],
        window: Window,
    ) {
        self.overlay.adjust(plan, id, direction, amounts, window);
        // Cached results stay valid as bounds only while free amounts decrease.
        if amounts.iter().any(|amount| direction as i64 * amount > 0) {
            self.search.invalidate();
        }
    }

    /// Replaces the entry of `job` and its reserved quota, and returns the previous entry.
    fn swap_reservation(&mut self, job: JobRef, new: Option<Reservation>) -> Option<Reservation> {
        let previous = self.reservations.swap_remove(&job);
        if let Some(Reservation { candidate, .. }) = &previous {
            self.reserved_usage.remove(&candidate.route.quotas, job);
        }
        if let Some(reservation) = new {
            let start = reservation.is_guaranteed.then_some(reservation.slot.window.start);
            self.reserved_usage.insert(&reservation.candidate.route.quotas, job, start);
            self.reservations.insert(job, reservation);
        }
        previous
    }

    fn log(&mut self, build_inverse: impl FnOnce() -> Change) {
        if self.open_transaction_count > 0 {
            self.undo_log.push(build_inverse());
        }
    }
}
