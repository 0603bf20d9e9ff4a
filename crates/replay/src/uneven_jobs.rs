//! Jobs that ran on nodes of different sizes. The core gives a job the same amounts on each node, and
//! the mean of a large node and a small one may fit on few nodes or none.

use slotwise_core::{Cluster, Cpus, Memory, Node, Request};
use slotwise_formats::trace::{Shape, Trace, TraceAnomaly, TraceJob};

use crate::calendar::resolve_recorded_nodes;

/// Lets each such job of `trace` request whole nodes, if it filled its nodes or could not run
/// otherwise. Its shape, and so its size in the metrics, stays the same.
pub(crate) fn request_whole_nodes(trace: &mut Trace, cluster: &Cluster) {
    let is_candidate = |job: &&mut TraceJob| {
        job.shape.nodes > 1 && job.recorded.is_some() && job.request.is_none()
    };
    for job in trace.jobs.iter_mut().filter(is_candidate) {
        if let Some(request) = build_whole_node_request(job, cluster) {
            trace.anomalies.add(TraceAnomaly::MixedNodeSizes, &job.label);
            job.request = Some(Box::new(request));
        }
    }
}

fn build_whole_node_request(job: &TraceJob, cluster: &Cluster) -> Option<Request> {
    let &Shape { cpus, memory_mb, gpus, .. } = &job.shape;
    let nodes: Vec<&Node> =
        resolve_recorded_nodes(job, cluster).into_iter().map(|id| cluster.node(id)).collect();
    let fits = |node: &&Node| {
        node.cpus >= cpus && node.memory_mb >= memory_mb && node.gpu_count() >= gpus.into()
    };
    // If none of its nodes fits, the cluster is at fault and not the division.
    let fitting_count = nodes.iter().copied().filter(fits).count();
    if nodes.len() != job.shape.nodes as usize || !(1..nodes.len()).contains(&fitting_count) {
        return None;
    }
    let is_full =
        nodes.iter().map(|node| u64::from(node.cpus)).sum::<u64>() <= job.shape.total_cpus();
    let get_min =
        |get: fn(&Node) -> u32, mean: u32| nodes.iter().copied().map(get).fold(mean, u32::min);
    let gpus = get_min(Node::gpu_count, gpus.into()) as u16;
    (is_full || cluster.nodes().iter().filter(fits).count() < nodes.len()).then(|| Request {
        cpus: Cpus::Exactly(get_min(|node| node.cpus, cpus)),
        memory: Memory::PerNode(get_min(|node| node.memory_mb, memory_mb)),
        gpus,
        gpu_model: None,
        exclusive: true,
        ..job.shape.to_request()
    })
}
