//! On random queues, predictions match the actual schedule and idle causes sum to the idle
//! resources.

use fastrand::Rng;
use proptest::prelude::*;
use slotwise_core::insight::{ForecastModel, Forecaster};
use slotwise_core::policy::PRESETS;
use slotwise_core::{Constraint, Gres, Job, JobId, JobRef, NodeId, ResourceKind, Time};

use crate::insight::add_dependencies;
use crate::scenario::{
    JobSpec, Scenario, build_cpu_nodes, build_gpu_nodes, new_job, parse_duration, parse_time,
};

const RULES: [&str; 5] = [
    "user_limits.gpus = 10",
    "flood_control = { enabled = true, per_user = 2 }",
    "buy_in.lab = { nodes = 'g3', users = ['ann'], guest_time = '2h' }",
    "reserve = { size = 2, qos = 'now' }",
    "maintenance.power = { nodes = 'g[1-2]', start = '1970-01-01T09:00Z', end = '1970-01-01T12:00Z' }",
];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn generate_job(rng: &mut Rng) -> JobSpec {
    let spec = new_job(pick(rng, &["ann", "bob", "cat"]))
        .nodes(pick(rng, &[1, 1, 1, 2]))
        .gpus(pick(rng, &[0, 1, 1, 2, 4, 8]))
        .time_limit(pick(rng, &["20m", "1h", "3h", "8h", "1d"]));
    match rng.u8(..10) {
        0 => spec.cpus(rng.u32(1..=64)),
        1 => spec.memory_gb(rng.u32(1..=512)),
        2 => spec.with(|job| job.request.gpu_model = Some("a100".into())),
        3 => spec.with(|job| job.request.constraint = Some(Constraint::Feature("fast".into()))),
        4 => spec.array(3, pick(rng, &[None, Some(1)])),
        5 => spec.qos(pick(rng, &["now", "high", "spare"])),
        _ => spec,
    }
}

/// Adds generic resources and licenses to some jobs.
fn add_named_resources(spec: JobSpec, rng: &mut Rng) -> JobSpec {
    let spec = if rng.u8(..3) == 0 { spec.license("matlab", rng.u32(1..=3)) } else { spec };
    if rng.u8(..3) == 0 {
        spec.gres(pick(rng, &["fpga", "fpga:u250"]), rng.u64(1..=2))
    } else {
        spec
    }
}

/// Generates one scenario without generic resources and licenses, and one with them.
fn generate_scenarios(seed: u64) -> [Scenario; 2] {
    [false, true].map(|has_named_resources| generate_scenario(seed, has_named_resources))
}

/// Generates a scenario whose jobs run until their time limits.
fn generate_scenario(seed: u64, has_named_resources: bool) -> Scenario {
    let rng = &mut Rng::with_seed(seed);
    let older = build_cpu_nodes("v[1-2]").cpus(32).memory_gb(256).gpus("v100", 4, 16);
    let mut nodes = build_gpu_nodes("g[1-3]").concat(older);
    nodes.0[0].features = vec!["fast".into()];
    if has_named_resources {
        nodes = nodes.gres("fpga:u250", 2).gres("fpga:u280", 1);
    }
    let mut policy = format!(
        "preset = '{}'
        partitions.main = {{ nodes = 'g[1-3],v1', default = true }}
        partitions.other = {{ nodes = 'v[1-2]' }}
        licenses.matlab = 4
        qos.now.users = ['*']
        qos.high = {{ users = ['*'], tier = 1 }}
        qos.spare = {{ users = ['*'], tier = -1, preempt = 'requeue' }}\n",
        pick(rng, &PRESETS.map(|(name, _)| name))
    );
    policy.extend(RULES.iter().filter(|_| rng.bool()).map(|rule| format!("{rule}\n")));
    let mut scenario = Scenario::new(nodes, &policy);
    for _ in 0..rng.u32(5..30) {
        scenario.advance_to(Time(scenario.now.0 + rng.i64(0..1200)));
        let spec = generate_job(rng);
        _ = scenario.try_add_job(if has_named_resources {
            add_named_resources(spec, rng)
        } else {
            spec
        });
        scenario.run_cycle();
    }
    scenario
}

/// Returns the job `id` or, for an array, its first pending task.
fn get_first_pending(scenario: &Scenario, id: JobId) -> JobRef {
    JobRef { id, task: scenario.scheduler.get_pending_tasks(id).first() }
}

fn run_until_start(mut scenario: Scenario, job: JobRef) -> Time {
    while !scenario.is_running(job) {
        scenario.jump_to(scenario.get_next_event_time().expect("a future event"));
        scenario.run_cycle();
    }
    scenario.get_start_time(job)
}

#[test]
fn applied_advice_gives_the_predicted_start() {
    let (mut immediate_count, mut deferred_count) = (0, 0);
    for seed in 0..90 {
        let mut scenario = generate_scenario(seed, seed >= 60);
        for id in scenario.specs.keys().copied().collect::<Vec<_>>() {
            let job = get_first_pending(&scenario, id);
            let target = if seed % 2 == 0 { job } else { id.into() };
            for advice in scenario.get_advice(target, None) {
                let mut changed = scenario.clone();
                changed.apply_advice(target, &advice.change);
                assert_eq!(
                    run_until_start(changed, job),
                    advice.start,
                    "seed {seed}, {job}: {advice:?}"
                );
                assert_eq!(
                    Some(run_until_start(scenario.clone(), job)),
                    advice.baseline_start,
                    "seed {seed}"
                );
                *if advice.start == scenario.now {
                    &mut immediate_count
                } else {
                    &mut deferred_count
                } += 1;
            }
        }
    }
    assert!(
        immediate_count > 100 && deferred_count > 10,
        "only {immediate_count} and {deferred_count} advice items were checked"
    );
}

/// A model that has learned that jobs start far sooner than it simulates.
fn build_optimistic_model() -> ForecastModel {
    let residual = serde_json::json!({ "errors": [-3.0, -2.0, -1.0], "miss": 600.0 });
    let calibration = serde_json::json!({ "lessons": vec![residual; 50] });
    ForecastModel::from_calibration(serde_json::from_value(calibration).expect("a calibration"))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]

    #[test]
    fn job_filling_a_backfill_window_starts_immediately(seed: u64) {
        for scenario in generate_scenarios(seed) {
            let queried_job = Job { id: JobId(1000), ..new_job("bob").job };
            for window in scenario.scheduler.clone().find_backfill_windows(&queried_job) {
                let mut scenario = scenario.clone();
                let id = scenario.submit(new_job("bob").with(|job| *job = window.apply(job)));
                prop_assert!(scenario.is_running(id), "{window:?}: {:?}", scenario.get_reason(id));
            }
        }
    }

    #[test]
    fn task_forecasts_are_monotonic(seed: u64) {
        let mut scenario = generate_scenario(seed, false);
        // Without reservations, tasks that flood control holds back can start before eligible ones.
        let policy = scenario.scheduler.policy();
        prop_assume!(policy.backfill.reservations > 0 || !policy.flood_control.enabled);
        let array = scenario.submit(new_job("dan").gpus(4).time_limit("8h").array(12, None));
        let forecasts = Forecaster::default().model().forecast_all(&scenario.scheduler);
        let likely = |task| Some(forecasts.get(array.task(task), scenario.now)?.likely);
        let starts: Vec<Time> = scenario.scheduler.get_pending_tasks(array).iter().filter_map(likely).collect();
        prop_assert!(!starts.is_empty() && starts.is_sorted(), "{starts:?}");
    }

    #[test]
    fn plan_agrees_with_the_starts_by_time_limits(seed: u64) {
        for scenario in generate_scenarios(seed) {
            let forecasts = Forecaster::default().model().forecast_all(&scenario.scheduler);
            let plan = scenario.scheduler.simulate_plan(Time::MAX);
            for job in scenario.specs.keys().map(|id| get_first_pending(&scenario, *id)) {
                let planned = plan.iter().find(|it| it.job == job).map(|it| it.start);
                prop_assert_eq!(planned, forecasts.get(job, scenario.now).and_then(|it| it.by_limits), "{}", job);
            }
        }
    }

    #[test]
    fn no_forecast_overlaps_maintenance(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let mut scenario = Scenario::new(build_gpu_nodes("g[1-2]"), &RULES[4].replace("nodes = 'g[1-2]', ", ""));
        let mut jobs: Vec<JobId> = Vec::new();
        for _ in 0..12 {
            let spec = new_job("ann").gpus(pick(rng, &[2, 8])).time_limit(pick(rng, &["1h", "5h", "10h"]));
            let targets = Vec::from_iter(jobs.last().copied().filter(|_| rng.u8(..4) == 0));
            jobs.push(scenario.submit(if targets.is_empty() { spec } else { add_dependencies(spec, &targets) }));
        }
        let forecasts = build_optimistic_model().forecast_all(&scenario.scheduler);
        for id in jobs.into_iter().filter(|id| !scenario.is_running(*id)) {
            let job = &scenario.specs[&id].job;
            let (forecast, limit) = (forecasts.get(id.into(), scenario.now).expect("a forecast"), job.time_limit.expect("a limit"));
            for start in [forecast.low, forecast.likely, forecast.high] {
                prop_assert!(start + limit <= parse_time("9h") || start >= parse_time("12h"), "{id}: {forecast:?}");
            }
            let target = job.dependency.as_ref().and_then(|it| it.conditions[0].target());
            if target.is_some_and(|it| scenario.specs[&it.id].job.time_limit > Some(parse_duration("9h"))) {
                prop_assert!(forecast.low >= parse_time("12h"), "{id}: {forecast:?}");
            }
        }
    }

    #[test]
    fn idle_causes_sum_to_idle_resources(seed: u64) {
        for scenario in generate_scenarios(seed) {
            let (cluster, parts) = (scenario.scheduler.cluster(), scenario.scheduler.explain_idle_resources());
            for node in cluster.ids() {
                let idle = cluster.node(node).to_resources(&scenario.compute_idle(node));
                let on_node = parts.iter().filter(|(id, _): &&(NodeId, _)| *id == node);
                let sum = on_node.clone().fold((0, 0), |sum, (_, part)| (sum.0 + part.gpus, sum.1 + part.cpus));
                prop_assert_eq!(sum, (idle.gpu_count() as u32, idle.cpus as u32));
                let gres = on_node.flat_map(|(_, part)| &part.gres);
                for Gres { id, .. } in &cluster.node(node).gres {
                    let sum: u64 = gres.clone().filter(|it| it.id == *id).map(|it| it.count).sum();
                    prop_assert_eq!(sum, idle.get_amount(&ResourceKind::Gres(id.clone())));
                }
            }
        }
    }

    #[test]
    fn queries_do_not_affect_decisions(seed: u64) {
        for (mut queried, mut baseline) in generate_scenarios(seed).into_iter().zip(generate_scenarios(seed)) {
            while let Some(next) = baseline.get_next_event_time() {
                queried.scheduler.explain_idle_resources();
                for id in queried.specs.keys() {
                    queried.scheduler.diagnose_pending_job((*id).into());
                    queried.scheduler.find_what_if_candidates((*id).into(), None);
                }
                queried.jump_to(next);
                baseline.jump_to(next);
                prop_assert_eq!(queried.run_cycle(), baseline.run_cycle());
            }
        }
    }
}
