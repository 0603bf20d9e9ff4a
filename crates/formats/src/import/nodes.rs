//! Lists the settings of nodes and of `gres.conf` that a policy cannot express.

use slotwise_core::{GresId, Name, Node, hostlist};

use super::builder::{NOT_IN_POLICY, PolicyBuilder, matches_any};
use super::resources::NOT_ON_ANY_NODE;
use super::settings::POWER_SAVING;
use crate::ReadError;
use crate::gres::UnsupportedGres;
use crate::slurm_conf::{Line, SlurmConf, parse_node_gres};

/// The keys of a node's hardware, which each engine reads for itself, and of its address.
const HARDWARE_KEYS: &str = "NodeName NodeHostname NodeAddr BcastAddr Port Reason CpuBind Parameters
    CPUs Procs Boards Sockets SocketsPerBoard CoresPerSocket ThreadsPerCore CoreSpecCount CpuSpecList
    RealMemory MemSpecLimit Gres Feature Features";

pub(super) fn record_omitted_settings(
    conf: &SlurmConf,
    gres: &[Line],
    builder: &mut PolicyBuilder,
) -> Result<(), ReadError> {
    let has_several_weights =
        conf.node_lines.windows(2).any(|it| it[0].get("Weight") != it[1].get("Weight"));
    for line in &conf.node_lines {
        let nodes = line.get_leading_value("NodeName").unwrap_or_default();
        for (key, value) in line
            .pairs
            .iter()
            .filter(|(key, _)| has_several_weights || !matches_any(key, &["Weight"]))
        {
            if let Some(reason) = explain_omission(key, value) {
                builder.record_omission(line, format!("{key}={value} of {nodes}"), reason);
            }
        }
        for (gres, reason) in parse_node_gres(line)?.unsupported {
            builder.record_omission(line, format!("Gres={gres} of {nodes}"), reason);
        }
    }
    let outside = Vec::from_iter(conf.list_nodes_outside_partitions());
    if let Some(line) = conf.partition_lines.first().filter(|_| !outside.is_empty()) {
        let setting = format!("no partition has {}", hostlist::compress(&outside));
        builder.record_omission(line, setting, NOT_IN_POLICY);
    }
    gres.iter().for_each(|line| record_gres_omissions(line, conf, builder));
    Ok(())
}

/// `None` if the setting has no effect on scheduling.
fn explain_omission(key: &str, value: &str) -> Option<&'static str> {
    Some(match (&*key.to_ascii_lowercase(), &*value.to_ascii_lowercase()) {
        _ if HARDWARE_KEYS.split_whitespace().any(|it| matches_any(key, &[it])) => return None,
        ("state", "unknown" | "idle") | ("tmpdisk" | "restrictedcorespergpu", "0") => return None,
        ("state", "cloud") | ("suspendtime", _) => POWER_SAVING,
        ("state" | "weight", _) => NOT_IN_POLICY,
        ("tmpdisk", _) => "a job's --tmp does not select nodes",
        ("restrictedcorespergpu", _) => "a job with no GPU may take any core",
        ("topology", _) => "placement is not topology-aware",
        _ => "this key is not known here",
    })
}

fn record_gres_omissions(line: &Line, conf: &SlurmConf, builder: &mut PolicyBuilder) {
    let Some(name) = line.get("Name") else { return };
    let untyped = GresId { name: name.into(), model: None };
    if untyped.is_gpu_share() {
        return builder.record_omission(line, format!("Name={name}"), UnsupportedGres::GpuShare);
    }
    let is_on_a_node =
        |id: &GresId| conf.nodes.iter().flat_map(Node::iter_gres).any(|it| id.includes(&it.id));
    if !untyped.is_gpu() && !is_on_a_node(&untyped) {
        return builder.record_omission(line, format!("Name={name}"), NOT_ON_ANY_NODE);
    }
    if let Some(model) = line.get("Type")
        && !is_on_a_node(&GresId { model: Some(Name::from(model)), ..untyped })
    {
        let reason = "no node in slurm.conf has this type, so these resources count as untyped";
        builder.record_omission(line, format!("Type={model}"), reason);
    }
    if line.get_list("Flags").any(|flag| matches_any(flag, &["explicit"])) {
        let reason = "an exclusive job gets every generic resource of its nodes";
        builder.record_omission(line, format!("Flags=explicit of {name}"), reason);
    }
    for key in ["Cores", "CPUs", "Links"] {
        if let Some(value) = line.get(key) {
            builder.record_omission(
                line,
                format!("{key}={value}"),
                "the scheduler counts generic resources and does not select devices",
            );
        }
    }
}
