//! Preemption and victim selection.

use slotwise_core::{Condition, Outcome, PendingReason};

use crate::scenario::*;

const QOS: &str = "
    qos.spot = { users = ['*'], preempt = 'requeue', grace = '2m' }
    qos.filler = { users = ['*'], preempt = 'cancel', tier = -1, grace = 0 }
    qos.high = { users = ['*'], preempt = 'requeue', tier = 1 }";

fn new_spot_job(gpus: u16) -> JobSpec {
    new_job("ann").qos("spot").gpus(gpus).time_limit("1d")
}

#[test]
fn victim_is_requeued_once_and_its_resources_go_to_the_preemptor() {
    for policy in [EXACT_POLICY, "", "preset = 'fifo'", "preset = 'easy'", "preset = 'multifactor'"]
    {
        let mut scenario = Scenario::new(build_gpu_nodes("g1"), &format!("{policy}\n{QOS}"));
        let victims =
            [scenario.submit_running(new_spot_job(4)), scenario.submit_running(new_spot_job(3))];
        scenario.run_until("1h");
        let preemptor = scenario.submit_pending(new_job("bob").gpus(8));
        assert_eq!(
            scenario.get_reason(preemptor),
            PendingReason::Preempting { remaining: parse_duration("2m") }
        );
        scenario.submit_pending(new_job("cat").gpus(1));
        scenario.run_to_completion();
        assert_eq!(
            scenario.get_preemptions(),
            victims.map(|id| (id.into(), parse_time("1h2m"))),
            "{policy}"
        );
        assert_eq!(scenario.get_start_time(preemptor), parse_time("1h2m"));
        assert_eq!(victims.map(|id| scenario.get_runs(id).len()), [2, 2]);
    }
}

#[test]
fn no_preemption_if_the_job_would_still_not_fit() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), QOS);
    scenario.submit_running(new_spot_job(7));
    scenario.submit_running(new_job("cat").gpus(1).time_limit("5h"));
    let full_node = scenario.submit_pending(new_job("bob").gpus(8));
    scenario.run_until("4h");
    assert_eq!(scenario.get_preemptions(), []);
    scenario.run_to_completion();
    assert_eq!(
        (scenario.get_start_time(full_node), scenario.get_preemptions().len()),
        (parse_time("5h2m"), 1)
    );
}

#[test]
fn no_preemption_with_free_resources_or_for_a_job_over_its_limit() {
    let mut scenario = Scenario::with_exact_policy(
        build_gpu_nodes("g[1-2]"),
        &format!("user_limits.jobs = 1{QOS}"),
    );
    scenario.submit_running(new_spot_job(8));
    scenario.submit_running(new_job("bob").gpus(8));
    scenario.submit_pending(new_job("bob").gpus(8));
    scenario.run_to_completion();
    assert_eq!(scenario.get_preemptions(), []);
}

#[test]
fn job_does_not_preempt_its_after_start_dependency() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), QOS);
    let prerequisite = scenario.submit_running(new_spot_job(8));
    scenario
        .submit_pending(new_job("bob").gpus(8).depends_on(Condition::Started(prerequisite.into())));
    assert_eq!(scenario.get_preemptions(), []);
    let other = scenario.submit_pending(new_job("bob").gpus(8));
    scenario.run_until("2m");
    assert!(scenario.is_running(other));
}

#[test]
fn no_preemption_if_resources_free_up_within_the_grace_time() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), QOS);
    scenario.submit_running(new_spot_job(4));
    scenario.submit_running(new_job("cat").gpus(4).time_limit("2m"));
    scenario.submit_pending(new_job("bob").gpus(4));
    scenario.run_to_completion();
    assert_eq!(scenario.get_preemptions(), []);
}

#[test]
fn victim_selection_minimizes_lost_work() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g[1-2]"), QOS);
    scenario.submit_running(new_spot_job(8).on_nodes("g1"));
    scenario.submit_running(new_spot_job(2).on_nodes("g2"));
    scenario.run_until("5h");
    let recent =
        [scenario.submit_running(new_spot_job(3)), scenario.submit_running(new_spot_job(2))];
    scenario.submit_running(new_spot_job(1));
    scenario.run_until("6h");
    scenario.submit_pending(new_job("bob").gpus(5));
    assert_eq!(scenario.get_preemptions(), recent.map(|id| (id.into(), parse_time("6h2m"))));
}

#[test]
fn preemptors_do_not_double_count_a_victim() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), QOS);
    (0..4).for_each(|_| _ = scenario.submit_running(new_spot_job(2)));
    let preemptors = scenario.add_jobs(3, new_job("bob").gpus(1));
    scenario.run_until("2m");
    assert!(preemptors.iter().all(|id| scenario.is_running(*id)));
    assert_eq!(scenario.get_preemptions().len(), 2);
}

#[test]
fn victim_is_cancelled_by_qos_mode_or_no_requeue() {
    for victim in [new_spot_job(8).qos("filler"), new_spot_job(8).with(|job| job.no_requeue = true)]
    {
        let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), QOS);
        let victim = scenario.submit_running(victim);
        scenario.submit_pending(new_job("bob").gpus(8));
        scenario.run_to_completion();
        assert_eq!(
            (scenario.outcomes[&victim.into()], scenario.get_runs(victim).len()),
            (Outcome::Failed, 1)
        );
    }
}

#[test]
fn only_lower_ranked_preemptible_jobs_are_preempted() {
    for (running_qos, arriving_qos, is_preempted) in [
        ("normal", "high", false),
        ("spot", "spot", false),
        ("high", "normal", false),
        ("spot", "filler", false),
        ("filler", "spot", true),
        ("spot", "high", true),
    ] {
        let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), QOS);
        scenario.submit_running(new_spot_job(8).qos(running_qos));
        scenario.submit_pending(new_job("bob").gpus(8).qos(arriving_qos));
        scenario.run_to_completion();
        assert_eq!(
            scenario.get_preemptions().len(),
            usize::from(is_preempted),
            "{arriving_qos} after {running_qos}"
        );
    }
}

#[test]
fn slow_victim_causes_no_second_preemption() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), QOS);
    scenario.submit_running(new_spot_job(4));
    scenario.submit_running(new_spot_job(4));
    let preemptor = scenario.submit_pending(new_job("bob").gpus(4));
    let (victim, _) = scenario.get_preemptions()[0];
    scenario.running.get_mut(&victim).unwrap().end = parse_time("2m40s");
    (120..160).for_each(|second| scenario.run_until(&format!("{second}s")));
    scenario.run_to_completion();
    assert_eq!(
        (scenario.get_start_time(preemptor), scenario.get_preemptions().len()),
        (parse_time("2m40s"), 1)
    );
}

#[test]
fn restart_during_the_grace_time_keeps_the_preemptor_guarantee() {
    let policy_text = "qos.spot = { users = ['*'], preempt = 'requeue', grace = '5m' }";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), policy_text);
    scenario.submit_running(new_job("ann").gpus(8).qos("spot"));
    let urgent = scenario.submit_pending(new_job("bob").gpus(8));
    scenario.restart();
    scenario.run_cycle();
    assert_eq!(
        (scenario.get_guaranteed_start(urgent), scenario.get_preemptions().len()),
        (Some(parse_time("5m")), 1)
    );
}
