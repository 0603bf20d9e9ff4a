//! Generic resources of nodes, including GPUs of many types.

use std::assert_matches;

use slotwise_core::insight::IdleCause;
use slotwise_core::{
    Cluster, Gres, JobId, MAX_GRES_COUNT, NodeCounts, PendingReason, ResourceHolder, ResourceKind,
    Resources, ScarceResource, StartKind,
};

use crate::scenario::*;

const SPOT_QOS: &str = "qos.spot = { users = ['*'], preempt = 'requeue', grace = '2m' }";

/// Builds nodes with 16 cores and two FPGAs of each of two types.
fn build_fpga_nodes(names: &str) -> Nodes {
    build_cpu_nodes(names).gres("fpga:u250", 2).gres("fpga:u280", 2)
}

fn build_scenario(nodes: Nodes) -> Scenario {
    Scenario::with_exact_policy(nodes, "")
}

/// Formats the non-zero amounts as `--gres` is written.
fn format_gres(gres: &[Gres]) -> String {
    let amounts: Vec<_> = gres.iter().filter(|it| it.count > 0).map(Gres::to_string).collect();
    amounts.join(",")
}

/// Formats what the scheduler has allocated to the running `job` on its first node.
#[track_caller]
fn format_held_gres(scenario: &Scenario, job: JobId) -> String {
    let run = scenario.scheduler.get_run(job.into()).expect("the job runs");
    format_gres(&scenario.scheduler.cluster().to_named_allocation(&run.allocation)[0].1.gres)
}

fn format_free_gres(scenario: &Scenario, node: &str) -> String {
    format_gres(&scenario.scheduler.get_free_resources(scenario.find_node(node)).gres)
}

#[test]
fn untyped_request_spans_types_and_a_typed_one_gets_only_its_type() {
    let mut scenario = build_scenario(build_fpga_nodes("f1"));
    let typed = scenario.submit_running(new_job("ann").gres("fpga:u280", 1).time_limit("2h"));
    assert_eq!(format_held_gres(&scenario, typed), "fpga:u280:1");
    let blocked = scenario.submit_pending(new_job("bob").gres("fpga:u280", 2));
    let untyped = scenario.submit_running(new_job("cat").gres("fpga", 3));
    assert_eq!(format_held_gres(&scenario, untyped), "fpga:u250:2,fpga:u280:1");
    assert_eq!(format_free_gres(&scenario, "f1"), "");
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(blocked), parse_time("2h"));
    assert_eq!(format_free_gres(&scenario, "f1"), "fpga:u250:2,fpga:u280:2");
}

#[test]
fn request_for_several_resources_applies_to_each_node_and_ignores_letter_case() {
    let mut scenario = build_scenario(build_fpga_nodes("f[1-2]").gres("nic", 4));
    let spec = new_job("ann").nodes(2).gres("NIC", 3).gres("fpga:U280", 2).gres("Fpga:u250", 1);
    scenario.submit_running(spec);
    for node in ["f1", "f2"] {
        assert_eq!(format_free_gres(&scenario, node), "fpga:u250:1,nic:1");
    }
}

#[test]
fn counts_above_32_bits_are_exact() {
    let nodes = build_cpu_nodes("c1").gres("scratch", MAX_GRES_COUNT);
    let mut scenario = build_scenario(nodes);
    let large_count = (1 << 32) + 1;
    scenario.submit_running(new_job("ann").gres("scratch", large_count));
    let rest = MAX_GRES_COUNT - large_count;
    let blocked = scenario.submit_pending(new_job("bob").gres("scratch", rest + 1));
    scenario.restart();
    assert_eq!(scenario.get_guaranteed_start(blocked), Some(parse_time("1h")));
    assert_eq!(format_free_gres(&scenario, "c1"), format!("scratch:{rest}"));
    scenario.submit_running(new_job("cat").gres("scratch", rest));
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(blocked), parse_time("1h"));
}

#[test]
fn exclusive_job_holds_every_generic_resource() {
    let mut scenario = build_scenario(build_fpga_nodes("f1").gpus("l4", 2, 24).gres("nic", 4));
    scenario.submit_running(new_job("ann").gres("nic", 1));
    let exclusive = scenario.submit_pending(new_job("bob").gres("fpga:u280", 1).exclusive());
    scenario.run_until("1h");
    assert_eq!(format_held_gres(&scenario, exclusive), "gpu:l4:2,fpga:u250:2,fpga:u280:2,nic:4");
    let too_many = scenario.submit_rejected(new_job("bob").gres("nic", 5).exclusive());
    assert!(too_many.starts_with("no node could ever run this job"), "{too_many}");
}

#[test]
fn job_avoids_nodes_with_generic_resources_that_it_does_not_request() {
    let nodes = build_fpga_nodes("both").gres("nic", 1).concat(build_fpga_nodes("fpga"));
    let mut scenario = build_scenario(nodes.concat(build_cpu_nodes("plain")));
    let specs = [
        (new_job("ann").gres("fpga:u250", 1), "fpga"),
        (new_job("ann").cpus(16), "plain"),
        // No other node has 16 idle cores.
        (new_job("ann").cpus(16), "both"),
    ];
    for (spec, expected) in specs {
        let job = scenario.submit_running(spec);
        assert_eq!(scenario.get_node_list(job), expected);
    }
}

#[test]
fn reason_counts_the_nodes_that_are_short_of_each_resource() {
    let nodes = build_fpga_nodes("f[1-4]").gres("nic", 1).concat(build_cpu_nodes("c1"));
    let mut scenario = build_scenario(nodes);
    scenario.submit_running(new_job("ann").nodes(2).on_nodes("f[1-2]").gres("fpga", 3));
    scenario.submit_running(new_job("ann").on_nodes("f3").gres("nic", 1));
    scenario.submit_running(new_job("ann").on_nodes("f4").cpus(16).memory_gb(1));
    let job = scenario.submit_pending(new_job("bob").gres("fpga", 2).gres("nic", 1));
    let short_of_gres =
        [("fpga", 2), ("nic", 1)].map(|(id, count)| (build_gres(id, 0).id, count)).into();
    let (kind, holder) = (
        ResourceKind::Gres(build_gres("fpga", 0).id),
        Some(ResourceHolder { user: "ann".into(), amount: 6 }),
    );
    let scarce = Some(ScarceResource { kind, requested: 2, free: 4, holder }.into());
    let nodes =
        NodeCounts { needed: 1, short_of_cpus: 1, short_of_gres, scarce, ..NodeCounts::default() };
    assert_eq!(scenario.get_reason(job), PendingReason::Resources { nodes });
    let diagnosis = scenario.scheduler.diagnose_pending_job(job.into());
    assert_eq!(diagnosis.map(|it| it.excluded_nodes.gres), Some(1));
}

#[test]
fn backfill_takes_only_the_types_that_a_reservation_leaves() {
    let mut scenario = build_scenario(build_fpga_nodes("f1"));
    scenario.submit_running(new_job("ann").gres("fpga:u250", 1).time_limit("2h"));
    let head = scenario.submit_pending(new_job("bob").gres("fpga:u250", 2));
    scenario.submit_pending(new_job("cat").gres("fpga", 3).time_limit("3h"));
    let long = scenario.submit_running(new_job("cat").gres("fpga", 2).time_limit("3h"));
    assert_eq!(format_held_gres(&scenario, long), "fpga:u280:2");
    let short = scenario.submit_running(new_job("cat").gres("fpga", 1).time_limit("2h"));
    assert_eq!(scenario.get_last_run(short).kind, StartKind::Backfilled);
    scenario.run_to_completion();
    assert_eq!(scenario.get_start_time(head), parse_time("2h"));
}

#[test]
fn preemption_stops_only_the_holder_of_the_requested_type() {
    let mut scenario = Scenario::with_exact_policy(build_fpga_nodes("f1"), SPOT_QOS);
    let [_, victim] = ["fpga:u250", "fpga:u280"]
        .map(|id| scenario.submit_running(new_job("ann").qos("spot").gres(id, 2)));
    let preemptor = scenario.submit_pending(new_job("bob").gres("fpga:u280", 1));
    scenario.run_to_completion();
    assert_eq!(scenario.get_preemptions(), [(victim.into(), parse_time("2m"))]);
    assert_eq!(scenario.get_start_time(preemptor), parse_time("2m"));
}

#[test]
fn limit_on_one_type_leaves_the_other_types_usable() {
    let policy_text = "user_limits.gres = { 'fpga:u250' = 1, fpga = 3 }";
    let mut scenario = Scenario::with_exact_policy(build_fpga_nodes("f[1-2]"), policy_text);
    for (id, count, expected) in [
        (
            "fpga:u250",
            1,
            "user ann may have 1 fpga:u250; it has 1 fpga:u250, and this job needs 1 fpga:u250",
        ),
        ("fpga:u280", 2, "user ann may have 3 fpga; it has 3 fpga, and this job needs 1 fpga"),
    ] {
        scenario.submit_running(new_job("ann").gres(id, count));
        let blocked = scenario.submit_pending(new_job("ann").gres(id, 1));
        let reason = scenario.get_reason(blocked);
        assert_matches!(reason, PendingReason::Limit(it) if it.to_string() == expected);
    }
    assert_eq!(
        scenario.submit_rejected(new_job("bob").nodes(2).gres("fpga:u280", 2)),
        "user bob may have 3 fpga, and this job alone needs 4 fpga"
    );
}

#[test]
fn untyped_and_exclusive_jobs_avoid_nodes_on_which_they_would_exceed_a_limit() {
    let nodes = build_cpu_nodes("f1").gres("fpga:u250", 2);
    let nodes = nodes.concat(build_cpu_nodes("f2").gres("fpga:u280", 2));
    for spec in [new_job("ann").gres("fpga", 2), new_job("ann").exclusive()] {
        let mut scenario =
            Scenario::with_exact_policy(nodes.clone(), "user_limits.gres.'fpga:u250' = 1");
        let job = scenario.submit_running(spec.clone());
        assert_eq!(scenario.get_node_list(job), "f2");
        scenario.submit_pending(spec);
    }
}

#[test]
fn billing_uses_the_weights_or_else_the_dominant_share() {
    for (billing, expected) in [
        // 3 of the 4 FPGAs of a node with 16 cores.
        ("", 12.0),
        ("cpu = 1", 2.0),
        ("cpu = 1, gres.fpga = 10", 2.0 + 30.0),
        ("cpu = 1, gres = { fpga = 10, 'fpga:u280' = 100, nic = 0.5 }", 2.0 + 120.0 + 0.5),
        ("gpu = 5, gres.'gpu:l4' = 7", 7.0),
        ("cpu = 14, gres = { fpga = 10, nic = 25 }, combine = 'max'", 30.0),
        ("gres.fpga = 10, combine = 'count'", 1.0),
    ] {
        let nodes = build_fpga_nodes("f1").gres("nic", 2).gpus("l4", 4, 24);
        let mut scenario =
            Scenario::with_exact_policy(nodes, &format!("billing = {{ {billing} }}"));
        let spec = new_job("ann").cpus(2).gpus(1).gres("fpga", 3).gres("nic", 1);
        let job = scenario.submit_running(spec);
        assert_eq!(scenario.get_billing_rate(job), expected, "{billing}");
    }
}

#[test]
fn unsatisfiable_requests_are_rejected_with_their_cause() {
    let mut scenario = build_scenario(build_fpga_nodes("f1").gpus("l4", 1, 24));
    let largest = "and 1 GPU of type l4 (24576M each) and 2 fpga:u250 and 2 fpga:u280";
    for (requests, expected) in [
        (&[("nic", 1)][..], "there is no generic resource named nic"),
        (&[("fpga:u50", 1)], "there is no generic resource named fpga:u50"),
        (&[("fpga", 1), ("FPGA", 1)], "the generic resource FPGA is requested twice"),
        (&[("fpga:u250", 1), ("fpga", 1)], "the generic resource fpga is requested twice"),
        (&[("gpu", 1)], "the generic resource gpu is requested twice"),
        (&[("fpga", 5)], largest),
        (&[("fpga:u250", 3)], largest),
        (&[("fpga", u64::MAX)], largest),
    ] {
        let spec = new_job("ann").gpus(1);
        let spec = requests.iter().fold(spec, |spec, (id, count)| spec.gres(id, *count));
        let message = scenario.submit_rejected(spec);
        assert!(message.ends_with(expected), "{requests:?}: {message}");
    }
}

#[test]
fn node_with_a_duplicate_or_oversized_resource_is_rejected() {
    for (id, count, expected) in [
        ("FPGA:u250", 1, "node f1 lists the generic resource FPGA:u250 twice"),
        ("gpu", 1, "node f1 lists the generic resource gpu twice"),
        ("nic", MAX_GRES_COUNT + 1, "node f1 has more than 1125899906842624 of one resource"),
    ] {
        let nodes = build_fpga_nodes("f1").gpus("l4", 1, 24).gres(id, count);
        assert_eq!(Cluster::new(nodes.0).map_err(|it| it.to_string()), Err(expected.to_owned()));
    }
}

#[test]
fn idle_generic_resources_are_attributed_to_their_causes() {
    use IdleCause::{Fragmented, Licenses, Limit, NoDemand, Reserved, Stranded};
    let policy_text = "licenses.matlab = 1\nusers.ann.limits.jobs = 1";
    let fpga_job = |user, count| new_job(user).gres("fpga", count);
    for (pending, expected) in [
        (new_job("bob").cpus(16), &[(NoDemand, "fpga:3")][..]),
        (fpga_job("bob", 4), &[(Fragmented, "fpga:3")]),
        (fpga_job("bob", 1).cpus(9), &[(Stranded, "fpga:3")]),
        (fpga_job("ann", 1), &[(Limit, "fpga:3")]),
        (fpga_job("bob", 1).license("matlab", 1), &[(Licenses, "fpga:3")]),
    ] {
        let nodes = build_cpu_nodes("f1").gres("fpga", 4).gres("nic", 1);
        let mut scenario = Scenario::new(nodes, &format!("preset = 'fifo'\n{policy_text}"));
        scenario.submit_running(fpga_job("ann", 1).cpus(8).license("matlab", 1));
        scenario.submit_pending(pending);
        assert_eq!(list_idle_gres(&scenario, "fpga"), to_owned_parts(expected));
        assert_eq!(list_idle_gres(&scenario, "nic"), to_owned_parts(&[(NoDemand, "nic:1")]));
    }

    let mut scenario = build_scenario(build_cpu_nodes("f1").gres("fpga", 4));
    scenario.submit_running(fpga_job("ann", 1).cpus(8));
    scenario.submit_pending(fpga_job("bob", 3).cpus(9));
    let expected = [(Reserved, "fpga:2"), (Stranded, "fpga:1")];
    assert_eq!(list_idle_gres(&scenario, "fpga"), to_owned_parts(&expected));
}

#[test]
fn idle_resources_of_a_type_that_no_job_requests_have_no_demand() {
    let mut scenario = build_scenario(build_fpga_nodes("f1"));
    scenario.submit_running(new_job("ann").gres("fpga:u250", 2));
    scenario.submit_pending(new_job("bob").gres("fpga:u250", 1));
    let expected = to_owned_parts(&[(IdleCause::NoDemand, "fpga:u280:2")]);
    assert_eq!(list_idle_gres(&scenario, "fpga"), expected);
}

/// Lists the idle amounts of the generic resource `name`, each with its cause.
fn list_idle_gres(scenario: &Scenario, name: &str) -> Vec<(IdleCause, String)> {
    let parts = scenario.scheduler.explain_idle_resources().into_iter();
    let amounts = parts.flat_map(|(_, part)| part.gres.into_iter().map(move |it| (part.cause, it)));
    amounts
        .filter(|(_, it)| *it.id.name == *name)
        .map(|(cause, it)| (cause, it.to_string()))
        .collect()
}

fn to_owned_parts(parts: &[(IdleCause, &str)]) -> Vec<(IdleCause, String)> {
    parts.iter().map(|(cause, amount)| (*cause, (*amount).to_owned())).collect()
}

/// Builds a node with two GPUs of each of the types m1 to m9, where m9 has the most memory.
fn build_nine_type_node() -> Nodes {
    let add_type = |node: Nodes, number: u32| node.gpus(&format!("m{number}"), 2, 10 * number);
    (1..=9).rev().fold(build_cpu_nodes("g1").cpus(36), add_type)
}

#[test]
fn node_with_nine_gpu_types_allocates_by_type_and_by_memory() {
    let mut scenario = build_scenario(build_nine_type_node());
    let large_memory = new_job("ann").gpus(3).with(|job| job.request.gpu_memory_mb = Some(65 * GB));
    for (spec, expected) in [
        (new_job("ann").gpus(1).gpu_model("m9"), "gpu:m9:1"),
        (large_memory, "gpu:m7:2,gpu:m8:1"),
        (new_job("ann").gpus(9), "gpu:m1:2,gpu:m2:2,gpu:m3:2,gpu:m4:2,gpu:m5:1"),
    ] {
        let job = scenario.submit_running(spec);
        assert_eq!(format_held_gres(&scenario, job), expected);
    }
    let head = scenario.submit_pending(new_job("bob").gpus(2).gpu_model("m9"));
    scenario.restart();
    assert_eq!(format_free_gres(&scenario, "g1"), "gpu:m5:1,gpu:m6:2,gpu:m8:1,gpu:m9:1");
    assert_eq!(scenario.get_guaranteed_start(head), Some(parse_time("1h")));
    let all = scenario.submit_pending(new_job("cat").gpus(18));
    scenario.run_to_completion();
    assert_eq!([head, all].map(|job| scenario.get_start_time(job)), ["1h", "2h"].map(parse_time));
}

#[test]
fn stored_allocation_resolves_to_the_same_resources() {
    let same_model = build_cpu_nodes("g1").gpus("a100", 2, 40).gpus("a100", 2, 80);
    let partly_typed = build_cpu_nodes("g1").gres("fpga:u250", 2).gres("fpga", 2);
    for nodes in [build_nine_type_node().gres("nic", 1 << 40), same_model, partly_typed] {
        let cluster = nodes.into_cluster();
        let node = &cluster.nodes()[0];
        let capacity = node.to_vector(&node.capacity());
        for used_index in 0..capacity.len() {
            let keep_used =
                |(index, amount): (usize, &i64)| amount * i64::from(index == used_index);
            let amounts = capacity.iter().enumerate().map(keep_used).collect();
            let text = serde_json::to_string(&node.to_resources(&amounts)).unwrap();
            let stored: Resources = serde_json::from_str(&text).unwrap();
            assert_eq!(node.to_vector(&stored), amounts, "{text}");
        }
    }
}

/// Builds node g1 from a list such as "gpu:l4,fpga", with 2 of each resource.
fn build_listed_node(ids: &str) -> Nodes {
    ids.split_terminator(',').fold(build_cpu_nodes("g1"), |node, id| {
        match id.strip_prefix("gpu:") {
            Some(model) => node.gpus(model, 2, 40),
            None => node.gres(id, 2),
        }
    })
}

#[test]
fn running_job_keeps_its_resources_by_name_when_its_node_changes() {
    for (ids, expected) in [
        ("gpu:a100,gpu:l4,nic,fpga:u280,fpga:u250", "gpu:a100:1,fpga:u280:2"),
        ("gpu:t4,gpu:l4,gpu:a100,disk,fpga:u250,fpga:u280,nic", "gpu:a100:1,fpga:u280:2"),
        ("gpu:a100,fpga:u280", "gpu:a100:1,fpga:u280:2"),
        ("gpu:l4,gpu:a100,nic", "gpu:a100:1"),
        ("fpga:u250,fpga:u280", "fpga:u280:2"),
        // A renamed type is the same hardware.
        ("gpu:l4,gpu:a100-sxm,fpga", "gpu:a100-sxm:1,fpga:2"),
        ("gpu:a100-sxm", "gpu:a100-sxm:1"),
        ("", ""),
    ] {
        let mut scenario =
            build_scenario(build_listed_node("gpu:l4,gpu:a100,fpga:u250,fpga:u280,nic"));
        let job =
            scenario.submit_running(new_job("ann").gpus(1).gpu_model("a100").gres("fpga:u280", 2));
        scenario.replace_nodes(build_listed_node(ids));
        assert_eq!(format_held_gres(&scenario, job), expected, "{ids}");
        scenario.run_to_completion();
        let node = scenario.find_node("g1");
        let capacity = scenario.scheduler.cluster().node(node).capacity();
        assert_eq!(scenario.scheduler.get_free_resources(node), capacity, "{ids}");
    }
}

#[test]
fn guarantee_keeps_its_types_across_a_restart_and_a_reordering() {
    let interruptions: [fn(&mut Scenario); 2] = [Scenario::restart, |scenario| {
        scenario.replace_nodes(build_listed_node("gpu:a100,gpu:l4,nic,fpga:u280,fpga:u250"));
    }];
    for interrupt in interruptions {
        let mut scenario = build_scenario(build_listed_node("gpu:l4,gpu:a100,fpga:u250,fpga:u280"));
        let typed = |user, count| {
            new_job(user).cpus(1).gpus(count).gpu_model("a100").gres("fpga:u250", count.into())
        };
        scenario.submit_running(typed("ann", 1));
        let head = scenario.submit_pending(typed("bob", 2));
        interrupt(&mut scenario);
        assert_eq!(scenario.run_cycle(), [], "the guarantee is not issued again");
        let urgent = new_job("cat").time_limit("2h").with(|job| job.fixed_priority = Some(1e9));
        let urgent = scenario.submit_running(urgent.cpus(1).gpus(1).gres("fpga", 1));
        assert_eq!(format_held_gres(&scenario, urgent), "gpu:l4:1,fpga:u280:1");
        scenario.run_to_completion();
        assert_eq!(scenario.get_start_time(head), parse_time("1h"));
    }
}

#[test]
fn pending_job_is_invalid_while_no_node_has_its_resource() {
    let mut scenario = build_scenario(build_listed_node("fpga"));
    let [_, pending] = [(); 2].map(|()| scenario.submit(new_job("ann").gres("fpga", 2)));
    scenario.replace_nodes(build_listed_node("nic"));
    scenario.run_until("2h");
    assert_eq!(scenario.get_reason_code(pending), "BadConstraints");
    scenario.replace_nodes(build_listed_node("nic,fpga"));
    scenario.run_cycle();
    assert_eq!(format_held_gres(&scenario, pending), "fpga:2");
}

#[test]
fn count_lowered_below_its_use_blocks_only_that_resource() {
    let build_node = |count| build_cpu_nodes("f1").gres("fpga", count).gres("nic", 1);
    let mut scenario = build_scenario(build_node(4));
    scenario.submit_running(new_job("ann").gres("fpga", 3).time_limit("5h"));
    scenario.submit_running(new_job("ann").gres("nic", 1));
    let head = scenario.submit_pending(new_job("bob").gres("nic", 1));
    scenario.replace_nodes(build_node(2));
    assert_eq!(scenario.run_cycle(), [], "the guarantee is not issued again");
    let blocked = scenario.submit_pending(new_job("cat").gres("fpga", 1));
    scenario.submit_running(new_job("cat"));
    scenario.run_to_completion();
    assert_eq!(
        [head, blocked].map(|job| scenario.get_start_time(job)),
        ["1h", "5h"].map(parse_time)
    );
}
