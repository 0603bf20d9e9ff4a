//! Converts a job's `squeue` row to the request that the core plans.

use std::collections::BTreeSet;

use slotwise_core::{Constraint, Name, NodeId, NodeSplit, PlacementOptions, Request, hostlist};
use slotwise_formats::constraint;

use super::cluster_state::ClusterState;
use super::gres_request::GresRequest;
use super::markers::Setting;
use super::partition::PartitionInfo;
use super::row::{Field, JobRow};
use super::size::{NodeKind, RequestedSize, SMALLEST_SPLIT};
use super::values::parse_megabytes;

pub struct ResolvedRequest {
    pub request: Request,
    /// Why the job's nodes must be left to Slurm. `request` then only decides its turn.
    pub release_cause: Option<&'static str>,
}

/// `suggested_nodes`, unless empty, are those on which Slurm's backfill has planned the job.
pub fn resolve_request(
    row: &JobRow,
    site: &ClusterState,
    suggested_nodes: &[Name],
) -> ResolvedRequest {
    let partitions: Vec<&PartitionInfo> = site.iter_partitions_of(row).collect();
    let mut gres = GresRequest::from_row(row);
    gres.is_inexact |= retain_counted_gres(&mut gres, site, &partitions);
    let (constraint, prefer) =
        (row.get_text(Field::Constraint), Setting::Prefer.get_requested(row));
    let is_exact = |text: &str| text.is_empty() || parse_constraint(text).is_some();
    let has_exact_features = is_exact(constraint) && is_exact(prefer) && !prefer.contains(' ');
    // A count applies to only some of the nodes, and a bracket to all of them together.
    let has_counts = constraint.contains('*') && row.get_max_nodes() != Some(1);
    let has_brackets = constraint.contains('[');
    let constraint = parse_constraint(constraint).filter(|_| !has_counts);

    let to_kind = |(id, count): (NodeId, u64)| {
        NodeKind::new(site.cluster.node(id), site.nodes[id.index()].threads_per_core, count, &gres)
    };
    let to_kinds = |names: &[Name]| -> Vec<NodeKind> {
        let ids = names.iter().filter_map(|name| site.cluster.find_node(name));
        ids.map(|id| to_kind((id, 1))).collect()
    };
    let mut include = list_known_nodes(Setting::RequiredNodes.get_requested(row), site);
    let (required, exclude) = (to_kinds(&include), list_excluded_nodes(row, site, &partitions));
    let list_kinds = |partition: &&PartitionInfo| {
        let nodes = list_usable_nodes(site, partition, constraint.as_ref(), &exclude);
        NodeKind::merge(nodes.into_iter().map(to_kind).collect())
    };
    let kinds: Vec<Vec<NodeKind>> = partitions.iter().map(list_kinds).collect();
    let to_size = |kinds| RequestedSize::from_row(row, &site.config, &gres, kinds, &required);
    let (mut splits, is_even) = collect_splits(kinds.iter().map(|kinds| to_size(kinds)));
    let is_wide = !is_even || splits.iter().any(|split| split.nodes > 1);
    let release_causes = [
        (row.get_heterogeneous_id().is_some(), "it is heterogeneous"),
        (!row.get_text(Field::BurstBuffer).is_empty(), "it uses a burst buffer"),
        (gres.others.iter().any(|it| it.id.is_gpu_share()), "it uses part of a GPU"),
        (gres.is_inexact, "its generic resources are not a count of one type for each node"),
        (!has_exact_features, "its constraint is more than features joined by & and |"),
        (has_counts || (is_wide && has_brackets), "its constraint relates its nodes to each other"),
        (is_wide && row.get_raw(Field::Contiguous) == "1", "it needs contiguous nodes"),
        (is_wide && row.get_number(Field::Switches) > Some(0u32), "it limits its switches"),
        (is_wide && row.details.is_spread, "it is spread over as many nodes as possible"),
        (splits[0].nodes > 1 && site.config.has_block_topology(), "it must fit in a block"),
        (!is_even, "it does not divide evenly among any nodes"),
    ];
    let release_cause = release_causes.into_iter().find_map(|(applies, it)| applies.then_some(it));

    let suggested = to_kinds(suggested_nodes);
    let mut request = Request {
        gpu_model: gres.gpu_model.clone(),
        gres: gres.others.clone(),
        licenses: super::licenses::parse_requested(row, &site.reservations),
        exclusive: row.is_exclusive()
            || partitions.iter().any(|partition| partition.exclusive)
            || site.config.get("SelectType").ends_with("linear"),
        constraint: constraint.filter(|_| kinds.iter().any(|it| !it.is_empty())),
        exclude,
        ..Request::default()
    };
    if !suggested.is_empty() {
        (splits, include) =
            (vec![to_size(&suggested).split_among(&suggested)], suggested_nodes.to_vec());
    }
    request.include = include;
    let (request, alternatives) = (request.with_split(&splits[0]), splits.split_off(1));
    let reservations = row.get_text(Field::Reservation).split_terminator(',').map(Name::from);
    let options = PlacementOptions {
        prefer: parse_constraint(prefer),
        reservations: reservations.collect(),
        totals: splits[0].totals,
        alternatives,
    };
    ResolvedRequest { request: request.with_placement(options), release_cause }
}

/// Takes the job's size in each of its partitions, since it runs in only one. Returns at least one
/// split, fewest nodes first, and whether all are even.
fn collect_splits<'a>(sizes: impl Iterator<Item = RequestedSize<'a>>) -> (Vec<NodeSplit>, bool) {
    let (mut splits, mut is_even) = (Vec::new(), true);
    for size in sizes {
        let mut candidates = size.list_splits();
        if candidates.is_empty() {
            candidates.extend(size.estimate_uneven_split());
            is_even &= candidates.is_empty();
        }
        candidates.retain(|split| !splits.contains(split));
        splits.extend(candidates);
    }
    splits.sort_by_key(|split: &NodeSplit| split.nodes);
    if splits.is_empty() { (vec![SMALLEST_SPLIT], false) } else { (splits, is_even) }
}

fn parse_constraint(text: &str) -> Option<Constraint> {
    constraint::parse(text).ok().filter(|_| !text.is_empty())
}

/// Removes the generic resources that no node counts, such as those with `no_consume`. Returns
/// whether there were any.
fn retain_counted_gres(
    request: &mut GresRequest,
    site: &ClusterState,
    partitions: &[&PartitionInfo],
) -> bool {
    let kinds = partitions.iter().flat_map(|partition| &partition.node_kinds);
    let counted = kinds.flat_map(|(id, _)| &site.cluster.node(*id).gres);
    let uncounted =
        request.others.extract_if(.., |gres| !counted.clone().any(|it| gres.id.includes(&it.id)));
    uncounted.count() > 0
}

/// Returns nodes of `partition`, each with the number of usable nodes that it stands for.
fn list_usable_nodes(
    site: &ClusterState,
    partition: &PartitionInfo,
    constraint: Option<&Constraint>,
    exclude: &[Name],
) -> Vec<(NodeId, u64)> {
    let mut nodes = match exclude {
        [] => partition.node_kinds.clone(),
        _ => partition.members.iter().map(|id| (*id, 1)).collect(),
    };
    let exclude: BTreeSet<&Name> = exclude.iter().collect();
    nodes.retain(|(id, _)| {
        let node = site.cluster.node(*id);
        !exclude.contains(&node.name) && constraint.is_none_or(|it| it.is_met_by(&node.features))
    });
    nodes
}

/// Sorted, without duplicates.
fn list_known_nodes(list: &str, site: &ClusterState) -> Vec<Name> {
    let mut names = hostlist::expand(list).unwrap_or_default();
    names.retain(|name| site.cluster.find_node(name).is_some());
    names.sort_unstable();
    names.dedup();
    names
}

/// Returns the nodes that the user excluded, and those with too little scratch space.
fn list_excluded_nodes(
    row: &JobRow,
    site: &ClusterState,
    partitions: &[&PartitionInfo],
) -> Vec<Name> {
    let mut names = list_known_nodes(Setting::ExcludedNodes.get_requested(row), site);
    let scratch = parse_megabytes(row.get_raw(Field::Scratch));
    if scratch > 0 {
        let members = partitions.iter().flat_map(|partition| &partition.members);
        let too_small = members.filter(|id| site.nodes[id.index()].scratch_mb < scratch);
        names.extend(too_small.map(|id| site.cluster.node(*id).name.clone()));
    }
    names
}

#[cfg(test)]
mod tests {
    use slotwise_core::Cpus;

    use super::super::cluster_state::tests::build_test_cluster;
    use super::super::row::tests::build_row;
    use super::super::scontrol_line::ScontrolLine;
    use super::Field::*;
    use super::{Field, PartitionInfo, ResolvedRequest, resolve_request};

    /// The job may use any number of nodes.
    fn resolve(fields: &[(Field, &str)]) -> ResolvedRequest {
        let mut row = build_row(fields);
        row.details.has_no_max_nodes = true;
        let mut site = build_test_cluster();
        let all = PartitionInfo::parse(ScontrolLine("PartitionName=all Nodes=g[1-2],h1"), &site);
        site.partitions.insert("all".into(), all);
        resolve_request(&row, &site, &[])
    }

    /// Formats the request as "nodes x CPUs, GPUs, memory".
    fn format_size(fields: &[(Field, &str)]) -> String {
        let ResolvedRequest { request, release_cause } = resolve(fields);
        assert_eq!(release_cause, None);
        let Cpus::Exactly(cpus) = request.cpus else { panic!("{request:?}") };
        format!("{} x {cpus}, {}, {:?}", request.nodes, request.gpus, request.memory)
    }

    #[test]
    fn job_uses_the_minimum_node_count() {
        let tasks = [(TaskCount, "100"), (Totals, "cpu=100,mem=100G,node=1")];
        assert_eq!(format_size(&tasks), "2 x 50, 0, PerNode(51200)");
        assert_eq!(format_size(&[(PerJob, "gres:gpu:10")]), "2 x 1, 5, PerNode(1024)");
        let high_memory =
            [(TaskCount, "8"), (Memory, "100000M"), (Totals, "cpu=8,mem=800000M,node=1")];
        assert_eq!(format_size(&high_memory), "2 x 4, 0, PerNode(400000)");
    }

    #[test]
    fn tasks_may_also_be_divided_among_more_nodes() {
        let tasks = [(Partitions, "all"), (TaskCount, "64"), (Totals, "cpu=64,mem=64G,node=1")];
        let request = resolve(&tasks).request;
        let alternatives = request.placement().alternatives.iter();
        let sizes: Vec<_> = alternatives.map(|it| (it.nodes, it.cpus, it.totals)).collect();
        let totals = slotwise_core::Totals { cpus: 64, memory_mb: Some(65_536), gpus: 0 };
        assert_eq!((request.nodes, &sizes[..]), (1, &[(2, 32, None), (3, 22, Some(totals))][..]));
    }

    #[test]
    fn job_that_fits_only_unevenly_waits_for_all_its_nodes() {
        let tasks = [(Partitions, "all"), (TaskCount, "160"), (Totals, "cpu=160,node=1")];
        let ResolvedRequest { request, release_cause } = resolve(&tasks);
        assert_eq!((request.nodes, request.cpus), (3, Cpus::Exactly(32)));
        assert!(release_cause.is_some());
    }

    #[test]
    fn node_in_two_partitions_of_a_job_counts_once() {
        let tasks = [(Partitions, "gpu,all"), (TaskCount, "160"), (Totals, "cpu=160,node=1")];
        let ResolvedRequest { request, release_cause } = resolve(&tasks);
        assert_eq!((request.nodes, request.cpus), (3, Cpus::Exactly(32)));
        assert!(release_cause.is_some());
    }

    #[test]
    fn split_fits_the_required_nodes_and_ignores_the_excluded_ones() {
        let tasks = [(Partitions, "all"), (TaskCount, "64"), (Totals, "cpu=64,mem=64G,node=1")];
        let on_small_node = [&tasks[..], &[(RequiredNodes, "h1")]].concat();
        assert_eq!(format_size(&on_small_node), "2 x 32, 0, PerNode(32768)");

        let mut row = build_row(&[(TaskCount, "100"), (Totals, "cpu=100,mem=100G,node=1")]);
        (row.details.has_no_max_nodes, row.excluded_nodes) = (true, "g2".into());
        assert!(resolve_request(&row, &build_test_cluster(), &[]).release_cause.is_some());
    }

    #[test]
    fn overcommitted_tasks_stay_on_one_node() {
        assert_eq!(format_size(&[(TaskCount, "200")]), "1 x 1, 0, PerNode(1024)");
    }

    #[test]
    fn counts_per_gpu_cpus_and_memory_in_old_and_new_syntax() {
        for (per_task, cpus) in [("gres:gpu:1", "gres:gpu:4"), ("cpu=1,gres/gpu=1", "gres/gpu:4")] {
            let totals = (Totals, "cpu=16,mem=16G,node=1");
            let fields = [(TaskCount, "16"), (PerTask, per_task), (CpusPerGpu, cpus), totals];
            assert_eq!(format_size(&fields), "2 x 32, 8, PerNode(32768)");
        }
        let fields = [(PerNode, "gres/gpu:a100:2"), (Memory, "0"), (MemoryPerGpu, "gpu:2000")];
        assert_eq!(format_size(&fields), "1 x 1, 2, PerNode(4000)");
    }

    #[test]
    fn rounds_up_to_whole_cores() {
        let three_cpus = [(Partitions, "cpu"), (CpusPerTask, "3"), (Totals, "cpu=3,mem=1G,node=1")];
        assert_eq!(format_size(&three_cpus), "1 x 4, 0, PerNode(1024)");
        let unthreaded = [&three_cpus[..], &[(ThreadsPerCore, "1")]].concat();
        assert_eq!(format_size(&unthreaded), "1 x 6, 0, PerNode(1024)");
    }

    #[test]
    fn excludes_nodes_with_insufficient_scratch_space() {
        let request = resolve(&[(Partitions, "gpu,cpu"), (Scratch, "100M")]).request;
        assert_eq!(request.exclude, ["g1".into(), "g2".into()]);
    }

    #[test]
    fn requests_that_the_plan_only_approximates_are_released() {
        for field in [
            (PerNode, "gres:shard:2"),
            (PerNode, "gres:gpu:a100:1,gres:gpu:t4:1"),
            (Constraint, "[amd*2&ib*1]"),
            (Contiguous, "1"),
            (Switches, "1"),
            (Heterogeneous, "7"),
        ] {
            assert!(resolve(&[field, (Totals, "node=2")]).release_cause.is_some(), "{field:?}");
        }
    }
}
