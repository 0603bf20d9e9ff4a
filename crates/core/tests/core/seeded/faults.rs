//! Fault injection, with the invariants checked after each scheduling cycle.

use slotwise_core::{Cpus, Decision, Duration, Hold, JobRef, NodeState};

use super::for_each_seed;
use super::generator::{ScenarioGenerator, drain_queue};
use super::invariants::check_invariants;
use crate::scenario::*;

#[test]
fn invariants_hold_under_faults_and_every_job_eventually_runs() {
    for_each_seed(40, |seed| {
        let mut generator = ScenarioGenerator::new(seed);
        let mut scenario = generator.build_scenario();
        generator.run_workload(&mut scenario, |generator, scenario, decisions| {
            check_invariants(scenario, decisions);
            if generator.one_in(2) {
                inject_fault(generator, scenario, decisions);
                let decisions = scenario.run_cycle();
                check_invariants(scenario, &decisions);
            }
        });
        scenario.set_node_state(&format!("n[0-{}]", generator.node_count() - 1), NodeState::Up);
        for job in scenario.get_pending_jobs() {
            scenario.update(job, |job| job.hold = None).expect("any job can be released");
        }
        drain_queue(&mut scenario, check_invariants);
    });
}

fn inject_fault(
    generator: &mut ScenarioGenerator,
    scenario: &mut Scenario,
    decisions: &[Decision],
) {
    let running: Vec<JobRef> = scenario.running.keys().copied().collect();
    let (running, pending) =
        (generator.rng.choice(running), generator.rng.choice(scenario.get_pending_jobs()));
    let choice = generator.rng.u32(..21);
    println!("at {:?}: fault {choice}, {running:?}, {pending:?}", scenario.now);
    match (choice, running, pending) {
        (0..=3, ..) => {
            let state = generator.pick(&[
                NodeState::Down,
                NodeState::Drained,
                NodeState::Up,
                NodeState::Up,
            ]);
            scenario.set_node_state(&generator.pick_node(), state);
        }
        (4, ..) => scenario.now = scenario.now + Duration(-generator.rng.i64(0..4000)),
        (5, ..) => scenario.jump_to(scenario.now + Duration(generator.rng.i64(0..9000))),
        (6, ..) => scenario.restart(),
        (7, ..) => reload_random_policy(generator, scenario),
        (8..=10, ..) => {
            for decision in decisions.iter().filter(|_| generator.rng.bool()) {
                if let Decision::Start(job, _) = decision {
                    scenario.refuse_start(*job, Duration::minutes(5));
                }
            }
        }
        (11, Some(job), _) => scenario.requeue(job),
        (12, Some(job), _) => {
            let limit = Duration::minutes(generator.rng.i64(1..900));
            scenario.update(job, |job| job.time_limit = Some(limit)).expect("any limit is taken");
        }
        (13, Some(job), _) => {
            scenario
                .running
                .entry(job)
                .and_modify(|record| record.end = record.end + Duration::minutes(20));
        }
        (14, Some(job), _) | (15, _, Some(job)) => {
            scenario.cancel(pick_task_or_array(generator, job))
        }
        (20, ..) => reorder_node_resources(generator, scenario),
        (16.., _, Some(job)) => update_job_randomly(generator, scenario, job),
        _ => {}
    }
}

fn pick_task_or_array(generator: &mut ScenarioGenerator, job: JobRef) -> JobRef {
    JobRef { task: job.task.filter(|_| generator.rng.bool()), ..job }
}

fn reload_random_policy(generator: &mut ScenarioGenerator, scenario: &mut Scenario) {
    let other = ScenarioGenerator::new(generator.rng.u64(..)).features;
    generator.features =
        super::generator::Features { buy_in: other.buy_in && generator.node_count() > 2, ..other };
    generator.planner_policy = generator.generate_planner();
    scenario.reconfigure(
        scenario.scheduler.cluster().clone(),
        parse_policy(&generator.generate_policy(scenario.now)),
    );
}

/// Shuffles each node's generic resources, and its GPU types of equal memory.
fn reorder_node_resources(generator: &mut ScenarioGenerator, scenario: &mut Scenario) {
    let list_free_amounts = |scenario: &Scenario| {
        let mut amounts = Vec::new();
        for node in scenario.scheduler.cluster().ids() {
            let free = scenario.scheduler.get_free_resources(node).gres.into_iter();
            amounts.extend(free.filter(|it| it.count > 0).map(|it| (node, it.id, it.count)));
        }
        amounts.sort_unstable();
        amounts
    };
    let expected = list_free_amounts(scenario);
    let mut nodes = scenario.scheduler.cluster().nodes().to_vec();
    for node in &mut nodes {
        generator.rng.shuffle(&mut node.gpus);
        generator.rng.shuffle(&mut node.gres);
    }
    scenario.replace_nodes(Nodes(nodes));
    assert_eq!(list_free_amounts(scenario), expected);
}

/// The scheduler may reject the update.
fn update_job_randomly(generator: &mut ScenarioGenerator, scenario: &mut Scenario, job: JobRef) {
    let (target, other) =
        (pick_task_or_array(generator, job), generator.generate_job(scenario).job);
    _ = scenario.update(target, |job| match generator.rng.u32(..8) {
        0 | 1 => job.hold = job.hold.xor(Some(Hold::User)),
        2 => job.time_limit = other.time_limit,
        3 => job.request = other.request,
        4 => (job.qos, job.partitions) = (other.qos, other.partitions),
        5 => job.dependency = other.dependency,
        6 => job.request.cpus = Cpus::Exactly(1),
        _ => job.nice = generator.rng.i32(-9000..9000),
    });
}
