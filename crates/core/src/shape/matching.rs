//! Which nodes and licenses satisfy a request, and what it takes of each.

use fixedbitset::FixedBitSet;

use crate::cluster::NodeCapacity;
use crate::resolved_config::ResolvedConfig;
use crate::resources::{CPUS, Demand, MEMORY_MB};
use crate::{
    AdmissionError, Cpus, Entity, Gres, LargestShape, Memory, Name, Node, NodeId, Request,
    ResourceKind, UnsatisfiableRequest,
};

/// Rejects generic resources and licenses that the cluster can never supply.
pub(super) fn check_named_resources(
    request: &Request,
    config: &ResolvedConfig,
) -> Result<(), AdmissionError> {
    for (index, Gres { id, .. }) in request.gres.iter().enumerate() {
        if id.is_gpu() || request.gres[..index].iter().any(|earlier| earlier.id.overlaps(id)) {
            return Err(AdmissionError::DuplicateGres(id.clone()));
        }
        let mut configured = config.iter_example_nodes().flat_map(|node| &node.gres);
        if !configured.any(|gres| id.includes(&gres.id)) {
            return Err(AdmissionError::Unknown(Entity::Gres, id.to_string().into()));
        }
    }
    for (name, &requested) in &request.licenses {
        let unknown = || AdmissionError::Unknown(Entity::License, name.clone());
        let total = *config.policy.licenses.get(name).ok_or_else(unknown)?;
        if requested > total {
            return Err(AdmissionError::TooManyLicenses { name: name.clone(), total, requested });
        }
    }
    Ok(())
}

/// Returns the nodes that satisfy the constraint, node list and exclusions, and the nodes that must
/// be used.
pub(super) fn find_matching_nodes(
    request: &Request,
    mut nodes: FixedBitSet,
    config: &ResolvedConfig,
) -> Result<(FixedBitSet, Vec<NodeId>), AdmissionError> {
    let find = |name: &Name| {
        config
            .cluster
            .find_node(name)
            .ok_or_else(|| AdmissionError::Unknown(Entity::Node, name.clone()))
    };
    for name in &request.exclude {
        nodes.remove(find(name)?.index());
    }
    if let Some(constraint) = &request.constraint {
        let fails_constraint =
            |node: &NodeId| !constraint.is_met_by(&config.cluster.node(*node).features);
        config.cluster.ids().filter(fails_constraint).for_each(|node| nodes.remove(node.index()));
    }
    let mut listed = request.include.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    listed.sort_unstable();
    listed.dedup();
    if listed.len() >= request.nodes as usize {
        nodes.intersect_with(&config.cluster.build_node_set(listed.drain(..)));
    }
    Ok((nodes, listed))
}

/// `None` if `node` can never satisfy `request`.
pub(super) fn compute_demand(
    node: &Node,
    request: &Request,
    default_memory_per_cpu: Option<u32>,
) -> Option<Demand> {
    let (cpus, memory_mb) = compute_cpus_and_memory(node, request, default_memory_per_cpu);
    let mut fixed = vec![0; node.resource_count()];
    (fixed[CPUS], fixed[MEMORY_MB]) = (cpus.try_into().ok()?, memory_mb.try_into().ok()?);
    let capacity = NodeCapacity::new(node);
    capacity.iter_gpu_shares(request.gpus.into()).for_each(|(index, it)| fixed[index] = it);
    let mut demand = Demand::new(&fixed);
    // GPU groups are sorted by memory, so the smallest that satisfy the request are preferred.
    let gpu_groups = node.gpu_indexes().zip(&node.gpus).filter(|(_, it)| it.satisfies(request));
    demand.require(request.gpus.into(), gpu_groups.map(|(index, _)| index).collect());
    for Gres { id, count } in &request.gres {
        let indexes = node.list_indexes(&ResourceKind::Gres(id.clone()));
        demand.require((*count).try_into().ok()?, indexes);
    }
    let mut capacity = capacity.amounts;
    if !demand.fits(&capacity) {
        return None;
    }
    // An exclusive job gets every generic resource, but only the memory that it requests.
    capacity[MEMORY_MB] = demand.memory_mb();
    Some(if request.exclusive { Demand::new(&capacity) } else { demand })
}

pub(super) fn compute_cpus_and_memory(
    node: &Node,
    request: &Request,
    default_memory_per_cpu: Option<u32>,
) -> (u64, u64) {
    let gpus = u64::from(request.gpus);
    let scale =
        |amount: u32, part: u64, total: u32| u64::from(amount) * part / u64::from(total.max(1));
    let requested_cpus = match request.cpus {
        Cpus::Exactly(cpus) => cpus.into(),
        Cpus::Share { at_least } => scale(node.cpus, gpus, node.gpu_count()).max(at_least.into()),
    };
    let cpus =
        if request.exclusive { requested_cpus.max(node.cpus.into()) } else { requested_cpus };
    let memory_mb = match (request.memory, default_memory_per_cpu) {
        (Memory::Share, None) => scale(node.memory_mb, cpus.min(node.cpus.into()), node.cpus),
        (Memory::Share, Some(per_cpu)) => {
            u64::from(per_cpu).saturating_mul(cpus).min(node.memory_mb.into())
        }
        (Memory::PerCpu(per_cpu), _) => u64::from(per_cpu).saturating_mul(requested_cpus),
        (Memory::PerGpu(per_gpu), _) => u64::from(per_gpu) * gpus,
        (Memory::PerNode(size), _) => size.into(),
        (Memory::All, _) => node.memory_mb.into(),
    };
    (cpus, memory_mb)
}

/// Reports the largest matching node types, each with the number of nodes that are at least as
/// large.
pub(super) fn diagnose_unsatisfiable(
    matching: &FixedBitSet,
    required: &[NodeId],
    config: &ResolvedConfig,
) -> UnsatisfiableRequest {
    const MAX_SHOWN: usize = 4;
    if matching.is_clear() || required.iter().any(|node| !matching.contains(node.index())) {
        return UnsatisfiableRequest::NoNodeMatches;
    }
    let mut counts = vec![0; config.node_types.len()];
    matching.ones().for_each(|node| counts[config.node_type_indexes[node]] += 1);
    let examples = config.iter_example_nodes();
    let node_types: Vec<(&Node, u32)> =
        examples.zip(counts).filter(|(_, count)| *count > 0).collect();
    let covers = |large: &Node, small: &Node| {
        large.cpus >= small.cpus
            && large.memory_mb >= small.memory_mb
            && (small.gpus.is_empty() || large.gpus == small.gpus)
            && (small.gres.is_empty() || large.gres == small.gres)
    };
    let mut shapes: Vec<(usize, LargestShape)> = (node_types.iter())
        .map(|(node, _)| {
            let as_large = node_types.iter().filter(|(other, _)| covers(other, node));
            let shape = LargestShape {
                nodes: as_large.clone().map(|(_, count)| count).sum(),
                cpus: node.cpus,
                memory_mb: node.memory_mb,
                gpus: node.gpus.clone(),
                gres: node.gres.clone(),
            };
            (as_large.count(), shape)
        })
        .collect();
    shapes.sort_by_key(|(as_large_count, _)| *as_large_count);
    UnsatisfiableRequest::TooLarge(
        shapes.into_iter().take(MAX_SHOWN).map(|(_, shape)| shape).collect(),
    )
}
