//! Invariants that must hold after every scheduling cycle.

use slotwise_core::policy::PriorityOrder;
use slotwise_core::{
    Decision, JobRef, LicenseShortage, LicenseUsage, Node, NodeId, NodeState, PendingReason,
    Policy, ResourceKind, ResourceVector, Run, StartKind, Time, Window,
};

use super::model::{
    JobModel, compute_max_demand, fits, list_capacity, list_requirements, measure_usage,
};
use crate::scenario::Scenario;

pub fn check_invariants(scenario: &mut Scenario, decisions: &[Decision]) {
    let pending = scenario.get_pending_jobs();
    check_accounting(scenario, pending.len());
    for decision in decisions {
        match decision {
            Decision::Start(job, run) => check_start(&JobModel::new(scenario, *job), run),
            Decision::Preempt { job, .. } => {
                assert!(JobModel::new(scenario, *job).is_preemptible())
            }
            Decision::Guarantee { start, .. } => assert!(*start >= scenario.scheduler.now()),
            Decision::ShortenTimeLimit { .. } | Decision::DependencyNeverSatisfied { .. } => {}
        }
    }
    let planned = |job: &JobRef| Some((*job, scenario.scheduler.get_planned_start(*job)?));
    let planned: Vec<(JobRef, Time)> = pending.iter().filter_map(planned).collect();
    for job in pending {
        let reason = scenario.scheduler.get_pending_reason(job);
        let model = JobModel::new(scenario, job);
        let is_valid = match &reason {
            Some(reason) => is_reason_valid(reason, &model, &planned),
            None => may_have_reordered(scenario, decisions) && starts_in_next_cycle(scenario, job),
        };
        assert!(
            is_valid,
            "at {:?}, {job} is pending with reason {reason:?}: {:?}",
            scenario.now, model.job
        );
    }
    assert!(scenario.scheduler.next_wakeup().is_none_or(|time| time > scenario.scheduler.now()));
}

/// A start changes the priority order, so a reservation that is not guaranteed may move to another
/// job. Only the models of other schedulers leave that to the next cycle.
pub fn may_have_reordered(scenario: &Scenario, decisions: &[Decision]) -> bool {
    let Policy { backfill, priority, .. } = scenario.scheduler.policy();
    priority.order != PriorityOrder::Learned
        && backfill.slack == 0.0
        && !backfill.guarantee
        && decisions.iter().any(|decision| matches!(decision, Decision::Start(..)))
}

fn starts_in_next_cycle(scenario: &Scenario, job: JobRef) -> bool {
    let decisions = scenario.scheduler.clone().run_cycle(scenario.now);
    decisions
        .iter()
        .any(|decision| matches!(decision, Decision::Start(started, _) if *started == job))
}

fn check_accounting(scenario: &Scenario, pending_count: usize) {
    assert_eq!(scenario.scheduler.pending_count(), pending_count);
    let mut running: Vec<JobRef> = scenario.scheduler.running_jobs().map(|(job, ..)| job).collect();
    running.sort_unstable();
    assert!(running.iter().eq(scenario.running.keys()));
    let cluster = scenario.scheduler.cluster();
    let mut idle: Vec<ResourceVector> = cluster.nodes().iter().map(list_capacity).collect();
    for (node, held) in scenario.running.values().flat_map(|record| &record.run.allocation) {
        idle[node.index()] -= held;
    }
    for (id, idle) in cluster.ids().zip(idle) {
        assert_eq!(scenario.scheduler.get_free_resources(id), cluster.node(id).to_resources(&idle));
    }
    let licenses = scenario.scheduler.policy().licenses.iter().map(|(name, &total)| LicenseUsage {
        name: name.clone(),
        total,
        used: scenario.count_used_licenses(name),
    });
    assert_eq!(scenario.scheduler.list_licenses(), licenses.collect::<Vec<_>>());
}

fn check_start(model: &JobModel, run: &Run) {
    let JobModel { scenario, id, job, .. } = *model;
    let (cluster, window) = (
        scenario.scheduler.cluster(),
        Window::from_duration(scenario.scheduler.now(), model.get_time_limit()),
    );
    let nodes: Vec<NodeId> = run.allocation.iter().map(|(node, _)| *node).collect();
    assert!(nodes.is_sorted_by(|a, b| a < b) && nodes.len() == job.request.nodes as usize);
    assert!(job.request.include.iter().all(|name| nodes.contains(&scenario.find_node(name))));
    assert!(model.resolved.partitions.contains(&run.partition));
    for &(node, ref held) in &run.allocation {
        let hardware = cluster.node(node);
        assert!(model.may_use(&run.partition, node, window), "{id} may not use {hardware:?}");
        check_allocation(model, hardware, held);
    }
    assert!(job.hold.is_none() && job.begin <= Some(run.start) && run.start == window.start);
    let has_started = |job| {
        scenario
            .decisions
            .iter()
            .any(|(_, it)| matches!(it, Decision::Start(started, _) if *started == job))
    };
    assert!(model.is_dependency_met(has_started), "{id} started before {:?}", job.dependency);
    let running_tasks = scenario.running.keys().filter(|other| other.id == id.id).count() as u32;
    assert!(
        job.array
            .as_ref()
            .and_then(|it| it.throttle)
            .is_none_or(|throttle| running_tasks <= throttle)
    );
    check_limits(model);
    check_pool_usage(model, run.kind);
}

/// The job gets what it needs on `node`, and nothing else.
fn check_allocation(JobModel { id, job, .. }: &JobModel, node: &Node, held: &ResourceVector) {
    assert!(fits(job, node, held), "{id} has too little of {node:?}: {held:?}");
    let is_exact =
        list_requirements(&job.request, node).iter().all(|it| it.sum_supply(held) == it.amount);
    assert!(
        compute_max_demand(job, node).covers(held) && (is_exact || job.request.exclusive),
        "{id} has too much of {node:?}: {held:?}"
    );
}

fn check_limits(model: &JobModel) {
    for (scope, scope_limits) in model
        .get_limits()
        .into_iter()
        .filter(|(_, scope_limits)| *scope_limits != Default::default())
    {
        let limits = [
            (ResourceKind::Jobs, scope_limits.jobs),
            (ResourceKind::Cpus, scope_limits.cpus),
            (ResourceKind::MemoryMb, scope_limits.memory.map(|size| size.0)),
            (ResourceKind::Gpus, scope_limits.gpus),
            (ResourceKind::Nodes, scope_limits.nodes),
        ];
        let gres =
            scope_limits.gres.into_iter().map(|(id, max)| (ResourceKind::Gres(id), Some(max)));
        let licenses = (scope_limits.licenses.into_iter())
            .map(|(name, max)| (ResourceKind::License(name), Some(max)));
        // A reload may have set a limit below the usage, which blocks only the jobs that add to it.
        let named = gres
            .chain(licenses)
            .filter(|(kind, _)| measure_usage(model.scenario, model.id, kind) > 0);
        for (kind, limit) in limits.into_iter().chain(named) {
            let used = model.sum_usage(&scope, &kind);
            assert!(
                limit.is_none_or(|it| used <= it),
                "with {}, {scope} has {used} of {limit:?} {kind}",
                model.id
            );
        }
    }
}

fn check_pool_usage(model: &JobModel, kind: StartKind) {
    let scenario = model.scenario;
    let Some(pool) = &scenario.scheduler.policy().reserve else { return };
    assert!(kind != StartKind::Borrowed || (pool.lend && model.is_preemptible()));
    if kind == StartKind::FromPool {
        assert_eq!(model.resolved.qos, pool.qos);
        let user_runs = scenario.running.iter().filter(|(job, record)| {
            record.run.kind == kind && scenario.get_job(**job).user == model.job.user
        });
        let held: u64 =
            user_runs.map(|(job, _)| measure_usage(scenario, *job, &ResourceKind::Gpus)).sum();
        assert!(pool.per_user.is_none_or(|cap| held <= cap.into()));
    }
}

fn is_reason_valid(reason: &PendingReason, model: &JobModel, planned: &[(JobRef, Time)]) -> bool {
    let JobModel { scenario, id, job, .. } = *model;
    match reason {
        PendingReason::Held { by } => job.hold == Some(*by),
        PendingReason::BeginTime { at, .. } => {
            job.begin == Some(*at) && *at > scenario.scheduler.now()
        }
        PendingReason::Dependency { .. } | PendingReason::DependencyNeverSatisfied { .. } => {
            !model.is_dependency_met(|job| scenario.is_running(job))
        }
        PendingReason::ArrayThrottle { limit } => {
            scenario.get_active_jobs(id.id.into()).len() > *limit as usize
        }
        PendingReason::Limit(violation) => {
            let running = model.sum_usage(&violation.scope, &violation.resource_kind);
            let has_reservation = |(other, _): &(JobRef, Time)| {
                *other != id && model.shares_scope(&violation.scope, *other)
            };
            running + violation.reserved + violation.requested > violation.limit
                && violation.used == running
                && (violation.reserved == 0 || planned.iter().any(has_reservation))
        }
        PendingReason::Licenses(shortage) => is_shortage_valid(shortage, model, planned),
        PendingReason::Resources { .. } | PendingReason::Priority { .. }
            if !has_licenses(model, []) =>
        {
            false
        }
        PendingReason::NodesUnavailable { nodes } => nodes.unavailable > 0,
        PendingReason::Preempting { .. } => !scenario.get_preemptions().is_empty(),
        PendingReason::Invalid { error } => {
            scenario.scheduler.clone().validate_job(job).as_ref().err() == Some(error)
        }
        PendingReason::StartRefused { .. } => scenario.scheduler.next_wakeup().is_some(),
        _ => !can_start_without_delaying(model, planned),
    }
}

fn is_shortage_valid(
    shortage: &LicenseShortage,
    model: &JobModel,
    planned: &[(JobRef, Time)],
) -> bool {
    let (scenario, LicenseShortage { name, total, used, reserved, requested }) =
        (model.scenario, shortage);
    let get_count = |job: JobRef| scenario.get_job(job).request.get_license_count(name);
    let others = planned.iter().map(|(job, _)| *job).filter(|job| *job != model.id);
    used + reserved + requested > *total
        && (*total, *used)
            == (scenario.scheduler.policy().licenses[name], scenario.count_used_licenses(name))
        && *requested == get_count(model.id)
        && *reserved <= others.map(get_count).sum()
}

/// Whether the idle licenses cover the job after each of `competitors` has taken its own.
fn has_licenses(model: &JobModel, competitors: impl IntoIterator<Item = JobRef> + Clone) -> bool {
    let scenario = model.scenario;
    model.job.request.licenses.keys().all(|name| {
        let jobs = competitors.clone().into_iter().chain([model.id]);
        let needed: u32 =
            jobs.map(|job| scenario.get_job(job).request.get_license_count(name)).sum();
        scenario.count_idle_licenses(name) >= needed.into()
    })
}

/// Whether the job fits now, even if every job with a reservation held it on every node.
fn can_start_without_delaying(model: &JobModel, planned: &[(JobRef, Time)]) -> bool {
    let JobModel { scenario, id, job, .. } = *model;
    let (policy, window) = (
        scenario.scheduler.policy(),
        Window::from_duration(scenario.scheduler.now(), model.get_time_limit()),
    );
    // A hard limit may rule out the larger nodes.
    let is_limited = model
        .get_limits()
        .iter()
        .any(|(_, it)| it.cpus.or(it.gpus).is_some() || it.memory.is_some() || !it.gres.is_empty());
    // An owner that will preempt holds its nodes from before its planned start.
    let owner_may_preempt =
        planned.iter().any(|(job, _)| JobModel::new(scenario, *job).owns_nodes())
            && scenario.running.keys().any(|job| JobModel::new(scenario, *job).is_preemptible());
    if !policy.backfill.enabled || policy.reserve.is_some() || is_limited || owner_may_preempt {
        return false;
    }
    let competitors =
        || planned.iter().filter(|(other, start)| *other != id && *start < window.end);
    if !has_licenses(model, competitors().map(|(competitor, _)| *competitor)) {
        return false;
    }
    let has_capacity = |id: &NodeId| {
        let (node, idle) = (scenario.scheduler.cluster().node(*id), scenario.compute_idle(*id));
        let get_remaining = || {
            competitors().fold(idle.clone(), |remaining, (competitor, _)| {
                remaining - &compute_max_demand(scenario.get_job(*competitor), node)
            })
        };
        scenario.scheduler.node_state(*id) == NodeState::Up
            && fits(job, node, &idle)
            && fits(job, node, &get_remaining())
    };
    let available_nodes: Vec<NodeId> =
        scenario.scheduler.cluster().ids().filter(has_capacity).collect();
    model.resolved.partitions.iter().any(|partition| {
        let usable_nodes =
            available_nodes.iter().filter(|node| model.may_use(partition, **node, window));
        usable_nodes.clone().count() >= job.request.nodes as usize
            && job
                .request
                .include
                .iter()
                .all(|name| usable_nodes.clone().any(|it| *it == scenario.find_node(name)))
    })
}
