//! Explanations agree with each other, name no impossible time, and give advice that works.

use slotwise_core::Outcome::{Failed, Succeeded};
use slotwise_core::insight::JobChange;
use slotwise_core::{Job, JobId, PendingReason, Time};
use slotwise_render::Describe;

use crate::insight::{add_dependencies, collect_changes};
use crate::scenario::{
    Scenario, build_cpu_nodes, build_gpu_nodes, new_job, parse_duration, parse_time,
};

#[test]
fn postponed_reservation_has_one_start_and_leaves_one_longest_limit() {
    let mut scenario = Scenario::new(build_gpu_nodes("g1"), "");
    scenario.submit_running(new_job("ann").gpus(6).time_limit("40m"));
    let wide = scenario.submit_pending(new_job("ann").gpus(8).time_limit("10m"));
    let long = scenario.submit_pending(new_job("ann").gpus(2).time_limit("2d"));
    let (start, limit) = (Some(parse_time("40m")), parse_duration("39m"));
    assert!(scenario.scheduler.get_planned_start(wide.into()) > start, "it is postponed");

    assert_eq!(scenario.scheduler.get_earliest_reserved_start(wide.into()), start);
    assert_eq!(scenario.get_forecast(wide).and_then(|it| it.by_limits), start);
    assert_eq!(scenario.diagnose_job(long).blocking_reservation.and_then(|it| it.from), start);
    assert_eq!(scenario.scheduler.simulate_plan(Time::MAX).first().map(|it| it.start), start);

    let reason = scenario.get_reason(long).describe();
    assert!(reason.ends_with("a limit of 39 min or less would fit before it"), "{reason}");
    let queried_job = Job { id: JobId(99), ..new_job("ann").job };
    let windows = scenario.scheduler.clone().find_backfill_windows(&queried_job);
    assert_eq!(windows[0].time_limit, Some(limit));
    assert_eq!(collect_changes(&scenario.get_advice(long, None)), [JobChange::TimeLimit(limit)]);

    scenario.apply_advice(long, &JobChange::TimeLimit(limit));
    assert!(scenario.is_running(long));
    assert_eq!(scenario.get_forecast(wide).and_then(|it| it.by_limits), start);
}

#[test]
fn reservation_behind_an_unlimited_job_has_no_time() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), "");
    let new_unlimited_job = |gpus| new_job("ann").gpus(gpus).with(|job| job.time_limit = None);
    scenario.submit_running(new_unlimited_job(1));
    let wide = scenario.submit_pending(new_unlimited_job(8));
    scenario.run_until("1m");
    let small = scenario.submit_pending(new_unlimited_job(1));
    assert_eq!(scenario.get_forecast(wide), None);
    assert_eq!(scenario.diagnose_job(small).blocking_reservation.map(|it| it.from), Some(None));
    assert_eq!(
        collect_changes(&scenario.get_advice(small, None)),
        [JobChange::TimeLimit(parse_duration("1d"))]
    );
}

#[test]
fn plan_includes_deferred_dependent_and_throttled_jobs() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), "");
    let array = scenario.submit(new_job("ann").gpus(1).time_limit("1h").array(2, Some(1)));
    let dependent = scenario.submit_pending(add_dependencies(new_job("ann"), &[array]));
    let deferred = new_job("bob").with(|job| job.begin = Some(parse_time("5h")));
    let deferred = scenario.submit_pending(deferred);
    let plan = scenario.scheduler.simulate_plan(parse_time("6h"));
    assert_eq!(
        Vec::from_iter(plan.iter().map(|it| (it.job.id, it.start))),
        [(array, "1h"), (dependent, "2h"), (deferred, "5h")].map(|(id, it)| (id, parse_time(it)))
    );
}

#[test]
fn job_blocked_by_the_pool_is_advised_its_qos_if_permitted() {
    let policy_text =
        "reserve = { size = 2, qos = 'now', max_time = '2h' }\nqos.now.users = ['bob']";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), policy_text);
    scenario.submit_running(new_job("ann").gpus(6).time_limit("1d"));
    let mut list_changes = |user, limit| {
        let job = scenario.submit_pending(new_job(user).gpus(1).time_limit(limit));
        collect_changes(&scenario.get_advice(job, None))
    };
    let build_change = |time_limit| JobChange::InteractivePool { qos: "now".into(), time_limit };
    assert_eq!(list_changes("bob", "1h"), [build_change(None)]);
    assert_eq!(list_changes("bob", "3h"), [build_change(Some(parse_duration("2h")))]);
    assert_eq!(list_changes("cat", "1h"), []);
}

#[test]
fn cpu_job_is_advised_gpu_nodes_only_if_the_site_allows_it() {
    for (is_allowed, expected) in
        [(false, vec![]), (true, vec![JobChange::Partition("gpu".into())])]
    {
        let policy_text = format!(
            "partitions.cpu = {{ nodes = 'c1', default = true }}
            partitions.gpu = {{ nodes = 'g1' }}
            advice.cpu_jobs_on_gpu_nodes = {is_allowed}"
        );
        let nodes = build_cpu_nodes("c1").concat(build_gpu_nodes("g1"));
        let mut scenario = Scenario::with_exact_policy(nodes, &policy_text);
        scenario.submit_running(new_job("ann").cpus(16));
        let job = scenario.submit_pending(new_job("bob").cpus(4));
        assert_eq!(collect_changes(&scenario.get_advice(job, None)), expected);
    }
}

#[test]
fn failed_dependency_on_an_array_names_the_failed_tasks() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c1"), "");
    let array = scenario.submit(new_job("ann").array(4, None));
    let dependent = scenario.submit_pending(add_dependencies(new_job("ann"), &[array]));
    for (task, outcome) in [Succeeded, Succeeded, Failed, Failed].into_iter().enumerate() {
        scenario.scheduler.finish(array.task(task as u32), outcome, scenario.now);
    }
    scenario.scheduler.run_cycle(scenario.now);
    let reason = scenario.get_reason(dependent);
    assert!(reason.describe().ends_with("because tasks 2-3 of job 1 failed"), "{reason:?}");
    assert_eq!(scenario.diagnose_job(dependent).rules, [reason]);
}

#[test]
fn shortage_names_the_amounts_and_the_main_holder() {
    let describe = |nodes, node_count| {
        let mut scenario = Scenario::with_exact_policy(build_gpu_nodes(nodes), "");
        scenario.submit_running(new_job("ann").nodes(node_count).gpus(6));
        scenario.submit_running(new_job("bob").gpus(1));
        let job = scenario.submit_pending(new_job("cat").nodes(node_count).gpus(3));
        let PendingReason::Resources { nodes } = scenario.get_reason(job) else { panic!() };
        assert_eq!(scenario.diagnose_job(job).nodes, nodes);
        nodes.describe()
    };
    assert_eq!(describe("g1", 1), "it needs 3 GPUs, 1 free; ann holds 6");
    assert_eq!(
        describe("g[1-2]", 2),
        "it needs 3 GPUs on each of 2 nodes, at most 2 free on a node; of 2 nodes, 2 are short of \
         GPUs; ann holds 12 GPUs"
    );
}
