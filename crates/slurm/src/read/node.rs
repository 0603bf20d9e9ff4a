//! A node, as `scontrol show node` prints it.

use slotwise_core::{Cluster, Name, Node, NodeState};
use slotwise_formats::gres::NodeGres;
use slotwise_model::NodeStateReason;

use super::scontrol_line::ScontrolLine;
use super::values::parse_time;

/// What Slurm knows about a node beyond its hardware.
pub struct NodeInfo {
    pub allocated_cpus: i32,
    pub threads_per_core: u32,
    pub scratch_mb: u64,
    pub is_powered_down: bool,
    pub unavailability: Option<(NodeState, NodeStateReason)>,
}

pub fn parse_node(line: ScontrolLine) -> Result<Node, Box<dyn std::error::Error>> {
    let memory = |key| line.get_number::<u32>(key).unwrap_or(0);
    let NodeGres { gpus, mut gres, unsupported } = line.get("Gres").parse()?;
    // Slurm divides the GPUs, and the plan only counts the shares.
    gres.extend(unsupported.into_iter().map(|(gres, _)| gres).filter(|it| it.id.is_gpu_share()));
    let node = Node {
        name: line.get("NodeName").into(),
        cpus: line.get_number("CPUEfctv").or(line.get_number("CPUTot")).unwrap_or(0),
        memory_mb: memory("RealMemory").saturating_sub(memory("MemSpecLimit")),
        gpus,
        gres,
        features: line.get_items("AvailableFeatures").map(Name::from).collect(),
        weight: line.get_number("Weight").unwrap_or(0),
    };
    Cluster::new(vec![node.clone()])?;
    Ok(node)
}

pub fn parse_node_info(line: ScontrolLine) -> NodeInfo {
    let has_state =
        |states: &[&str]| line.get("State").split('+').any(|flag| states.contains(&flag));
    let is_off_or_booting = has_state(&["POWERED_DOWN", "POWER_UP", "POWERING_UP"]);
    // A node that is off or booting does not respond, and Slurm still gives it jobs.
    let is_unresponsive = has_state(&["NOT_RESPONDING", "UNKNOWN"]) && !is_off_or_booting;
    let state = if has_state(&["DOWN", "FUTURE", "ERROR", "INVALID_REG"]) {
        Some(NodeState::Down)
    } else if has_state(&["DRAIN", "FAIL", "REBOOT_ISSUED", "POWER_DOWN", "POWERING_DOWN"]) {
        Some(if is_unresponsive { NodeState::Down } else { NodeState::Drained })
    } else {
        is_unresponsive.then_some(NodeState::Down)
    };
    let default_reason =
        || NodeStateReason { text: line.get("State").to_lowercase(), ..NodeStateReason::default() };
    NodeInfo {
        allocated_cpus: line.get_number("CPUAlloc").unwrap_or(0),
        threads_per_core: line.get_number("ThreadsPerCore").unwrap_or(1),
        scratch_mb: line.get_number("TmpDisk").unwrap_or(0),
        is_powered_down: has_state(&["POWERED_DOWN"]),
        unavailability: state
            .map(|state| (state, parse_state_reason(line).unwrap_or_else(default_reason))),
    }
}

/// Parses `Reason=bad disk [root@1799103053]`.
fn parse_state_reason(line: ScontrolLine) -> Option<NodeStateReason> {
    let reason = line.0.split_once(" Reason=")?.1;
    reason.match_indices(" [").find_map(|(index, _)| {
        let (by, when) = reason[index + 2..].split_once(']')?.0.split_once('@')?;
        Some(NodeStateReason {
            text: reason[..index].into(),
            by: by.into(),
            time: parse_time(when)?,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_may_have_many_gpu_types_and_shares() {
        let line = "NodeName=mig CPUTot=8 Gres=gpu:a:1,gpu:b:1,gpu:c:1,gpu:d:1,gpu:e:1,shard:10";
        let node = parse_node(ScontrolLine(line)).unwrap();
        assert_eq!((node.gpus.len(), node.gres[0].to_string()), (5, "shard:10".into()));
    }

    #[test]
    fn booting_node_is_available() {
        let line = ScontrolLine("NodeName=c1 State=MIXED+CLOUD+NOT_RESPONDING+POWERING_UP");
        assert_eq!(parse_node_info(line).unavailability, None);
    }
}
