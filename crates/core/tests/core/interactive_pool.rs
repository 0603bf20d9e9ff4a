//! The interactive pool (`[reserve]`).

use slotwise_core::{Duration, NodeState, PendingReason, PoolState, ResourceKind, StartKind, Time};
use slotwise_render::Describe;

use crate::scenario::*;

fn build_policy_text(pool_settings: &str) -> String {
    format!(
        "qos.shell.users = ['*']
        qos.spot = {{ users = ['*'], preempt = 'requeue', grace = '1m' }}
        reserve = {{ qos = 'shell', {pool_settings} }}"
    )
}

fn build_scenario(nodes: &str, pool_settings: &str) -> Scenario {
    Scenario::with_exact_policy(build_gpu_nodes(nodes), &build_policy_text(pool_settings))
}

fn new_shell_job(user: &str) -> JobSpec {
    new_job(user).qos("shell").gpus(1).time_limit("8h")
}

fn submit_large_array(scenario: &mut Scenario) {
    scenario.submit(new_job("ann").gpus(1).time_limit("2h").array(300, None));
}

fn get_pool_state(scenario: &Scenario) -> PoolState {
    scenario.scheduler.pool_state().expect("the policy has an interactive pool")
}

/// Returns the number of idle GPUs that the pool holds on each node.
fn get_reserved_gpus(scenario: &Scenario) -> Vec<i32> {
    get_pool_state(scenario).idle_resources.iter().map(|(_, amount)| amount.gpu_count()).collect()
}

#[test]
fn pool_jobs_start_immediately_up_to_the_user_cap_and_the_pool_refills() {
    for policy in [EXACT_POLICY, ""] {
        let policy_text = build_policy_text("size = 2, ceiling = 4, per_user = 1");
        let mut scenario =
            Scenario::new(build_gpu_nodes("g[1-2]"), &format!("{policy}{policy_text}"));
        submit_large_array(&mut scenario);
        assert_eq!(scenario.count_running("ann"), 14);
        let first = scenario.submit_running(new_shell_job("bob"));
        assert_eq!(scenario.get_last_run(first).kind, StartKind::FromPool);
        let second = scenario.submit_pending(new_shell_job("bob"));
        let cap = PendingReason::PoolUserLimit {
            cap: 1,
            held: 1,
            requested: 1,
            resource_kind: ResourceKind::Gpus,
        };
        assert_eq!(scenario.get_reason(second), cap);
        scenario.cancel(second);
        scenario.submit_running(new_shell_job("cat"));

        scenario.run_until("2h");
        assert_eq!((scenario.count_running("ann"), get_pool_state(&scenario).idle), (12, 2));
        scenario.submit_running(new_shell_job("dan"));
        scenario.submit_running(new_shell_job("eve"));
        scenario.run_until("4h");
        assert_eq!(
            (scenario.count_running("ann"), get_pool_state(&scenario).in_use),
            (12, 4),
            "at the ceiling"
        );
        scenario.run_until("10h");
        assert_eq!((scenario.count_running("ann"), get_pool_state(&scenario).idle), (14, 2));
    }
}

#[test]
fn fixed_size_pool_does_not_refill() {
    let mut scenario = build_scenario("g[1-2]", "size = '10%'");
    submit_large_array(&mut scenario);
    scenario.submit_running(new_shell_job("bob").gpus(2));
    scenario.run_until("3h");
    assert_eq!(scenario.count_running("ann"), 14);
    let late = scenario.submit_pending(new_shell_job("cat"));
    let full = PendingReason::PoolFull {
        size: 2,
        in_use: 2,
        requested: 1,
        resource_kind: ResourceKind::Gpus,
    };
    assert_eq!(scenario.get_reason(late), full);
    scenario.run_until("8h");
    assert_eq!(scenario.get_start_time(late), parse_time("8h"));
}

#[test]
fn pool_reserves_cores_and_memory_with_its_gpus() {
    for large_job in [new_job("ann").cpus(8).memory_gb(1), new_job("ann").memory_gb(64)] {
        let mut scenario = build_scenario("g1", "size = 2");
        scenario.submit(large_job.array(100, None));
        assert_eq!(scenario.count_running("ann"), 6);
        scenario.submit_running(new_shell_job("bob").gpus(2));
    }
}

#[test]
fn pool_is_measured_in_cores_without_gpus() {
    let mut scenario = Scenario::with_exact_policy(
        build_cpu_nodes("c[1-2]"),
        &build_policy_text("size = '25%', per_user = 4"),
    );
    scenario.submit(new_job("ann").array(100, None));
    assert_eq!(scenario.count_running("ann"), 24);
    scenario.submit_running(new_job("bob").qos("shell").cpus(4));
    let over = scenario.submit_pending(new_job("bob").qos("shell"));
    assert_eq!(scenario.get_reason_code(over), "QOSMaxCpuPerUserLimit");
}

#[test]
fn job_exceeding_pool_bounds_is_scheduled_normally() {
    for spec in [new_shell_job("bob").time_limit("9h"), new_shell_job("bob").gpus(2)] {
        let mut scenario = build_scenario("g1", "size = 2, per_user = 1, max_time = '8h'");
        scenario.submit_running(new_job("ann").gpus(6));
        let id = scenario.submit_pending(spec);
        scenario.run_to_completion();
        assert_eq!(
            (scenario.get_start_time(id), scenario.get_last_run(id).kind),
            (parse_time("1h"), StartKind::InOrder)
        );
    }
}

#[test]
fn route_interactive_assigns_the_pool_qos() {
    let make_interactive = |spec: JobSpec| spec.with(|job| job.interactive = true).job;
    for (routed, spec, qos) in [
        (true, new_job("bob"), "shell"),
        (true, new_job("bob").qos("spot"), "spot"),
        (false, new_job("bob"), "normal"),
    ] {
        let mut scenario = build_scenario("g1", &format!("size = 1, route_interactive = {routed}"));
        assert_eq!(&*scenario.scheduler.validate_job(&make_interactive(spec)).unwrap().qos, qos);
        assert_eq!(&*scenario.scheduler.validate_job(&new_job("bob").job).unwrap().qos, "normal");
    }
}

#[test]
fn floating_pool_consolidates_so_whole_node_jobs_start() {
    let mut scenario = build_scenario("g[1-4]", "size = 6");
    scenario.run_cycle();
    assert_eq!(get_reserved_gpus(&scenario), [6]);
    for iteration in 0..3 {
        submit_large_array(&mut scenario);
        (0..6).for_each(|user| {
            _ = scenario.submit_running(
                new_shell_job(&format!("u{user}"))
                    .time_limit(&format!("{}m", 7 + 31 * user + iteration)),
            )
        });
        scenario.run_to_completion();
    }
    assert_eq!(get_reserved_gpus(&scenario), [6]);
    scenario.submit_running(new_job("ann").nodes(3).gpus(8));
}

#[test]
fn floating_pool_vacates_a_requested_node() {
    let mut scenario = build_scenario("g[1-2]", "size = 2");
    scenario.run_cycle();
    for node in ["g1", "g2"] {
        scenario.submit_running(new_job("ann").gpus(8).on_nodes(node));
        scenario.run_to_completion();
    }
}

#[test]
fn spread_pool_is_distributed_evenly() {
    let mut scenario = build_scenario("g[1-4]", "size = 6, layout = 'spread', nodes = 'g[1-3]'");
    submit_large_array(&mut scenario);
    assert_eq!((get_reserved_gpus(&scenario), scenario.count_running("ann")), (vec![2, 2, 2], 26));
    for node in ["g1", "g2", "g3"] {
        scenario.submit_running(new_shell_job("bob").gpus(2).on_nodes(node));
    }
}

#[test]
fn job_made_unsatisfiable_by_the_pool_is_rejected() {
    for (layout, largest, too_large) in [
        ("spread", new_job("ann").nodes(2).gpus(7), new_job("ann").gpus(8)),
        ("floating", new_job("ann").gpus(8), new_job("ann").nodes(2).gpus(8)),
    ] {
        let mut scenario = build_scenario("g[1-2]", &format!("size = 2, layout = '{layout}'"));
        assert!(
            scenario
                .submit_rejected(too_large)
                .ends_with("hardware that the interactive reserve keeps")
        );
        scenario.submit_running(largest);
    }
}

#[test]
fn floating_pool_splits_for_a_job_that_needs_most_of_every_node() {
    let mut scenario = build_scenario("g[1-2]", "size = 2");
    scenario.run_cycle();
    scenario.submit_running(new_job("ann").nodes(2).gpus(7));
    assert_eq!(get_reserved_gpus(&scenario), [1, 1]);
}

#[test]
fn pool_relocates_when_its_node_fails() {
    for layout in ["floating", "spread"] {
        let mut scenario = build_scenario("g[1-2]", &format!("size = 2, layout = '{layout}'"));
        submit_large_array(&mut scenario);
        let name = scenario
            .scheduler
            .cluster()
            .node(get_pool_state(&scenario).idle_resources[0].0)
            .name
            .clone();
        scenario.set_node_state(&name, NodeState::Down);
        scenario.run_until("2h");
        assert_eq!(
            (get_reserved_gpus(&scenario), scenario.count_running("ann")),
            (vec![2], 6),
            "{layout}"
        );
    }
}

#[test]
fn idle_pool_is_lent_to_preemptible_jobs_and_reclaimed() {
    for (lend, borrowers) in [(true, 2), (false, 0)] {
        let mut scenario = build_scenario("g1", &format!("size = 2, lend = {lend}"));
        scenario.submit_running(new_job("ann").gpus(6).time_limit("2d"));
        scenario.submit(new_job("cat").qos("spot").gpus(1).time_limit("1d").array(5, None));
        assert_eq!(
            (scenario.count_running("cat"), get_pool_state(&scenario).lent),
            (borrowers, borrowers as u32)
        );
        scenario.submit_pending(new_job("ann").gpus(1));
        scenario.run_until("1h");
        assert_eq!(scenario.get_preemptions(), [], "a batch job cannot use the interactive pool");
        let id = scenario.submit(new_shell_job("bob"));
        scenario.run_until("2h");
        assert_eq!(
            scenario.get_start_time(id),
            if lend { parse_time("1h1m") } else { parse_time("1h") }
        );
        assert_eq!(scenario.count_running("cat"), borrowers / 2);
    }
}

const OFFICE_HOURS: &str = "size = 2, schedule = { time_zone = 'Europe/Oslo', from = '09:00', \
    until = '17:00', days = ['mon', 'tue', 'wed', 'thu', 'fri'] }";

/// Parses a 2027 date and time in Oslo, where daylight saving time ends on Sunday 31 October.
fn parse_oslo_time(day_and_time: &str) -> Time {
    let time: jiff::ZonedDateTime =
        format!("2027-{day_and_time}[Europe/Oslo]").parse().expect("a local time");
    Time(time.timestamp().as_second())
}

fn build_office_hours_scenario(start: &str) -> Scenario {
    let policy = parse_policy(&format!("{EXACT_POLICY}{}", build_policy_text(OFFICE_HOURS)));
    Scenario::with_start_time(parse_oslo_time(start), build_gpu_nodes("g1"), policy)
}

#[test]
fn scheduled_pool_follows_local_time_across_dst() {
    let mut scenario = build_office_hours_scenario("10-29 06:00");
    scenario.submit(new_job("ann").gpus(1).array(2000, None));
    for (time, batch_jobs) in [
        ("10-29 08:59", 8),
        ("10-29 09:00", 6),
        ("10-29 16:59", 6),
        ("10-29 17:00", 8),
        ("10-30 12:00", 8),
        ("11-01 08:59", 8),
        ("11-01 09:00", 6),
        ("11-01 17:00", 8),
    ] {
        scenario.advance_to(parse_oslo_time(time));
        scenario.run_cycle();
        assert_eq!(scenario.count_running("ann"), batch_jobs, "at {time}");
        assert_eq!(get_pool_state(&scenario).in_force, batch_jobs == 6, "at {time}");
    }
}

#[test]
fn job_spanning_a_dst_change_is_planned_in_elapsed_time() {
    let mut scenario = build_office_hours_scenario("10-31 01:30");
    let id = scenario.submit_running(new_job("ann").gpus(8).time_limit("2h"));
    let next = scenario.submit_pending(new_job("bob").gpus(8));
    assert_eq!(
        scenario.get_guaranteed_start(next),
        Some(scenario.get_start_time(id) + Duration(7200))
    );
}

#[test]
fn job_needing_the_scheduled_pool_waits_for_a_long_enough_gap() {
    let mut scenario = build_office_hours_scenario("10-12 08:00");
    let night = scenario.submit_pending(new_job("ann").gpus(8).time_limit("16h"));
    let weekend = scenario.submit_pending(new_job("ann").gpus(8).time_limit("64h"));
    assert!(
        scenario
            .submit_rejected(new_job("ann").gpus(8).time_limit("65h"))
            .contains("interactive reserve")
    );
    scenario.run_to_completion();
    assert_eq!(
        [night, weekend].map(|id| scenario.get_start_time(id)),
        [parse_oslo_time("10-12 17:00"), parse_oslo_time("10-15 17:00")]
    );
}

#[test]
fn pool_job_waits_until_the_schedule_is_active() {
    let mut scenario = build_office_hours_scenario("10-12 06:00");
    scenario.submit_running(new_job("ann").gpus(6).time_limit("2d"));
    scenario.submit_running(new_job("ann").gpus(2).time_limit("3h"));
    let id = scenario.submit_pending(new_shell_job("bob"));
    assert!(scenario.get_reason(id).describe().contains("not in force"));
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(id), parse_oslo_time("10-12 09:00"));
}

#[test]
fn jobs_that_need_different_nodes_of_a_floating_pool_both_start_without_backfill() {
    for order in ["submission", "shortest-first"] {
        for nodes in [["g1", "g2"], ["g2", "g1"]] {
            let planner = format!("preset = 'fifo'\npriority.order = '{order}'\n");
            let policy_text = planner + &build_policy_text("size = 4");
            let mut scenario = Scenario::new(build_gpu_nodes("g[1-2]"), &policy_text);
            scenario.submit_running(new_job("ann").nodes(2).gpus(2).time_limit("1h"));
            let jobs = [(nodes[0], "2h"), (nodes[1], "1h")].map(|(node, limit)| {
                scenario.submit_pending(new_job("bob").gpus(8).on_nodes(node).time_limit(limit))
            });
            scenario.run_to_completion();
            let expected = ["1h", "3h"].map(parse_time);
            assert_eq!(jobs.map(|job| scenario.get_start_time(job)), expected, "{order} {nodes:?}");
        }
    }
}

#[test]
fn pool_does_not_move_onto_the_nodes_of_a_higher_tier_for_a_lower_one() {
    let policy_text = build_policy_text("size = 4") + "\nqos.prod = { users = ['*'], tier = 1 }";
    let mut scenario = Scenario::new(build_gpu_nodes("g[1-2]"), &policy_text);
    scenario.submit_running(new_job("ann").gpus(2).on_nodes("g2").time_limit("1h"));
    let high = scenario.submit_pending(new_job("bob").qos("prod").gpus(8).on_nodes("g2"));
    let low = scenario.submit_pending(new_job("cat").gpus(8).on_nodes("g1").time_limit("1d"));
    scenario.run_to_completion();
    assert_eq!([high, low].map(|job| scenario.get_start_time(job)), ["1h", "2h"].map(parse_time));
}
