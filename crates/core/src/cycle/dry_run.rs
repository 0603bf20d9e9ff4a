//! Cycles that change nothing, for explanations and for a plan of the whole queue.

use super::{SchedulerAccess, SchedulingCycle};
use crate::admission::{Admission, Route};
use crate::plan::{PlanView, Slot};
use crate::tentative_plan::{Reservation, TentativePlan};
use crate::workspace::{DryRunResult, Workspace};
use crate::{Allocation, JobRef, NodeId, PendingReason, Scheduler, Time, Window};

/// When and where a pending job is planned to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedJob {
    pub job: JobRef,
    pub start: Time,
    pub end: Time,
    pub allocation: Allocation,
}

impl PlannedJob {
    pub(crate) fn new(job: JobRef, Slot { window, allocation }: &Slot) -> PlannedJob {
        PlannedJob { job, start: window.start, end: window.end, allocation: allocation.clone() }
    }
}

/// The plan after a dry run, as one job sees it: with every reservation except its own.
pub(crate) struct DryRunView<'a> {
    pub scheduler: &'a Scheduler,
    pub plan: PlanView<'a>,
    pub tentative: &'a TentativePlan,
    pub own_reservation: Option<Reservation>,
    pub result: &'a mut DryRunResult,
}

impl Scheduler {
    /// Plans a start for every queued job from time limits, in priority order and with no slack.
    /// Omits jobs blocked by a hard limit or by a job with no time limit.
    pub fn plan_all(&self) -> Vec<PlannedJob> {
        let mut tentative = TentativePlan::default();
        SchedulingCycle {
            plans_all: true,
            ..SchedulingCycle::new(SchedulerAccess::DryRun(self), &mut tentative)
        }
        .run();
        let planned =
            tentative.iter_reservations().map(|it| PlannedJob::new(it.candidate.job, &it.slot));
        planned.filter(|planned| !self.is_beyond_horizon(planned.start)).collect()
    }

    /// Calls `inspect` with the view of `requester`. The dry run is cached until the next event.
    pub(crate) fn with_dry_run<T>(
        &self,
        requester: Option<JobRef>,
        inspect: impl FnOnce(&mut DryRunView) -> T,
    ) -> T {
        let mut workspace = self.workspace.take();
        let Workspace { tentative, dry_run } = &mut *workspace;
        let result = dry_run.get_or_insert_with(|| self.run_dry(tentative));
        let transaction = tentative.begin();
        let own_reservation =
            requester.and_then(|job| tentative.remove_reservation(&self.plan, job));
        let plan = tentative.view(&self.plan);
        let output =
            inspect(&mut DryRunView { scheduler: self, plan, tentative, own_reservation, result });
        tentative.roll_back(&self.plan, transaction);
        self.workspace.put(workspace);
        output
    }

    fn run_dry(&self, tentative: &mut TentativePlan) -> DryRunResult {
        let mut cycle = SchedulingCycle::new(SchedulerAccess::DryRun(self), tentative);
        cycle.run();
        let mut result = DryRunResult {
            would_start: cycle.would_start,
            earliest_starts: cycle.earliest_starts,
            first_blocked: cycle.first_blocked.into_iter().map(|(_, job)| job).collect(),
            pool_reservations: cycle.pool_layout.reservations,
            ..DryRunResult::default()
        };
        for Reservation { candidate, slot, .. } in tentative.iter_reservations() {
            for (node, _) in &slot.allocation {
                result
                    .reservations_by_node
                    .entry(*node)
                    .or_default()
                    .push((slot.window, candidate.job));
            }
        }
        result
    }
}

impl DryRunView<'_> {
    /// Returns a hard limit or pool limit that forbids a start now, regardless of free resources.
    pub fn find_limit_violation(
        &self,
        admission: &Admission,
        route: &Route,
    ) -> Option<PendingReason> {
        let end = self.plan.now + admission.min_duration();
        self.scheduler.find_limit_violation(self.tentative, admission, route, end)
    }

    /// The other pending jobs that have a reservation on `node`.
    pub fn iter_node_reservations(&self, node: NodeId) -> impl Iterator<Item = (Window, JobRef)> {
        let requester = self.own_reservation.as_ref().map(|it| it.candidate.job);
        let reservations = self.result.reservations_by_node.get(&node).into_iter().flatten();
        reservations.copied().filter(move |(_, job)| Some(*job) != requester)
    }
}
