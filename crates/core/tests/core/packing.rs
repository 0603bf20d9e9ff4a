//! Node and GPU selection.

use crate::scenario::*;

#[test]
fn long_jobs_are_packed_together_to_free_whole_nodes() {
    let mut scenario = Scenario::new(build_gpu_nodes("a,b"), "");
    scenario.submit_running(new_job("ann").gpus(4).on_nodes("a"));
    scenario.submit_running(new_job("ann").gpus(4).on_nodes("b").time_limit("48h"));
    let long = scenario.submit_running(new_job("bob").gpus(1).time_limit("40h"));
    assert_eq!(scenario.get_node_list(long), "b");
    scenario.run_until("1h");
    scenario.submit_running(new_job("cat").gpus(8));
}

#[test]
fn cpu_heavy_job_avoids_stranding_gpus() {
    let mut scenario = Scenario::new(
        build_gpu_nodes("small").cpus(16).concat(build_gpu_nodes("big").cpus(32)),
        "",
    );
    let one_gpu = new_job("ann").gpus(1).memory_gb(1);
    let heavy = scenario.submit_running(one_gpu.clone().cpus(12));
    assert_eq!(scenario.get_node_list(heavy), "big");
    (0..15).for_each(|_| _ = scenario.submit_running(one_gpu.clone().cpus(1)));
}

#[test]
fn memory_heavy_job_avoids_stranding_gpus() {
    let nodes =
        build_gpu_nodes("small").memory_gb(160).concat(build_gpu_nodes("big").memory_gb(320));
    let mut scenario = Scenario::new(nodes, "");
    let one_gpu = new_job("ann").gpus(1).cpus(1);
    let heavy = scenario.submit_running(one_gpu.clone().memory_gb(120));
    assert_eq!(scenario.get_node_list(heavy), "big");
    (0..15).for_each(|_| _ = scenario.submit_running(one_gpu.clone().memory_gb(10)));
}

#[test]
fn cpu_jobs_prefer_nodes_without_gpus() {
    let mut scenario = Scenario::new(build_gpu_nodes("g1").concat(build_cpu_nodes("c1")), "");
    let placed = [16, 1].map(|cpus| scenario.submit_running(new_job("ann").cpus(cpus)));
    assert_eq!(placed.map(|id| scenario.get_node_list(id)), ["c1", "g1"]);
}

#[test]
fn job_gets_the_smallest_sufficient_gpu() {
    let nodes = build_cpu_nodes("large")
        .gpus("h100", 2, 80)
        .concat(build_cpu_nodes("small").gpus("l4", 2, 24));
    let mut scenario = Scenario::new(nodes, "");
    let with_gpu_memory =
        |size| new_job("ann").gpus(1).with(|job| job.request.gpu_memory_mb = Some(size * GB));
    let placed = [10, 40, 24, 10].map(|size| scenario.submit_running(with_gpu_memory(size)));
    assert_eq!(placed.map(|id| scenario.get_node_list(id)), ["small", "large", "small", "large"]);
}

#[test]
fn job_gets_the_smallest_sufficient_gpu_on_a_mixed_node() {
    let mut scenario =
        Scenario::new(build_cpu_nodes("n").gpus("h100", 2, 80).gpus("l4", 2, 24), "");
    scenario.submit_running(new_job("ann").gpus(2));
    scenario.submit_running(
        new_job("ann").gpus(2).with(|job| job.request.gpu_model = Some("H100".into())),
    );
}
