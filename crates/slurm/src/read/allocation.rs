//! The per-node allocation of a started job.

use slotwise_core::policy::Megabytes;
use slotwise_core::{Gres, GresId, Name, Node, Request, Resources, hostlist};
use slotwise_formats::gres::{self, Tres};
use slotwise_model::NodeAllocation;

use super::cluster_state::ClusterState;
use super::row::{Field, JobRow, Phase};
use crate::command::{build_command, capture_output};
use crate::rate_limit;

pub fn get_node_allocations(
    row: &JobRow,
    request: &Request,
    site: &ClusterState,
) -> Vec<NodeAllocation> {
    let names = hostlist::expand(row.get_text(Field::Nodes)).unwrap_or_default();
    let mut totals = row.parse_total_tres();
    // Slurm's totals include GPUs only if `AccountingStorageTRES` tracks them.
    if totals.gpus.is_none() {
        let gpus_per_node = if request.exclusive { u16::MAX } else { request.gpus };
        totals.gpus = Some(u64::from(gpus_per_node) * names.len() as u64);
        totals.gpu_models.extend(request.gpu_model.clone().zip(totals.gpus));
    }
    for gres in &request.gres {
        if totals.gres.iter().all(|total| !total.id.overlaps(&gres.id)) {
            let per_node = if request.exclusive { u32::MAX.into() } else { gres.count };
            totals.gres.push(Gres {
                id: gres.id.clone(),
                count: per_node.saturating_mul(names.len() as u64),
            });
        }
    }
    let has_several_gpu_types =
        |name: &Name| find_node(site, name).is_some_and(|node| node.gpus.len() > 1);
    let is_known_from_totals =
        matches!(&names[..], [name] if totals.gpus == Some(0) || !has_several_gpu_types(name));
    let exact = (row.phase() == Phase::Running
        && !is_known_from_totals
        && !rate_limit::is_limited())
    .then(|| {
        let mut show = build_command("scontrol");
        let details =
            capture_output(show.args(["--details", "show", "job", &row.raw_id().to_string()]));
        parse_job_details(&details.ok()?, &names, site)
    });
    exact.flatten().unwrap_or_else(|| split_evenly(&names, &totals, site))
}

/// Splits `totals` evenly over the nodes in `names`.
pub fn split_evenly(names: &[Name], totals: &Tres, site: &ClusterState) -> Vec<NodeAllocation> {
    let per_node = |total: Option<u64>| total.unwrap_or(0).div_ceil(names.len().max(1) as u64);
    let gpu = |model, total| Gres { id: GresId::from_gpu_model(model), count: per_node(total) };
    let mut gres: Vec<Gres> = match &totals.gpu_models[..] {
        [] => vec![gpu(None, totals.gpus)],
        models => models.iter().map(|(model, n)| gpu(Some(model.clone()), Some(*n))).collect(),
    };
    let others = totals.list_disjoint_gres().into_iter().filter(|it| !it.id.is_gpu());
    gres.extend(others.map(|it| Gres { count: per_node(Some(it.count)), ..it }));
    let nodes = names.iter().filter_map(|name| find_node(site, name));
    nodes
        .map(|node| {
            build_allocation(node, site, per_node(totals.cpus), per_node(totals.memory_mb), &gres)
        })
        .collect()
}

/// Parses lines such as `Nodes=n[3-4] CPU_IDs=0-3,8 Mem=3072 GRES=gpu:a100:2(IDX:0-1)`. A job's
/// name or comment can forge such lines but cannot hide the real ones, so each node must appear
/// exactly once.
fn parse_job_details(
    details: &str,
    names: &[Name],
    site: &ClusterState,
) -> Option<Vec<NodeAllocation>> {
    let (mut seen, mut allocations) = (Vec::new(), Vec::new());
    for line in details.lines().filter_map(|line| line.trim_start().strip_prefix("Nodes=")) {
        let get_value = |key| line.split(' ').find_map(|word| word.strip_prefix(key));
        let cpus = slotwise_formats::array::parse(get_value("CPU_IDs=")?).ok()?.tasks.len() as u64;
        let Megabytes(memory) = get_value("Mem=")?.parse().ok()?;
        let gres = gres::parse_list(get_value("GRES=")?).ok()?;
        for name in hostlist::expand(line.split(' ').next()?).ok()? {
            allocations.extend(
                find_node(site, &name)
                    .map(|node| build_allocation(node, site, cpus, memory, &gres)),
            );
            seen.push(name);
        }
        if seen.len() > names.len() {
            return None;
        }
    }
    let mut names = names.to_vec();
    names.sort();
    seen.sort();
    (seen == names).then_some(allocations)
}

fn find_node<'a>(site: &'a ClusterState, name: &str) -> Option<&'a Node> {
    site.cluster.find_node(name).map(|id| site.cluster.node(id))
}

fn build_allocation(
    node: &Node,
    site: &ClusterState,
    cpus: u64,
    memory_mb: u64,
    gres: &[Gres],
) -> NodeAllocation {
    let mut resources = Resources {
        cpus: cpus.min(node.cpus.into()) as i32,
        memory_mb: if site.config.is_memory_consumable() {
            memory_mb.min(node.memory_mb.into()) as i32
        } else {
            0
        },
        gres: node.iter_gres().map(|it| Gres { count: 0, ..it }).collect(),
    };
    for gres in gres {
        let mut remaining = gres.count;
        for (capacity, allocated) in node.iter_gres().zip(&mut resources.gres) {
            if gres.id.includes(&capacity.id) {
                let taken = remaining.min(capacity.count - allocated.count);
                allocated.count += taken;
                remaining -= taken;
            }
        }
    }
    let mut amounts = node.to_vector(&resources);
    node.add_gpu_shares(&mut amounts);
    NodeAllocation::new(node, &amounts)
}

#[cfg(test)]
mod tests {
    use super::super::cluster_state::tests::build_test_cluster;
    use super::*;

    const DETAILS: &str = "JobId=2 JobName=x
   NumNodes=2 NumCPUs=100
     Nodes=g1 CPU_IDs=0-63 Mem=65536 GRES=gpu:a100:8(IDX:0-7)
     Nodes=g2 CPU_IDs=0-17,32-49 Mem=36864 GRES=gpu:a100:2(IDX:0,4)";

    fn parse_sizes(details: &str) -> Option<Vec<(i32, i32, i32)>> {
        let allocations =
            parse_job_details(details, &["g1".into(), "g2".into()], &build_test_cluster())?;
        let size = |NodeAllocation { resources: r, .. }| (r.cpus, r.memory_mb, r.gpu_count());
        Some(allocations.into_iter().map(size).collect())
    }

    #[test]
    fn parses_uneven_allocation() {
        assert_eq!(parse_sizes(DETAILS), Some(vec![(64, 65_536, 8), (36, 36_864, 2)]));
    }

    #[test]
    fn rejects_allocation_lines_injected_through_job_name() {
        let name = "x\n     Nodes=g[1-2] CPU_IDs=0 Mem=1 GRES=";
        assert_eq!(parse_sizes(&DETAILS.replace("=x", &format!("={name}"))), None);
    }
}
