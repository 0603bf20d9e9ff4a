//! Imports partitions, and lists their settings that a policy cannot express.

use slotwise_core::policy::{ExternalRules, Partition};

use super::builder::{NOT_IN_POLICY, PolicyBuilder, format_duration, matches_any};
use super::settings::{DEFAULT_SIZE, POWER_SAVING, explain_select_option};
use crate::slurm_conf::SlurmConf;

const IMPORTED_KEYS: [&str; 17] = [
    "PartitionName",
    "Nodes",
    "Default",
    "MaxTime",
    "DefaultTime",
    "DefMemPerCPU",
    "PriorityTier",
    "Priority",
    "TRESBillingWeights",
    "AllowAccounts",
    "AllowGroups",
    "AllowQos",
    "DenyAccounts",
    "DenyQos",
    "QOS",
    "MinNodes",
    "MaxNodes",
];

/// Values that leave a setting at its default or disable it.
const DEFAULT_VALUES: [&str; 11] =
    ["", "no", "off", "none", "all", "up", "unlimited", "infinite", "0", "n/a", "(null)"];

pub(super) fn import_partitions(
    conf: &SlurmConf,
    rules: &ExternalRules,
    builder: &mut PolicyBuilder,
) {
    let mut partitions = rules.remove_own_limits(conf.partitions.clone());
    for line in &conf.partition_lines {
        let name = line.get_leading_value("PartitionName").unwrap_or_default();
        if let Some(mut partition) = partitions.remove(name) {
            if partition
                .nodes
                .take_if(|list| list.0.is_empty() && conf.has_dynamic_nodes())
                .is_some()
            {
                let reason = "its nodes are dynamic, so it is given all nodes";
                builder.record_omission(line, format!("Nodes of partition {name}"), reason);
            }
            import_limits(name, &partition, builder);
        }
        for (key, value) in line.pairs.iter().filter(|(key, _)| !matches_any(key, &IMPORTED_KEYS)) {
            if let Some(reason) = explain_omission(conf, key, value) {
                builder.record_omission(line, format!("{key}={value} of partition {name}"), reason);
            }
        }
    }
}

/// `None` if the setting has no effect on scheduling.
fn explain_omission(conf: &SlurmConf, key: &str, value: &str) -> Option<&'static str> {
    let value = value.to_ascii_lowercase();
    Some(match (&*key.to_ascii_lowercase(), &*value) {
        ("overtimelimit", "unlimited" | "infinite") => {
            "jobs are assumed to end at their time limit"
        }
        ("priorityjobfactor", "1") | ("hidden" | "cpubind" | "disablerootjobs", _) => return None,
        _ if matches_any(&value, &DEFAULT_VALUES) => return None,
        ("selecttypeparameters", _) => return value.split(',').find_map(explain_select_option),
        ("oversubscribe" | "shared", "exclusive") | ("exclusive", "node") => NOT_IN_POLICY,
        ("oversubscribe" | "shared", "force:1") => {
            "jobs of different partitions do not share cores"
        }
        ("oversubscribe" | "shared", _) if conf.has_item("PreemptMode", &["GANG"]) => {
            "jobs are not gang-scheduled, so one runs on a core at a time"
        }
        ("oversubscribe" | "shared", _) if value.starts_with("force") => {
            "a replay multiplies the cores of the nodes that only such partitions have"
        }
        ("oversubscribe" | "shared", _) => "no job shares its cores, even if it offers to",
        ("exclusive" | "exclusiveuser" | "exclusivetopo", _) => "any jobs may share a node",
        ("maxmempercpu", _) => NOT_IN_POLICY,
        ("maxcpuspernode", _) => "a replay caps a node's cores at the sum over its partitions",
        ("defcpupergpu" | "defmempergpu" | "defmempernode", _) => DEFAULT_SIZE,
        ("state", _) => "the partition is taken to be up",
        ("priorityjobfactor", _) => "a partition has a tier here, and no weight",
        ("preemptmode" | "gracetime", _) => "only jobs in a QOS that sets `preempt` are preempted",
        ("suspendtime" | "suspendtimeout" | "resumetimeout" | "powerdownonidle", _) => POWER_SAVING,
        _ => "a partition has no such setting",
    })
}

fn import_limits(name: &str, partition: &Partition, builder: &mut PolicyBuilder) {
    let table = ["partitions", name];
    builder.declare_table(&table);
    let string_settings = [
        ("nodes", partition.nodes.clone().map(String::from), ""),
        ("max_time", partition.max_time.map(format_duration), "MaxTime"),
        ("default_time", partition.default_time.map(format_duration), "DefaultTime"),
        (
            "default_memory_per_cpu",
            partition.default_memory_per_cpu.map(String::from),
            "DefMemPerCPU",
        ),
    ];
    for (key, value, source) in string_settings {
        value.into_iter().for_each(|value| _ = builder.set(&table, key, value, source));
    }
    if partition.default {
        builder.set(&table, "default", true, "");
    }
    if partition.tier != 0 {
        builder.set(
            &table,
            "tier",
            i64::from(partition.tier),
            "PriorityTier, minus Slurm's default of 1",
        );
    }
}
