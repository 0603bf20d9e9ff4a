//! Strict tiers, and the order within a tier.

use slotwise_core::{Hold, JobId};

use crate::scenario::*;

const TIERS: &str = "
    qos.prod = { users = ['*'], tier = 1 }
    qos.demo = { users = ['*'], tier = -1, priority = 1e9 }
    partitions.main.default = true
    partitions.urgent.tier = 2";

/// Returns the indices of `jobs` in start order. Only one of them fits the node at a time.
fn get_start_order<const N: usize>(policy_text: &str, jobs: [JobSpec; N]) -> [usize; N] {
    let mut scenario = Scenario::new(build_gpu_nodes("g1"), policy_text);
    let ids: [JobId; N] = jobs.map(|spec| scenario.add_job(spec.cpus(33)));
    scenario.run_to_completion();
    let mut indices = std::array::from_fn(|index| index);
    indices.sort_by_key(|index| scenario.get_start_time(ids[*index]));
    indices
}

#[test]
fn qos_and_partition_tiers_add_up_and_outrank_priority() {
    let demo = new_job("ann").qos("demo");
    let jobs =
        [demo.clone(), new_job("ann"), new_job("ann").qos("prod"), demo.partitions("urgent")];
    let [a, b, c, d] = jobs;
    assert_eq!(
        get_start_order(TIERS, [a, b, c, d, new_job("ann").partitions("urgent")]),
        [4, 3, 2, 1, 0]
    );
}

#[test]
fn lower_tier_never_delays_a_higher_tier_at_any_backfill_depth() {
    for backfill in ["reservations = 0", "reservations = 1, slack = 2", "promise = false"] {
        let policy_text =
            format!("priority.order = 'submission'\nbackfill = {{ {backfill} }}\n{TIERS}");
        let mut scenario = Scenario::new(build_cpu_nodes("c[1-3]"), &policy_text);
        scenario.submit_running(new_job("ann").cpus(16).on_nodes("c1").time_limit("2h"));
        scenario.submit_pending(new_job("ann").qos("prod").cpus(16).on_nodes("c1"));
        let deep = scenario.submit_pending(new_job("ann").qos("prod").nodes(3).cpus(16));
        scenario.submit_pending(new_job("bob").cpus(16).time_limit("3h1s"));
        scenario.submit_running(new_job("bob").cpus(16).time_limit("3h"));
        scenario.run_to_completion();
        assert_eq!(scenario.get_start_time(deep), parse_time("3h"), "with {backfill}");
    }
}

#[test]
fn held_higher_tier_job_blocks_nothing() {
    let mut scenario = Scenario::new(build_cpu_nodes("c1"), TIERS);
    scenario.submit_pending(
        new_job("ann").qos("prod").cpus(16).with(|job| job.hold = Some(Hold::User)),
    );
    scenario.submit_running(new_job("bob").qos("demo").cpus(16));
}

#[test]
fn nice_qos_points_and_a_fixed_priority_order_jobs_within_a_tier() {
    let policy_text = "priority.order = 'submission'\nqos.high = { users = ['*'], priority = 50 }";
    let nice = |points| new_job("ann").with(|job| job.nice = points);
    let fixed = new_job("ann").with(|job| job.fixed_priority = Some(70.0));
    let jobs = [nice(10), new_job("ann"), new_job("ann").qos("high"), fixed, nice(-100)];
    assert_eq!(get_start_order(policy_text, jobs), [4, 3, 2, 1, 0]);
}

#[test]
fn each_priority_order_sorts_by_its_key() {
    let jobs = || {
        [(2, "3h"), (8, "2h"), (0, "4h"), (1, "1h")]
            .map(|(n, t)| new_job("ann").gpus(n).time_limit(t))
    };
    for (order, expected) in [
        ("submission", [0, 1, 2, 3]),
        ("largest-first", [1, 0, 3, 2]),
        ("smallest-first", [2, 3, 0, 1]),
        ("shortest-first", [3, 1, 0, 2]),
    ] {
        assert_eq!(get_start_order(&format!("priority.order = '{order}'"), jobs()), expected);
    }
}
