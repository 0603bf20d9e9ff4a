//! Hard limits.

use slotwise_core::Cpus;
use slotwise_render::Describe;

use crate::scenario::*;

/// Each limit allows two of the test's jobs to run, but not three.
const LIMITS: [&str; 9] = [
    "jobs = 2",
    "cpus = 40",
    "memory = '300G'",
    "gpus = 5",
    "nodes = 2",
    "gres.'gpu:a100' = 5",
    "gres.fpga = 7",
    "gres.'fpga:u250' = 7",
    "licenses.matlab = 9",
];

fn new_two_gpu_job(user: &str) -> JobSpec {
    new_job(user).gpus(2).gres("fpga", 3).license("matlab", 4).qos("q")
}

/// Ann and `partner` each run one job. Asserts that a third job in the scope `key` stays pending
/// and that `outsider` starts.
fn check_scope(key: &str, partner: &str, outsider: JobSpec, codes: [&str; 9]) {
    for (limit, code) in LIMITS.into_iter().zip(codes) {
        let policy_text = format!(
            "accounts.a = {{ parent = 'top', users = ['ann'] }}
            accounts.b = {{ parent = 'top', users = ['bob'] }}
            accounts.top.shares = 1
            qos.q.users = ['*']
            licenses.matlab = 100
            {key}.{limit}"
        );
        let nodes = build_gpu_nodes("g[1-2]").gres("fpga:u250", 12);
        let mut scenario = Scenario::with_exact_policy(nodes, &policy_text);
        scenario.submit_running(new_two_gpu_job("ann"));
        scenario.submit_running(new_two_gpu_job(partner).time_limit("2h"));
        let third = scenario.submit_pending(new_two_gpu_job(partner));
        assert_eq!(scenario.get_reason_code(third), code);
        scenario.submit_running(outsider.clone());
        scenario.run_to_completion();
        assert_eq!(scenario.get_start_time(third), parse_time("1h"), "{key}.{limit}");
    }
}

const ASSOCIATION_CODES: [&str; 9] = [
    "AssocGrpJobsLimit",
    "AssocGrpCpuLimit",
    "AssocGrpMemLimit",
    "AssocGrpGRES",
    "AssocGrpNodeLimit",
    "AssocGrpGRES",
    "AssocGrpGRES",
    "AssocGrpGRES",
    "AssocGrpLicense",
];

#[test]
fn per_user_limits_are_enforced() {
    check_scope("user_limits", "ann", new_two_gpu_job("bob"), ASSOCIATION_CODES);
    check_scope("users.ann.limits", "ann", new_two_gpu_job("bob").gpus(8), ASSOCIATION_CODES);
}

#[test]
fn account_limits_include_subaccounts() {
    check_scope("accounts.top.limits", "bob", new_two_gpu_job("eve"), ASSOCIATION_CODES);
}

#[test]
fn qos_limits_are_enforced() {
    let codes = [
        "QOSGrpJobsLimit",
        "QOSGrpCpuLimit",
        "QOSGrpMemLimit",
        "QOSGrpGRES",
        "QOSGrpNodeLimit",
        "QOSGrpGRES",
        "QOSGrpGRES",
        "QOSGrpGRES",
        "QOSGrpLicense",
    ];
    check_scope("qos.q.limits", "eve", new_two_gpu_job("ann").qos("normal"), codes);
}

#[test]
fn per_user_qos_limits_are_enforced() {
    let codes = [
        "QOSMaxJobsPerUserLimit",
        "QOSMaxCpuPerUserLimit",
        "QOSMaxMemoryPerUser",
        "QOSMaxGRESPerUser",
        "QOSMaxNodePerUserLimit",
        "QOSMaxGRESPerUser",
        "QOSMaxGRESPerUser",
        "QOSMaxGRESPerUser",
        "QOSMaxLicensePerUser",
    ];
    check_scope("qos.q.user_limits", "ann", new_two_gpu_job("bob"), codes);
}

#[test]
fn user_limits_override_the_defaults_per_key() {
    let policy_text = "user_limits = { jobs = 1, gpus = 4 }\nusers.ann.limits.jobs = 3";
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), policy_text);
    scenario.submit_running(new_job("ann").gpus(2));
    scenario.submit_running(new_job("ann").gpus(2));
    let third = scenario.submit_pending(new_job("ann").gpus(1));
    let expected = "user ann may have 4 GPUs; it has 4 GPUs, and this job needs 1 GPU";
    assert_eq!(scenario.get_reason(third).describe(), expected);
    scenario.submit_running(new_job("ann"));
}

#[test]
fn job_exceeding_a_limit_alone_is_rejected() {
    let mut scenario =
        Scenario::with_exact_policy(build_gpu_nodes("g[1-2]"), "user_limits.gpus = 8");
    assert!(
        scenario
            .submit_rejected(new_job("ann").nodes(2).gpus(5))
            .starts_with("user ann may have 8 GPUs")
    );
}

#[test]
fn submitted_jobs_and_tasks_are_counted_until_they_end() {
    let mut scenario =
        Scenario::with_exact_policy(build_cpu_nodes("c1"), "user_limits.submitted = 5");
    scenario.submit_running(new_job("ann").cpus(16));
    let array = scenario.submit_pending(new_job("ann").array(3, None));
    assert!(
        scenario
            .submit_rejected(new_job("ann").array(2, None))
            .contains("may have 5 submitted jobs")
    );
    scenario.add_job(new_job("ann"));
    scenario.submit_rejected(new_job("ann"));
    scenario.cancel(array);
    scenario.add_job(new_job("ann").array(3, None));
    scenario.run_to_completion();
    scenario.add_job(new_job("ann").array(5, None));
}

#[test]
fn small_jobs_do_not_consume_the_limit_of_a_guaranteed_job() {
    let mut scenario = Scenario::with_exact_policy(
        build_gpu_nodes("g1").concat(build_gpu_nodes("g2")),
        "user_limits.gpus = 8",
    );
    scenario.submit_running(new_job("bob").gpus(8).on_nodes("g1"));
    let guaranteed = scenario.submit_pending(new_job("ann").gpus(8).on_nodes("g1"));
    scenario.submit_pending(new_job("ann").gpus(1).time_limit("2h"));
    scenario.submit_running(new_job("ann").gpus(1));
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(guaranteed), parse_time("1h"));
}

#[test]
fn job_is_placed_where_its_node_share_is_within_the_limit() {
    let nodes = build_gpu_nodes("large").cpus(128).concat(build_gpu_nodes("small"));
    let mut scenario = Scenario::with_exact_policy(nodes, "user_limits.cpus = 64");
    let whole_node = new_job("ann").gpus(8).with(|job| job.request.cpus = Cpus::default());
    let first = scenario.submit_running(whole_node.clone());
    assert_eq!(scenario.get_node_list(first), "small");

    scenario.run_to_completion();
    scenario.submit_running(new_job("bob").gpus(8).on_nodes("small"));
    let second = scenario.submit_pending(whole_node);
    assert_eq!(scenario.get_guaranteed_start(second), Some(parse_time("2h")));
    scenario.submit_running(new_job("cat").gpus(8).cpus(8).time_limit("9h"));
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(second), parse_time("2h"));
}

#[test]
fn due_guarantee_is_not_blocked_by_usage_reserved_for_a_later_one() {
    let policy_text = "priority.order = 'submission'
        backfill = { reservations = 2, slack = 0 }
        user_limits.jobs = 2";
    let mut scenario = Scenario::new(build_cpu_nodes("c[1-3]"), policy_text);
    scenario.submit_running(new_job("bob").cpus(16).on_nodes("c1").time_limit("1h"));
    scenario.submit_running(new_job("bob").cpus(16).on_nodes("c2").time_limit("3h"));
    let [first, second] = ["c1", "c2"]
        .map(|node| scenario.submit_pending(new_job("ann").on_nodes(node).time_limit("5h")));
    scenario.submit_running(new_job("ann").on_nodes("c3").time_limit("2h"));
    scenario.run_to_completion();
    assert_eq!(
        [first, second].map(|job| scenario.get_start_time(job)),
        [parse_time("1h"), parse_time("3h")]
    );
}

#[test]
fn gres_limit_takes_a_suffix() {
    let policy = parse_policy("user_limits.gres.scratch = '50G'");
    assert_eq!(Vec::from_iter(policy.user_limits.gres.into_values()), [50 << 30]);
}

#[test]
fn limit_on_one_type_does_not_block_a_request_that_another_type_serves() {
    let mixed = build_cpu_nodes("g1").gpus("l4", 2, 24).gpus("a100", 4, 40);
    let separate =
        build_cpu_nodes("g1").gpus("l4", 2, 24).concat(build_cpu_nodes("g2").gpus("a100", 4, 40));
    for nodes in [mixed, separate] {
        let mut scenario = Scenario::with_exact_policy(nodes, "user_limits.gres.'gpu:a100' = 1");
        scenario.submit_running(new_job("ann").gpus(1).cpus(1).gpu_model("a100"));
        let spec = new_job("ann").gpus(2).cpus(1);
        let pair = scenario.submit_running(spec.clone());
        scenario.cancel(pair);
        for _ in 0..2 {
            scenario.submit_running(spec.clone().gpus(1));
        }
        let blocked = scenario.submit_pending(spec.gpus(1));
        assert_eq!(scenario.get_reason_code(blocked), "Resources");
    }
}
