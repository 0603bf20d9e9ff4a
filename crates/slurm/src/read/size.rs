//! Divides a pending job among nodes. Slurm does so only when it starts the job; until then its
//! output omits per-GPU CPUs, rounding to whole cores and the node count.

use std::collections::BTreeSet;

use slotwise_core::{Memory, Node, NodeSplit, TaskSet, Totals};
use slotwise_formats::gres::{self, Tres};

use super::config::Config;
use super::gres_request::GresRequest;
use super::row::{Field, JobRow};
use super::values::parse_megabytes;

/// Each split of a job adds to the cost of a scheduling cycle.
const MAX_SPLITS: usize = 6;
/// Stands in for a job that seems to fit no nodes, so that Slurm can judge.
pub const SMALLEST_SPLIT: NodeSplit =
    NodeSplit { nodes: 1, cpus: 1, memory: Memory::PerNode(0), gpus: 0, totals: None };

/// Nodes of one size that a job may use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeKind {
    cpus: u32,
    memory_mb: u32,
    /// Only those of the requested model.
    gpus: u16,
    threads_per_core: u32,
    count: u64,
}

impl NodeKind {
    pub fn new(node: &Node, threads_per_core: u32, count: u64, gres: &GresRequest) -> NodeKind {
        let groups = node.gpus.iter();
        let groups =
            groups.filter(|it| gres.gpu_model.as_ref().is_none_or(|name| it.has_model(name)));
        let gpus = groups.map(|group| group.count).sum();
        NodeKind { count, cpus: node.cpus, memory_mb: node.memory_mb, gpus, threads_per_core }
    }

    /// Merges the kinds of equal size.
    pub fn merge(mut kinds: Vec<NodeKind>) -> Vec<NodeKind> {
        kinds.sort_unstable();
        kinds.dedup_by(|next, merged| {
            let is_same_size = NodeKind { count: merged.count, ..*next } == *merged;
            merged.count += if is_same_size { next.count } else { 0 };
            is_same_size
        });
        kinds
    }

    fn fits(&self, split: &NodeSplit) -> bool {
        self.clamp(*split) == *split
    }

    fn clamp(&self, split: NodeSplit) -> NodeSplit {
        let memory = match split.memory {
            Memory::PerNode(size) => Memory::PerNode(size.min(self.memory_mb)),
            all => all,
        };
        NodeSplit {
            cpus: split.cpus.min(self.cpus),
            gpus: split.gpus.min(self.gpus),
            memory,
            ..split
        }
    }
}

/// Zero means that a value was not requested.
pub struct RequestedSize<'a> {
    min_nodes: u64,
    max_nodes: u64,
    node_counts: Option<&'a TaskSet>,
    cpus: u64,
    cpus_per_node: u64,
    tasks: u64,
    is_overcommitted: bool,
    tasks_per_node: u64,
    cpus_per_task: u64,
    cpus_per_gpu: u64,
    /// Slurm allocates CPUs in multiples of this: the threads per core.
    allocation_unit: u64,
    /// CPUs allocated per CPU used. Above 1 if the job leaves threads of a core idle.
    thread_factor: u64,
    gres: &'a GresRequest,
    memory: Memory,
    memory_per_gpu: u64,
    kinds: &'a [NodeKind],
    required_nodes: &'a [NodeKind],
}

impl<'a> RequestedSize<'a> {
    /// `kinds` are those of one partition, and `required_nodes` the nodes that the job names.
    pub fn from_row(
        row: &'a JobRow,
        config: &Config,
        gres: &'a GresRequest,
        kinds: &'a [NodeKind],
        required_nodes: &'a [NodeKind],
    ) -> RequestedSize<'a> {
        let get_count = |field| row.get_number::<u32>(field).map_or(0, u64::from);
        let per_gpu = |field| {
            let list = gres::parse_list(row.get_text(field)).unwrap_or_default();
            list.into_iter().find(|gres| gres.id.is_gpu()).map_or(0, |gres| gres.count)
        };
        let totals = row.parse_total_tres();
        let threads = kinds.iter().map(|kind| kind.threads_per_core).max().unwrap_or(1).max(1);
        let allocation_unit = if config.allocates_whole_cores() { threads.into() } else { 1 };
        let counts_memory = config.is_memory_consumable();
        let (tasks, tasks_per_node) = (get_count(Field::TaskCount), get_count(Field::TasksPerNode));
        let max_nodes = row.get_max_nodes().map_or(u64::MAX, u64::from);
        let for_tasks = if tasks_per_node > 0 { tasks.div_ceil(tasks_per_node) } else { 1 };
        let for_list = if row.details.has_no_max_nodes { required_nodes.len() as u64 } else { 1 };
        let min_nodes = totals.nodes.unwrap_or(1).max(for_tasks).max(for_list).max(1);
        RequestedSize {
            min_nodes,
            // With a count of tasks for each node, more nodes would get the job more tasks.
            max_nodes: match tasks_per_node {
                0 => max_nodes.min(tasks.max(gres.gpus_per_job)).max(min_nodes),
                _ => min_nodes,
            },
            node_counts: row.details.node_counts.as_deref(),
            cpus: totals.cpus.unwrap_or(0),
            cpus_per_node: get_count(Field::CpusPerNode),
            tasks,
            is_overcommitted: row.is_overcommitted(&totals),
            tasks_per_node,
            cpus_per_task: get_count(Field::CpusPerTask).max(1),
            cpus_per_gpu: per_gpu(Field::CpusPerGpu),
            allocation_unit,
            thread_factor: (allocation_unit.checked_div(get_count(Field::ThreadsPerCore)))
                .map_or(1, |factor| factor.max(1)),
            gres,
            memory: match counts_memory {
                true => infer_memory_request(row, config, &totals),
                false => Memory::PerNode(0),
            },
            memory_per_gpu: if counts_memory { per_gpu(Field::MemoryPerGpu) } else { 0 },
            kinds,
            required_nodes,
        }
    }

    /// Returns the even splits that the partition can run, fewest nodes first: the smallest for each
    /// kind of node, and then wider ones, which fit in the cores that other jobs leave free.
    pub fn list_splits(&self) -> Vec<NodeSplit> {
        let max_nodes = self.max_nodes.min(self.kinds.iter().map(|kind| kind.count).sum());
        let iter_counts = |from| (from..=max_nodes).filter(|count| self.accepts_node_count(*count));
        let find_min_count =
            |kind: &NodeKind| iter_counts(self.min_nodes).find(|it| kind.fits(&self.split(*it)));
        let smallest: BTreeSet<u64> = self.kinds.iter().filter_map(find_min_count).collect();
        let double = |count: &u64| {
            iter_counts((count * 2).min(max_nodes)).next().filter(|wider| wider > count)
        };
        let wider = std::iter::successors(smallest.first().and_then(double), double);
        let mut splits: Vec<NodeSplit> = Vec::new();
        for split in smallest.iter().copied().chain(wider).map(|count| self.split(count)) {
            let fitting = self.kinds.iter().filter(|kind| kind.fits(&split));
            let get_per_node = |it: &NodeSplit| (it.cpus, it.memory, it.gpus);
            // A job that names more nodes than it needs gets some of them.
            let required_count = self.required_nodes.len().min(split.nodes as usize);
            if fitting.map(|kind| kind.count).sum::<u64>() >= split.nodes.into()
                && self.required_nodes.iter().filter(|it| it.fits(&split)).count() >= required_count
                && splits.iter().all(|earlier| get_per_node(earlier) != get_per_node(&split))
                && splits.len() < MAX_SPLITS
            {
                splits.push(split);
            }
        }
        splits.sort_by_key(|split| split.nodes);
        splits
    }

    /// Stands in for a job that no even split fits: its share of the required nodes and of the
    /// largest others, if together they could run it.
    pub fn estimate_uneven_split(&self) -> Option<NodeSplit> {
        let mut kinds = self.kinds.to_vec();
        for node in self.required_nodes {
            let kind = kinds.iter_mut().find(|it| NodeKind { count: it.count, ..*node } == **it)?;
            kind.count = kind.count.checked_sub(1)?;
        }
        let needs_gpus = u16::from(self.count_gpus(1) > 0);
        kinds.retain(|kind| self.count_usable_cpus(kind) > 0);
        kinds.sort_by_key(|kind| (kind.gpus * needs_gpus, self.count_usable_cpus(kind)));
        let others = kinds.iter().rev().flat_map(|it| std::iter::repeat_n(it, it.count as usize));
        let (mut nodes, mut cpus, mut gpus) = (Vec::new(), 0, 0);
        for (kind, count) in self.required_nodes.iter().chain(others).zip(1..=self.max_nodes) {
            nodes.push(*kind);
            (cpus, gpus) = (cpus + self.count_usable_cpus(kind), gpus + u64::from(kind.gpus));
            let totals = self.compute_totals(count);
            let is_allowed = count >= self.min_nodes.max(2) && self.accepts_node_count(count);
            if is_allowed && cpus >= totals.cpus && gpus >= totals.gpus {
                return Some(self.split_among(&nodes));
            }
        }
        None
    }

    /// The CPUs of a node for which it also has the memory. Zero if it cannot run any part of the
    /// job.
    fn count_usable_cpus(&self, kind: &NodeKind) -> u64 {
        let has_gpus = u64::from(kind.gpus) >= self.gres.gpus_per_node.max(self.gres.gpus_per_task);
        match self.memory {
            _ if !has_gpus => 0,
            Memory::PerNode(size) if size > kind.memory_mb => 0,
            Memory::PerCpu(size) => {
                (u64::from(kind.memory_mb / size.max(1)) * self.thread_factor).min(kind.cpus.into())
            }
            _ => kind.cpus.into(),
        }
    }

    /// The job's share of `nodes`, which Slurm has chosen for it.
    pub fn split_among(&self, nodes: &[NodeKind]) -> NodeSplit {
        nodes.iter().fold(self.split(nodes.len().max(1) as u64), |split, node| node.clamp(split))
    }

    fn accepts_node_count(&self, count: u64) -> bool {
        self.node_counts.is_none_or(|counts| counts.contains(saturate_u32(count)))
    }

    fn split(&self, nodes: u64) -> NodeSplit {
        let tasks = self.tasks.div_ceil(nodes).max(self.tasks_per_node).max(1);
        let gpus = (self.gres.gpus_per_task.saturating_mul(tasks))
            .max(self.count_gpus(nodes).div_ceil(nodes));
        let for_tasks = if self.is_overcommitted { 1 } else { tasks };
        let used_cpus = (for_tasks.saturating_mul(self.cpus_per_task))
            .max(gpus.saturating_mul(self.cpus_per_gpu))
            .max(self.cpus_per_node)
            .max(self.cpus.div_ceil(nodes));
        let cpus = self.round_to_cores(used_cpus);
        let (totals, memory_mb) = (self.compute_totals(nodes), self.compute_memory(1, cpus, gpus));
        let is_even = totals.cpus >= cpus * nodes && totals.gpus >= gpus.saturating_mul(nodes);
        NodeSplit {
            nodes: saturate_u32(nodes),
            cpus: saturate_u32(cpus),
            memory: memory_mb.map_or(Memory::All, |size| Memory::PerNode(saturate_u32(size))),
            gpus: u16::try_from(gpus).unwrap_or(u16::MAX),
            totals: (!is_even).then_some(totals),
        }
    }

    fn compute_totals(&self, nodes: u64) -> Totals {
        let gpus = self.count_gpus(nodes);
        let tasks = match self.is_overcommitted {
            true => nodes,
            false => self.tasks.max(self.tasks_per_node.max(1) * nodes),
        };
        let used_cpus = (tasks.saturating_mul(self.cpus_per_task))
            .max(gpus.saturating_mul(self.cpus_per_gpu))
            .max(self.cpus);
        let cpus =
            self.round_to_cores(used_cpus).max(self.round_to_cores(self.cpus_per_node) * nodes);
        Totals { cpus, memory_mb: self.compute_memory(nodes, cpus, gpus), gpus }
    }

    /// The GPUs of the whole job.
    fn count_gpus(&self, nodes: u64) -> u64 {
        let GresRequest { gpus_per_job, gpus_per_node, gpus_per_task, .. } = *self.gres;
        let for_tasks = gpus_per_task.saturating_mul(self.tasks.max(nodes));
        gpus_per_job.max(gpus_per_node.saturating_mul(nodes)).max(for_tasks)
    }

    fn round_to_cores(&self, used_cpus: u64) -> u64 {
        u64::from(saturate_u32(used_cpus.saturating_mul(self.thread_factor)))
            .next_multiple_of(self.allocation_unit)
    }

    /// `None` means all the memory of each node. A partition's per-GPU default cannot be
    /// distinguished from the user's own value, so the larger amount is used.
    fn compute_memory(&self, nodes: u64, cpus: u64, gpus: u64) -> Option<u64> {
        let for_gpus = gpus.saturating_mul(self.memory_per_gpu);
        Some(for_gpus.max(match self.memory {
            Memory::PerCpu(size) => (cpus / self.thread_factor).saturating_mul(size.into()),
            Memory::PerNode(size) => nodes.saturating_mul(size.into()),
            _ if for_gpus > 0 => 0,
            _ => return None,
        }))
    }
}

fn saturate_u32(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

/// `squeue` prints per-CPU and per-node memory in the same format; the total distinguishes them.
fn infer_memory_request(row: &JobRow, config: &Config, totals: &Tres) -> Memory {
    let size = parse_megabytes(row.get_raw(Field::Memory));
    let is_total = |count: Option<u64>| count.and_then(|n| n.checked_mul(size)) == totals.memory_mb;
    let is_default = config.get_number("DefMemPerCPU") == Some(size);
    match (is_total(totals.cpus), is_total(totals.nodes)) {
        _ if size == 0 => Memory::All,
        (true, false) => Memory::PerCpu(saturate_u32(size)),
        (false, true) => Memory::PerNode(saturate_u32(size)),
        _ if is_default => Memory::PerCpu(saturate_u32(size)),
        _ => Memory::PerNode(saturate_u32(size)),
    }
}
