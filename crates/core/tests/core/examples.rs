//! The example policies behave as their comments describe.

use slotwise_core::{Duration, PolicyFile, StartKind, Time};

use crate::policy_file::resolve_repository_path;
use crate::scenario::*;

/// 1 March 2027 at 18:00 UTC, which is 10:00 in Los Angeles.
const MONDAY: Time = Time(1_803_924_000);

fn load_example(name: &str, nodes: Nodes) -> Scenario {
    let text = std::fs::read_to_string(resolve_repository_path(&format!("examples/{name}.toml")));
    let file = PolicyFile::parse(&text.expect("the example exists")).expect("a valid policy");
    let scenario = Scenario::with_start_time(MONDAY, nodes, file.policy.clone());
    assert_eq!(file.find_ineffective_keys(Some(scenario.scheduler.cluster())), []);
    scenario
}

fn load_lab_server() -> Scenario {
    load_example("lab-server", build_gpu_nodes("server"))
}

fn load_gpu_cluster() -> Scenario {
    let nodes = build_cpu_nodes("gpu[01-48]").cpus(96).memory_gb(1024).gpus("h100", 8, 80);
    load_example("gpu-cluster", nodes)
}

fn load_university() -> Scenario {
    let with_gpus =
        |names, model| build_cpu_nodes(names).cpus(96).memory_gb(768).gpus(model, 4, 32);
    let nodes = build_cpu_nodes("cpu[001-100],chem[01-12]").cpus(64).memory_gb(256);
    let nodes =
        nodes.concat(with_gpus("gpu[01-08]", "v100")).concat(with_gpus("vision[1-4]", "a100"));
    load_example("university", nodes)
}

/// Runs the scenario for `duration`.
fn advance_by(scenario: &mut Scenario, duration: &str) {
    scenario.advance_to(scenario.now + parse_duration(duration));
    scenario.run_cycle();
}

/// Returns the fraction of the finished runs of both `users` that belong to the first.
fn compute_run_fraction(scenario: &Scenario, users: [&str; 2]) -> f64 {
    let [first, second] = users.map(|user| {
        let runs = scenario.finished_runs.iter();
        runs.filter(|(job, _)| &*scenario.get_job(*job).user == user).count() as f64
    });
    first / (first + second)
}

fn new_job_in_group(user: &str, group: &str) -> JobSpec {
    new_job(user).with(|job| job.groups = vec![group.into()])
}

fn new_interactive_job(user: &str) -> JobSpec {
    new_job(user).with(|job| job.interactive = true)
}

#[test]
fn lab_server_reserves_and_lends_an_interactive_gpu() {
    let mut scenario = load_lab_server();
    scenario.submit(new_job("ann").gpus(1).time_limit("2d").array(20, None));
    assert_eq!(scenario.count_running("ann"), 7);
    let spare = scenario.submit_running(new_job("bob").gpus(1).qos("spare"));
    let shell = scenario.submit(new_interactive_job("cat").gpus(1));
    scenario.advance_to(MONDAY + Duration(30));
    scenario.run_cycle();
    assert!(scenario.is_running(shell) && !scenario.is_running(spare));
}

#[test]
fn lab_server_preempts_a_scavenger_that_also_borrows_the_reserve() {
    for gpu_count in [1, 7] {
        let mut scenario = load_lab_server();
        let spare = scenario.submit_running(new_job("ann").gpus(8).qos("spare").time_limit("7d"));
        let job = scenario.submit_pending(new_job("bob").gpus(gpu_count));
        advance_by(&mut scenario, "30s");
        assert!(scenario.is_running(job) && !scenario.is_running(spare), "{gpu_count} GPUs");
        scenario.submit_running(new_interactive_job("cat").gpus(1));
    }
}

#[test]
fn lab_server_preempts_no_scavenger_whose_gpu_would_return_to_the_reserve() {
    let mut scenario = load_lab_server();
    scenario.submit_running(new_job("ann").gpus(7).time_limit("2d"));
    scenario.submit_running(new_job("bob").gpus(1).qos("spare").time_limit("7d"));
    scenario.submit_pending(new_job("cat").gpus(1));
    advance_by(&mut scenario, "1d");
    assert_eq!(scenario.get_preemptions(), []);
}

#[test]
fn lab_server_gives_one_user_only_one_interactive_gpu() {
    let mut scenario = load_lab_server();
    scenario.submit(new_job("ann").gpus(1).qos("interactive").array(21, None));
    assert_eq!(scenario.count_running("ann"), 1);
    scenario.submit_running(new_interactive_job("bob").gpus(1));
    scenario.submit_running(new_interactive_job("cat").gpus(2));
}

#[test]
fn lab_server_gives_the_next_gpu_to_a_user_behind_a_large_sweep() {
    let mut scenario = load_lab_server();
    scenario.submit(new_job("ann").gpus(1).time_limit("4h").array(1000, None));
    advance_by(&mut scenario, "1h");
    let job = scenario.submit_pending(new_job("bob").gpus(4).time_limit("4h"));
    advance_by(&mut scenario, "3h");
    assert!(scenario.is_running(job));
    assert!(scenario.submit_rejected(new_job("bob").time_limit("8d")).contains("7 d"));
}

#[test]
fn gpu_cluster_splits_busy_teams_three_to_one() {
    let mut scenario = load_gpu_cluster();
    for (user, group) in [("ann", "models"), ("amy", "models"), ("bob", "applied")] {
        let training = new_job_in_group(user, group).gpus(8).time_limit("6h");
        scenario.add_job(training.array(2000, None));
    }
    scenario.run_cycle();
    advance_by(&mut scenario, "7d");
    let fraction = compute_run_fraction(&scenario, ["ann", "bob"]);
    // Each of the two users of `models` gets 1.5 parts, and the user of `applied` gets 1.
    assert!((fraction - 0.6).abs() < 0.03, "{fraction}");
}

#[test]
fn gpu_cluster_limits_each_user_in_every_qos_of_the_default_tier() {
    let mut scenario = load_gpu_cluster();
    for qos in ["normal", "interactive"] {
        scenario.submit(new_job_in_group("ann", "models").gpus(1).qos(qos).array(400, None));
    }
    scenario.submit(new_job("guest").gpus(1).array(400, None));
    assert_eq!([scenario.count_running("ann"), scenario.count_running("guest")], [256 + 8, 16]);
}

#[test]
fn gpu_cluster_preempts_spot_jobs_that_span_the_reserve_but_no_demo() {
    let mut scenario = load_gpu_cluster();
    let build_job = |user, qos| new_job_in_group(user, "models").gpus(8).qos(qos);
    let demo = scenario.submit_running(build_job("ann", "demo").time_limit("4h"));
    let spot = scenario.submit_running(build_job("bob", "spot").nodes(47).time_limit("14d"));
    let job = scenario.submit_pending(build_job("cat", "normal").nodes(16));
    advance_by(&mut scenario, "2m");
    assert!(scenario.is_running(job) && scenario.is_running(demo) && !scenario.is_running(spot));
}

#[test]
fn gpu_cluster_has_strict_tiers_and_a_scheduled_interactive_pool() {
    let mut scenario = load_gpu_cluster();
    let training = |user, group| new_job_in_group(user, group).gpus(8).time_limit("2h");
    scenario.add_job(training("ann", "models").array(100, None));
    scenario.submit(training("bob", "applied").array(100, None));
    // The interactive pool's 39 GPUs occupy five nodes.
    assert_eq!(scenario.running.len(), 43);
    let notebook = scenario.submit_running(new_interactive_job("cat").gpus(2).time_limit("10h"));
    assert_eq!(scenario.get_last_run(notebook).kind, StartKind::FromPool);
    assert_eq!(
        scenario.submit_rejected(new_job("cat").qos("prod")),
        "user cat may not use QOS prod"
    );

    let release = training("dan", "applied").with(|job| job.groups.push("release".into()));
    let release = scenario.submit_pending(release.nodes(24).qos("prod"));
    scenario.advance_to(MONDAY + Duration::hours(2));
    scenario.run_cycle();
    assert!(scenario.is_running(release));
}

#[test]
fn university_bills_a_v100_as_88_cores_and_prioritizes_owners() {
    let mut scenario = load_university();
    let small = || new_job("ann").partitions("gpu").on_nodes("gpu01").memory_gb(1).time_limit("1m");
    for spec in [small().gpus(1).cpus(1), small().memory_gb(602), small().cpus(88)] {
        let id = scenario.submit_running(spec);
        assert_eq!(scenario.get_billing_rate(id).round(), 88.0);
    }

    let guest = || new_job("bob").partitions("gpu").on_nodes("vision[1-2]").nodes(2).gpus(4);
    assert!(scenario.submit_rejected(guest().time_limit("5h")).contains("at most 4 h"));
    scenario.submit_running(guest().time_limit("4h"));
    scenario.submit_pending(guest().time_limit("4h"));
    let owner = new_job_in_group("cat", "vision-lab")
        .partitions("gpu")
        .on_nodes("vision[1-4]")
        .nodes(4)
        .gpus(4);
    let owner = scenario.submit_pending(owner.time_limit("3d"));
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(owner), MONDAY + Duration::hours(4));
}

#[test]
fn university_preempts_scavengers_for_owners_and_for_billed_jobs() {
    let mut scenario = load_university();
    let gpu_job = |spec: JobSpec| spec.partitions("gpu").gpus(4).time_limit("3d");
    for user in ["ann", "amy", "abe"] {
        scenario.submit(gpu_job(new_job(user)).qos("scavenger").array(4, None));
    }
    assert_eq!(scenario.running.len(), 12);
    let owner = gpu_job(new_job_in_group("bob", "vision-lab")).gpu_model("a100");
    let jobs = [owner, gpu_job(new_job("cat"))].map(|spec| scenario.submit_pending(spec));
    advance_by(&mut scenario, "1m");
    assert!(jobs.iter().all(|job| scenario.is_running(*job)));
    assert_eq!(scenario.get_preemptions().len(), 2);
}

#[test]
fn university_caps_a_class_and_starts_shells_on_a_full_cluster() {
    let mut scenario = load_university();
    for user in ["ann", "amy"] {
        scenario.submit(new_job_in_group(user, "students").cpus(32).array(100, None));
    }
    assert_eq!(scenario.running.len(), 512 / 32);
    for user in ["bob", "ben", "bea", "bud"] {
        scenario.submit(new_job(user).cpus(2).array(1024, None));
    }
    scenario.submit_pending(new_job("cat").cpus(2));
    scenario.submit_running(new_interactive_job("cat").cpus(2));
    scenario.submit(new_job("dan").qos("interactive").array(100, None));
    assert_eq!(scenario.count_running("dan"), 2);
}

#[test]
fn university_shares_public_gpus_by_faculty_and_not_by_user_count() {
    let mut scenario = load_university();
    let users =
        [("ann", "physics"), ("amy", "chem-lab"), ("abe", "physics"), ("bob", "vision-lab")];
    for (user, group) in users {
        let spec = new_job_in_group(user, group).partitions("gpu").gpus(4).gpu_model("v100");
        scenario.add_job(spec.time_limit("6h").array(2000, None));
    }
    scenario.run_cycle();
    advance_by(&mut scenario, "28d");
    // `chemistry` gets half of its faculty's 50 shares, and `vision` all of its faculty's 40.
    let fraction = compute_run_fraction(&scenario, ["amy", "bob"]);
    assert!((fraction - 25.0 / 65.0).abs() < 0.03, "{fraction}");
}
