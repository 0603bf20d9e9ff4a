//! Queries that read the scheduler's state directly. Those that need a dry run are in `insight`.

use std::sync::Arc;

use super::Scheduler;
use crate::jobs::{BlockReason, RunningJob, Task, TaskState};
use crate::plan::TimelineId;
use crate::policy::PreemptionRule;
use crate::queue::{JobClassKey, PriorityGroup};
use crate::scheduler::Accounting;
use crate::{
    AdmissionError, Allocation, Cluster, Duration, Job, JobId, JobRef, LicenseUsage, Name, NodeId,
    NodeState, PendingReason, Policy, PoolState, PriorityBreakdown, PriorityFactor, Request,
    ReservationDelay, ResolvedJob, ResourceVector, Resources, Run, Share, TaskSet, Time,
};

impl Scheduler {
    pub fn cluster(&self) -> &Cluster {
        &self.config.cluster
    }

    pub fn policy(&self) -> &Policy {
        &self.config.policy
    }

    pub fn now(&self) -> Time {
        self.plan.now
    }

    /// Whether `time` lies after the end of a job with no time limit.
    pub(crate) fn is_beyond_horizon(&self, time: Time) -> bool {
        (time - self.plan.now).0 > Duration::UNLIMITED_JOB_LENGTH.0 / 2
    }

    /// When the next cycle is needed if no event arrives first.
    pub fn next_wakeup(&self) -> Option<Time> {
        let now = self.plan.now;
        let windows = self.config.windows.iter().flat_map(|it| {
            it.reservation.as_ref().map(|_| it.window.start).into_iter().chain([it.window.end])
        });
        let exemption_ends = (self.iter_externally_preemptible())
            .map(|(_, running, rule)| running.run.start + rule.exempt_time);
        let periods =
            self.config.pool.iter().flat_map(|pool| pool.list_active_periods(now).first().copied());
        let wakeups = windows
            .chain(exemption_ends)
            .chain(periods.flat_map(|period| [period.start, period.end]));
        let wakeups = wakeups.chain(self.guarantees.next_wakeup(now)).filter(|time| *time > now);
        let next = wakeups.chain(self.jobs.next_timer()).chain(self.next_limit_review()).min();
        next.filter(|time| self.pending_count() > 0 && !self.is_beyond_horizon(*time))
    }

    /// The running jobs that an external scheduler may preempt, each with its rule.
    pub(crate) fn iter_externally_preemptible(
        &self,
    ) -> impl Iterator<Item = (JobRef, &RunningJob, &PreemptionRule)> {
        self.running.iter_externally_preemptible().filter_map(|job| {
            let (task, running) = self.jobs.get_running(job)?;
            let (partition, qos) = (&running.run.partition, &task.admission.association.qos);
            Some((job, running, self.policy().external_preemption.get_rule(partition, qos)?))
        })
    }

    /// If `preemptor` was started over other jobs, returns the one that the external scheduler would
    /// stop next, with its rule: the newest that holds an overcommitted resource of those nodes.
    pub fn find_external_victim(&self, preemptor: JobRef) -> Option<(JobRef, &PreemptionRule)> {
        let (task, RunningJob { run, .. }) = self.jobs.get_running(preemptor)?;
        let preemption = &self.policy().external_preemption;
        let name = preemption.select_name(&run.partition, &task.admission.association.qos);
        let is_overcommitted = |(node, amounts): &(NodeId, ResourceVector)| {
            let mut idle_and_held = self.plan.get_idle(*node).iter().zip(amounts.iter());
            idle_and_held.any(|(idle, held)| *idle < 0 && *held > 0)
        };
        let overcommitted = run.allocation.iter().filter(|it| is_overcommitted(it));
        let nodes: Vec<NodeId> = overcommitted.map(|(node, _)| *node).collect();
        if nodes.is_empty() {
            return None;
        }
        let candidates = self.iter_externally_preemptible().filter(|(_, running, rule)| {
            rule.preemptors.contains(name)
                && self.plan.now >= running.run.start + rule.exempt_time
                && running
                    .run
                    .allocation
                    .iter()
                    .any(|it| nodes.contains(&it.0) && is_overcommitted(it))
        });
        let newest = candidates.max_by_key(|(job, running, _)| (running.run.start, *job));
        newest.map(|(job, _, rule)| (job, rule))
    }

    /// Run minutes are released continuously, with no event to trigger a cycle.
    fn next_limit_review(&self) -> Option<Time> {
        const INTERVAL: Duration = Duration::minutes(5);
        let classes = self.queue.iter_classes().filter(|(_, class)| !class.jobs.is_empty());
        let routes = classes.map(|(_, class)| &class.route);
        let is_blocked = self.accounting.limits.is_any_blocked_by_run_minutes(routes, &self.plan);
        is_blocked
            .then(|| self.plan.now + Duration(INTERVAL.0 - self.plan.now.0.rem_euclid(INTERVAL.0)))
    }

    pub fn get_job(&self, job: JobRef) -> Option<&Arc<Job>> {
        self.jobs.get_record(job).map(|task| &task.job)
    }

    pub fn get_resolved_job(&self, job: JobRef) -> Option<ResolvedJob> {
        self.jobs.get_record(job).map(|task| task.admission.resolve_job(&task.job, &self.config))
    }

    /// Why the current policy would reject `job`, which it accepted earlier.
    pub fn get_admission_error(&self, job: JobRef) -> Option<&AdmissionError> {
        self.jobs.get_record(job)?.admission.error.as_deref()
    }

    pub fn get_run(&self, job: JobRef) -> Option<&Run> {
        self.jobs.get_running(job).map(|(_, running)| &running.run)
    }

    /// The running jobs with their planned ends, earliest first.
    pub fn running_jobs(&self) -> impl Iterator<Item = (JobRef, &Run, Time)> {
        self.running.iter().filter_map(|(end, job)| Some((job, self.get_run(job)?, end)))
    }

    pub fn get_pending_tasks(&self, array: JobId) -> TaskSet {
        let mut tasks = self.jobs.get_unsplit_tasks(array).cloned().unwrap_or_default();
        tasks.extend(self.jobs.iter_pending_split_tasks(array).filter_map(|job| job.task));
        tasks
    }

    /// The number of pending jobs and array tasks.
    pub fn pending_count(&self) -> usize {
        self.accounting.job_count().saturating_sub(self.running.len())
    }

    /// Whether the queue is so large that simulations should be minimized.
    pub fn has_large_queue(&self) -> bool {
        self.jobs.record_count() > 5000
    }

    /// Whether the dependency of `job` can never be satisfied. `job` need not have been submitted.
    pub fn is_dependency_never_satisfied(&self, job: &Job, task: Option<u32>) -> bool {
        matches!(
            self.dependency_evaluator().evaluate(job, task),
            Some(BlockReason::DependencyNeverSatisfied(_))
        )
    }

    /// Whether `job` waits to be retried after the engine failed to launch it.
    pub fn is_start_refused(&self, job: JobRef) -> bool {
        let record = self.jobs.get_record(self.jobs.resolve_first_pending(job));
        matches!(
            record.map(|task| &task.state),
            Some(TaskState::Blocked(BlockReason::StartRejected { reason, .. }))
                if matches!(**reason, PendingReason::StartRefused { .. })
        )
    }

    pub fn node_state(&self, node: NodeId) -> NodeState {
        self.plan.get_state(node)
    }

    /// The unallocated resources of `node`.
    pub fn get_free_resources(&self, node: NodeId) -> Resources {
        self.cluster().node(node).to_resources(self.plan.get_idle(node))
    }

    /// The policy's licenses, in order of name.
    pub fn list_licenses(&self) -> Vec<LicenseUsage> {
        let licenses =
            self.policy().licenses.iter().zip(&**self.plan.get_idle(TimelineId::LICENSES));
        let to_usage = |((name, &total), idle): ((&Name, &u32), &i64)| LicenseUsage {
            name: name.clone(),
            total,
            used: (i64::from(total) - idle).try_into().unwrap_or(u32::MAX),
        };
        licenses.map(to_usage).collect()
    }

    /// The fair-share tree, depth first.
    pub fn list_shares(&self) -> Vec<Share> {
        self.accounting.fair_share.list_shares()
    }

    /// The state of the interactive pool as of the last cycle.
    pub fn pool_state(&self) -> Option<PoolState> {
        self.pool_layout.state.clone()
    }

    /// Billing units per hour, before the QOS charge factor.
    pub fn compute_billing_rate(&self, request: &Request, allocation: &Allocation) -> f64 {
        self.config.compute_billing_rate(request, allocation)
    }

    /// The guaranteed start time of `job`, if it has one.
    pub fn get_guaranteed_start(&self, job: JobRef) -> Option<Time> {
        let guarantee = self.guarantees.get(self.jobs.resolve_first_pending(job))?;
        Some(guarantee.slot.window.start).filter(|start| !self.is_beyond_horizon(*start))
    }

    /// The most recent postponement of the guaranteed start of `job`.
    pub fn get_reservation_delay(&self, job: JobRef) -> Option<ReservationDelay> {
        self.guarantees.get(self.jobs.resolve_first_pending(job))?.last_delay
    }

    /// `None` if `job` is not pending.
    pub fn get_priority(&self, job: JobRef) -> Option<PriorityBreakdown> {
        self.accounting.rank_users();
        self.compute_priority_breakdown(self.jobs.resolve_first_pending(job))
    }

    /// Whether both `jobs` are ineligible under flood control and identical in everything that
    /// affects priority or placement.
    pub fn are_equivalent_backlog_jobs(&self, jobs: [JobRef; 2]) -> bool {
        let [Some(a), Some(b)] = jobs.map(|job| self.jobs.get(job)) else { return false };
        let is_ineligible =
            |task: &Task| matches!(task.state, TaskState::Queued(it) if !it.eligible);
        is_ineligible(a)
            && is_ineligible(b)
            && Arc::ptr_eq(&a.admission, &b.admission)
            && (a.job.nice, a.job.fixed_priority) == (b.job.nice, b.job.fixed_priority)
    }

    /// Uses the most recent ranking of users.
    pub(crate) fn compute_priority_breakdown(&self, id: JobRef) -> Option<PriorityBreakdown> {
        let Task { job, admission, .. } =
            self.jobs.get_record(id).filter(|_| !self.jobs.is_running(id))?;
        let eligibility = self.jobs.get_eligibility(id).filter(|it| it.eligible);
        let (tier, eligible) = (admission.max_tier(), eligibility.is_some());
        if let Some(points) = job.fixed_priority {
            return Some(PriorityBreakdown {
                tier,
                eligible,
                parts: vec![(PriorityFactor::Fixed, points)],
            });
        }
        let (priority, association) = (&self.config.policy.priority, &admission.association);
        let Accounting { fair_share, predictor, .. } = &self.accounting;
        let age = eligibility.map_or(Duration::ZERO, |it| self.plan.now - it.since);
        let mut parts = vec![
            (
                PriorityFactor::FairShare,
                priority.compute_fair_share_points(fair_share, association.member),
            ),
            (PriorityFactor::Age, priority.compute_age_points(age)),
        ];
        if let Some(route) =
            admission.routes.iter().min_by_key(|route| PriorityGroup::from_route(route, true))
        {
            let features = JobClassKey::new(job, admission, route, eligible).features;
            let estimate = || predictor.estimate_run_time(association.user_id, features);
            parts.extend(priority.compute_static_factors(job, &route.shape, admission, estimate));
        }
        Some(PriorityBreakdown { tier, eligible, parts })
    }
}
