//! How Slurm sizes a job, and how much of each node it hands out.

use std::collections::{BTreeMap, BTreeSet};

use slotwise_core::policy::{Megabytes, NodeList};
use slotwise_core::{Name, Node, hostlist};

use super::node::CpuLayout;
use super::{Line, SlurmConf};
use crate::ReadError;

/// Slurm's count for `OverSubscribe=FORCE`.
const DEFAULT_JOBS_PER_CPU: u32 = 4;
/// Stands for the unlimited sharing of `CR_Memory`.
const UNLIMITED_JOBS_PER_CPU: u32 = 64;
const UNITS: [&str; 7] = [
    "cr_cpu",
    "cr_cpu_memory",
    "cr_core",
    "cr_core_memory",
    "cr_socket",
    "cr_socket_memory",
    "cr_memory",
];
const DOWN_STATES: [&str; 6] = ["DOWN", "DRAIN", "DRAINED", "FAIL", "FAILING", "FUTURE"];

/// The settings that size the jobs of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllocationRules {
    /// If false, jobs share a node's memory without limit, whatever they request.
    pub is_memory_consumable: bool,
    /// Every job gets whole nodes.
    pub is_exclusive: bool,
    /// On each node a job gets a multiple of this many CPUs: a core's or a socket's.
    pub cpu_multiple: u32,

    /// A job that requests more gets more CPUs.
    pub max_memory_per_cpu: Option<u32>,
}

impl SlurmConf {
    /// The rules of the partition that `line` defines, or with an empty line those of the cluster.
    pub fn parse_allocation_rules(&self, line: &Line) -> Result<AllocationRules, ReadError> {
        const KEY: &str = "SelectTypeParameters";
        let is_linear = self.has_item("SelectType", &["select/linear"]);
        let is_unit = |option: &String| UNITS.contains(&option.as_str());
        let find_unit = |line: &Line| line.get_list(KEY).map(str::to_lowercase).find(is_unit);
        let cluster_unit = self.find_setting_line(KEY).and_then(find_unit);
        // A partition's value applies only if the cluster allocates cores or sockets.
        let may_override = cluster_unit.as_ref().is_none_or(|it| !it.starts_with("cr_cpu"));
        let unit = find_unit(line).filter(|_| may_override && !is_linear).or(cluster_unit);

        Ok(AllocationRules {
            is_memory_consumable: unit.as_ref().map_or(!is_linear, |it| it.ends_with("memory")),
            is_exclusive: is_linear && self.parse_jobs_per_cpu(line)? == 1
                || get_sharing(line).eq_ignore_ascii_case("EXCLUSIVE")
                || line.get("Exclusive").is_some_and(|it| it.eq_ignore_ascii_case("NODE")),
            cpu_multiple: self.find_cpu_multiple(line, unit.as_deref().unwrap_or_default())?,

            max_memory_per_cpu: self
                .parse_memory_per_cpu(line, "MaxMemPerCPU", "MaxMemPerNode")?
                .map(|size| size.0.try_into().unwrap_or(u32::MAX)),
        })
    }

    /// The partition's value of `key`, or else the cluster's unless the partition sets
    /// `per_node_key`. `None` for 0 and `UNLIMITED`.
    pub(super) fn parse_memory_per_cpu(
        &self,
        partition: &Line,
        key: &str,
        per_node_key: &str,
    ) -> Result<Option<Megabytes>, ReadError> {
        let is_own = partition.get_any(&[key, per_node_key]).is_some();
        let line = self.find_setting_line(key).filter(|_| !is_own).unwrap_or(partition);
        Ok(line.parse_limit(key, str::parse::<Megabytes>)?.filter(|size| size.0 > 0))
    }

    /// The smallest allocation unit among the partition's nodes.
    fn find_cpu_multiple(&self, partition: &Line, unit: &str) -> Result<u32, ReadError> {
        let members = self.get_members(partition).map(|it| BTreeSet::from_iter(&it.0));
        let mut multiples = Vec::new();
        for line in &self.node_lines {
            let names = line.parse_value("NodeName", hostlist::expand)?.unwrap_or_default();
            if members.as_ref().is_none_or(|members| names.iter().any(|it| members.contains(it))) {
                let layout = CpuLayout::parse(line)?;
                multiples.push(match unit.trim_end_matches("_memory") {
                    "cr_core" => layout.cpus_per_core,
                    "cr_socket" => layout.cpus_per_socket,
                    _ => 1,
                });
            }
        }
        Ok(multiples.into_iter().min().unwrap_or(1).max(1))
    }

    /// `None` means all nodes.
    fn get_members(&self, partition: &Line) -> Option<&NodeList> {
        self.partitions.get(partition.get_leading_value("PartitionName")?)?.nodes.as_ref()
    }

    /// How many jobs of the partition may run on one CPU at once. Under gang scheduling they take
    /// turns, so only one does.
    fn parse_jobs_per_cpu(&self, partition: &Line) -> Result<u32, ReadError> {
        let is_linear = self.has_item("SelectType", &["select/linear"]);
        if self.has_item("SelectTypeParameters", &["CR_Memory"]) && !is_linear {
            return Ok(UNLIMITED_JOBS_PER_CPU);
        }
        let sharing = get_sharing(partition);
        let (mode, count) = sharing.split_once(':').map_or((sharing, None), |(a, b)| (a, Some(b)));
        if !mode.eq_ignore_ascii_case("FORCE") || self.has_item("PreemptMode", &["GANG"]) {
            return Ok(1);
        }
        let error = || partition.build_error(format!("OverSubscribe: {sharing:?} has no count"));
        let count = count.map_or(Ok(DEFAULT_JOBS_PER_CPU), |it| it.parse().map_err(|_| error()))?;
        Ok(count.clamp(1, UNLIMITED_JOBS_PER_CPU))
    }

    /// Returns `nodes` with the CPUs that jobs can hold together: more with `OverSubscribe=FORCE`,
    /// and fewer with `MaxCPUsPerNode`. Where partitions overlap, the least oversubscription applies,
    /// and their maximums add up.
    pub fn list_schedulable_nodes(&self) -> Result<Vec<Node>, ReadError> {
        let mut rules_by_node: BTreeMap<&Name, (u32, u32)> = BTreeMap::new();
        for line in &self.partition_lines {
            let jobs_per_cpu = self.parse_jobs_per_cpu(line)?;
            let max_cpus = line.parse_number("MaxCPUsPerNode")?.unwrap_or(u32::MAX);
            for name in self.iter_members(line) {
                let (factor, total) = rules_by_node.entry(name).or_insert((jobs_per_cpu, 0));
                (*factor, *total) = (jobs_per_cpu.min(*factor), total.saturating_add(max_cpus));
            }
        }
        let resize = |node: &Node| {
            let (factor, max_cpus) =
                rules_by_node.get(&node.name).copied().unwrap_or((1, u32::MAX));
            Node { cpus: node.cpus.min(max_cpus.max(1)).saturating_mul(factor), ..node.clone() }
        };
        Ok(self.nodes.iter().map(resize).collect())
    }

    fn iter_members(&self, partition: &Line) -> impl Iterator<Item = &Name> {
        let members = self.get_members(partition);
        let all_nodes = self.nodes.iter().filter(move |_| members.is_none()).map(|node| &node.name);
        members.into_iter().flat_map(|list| &list.0).chain(all_nodes)
    }

    /// Such as login nodes. Empty if there are no partitions.
    pub fn list_nodes_outside_partitions(&self) -> BTreeSet<Name> {
        let members: BTreeSet<&Name> =
            self.partition_lines.iter().flat_map(|line| self.iter_members(line)).collect();
        let names = self.nodes.iter().map(|node| &node.name);
        names.filter(|name| !members.is_empty() && !members.contains(name)).cloned().collect()
    }

    /// The nodes that their `State=` or a `DownNodes=` line takes out of service.
    pub fn list_down_nodes(&self) -> Result<BTreeSet<Name>, ReadError> {
        let is_down = |state: &str| DOWN_STATES.iter().any(|down| state.eq_ignore_ascii_case(down));
        let mut names = BTreeSet::new();
        for (lines, key, default_state) in
            [(&self.node_lines, "NodeName", "UNKNOWN"), (&self.settings, "DownNodes", "DOWN")]
        {
            for line in lines.iter().filter(|it| is_down(it.get("State").unwrap_or(default_state)))
            {
                names.extend(line.parse_value(key, hostlist::expand)?.unwrap_or_default());
            }
        }
        let defined = self.nodes.iter().map(|node| &node.name);
        Ok(defined.filter(|name| names.contains(*name)).cloned().collect())
    }
}

/// `Shared` is the former name of `OverSubscribe`.
fn get_sharing(partition: &Line) -> &str {
    partition.get_any(&["OverSubscribe", "Shared"]).unwrap_or_default()
}
