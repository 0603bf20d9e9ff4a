//! What a job was allocated, as the job itself reports it.

use std::collections::BTreeMap;

use slotwise_core::hostlist;

/// The batch script. It writes its report to the file `$1`, and with a second argument also counts
/// the tasks of a step.
pub const JOB_SCRIPT: &str = r#"#!/bin/sh
{
    scontrol --details show job "$SLURM_JOB_ID"
    env | grep ^SLURM_
    [ -z "$2" ] || echo "StepTasks=$(srun --immediate=30 echo 2>/dev/null | wc -l)"
} >"$1.partial"
mv "$1.partial" "$1"
exec sleep 999
"#;

#[derive(Clone, Default)]
pub struct NodeAllocation {
    pub name: String,
    pub cpus: u64,
    pub tasks: u64,
    pub memory_mb: u64,
    pub gpus: u64,
    pub shards: u64,
}

pub struct Allocation {
    pub nodes: Vec<NodeAllocation>,
    /// The fields of `scontrol show job`, the environment variables and `StepTasks`.
    fields: BTreeMap<String, String>,
}

impl Allocation {
    pub fn parse(report: &str) -> Allocation {
        let (mut fields, mut nodes) = (BTreeMap::new(), Vec::new());
        // The comment holds the names of other fields.
        for line in report.lines().map(str::trim).filter(|line| !line.starts_with("AdminComment="))
        {
            let pairs = line.split(' ').filter_map(|word| word.split_once('='));
            let pairs: BTreeMap<_, _> = pairs.map(|(k, v)| (k.to_owned(), v.to_owned())).collect();
            if line.starts_with("Nodes=") {
                nodes.extend(parse_node_details(&pairs));
            } else {
                fields.extend(pairs);
            }
        }
        let get_field = |name: &str| fields.get(name).unwrap_or_else(|| panic!("{name}: {report}"));
        let names = hostlist::expand(get_field("SLURM_JOB_NODELIST")).expect("a host list");
        let cpus = expand_counts(get_field("SLURM_JOB_CPUS_PER_NODE"));
        let tasks = expand_counts(get_field("SLURM_TASKS_PER_NODE"));
        assert_eq!(names.len(), cpus.len(), "{report}");
        // With `--spread-job`, Slurm may allocate a node without CPUs, and prints no details of it.
        let build_node = |(index, name): (usize, &slotwise_core::Name)| {
            let details = nodes.iter().find(|node| node.name == **name);
            NodeAllocation {
                name: name.to_string(),
                cpus: cpus[index],
                tasks: tasks.get(index).copied().unwrap_or(0),
                ..details.cloned().unwrap_or_default()
            }
        };
        let nodes = names.iter().enumerate().map(build_node).collect();
        Allocation { nodes, fields }
    }

    /// Returns an empty string for a field that is absent.
    pub fn get_field(&self, name: &str) -> &str {
        self.fields.get(name).map(String::as_str).filter(|value| *value != "(null)").unwrap_or("")
    }

    pub fn sum_over_nodes(&self, get_amount: impl Fn(&NodeAllocation) -> u64) -> u64 {
        self.nodes.iter().map(get_amount).sum()
    }

    pub fn format_summary(&self) -> String {
        let nodes = self.nodes.iter().map(|node| {
            let NodeAllocation { name, cpus, tasks, memory_mb, gpus, .. } = node;
            format!("{name}(tasks={tasks},cpu={cpus},mem={memory_mb},gpu={gpus})")
        });
        format!("{} {}", self.get_field("Partition"), nodes.collect::<Vec<_>>().join(" "))
    }
}

/// Parses a line such as `Nodes=g[1-2] CPU_IDs=0-3 Mem=4000 GRES=gpu:a100:2(IDX:0-1)`.
fn parse_node_details(pairs: &BTreeMap<String, String>) -> Vec<NodeAllocation> {
    let count_gres = |name: &str| {
        let entry = pairs["GRES"].split_once(&format!("{name}:")).map_or("0", |(_, rest)| rest);
        let count = entry.split(['(', ',']).next().and_then(|text| text.rsplit(':').next());
        count.and_then(|count| count.parse().ok()).unwrap_or_else(|| panic!("GRES of {pairs:?}"))
    };
    let build_node = |name: slotwise_core::Name| NodeAllocation {
        name: name.to_string(),
        memory_mb: pairs["Mem"].parse().expect("a size in megabytes"),
        gpus: count_gres("gpu"),
        shards: count_gres("shard"),
        ..NodeAllocation::default()
    };
    hostlist::expand(&pairs["Nodes"]).expect("a host list").into_iter().map(build_node).collect()
}

/// Expands `4(x2),1` to `[4, 4, 1]`.
fn expand_counts(list: &str) -> Vec<u64> {
    let expand_item = |item: &str| {
        let (count, repeats) = item.trim_end_matches(')').split_once("(x").unwrap_or((item, "1"));
        vec![count.parse().expect("a count"); repeats.parse().expect("a repetition count")]
    };
    list.split(',').flat_map(expand_item).collect()
}
