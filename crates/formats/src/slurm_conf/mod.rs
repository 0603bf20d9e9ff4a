//! Parses the nodes, partitions and other settings of `slurm.conf`.

mod allocation;
mod line;
mod node;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use slotwise_core::policy::{NodeList, Partition};
use slotwise_core::{Cluster, Duration, Name, Node, hostlist};

pub use allocation::AllocationRules;
pub use line::{Line, parse_lines, read_gres_conf_beside, read_lines};
pub use node::{parse_node_gres, parse_node_line, parse_node_spec};

use crate::{ReadError, duration, license};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlurmConf {
    /// In Slurm's selection order: by `Weight`, then by order of definition.
    pub nodes: Vec<Node>,
    /// The `NodeName=` lines, with the values inherited from `NodeName=DEFAULT`.
    pub node_lines: Vec<Line>,
    /// Each partition's nodes, tier, time limits and default memory. Access lists are only in
    /// `partition_lines`.
    pub partitions: BTreeMap<Name, Partition>,
    /// The `PartitionName=` lines, with the values inherited from `PartitionName=DEFAULT`.
    pub partition_lines: Vec<Line>,
    /// The count of each license in `Licenses=`. Remote licenses are only in Slurm's database.
    pub licenses: BTreeMap<Name, u32>,
    /// All other lines.
    pub settings: Vec<Line>,
}

impl SlurmConf {
    pub fn read(path: &Path) -> Result<SlurmConf, ReadError> {
        SlurmConf::from_lines(read_lines(path)?).map_err(|error| error.in_file(path))
    }

    pub fn from_lines(lines: Vec<Line>) -> Result<SlurmConf, ReadError> {
        let mut conf = SlurmConf::default();
        let (mut node_defaults, mut partition_defaults) = (Line::default(), Line::default());
        for line in lines {
            let (name, defaults, declared) =
                match (line.get_leading_value("NodeName"), line.get_leading_value("PartitionName"))
                {
                    (Some(name), _) => (name, &mut node_defaults, &mut conf.node_lines),
                    (_, Some(name)) => (name, &mut partition_defaults, &mut conf.partition_lines),
                    _ => {
                        conf.settings.push(line);
                        continue;
                    }
                };
            if name.eq_ignore_ascii_case("DEFAULT") {
                *defaults = line.with_defaults(defaults);
            } else {
                declared.push(line.with_defaults(defaults));
            }
        }
        conf.nodes = conf.parse_nodes_by_weight()?;
        if let Some(line) = conf.find_setting_line("Licenses") {
            conf.licenses = line.parse_value("Licenses", license::parse_list)?.unwrap_or_default();
        }
        for line in &conf.partition_lines {
            let name = line.get_leading_value("PartitionName").unwrap_or_default();
            let partition = conf.parse_partition(line)?;
            if partition.default {
                conf.partitions.values_mut().for_each(|earlier| earlier.default = false);
            }
            if conf.partitions.insert(name.into(), partition).is_some() {
                return Err(line.build_error(format!("partition {name:?} is defined twice")));
            }
        }
        Ok(conf)
    }

    /// Returns the last line that sets `key`, such as `PriorityType`.
    pub fn find_setting_line(&self, key: &str) -> Option<&Line> {
        self.settings.iter().rfind(|line| line.get(key).is_some())
    }

    pub fn get_setting(&self, key: &str) -> Option<&str> {
        self.find_setting_line(key)?.get(key)
    }

    /// Whether the list that `key` is set to has any of `items`, in any letter case.
    pub fn has_item(&self, key: &str, items: &[&str]) -> bool {
        let mut listed =
            self.find_setting_line(key).into_iter().flat_map(|line| line.get_list(key));
        listed.any(|it| items.iter().any(|item| it.eq_ignore_ascii_case(item)))
    }

    /// Whether nodes that the file does not define may register.
    pub fn has_dynamic_nodes(&self) -> bool {
        self.get_setting("MaxNodeCount").is_some()
    }

    pub fn build_cluster(&self) -> Result<Cluster, ReadError> {
        if self.nodes.is_empty() && self.has_dynamic_nodes() {
            return Err(ReadError::new(
                "all nodes are dynamic: add a NodeName= line for each kind, or omit this file",
            ));
        }
        if self.nodes.is_empty() {
            return Err(ReadError::new("the file defines no nodes: there is no NodeName= line"));
        }
        Cluster::new(self.nodes.clone()).map_err(ReadError::new)
    }

    fn parse_nodes_by_weight(&self) -> Result<Vec<Node>, ReadError> {
        let mut nodes = Vec::new();
        for line in self.node_lines.iter().filter(|line| !is_future(line)) {
            nodes.extend(parse_node_line(line)?);
            if nodes.len() > hostlist::MAX_NAMES {
                return Err(
                    line.build_error(format!("there are over {} nodes", hostlist::MAX_NAMES))
                );
            }
        }
        nodes.sort_by_key(|node| node.weight);
        Ok(nodes)
    }

    fn parse_partition(&self, line: &Line) -> Result<Partition, ReadError> {
        let parse_time_limit = |key| {
            Ok::<_, ReadError>(
                line.parse_value(key, duration::parse_limit)?
                    .filter(|limit| *limit != Duration::MAX),
            )
        };

        let tier: u16 =
            line.parse_number("PriorityTier")?.or(line.parse_number("Priority")?).unwrap_or(1);
        let max_time = parse_time_limit("MaxTime")?;
        Ok(Partition {
            nodes: self.resolve_partition_nodes(line)?,
            default: line.is_yes("Default"),
            tier: (i32::from(tier) - 1).min(i16::MAX.into()) as i16,
            max_time,
            default_time: parse_time_limit("DefaultTime")?
                .map(|limit| limit.min(max_time.unwrap_or(limit))),
            default_memory_per_cpu: self.parse_memory_per_cpu(
                line,
                "DefMemPerCPU",
                "DefMemPerNode",
            )?,
            ..Partition::default()
        })
    }

    /// Returns a partition's nodes, with node sets expanded. `None` means all nodes.
    fn resolve_partition_nodes(&self, line: &Line) -> Result<Option<NodeList>, ReadError> {
        let mut listed = BTreeSet::new();
        for name in line.parse_value("Nodes", hostlist::expand)?.unwrap_or_default() {
            if name.eq_ignore_ascii_case("ALL") {
                return Ok(None);
            }
            match self.settings.iter().find(|set| set.get_leading_value("NodeSet") == Some(&name)) {
                Some(set) => listed.extend(self.expand_node_set(set)?),
                None => drop(listed.insert(name)),
            }
        }
        let names = self.nodes.iter().filter_map(|node| listed.take(&node.name)).collect();
        for future_line in self.node_lines.iter().filter(|line| is_future(line)) {
            parse_node_line(future_line)?.iter().for_each(|node| _ = listed.remove(&node.name));
        }
        match listed.first() {
            Some(name) if !self.has_dynamic_nodes() => {
                Err(line.build_error(format!("Nodes: {name:?} has no NodeName= line")))
            }
            _ => Ok(Some(NodeList(names))),
        }
    }

    fn expand_node_set(&self, set: &Line) -> Result<Vec<Name>, ReadError> {
        let mut names = set.parse_value("Nodes", hostlist::expand)?.unwrap_or_default();
        let includes_all =
            names.extract_if(.., |name| name.eq_ignore_ascii_case("ALL")).count() > 0;
        let feature = set.get_any(&["Feature", "Features"]).map(Name::from);
        let is_member = |node: &&Node| {
            includes_all || feature.as_ref().is_some_and(|f| node.features.contains(f))
        };
        names.extend(self.nodes.iter().filter(is_member).map(|node| node.name.clone()));
        Ok(names)
    }
}

fn is_future(line: &Line) -> bool {
    line.get("State").is_some_and(|state| state.eq_ignore_ascii_case("FUTURE"))
}

#[cfg(test)]
mod tests;
