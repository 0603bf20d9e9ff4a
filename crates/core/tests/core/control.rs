//! Arrays, holds, job updates, drained nodes and maintenance.

use std::assert_matches;

use slotwise_core::{
    AdmissionError, Array, Hold, Job, JobId, NodeCounts, NodeState, PendingReason, ResourceHolder,
    ResourceKind, Resources, ScarceResource, TaskSet, Time,
};

use crate::scenario::*;

fn build_scenario() -> Scenario {
    Scenario::with_exact_policy(build_cpu_nodes("c1"), "")
}

fn set_hold(by: Option<Hold>) -> impl FnOnce(&mut Job) {
    move |job| job.hold = by
}

fn set_time_limit(duration: &str) -> impl FnOnce(&mut Job) {
    move |job| job.time_limit = Some(parse_duration(duration))
}

#[test]
fn array_runs_each_task_once_in_order_within_its_throttle() {
    let mut scenario = build_scenario();
    let array = Array { tasks: TaskSet::from_range(5, 200, 5), throttle: Some(3) };
    let id = scenario.submit(new_job("ann").with(|job| job.array = Some(array)));
    assert_eq!(scenario.scheduler.get_pending_tasks(id).to_string(), "20-200:5");
    assert_eq!(scenario.get_reason(id), PendingReason::ArrayThrottle { limit: 3 });
    scenario.run_to_completion();
    for index in 0..40 {
        assert_eq!(
            scenario.get_start_time(id.task(5 + 5 * index)),
            parse_time(&format!("{}h", index / 3))
        );
    }
}

#[test]
fn throttle_can_be_changed_while_the_array_runs() {
    let mut scenario = build_scenario();
    let id = scenario.submit(new_job("ann").cpus(4).array(100, Some(2)));
    for (throttle, time, running) in [(Some(50), "30m", 4), (Some(1), "2h", 1), (None, "3h", 4)] {
        let change = |job: &mut Job| job.array.iter_mut().for_each(|it| it.throttle = throttle);
        scenario.update(id, change).unwrap();
        scenario.run_until(time);
        assert_eq!(scenario.count_running("ann"), running, "with {throttle:?}");
    }
}

#[test]
fn requeued_task_obeys_the_throttle() {
    let mut scenario = build_scenario();
    let id = scenario.submit(new_job("ann").array(4, Some(2)));
    scenario.requeue(id.task(1));
    scenario.run_cycle();
    assert_eq!(scenario.count_running("ann"), 2);
    scenario.run_to_completion();
    assert_eq!(scenario.finished_runs.len(), 5);
}

#[test]
fn single_tasks_can_be_held_updated_and_cancelled() {
    let mut scenario = build_scenario();
    let id = scenario.submit(new_job("ann").cpus(16).array(100, None));
    scenario.update(id.task(1), set_hold(Some(Hold::User))).unwrap();
    scenario.update(id.task(70), set_time_limit("5h")).unwrap();
    scenario.cancel(id.task(80));
    scenario.run_until("10d");
    assert_eq!(scenario.scheduler.get_pending_tasks(id).to_string(), "1");
    assert_eq!(scenario.get_reason_code(id), "JobHeldUser");
    assert_eq!(
        scenario.get_runs(id.task(70))[0].end,
        scenario.get_start_time(id.task(70)) + parse_duration("5h")
    );
    assert!(scenario.get_runs(id.task(80)).is_empty());
    assert_eq!(scenario.update(id.task(80), |_| ()), Err(AdmissionError::NoSuchJob(id.task(80))));
}

#[test]
fn invalid_array_size_or_zero_throttle_is_rejected() {
    let no_tasks = new_job("ann").with(|job| job.array = Some(Array::default()));
    for spec in [no_tasks, new_job("ann").array(3, Some(0)), new_job("ann").array(4_000_001, None)]
    {
        assert_eq!(build_scenario().try_add_job(spec), Err(AdmissionError::ArraySize));
    }
}

#[test]
fn held_job_loses_its_guarantee_until_released() {
    for (by, code) in [(Hold::User, "JobHeldUser"), (Hold::Admin, "JobHeldAdmin")] {
        let mut scenario = build_scenario();
        scenario.submit_running(new_job("ann").cpus(8));
        let wide = scenario.submit_pending(new_job("bob").cpus(16));
        let long = scenario.submit_pending(new_job("cat").cpus(8).time_limit("2h"));
        scenario.update(wide, set_hold(Some(by))).unwrap();
        scenario.run_until("5h");
        assert_eq!(
            (&*scenario.get_reason_code(wide), scenario.get_start_time(long)),
            (code, Time(0))
        );
        scenario.update(wide, set_hold(None)).unwrap();
        scenario.run_to_completion();
        assert_eq!(scenario.get_start_time(wide), parse_time("5h"));
    }
}

#[test]
fn job_waits_for_its_updated_begin_time() {
    let mut scenario = build_scenario();
    let id = scenario.submit_pending(new_job("ann").with(|job| job.begin = Some(parse_time("2h"))));
    assert_eq!(
        scenario.get_reason(id),
        PendingReason::BeginTime { at: parse_time("2h"), remaining: parse_duration("2h") }
    );
    assert_eq!(scenario.get_reason_code(id), "BeginTime");
    scenario.update(id, |job| job.begin = Some(parse_time("3h"))).unwrap();
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(id), parse_time("3h"));
}

#[test]
fn update_keeps_age_and_keeps_guarantee_unless_the_request_grows() {
    let mut scenario =
        Scenario::new(build_cpu_nodes("c1"), "backfill = { reservations = 1, slack = 0 }");
    scenario.submit_running(new_job("ann").cpus(16).time_limit("2h"));
    let id = scenario.submit_pending(new_job("bob").cpus(16));
    scenario.run_until("1h");
    let get_age = |scenario: &mut Scenario| {
        scenario
            .scheduler
            .get_priority(id.into())
            .unwrap()
            .get_points(slotwise_core::PriorityFactor::Age)
    };
    let before = get_age(&mut scenario);
    scenario.update(id, set_time_limit("30m")).unwrap();
    assert_eq!(
        (scenario.get_guaranteed_start(id), get_age(&mut scenario)),
        (Some(parse_time("2h")), before)
    );
    scenario.update(id, set_time_limit("9h")).unwrap();
    assert_eq!((scenario.get_guaranteed_start(id), get_age(&mut scenario)), (None, before));
}

#[test]
fn rejected_update_leaves_the_job_unchanged() {
    let mut scenario = build_scenario();
    let running = scenario.submit_running(new_job("ann").cpus(16));
    let pending = scenario.submit_pending(new_job("bob"));
    let two_nodes = |job: &mut Job| job.request.nodes = 2;
    assert_matches!(scenario.update(pending, two_nodes), Err(AdmissionError::Unsatisfiable(_)));
    assert_eq!(scenario.update(running, two_nodes), Err(AdmissionError::Running(running.into())));
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(pending), parse_time("1h"));
}

#[test]
fn running_job_limit_can_exceed_the_maximum_or_be_reduced() {
    let mut scenario =
        Scenario::with_exact_policy(build_cpu_nodes("c1"), "partitions.main.max_time = '2h'");
    let running = scenario.submit_running(new_job("ann").cpus(16));
    let pending = scenario.submit_pending(new_job("bob"));
    for duration in ["5h", "30m"] {
        scenario.update(running, set_time_limit(duration)).unwrap();
        scenario.run_cycle();
        assert_eq!(scenario.get_guaranteed_start(pending), Some(parse_time(duration)));
    }
}

#[test]
fn refused_start_frees_resources_and_is_retried() {
    let mut scenario = build_scenario();
    let refused = scenario.submit_running(new_job("ann").cpus(16));
    scenario.refuse_start(refused, parse_duration("2h"));
    scenario.submit_running(new_job("bob").cpus(16));
    assert_eq!(scenario.get_reason_code(refused), "JobLaunchFailure");
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(refused), parse_time("2h"));
}

#[test]
fn drained_node_finishes_its_jobs_and_accepts_no_more() {
    let mut scenario = build_scenario();
    let running = scenario.submit_running(new_job("ann"));
    scenario.set_node_state("c1", NodeState::Drained);
    let pending = scenario.submit_pending(new_job("bob"));
    assert!(scenario.is_running(running));
    scenario.run_until("5h");
    assert_eq!(scenario.get_reason_code(pending), "ReqNodeNotAvail");
}

#[test]
fn busy_cluster_with_a_down_node_reports_resources_and_priority() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c[0-9]"), "");
    scenario.set_node_state("c0", NodeState::Down);
    scenario.submit_running(new_job("ann").nodes(9).cpus(16));
    let [first, second] = [(); 2].map(|()| scenario.submit_pending(new_job("bob")));
    let holder = Some(ResourceHolder { user: "ann".into(), amount: 144 });
    let scarce =
        Some(ScarceResource { kind: ResourceKind::Cpus, requested: 1, free: 0, holder }.into());
    let nodes =
        NodeCounts { needed: 1, unavailable: 1, short_of_cpus: 9, scarce, ..NodeCounts::default() };
    assert_eq!(scenario.get_reason(first), PendingReason::Resources { nodes: nodes.clone() });
    assert_eq!(
        scenario.get_reason(second),
        PendingReason::Priority { nodes, blocking_reservation: None }
    );
}

#[test]
fn withheld_resources_are_not_allocated() {
    let mut scenario = build_scenario();
    let node = scenario.find_node("c1");
    scenario.scheduler.set_external_usage(
        node,
        &Resources { cpus: 10, ..Resources::default() },
        scenario.now,
    );
    let large = scenario.submit_pending(new_job("ann").cpus(7));
    assert_eq!(scenario.get_reason_code(large), "Resources");
    scenario.submit_running(new_job("bob").cpus(6));
    scenario.run_until("2h");
    scenario.scheduler.set_external_usage(node, &Resources::default(), scenario.now);
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(large), parse_time("2h"));
}

/// From 30 h to 36 h.
const MAINTENANCE: &str =
    "maintenance.patch = { nodes = 'c1', start = '1970-01-02T06:00Z', end = '1970-01-02T12:00Z' }";

fn build_maintenance_scenario(preset: &str) -> (Scenario, JobId) {
    let mut scenario =
        Scenario::new(build_cpu_nodes("c[1-2]"), &format!("preset = '{preset}'\n{MAINTENANCE}"));
    scenario.submit_running(new_job("bob").on_nodes("c2").cpus(16).time_limit("99h"));
    let id = scenario.submit_pending(new_job("ann").time_limit("240h"));
    (scenario, id)
}

#[test]
fn job_overlapping_maintenance_reports_the_limit_that_fits() {
    let (mut scenario, id) = build_maintenance_scenario("default");
    assert_eq!(
        scenario.get_reason(id),
        PendingReason::Maintenance { name: "patch".into(), fits_before: parse_duration("30h") }
    );
    assert_eq!(scenario.get_reason_code(id), "ReqNodeNotAvail");
    scenario.update(id, set_time_limit("30h")).unwrap();
    scenario.run_cycle();
    assert!(scenario.is_running(id));
}

#[test]
fn job_overlapping_maintenance_starts_when_it_ends() {
    for preset in ["default", "fifo", "easy"] {
        let (mut scenario, id) = build_maintenance_scenario(preset);
        scenario.run_to_completion();
        assert_eq!(scenario.get_start_time(id), parse_time("36h"));
    }
}
