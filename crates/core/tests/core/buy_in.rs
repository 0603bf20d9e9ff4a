//! Buy-in nodes: owners and guests.

use slotwise_core::StartKind;

use crate::scenario::*;

const POLICY: &str = "
    accounts.lab.users = ['ann']
    partitions.main = { nodes = 'public', default = true }
    partitions.other.nodes = 'public'
    qos.spot = { users = ['*'], preempt = 'requeue', charge = 0, grace = '1m' }
    qos.spot2 = { users = ['*'], preempt = 'requeue', tier = 1, grace = '1m' }
    qos.prod = { users = ['*'], tier = 5 }
    [buy_in.lab]
    nodes = 'own[1-2]'
    accounts = ['lab']
";

/// Builds a scenario whose public node is busy for ten days.
fn build_scenario(extra_policy: &str) -> Scenario {
    let mut scenario = Scenario::with_exact_policy(
        build_gpu_nodes("public,own[1-2]"),
        &format!("{POLICY}{extra_policy}"),
    );
    scenario.submit_running(new_job("eve").gpus(8).time_limit("10d"));
    scenario
}

#[test]
fn only_short_jobs_are_routed_to_idle_owned_nodes() {
    let mut scenario = build_scenario("");
    scenario.submit_pending(new_job("bob").gpus(8).time_limit("4h1s"));
    let guest = scenario.submit_running(new_job("bob").gpus(8).time_limit("4h"));
    assert_eq!(scenario.get_last_run(guest).kind, StartKind::AsGuest);
    let owner = scenario.submit_running(new_job("ann").gpus(8).time_limit("30d"));
    assert_eq!(scenario.get_last_run(owner).kind, StartKind::AsOwner);
}

#[test]
fn only_listed_partitions_send_guests() {
    let mut scenario = build_scenario("guests_from = ['other']");
    scenario.submit_pending(new_job("bob").gpus(8));
    scenario.submit_running(new_job("bob").gpus(8).partitions("other"));
    scenario.submit_running(new_job("ann").gpus(8).time_limit("9d").partitions("other"));
}

#[test]
fn long_job_that_needs_owned_nodes_is_rejected() {
    let message = build_scenario("guest_time = '2h'")
        .submit_rejected(new_job("bob").nodes(2).time_limit("3h"));
    assert!(message.ends_with("have owners, and take others' jobs of at most 2 h"), "{message}");
}

#[test]
fn guests_of_any_tier_delay_an_owner_by_at_most_the_guest_time() {
    let mut scenario = build_scenario("");
    for hour in 1..=4 {
        scenario.submit_running(new_job("bob").gpus(4).time_limit(&format!("{hour}h")));
    }
    scenario.add_job(new_job("bob").qos("prod").gpus(1).time_limit("4h").array(500, None));
    scenario.run_until("90m");
    let owner = scenario.submit_pending(new_job("ann").nodes(2).gpus(8));
    scenario.run_until("6h");
    assert!(scenario.get_start_time(owner) <= parse_time("5h30m"));
}

#[test]
fn owner_overflows_onto_public_nodes() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("public,own[1-2]"), POLICY);
    let jobs = [(); 3].map(|()| scenario.submit_running(new_job("ann").gpus(8).time_limit("2d")));
    assert_eq!(jobs.map(|id| scenario.get_node_list(id)), ["own1", "own2", "public"]);
    scenario.run_to_completion();
    scenario.submit_running(new_job("ann").nodes(3).gpus(8).time_limit("2d"));
}

#[test]
fn owner_preempts_guests_within_the_grace_time() {
    for (guests, owner) in [("spot", "normal"), ("spot2", "normal"), ("spot2", "spot")] {
        let mut scenario = build_scenario("");
        scenario.submit_running(new_job("bob").qos(guests).nodes(2).gpus(8).time_limit("9d"));
        scenario.run_until("1h");
        let id = scenario.submit_pending(new_job("ann").qos(owner).gpus(1));
        scenario.run_to_completion();
        assert_eq!(scenario.get_start_time(id), parse_time("1h1m"), "{owner} after {guests}");
        assert_eq!(scenario.get_preemptions().len(), 1);
    }
}

#[test]
fn no_guest_preempts_an_owner() {
    let mut scenario = build_scenario("");
    scenario.submit_running(new_job("ann").qos("spot").nodes(2).gpus(8));
    scenario.submit_pending(new_job("bob").qos("prod").gpus(1));
    scenario.run_to_completion();
    assert_eq!(scenario.get_preemptions(), []);
}

#[test]
fn tiers_apply_among_owners() {
    let mut scenario = build_scenario("");
    scenario.submit_running(new_job("ann").qos("spot2").nodes(2).gpus(8));
    scenario.submit_pending(new_job("ann").nodes(2).gpus(8));
    scenario.run_until("3h");
    assert_eq!(scenario.get_preemptions(), []);
}

#[test]
fn requeued_guest_with_an_extended_limit_loses_guest_access() {
    let mut scenario = build_scenario("");
    let guest = scenario.submit_running(new_job("bob").gpus(8));
    scenario.update(guest, |job| job.time_limit = Some(parse_duration("2d"))).unwrap();
    scenario.requeue(guest);
    scenario.run_to_completion();
    assert_eq!(scenario.get_node_list(guest), "public");
}

#[test]
fn interactive_pool_avoids_owned_nodes() {
    let policy_text = "buy_in.lab = { nodes = 'g2', users = ['ann'] }
        qos.shell.users = ['*']
        reserve = { qos = 'shell', size = '50%' }";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g[1-2]"), policy_text);
    scenario.submit_running(new_job("bob").gpus(4).time_limit("1d"));
    let shell = scenario.submit_running(new_job("cat").gpus(4).qos("shell").time_limit("1d"));
    assert_eq!(scenario.get_node_list(shell), "g1");
    scenario.submit_running(new_job("ann").gpus(8));
}

#[test]
fn owner_reservation_does_not_block_a_start_on_mixed_nodes() {
    let policy_text = "buy_in.lab = { nodes = 'g[2-3]', users = ['ann'] }";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g[1-3]"), policy_text);
    scenario.submit_running(new_job("bob").gpus(8).on_nodes("g3"));
    let wide = scenario.submit_running(new_job("ann").gpus(8).nodes(2).time_limit("1d"));
    assert_eq!(scenario.get_node_list(wide), "g[1-2]");
}

#[test]
fn long_preemptible_guest_does_not_extend_the_backfill_window() {
    let policy_text = "buy_in.lab = { nodes = 'g1', users = ['ann'] }
        qos.spot = { users = ['*'], preempt = 'requeue', grace = '1m', tier = 1 }";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), policy_text);
    scenario.submit_running(new_job("bob").gpus(2).qos("spot").time_limit("7d"));
    scenario.submit_running(new_job("cat").gpus(2).time_limit("4h"));
    let owner = scenario.submit_pending(new_job("ann").gpus(8));
    scenario.add_job(new_job("dan").gpus(2).time_limit("3h").array(60, None));
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(owner), parse_time("4h1m"));
}

#[test]
fn owner_preempts_a_license_holder_of_a_higher_tier_only_on_owned_nodes() {
    for (node, expected_start) in [("own1", "1m"), ("public", "1d")] {
        let mut scenario = Scenario::with_exact_policy(
            build_gpu_nodes("public,own[1-2]"),
            &format!("licenses.matlab = 1\n{POLICY}"),
        );
        let holder = new_job("bob").qos("spot2").on_nodes(node).time_limit("1d");
        scenario.submit_running(holder.license("matlab", 1));
        let owner = scenario.submit_pending(new_job("ann").license("matlab", 1));
        scenario.run_to_completion();
        assert_eq!(scenario.get_start_time(owner), parse_time(expected_start), "{node}");
    }
}
