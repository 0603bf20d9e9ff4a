//! What a job or a site can say about placement: splits, preferences, weights and a minimum time.

use slotwise_core::{Constraint, Memory, NodeSplit, PlacementOptions, Totals};

use crate::scenario::*;

fn with_options(spec: JobSpec, options: PlacementOptions) -> JobSpec {
    spec.with(|job| job.request = job.request.clone().with_placement(options))
}

/// A job of 32 cores that may also run on two nodes.
fn build_divisible_job() -> JobSpec {
    let split = NodeSplit { nodes: 2, cpus: 16, memory: Memory::Share, gpus: 0, totals: None };
    let options = PlacementOptions { alternatives: vec![split], ..PlacementOptions::default() };
    with_options(new_job("ann").cpus(32).time_limit("1h"), options)
}

#[test]
fn job_takes_the_fewest_nodes_that_are_free() {
    let nodes = build_cpu_nodes("small[1-2]").concat(build_cpu_nodes("large").cpus(32));
    let mut scenario = Scenario::new(nodes, "");
    let jobs = [0; 2].map(|_| scenario.submit_running(build_divisible_job()));
    assert_eq!(jobs.map(|job| scenario.get_node_list(job)), ["large", "small[1-2]"]);
}

#[test]
fn job_is_admitted_if_only_an_alternative_fits() {
    let mut scenario = Scenario::new(build_cpu_nodes("c[1-2]"), "");
    scenario.submit_running(build_divisible_job());
}

#[test]
fn limit_counts_the_total_of_an_uneven_split() {
    let mut scenario = Scenario::new(build_cpu_nodes("c[1-3]"), "user_limits.cpus = 10");
    let totals = Some(Totals { cpus: 10, memory_mb: None, gpus: 0 });
    let spec = new_job("ann").nodes(3).cpus(4);
    scenario.submit_rejected(spec.clone());
    scenario.submit_running(with_options(spec, PlacementOptions { totals, ..Default::default() }));
}

#[test]
fn nodes_are_used_by_preference_then_power_state_then_weight() {
    let mut nodes =
        build_cpu_nodes("heavy,light,off").concat(build_cpu_nodes("fast").feature("fast"));
    nodes.0.iter_mut().zip([5, 2, 1, 9]).for_each(|(node, weight)| node.weight = weight);
    let mut scenario = Scenario::new(nodes, "");
    scenario.scheduler.set_powered_down_nodes([scenario.find_node("off")], scenario.now);
    let prefer = Some(Constraint::Feature("fast".into()));
    let spec =
        with_options(new_job("ann").cpus(16), PlacementOptions { prefer, ..Default::default() });
    let jobs = [0; 4].map(|_| scenario.submit_running(spec.clone()));
    assert_eq!(jobs.map(|job| scenario.get_node_list(job)), ["fast", "light", "heavy", "off"]);
}

#[test]
fn job_with_a_minimum_time_fills_the_gap_before_a_reservation() {
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c1"), "");
    scenario.submit_running(new_job("ann").cpus(8).time_limit("2h"));
    let wide = scenario.submit_pending(new_job("bob").cpus(16).time_limit("1h"));
    let build_spec = |minimum: &str| {
        let spec = new_job("cy").cpus(4).time_limit("9h");
        spec.with(|job| job.min_time_limit = Some(parse_duration(minimum)))
    };
    let too_long = scenario.submit_pending(build_spec("3h"));
    let shortened = scenario.submit_running(build_spec("1h"));
    scenario.run_until("3h");
    assert_eq!(scenario.get_runs(shortened)[0].end, parse_time("2h"));
    assert_eq!(scenario.get_start_time(wide), parse_time("2h"));
    assert_eq!(scenario.get_runs(too_long)[0].end, parse_time("12h"));
}

#[test]
fn whole_gpus_and_the_pool_take_their_shares() {
    let policy = "reserve = { size = 2, qos = 'interactive' }\nqos.interactive.users = ['*']";
    let mut scenario = Scenario::new(build_gpu_nodes("g1").gres("shard", 32), policy);
    scenario.submit_running(new_job("ann").gpus(5).cpus(1).memory_gb(1));
    let share = new_job("bob").gres("shard", 2).cpus(1).memory_gb(1);
    scenario.add_jobs(6, share);
    scenario.run_cycle();
    assert_eq!(scenario.count_running("bob"), 2);
}

#[test]
fn job_that_an_admin_has_moved_passes_flood_control() {
    let mut scenario = Scenario::new(build_cpu_nodes("c1"), "flood_control.per_user = 1");
    let spec = new_job("ann").cpus(16).time_limit("1h");
    scenario.submit_running(spec.clone());
    scenario.add_jobs(3, spec.clone());
    let moved = scenario.add_job(spec.with(|job| job.fixed_priority = Some(1e9)));
    scenario.run_until("1h");
    assert!(scenario.is_running(moved));
}
