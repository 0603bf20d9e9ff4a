//! A partition, as `scontrol show partition` prints it.

use std::collections::HashMap;

use slotwise_core::policy::{NodeList, Partition};
use slotwise_core::{Memory, NodeId};
use slotwise_engine::JobDefaults;

use super::cluster_state::ClusterState;
use super::config::Config;
use super::scontrol_line::ScontrolLine;
use super::values::parse_time_limit;

pub struct PartitionInfo {
    pub rules: Partition,
    pub members: Vec<NodeId>,
    /// One member of each distinct size and set of features, with the number of such members.
    pub node_kinds: Vec<(NodeId, u64)>,
    /// Whether every job is allocated whole nodes.
    pub exclusive: bool,
    /// The partition's `TRESBillingWeights`.
    pub billing: String,
    pub defaults: JobDefaults,
    pub preempt_mode: String,
    /// A setting that the plan cannot honour, so that the partition is not steered.
    pub unsupported_setting: Option<String>,
    /// The settings that have no effect on a steered job.
    pub ignored_settings: Vec<String>,
}

impl PartitionInfo {
    /// `site` must have its configuration and nodes.
    pub fn parse(line: ScontrolLine, site: &ClusterState) -> PartitionInfo {
        let members = NodeList::resolve(Some(&NodeList(line.get_nodes())), &site.cluster);
        let names = members.iter().map(|id| site.cluster.node(*id).name.clone());
        PartitionInfo {
            rules: Partition {
                nodes: Some(NodeList(names.collect())),
                default: line.get("Default") == "YES",
                tier: line.get_number::<i16>("PriorityTier").unwrap_or(i16::MAX) - 1,
                max_time: parse_time_limit(line.get("MaxTime")),
                default_time: parse_time_limit(line.get("DefaultTime")),
                ..Partition::default()
            },
            node_kinds: count_node_kinds(&members, site),
            exclusive: line.get("OverSubscribe") == "EXCLUSIVE" || line.get("Exclusive") == "NODE",
            billing: line.get("TRESBillingWeights").into(),
            defaults: parse_job_defaults(line, &site.config),
            preempt_mode: line.get("PreemptMode").into(),
            unsupported_setting: find_unsupported_setting(line, &site.config).or_else(|| {
                let has_hidden_nodes =
                    site.config.hides_cloud_nodes() && line.get_nodes().len() > members.len();
                has_hidden_nodes.then(|| "cloud nodes that only PrivateData=cloud shows".into())
            }),
            ignored_settings: list_ignored_settings(line, &site.config),
            members,
        }
    }
}

fn count_node_kinds(members: &[NodeId], site: &ClusterState) -> Vec<(NodeId, u64)> {
    let mut kinds = HashMap::new();
    for id in members {
        let (node, threads) = (site.cluster.node(*id), site.nodes[id.index()].threads_per_core);
        let key = (node.cpus, node.memory_mb, &node.gpus, &node.gres, &node.features, threads);
        kinds.entry(key).or_insert((*id, 0)).1 += 1;
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_unstable();
    kinds
}

/// Each of these makes Slurm fit jobs on a node by a rule that the plan does not have.
fn find_unsupported_setting(line: ScontrolLine, config: &Config) -> Option<String> {
    let is_by_socket = |value: &str| value.to_uppercase().contains("CR_SOCKET");
    let is_unsupported = |key: &&str| match (*key, line.get(key)) {
        ("OverSubscribe", value) => value.starts_with("FORCE") && value != "FORCE:1",
        ("SelectTypeParameters", value) => is_by_socket(value),
        ("MaxCPUsPerNode" | "MaxCPUsPerSocket", value) => value.parse::<u32>().is_ok(),
        (_, value) => ["YES", "USER", "TOPO"].contains(&value),
    };
    let keys = [
        "OverSubscribe",
        "SelectTypeParameters",
        "MaxCPUsPerNode",
        "MaxCPUsPerSocket",
        "Exclusive",
        "ExclusiveUser",
        "ExclusiveTopo",
    ];
    let inherits_allocation_unit = !line.get("SelectTypeParameters").contains("CR_");
    let cluster_settings = [
        (
            "SelectTypeParameters",
            inherits_allocation_unit && is_by_socket(config.get("SelectTypeParameters")),
        ),
        ("MCSParameters", config.get("MCSParameters").split([',', ':']).any(|it| it == "select")),
        ("PreemptMode", config.has_item("PreemptMode", "WITHIN")),
    ];
    let own = keys.into_iter().find(is_unsupported).map(|key| (key, line.get(key)));
    let inherited = cluster_settings
        .into_iter()
        .find_map(|(key, is_set)| is_set.then(|| (key, config.get(key))));
    own.or(inherited).map(|(key, value)| format!("{key}={value}"))
}

fn list_ignored_settings(line: ScontrolLine, config: &Config) -> Vec<String> {
    let sharing = line.get("OverSubscribe");
    let settings = [
        (format!("OverSubscribe={sharing}"), sharing.starts_with("YES") && sharing != "YES:1"),
        (
            "LLN".into(),
            line.get("LLN") == "YES" || config.has_item("SelectTypeParameters", "CR_LLN"),
        ),
    ];
    settings.into_iter().filter_map(|(setting, is_set)| is_set.then_some(setting)).collect()
}

/// Returns the partition's job defaults, falling back to the cluster's.
fn parse_job_defaults(line: ScontrolLine, config: &Config) -> JobDefaults {
    let get_gpu_default = |key: &str| {
        let items = line.get_items("JobDefaults").chain(config.get_items("JobDefaults"));
        let values = items.filter_map(|item| item.strip_prefix(key)?.strip_prefix('='));
        values.chain([config.get(key)]).find_map(|value| value.parse().ok())
    };
    let get_cluster_default = |key| config.get_number(key)?.try_into().ok();
    let memory = (line.get_number("DefMemPerCPU").map(Memory::PerCpu))
        .or(line.get_number("DefMemPerNode").map(Memory::PerNode))
        .or(get_cluster_default("DefMemPerCPU").map(Memory::PerCpu))
        .or(get_cluster_default("DefMemPerNode").map(Memory::PerNode));
    let is_memory_consumable = config.is_memory_consumable();
    JobDefaults {
        cpus_per_gpu: get_gpu_default("DefCpuPerGPU").unwrap_or(0),
        memory: if is_memory_consumable {
            memory.unwrap_or(Memory::All)
        } else {
            Memory::PerNode(0)
        },
        memory_per_gpu: get_gpu_default("DefMemPerGPU").filter(|_| is_memory_consumable),
    }
}
