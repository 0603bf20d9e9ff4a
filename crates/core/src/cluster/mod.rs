//! The cluster's hardware, as detected by an engine.

mod node;

use fixedbitset::FixedBitSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub(crate) use node::NodeCapacity;
pub use node::{GpuGroup, Node};

use crate::{GresId, Name, ResourceVector, Resources};

/// The maximum count of one generic resource: 1024T, in Slurm's notation.
pub const MAX_GRES_COUNT: u64 = 1 << 50;

/// A node's index in [`Cluster::nodes`].
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct NodeId(pub u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Whether a node accepts new jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    #[default]
    Up,
    /// Running jobs continue, but no new job starts.
    Drained,
    Down,
}

/// A job's resources on each of its nodes.
pub type Allocation = SmallVec<(NodeId, ResourceVector), 1>;

/// A validated set of nodes: names are unique and sizes are within the limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    nodes: Vec<Node>,
    by_name: Vec<NodeId>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClusterError {
    #[error("node {0} is defined twice")]
    Duplicate(Name),
    #[error("node {0} has no CPUs")]
    NoCpus(Name),
    #[error("node {node} has more than {limit} {what}")]
    TooLarge { node: Name, what: &'static str, limit: u64 },
    #[error("node {node} lists the generic resource {id} twice")]
    DuplicateGres { node: Name, id: GresId },
}

impl Cluster {
    /// Keeps the order of the nodes, and sorts each node's GPU types by memory, smallest first.
    pub fn new(mut nodes: Vec<Node>) -> Result<Cluster, ClusterError> {
        for node in &mut nodes {
            check_resources(node)?;
            node.gpus.sort_by_key(|group| group.memory_mb);
        }
        let mut by_name: Vec<NodeId> = (0..nodes.len() as u32).map(NodeId).collect();
        let name = |id: &NodeId| &nodes[id.index()].name;
        by_name.sort_by_key(name);
        match by_name.windows(2).find(|pair| name(&pair[0]) == name(&pair[1])) {
            Some(pair) => Err(ClusterError::Duplicate(name(&pair[0]).clone())),
            None => Ok(Cluster { nodes, by_name }),
        }
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    pub fn find_node(&self, name: &str) -> Option<NodeId> {
        let index = self.by_name.binary_search_by_key(&name, |id| &self.node(*id).name);
        index.ok().map(|index| self.by_name[index])
    }

    /// Names the nodes and the resources of `allocation`.
    pub fn to_named_allocation(&self, allocation: &Allocation) -> Vec<(Name, Resources)> {
        let nodes = allocation.iter().map(|(id, amounts)| (self.node(*id), amounts));
        nodes.map(|(node, amounts)| (node.name.clone(), node.to_resources(amounts))).collect()
    }

    /// The inverse of [`Cluster::to_named_allocation`]. Unknown nodes are omitted.
    pub fn resolve_allocation(&self, nodes: &[(Name, Resources)]) -> Allocation {
        let known = nodes.iter().filter_map(|(name, it)| Some((self.find_node(name)?, it)));
        known.map(|(id, resources)| (id, self.node(id).to_vector(resources))).collect()
    }

    pub(crate) fn build_node_set(&self, nodes: impl IntoIterator<Item = NodeId>) -> FixedBitSet {
        let mut set = FixedBitSet::with_capacity(self.nodes.len());
        set.extend(nodes.into_iter().map(NodeId::index));
        set
    }
}

fn check_resources(node: &Node) -> Result<(), ClusterError> {
    let name = || node.name.clone();
    if node.cpus == 0 {
        return Err(ClusterError::NoCpus(name()));
    }
    let sizes = [
        ("CPUs", node.cpus.into(), 1 << 26),
        ("MB of memory", node.memory_mb.into(), 1 << 28),
        ("GPUs", node.gpus.iter().map(|group| u64::from(group.count)).sum(), 1024),
        ("generic resources", (node.gpus.len() + node.gres.len()) as u64, 2048),
        ("of one resource", node.gres.iter().map(|it| it.count).max().unwrap_or(0), MAX_GRES_COUNT),
    ];
    if let Some((what, _, limit)) = sizes.into_iter().find(|(_, size, limit)| size > limit) {
        return Err(ClusterError::TooLarge { node: name(), what, limit });
    }
    for (index, gres) in node.gres.iter().enumerate() {
        let is_same = |other: &GresId| other.includes(&gres.id) && gres.id.includes(other);
        if gres.id.is_gpu() || node.gres[..index].iter().any(|earlier| is_same(&earlier.id)) {
            return Err(ClusterError::DuplicateGres { node: name(), id: gres.id.clone() });
        }
    }
    Ok(())
}
