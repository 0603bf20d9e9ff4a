//! State that survives a restart or policy reload, and the effect of a new policy on pending jobs.

use slotwise_core::Condition::{Corresponding, Singleton, Succeeded};
use slotwise_core::{Cluster, Constraint, DelayCause, Hold, JobRef, NodeState, Scheduler};

use crate::scenario::*;

const POLICY: &str = "
    flood_control.per_user = 3
    user_limits.gpus = 20
    accounts = { a = { users = ['ann'], shares = 3 }, b.users = ['bob', 'cat'] }
    qos.prod = { users = ['*'], tier = 1 }
    qos.shell.users = ['*']
    reserve = { qos = 'shell', size = 2 }";

/// Builds a scenario that uses most features, and advances it to 5 h.
fn build_busy_scenario() -> Scenario {
    let mut scenario = Scenario::new(build_gpu_nodes("g[1-4]"), POLICY);
    scenario.set_node_state("g4", NodeState::Drained);
    let array = scenario
        .add_job(new_job("ann").gpus(2).time_limit("3h").run_time("50m").array(60, Some(6)));
    scenario.add_job(new_job("cat").gpus(1).array(60, None).depends_on(Corresponding(array)));
    let failing = scenario.add_job(new_job("bob").failing());
    scenario.add_job(new_job("bob").depends_on(Succeeded(failing.into())));
    scenario.add_job(new_job("bob").with(|job| job.hold = Some(Hold::Admin)));
    scenario.add_job(new_job("bob").with(|job| job.begin = Some(parse_time("7h"))));
    scenario
        .add_jobs(9, new_job("dan").gpus(4).time_limit("4h").run_time("2h").depends_on(Singleton));
    scenario.run_until("3h");
    scenario.add_jobs(8, new_job("bob").nodes(2).gpus(8).time_limit("5h"));
    scenario.submit(new_job("eve").qos("prod").gpus(8).array(3, None));
    scenario.submit_running(new_job("eve").qos("shell").gpus(1).time_limit("8h"));
    scenario.run_until("5h");
    scenario
}

/// Formats the user-visible state of all active jobs and of the fair-share tree.
fn capture_visible_state(scenario: &mut Scenario) -> Vec<String> {
    let jobs: Vec<JobRef> =
        scenario.specs.keys().flat_map(|id| scenario.get_active_jobs((*id).into())).collect();
    let describe = |job: JobRef| {
        let priority =
            scenario.scheduler.get_priority(job).map(|it| (it.eligible, it.total().round()));
        format!(
            "{job} {priority:?} {:?} {:?}",
            scenario.get_guaranteed_start(job),
            scenario.scheduler.get_pending_reason(job)
        )
    };
    let mut lines: Vec<String> = jobs.into_iter().map(describe).collect();
    let shares = scenario.list_shares().into_iter();
    lines.extend(shares.map(|row| format!("{:?} {:.3} {:?}", row.user, row.usage, row.factor)));
    lines
}

fn assert_state_unchanged(operation: impl Fn(&mut Scenario)) {
    let (mut baseline, mut modified) = (build_busy_scenario(), build_busy_scenario());
    operation(&mut modified);
    modified.run_cycle();
    for (before, after) in
        capture_visible_state(&mut baseline).into_iter().zip(capture_visible_state(&mut modified))
    {
        assert_eq!(before, after);
    }
    assert_eq!(baseline.scheduler.pool_state(), modified.scheduler.pool_state());
    modified.run_until("9d");
    assert_eq!(
        modified.scheduler.pending_count(),
        2,
        "the held job and the one with an unsatisfiable dependency"
    );
}

#[test]
fn restart_preserves_usage_ages_guarantees_and_predictions() {
    assert_state_unchanged(Scenario::restart);
}

#[test]
fn reload_preserves_usage_ages_guarantees_and_predictions() {
    assert_state_unchanged(|scenario| {
        scenario.reconfigure(scenario.scheduler.cluster().clone(), parse_policy(POLICY))
    });
}

#[test]
fn downtime_decays_usage_and_is_charged_to_running_jobs() {
    let mut scenario = Scenario::new(build_cpu_nodes("c1"), "");
    scenario.submit_running(new_job("ann").cpus(8));
    let long = scenario.submit_running(new_job("bob").time_limit("30d"));
    scenario.run_until("2h");
    let snapshot = scenario.scheduler.create_snapshot();
    scenario.run_until("7d");
    let expected = ["ann", "bob"].map(|user| scenario.get_share(user).usage.round());

    scenario.scheduler =
        Scheduler::new(scenario.scheduler.cluster().clone(), parse_policy(""), scenario.now)
            .unwrap();
    scenario.scheduler.restore_job(
        scenario.get_job(long.into()).clone().into(),
        None,
        scenario.now,
    );
    scenario.scheduler.adopt_running_job(
        long.into(),
        scenario.get_last_run(long).clone(),
        scenario.now,
    );
    scenario.scheduler.restore_snapshot(snapshot);
    assert_eq!(["ann", "bob"].map(|user| scenario.get_share(user).usage.round()), expected);
}

#[test]
fn invalid_policy_changes_nothing() {
    let mut scenario = build_busy_scenario();
    let before = capture_visible_state(&mut scenario);
    let invalid = parse_policy("partitions.p.nodes = 'g9'");
    assert!(
        scenario
            .scheduler
            .reconfigure(scenario.scheduler.cluster().clone(), invalid, scenario.now)
            .is_err()
    );
    assert_eq!(capture_visible_state(&mut scenario), before);
}

#[test]
fn new_limit_applies_immediately_and_stops_no_running_job() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c1"), "");
    scenario.add_jobs(3, new_job("ann"));
    scenario.run_cycle();
    scenario.reload_policy("user_limits.jobs = 2");
    let fourth = scenario.submit_pending(new_job("ann"));
    assert_eq!(
        (scenario.count_running("ann"), &*scenario.get_reason_code(fourth)),
        (3, "AssocGrpJobsLimit")
    );
    scenario.reload_policy("");
    scenario.run_cycle();
    assert!(scenario.is_running(fourth));
}

#[test]
fn job_invalidated_by_a_reload_stays_pending_until_valid_again() {
    const PERMISSIVE: &str =
        "accounts.lab.users = ['ann']\nqos.q.users = ['ann']\npartitions.p = {}";
    for (from, to, code) in [
        ("accounts.lab", "accounts.other", "InvalidAccount"),
        ("qos.q", "qos.other", "InvalidQOS"),
        ("partitions.p", "partitions.other", "PartitionConfig"),
        ("p = {}", "p.qos = ['normal']", "QOSNotAllowed"),
        ("p = {}", "p.max_time = '1m'", "PartitionTimeLimit"),
        ("p = {}", "p.nodes = 'c2'", "BadConstraints"),
        ("partitions", "qos.q.max_time = '1m'\npartitions", "QOSMaxWallDurationPerJobLimit"),
        ("partitions", "qos.q.user_limits.cpus = 1\npartitions", "QOSMaxCpuPerUserLimit"),
    ] {
        let mut scenario = Scenario::with_exact_policy(
            build_cpu_nodes("c1").feature("ib").concat(build_cpu_nodes("c2")),
            PERMISSIVE,
        );
        let ib = Some(Constraint::Feature("ib".into()));
        let spec = new_job("ann").cpus(2).account("lab").qos("q").partitions("p");
        let id = scenario.add_job(spec.with(|job| job.request.constraint = ib));
        scenario.reload_policy(&PERMISSIVE.replace(from, to));
        scenario.run_until("1h");
        assert_eq!(scenario.get_reason_code(id), code);
        scenario.reload_policy(PERMISSIVE);
        scenario.run_to_completion();
    }
}

#[test]
fn usage_follows_a_user_whose_account_is_removed() {
    let mut scenario =
        Scenario::with_exact_policy(build_cpu_nodes("c1"), "accounts.lab.users = ['ann']");
    scenario.submit_running(new_job("ann"));
    scenario.run_to_completion();
    let usage = scenario.get_share("ann").usage.round();
    scenario.reload_policy("");
    let after = scenario.get_share("ann");
    assert_eq!((&*after.account, after.usage.round()), ("default", usage));
}

#[test]
fn nodes_are_matched_by_name_when_the_cluster_changes() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c[1-3]"), "");
    scenario.set_node_state("c3", NodeState::Drained);
    let running = scenario.submit_running(new_job("ann").cpus(16).on_nodes("c2"));
    let wide = scenario.submit_pending(new_job("bob").nodes(2).cpus(16));
    let cluster = Cluster::new(build_cpu_nodes("c3,c2,c9").0).unwrap();
    scenario.scheduler.reconfigure(cluster, parse_policy(EXACT_POLICY), scenario.now).unwrap();
    scenario.run_cycle();
    assert_eq!(scenario.scheduler.node_state(scenario.find_node("c3")), NodeState::Drained);
    assert_eq!(
        scenario.scheduler.get_run(running.into()).unwrap().allocation[0].0,
        scenario.find_node("c2")
    );
    assert_eq!(scenario.get_guaranteed_start(wide), Some(parse_time("1h")));
}

#[test]
fn new_maintenance_delays_a_guarantee_and_is_reported() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c1"), "");
    scenario.submit_running(new_job("ann").cpus(16));
    let id = scenario.submit_pending(new_job("bob"));
    scenario.reload_policy(
        "maintenance.m = { start = '1970-01-01T00:30Z', end = '1970-01-01T05:00Z' }",
    );
    scenario.run_cycle();
    let delay = scenario.scheduler.get_reservation_delay(id.into()).unwrap();
    assert_eq!(
        (delay.from, delay.to, delay.cause),
        (parse_time("1h"), parse_time("5h"), DelayCause::Maintenance)
    );
}

#[test]
fn backward_clock_step_preserves_jobs_and_guarantees() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c1"), "");
    scenario.run_until("1d");
    scenario.submit_running(new_job("ann").cpus(16));
    let id = scenario.submit_pending(new_job("bob"));
    assert_eq!(scenario.scheduler.run_cycle(parse_time("1h")), []);
    assert_eq!(
        (scenario.scheduler.now(), scenario.get_guaranteed_start(id)),
        (parse_time("1d"), Some(parse_time("25h")))
    );
}

#[test]
fn restart_preserves_the_array_throttle() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c1"), "");
    let array = scenario.submit(new_job("ann").array(3, Some(2)));
    scenario.refuse_start(array.task(0), parse_duration("5m"));
    scenario.run_cycle();
    scenario.restart();
    scenario.run_cycle();
    assert_eq!(scenario.count_running("ann"), 2);
}
