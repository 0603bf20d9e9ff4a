//! Explanations, forecasts and idle causes.

use std::assert_matches;

use slotwise_core::insight::{
    Advice, BackfillWindow, BlockedWindow, DependencyRoot, ExcludedNodeCounts, Forecast,
    Forecaster, IdleCause, JobChange, JobHistory, PeakUsage, PendingDiagnosis, PrecedenceCause,
    ReservedResources,
};
use slotwise_core::{
    Condition, Constraint, Dependency, Duration, Hold, Job, JobId, JobRef, LimitScope, NodeState,
    PendingReason, PriorityFactor, ReservationOwner, TaskSet, Time,
};
use slotwise_render::ReasonCode;

use crate::scenario::{
    JobSpec, Scenario, build_cpu_nodes, build_gpu_nodes, new_job, parse_duration, parse_time,
};

impl Scenario {
    pub fn diagnose_job(&mut self, job: JobId) -> PendingDiagnosis {
        self.scheduler.diagnose_pending_job(job.into()).expect("the job is pending")
    }

    pub fn get_advice(
        &mut self,
        job: impl Into<JobRef>,
        peak_usage: Option<PeakUsage>,
    ) -> Vec<Advice> {
        self.scheduler
            .find_what_if_candidates(job.into(), peak_usage.as_ref())
            .map(|mut it| it.evaluate())
            .unwrap_or_default()
    }

    pub fn apply_advice(&mut self, job: impl Into<JobRef>, change: &JobChange) {
        let job = job.into();
        let changed = change.apply(self.scheduler.get_job(job).expect("the job is pending"));
        self.scheduler.update(changed.into(), job.task, self.now).expect("the change is accepted");
        self.run_cycle();
    }

    pub fn get_forecast(&self, job: impl Into<JobRef>) -> Option<Forecast> {
        Forecaster::default().model().forecast_all(&self.scheduler).get(job.into(), self.now)
    }

    fn get_idle_gpus(&mut self) -> Vec<(IdleCause, u32)> {
        let parts = self
            .scheduler
            .explain_idle_resources()
            .into_iter()
            .map(|(_, part)| (part.cause, part.gpus));
        parts.filter(|(_, gpus)| *gpus > 0).collect()
    }
}

pub fn add_dependencies(spec: JobSpec, targets: &[JobId]) -> JobSpec {
    let conditions = targets.iter().map(|id| Condition::Succeeded((*id).into())).collect();
    spec.with(|job| job.dependency = Some(Dependency { any: false, conditions }))
}

pub fn collect_changes(advice: &[Advice]) -> Vec<JobChange> {
    advice.iter().map(|advice| advice.change.clone()).collect()
}

/// At 1 h, two GPUs are idle but reserved for a six-GPU job that starts at 2 h.
fn build_reserved_gpu_scenario() -> (Scenario, JobId) {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), "");
    scenario.submit_running(new_job("ann").gpus(4).time_limit("2h"));
    scenario.submit_running(new_job("ann").gpus(4).time_limit("1h"));
    let head = scenario.submit_pending(new_job("bob").gpus(6));
    scenario.run_until("1h");
    assert_eq!(scenario.get_idle_gpus(), [(IdleCause::Reserved, 2), (IdleCause::Fragmented, 2)]);
    scenario.submit_running(new_job("cat").gpus(2).time_limit("10h"));
    (scenario, head)
}

#[test]
fn idle_gpus_are_explained_and_a_fitting_limit_is_advised() {
    let (mut scenario, head) = build_reserved_gpu_scenario();
    let second = scenario.submit_pending(new_job("cat").gpus(2).time_limit("10h"));
    let owner = ReservationOwner::Job(head.into());
    assert_eq!(
        scenario.diagnose_job(second).blocking_reservation,
        Some(ReservedResources { owner: owner.clone(), from: Some(parse_time("2h")) })
    );
    assert_eq!(scenario.get_idle_gpus(), [(IdleCause::Reserved, 2)]);
    assert_eq!(scenario.scheduler.explain_idle_resources()[0].1.reserved_for, Some(owner));

    let change = JobChange::TimeLimit(parse_duration("58m"));
    let advice = Advice {
        change: change.clone(),
        start: parse_time("1h"),
        baseline_start: Some(parse_time("3h")),
    };
    assert_eq!(scenario.get_advice(second, None), [advice]);
    scenario.run_until("61m");
    scenario.apply_advice(second, &change);
    assert!(scenario.is_running(second), "the advice leaves time to act on it");
}

#[test]
fn advice_respects_historical_peak_usage() {
    let (mut scenario, _) = build_reserved_gpu_scenario();
    let second = scenario.submit_pending(new_job("cat").gpus(2).time_limit("10h"));
    let usage_with_time = |time| {
        Some(PeakUsage { jobs: 12, time: Some(parse_duration(time)), ..PeakUsage::default() })
    };
    assert_eq!(
        collect_changes(&scenario.get_advice(second, usage_with_time("40m"))),
        [JobChange::TimeLimit(parse_duration("58m"))]
    );
    let chain = JobChange::Chain { segment_count: 4, segment_duration: parse_duration("58m") };
    assert_eq!(collect_changes(&scenario.get_advice(second, usage_with_time("3h"))), [chain]);

    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c1"), "");
    scenario.submit_running(new_job("ann").cpus(4).memory_gb(40));
    let large = scenario.submit_pending(new_job("bob").cpus(4).memory_gb(32));
    let usage_with_memory =
        |memory_mb| Some(PeakUsage { memory_mb: Some(memory_mb), ..usage_with_time("1h")? });
    assert_eq!(
        collect_changes(&scenario.get_advice(large, usage_with_memory(10_000))),
        [JobChange::MemoryMb(24 * 1024)]
    );
    assert_eq!(scenario.get_advice(large, usage_with_memory(28_000)), []);
}

#[test]
fn other_gpu_model_partition_or_dropped_constraint_is_advised() {
    let mut nodes = build_gpu_nodes("a1")
        .concat(build_cpu_nodes("v1").gpus("v100", 4, 16))
        .concat(build_gpu_nodes("b1"));
    nodes.0[0].features = vec!["fast".into()];
    let policy_text = "partitions.main = { nodes = 'a1,v1', default = true }
        partitions.spare = { nodes = 'b1' }";
    let mut scenario = Scenario::with_exact_policy(nodes, policy_text);
    scenario.submit_running(new_job("ann").gpus(8));
    let typed = scenario.submit_pending(
        new_job("bob").gpus(1).with(|it| it.request.gpu_model = Some("a100".into())),
    );
    let (gpu_change, spare) =
        (JobChange::GpuModel("v100".into()), JobChange::Partition("spare".into()));
    assert_eq!(collect_changes(&scenario.get_advice(typed, None)), [gpu_change, spare.clone()]);
    let peak_usage = PeakUsage {
        time: Some(parse_duration("1h")),
        gpu_memory_mb: Some(30_000),
        ..PeakUsage::default()
    };
    assert_eq!(collect_changes(&scenario.get_advice(typed, Some(peak_usage))), [spare]);

    let fast = Some(Constraint::Feature("fast".into()));
    let constrained =
        scenario.submit_pending(new_job("bob").gpus(1).with(|job| job.request.constraint = fast));
    assert_eq!(
        collect_changes(&scenario.get_advice(constrained, None)),
        [JobChange::DropConstraint]
    );
    let ruled_out = ExcludedNodeCounts {
        total: 3,
        partition: 1,
        constraint: 1,
        ..ExcludedNodeCounts::default()
    };
    assert_eq!(scenario.diagnose_job(constrained).excluded_nodes, ruled_out);
}

#[test]
fn limit_under_the_guest_time_is_advised() {
    let policy_text = "buy_in.lab = { nodes = 'g2', users = ['owner'], guest_time = '4h' }";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g[1-2]"), policy_text);
    scenario.submit_running(new_job("ann").gpus(8).time_limit("1d"));
    let long = scenario.submit_pending(new_job("bob").gpus(1).time_limit("6h"));
    assert_eq!(scenario.diagnose_job(long).excluded_nodes.owners, 1);
    assert_eq!(
        collect_changes(&scenario.get_advice(long, None)),
        [JobChange::GuestTime(parse_duration("4h"))]
    );
}

#[test]
fn busy_partition_with_a_down_node_reports_resources() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g[0-9]"), "");
    scenario.set_node_state("g9", NodeState::Down);
    scenario.submit_running(new_job("ann").nodes(9).gpus(8));
    let (one, all) = (
        scenario.submit_pending(new_job("bob").gpus(1)),
        scenario.submit_pending(new_job("bob").nodes(10).gpus(1)),
    );
    let PendingDiagnosis { rules: reasons, nodes, .. } = scenario.diagnose_job(one);
    assert_eq!((reasons, nodes.short_of_gpus, nodes.unavailable), (vec![], 9, 1));
    assert_eq!(
        (&*scenario.get_reason_code(one), &*scenario.get_reason_code(all)),
        ("Resources", "ReqNodeNotAvail")
    );
    assert_matches!(scenario.diagnose_job(all).rules[..], [PendingReason::NodesUnavailable { .. }]);
    assert_eq!(scenario.get_forecast(all), None);
    assert_eq!(scenario.get_idle_gpus(), [(IdleCause::Down, 8)]);
}

#[test]
fn job_overlapping_maintenance_is_advised_a_fitting_limit() {
    let policy_text =
        "maintenance.power = { start = '1970-01-02T06:00Z', end = '1970-01-03T00:00Z' }";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), policy_text);
    assert_eq!(scenario.get_idle_gpus(), [(IdleCause::NoDemand, 8)]);
    let long = scenario.submit_pending(new_job("ann").gpus(1).time_limit("240h"));
    let owner = ReservationOwner::Maintenance("power".into());
    assert_eq!(
        scenario.diagnose_job(long).blocking_reservation,
        Some(ReservedResources { owner, from: Some(parse_time("30h")) })
    );
    assert_eq!(scenario.get_idle_gpus(), [(IdleCause::Reserved, 8)]);
    let change = JobChange::TimeLimit(parse_duration("29h55m"));
    let advice = Advice {
        change: change.clone(),
        start: parse_time("0s"),
        baseline_start: Some(parse_time("48h")),
    };
    assert_eq!(scenario.get_advice(long, None), [advice]);
    scenario.apply_advice(long, &change);
    assert!(scenario.is_running(long));
}

#[test]
fn jobs_ahead_count_only_competitors_and_name_the_deciding_factor() {
    let policy_text = "priority.order = 'multifactor'
        backfill.reservations = 0
        flood_control.enabled = false
        partitions.gpu = { nodes = 'g1', default = true }
        partitions.cpu = { nodes = 'c1' }";
    let mut scenario =
        Scenario::new(build_gpu_nodes("g1").concat(build_cpu_nodes("c1")), policy_text);
    scenario.submit_running(new_job("ann").gpus(8).time_limit("10h"));
    scenario.run_until("10h");
    let other_partition_job =
        new_job("cat").cpus(16).time_limit("9h").with(|job| job.partitions = vec!["cpu".into()]);
    scenario.add_jobs(500, other_partition_job);
    scenario.submit_running(new_job("bob").gpus(8).time_limit("5d"));
    scenario.add_jobs(3, new_job("bob").gpus(2));
    scenario.add_job(new_job("bob").gpus(1).array(2000, None));
    scenario.add_job(new_job("ann").gpus(1));
    let queried_job = scenario.submit_pending(new_job("ann").gpus(1));

    let ahead = scenario.diagnose_job(queried_job).ahead.expect("it is in the queue");
    assert_eq!((ahead.jobs, ahead.own, ahead.gpus), (2004, 1, 2007));
    assert_eq!(
        ahead.by_cause,
        [
            (PrecedenceCause::Factor(PriorityFactor::FairShare), 2003),
            (PrecedenceCause::Submission, 1)
        ]
    );
    let level_at =
        ahead.crossover.and_then(|it| it.crossover_time).expect("bob is catching up in use");
    assert!((parse_time("18h")..parse_time("24h")).contains(&level_at), "{level_at:?}");
}

#[test]
fn diagnosis_lists_every_reason_and_the_dependency_root() {
    let policy_text = "user_limits.gpus = 4\nqos.normal = { users = ['*'], limits.jobs = 1 }";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), policy_text);
    let running = scenario.submit_running(new_job("ann").gpus(4));
    let held = scenario.submit_pending(new_job("ann").with(|job| job.hold = Some(Hold::Admin)));
    let middle = scenario.submit_pending(add_dependencies(new_job("ann"), &[held]));
    let last = scenario.submit_pending(
        add_dependencies(new_job("ann").gpus(1), &[middle, running]).with(|job| {
            (job.hold, job.begin) = (Some(Hold::User), Some(parse_time("3h")));
        }),
    );
    let PendingDiagnosis { rules: reasons, root, .. } = scenario.diagnose_job(last);
    let codes: Vec<_> = reasons.iter().map(PendingReason::reason_code).collect();
    let limits = ["QOSGrpJobsLimit", "AssocGrpGRES"];
    assert_eq!(
        codes,
        [&["JobHeldUser", "Dependency", "Dependency", "BeginTime"], &limits[..]].concat()
    );
    let root = root.expect("it depends on others");
    assert_eq!((root.job.id, root.reason), (held, Some(PendingReason::Held { by: Hold::Admin })));
    assert_eq!((scenario.get_forecast(middle), scenario.get_forecast(last)), (None, None));
}

#[test]
fn eligibility_limit_is_a_separate_reason() {
    let mut scenario =
        Scenario::with_exact_policy(build_gpu_nodes("g1"), "flood_control.per_user = 2");
    scenario.submit_running(new_job("ann").gpus(8));
    let last = scenario.add_jobs(3, new_job("ann").gpus(8))[2];
    scenario.submit_pending(new_job("bob").gpus(8));
    let PendingDiagnosis { rules: reasons, ahead, .. } = scenario.diagnose_job(last);
    assert_matches!(
        &reasons[..],
        [PendingReason::NotEligible { scope: LimitScope::User(_), limit: 2, .. }]
    );
    assert_eq!(ahead.expect("it is in the queue").by_cause, [(PrecedenceCause::Eligibility, 3)]);
}

#[test]
fn idle_gpus_are_attributed_to_limits_stranding_and_the_pool() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), "user_limits.gpus = 2");
    scenario.submit_running(new_job("ann").gpus(2));
    scenario.submit_pending(new_job("ann").gpus(1));
    assert_eq!(scenario.get_idle_gpus(), [(IdleCause::Limit, 6)]);

    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), "");
    scenario.submit(new_job("ann").gpus(1).array(5, Some(1)));
    assert_eq!(scenario.get_idle_gpus(), [(IdleCause::Limit, 7)]);

    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), "");
    scenario.submit_running(new_job("ann").gpus(1).cpus(64));
    assert_eq!(scenario.get_idle_gpus(), [(IdleCause::Stranded, 7)]);

    let policy_text = "reserve = { size = 2, qos = 'now' }\nqos.now.users = ['*']";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), policy_text);
    scenario.submit_running(new_job("ann").gpus(5));
    assert_eq!(
        scenario.get_idle_gpus(),
        [(IdleCause::InteractivePool, 2), (IdleCause::NoDemand, 1)]
    );
}

#[test]
fn every_job_has_a_likely_start_based_on_history() {
    let mut scenario = Scenario::new(build_gpu_nodes("g1"), "");
    let typical = new_job("ann").gpus(8).time_limit("24h").run_time("1h");
    scenario.add_jobs(20, typical.clone());
    scenario.run_to_completion();
    scenario.submit_running(typical.clone());
    let queue = scenario.add_jobs(5000, typical.clone());
    let array = scenario.submit_pending(typical.array(1000, None));
    let forecasts = Forecaster::default().model().forecast_all(&scenario.scheduler);
    let hours = |job: JobRef| {
        let Forecast { likely, by_limits, .. } =
            forecasts.get(job, scenario.now).expect("a forecast");
        [likely, by_limits.expect("all have limits")]
            .map(|it| (it - scenario.now).as_f64() / 3600.0)
    };
    let [likely, by_limits] = hours(queue[0].into());
    assert!((0.8..1.2).contains(&likely) && by_limits == 24.0, "{likely} {by_limits}");
    for (job, position) in [(queue[4999].into(), 5000.0), (array.task(500), 5501.0)] {
        let [likely, by_limits] = hours(job).map(|hours| hours / position);
        assert!((0.8..2.5).contains(&likely), "job {job}: {likely} h for each job ahead");
        assert!((23.9..24.1).contains(&by_limits), "job {job}: {by_limits}");
    }
}

#[test]
fn dependencies_begin_times_and_missing_limits_are_forecast() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c1"), "");
    let first = scenario.submit_running(new_job("ann").time_limit("2h"));
    let second = scenario.submit_pending(add_dependencies(new_job("ann"), &[first]));
    let later =
        scenario.submit_pending(new_job("ann").with(|job| job.begin = Some(parse_time("5h"))));
    assert_eq!(scenario.get_forecast(second).and_then(|it| it.by_limits), Some(parse_time("2h")));
    let Forecast { low, high, .. } = scenario.get_forecast(later).expect("a forecast");
    assert_eq!((low, high), (parse_time("5h"), parse_time("5h")));

    scenario.submit_running(new_job("bob").with(|job| job.time_limit = None));
    let full_node = scenario.submit_pending(new_job("cat").cpus(16));
    assert_eq!(scenario.get_forecast(full_node), None, "bob has no history");
    scenario.submit_running(new_job("bob").time_limit("1m"));
    scenario.run_until("2m");
    assert_eq!(scenario.get_forecast(full_node).expect("a forecast").by_limits, None);
}

#[test]
fn forecasts_are_calibrated_by_their_residuals() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c1"), "");
    scenario.submit_running(new_job("ann").cpus(16).time_limit("100h"));
    let pending =
        scenario.submit_pending(new_job("bob").with(|job| job.begin = Some(parse_time("1s"))));
    let (mut forecaster, mut rng) = (Forecaster::default(), fastrand::Rng::with_seed(1));
    let mut measure_coverage = |count: u64| {
        let before = forecaster.model().score().within;
        for _ in 0..count {
            let forecasts =
                forecaster.model().forecast_jobs(&scenario.scheduler, vec![pending.into()]);
            forecaster.register_forecasts(&forecasts);
            // The actual start is far later than the scheduler could have predicted.
            forecaster.record_start(
                pending.into(),
                parse_time("200h") + parse_duration("200h").scaled(rng.f64()),
            );
        }
        (forecaster.model().score().within - before) as f64 / count as f64
    };
    assert_eq!(measure_coverage(20), 0.0);
    let coverage = measure_coverage(500);
    assert!((0.72..0.88).contains(&coverage), "{coverage}");
}

#[test]
fn similar_waits_use_the_last_hundred_similar_jobs() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), "");
    let mut history = JobHistory::default();
    let [small, large] = [1, 8].map(|gpus| new_job("ann").gpus(gpus).job);
    let [resolved_small, resolved_large] =
        [&small, &large].map(|job| scenario.scheduler.validate_job(job).expect("it fits"));
    (1..=150).for_each(|wait| history.record_wait(&small, &resolved_small, Time(wait * wait)));
    let waits = history.get_similar_waits(&small, &resolved_small).expect("some have finished");
    assert_eq!((waits.jobs, waits.mean, waits.median), (100, Duration(10_933), Duration(10_100)));
    assert_eq!(history.get_similar_waits(&large, &resolved_large), None);
}

#[test]
fn backfill_windows_list_the_largest_startable_jobs() {
    let (scenario, _) = build_reserved_gpu_scenario();
    let queried_job = Job { id: JobId(99), ..new_job("dan").job };
    let sizes: Vec<_> =
        (scenario.scheduler.clone().find_backfill_windows(&queried_job).into_iter())
            .map(|it| (it.gpus, it.cpus, it.memory_mb / 1024, it.time_limit))
            .collect();
    assert_eq!(
        sizes,
        [(2, 16, 128, Some(parse_duration("58m"))), (0, 16, 128, Some(parse_duration("58m")))]
    );
}

#[test]
fn held_task_has_no_forecast_unlike_adjacent_tasks() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), "");
    scenario.submit_running(new_job("ann").gpus(8));
    let array = scenario.submit_pending(new_job("bob").gpus(8).array(4, None));
    scenario.update(array.task(2), |job| job.hold = Some(Hold::User)).unwrap();
    assert_eq!(
        [1, 2, 3].map(|task| scenario.get_forecast(array.task(task)).is_some()),
        [true, false, true]
    );
}

#[test]
fn job_blocked_by_a_limit_is_not_counted_as_ahead() {
    let mut scenario =
        Scenario::with_exact_policy(build_gpu_nodes("g1"), "users.ann.limits.gpus = 4");
    scenario.submit_running(new_job("ann").gpus(4));
    scenario.submit_pending(
        new_job("ann").gpus(1).time_limit("1m").with(|job| job.fixed_priority = Some(1e9)),
    );
    let wide = scenario.submit_pending(new_job("bob").gpus(8));
    assert_eq!(scenario.diagnose_job(wide).ahead.map(|ahead| ahead.jobs), Some(0));
}

#[test]
fn gpus_that_no_pending_job_can_use_have_no_demand() {
    let mut scenario = Scenario::with_exact_policy(
        build_cpu_nodes("g1").gpus("a100", 4, 80).gpus("v100", 4, 32),
        "",
    );
    let a100 =
        |count| new_job("ann").gpus(count).with(|job| job.request.gpu_model = Some("a100".into()));
    scenario.submit_running(a100(4));
    scenario.submit_pending(a100(2));
    assert_eq!(scenario.get_idle_gpus(), [(IdleCause::NoDemand, 4)]);

    let policy_text =
        "maintenance.work = { start = '1970-01-01T02:00:00Z', end = '1970-01-01T06:00:00Z' }";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), policy_text);
    scenario.submit_pending(new_job("ann").time_limit("3h"));
    assert_eq!(scenario.get_idle_gpus(), [(IdleCause::NoDemand, 8)]);
}

#[test]
fn unsatisfiable_chain_is_traced_to_the_job_to_update() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c1"), "");
    let first = scenario.submit_running(new_job("ann").failing());
    let second = scenario.submit_pending(add_dependencies(new_job("ann"), &[first]));
    let third = scenario.submit_pending(add_dependencies(new_job("ann"), &[second]));
    let last = scenario.submit_pending(add_dependencies(new_job("ann"), &[third]));
    scenario.run_until("1d");
    let reason = Some(PendingReason::DependencyNeverSatisfied {
        cause: first.into(),
        failed_tasks: TaskSet::default(),
    });
    assert_eq!(
        scenario.diagnose_job(last).root,
        Some(DependencyRoot { job: second.into(), reason })
    );
    assert_eq!(scenario.diagnose_job(second).root, None);
}

#[test]
fn external_dependency_is_forecast_but_not_resolved() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c1"), "");
    scenario.scheduler.use_external_dependency_evaluation();
    let first = scenario.submit_running(new_job("ann").time_limit("2h"));
    let second =
        scenario.submit_pending(add_dependencies(new_job("ann").time_limit("1h"), &[first]));
    let third = scenario.submit_pending(add_dependencies(new_job("ann"), &[second]));
    assert_eq!(
        scenario.diagnose_job(third).root,
        Some(DependencyRoot { job: first.into(), reason: None })
    );
    assert_eq!(scenario.get_forecast(third).and_then(|it| it.by_limits), Some(parse_time("3h")));

    scenario.run_until("4h");
    scenario.reload_policy("");
    assert_eq!(scenario.diagnose_job(second).rules, [PendingReason::DependencyUnconfirmed]);
    assert_eq!(scenario.get_reason_code(second), "Dependency");
    assert_eq!(scenario.get_forecast(third).and_then(|it| it.by_limits), Some(parse_time("5h")));
    let released = Job { dependency: None, ..scenario.get_job(second.into()).clone() };
    scenario.scheduler.update(released.into(), None, scenario.now).expect("the change is accepted");
    scenario.run_cycle();
    assert!(scenario.is_running(second));
}

#[test]
fn pool_hours_and_maintenance_are_reported_as_blocked_windows() {
    let policy_text = "qos.now.users = ['*']
        maintenance.power = { start = '1970-01-01T20:00Z', end = '1970-01-01T22:00Z' }
        [reserve]
        size = 2
        qos = 'now'
        schedule = { time_zone = 'UTC', from = '09:00', until = '17:00' }";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), policy_text);
    scenario.submit_running(new_job("ann").gpus(4).time_limit("6h"));
    let mut get_blocked_windows = |limit| {
        let wide = scenario.submit_pending(new_job("bob").gpus(8).time_limit(limit));
        let windows = scenario.diagnose_job(wide).blocked_windows;
        scenario.cancel(wide);
        windows
    };
    let pool_window = BlockedWindow {
        owner: ReservationOwner::InteractivePool,
        from: parse_time("9h"),
        until: parse_time("17h"),
    };
    let owner = ReservationOwner::Maintenance("power".into());
    assert_eq!(get_blocked_windows("3h"), []);
    assert_eq!(
        get_blocked_windows("4h"),
        [pool_window, BlockedWindow { owner, from: parse_time("20h"), until: parse_time("22h") }]
    );
}

#[test]
fn job_exceeding_pool_bounds_reports_them_and_gets_advice() {
    let policy_text = "reserve = { size = 2, qos = 'now', max_time = '2h' }\nqos.now.users = ['*']";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), policy_text);
    scenario.submit_running(new_job("ann").gpus(6).time_limit("1d"));
    let long = scenario.submit_pending(new_job("bob").gpus(1).qos("now").time_limit("3h"));
    let wide = scenario.submit_pending(new_job("bob").gpus(3).qos("now").time_limit("1h"));
    let mut bounds =
        |job| scenario.diagnose_job(job).exceeded_pool_limits.map(|it| (it.time_limit, it.size));
    assert_eq!(
        [bounds(long), bounds(wide)],
        [Some((Some(parse_duration("2h")), None)), Some((None, Some(2)))]
    );
    assert_eq!(
        collect_changes(&scenario.get_advice(long, None)),
        [JobChange::TimeLimit(parse_duration("2h"))]
    );
}

#[test]
fn advised_limit_does_not_displace_a_reserved_job() {
    let policy_text = "preset = 'easy'\npriority.order = 'shortest-first'";
    let mut scenario = Scenario::new(build_gpu_nodes("g1"), policy_text);
    scenario.submit_running(new_job("ann").gpus(6).time_limit("1h"));
    scenario.submit_pending(new_job("bob").gpus(8).time_limit("5h"));
    let long = scenario.submit_pending(new_job("cat").gpus(2).time_limit("10h"));
    assert_eq!(
        collect_changes(&scenario.get_advice(long, None)),
        [JobChange::TimeLimit(parse_duration("58m"))]
    );
}

#[test]
fn deciding_dependency_root_is_reported() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c1"), "");
    let running = scenario.submit_running(new_job("ann"));
    let held = scenario.submit_pending(new_job("ann").with(|job| job.hold = Some(Hold::User)));
    let both = scenario.submit_pending(add_dependencies(new_job("ann"), &[running, held]));
    let either = add_dependencies(new_job("ann"), &[held, running]);
    let either = scenario
        .submit_pending(either.with(|job| job.dependency.iter_mut().for_each(|it| it.any = true)));
    let roots = [both, either].map(|job| scenario.diagnose_job(job).root.map(|root| root.job.id));
    assert_eq!(roots, [Some(held), Some(running)]);
}

#[test]
fn limit_that_fits_between_a_running_job_and_maintenance_is_advised() {
    let policy_text =
        "maintenance.power = { start = '1970-01-01T03:00Z', end = '1970-01-01T05:00Z' }";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), policy_text);
    scenario.submit_running(new_job("ann").gpus(6).time_limit("1h"));
    let long = scenario.submit_pending(new_job("bob").gpus(8).time_limit("150m"));
    let change = JobChange::TimeLimit(parse_duration("117m"));
    let advice = Advice { change, start: parse_time("1h"), baseline_start: Some(parse_time("5h")) };
    assert_eq!(scenario.get_advice(long, None), [advice]);
}

#[test]
fn pool_capacity_is_offered_to_permitted_users() {
    let policy_text = "reserve = { size = 2, qos = 'now' }\nqos.now.users = ['*']";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), policy_text);
    scenario.submit_running(new_job("ann").gpus(6).time_limit("5h"));
    let windows = scenario
        .scheduler
        .clone()
        .find_backfill_windows(&Job { id: JobId(99), ..new_job("bob").job });
    assert_matches!(&windows[..], [BackfillWindow { qos: Some(_), gpus: 2, cpus: 16, .. }, ..]);
    let wide = scenario.submit_pending(new_job("bob").qos("now").gpus(1).cpus(40).memory_gb(8));
    assert_eq!(collect_changes(&scenario.get_advice(wide, None)), [JobChange::Cpus(16)]);
}

#[test]
fn task_depending_on_a_held_job_has_no_forecast_behind_an_unlimited_job() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), "");
    scenario.submit_running(new_job("ann").with(|job| job.time_limit = None));
    scenario.submit_running(new_job("ann").gpus(4));
    let held = scenario.submit_pending(new_job("ann").with(|job| job.hold = Some(Hold::User)));
    let array = scenario.submit_pending(new_job("bob").gpus(6).array(3, None));
    let dependency = add_dependencies(new_job("bob"), &[held]).job.dependency;
    let changed = Job { dependency, ..scenario.get_job(array.task(1)).clone() };
    scenario
        .scheduler
        .update(changed.into(), Some(1), scenario.now)
        .expect("the change is accepted");
    assert_eq!(
        [0, 1, 2].map(|task| scenario.get_forecast(array.task(task)).is_some()),
        [true, false, true]
    );
}
