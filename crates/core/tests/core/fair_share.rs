//! Usage, billing and fair-share ranking.

use slotwise_core::{Memory, PriorityFactor};

use crate::scenario::*;

const HOUR: f64 = 3600.0;
const NO_DECAY: &str = "fair_share = { half_life = 'unlimited' }\n";

#[track_caller]
fn assert_near(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= 1e-6 * expected, "{actual} is not {expected}");
}

/// Builds a scenario in which each user in `cores` has used that many cores for one hour.
fn build_scenario_with_usage(tree: &str, cores: &[(&str, u32)]) -> Scenario {
    let mut scenario = Scenario::new(build_cpu_nodes("c1").cpus(128), &format!("{NO_DECAY}{tree}"));
    for (user, cores) in cores {
        scenario.submit_running(new_job(user).cpus(*cores));
    }
    scenario.run_to_completion();
    scenario
}

fn get_factors<const N: usize>(scenario: &mut Scenario, users: [&str; N]) -> [f64; N] {
    users.map(|user| scenario.get_share(user).factor.expect("a user has a factor"))
}

/// The expected values follow from the formulas in Slurm's Fair Tree documentation.
#[test]
fn all_users_of_an_underserved_account_rank_above_all_of_its_sibling() {
    let tree = "
        accounts.science.shares = 3
        accounts.bio = { parent = 'science', users = ['ann', 'bob'] }
        accounts.geo = { parent = 'science', users = ['cat'] }
        accounts.arts = { users = ['dan', 'eve'] }
        users.ann.shares = 4";
    let mut scenario =
        build_scenario_with_usage(tree, &[("ann", 20), ("bob", 10), ("cat", 40), ("dan", 30)]);
    assert_eq!(
        get_factors(&mut scenario, ["ann", "bob", "cat", "eve", "dan"]),
        [1.0, 0.8, 0.6, 0.4, 0.2]
    );

    let ann = scenario.get_share("ann");
    assert_near(ann.usage, 20.0 * HOUR);
    assert_near(ann.normalized_shares, 0.8);
    assert_near(ann.effective_usage, 2.0 / 3.0);
    assert_near(ann.level_factor, 1.2);
    let rows = scenario.list_shares();
    let names = rows.iter().map(|row| (row.depth, &**row.user.as_ref().unwrap_or(&row.account)));
    let names: Vec<_> = names.map(|(depth, name)| format!("{depth} {name}")).collect();
    let depth_first = "0 root,1 arts,2 dan,2 eve,1 science,2 bio,3 ann,3 bob,2 geo,3 cat";
    assert_eq!(names.join(","), depth_first);
    assert_near(rows[4].level_factor, 0.75 / 0.7);
}

#[test]
fn tied_sibling_users_share_a_rank() {
    let mut scenario =
        build_scenario_with_usage("", &[("ann", 1), ("bob", 2), ("cat", 2), ("dan", 3)]);
    assert_eq!(get_factors(&mut scenario, ["ann", "bob", "cat", "dan"]), [1.0, 0.75, 0.75, 0.25]);
}

#[test]
fn user_tied_with_an_account_ranks_with_its_top_user() {
    let tree = "accounts.top.users = ['ann']
        accounts.sub = { parent = 'top', users = ['bob', 'cat', 'dan'] }";
    let mut scenario =
        build_scenario_with_usage(tree, &[("ann", 6), ("bob", 1), ("cat", 2), ("dan", 3)]);
    assert_eq!(get_factors(&mut scenario, ["ann", "bob", "cat", "dan"]), [1.0, 1.0, 0.5, 0.25]);
}

#[test]
fn users_of_tied_accounts_are_ranked_together() {
    let tree = "accounts = { a.users = ['ann', 'bob'], b.users = ['cat', 'dan'] }";
    let mut scenario =
        build_scenario_with_usage(tree, &[("ann", 1), ("bob", 9), ("cat", 4), ("dan", 6)]);
    assert_eq!(get_factors(&mut scenario, ["ann", "cat", "dan", "bob"]), [1.0, 0.75, 0.5, 0.25]);
}

#[test]
fn zero_shares_rank_last_even_without_usage() {
    let tree = "accounts = { a.users = ['ann'], b = { users = ['bob'], shares = 0 } }";
    assert_eq!(
        get_factors(&mut build_scenario_with_usage(tree, &[("ann", 9)]), ["ann", "bob"]),
        [1.0, 0.5]
    );
}

#[test]
fn gpus_are_billed_by_default() {
    let mut scenario = Scenario::new(build_gpu_nodes("g1"), "");
    scenario.submit_running(new_job("ann").gpus(8).cpus(1));
    scenario.submit_running(new_job("bob").cpus(1));
    scenario.run_to_completion();
    assert_near(scenario.get_share("ann").usage, 64.0 * scenario.get_share("bob").usage);
    let points = ["ann", "bob"].map(|user| {
        let id = scenario.add_job(new_job(user));
        scenario.scheduler.get_priority(id.into()).unwrap().get_points(PriorityFactor::FairShare)
    });
    assert!(points[0] < points[1]);
}

fn measure_billing_rate(billing: &str, spec: JobSpec) -> f64 {
    let nodes =
        build_cpu_nodes("n[1-2]").cpus(88).memory_gb(1204).gpus("v100", 2, 32).gpus("t4", 2, 16);
    let mut scenario = Scenario::new(nodes, &format!("{NO_DECAY}billing = {{ {billing} }}"));
    scenario.submit_running(spec);
    scenario.run_to_completion();
    scenario.get_share("ann").usage / HOUR
}

fn new_single_gpu_job(model: &str) -> JobSpec {
    new_job("ann")
        .gpus(1)
        .cpus(1)
        .memory_gb(1)
        .with(|job| job.request.gpu_model = Some(model.into()))
}

#[test]
fn default_billing_uses_the_dominant_resource_share() {
    assert_near(measure_billing_rate("", new_single_gpu_job("t4")), 22.0);
    assert_near(measure_billing_rate("", new_single_gpu_job("t4").cpus(30)), 30.0);
    assert_near(measure_billing_rate("", new_single_gpu_job("t4").memory_gb(602).nodes(2)), 88.0);
    assert_near(
        measure_billing_rate("", new_job("ann").with(|job| job.request.exclusive = true)),
        88.0,
    );
    assert_near(
        measure_billing_rate("", new_job("ann").with(|job| job.request.memory = Memory::All)),
        88.0,
    );
}

#[test]
fn billing_weights_combine_by_sum_max_or_count() {
    let weights = format!("cpu = 1, memory_gb = {}, gpu = 30, gpu_models.V100 = 88", 88.0 / 602.0);
    let largest = format!("{weights}, combine = 'max'");
    for spec in [
        new_single_gpu_job("v100"),
        new_job("ann").memory_gb(602),
        new_job("ann").cpus(88).memory_gb(1),
    ] {
        assert_near(measure_billing_rate(&largest, spec), 88.0);
    }
    assert_near(measure_billing_rate(&largest, new_single_gpu_job("t4")), 30.0);
    assert_near(
        measure_billing_rate(&weights, new_single_gpu_job("v100").cpus(4).memory_gb(301)),
        88.0 + 4.0 + 44.0,
    );
    assert_near(measure_billing_rate("combine = 'count'", new_job("ann").nodes(2).gpus(3)), 6.0);
}

#[test]
fn usage_accrues_while_running_and_decays_by_half_life() {
    let mut scenario = Scenario::new(build_cpu_nodes("c1"), "fair_share.half_life = '2d'");
    scenario.submit_running(new_job("ann").time_limit("7d"));
    scenario.run_until("2d");
    let mean_life = parse_duration("2d").as_f64() / std::f64::consts::LN_2;
    assert_near(scenario.get_share("ann").usage, mean_life / 2.0);
    scenario.run_until("7d");
    let at_end = scenario.get_share("ann").usage;
    for (day, half_lives) in [("9d", 1), ("207d", 100), ("209d", 101)] {
        scenario.run_until(day);
        assert_near(scenario.get_share("ann").usage, at_end / 2f64.powi(half_lives));
    }
}

#[test]
fn starts_update_fair_share_within_one_cycle() {
    let mut scenario = Scenario::new(build_gpu_nodes("g1"), "");
    scenario.add_jobs(100, new_job("ann").gpus(1));
    scenario.add_jobs(100, new_job("bob").gpus(1));
    scenario.run_cycle();
    assert_eq!((scenario.count_running("ann"), scenario.count_running("bob")), (4, 4));
}

#[test]
fn usage_is_scaled_by_the_qos_charge() {
    let policy_text = "accounts.lab.users = ['ann', 'bob', 'cat']
        qos.free = { users = ['*'], preempt = 'requeue', charge = 0 }
        qos.cheap = { users = ['*'], preempt = 'requeue', charge = 0.25 }";
    let mut scenario =
        Scenario::new(build_gpu_nodes("g[1-2]"), &format!("{NO_DECAY}{policy_text}"));
    scenario.submit_running(new_job("ann").qos("free").gpus(8).time_limit("125h"));
    scenario.submit_running(new_job("cat").qos("cheap").gpus(8));
    scenario.run_to_completion();
    assert_eq!(get_factors(&mut scenario, ["ann", "bob"]), [1.0, 1.0]);
    assert_near(scenario.get_share("cat").usage, 16.0 * HOUR);
}

/// Returns the fraction of 30 days' usage that goes to the account with 3 of the 4 shares.
fn measure_larger_account_fraction(policy: &str, large: JobSpec, small: JobSpec) -> f64 {
    let policy_text = format!(
        "{policy}
        accounts = {{ a = {{ users = ['ann'], shares = 3 }}, b = {{ users = ['bob'] }} }}"
    );
    let mut scenario = Scenario::new(build_gpu_nodes("g[1-2]"), &policy_text);
    scenario.add_job(large.array(1_000_000, None));
    scenario.add_job(small.array(1_000_000, None));
    scenario.run_until("30d");
    let mut used = [0.0; 2];
    for (job, record) in
        scenario.finished_runs.iter().map(|(job, record)| (job, record)).chain(&scenario.running)
    {
        let duration = (record.end.min(scenario.now) - record.run.start).as_f64();
        let request = &scenario.get_job(*job).request;
        used[job.id.0 as usize - 1] +=
            scenario.scheduler.compute_billing_rate(request, &record.run.allocation) * duration;
    }
    used[0] / (used[0] + used[1])
}

#[test]
fn busy_accounts_get_their_shares_regardless_of_job_size() {
    let tiny = |user| new_job(user).gpus(2).time_limit("1h");
    let huge = |user| new_job(user).gpus(8).time_limit("12h");
    for policy in ["preset = 'multifactor'", "preset = 'default'"] {
        for (large, small) in [(tiny("ann"), huge("bob")), (huge("ann"), tiny("bob"))] {
            let fraction = measure_larger_account_fraction(policy, large, small);
            assert!((0.72..=0.78).contains(&fraction), "{fraction} with {policy:?}");
        }
    }
}
