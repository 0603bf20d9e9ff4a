//! The parts of a request that few jobs use, and that only affect which nodes they get.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Constraint, Cpus, Memory, Name, Request, ResourceKind};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlacementOptions {
    /// Nodes with these features are used first.
    pub prefer: Option<Constraint>,
    /// The job runs only in one of these advance reservations.
    pub reservations: Vec<Name>,
    /// What the job needs on all its nodes together, if it does not divide evenly among them.
    pub totals: Option<Totals>,
    /// Other ways to divide the job among nodes, in order of preference.
    pub alternatives: Vec<NodeSplit>,
}

/// One way to divide a job among nodes. The amounts are those of its fullest node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct NodeSplit {
    pub nodes: u32,
    pub cpus: u32,
    pub memory: Memory,
    pub gpus: u16,
    pub totals: Option<Totals>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    pub cpus: u64,
    /// `None` if it depends on the nodes.
    pub memory_mb: Option<u64>,
    pub gpus: u64,
}

impl Totals {
    /// An upper bound on the job's amount of `kind`.
    pub(crate) fn get_bound(&self, kind: &ResourceKind) -> Option<u64> {
        match kind {
            ResourceKind::Cpus => Some(self.cpus),
            ResourceKind::MemoryMb => self.memory_mb,
            ResourceKind::Gpus => Some(self.gpus),
            ResourceKind::Gres(id) if id.is_gpu() => Some(self.gpus),
            _ => None,
        }
    }
}

impl Request {
    pub fn placement(&self) -> &PlacementOptions {
        static NONE: PlacementOptions = PlacementOptions {
            prefer: None,
            reservations: Vec::new(),
            totals: None,
            alternatives: Vec::new(),
        };
        self.placement.as_deref().unwrap_or(&NONE)
    }

    /// Returns this request with `options`, which take no memory if they are the defaults.
    pub fn with_placement(self, options: PlacementOptions) -> Request {
        let placement = (options != PlacementOptions::default()).then(|| Box::new(options));
        Request { placement, ..self }
    }

    /// Returns this request divided as in `split`, with no alternatives.
    pub fn with_split(&self, split: &NodeSplit) -> Request {
        let NodeSplit { nodes, cpus, memory, gpus, totals } = *split;
        let options =
            PlacementOptions { totals, alternatives: Vec::new(), ..self.placement().clone() };
        Request { nodes, cpus: Cpus::Exactly(cpus), memory, gpus, ..self.clone() }
            .with_placement(options)
    }
}
