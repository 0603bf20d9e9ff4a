//! An external scheduler's limits and access rules, and their merge with a policy file.

use std::collections::BTreeMap;

use slotwise_core::policy::{ExternalConfig, Partition};
use slotwise_core::{Duration, Name, PendingReason, Policy, PolicyFile};

use crate::scenario::*;

/// Ann is in two accounts, both under `science`. Partition `short` has the QOS `part`.
const SITE: &str = "
    accounts.science = {}
    accounts.lab = { parent = 'science', users = ['ann', 'bob'] }
    accounts.class = { parent = 'science', users = ['ann'] }
    qos.normal.users = ['*']
    qos.high.users = ['*']
    partitions.main.default = true
    partitions.short = {}
    [external]
    associations.lab.parent = 'science'
    associations.class.parent = 'science'
    partitions.short.qos = 'part'
";

fn build_scenario(rules: &str) -> Scenario {
    Scenario::with_exact_policy(build_cpu_nodes("c[1-4]"), &format!("{SITE}{rules}"))
}

fn new_lab_job(user: &str) -> JobSpec {
    new_job(user).account("lab")
}

/// Submits `spec` until a job stays pending. Returns how many started, and the reason code.
fn fill(scenario: &mut Scenario, spec: JobSpec) -> (usize, String) {
    let mut started_count = 0;
    loop {
        let job = scenario.submit(spec.clone());
        if !scenario.is_running(job) {
            let code = scenario.get_reason_code(job);
            scenario.cancel(job);
            return (started_count, code);
        }
        started_count += 1;
    }
}

#[track_caller]
fn assert_fills(scenario: &mut Scenario, spec: JobSpec, count: usize, code: &str) {
    assert_eq!(fill(scenario, spec), (count, code.into()));
}

#[test]
fn limit_of_a_user_stays_in_its_account_and_partition() {
    let scenario = &mut build_scenario(
        "associations.'class:ann'.limits.total.cpus = 2
         associations.'class:ann:short'.limits.total.cpus = 3",
    );
    assert_fills(scenario, new_job("ann").account("class"), 2, "AssocGrpCpuLimit");
    assert_fills(
        scenario,
        new_job("ann").account("class").partitions("short"),
        3,
        "AssocGrpCpuLimit",
    );
    scenario.submit_running(new_lab_job("ann").cpus(16));
    let blocked = scenario.submit_pending(new_job("ann").account("class"));
    let PendingReason::Limit(violation) = scenario.get_reason(blocked) else { panic!() };
    assert_eq!(
        violation.to_string(),
        "user ann in account class may have 2 cores; it has 2 cores, and this job needs 1 core"
    );
}

#[test]
fn every_ancestors_total_applies_and_the_nearest_maximum() {
    let scenario = &mut build_scenario(
        "associations.root.limits.per_user.jobs = 1
         associations.science.limits = { total.jobs = 6, per_user.jobs = 2 }
         associations.'lab:bob'.limits = { total.jobs = 9, per_user.jobs = 5 }",
    );
    assert_fills(scenario, new_lab_job("ann"), 2, "AssocMaxJobsLimit");
    assert_fills(scenario, new_job("ann").account("class"), 2, "AssocMaxJobsLimit");
    assert_fills(scenario, new_lab_job("bob"), 2, "AssocGrpJobsLimit");
}

#[test]
fn qos_limit_replaces_the_associations_but_its_jobs_still_count_there() {
    let scenario = &mut build_scenario(
        "associations.lab.limits = { total.cpus = 4, per_user.jobs = 1 }
         qos.high.limits = { total.cpus = 5, per_account.jobs = 9 }",
    );
    assert_fills(scenario, new_lab_job("ann").qos("high"), 5, "QOSGrpCpuLimit");
    assert_fills(scenario, new_lab_job("bob"), 0, "AssocGrpCpuLimit");
}

#[test]
fn partition_qos_precedes_the_jobs_unless_that_overrides_it() {
    let limits = "qos.part.limits.per_user.jobs = 3\nqos.high.limits.per_user.jobs = 2\n";
    let spec = new_lab_job("ann").qos("high").partitions("short");
    for (flags, count) in [("", 3), ("qos.high.flags = ['over_partition_qos']", 2)] {
        let scenario = &mut build_scenario(&format!("{limits}{flags}"));
        assert_fills(scenario, spec.clone(), count, "QOSMaxJobsPerUserLimit");
        assert_fills(scenario, spec.clone().qos("normal"), 3 - count, "QOSMaxJobsPerUserLimit");
    }
}

#[test]
fn job_runs_in_the_partition_whose_limit_is_not_reached() {
    let scenario = &mut build_scenario("qos.part.limits.per_account.cpus = 16");
    scenario.submit_running(new_lab_job("bob").cpus(16).partitions("short"));
    assert_fills(scenario, new_lab_job("ann").partitions("short"), 0, "MaxCpuPerAccount");
    assert_fills(scenario, new_lab_job("ann").cpus(16).partitions("short,main"), 3, "Resources");
}

#[test]
fn limit_factor_scales_the_associations_resources() {
    let scenario =
        &mut build_scenario("associations.lab.limits.total.cpus = 4\nqos.high.limit_factor = 1.5");
    assert_fills(scenario, new_lab_job("ann"), 4, "AssocGrpCpuLimit");
    assert_fills(scenario, new_lab_job("ann").qos("high"), 2, "AssocGrpCpuLimit");
}

#[test]
fn node_limit_counts_distinct_nodes() {
    let scenario = &mut build_scenario("associations.lab.limits.total.nodes = 2");
    scenario.submit_running(new_lab_job("ann").cpus(4).on_nodes("c3"));
    scenario.submit_running(new_lab_job("ann").cpus(4).on_nodes("c4"));
    // Packing alone would choose this node.
    scenario.submit_running(new_job("ann").account("class").cpus(12).on_nodes("c1"));
    assert_fills(scenario, new_lab_job("bob").cpus(4), 6, "AssocGrpNodeLimit");
    assert_eq!(scenario.compute_idle(scenario.find_node("c1")).cpus(), 4);
}

#[test]
fn run_minutes_are_released_as_jobs_run() {
    for (usage_factor, start) in [(1.0, "30m"), (0.5, "0s")] {
        let mut scenario = build_scenario(&format!(
            "associations.lab.limits.run_minutes.cpus = 900\nqos.normal.usage_factor = {usage_factor:?}"
        ));
        scenario.submit_running(new_lab_job("ann").cpus(10));
        let second = scenario.submit(new_lab_job("bob").cpus(10));
        if !scenario.is_running(second) {
            assert_eq!(scenario.get_reason_code(second), "AssocGrpCPURunMinutesLimit");
        }
        scenario.run_to_completion();
        let delay = scenario.get_start_time(second) - parse_time(start);
        assert!((0..Duration::minutes(5).0).contains(&delay.0), "{delay}");
    }
}

#[test]
fn limits_on_one_job_reject_it() {
    let job = new_lab_job("ann").nodes(2).cpus(4).partitions("short");
    for (rule, expected) in [
        (
            "associations.science.limits.per_job.cpus = 6",
            "may have 6 cores per job, and this job asks for 8 cores",
        ),
        (
            "qos.part.limits.per_node.cpus = 3",
            "QOS part may have 3 cores per node, and this job asks for 4",
        ),
        ("qos.normal.limits.min_per_job.nodes = 3", "QOS normal needs at least 3 nodes per job"),
        (
            "qos.normal.limits.minutes_per_job.cpus = 400",
            "400 core minutes per job, and this job asks for 480",
        ),
        ("associations.root.max_time = '30m'", "account lab allows 30 min"),
        ("partitions.short.max_nodes = 1", "partition short may have 1 node per job"),
        ("partitions.short.min_nodes = 3", "partition short needs at least 3 nodes"),
        ("partitions.short.max_time = '30m'", "partition short allows 30 min"),
        ("qos.part.limits.per_user.submitted = 0", "may have 0 submitted jobs"),
    ] {
        let error = build_scenario(rule).submit_rejected(job.clone());
        assert!(error.contains(expected), "{rule}: {error}");
    }
    let waived = "partitions.short.max_nodes = 1
        partitions.short.max_time = '30m'
        associations.root.max_time = '30m'
        qos.normal = { max_time = '1h', flags = ['partition_max_nodes', 'partition_time_limit'] }";
    build_scenario(waived).submit_running(job);
}

#[test]
fn limit_on_one_gpu_type_ignores_requests_with_no_type() {
    let policy = format!("{SITE}associations.lab.limits.total.gres.'gpu:a100' = 2");
    let scenario = &mut Scenario::with_exact_policy(build_gpu_nodes("g1"), &policy);
    scenario.submit_running(new_lab_job("ann").gpus(4));
    assert_fills(scenario, new_lab_job("ann").gpus(1).gpu_model("a100"), 0, "AssocGrpGRES");
}

#[test]
fn access_follows_associations_and_partition_lists() {
    let job = new_lab_job("ann").partitions("short");
    for (rule, expected) in [
        ("require_association = true", "user ann may not use account lab"),
        (
            "require_association = true\nassociations.'lab:ann:main' = {}",
            "user ann may not use partition short",
        ),
        ("associations.science.qos = ['high', 'other']", "user ann may not use QOS normal"),
        ("partitions.short.allow_accounts = ['class']", "does not take jobs of account lab"),
        (
            "partitions.short.deny_accounts = ['science']\nassociations.science = {}",
            "of account lab",
        ),
        (
            "partitions.short.allow_accounts = ['science']\nexact_account_lists = true",
            "of account lab",
        ),
        ("partitions.short.deny_qos = ['normal']", "does not take jobs of QOS normal"),
        ("partitions.short.allow_groups = ['staff']", "user ann may not use partition short"),
        ("partitions.short.state = 'down'", "partition short is down"),
        ("partitions.short.state = 'drain'", "partition short is draining"),
    ] {
        let error = build_scenario(rule).submit_rejected(job.clone());
        assert!(error.contains(expected), "{rule}: {error}");
    }
    let mut scenario = build_scenario("partitions.short.allow_accounts = ['class']");
    let job = scenario.submit_running(job.partitions("short,main"));
    assert_eq!(&*scenario.get_last_run(job).partition, "main");
}

#[test]
fn job_with_no_qos_gets_its_associations_default() {
    for rule in ["associations.science.default_qos = 'high'", "associations.lab.qos = ['high']"] {
        let mut scenario = build_scenario(rule);
        let job = scenario.submit_running(new_lab_job("ann"));
        assert_eq!(&*scenario.scheduler.get_resolved_job(job.into()).unwrap().qos, "high");
    }
}

#[test]
fn raised_limit_applies_to_pending_jobs_and_keeps_the_usage() {
    let mut scenario = build_scenario("associations.lab.limits.total.jobs = 1");
    let jobs = scenario.add_jobs(3, new_lab_job("ann"));
    scenario.run_cycle();
    scenario.reload_policy(&format!("{SITE}associations.lab.limits.total.jobs = 2"));
    scenario.run_cycle();
    assert_eq!(Vec::from_iter(jobs.iter().map(|it| scenario.is_running(*it))), [true, true, false]);
}

fn merge(file: &str, external: &str) -> Policy {
    let Policy { accounts, users, qos, licenses, external: rules, partitions, .. } =
        parse_policy(external);
    let fair_share_weight = 160_000;
    let config = ExternalConfig {
        accounts,
        users,
        qos,
        licenses,
        rules,
        fair_share_weight,
        ..Default::default()
    };
    let file = PolicyFile::parse(file).expect("a valid file");
    let mut policy = file.policy.clone();
    policy.merge_external(&config, &partitions, &file);
    policy
}

#[test]
fn merge_takes_the_stricter_rule_and_the_weights_that_the_file_sets() {
    let policy = merge(
        "accounts.lab = { limits.cpus = 9, users = ['ann'] }
         accounts.class.shares = 1
         qos.high.preempt = 'requeue'
         licenses = { a = 1, b = 9 }
         partitions.p = { nodes = 'c[1-3]', max_time = '2h', default = true }
         partitions.q = { max_time = '7d', tier = 0 }
         external.associations.lab.limits.total.cpus = 1",
        "accounts.lab = { shares = 30, parent = 'class', users = ['bob'] }
         accounts.class.shares = 5
         qos.high = { users = ['*'], priority = 1000, charge = 0.5 }
         licenses = { a = 2, b = 2 }
         partitions.p = { nodes = 'c[2-4]', max_time = '7d', default_time = '1d', tier = 3 }
         partitions.q = { max_time = '1d', tier = 3, default = true }
         external.associations.lab.limits.total.cpus = 4",
    );
    let (lab, high) = (&policy.accounts["lab"], &policy.qos["high"]);
    assert_eq!((lab.shares, lab.parent.as_deref(), lab.limits.cpus), (30, Some("class"), Some(9)));
    assert_eq!((lab.users.len(), policy.accounts["class"].shares), (2, 1));
    let expected_priority = 1000.0 * policy.priority.learned.fair_share / 160_000.0;
    assert!((high.priority - expected_priority).abs() < 1e-9);
    assert_eq!((high.charge, high.preempt.is_some(), high.users.len()), (0.5, true, 1));
    assert_eq!(Vec::from_iter(policy.licenses.values().copied()), [1, 2]);
    let expected: BTreeMap<Name, Partition> = parse_policy(
        "partitions.p = { nodes = 'c[2-3]', max_time = '2h', default_time = '2h', tier = 3 }
         partitions.q = { max_time = '1d', default = true }",
    )
    .partitions;
    assert_eq!(policy.partitions, expected);
    assert_eq!(
        policy.external,
        parse_policy("external.associations.lab.limits.total.cpus = 4").external
    );
}
