//! One node's hardware, and the layout of its resource vector.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::resources::{CPUS, FIRST_GRES, MEMORY_MB};
use crate::{Gres, GresId, Name, Request, ResourceKind, ResourceVector, Resources};

/// The GPUs of one type in a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct GpuGroup {
    /// The type, as in `--gres=gpu:a100:2`. Case-insensitive.
    pub model: Option<Name>,
    pub count: u16,
    /// The memory of each GPU, if known.
    pub memory_mb: Option<u32>,
}

impl GpuGroup {
    pub fn has_model(&self, model: &str) -> bool {
        self.model.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(model))
    }

    /// Whether these GPUs have the model and memory that `request` requires.
    pub(crate) fn satisfies(&self, request: &Request) -> bool {
        request.gpu_model.as_ref().is_none_or(|model| self.has_model(model))
            && self.memory_mb >= request.gpu_memory_mb
    }
}

/// A node's resource vector has its cores, its memory, each of `gpus` and then each of `gres`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    pub name: Name,
    pub cpus: u32,
    pub memory_mb: u32,
    pub gpus: Vec<GpuGroup>,
    /// The generic resources other than GPUs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gres: Vec<Gres>,
    pub features: Vec<Name>,
    /// Nodes of lower weight are used first.
    #[serde(default)]
    pub weight: u32,
}

impl Node {
    pub fn capacity(&self) -> Resources {
        self.to_resources(&NodeCapacity::new(self).amounts)
    }

    pub fn gpu_count(&self) -> u32 {
        self.gpus.iter().map(|group| u32::from(group.count)).sum()
    }

    /// Adds to this node's vector `amounts` the GPU shares that its whole GPUs include.
    pub fn add_gpu_shares(&self, amounts: &mut ResourceVector) {
        let capacity = NodeCapacity::new(self);
        for (index, share_count) in capacity.iter_gpu_shares(capacity.count_gpus(amounts)) {
            amounts[index] = amounts[index].max(share_count);
        }
    }

    /// All generic resources, GPUs first.
    pub fn iter_gres(&self) -> impl Iterator<Item = Gres> {
        let to_gres = |group: &GpuGroup| Gres {
            id: GresId::from_gpu_model(group.model.clone()),
            count: group.count.into(),
        };
        self.gpus.iter().map(to_gres).chain(self.gres.iter().cloned())
    }

    /// The sum of the elements of this node's vector `amounts` that count as `kind`.
    pub fn get_amount(&self, kind: &ResourceKind, amounts: &[i64]) -> i64 {
        let elements = amounts.iter().enumerate();
        elements.filter(|(index, _)| self.is_of_kind(*index, kind)).map(|(_, it)| it).sum()
    }

    /// This node's vector `amounts`, with 0 for each element that does not count as `kind`.
    pub(crate) fn select_kind(&self, kind: &ResourceKind, amounts: &[i64]) -> ResourceVector {
        amounts
            .iter()
            .enumerate()
            .map(|(index, it)| if self.is_of_kind(index, kind) { *it } else { 0 })
            .collect()
    }

    /// Names the elements of this node's vector `amounts`. A negative count becomes 0.
    pub fn to_resources(&self, amounts: &ResourceVector) -> Resources {
        let get_count = |index: usize| amounts.get(index).map_or(0, |it| (*it).max(0) as u64);
        let last_used_gpu = self.gpu_indexes().rfind(|index| get_count(*index) > 0);
        let gres = (self.iter_gres().zip(FIRST_GRES..))
            .filter(|(_, index)| get_count(*index) > 0 || Some(*index) < last_used_gpu)
            .map(|(gres, index)| Gres { count: get_count(index), ..gres })
            .collect();
        Resources { cpus: amounts.cpus() as i32, memory_mb: amounts.memory_mb() as i32, gres }
    }

    /// The inverse of [`Node::to_resources`], also if the hardware has changed since. A type that
    /// the node no longer has is counted as another type of the same name, or else dropped.
    pub fn to_vector(&self, resources: &Resources) -> ResourceVector {
        let mut amounts = ResourceVector::zeros(self.resource_count());
        amounts[CPUS] = resources.cpus.into();
        amounts[MEMORY_MB] = resources.memory_mb.into();
        let mut unmatched: Vec<(Gres, usize)> = self.iter_gres().zip(FIRST_GRES..).collect();
        let mut take_index = |is_match: &dyn Fn(&GresId) -> bool| {
            unmatched.extract_if(.., |(own, _)| is_match(&own.id)).next().map(|(_, index)| index)
        };
        let mut retyped = Vec::new();
        for gres @ Gres { id, count } in &resources.gres {
            // GPU counts that were stored without their types are matched by position.
            match take_index(&|own| {
                id.includes(own) && (id.is_gpu() || id.model.is_some() == own.model.is_some())
            }) {
                Some(index) => amounts[index] = *count as i64,
                None => retyped.extend((*count > 0).then_some(gres)),
            }
        }
        for Gres { id, count } in retyped {
            if let Some(index) = take_index(&|own| own.name.eq_ignore_ascii_case(&id.name)) {
                amounts[index] = *count as i64;
            }
        }
        amounts
    }

    /// The count in `resources` from each of `self.gpus`.
    pub fn list_gpu_counts(&self, resources: &Resources) -> Vec<u16> {
        self.to_vector(resources)[self.gpu_indexes()].iter().map(|count| *count as u16).collect()
    }

    pub(crate) fn resource_count(&self) -> usize {
        FIRST_GRES + self.gpus.len() + self.gres.len()
    }

    pub(crate) fn gpu_indexes(&self) -> Range<usize> {
        FIRST_GRES..FIRST_GRES + self.gpus.len()
    }

    /// The indexes of the resources that count as `kind`.
    pub(crate) fn list_indexes(&self, kind: &ResourceKind) -> Vec<usize> {
        (0..self.resource_count()).filter(|index| self.is_of_kind(*index, kind)).collect()
    }

    /// The kind of the resource at `index`, without its type.
    pub(crate) fn get_kind(&self, index: usize) -> ResourceKind {
        match (index, index.checked_sub(self.gpu_indexes().end)) {
            (CPUS, _) => ResourceKind::Cpus,
            (MEMORY_MB, _) => ResourceKind::MemoryMb,
            (_, None) => ResourceKind::Gpus,
            (_, Some(offset)) => {
                ResourceKind::Gres(GresId { model: None, ..self.gres[offset].id.clone() })
            }
        }
    }

    /// The distinct kinds of generic resource, GPUs first.
    pub(crate) fn list_gres_kinds(&self) -> Vec<ResourceKind> {
        let mut kinds = Vec::new();
        for index in FIRST_GRES..self.resource_count() {
            if !kinds.iter().any(|kind| self.is_of_kind(index, kind)) {
                kinds.push(self.get_kind(index));
            }
        }
        kinds
    }

    fn is_of_kind(&self, index: usize, kind: &ResourceKind) -> bool {
        match kind {
            ResourceKind::Cpus => index == CPUS,
            ResourceKind::MemoryMb => index == MEMORY_MB,
            ResourceKind::Gpus => self.gpu_indexes().contains(&index),
            ResourceKind::Gres(id) => self.is_included_in(index, id),
            _ => false,
        }
    }

    fn is_included_in(&self, index: usize, id: &GresId) -> bool {
        let Some(offset) = index.checked_sub(FIRST_GRES) else { return false };
        match self.gpus.get(offset) {
            Some(group) => id.includes_parts(GresId::GPU_NAME, group.model.as_deref()),
            None => self.gres.get(offset - self.gpus.len()).is_some_and(|it| id.includes(&it.id)),
        }
    }
}

/// A node's whole resource vector.
#[derive(Clone, Debug)]
pub(crate) struct NodeCapacity {
    pub amounts: ResourceVector,
    gpu_group_count: usize,
    /// The indexes of the resources that are fractions of the GPUs.
    gpu_share_indexes: Vec<usize>,
    /// The index and the memory per GPU of each group for which it is known.
    gpu_memory_mb: Vec<(usize, u32)>,
}

impl NodeCapacity {
    pub fn new(node: &Node) -> NodeCapacity {
        let gpus = node.gpus.iter().map(|group| group.count.into());
        let gres = node.gres.iter().map(|gres| gres.count as i64);
        let amounts = [node.cpus.into(), node.memory_mb.into()].into_iter().chain(gpus).chain(gres);
        let memory = node
            .gpu_indexes()
            .zip(&node.gpus)
            .filter_map(|(index, it)| Some((index, it.memory_mb?)));
        NodeCapacity {
            amounts: amounts.collect(),
            gpu_group_count: node.gpus.len(),
            gpu_share_indexes: (node.iter_gres().zip(FIRST_GRES..))
                .filter_map(|(gres, index)| gres.id.is_gpu_share().then_some(index))
                .collect(),
            gpu_memory_mb: memory.collect(),
        }
    }

    pub fn cpus(&self) -> i64 {
        self.amounts[CPUS]
    }

    pub fn gpus(&self) -> i64 {
        self.count_gpus(&self.amounts)
    }

    pub fn gpu_indexes(&self) -> Range<usize> {
        FIRST_GRES..FIRST_GRES + self.gpu_group_count
    }

    /// Yields the index and the amount of each GPU share that `gpu_count` whole GPUs include.
    pub fn iter_gpu_shares(&self, gpu_count: i64) -> impl Iterator<Item = (usize, i64)> {
        let indexes = self.gpu_share_indexes.iter();
        indexes.map(move |index| (*index, self.amounts[*index] * gpu_count / self.gpus().max(1)))
    }

    /// The GPUs in `free` of which no share is in use, assuming that shares fill one GPU at a time.
    pub fn count_whole_gpus(&self, free: &[i64]) -> i64 {
        let to_gpus = |index: &usize| free[*index] * self.gpus() / self.amounts[*index].max(1);
        self.gpu_share_indexes.iter().map(to_gpus).fold(self.count_gpus(free), i64::min)
    }

    /// The memory of the largest GPU in `allocated`, or 0 if it is unknown.
    #[inline]
    pub fn get_max_gpu_memory_mb(&self, allocated: &[i64]) -> u32 {
        let used = self.gpu_memory_mb.iter().filter(|(index, _)| allocated[*index] > 0);
        used.map(|(_, size)| *size).max().unwrap_or(0)
    }

    /// The GPUs of all types in this node's vector `amounts`.
    #[inline]
    pub fn count_gpus(&self, amounts: &[i64]) -> i64 {
        amounts.get(self.gpu_indexes()).map_or(0, |counts| counts.iter().sum())
    }
}
