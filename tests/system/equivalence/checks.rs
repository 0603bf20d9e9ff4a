//! Compares two allocations of one request. They may be on different nodes, so only what does not
//! depend on the nodes must be equal. The rest must satisfy the request wherever stock Slurm's does.

use super::allocation::{Allocation, NodeAllocation};
use super::request::{Gpus, Memory, Request};
use super::site::{Node, Site};

/// Fields that no choice of nodes or partition affects.
const INVARIANT_FIELDS: [&str; 8] = [
    "Account",
    "QOS",
    "Contiguous",
    "SLURM_CPUS_PER_GPU",
    "SLURM_GPUS",
    "SLURM_GPUS_PER_TASK",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_OVERCOMMIT",
];
const TASK_COUNT_FIELDS: [&str; 3] = ["NumTasks", "SLURM_NTASKS", "StepTasks"];

pub fn find_differences(
    site: &Site,
    request: &Request,
    stock: &Allocation,
    actual: &Allocation,
) -> Vec<String> {
    let is_comparable = stock.nodes.len() == actual.nodes.len();
    let values = list_values(request, stock, is_comparable);
    let changed = values.into_iter().zip(list_values(request, actual, is_comparable));
    let changed = changed.filter(|(expected, actual)| expected != actual);
    let changed = changed.map(|((name, expected), (_, actual))| {
        format!("{name} is {actual:?}, and {expected:?} on stock Slurm")
    });
    let stock_violations = find_violations(site, request, stock);
    let violations = find_violations(site, request, actual).into_iter();
    let violations = violations.filter(|property| !stock_violations.contains(property));
    changed.chain(violations.map(|property| format!("wrong {property}"))).collect()
}

fn list_values(
    request: &Request,
    allocation: &Allocation,
    has_stock_node_count: bool,
) -> Vec<(&'static str, String)> {
    let mut names = INVARIANT_FIELDS.to_vec();
    let has_gpu_total = matches!(request.gpus, Gpus::PerJob(_)) && !request.is_exclusive;
    let has_fixed_task_count = match request.tasks_per_gpu {
        Some(_) => has_gpu_total || (has_stock_node_count && !request.is_exclusive),
        None => {
            request.tasks.is_some() || (has_stock_node_count && request.tasks_per_node.is_some())
        }
    };
    if has_fixed_task_count {
        names.extend(TASK_COUNT_FIELDS);
    }
    if request.cpus_per_task.is_some() {
        names.extend(["CPUs/Task", "SLURM_CPUS_PER_TASK"]);
    }
    if request.tasks_per_node.is_some() && has_stock_node_count {
        names.push("SLURM_NTASKS_PER_NODE");
    }
    if !request.has_min_time {
        names.push("TimeLimit");
    }
    let get_value = |name| (name, allocation.get_field(name).to_owned());
    let mut values: Vec<_> = names.into_iter().map(get_value).collect();
    let licenses = allocation.get_field("Licenses").split(',');
    let licenses = licenses.filter(|license| !license.starts_with("slotwise"));
    values.push(("Licenses", licenses.map(|license| license.trim_end_matches(":1")).collect()));
    let max_shards = allocation.nodes.iter().map(|node| node.shards).max();
    values.push(("shard count", format!("{max_shards:?}")));
    values
}

/// Returns the properties of `request` that `allocation` does not have.
pub fn find_violations(
    site: &Site,
    request: &Request,
    allocation: &Allocation,
) -> Vec<&'static str> {
    let holds_on_each_node = |holds: &dyn Fn(&NodeAllocation, &Node) -> bool| {
        allocation.nodes.iter().all(|share| holds(share, site.get_node(&share.name)))
    };
    let has_node = |name: &String| allocation.nodes.iter().any(|node| node.name == *name);
    let node_count = allocation.nodes.len() as u64;
    let task_count = allocation.sum_over_nodes(|node| node.tasks);
    let gpu_count = allocation.sum_over_nodes(|node| node.gpus);
    // An exclusive job is allocated every GPU of its nodes.
    let is_gpu_count =
        |actual, requested| actual == requested || (request.is_exclusive && actual > requested);
    let has_gpus = match request.gpus {
        Gpus::None => is_gpu_count(gpu_count, 0),
        Gpus::PerJob(count) => is_gpu_count(gpu_count, count),
        Gpus::PerNode(count) => holds_on_each_node(&|share, _| is_gpu_count(share.gpus, count)),
        Gpus::PerTask(count) => is_gpu_count(gpu_count, count * task_count),
    };
    let has_task_count = match (request.tasks, request.tasks_per_node, request.tasks_per_gpu) {
        (Some(count), ..) => task_count == count,
        (None, Some(count), _) => task_count == count * node_count,
        (None, None, Some(count)) => request.is_exclusive || task_count == count * gpu_count,
        (None, None, None) => true,
    };
    let has_features = |node: &Node, sets: &[&[&str]]| {
        sets.iter().any(|set| set.iter().all(|feature| node.features.contains(feature)))
    };
    let partition = allocation.get_field("Partition");
    let properties = [
        ("node count", request.node_counts.as_ref().is_none_or(|set| set.contains(&node_count))),
        ("task count", has_task_count),
        (
            "task count of a node",
            holds_on_each_node(&|share, _| {
                (1..=request.tasks_per_node.unwrap_or(u64::MAX)).contains(&share.tasks)
            }),
        ),
        (
            "CPU count: too few",
            holds_on_each_node(&|share, node| has_min_cpus(request, share, node)),
        ),
        ("CPU count: too many", has_max_cpus(site, request, allocation)),
        (
            "memory size",
            !site.is_memory_consumable
                || holds_on_each_node(&|share, node| has_memory(request, share, node)),
        ),
        ("GPU count", has_gpus),
        (
            "GPU model",
            holds_on_each_node(&|share, node| {
                share.gpus == 0 || request.gpu_model.is_none_or(|model| model == node.gpu_model)
            }),
        ),
        (
            "features",
            holds_on_each_node(&|_, node| {
                request.feature_sets.is_none_or(|sets| has_features(node, sets))
            }),
        ),
        ("required node", request.required_node.iter().all(has_node)),
        ("excluded node", !request.excluded_node.iter().any(has_node)),
        ("partition", request.partitions.unwrap_or("pub").split(',').any(|name| name == partition)),
        ("node count for the partition", partition != "short" || node_count <= 2),
        (
            "time limit for the partition",
            partition != "short" || allocation.get_field("TimeLimit") <= "00:30:00",
        ),
        (
            "account for the partition",
            partition != "condo" || ["", "physics"].contains(&allocation.get_field("Account")),
        ),
    ];
    properties.into_iter().filter(|(_, holds)| !holds).map(|(name, _)| name).collect()
}

/// Returns the CPUs that the job's tasks and GPUs on one node need.
fn count_needed_cpus(request: &Request, share: &NodeAllocation) -> u64 {
    let tasks = if request.is_overcommitted { 1 } else { share.tasks };
    let for_tasks = tasks * request.cpus_per_task.unwrap_or(1);
    let for_gpus = share.gpus * request.cpus_per_gpu.unwrap_or(0);
    for_tasks.max(for_gpus).max(request.min_cpus_per_node.unwrap_or(1))
}

fn has_min_cpus(request: &Request, share: &NodeAllocation, node: &Node) -> bool {
    match (request.is_exclusive, request.uses_one_thread_per_core) {
        (true, true) => share.cpus >= node.cores,
        (true, false) => share.cpus == node.cpus(),
        (false, _) => share.cpus >= count_needed_cpus(request, share),
    }
}

/// Allows for a partly used core on each node, and for `DefCpuPerGPU`, which is at most 2. Only the
/// total is bounded, because Slurm lays out tasks independently of how it allocated the CPUs.
fn has_max_cpus(site: &Site, request: &Request, allocation: &Allocation) -> bool {
    let max_cpus = allocation.sum_over_nodes(|share| {
        let needed = count_needed_cpus(request, share).max(2 * share.gpus);
        let threads = site.get_node(&share.name).threads_per_core;
        if request.uses_one_thread_per_core { needed * threads } else { needed + threads - 1 }
    });
    request.is_exclusive || allocation.sum_over_nodes(|share| share.cpus) <= max_cpus
}

fn has_memory(request: &Request, share: &NodeAllocation, node: &Node) -> bool {
    match request.memory {
        Memory::Default => share.memory_mb > 0,
        Memory::PerNode(0) => share.memory_mb == node.memory_mb,
        Memory::PerNode(size) => share.memory_mb == size,
        // Releases differ in whether idle threads count.
        Memory::PerCpu(size) if request.uses_one_thread_per_core => {
            (share.cpus / node.threads_per_core * size..=share.cpus * node.threads_per_core * size)
                .contains(&share.memory_mb)
        }
        Memory::PerCpu(size) => share.memory_mb == share.cpus * size,
        Memory::PerGpu(size) if request.is_exclusive => share.memory_mb >= size,
        Memory::PerGpu(size) => share.memory_mb == share.gpus * size,
    }
}
