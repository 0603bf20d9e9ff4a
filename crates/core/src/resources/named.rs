//! Amounts by name, which keep their meaning when the cluster changes.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Gres, GresId, ResourceKind};
use crate::Name;

/// Amounts of the resources of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "ResourcesJson", into = "ResourcesJson")]
pub struct Resources {
    pub cpus: i32,
    pub memory_mb: i32,
    /// GPUs and other generic resources, in the node's order. Two GPU groups of a node can have
    /// the same id, so an unused group before a used one is listed too, with a count of 0.
    pub gres: Vec<Gres>,
}

impl Resources {
    pub fn gpu_count(&self) -> i32 {
        self.iter_gpus().map(|gres| gres.count as i32).sum()
    }

    /// One entry for each of the node's GPU groups, up to the last that is used.
    pub fn iter_gpus(&self) -> impl Iterator<Item = &Gres> {
        self.gres.iter().filter(|gres| gres.id.is_gpu())
    }

    /// The generic resources other than GPUs.
    pub fn iter_other_gres(&self) -> impl Iterator<Item = &Gres> {
        self.gres.iter().filter(|gres| !gres.id.is_gpu())
    }

    /// Returns 0 for a `kind` that is not a resource of a node.
    pub fn get_amount(&self, kind: &ResourceKind) -> u64 {
        match kind {
            ResourceKind::Cpus => self.cpus.max(0) as u64,
            ResourceKind::MemoryMb => self.memory_mb.max(0) as u64,
            ResourceKind::Gpus => self.gpu_count() as u64,
            ResourceKind::Gres(id) => {
                self.gres.iter().filter(|gres| id.includes(&gres.id)).map(|gres| gres.count).sum()
            }
            _ => 0,
        }
    }
}

impl AddAssign<&Resources> for Resources {
    fn add_assign(&mut self, other: &Resources) {
        self.cpus = self.cpus.saturating_add(other.cpus);
        self.memory_mb = self.memory_mb.saturating_add(other.memory_mb);
        for (index, gres) in other.gres.iter().enumerate() {
            // Entries with the same id pair up in order.
            let occurrence = other.gres[..index].iter().filter(|it| it.id == gres.id).count();
            match self.gres.iter_mut().filter(|it| it.id == gres.id).nth(occurrence) {
                Some(own) => own.count = own.count.saturating_add(gres.count),
                None => self.gres.push(gres.clone()),
            }
        }
    }
}

/// Clients may index this many elements of `gpus`.
const MIN_GPU_COUNTS: usize = 4;

#[derive(Serialize, Deserialize, JsonSchema)]
struct ResourcesJson {
    cpus: i32,
    memory_mb: i32,
    /// The number of GPUs from each of the node's GPU groups.
    gpus: Vec<u64>,
    /// Every generic resource by name, GPUs included. If it is present, `gpus` is not read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    gres: Vec<Gres>,
}

impl From<Resources> for ResourcesJson {
    fn from(resources: Resources) -> ResourcesJson {
        let mut gpus: Vec<u64> = resources.iter_gpus().map(|gres| gres.count).collect();
        gpus.resize(gpus.len().max(MIN_GPU_COUNTS), 0);
        let Resources { cpus, memory_mb, gres } = resources;
        ResourcesJson { cpus, memory_mb, gpus, gres }
    }
}

impl From<ResourcesJson> for Resources {
    fn from(ResourcesJson { cpus, memory_mb, gpus, gres }: ResourcesJson) -> Resources {
        let gres = if gres.is_empty() { Gres::from_gpu_counts(&gpus) } else { gres };
        Resources { cpus, memory_mb, gres }
    }
}

impl Gres {
    /// Converts a count for each of a node's GPU groups, whose types are not known.
    pub fn from_gpu_counts(counts: &[u64]) -> Vec<Gres> {
        let used_len = counts.iter().rposition(|count| *count > 0).map_or(0, |last| last + 1);
        let to_gres = |&count| Gres { id: GresId::from_gpu_model(None), count };
        counts[..used_len].iter().map(to_gres).collect()
    }
}

/// How many of a license the running jobs hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LicenseUsage {
    pub name: Name,
    pub total: u32,
    /// Can exceed `total` after the count is lowered.
    pub used: u32,
}
