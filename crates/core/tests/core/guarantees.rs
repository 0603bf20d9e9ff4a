//! Backfill and guaranteed starts.

use slotwise_core::{
    BlockingReservation, DelayCause, Duration, NodeState, PendingReason, ReservationDelay,
    ReservationOwner, StartKind,
};

use crate::scenario::*;

const PROD: &str = "qos.prod = { users = ['*'], tier = 1 }";

#[test]
fn wide_job_starts_despite_continuous_small_arrivals() {
    for (first, second) in [("1h", "2h"), ("3d", "6d")] {
        let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g[1-2]"), "");
        scenario.submit_running(new_job("ann").gpus(8).time_limit(first));
        scenario.submit_running(new_job("ann").gpus(8).time_limit(second));
        let wide = scenario.submit_pending(new_job("bob").nodes(2).gpus(8));
        let (gap, mut short) = (parse_duration(first).scaled(1.0 / 6.0), None);
        while scenario.now < parse_time(second) {
            scenario.submit(new_job("cat").gpus(1).time_limit("3h"));
            scenario.advance_to(scenario.now + gap);
            if scenario.now == parse_time(first) {
                short = Some(scenario.submit_running(new_job("dan").gpus(1).time_limit("30m")));
            }
        }
        scenario.run_to_completion();
        assert_eq!(scenario.get_start_time(wide), parse_time(second));
        assert_eq!(scenario.get_last_run(short.unwrap()).kind, StartKind::Backfilled);
    }
}

/// Builds a scenario with a two-node job pending behind one-GPU jobs that end at different times.
fn build_wide_job_scenario(policy_text: &str) -> (Scenario, slotwise_core::JobId) {
    let mut scenario = Scenario::new(build_gpu_nodes("g[1-2]"), policy_text);
    (1..=16).for_each(|n| {
        _ = scenario.submit_running(new_job("ann").gpus(1).time_limit(&format!("{}m", 10 * n)))
    });
    let wide = scenario.submit_pending(new_job("bob").nodes(2).gpus(8).time_limit("2d"));
    (scenario, wide)
}

#[test]
fn sparse_small_jobs_do_not_starve_a_wide_job() {
    let mut scenario = Scenario::new(build_gpu_nodes("g[1-4]"), "");
    let submit_periodically = |scenario: &mut Scenario, hours: i64| {
        for _ in 0..hours / 2 {
            scenario.submit(new_job("ann").gpus(1).time_limit("24h").run_time("4h"));
            scenario.advance_to(scenario.now + parse_duration("2h"));
        }
    };
    submit_periodically(&mut scenario, 24);
    let wide = scenario.submit_pending(new_job("bob").nodes(4).gpus(8));
    submit_periodically(&mut scenario, 24);
    assert_eq!(scenario.get_start_time(wide), parse_time("26h"));
}

#[test]
fn by_default_a_large_array_delays_a_wide_job_by_hours_only() {
    let (mut scenario, wide) = build_wide_job_scenario("");
    scenario.add_job(new_job("cat").gpus(1).time_limit("3h").array(10_000, None));
    scenario.run_until("1d");
    assert!(scenario.get_start_time(wide) <= parse_time("12h"));
}

#[test]
fn job_is_deferred_until_guaranteed_and_the_guarantee_holds() {
    let (mut scenario, wide) = build_wide_job_scenario("backfill.overdue = '3h'");
    scenario.add_job(
        new_job("bob").gpus(1).time_limit("3h").array(10_000, None).with(|job| job.nice = 2000),
    );
    let mut guarantees = Vec::new();
    while scenario.get_runs(wide).is_empty() {
        guarantees.push(scenario.get_guaranteed_start(wide));
        scenario.advance_to(scenario.now + Duration::minutes(10));
        scenario.run_cycle();
    }
    let granted: Vec<_> = guarantees.iter().flatten().collect();
    assert!(guarantees[0].is_none() && granted.is_sorted_by(|earlier, later| later <= earlier));
    assert!(
        parse_time("160m") < scenario.get_start_time(wide)
            && scenario.get_start_time(wide) <= *granted[0]
    );
}

#[test]
fn starved_jobs_are_guaranteed_one_at_a_time_per_user() {
    let mut scenario =
        Scenario::new(build_cpu_nodes("c1"), "backfill = { reservations = 0, overdue = '1h' }");
    scenario.submit_running(new_job("ann").cpus(16).time_limit("2h"));
    let pending = ["bob", "bob", "cat"]
        .map(|user| scenario.submit_pending(new_job(user).cpus(16).time_limit("1h")));
    scenario.run_until("90m");
    assert_eq!(
        pending.map(|job| scenario.get_guaranteed_start(job)),
        [Some(parse_time("2h")), None, Some(parse_time("3h"))]
    );
}

#[test]
fn later_arrivals_of_the_same_tier_never_delay_a_guarantee() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c[1-2]"), "");
    scenario.submit_running(new_job("ann").cpus(16).time_limit("1d"));
    let wide = scenario.submit_pending(new_job("bob").nodes(2).cpus(16));
    for hour in 1..24 {
        scenario.submit(
            new_job("cat").cpus(4).time_limit("2d").with(|job| job.fixed_priority = Some(1e9)),
        );
        scenario.run_until(&format!("{hour}h"));
        assert_eq!(scenario.get_guaranteed_start(wide), Some(parse_time("1d")));
    }
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(wide), parse_time("1d"));
}

/// Builds a scenario in which a two-node job is guaranteed c1 and c2 at 1 h. c3 is busy until 5 h.
fn build_guarantee_scenario(policy_text: &str) -> (Scenario, slotwise_core::JobId) {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c[1-3]"), policy_text);
    scenario.submit_running(new_job("ann").cpus(16).on_nodes("c2"));
    scenario.submit_running(new_job("ann").cpus(16).on_nodes("c3").time_limit("5h"));
    let wide = scenario.submit_pending(new_job("bob").nodes(2).cpus(16));
    assert_eq!(scenario.get_guaranteed_start(wide), Some(parse_time("1h")));
    (scenario, wide)
}

fn build_delay(to: &str, cause: DelayCause) -> Option<ReservationDelay> {
    Some(ReservationDelay { from: parse_time("1h"), to: parse_time(to), cause })
}

#[test]
fn node_failure_delays_a_guarantee_and_is_reported() {
    let (mut scenario, wide) = build_guarantee_scenario("");
    scenario.set_node_state("c1", NodeState::Down);
    scenario.run_cycle();
    assert_eq!(
        scenario.scheduler.get_reservation_delay(wide.into()),
        build_delay("5h", DelayCause::NodeUnavailable)
    );
    scenario.set_node_state("c1", NodeState::Up);
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(wide), parse_time("1h"));
}

#[test]
fn higher_tier_delays_a_guarantee_and_is_reported() {
    for (nodes, to) in [(1, "3h"), (2, "4h")] {
        let (mut scenario, wide) = build_guarantee_scenario(PROD);
        scenario.submit(new_job("cat").qos("prod").nodes(nodes).cpus(16).time_limit("3h"));
        assert_eq!(
            scenario.scheduler.get_reservation_delay(wide.into()),
            build_delay(to, DelayCause::HigherTier)
        );
    }
}

#[test]
fn overrun_delays_a_guarantee_without_cancelling_it() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c[1-2]"), "");
    scenario.submit_running(new_job("ann").cpus(16).run_time("70m"));
    let wide = scenario.submit_pending(new_job("bob").nodes(2).cpus(16));
    scenario.submit_pending(new_job("cat").cpus(16).time_limit("2h"));
    scenario.run_until("65m");
    assert_eq!(
        scenario.scheduler.get_reservation_delay(wide.into()).unwrap().cause,
        DelayCause::Overrun
    );
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(wide), parse_time("70m"));
}

#[test]
fn spare_gpus_are_used_and_reserved_gpus_are_explained() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), "");
    scenario.submit_running(new_job("ann").gpus(4).time_limit("2h"));
    scenario.submit_running(new_job("ann").gpus(4));
    let head = scenario.submit_pending(new_job("bob").gpus(6));
    scenario.run_until("1h");
    scenario.submit_running(new_job("cat").gpus(2).time_limit("10h"));
    let second = scenario.submit_pending(new_job("cat").gpus(2).time_limit("10h"));
    let PendingReason::Priority { blocking_reservation, .. } = scenario.get_reason(second) else {
        panic!("another reason")
    };
    assert_eq!(
        blocking_reservation,
        Some(BlockingReservation {
            owner: ReservationOwner::Job(head.into()),
            fits_before: Some(parse_duration("1h"))
        })
    );
    assert_eq!(scenario.get_reason_code(head), "Resources");
    scenario.submit_running(new_job("cat").gpus(2));
}

#[test]
fn withdrawn_guarantee_does_not_count_against_the_rate_limit() {
    let mut scenario =
        Scenario::new(build_cpu_nodes("c1"), "backfill = { reservations = 0, overdue = '1d' }");
    scenario.submit_running(new_job("ann").cpus(16).time_limit("3d"));
    let job = scenario.submit_pending(new_job("bob").cpus(16));
    scenario.run_until("25h");
    scenario.set_node_state("c1", NodeState::Drained);
    scenario.run_until("26h");
    assert_eq!(scenario.get_guaranteed_start(job), None);
    scenario.set_node_state("c1", NodeState::Up);
    scenario.run_until("27h");
    assert_eq!(scenario.get_guaranteed_start(job), Some(parse_time("3d")));
}

#[test]
fn guarantee_is_never_given_in_the_slot_of_a_higher_tier() {
    let policy_text = "backfill.overdue = '1h'\nqos.prod = { users = ['*'], tier = 1 }";
    let mut scenario = Scenario::new(build_cpu_nodes("c1"), policy_text);
    scenario.submit_running(new_job("ann").cpus(16).time_limit("3h"));
    let low = scenario.submit_pending(new_job("bob").cpus(16));
    scenario.run_until("50m");
    scenario.submit_pending(new_job("cat").qos("prod").cpus(16).time_limit("2h"));
    scenario.run_until("1h");
    assert_eq!(scenario.get_guaranteed_start(low), Some(parse_time("5h")));
}
