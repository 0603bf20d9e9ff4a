//! Eligibility limits (`flood_control`), and long queues of blocked jobs.

use slotwise_core::{JobId, LimitScope, NodeState, PendingReason, PriorityFactor};

use crate::scenario::*;

const TEN_ELIGIBLE: &str = "flood_control.per_user = 10\n";

fn is_eligible(scenario: &mut Scenario, id: JobId) -> bool {
    scenario.scheduler.get_priority(id.into()).is_some_and(|factors| factors.eligible)
}

fn get_age_points(scenario: &mut Scenario, id: JobId) -> f64 {
    scenario
        .scheduler
        .get_priority(id.into())
        .expect("the job waits")
        .get_points(PriorityFactor::Age)
}

#[test]
fn only_eligible_jobs_accrue_age_and_a_new_user_runs_next() {
    let age_policy = "
        priority = { order = 'multifactor', multifactor = { fair_share = 10000, age = 10000 } }
        backfill = { promise = false, overdue = 'unlimited' }";
    let mut scenario = Scenario::new(build_gpu_nodes("g1"), &format!("{TEN_ELIGIBLE}{age_policy}"));
    scenario.submit_running(new_job("cat").gpus(8).time_limit("7d"));
    let bulk_jobs = scenario.add_jobs(5000, new_job("ann").gpus(8).time_limit("4h"));
    scenario.run_until("6d");
    let aged = bulk_jobs.iter().filter(|id| get_age_points(&mut scenario, **id) > 0.0);
    assert_eq!(aged.copied().collect::<Vec<_>>(), bulk_jobs[..10]);

    scenario.run_until("7d");
    assert!(
        is_eligible(&mut scenario, bulk_jobs[10]) && !is_eligible(&mut scenario, bulk_jobs[11])
    );
    assert_eq!(get_age_points(&mut scenario, bulk_jobs[10]), 0.0);

    scenario.run_until("9d1h");
    let new_user_job = scenario.submit_pending(new_job("bob").gpus(8));
    scenario.run_until("10d");
    assert_eq!(scenario.get_start_time(new_user_job), parse_time("9d4h"));
}

#[test]
fn by_default_a_new_user_overtakes_a_week_old_backlog() {
    let mut scenario = Scenario::new(build_gpu_nodes("g1"), "");
    scenario.add_jobs(5000, new_job("ann").gpus(1).time_limit("4h"));
    scenario.run_until("7d1h");
    let new_user_job = scenario.submit_pending(new_job("bob").gpus(1).time_limit("4h"));
    scenario.run_until("8d");
    assert_eq!(scenario.get_start_time(new_user_job), parse_time("7d4h"));
}

#[test]
fn ineligible_job_runs_when_it_delays_no_other() {
    let mut scenario =
        Scenario::new(build_gpu_nodes("g1").concat(build_cpu_nodes("c1")), TEN_ELIGIBLE);
    scenario.submit_running(new_job("bob").gpus(8));
    scenario.add_jobs(10, new_job("ann").gpus(8));
    scenario.submit_running(new_job("ann").cpus(16).time_limit("5d"));
}

#[test]
fn ineligible_job_delays_no_eligible_job() {
    let mut scenario =
        Scenario::with_exact_policy(build_cpu_nodes("c[1-3]"), "flood_control.per_user = 1");
    scenario.submit_running(new_job("bob").cpus(16).on_nodes("c1").time_limit("2h"));
    scenario.submit_pending(new_job("ann").cpus(16).on_nodes("c1"));
    let unguaranteed = scenario.submit_pending(new_job("cat").nodes(3).cpus(16));
    let ineligible = scenario.submit_pending(new_job("ann").cpus(16).time_limit("4h"));
    let PendingReason::NotEligible { scope, limit, .. } = scenario.get_reason(ineligible) else {
        panic!()
    };
    assert_eq!((scope, limit), (LimitScope::User("ann".into()), 1));
    scenario.submit_running(new_job("ann").cpus(16).time_limit("3h"));
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(unguaranteed), parse_time("3h"));
}

#[test]
fn array_tasks_count_as_jobs() {
    let mut scenario = Scenario::new(build_cpu_nodes("c1"), TEN_ELIGIBLE);
    scenario.submit_running(new_job("bob").cpus(16));
    let array = scenario.submit_pending(new_job("ann").array(1000, None));
    let eligible = (0..1000)
        .filter(|task| scenario.scheduler.get_priority(array.task(*task)).unwrap().eligible);
    assert_eq!(eligible.collect::<Vec<_>>(), Vec::from_iter(0..10));
    let next = scenario.submit_pending(new_job("ann"));
    assert!(!is_eligible(&mut scenario, next));
}

#[test]
fn users_of_an_account_alternate_in_its_eligible_slots() {
    let policy_text = "flood_control.per_account = 2\naccounts.lab.users = ['ann', 'bob']";
    let mut scenario = Scenario::with_exact_policy(build_cpu_nodes("c1"), policy_text);
    scenario.submit_running(new_job("cat").cpus(16));
    scenario.add_jobs(10, new_job("ann").cpus(16));
    let bob_job = scenario.submit_pending(new_job("bob").cpus(16));
    let PendingReason::NotEligible { scope, .. } = scenario.get_reason(bob_job) else {
        panic!("another reason")
    };
    assert_eq!(scope, LimitScope::Account("lab".into()));
    scenario.run_until("1h");
    assert!(is_eligible(&mut scenario, bob_job));
}

/// Asserts that, under each preset, two jobs start behind those that `submit_blocked` submits.
fn assert_two_jobs_start_behind(
    policy_text: &str,
    submit_blocked: impl Fn(&mut Scenario) -> JobId,
    code: &str,
) {
    for preset in ["default", "fifo", "easy", "multifactor"] {
        let mut scenario = Scenario::new(
            build_cpu_nodes("c[1-3]"),
            &format!("preset = '{preset}'\n{policy_text}"),
        );
        let blocked = submit_blocked(&mut scenario);
        let later_jobs = ["c2", "c3"]
            .map(|node| scenario.add_job(new_job("bob").cpus(16).time_limit("9d").on_nodes(node)));
        scenario.run_cycle();
        assert!(later_jobs.iter().all(|id| scenario.is_running(*id)), "under {preset}");
        assert_eq!(
            (
                &*scenario.get_reason_code(blocked),
                scenario.scheduler.get_planned_start(blocked.into())
            ),
            (code, None)
        );
    }
}

#[test]
fn jobs_requiring_a_drained_node_do_not_block_the_queue() {
    let submit_blocked = |scenario: &mut Scenario| {
        scenario.set_node_state("c1", NodeState::Drained);
        scenario.add_jobs(1000, new_job("ann").nodes(2).on_nodes("c1"))[0]
    };
    assert_two_jobs_start_behind("", submit_blocked, "ReqNodeNotAvail");
}

#[test]
fn throttled_tasks_do_not_block_the_queue() {
    let submit_blocked =
        |scenario: &mut Scenario| scenario.submit(new_job("ann").cpus(16).array(100_000, Some(1)));
    assert_two_jobs_start_behind("", submit_blocked, "JobArrayTaskLimit");
}

#[test]
fn jobs_over_a_limit_do_not_block_the_queue() {
    let submit_blocked = |scenario: &mut Scenario| {
        scenario.submit_running(new_job("ann").cpus(16).qos("one"));
        scenario.add_jobs(1000, new_job("ann").nodes(3).cpus(16).qos("one"))[0]
    };
    let policy_text = "qos.one = { users = ['*'], user_limits.jobs = 1 }";
    assert_two_jobs_start_behind(policy_text, submit_blocked, "QOSMaxJobsPerUserLimit");
}
