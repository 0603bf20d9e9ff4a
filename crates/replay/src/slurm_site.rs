//! Applies a `slurm.conf` to a replay: which nodes are capacity, and how jobs are sized.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use slotwise_core::{Name, hostlist};
use slotwise_formats::ReadError;
use slotwise_formats::import::{self, Omission};
use slotwise_formats::slurm_conf::{AllocationRules, Line, SlurmConf, read_gres_conf_beside};
use slotwise_formats::trace::{Shape, Trace};

#[derive(Clone, Debug)]
pub struct SlurmSite {
    /// The settings that affect scheduling and that the replay does not model.
    pub omissions: Vec<Omission>,
    /// How the file's settings change the cluster or the jobs.
    pub notes: Vec<String>,
    /// The nodes that are no capacity.
    pub(crate) excluded_nodes: BTreeSet<Name>,
    down_nodes: BTreeSet<Name>,
    rules_by_partition: BTreeMap<Name, AllocationRules>,
    default_rules: AllocationRules,
}

impl SlurmSite {
    pub(crate) fn new(conf: &SlurmConf, path: &Path) -> Result<SlurmSite, ReadError> {
        let mut rules_by_partition = BTreeMap::new();
        let mut default_rules = conf.parse_allocation_rules(&Line::default())?;
        for line in &conf.partition_lines {
            let name = line.get_leading_value("PartitionName").unwrap_or_default();
            let rules = conf.parse_allocation_rules(line)?;
            if line.is_yes("Default") || conf.partition_lines.len() == 1 {
                default_rules = rules.clone();
            }
            rules_by_partition.insert(name.into(), rules);
        }
        let mut site = SlurmSite {
            omissions: import::list_unreplayed_settings(conf, &read_gres_conf_beside(path)?)?,
            notes: Vec::new(),
            excluded_nodes: BTreeSet::new(),
            down_nodes: conf.list_down_nodes()?,
            rules_by_partition,
            default_rules,
        };
        site.exclude_nodes(conf.list_nodes_outside_partitions(), "are in no partition");
        let resized = conf.list_schedulable_nodes()?.into_iter().zip(&conf.nodes);
        let resized = Vec::from_iter(resized.filter(|(a, b)| a.cpus != b.cpus).map(|it| it.0.name));
        if !resized.is_empty() {
            let names = hostlist::compress(&resized);
            site.notes.push(format!("The cores of {names} count as oversubscribed or capped."));
        }
        Ok(site)
    }

    fn exclude_nodes(&mut self, mut names: BTreeSet<Name>, cause: &str) {
        names.retain(|name| !self.excluded_nodes.contains(name));
        if !names.is_empty() {
            let list = hostlist::compress(&Vec::from_iter(names.iter().cloned()));
            self.notes.push(format!("Left out, as they {cause}: {list}."));
            self.excluded_nodes.append(&mut names);
        }
    }

    /// A node that is down today was capacity if a job of `trace` ran on it.
    pub(crate) fn exclude_down_nodes(&mut self, trace: &Trace, node_count: usize) {
        let mut unused = std::mem::take(&mut self.down_nodes);
        let lists = trace.jobs.iter().filter_map(|job| job.recorded.as_ref()?.nodes.as_ref());
        for list in BTreeSet::from_iter(lists.filter(|_| !unused.is_empty())) {
            hostlist::expand(list).into_iter().flatten().for_each(|name| _ = unused.remove(&name));
        }
        // Some sites define every node as down, and resume each once it has registered.
        if unused.union(&self.excluded_nodes).count() < node_count {
            self.exclude_nodes(unused, "are down in slurm.conf and ran no job");
        }
    }

    pub(crate) fn size_jobs(&mut self, trace: &mut Trace) {
        // Accounting records the sizes that Slurm allocated, and other traces the requests.
        let has_requests = !trace.format.is_accounting();
        let mut ignores_memory = false;
        for job in &mut trace.jobs {
            let partition = job.partition.as_deref().and_then(|list| list.split(',').next());
            let rules = partition.and_then(|name| self.rules_by_partition.get(name));
            let (rules, shape) = (rules.unwrap_or(&self.default_rules), &mut job.shape);
            if has_requests {
                round_up_cpus(shape, rules);
            }
            shape.exclusive |= rules.is_exclusive;
            if !rules.is_memory_consumable {
                ignores_memory |= std::mem::take(&mut shape.memory_mb) > 0;
            }
        }
        if ignores_memory {
            self.notes.push("Memory is not consumable in slurm.conf, so it blocks no job.".into());
        }
    }
}

fn round_up_cpus(shape: &mut Shape, rules: &AllocationRules) {
    let cpus_for_memory = rules.max_memory_per_cpu.map_or(0, |max| shape.memory_mb.div_ceil(max));
    let cpus = shape.cpus.max(cpus_for_memory);
    shape.cpus = cpus.checked_next_multiple_of(rules.cpu_multiple).unwrap_or(cpus);
}
