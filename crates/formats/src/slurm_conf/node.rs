//! Parses the hardware description of a `NodeName=` line.

use std::collections::BTreeSet;

use slotwise_core::policy::Megabytes;
use slotwise_core::{Name, Node, hostlist};

use super::Line;
use crate::ReadError;
use crate::gres::NodeGres;

const SPEC_KEYS: [&str; 12] = [
    "NodeName",
    "CPUs",
    "Procs",
    "Boards",
    "Sockets",
    "SocketsPerBoard",
    "CoresPerSocket",
    "ThreadsPerCore",
    "RealMemory",
    "Gres",
    "Feature",
    "Features",
];

/// Parses one node from a `spec` such as `CPUs=64 RealMemory=512000 Gres=gpu:a100:8`. The name,
/// CPUs and memory default to those of `detected`; generic resources come only from `spec`.
pub fn parse_node_spec(spec: &str, detected: &Node) -> Result<Node, ReadError> {
    let line = Line::parse(spec)?;
    let is_known = |key: &str| SPEC_KEYS.iter().any(|known| key.eq_ignore_ascii_case(known));
    if let Some((key, _)) = line.pairs.iter().find(|(key, _)| !is_known(key)) {
        return Err(line.build_error(format!("{key:?} is not one of {}", SPEC_KEYS.join(", "))));
    }
    let name = line.get("NodeName").map_or_else(|| detected.name.clone(), Name::from);
    Ok(Node { name, ..parse_hardware(&line, detected)? })
}

/// Returns the nodes that a `NodeName=` line defines.
pub fn parse_node_line(line: &Line) -> Result<Vec<Node>, ReadError> {
    let slurm_defaults = Node { cpus: 1, memory_mb: 1, weight: 1, ..Node::default() };
    let node = parse_hardware(line, &slurm_defaults)?;
    let names = line.parse_value("NodeName", hostlist::expand)?.filter(|names| !names.is_empty());
    let names = names.ok_or_else(|| line.build_error("NodeName is missing"))?;
    Ok(names.into_iter().map(|name| Node { name, ..node.clone() }).collect())
}

/// Parses the `Gres=` of a node's `line`.
pub fn parse_node_gres(line: &Line) -> Result<NodeGres, ReadError> {
    Ok(line.parse_value("Gres", str::parse)?.unwrap_or_default())
}

fn parse_hardware(line: &Line, defaults: &Node) -> Result<Node, ReadError> {
    let parse_memory =
        |key| line.parse_value(key, str::parse::<Megabytes>).map(|size| size.map(|size| size.0));
    let memory_mb = parse_memory("RealMemory")?.unwrap_or(defaults.memory_mb.into());
    let memory_mb = memory_mb.saturating_sub(parse_memory("MemSpecLimit")?.unwrap_or(0));
    let layout = CpuLayout::parse(line)?;
    let NodeGres { gpus, gres, .. } = parse_node_gres(line)?;
    let features = line.get_any(&["Feature", "Features"]).unwrap_or_default().split(',');
    Ok(Node {
        name: Name::default(),
        cpus: layout
            .cpus
            .unwrap_or(defaults.cpus)
            .saturating_sub(layout.count_specialized_cpus(line)?),
        memory_mb: u32::try_from(memory_mb).unwrap_or(u32::MAX),
        gpus,
        gres,
        features: features.map(str::trim).filter(|name| !name.is_empty()).map(Name::from).collect(),
        weight: line
            .parse_number("Weight")?
            .unwrap_or(line.get("Weight").map_or(defaults.weight, |_| u32::MAX)),
    })
}

/// How a node's CPUs divide into cores and sockets.
pub(super) struct CpuLayout {
    /// `CPUs`, or else the product of the node's boards, sockets, cores and threads.
    cpus: Option<u32>,
    threads_per_core: u32,
    /// 1 if `CPUs` counts cores and not threads.
    pub cpus_per_core: u32,
    pub cpus_per_socket: u32,
}

impl CpuLayout {
    pub fn parse(line: &Line) -> Result<CpuLayout, ReadError> {
        let sockets = match line.parse_number("SocketsPerBoard")? {
            Some(sockets_per_board) => {
                Some(line.parse_number("Boards")?.unwrap_or(1u32).saturating_mul(sockets_per_board))
            }
            None => line.parse_number("Sockets")?,
        };
        let [cores, threads]: [Option<u32>; 2] =
            [line.parse_number("CoresPerSocket")?, line.parse_number("ThreadsPerCore")?];
        let product = [sockets, cores, threads].into_iter().flatten().reduce(u32::saturating_mul);
        let cpus = line.parse_number("CPUs")?.or(line.parse_number("Procs")?).or(product);
        let threads_per_core = threads.unwrap_or(1).max(1);
        // Without a number of sockets, Slurm derives it from `CPUs`.
        let counts_threads = sockets.is_none() || cpus >= product;
        let cpus_per_core = if counts_threads { threads_per_core } else { 1 };
        let cpus_per_socket = cores.unwrap_or(1).saturating_mul(cpus_per_core);
        Ok(CpuLayout { cpus, threads_per_core, cpus_per_core, cpus_per_socket })
    }

    /// The CPUs that are reserved for the system. `CpuSpecList` reserves the whole core of each.
    fn count_specialized_cpus(&self, line: &Line) -> Result<u32, ReadError> {
        let listed =
            line.parse_value("CpuSpecList", |list| hostlist::expand(&format!("[{list}]")))?;
        let ids = listed.iter().flatten().filter_map(|id| id.parse::<u32>().ok());
        let cores = BTreeSet::from_iter(ids.map(|id| id / self.threads_per_core));
        let core_count = line.parse_number("CoreSpecCount")?.unwrap_or(cores.len() as u32);
        Ok(core_count.saturating_mul(self.cpus_per_core))
    }
}
