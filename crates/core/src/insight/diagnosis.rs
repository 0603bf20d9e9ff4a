//! Finds all reasons why a job is pending, whereas its pending reason reports only the first.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use super::{
    BlockedWindow, DependencyRoot, ExcludedNodeCounts, PendingDiagnosis, PoolLimits,
    ReservedResources,
};
use crate::admission::{Admission, Route};
use crate::cycle::DryRunView;

use crate::jobs::{BlockReason, Task, TaskState};

use crate::shape::Shape;
use crate::{
    GpuGroup, Job, JobRef, NodeCounts, NodeId, PendingReason, Request, ReservationOwner,
    ResourceKind, Scheduler, Time, Window,
};

impl Scheduler {
    /// Returns `None` if `job` is not pending. For an array, diagnoses its first pending task.
    pub fn diagnose_pending_job(&self, job: JobRef) -> Option<PendingDiagnosis> {
        let id = self.jobs.resolve_first_pending(job);
        let Task { job, admission, .. } =
            self.jobs.get_record(id).filter(|_| self.get_run(id).is_none())?;
        let mut rules = self.list_blocking_reasons(id, job, admission);
        let root = self.find_dependency_root(id);
        let reason = self.get_pending_reason(id);
        let mut diagnosis = self.with_dry_run(Some(id), |view| {
            rules.extend(find_limit_reasons(view, admission));
            // The plan shows the job's own reservation as taken, so its counts would mislead.
            if admission.is_confined_to_reservation() {
                return PendingDiagnosis::default();
            }
            PendingDiagnosis {
                excluded_nodes: count_excluded_nodes(view.scheduler, job, admission),
                nodes: count_nodes_by_state(view, job, admission),
                blocking_reservation: find_reserved_resources(view, admission),
                blocked_windows: find_blocked_windows(view, admission),
                exceeded_pool_limits: find_exceeded_pool_limits(view.scheduler, admission),
                ..PendingDiagnosis::default()
            }
        });
        let nodes = &diagnosis.nodes;
        let is_up = |route: &Route| self.plan.has_enough_nodes_up(&route.shape);
        if !admission.routes.is_empty() && !admission.routes.iter().any(is_up) {
            rules.push(PendingReason::NodesUnavailable { nodes: nodes.clone() });
        }
        if self.jobs.get_eligibility(id).is_some_and(|eligibility| !eligibility.eligible)
            && let Some((scope, limit)) = self.queue.find_exhausted_scope(admission)
        {
            rules.push(PendingReason::NotEligible { scope, limit, nodes: nodes.clone() });
        }
        rules.extend(reason.filter(|reason| {
            matches!(
                reason,
                PendingReason::Preempting { .. } | PendingReason::AdvanceReservation { .. }
            )
        }));
        diagnosis.ahead = self.count_jobs_ahead(id);
        diagnosis.guaranteed_start = self.get_guaranteed_start(id);
        diagnosis.reservation_delay = self.get_reservation_delay(id);
        Some(PendingDiagnosis { rules, root, ..diagnosis })
    }

    /// Every reason that keeps `id` out of the queue. The job's state records only the first.
    fn list_blocking_reasons(
        &self,
        id: JobRef,
        job: &Job,
        admission: &Admission,
    ) -> Vec<PendingReason> {
        let (dependencies, now) = (self.dependency_evaluator(), self.now());
        let mut blocks = Vec::from_iter(job.hold.map(BlockReason::Held));
        blocks.extend(admission.error.clone().map(BlockReason::Invalid));
        match dependencies.evaluate(job, id.task) {
            Some(never @ BlockReason::DependencyNeverSatisfied(_)) => blocks.push(never),
            _ => blocks.extend(
                dependencies
                    .list_unmet_targets(job, id.task)
                    .into_iter()
                    .map(BlockReason::Dependency),
            ),
        }
        blocks.extend(job.begin.filter(|at| *at > now).map(BlockReason::Begin));
        let mut reasons: Vec<_> = blocks.iter().map(|it| self.explain_block(it)).collect();
        if let Some(TaskState::Blocked(
            BlockReason::StartRejected { .. } | BlockReason::Unconfirmed,
        )) = self.jobs.get_record(id).map(|it| &it.state)
        {
            reasons.extend(self.get_pending_reason(id).filter(|reason| !reasons.contains(reason)));
        }
        let is_throttled = self.jobs.get_array(id.id).is_some_and(|array| array.is_throttled(job))
            && self.jobs.get_eligibility(id).is_none();
        let throttle = job.array.as_ref().and_then(|array| array.throttle).filter(|_| is_throttled);
        reasons.extend(throttle.map(|limit| PendingReason::ArrayThrottle { limit }));
        reasons
    }

    /// Returns the root of the dependency chain of `job`. Of several roots, picks the one least
    /// likely to finish without manual action.
    fn find_dependency_root(&self, job: JobRef) -> Option<DependencyRoot> {
        // Singleton dependencies can form a cycle.
        let dependencies = self.dependency_evaluator();
        let (mut visited, mut roots) = (BTreeSet::from([job]), Vec::new());
        let mut frontier = VecDeque::from(dependencies.list_blocking_dependencies(job));
        while let Some(next) = frontier.pop_front() {
            // An external scheduler may refer to a job that ended before it was first polled.
            if visited.insert(next) && self.jobs.get_record(next).is_some() {
                let targets = dependencies.list_blocking_dependencies(next);
                roots.extend(targets.is_empty().then_some(next));
                frontier.extend(targets);
            }
        }
        let job = roots
            .into_iter()
            .max_by_key(|root| (dependencies.rank_start_delay(*root), Reverse(*root)))?;
        Some(DependencyRoot { job, reason: self.get_pending_reason(job) })
    }
}

/// Returns the job's routes, omitting the interactive pool's route unless it is the only one.
pub(super) fn iter_main_routes(admission: &Admission) -> impl Iterator<Item = &Route> + Clone {
    let has_other = admission.routes.iter().any(|route| !route.access().uses_pool);
    admission.routes.iter().filter(move |route| !route.access().uses_pool || !has_other)
}

/// Returns one reason for each scope whose limit the job would exceed, one for the interactive
/// pool's limit, and one for a license.
fn find_limit_reasons(view: &DryRunView, admission: &Admission) -> Vec<PendingReason> {
    let Some(route) = iter_main_routes(admission).next() else { return Vec::new() };
    let limit = admission.min_duration();
    let (limits, reserved) = (&view.scheduler.accounting.limits, view.tentative.reserved_usage());
    let (plan, end) = (&view.scheduler.plan, view.plan.now + limit);
    let mut violations = Vec::from_iter(limits.iter_violations(route, plan, reserved, end));
    violations.dedup_by(|a, b| a.scope == b.scope);
    if iter_main_routes(admission)
        .any(|it| limits.iter_violations(it, plan, reserved, end).next().is_none())
    {
        violations.clear();
    }
    let license_reason =
        view.find_license_shortage(&route.shape, limit).map(PendingReason::Licenses);
    let pool_reason = (admission.routes.iter())
        .filter_map(|route| view.find_limit_violation(admission, route))
        .find(|reason| !matches!(reason, PendingReason::Limit(_)));
    violations
        .into_iter()
        .map(PendingReason::Limit)
        .chain(pool_reason)
        .chain(license_reason)
        .collect()
}

fn find_route_to(admission: &Admission, node: NodeId) -> Option<&Route> {
    iter_main_routes(admission).find(|route| route.shape.allows(node))
}

fn count_excluded_nodes(
    scheduler: &Scheduler,
    job: &Job,
    admission: &Admission,
) -> ExcludedNodeCounts {
    let (config, request) = (&scheduler.config, &job.request);
    let mut counts = ExcludedNodeCounts {
        total: config.cluster.nodes().len() as u32,
        ..ExcludedNodeCounts::default()
    };
    let Some(first) = admission.routes.first() else { return counts };
    let is_accessible = |node: NodeId, route: &Route| {
        let partition = &config.partitions[route.partition];
        let mut buy_ins = config.buy_ins.iter().filter(|node_group| node_group.contains(node));
        partition.contains(node)
            || buy_ins.any(|node_group| {
                node_group
                    .rules
                    .guests_from
                    .as_ref()
                    .is_none_or(|from| from.contains(&partition.name))
            })
    };
    let [included, excluded] =
        [&request.include, &request.exclude].map(|names| names.iter().collect::<BTreeSet<_>>());
    let is_restricted_to_included = included.len() >= request.nodes as usize;
    for id in config.cluster.ids().filter(|node| find_route_to(admission, *node).is_none()) {
        let node = config.cluster.node(id);
        let count = if !admission.routes.iter().any(|route| is_accessible(id, route)) {
            &mut counts.partition
        } else if excluded.contains(&node.name)
            || (is_restricted_to_included && !included.contains(&node.name))
        {
            &mut counts.node_list
        } else if request.constraint.as_ref().is_some_and(|it| !it.is_met_by(&node.features)) {
            &mut counts.constraint
        } else if count_matching_gpus(&node.gpus, request) < request.gpus {
            &mut counts.gpus
        } else if request
            .gres
            .iter()
            .any(|it| node.capacity().get_amount(&ResourceKind::Gres(it.id.clone())) < it.count)
        {
            &mut counts.gres
        } else if first.shape.demand(id).cpus() == 0 {
            &mut counts.size
        } else {
            &mut counts.owners
        };
        *count += 1;
    }
    counts
}

fn count_matching_gpus(groups: &[GpuGroup], request: &Request) -> u16 {
    groups.iter().filter(|group| group.satisfies(request)).map(|group| group.count).sum()
}

/// Counts over all the job's partitions, each node once.
fn count_nodes_by_state(view: &mut DryRunView, job: &Job, admission: &Admission) -> NodeCounts {
    let plan = view.plan;
    let mut counts = NodeCounts { needed: job.request.nodes, ..NodeCounts::default() };
    let window = Window::from_duration(plan.now, admission.min_duration());
    for node in plan.cluster().ids() {
        let Some(route) = find_route_to(admission, node) else { continue };
        let demand = route.shape.demand(node);
        if !counts.count_shortage(&plan, node, demand) {
            let is_free_for_limit =
                plan.get_timeline(node).find_fit_end(demand, window) == Time::MAX;
            *if is_free_for_limit { &mut counts.free } else { &mut counts.reserved } += 1;
        }
    }
    let shapes = iter_main_routes(admission).map(|route| &*route.shape);
    NodeCounts { scarce: view.find_scarce_resource(shapes, &counts).map(Box::new), ..counts }
}

/// Returns `None` if some route has free resources for the job's whole time limit.
fn find_reserved_resources(
    view: &mut DryRunView,
    admission: &Admission,
) -> Option<ReservedResources> {
    let (plan, limit) = (view.plan, admission.min_duration());
    if iter_main_routes(admission)
        .any(|route| plan.get_backfill_window(&route.shape, limit) >= limit)
    {
        return None;
    }
    let longest = view.find_longest_gap(iter_main_routes(admission), limit)?;
    Some(ReservedResources {
        owner: longest.owner,
        from: longest.fits_before.map(|gap| plan.now + gap),
    })
}

/// Returns the interactive pool periods and maintenance windows that, by time limits, the job must
/// wait out.
fn find_blocked_windows(view: &DryRunView, admission: &Admission) -> Vec<BlockedWindow> {
    let (config, plan) = (&view.scheduler.config, view.plan);
    let shapes = || iter_main_routes(admission).map(|route| &route.shape);
    let needs_pool_resources = iter_main_routes(admission)
        .all(|route| !route.access().uses_pool && !route.shape.fits_beside_pool);
    let pool_periods = config
        .pool
        .iter()
        .filter(|_| needs_pool_resources)
        .flat_map(|it| it.list_active_periods(plan.now));
    let maintenance = config.windows.iter().filter(|node_group| {
        let fits_on_other_nodes = |shape: &Shape| {
            shape.allowed.difference_count(&node_group.nodes) >= shape.nodes
                && shape.required.iter().all(|node| !node_group.contains(*node))
        };
        node_group.window.end > plan.now
            && !admission.is_confined_to_reservation()
            && !shapes().any(|shape| fits_on_other_nodes(shape))
    });
    let mut blocked_windows: Vec<BlockedWindow> = (pool_periods
        .map(|window| (ReservationOwner::InteractivePool, window)))
    .chain(maintenance.map(|node_group| (node_group.to_owner(), node_group.window)))
    .map(|(owner, window)| BlockedWindow { owner, from: window.start, until: window.end })
    .collect();
    if !blocked_windows.is_empty() {
        let slots = shapes()
            .filter_map(|shape| plan.find_earliest_slot(shape, admission.min_duration(), plan.now));
        let start = slots.map(|slot| slot.window.start).min();
        blocked_windows.retain(|blocked| start >= Some(blocked.until));
    }
    blocked_windows.sort_by_key(|blocked| blocked.from);
    // Keep the first window, which the job would have to fit before, and the last, which it starts
    // after.
    if let count @ 3.. = blocked_windows.len() {
        blocked_windows.drain(1..count - 1);
    }
    blocked_windows
}

/// Returns the exceeded limits of a job that has the interactive pool's QOS but may not use the
/// pool.
pub(super) fn find_exceeded_pool_limits(
    scheduler: &Scheduler,
    admission: &Admission,
) -> Option<PoolLimits> {
    let pool =
        scheduler.config.pool.as_ref().filter(|it| it.rules.qos == admission.association.qos)?;
    let requested = pool.count_requested_units(&admission.routes.first()?.shape);
    let time_limit = pool.rules.max_time.filter(|longest| admission.planned_duration() > *longest);
    let size = Some(pool.max_job_units()).filter(|largest| requested > *largest);
    let bounds = PoolLimits { time_limit, size, resource_kind: pool.measure.clone() };
    (time_limit.is_some() || size.is_some()).then_some(bounds)
}
