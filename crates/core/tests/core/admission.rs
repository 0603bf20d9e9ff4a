//! Access control, defaults and unsatisfiable requests.

use slotwise_core::{AdmissionError, Constraint, Job, JobId, Memory, NodeState, ResolvedJob};

use crate::scenario::*;

const POLICY: &str = "
    accounts.science = {}
    accounts.bio = { parent = 'science', users = ['ann'], groups = ['biologists'] }
    accounts.geo = { parent = 'science', users = ['ann', 'bob'] }
    users.bob.default_account = 'geo'
    qos.long = { accounts = ['science'], max_time = '7d' }
    qos.vip = { users = ['bob'], groups = ['deans'] }
    partitions.batch = { nodes = 'c[1-2]', default = true, default_time = '2h', max_time = '9d' }
    partitions.quick = { nodes = 'c3', max_time = '1h', default_memory_per_cpu = '1G' }
    partitions.wet = { nodes = 'c4', accounts = ['bio'], qos = ['long'] }";

fn build_scenario() -> Scenario {
    Scenario::with_exact_policy(build_cpu_nodes("c[1-4]"), POLICY)
}

fn resolve_job(spec: JobSpec) -> ResolvedJob {
    build_scenario().scheduler.validate_job(&spec.job).expect("the job is accepted")
}

fn new_job_in_group(user: &str, group: &str) -> JobSpec {
    new_job(user).with(|job| job.groups = vec![group.into()])
}

fn clear_time_limit(job: &mut Job) {
    job.time_limit = None;
}

#[test]
fn job_is_charged_to_the_account_that_lists_its_user() {
    let accounts = [
        new_job("ann"),
        new_job("ann").account("geo"),
        new_job("bob"),
        new_job_in_group("cat", "biologists"),
    ];
    assert_eq!(
        accounts.map(|spec| resolve_job(spec).account.to_string()),
        ["bio", "geo", "geo", "bio"]
    );
}

#[test]
fn account_member_cannot_use_the_default_account() {
    let message = build_scenario().submit_rejected(new_job("ann").account("default"));
    assert_eq!(message, "user ann may not use account default");
}

#[test]
fn job_exceeding_a_limit_alone_is_rejected_with_the_limit() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), "user_limits.gpus = 4");
    scenario.submit_running(new_job("ann").gpus(4));
    let message = scenario.submit_rejected(new_job("ann").gpus(5));
    assert_eq!(message, "user ann may have 4 GPUs, and this job alone needs 5 GPUs");
}

#[test]
fn undeclared_user_gets_only_the_defaults() {
    let ResolvedJob { account, qos, partitions, .. } = resolve_job(new_job("eve"));
    assert_eq!([&*account, &*qos, &*partitions[0]], ["default", "normal", "batch"]);
    for (spec, message) in [
        (new_job("eve").account("bio"), "user eve may not use account bio"),
        (new_job("eve").account("science"), "user eve may not use account science"),
        (new_job("eve").qos("long"), "user eve may not use QOS long"),
        (new_job_in_group("eve", "biologists").qos("vip"), "user eve may not use QOS vip"),
        (new_job("eve").partitions("wet"), "user eve may not use partition wet"),
        (new_job("eve").account("nope"), "there is no account named nope"),
        (new_job("eve").qos("nope"), "there is no QOS named nope"),
        (new_job("eve").partitions("batch,nope"), "there is no partition named nope"),
    ] {
        assert_eq!(build_scenario().submit_rejected(spec), message);
    }
}

#[test]
fn access_list_matches_user_group_or_ancestor_account() {
    for spec in [
        new_job("bob").qos("vip"),
        new_job_in_group("eve", "deans").qos("vip"),
        new_job("bob").qos("long"),
    ] {
        build_scenario().submit_running(spec);
    }
    build_scenario().submit_running(new_job("ann").qos("long").partitions("wet"));
    let message = build_scenario().submit_rejected(new_job("ann").partitions("wet"));
    assert_eq!(message, "partition wet does not take jobs of QOS normal");
}

#[test]
fn default_account_can_be_restricted() {
    let mut scenario = Scenario::new(build_cpu_nodes("c1"), "accounts.default.users = ['ann']");
    scenario.submit_running(new_job("ann"));
    assert_eq!(scenario.submit_rejected(new_job("eve")), "user eve may not use account default");
}

#[test]
fn account_and_qos_are_labels_when_none_are_declared() {
    let mut scenario = Scenario::new(build_cpu_nodes("c1"), "");
    let resolved = scenario
        .scheduler
        .validate_job(&new_job("ann").account("lab").qos("high").with(clear_time_limit).job)
        .unwrap();
    assert_eq!((&*resolved.account, &*resolved.qos, resolved.time_limit), ("lab", "high", None));
}

#[test]
fn time_limits_have_defaults_and_maximums() {
    assert_eq!(
        resolve_job(new_job("ann").with(clear_time_limit)).time_limit,
        Some(parse_duration("2h"))
    );
    assert_eq!(
        resolve_job(new_job("ann").partitions("quick").with(clear_time_limit)).time_limit,
        Some(parse_duration("1h"))
    );
    for (spec, message) in [
        (new_job("ann").time_limit("10d"), "partition batch allows 9 d, and the job asks for 10 d"),
        (
            new_job("ann").qos("long").time_limit("8d"),
            "QOS long allows 7 d, and the job asks for 8 d",
        ),
        (
            new_job("ann").time_limit("unlimited"),
            "partition batch allows 9 d, and the job asks for unlimited",
        ),
    ] {
        assert_eq!(build_scenario().submit_rejected(spec), message);
    }
}

#[test]
fn default_cores_and_memory_are_proportional_to_the_node_share() {
    let mut scenario = Scenario::new(build_gpu_nodes("g1"), "");
    let mut get_allocation = |spec: JobSpec| {
        let amount = scenario.scheduler.validate_job(&spec.job).unwrap().per_node;
        (amount.cpus, amount.memory_mb as u32 / GB, amount.gpu_count())
    };
    let memory = |memory| new_job("ann").gpus(2).with(|job| job.request.memory = memory);
    assert_eq!(get_allocation(new_job("ann")), (1, 8, 0));
    assert_eq!(get_allocation(new_job("ann").gpus(2)), (16, 128, 2));
    assert_eq!(get_allocation(memory(Memory::PerCpu(GB))), (16, 16, 2));
    assert_eq!(get_allocation(memory(Memory::PerGpu(GB))), (16, 2, 2));
    assert_eq!(
        get_allocation(new_job("ann").with(|job| job.request.exclusive = true)),
        (64, 512, 8)
    );
    assert_eq!(
        resolve_job(new_job("ann").cpus(3).partitions("quick")).per_node.memory_mb,
        3 * 1024
    );
}

#[test]
fn multi_partition_job_runs_once_in_the_first_available_partition() {
    let mut scenario = build_scenario();
    scenario.submit_running(new_job("bob").nodes(2).cpus(16).time_limit("3h"));
    scenario.submit_running(new_job("bob").partitions("quick").cpus(16));
    let multi_partition =
        scenario.submit_pending(new_job("ann").partitions("batch,quick,wet").cpus(16));
    assert_eq!(
        scenario.scheduler.get_resolved_job(multi_partition.into()).unwrap().partitions,
        ["batch".into(), "quick".into()]
    );
    scenario.run_to_completion();
    assert_eq!(
        (
            scenario.get_start_time(multi_partition),
            &*scenario.get_last_run(multi_partition).partition
        ),
        (parse_time("1h"), "quick")
    );
}

#[test]
fn unsatisfiable_request_is_rejected_with_the_largest_fitting_shapes() {
    let mut scenario =
        Scenario::new(build_gpu_nodes("g[1-2]").concat(build_cpu_nodes("c1").cpus(128)), "");
    let model = |job: &mut Job| job.request.gpu_model = Some("h100".into());
    let gpu_memory = |job: &mut Job| job.request.gpu_memory_mb = Some(41 * GB);
    let gpu = || new_job("ann").gpus(1);
    let too_large = [gpu().cpus(65), gpu().gpus(9), gpu().nodes(3), gpu().memory_gb(513)];
    for spec in too_large.into_iter().chain([gpu().with(model), gpu().with(gpu_memory)]) {
        assert_eq!(
            scenario.submit_rejected(spec),
            "no node could ever run this job: the largest that fits is 2 nodes with 64 cores, 512G \
             of memory and 8 GPUs of type a100 (40960M each), or 1 node with 128 cores, 64G of \
             memory and no GPU"
        );
    }
    for spec in [new_job("ann").nodes(0), new_job("ann").cpus(0), new_job("ann").time_limit("0s")] {
        assert_eq!(scenario.try_add_job(spec), Err(AdmissionError::Empty));
    }
    assert_eq!(
        scenario.submit_rejected(new_job("ann").on_nodes("g9")),
        "there is no node named g9"
    );
    assert_eq!(scenario.scheduler.pending_count(), 0);
}

#[test]
fn request_for_a_down_node_stays_pending() {
    let mut scenario = Scenario::new(build_gpu_nodes("g1").concat(build_cpu_nodes("c1")), "");
    scenario.set_node_state("g1", NodeState::Down);
    let id = scenario.submit_pending(new_job("ann").gpus(1));
    assert_eq!(scenario.get_reason_code(id), "ReqNodeNotAvail");
    scenario.run_until("30d");
    scenario.set_node_state("g1", NodeState::Up);
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(id), parse_time("30d"));
}

#[test]
fn constraints_node_lists_and_exclusions_select_nodes() {
    let nodes = (build_cpu_nodes("c1").feature("intel"))
        .concat(build_cpu_nodes("c2").feature("amd"))
        .concat(build_cpu_nodes("c[3-4]").feature("amd").feature("ib"));
    let feature = |name: &str| Constraint::Feature(name.into());
    let constrained =
        |constraint| new_job("ann").with(|job| job.request.constraint = Some(constraint));
    let excluding = |node: &str| new_job("ann").with(|job| job.request.exclude = vec![node.into()]);
    for (spec, expected) in [
        (constrained(Constraint::AllOf(vec![feature("amd"), feature("ib")])).nodes(2), "c[3-4]"),
        (
            constrained(Constraint::AnyOf(vec![feature("intel"), feature("ib")])).nodes(3),
            "c[1,3-4]",
        ),
        (new_job("ann").nodes(2).on_nodes("c4"), "c[1,4]"),
        (new_job("ann").on_nodes("c[3-4]"), "c3"),
        (excluding("c2").nodes(3), "c[1,3-4]"),
    ] {
        let mut scenario = Scenario::new(nodes.clone(), "");
        let id = scenario.submit_running(spec);
        assert_eq!(scenario.get_node_list(id), expected);
    }
    for spec in [
        constrained(feature("arm")),
        constrained(feature("amd")).on_nodes("c1"),
        excluding("c2").nodes(2).on_nodes("c2"),
    ] {
        let message = Scenario::new(nodes.clone(), "").submit_rejected(spec);
        assert!(message.contains("matches its constraint, node list and exclusions"), "{message}");
    }
}

#[test]
fn exclusive_job_does_not_share_its_node() {
    let mut scenario = Scenario::with_exact_policy(build_gpu_nodes("g1"), "");
    scenario.submit_running(new_job("ann"));
    let exclusive =
        scenario.submit_pending(new_job("bob").with(|job| job.request.exclusive = true));
    scenario.run_until("1h");
    let next =
        scenario.submit_pending(new_job("ann").with(|job| job.request.memory = Memory::PerNode(0)));
    scenario.run_to_completion();
    assert_eq!(
        [exclusive, next].map(|id| scenario.get_start_time(id)),
        [parse_time("1h"), parse_time("2h")]
    );
}

#[test]
fn duplicate_job_id_is_rejected() {
    let mut scenario = build_scenario();
    let id = scenario.submit_running(new_job("ann"));
    let duplicate = scenario.get_job(id.into()).clone().into();
    assert_eq!(
        scenario.scheduler.submit(duplicate, scenario.now),
        Err(AdmissionError::Duplicate(JobId(1)))
    );
}
