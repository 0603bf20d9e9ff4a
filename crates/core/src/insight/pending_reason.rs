//! The reason why a job is pending. For a queued job, the checks that blocked it in a dry run are
//! repeated for their values.

use crate::admission::{Admission, Route};
use crate::cycle::{DryRunView, PlannedJob};
use crate::guarantees::GuaranteeReason;
use crate::jobs::{BlockReason, TaskState};
use crate::{
    BlockingReservation, Duration, JobId, JobRef, NodeCounts, PendingReason, ReservationOwner,
    Scheduler, Time,
};

impl Scheduler {
    /// `None` if `job` is not pending or the next cycle will start it. For an array, returns the
    /// reason of its first pending task. The first call after an event runs a dry-run cycle.
    pub fn get_pending_reason(&self, job: JobRef) -> Option<PendingReason> {
        let id = self.jobs.resolve_first_pending(job);
        let record = self.jobs.get_record(id)?;
        match &record.state {
            TaskState::Running(_) => None,
            TaskState::Queued(eligibility) => self.get_queued_reason(id, eligibility.eligible),
            TaskState::Unblocked => self.get_unsplit_task_reason(id.id),
            TaskState::Blocked(BlockReason::Unconfirmed) => {
                // With per-task conditions, that of the array's first task may still be unmet.
                let task = id.task.or_else(|| self.jobs.get_unsplit_tasks(id.id)?.first());
                let reason = self.dependency_evaluator().evaluate(&record.job, task);
                Some(self.explain_block(&reason.unwrap_or(BlockReason::Unconfirmed)))
            }
            TaskState::Blocked(reason) => Some(self.explain_block(reason)),
        }
    }

    /// The guaranteed or backfill reservation of `job`, if it has one.
    pub fn get_reservation(&self, job: JobRef) -> Option<PlannedJob> {
        let job = self.jobs.resolve_first_pending(job);
        let guaranteed = self.guarantees.get(job).map(|it| PlannedJob::new(job, &it.slot));
        let reserved = || {
            self.with_dry_run(None, |view| {
                Some(PlannedJob::new(job, &view.tentative.get_reservation(job)?.slot))
            })
        };
        guaranteed.or_else(reserved).filter(|it| !self.is_beyond_horizon(it.start))
    }

    pub fn get_planned_start(&self, job: JobRef) -> Option<Time> {
        self.get_reservation(job).map(|it| it.start)
    }

    pub(super) fn explain_block(&self, block: &BlockReason) -> PendingReason {
        let mut reason = block.to_pending_reason(self.now());
        if let PendingReason::DependencyNeverSatisfied { cause, failed_tasks } = &mut reason {
            *failed_tasks = self.dependency_evaluator().get_failed_tasks(*cause);
        }
        reason
    }

    /// An unsplit task is blocked by the throttle, or is behind the array's queued tasks.
    fn get_unsplit_task_reason(&self, id: JobId) -> Option<PendingReason> {
        let (array, job) = (self.jobs.get_array(id)?, self.get_job(id.into())?);
        if let Some(limit) = job.array.as_ref()?.throttle.filter(|_| array.is_throttled(job)) {
            return Some(PendingReason::ArrayThrottle { limit });
        }
        let last = self
            .jobs
            .iter_pending_split_tasks(id)
            .rfind(|task| self.jobs.get_eligibility(*task).is_some())?;
        let behind =
            PendingReason::Priority { nodes: NodeCounts::default(), blocking_reservation: None };
        Some(self.get_queued_reason(last, false).unwrap_or(behind))
    }

    /// `None` if the next cycle will start `job`.
    fn get_queued_reason(&self, job: JobRef, eligible: bool) -> Option<PendingReason> {
        let admission = &self.jobs.get(job)?.admission;
        self.with_dry_run(Some(job), |view| {
            if view.result.would_start.contains(&job) {
                return None;
            }
            if let Some(GuaranteeReason::Preempting(deadline)) =
                self.guarantees.get(job).map(|it| it.reason)
                && deadline >= self.now()
            {
                return Some(PendingReason::Preempting { remaining: deadline - self.now() });
            }
            // A hard limit is the reason only if it blocks every route.
            let (mut open_routes, mut hard_limit) = (Vec::new(), None);
            for route in &admission.routes {
                match view.find_limit_violation(admission, route) {
                    None => open_routes.push(route),
                    Some(reason @ PendingReason::Limit(_)) => {
                        hard_limit = hard_limit.or(Some(reason))
                    }
                    pool_limit => return pool_limit,
                }
            }
            open_routes.retain(|route| self.plan.has_enough_nodes_up(&route.shape));
            if open_routes.is_empty() && hard_limit.is_some() {
                return hard_limit;
            }
            if admission.is_confined_to_reservation() {
                let windows = admission
                    .iter_reservation_indexes()
                    .map(|it| &self.config.windows[it as usize]);
                let first = windows.min_by_key(|it| it.window.start)?;
                let remaining = (first.window.start - self.now()).max(Duration::ZERO);
                return Some(PendingReason::AdvanceReservation {
                    name: first.name.clone(),
                    remaining,
                });
            }
            let reserved_route = view.own_reservation.as_ref().map(|it| it.candidate.route.clone());
            let routes = open_routes.into_iter();
            if let Some(route) =
                reserved_route.as_ref().or(routes.min_by_key(|route| !route.access().is_primary))
            {
                return Some(explain_route(view, job, admission, route, eligible));
            }
            let (nodes, _) =
                view.get_availability(&admission.routes.first()?.shape, admission.min_duration());
            Some(PendingReason::NodesUnavailable { nodes })
        })
    }
}

/// The reason of a job that is within its limits, and has enough nodes up on `route`.
fn explain_route(
    view: &mut DryRunView,
    job: JobRef,
    admission: &Admission,
    route: &Route,
    eligible: bool,
) -> PendingReason {
    let limit = admission.min_duration();
    let (nodes, blocking_reservation) = view.get_availability(&route.shape, limit);
    // A license that is only reserved is the reason if the nodes are not.
    if let Some(shortage) = view.find_license_shortage(&route.shape, limit)
        && (shortage.used.saturating_add(shortage.requested) > shortage.total
            || nodes.free >= nodes.needed)
    {
        return PendingReason::Licenses(shortage);
    }
    let exhausted_scope =
        view.scheduler.queue.find_exhausted_scope(admission).filter(|_| !eligible);
    let is_first = view.result.first_blocked.contains(&job);
    match (blocking_reservation, exhausted_scope) {
        (
            Some(BlockingReservation {
                owner: ReservationOwner::Maintenance(name),
                fits_before: Some(fits_before),
            }),
            _,
        ) => PendingReason::Maintenance { name, fits_before },
        (_, Some((scope, limit))) => PendingReason::NotEligible { scope, limit, nodes },
        (None | Some(BlockingReservation { owner: ReservationOwner::InteractivePool, .. }), _)
            if is_first =>
        {
            PendingReason::Resources { nodes }
        }
        (blocking_reservation, _) => PendingReason::Priority { nodes, blocking_reservation },
    }
}
