//! Cache of shapes, keyed by request and node filter.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::resolved_config::ResolvedConfig;
use crate::shape::Shape;
use crate::{AdmissionError, Request};

/// Selects the nodes that a job may use on one route.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct NodeFilter {
    pub partition: usize,
    /// Indexes of the buy-ins that admit the job.
    pub buy_ins: SmallVec<usize, 2>,
    /// The node types on which the job's allocation would exceed a hard limit.
    pub oversized_node_types: SmallVec<usize, 2>,
    pub scope: NodeScope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum NodeScope {
    All,
    BuyInsOnly,
    PoolOnly,
    /// The nodes of the advance reservation with this index in `ResolvedConfig::windows`.
    Reservation(usize),
}

impl NodeFilter {
    fn select_nodes(&self, config: &ResolvedConfig) -> FixedBitSet {
        let partition = &config.partitions[self.partition];
        let mut nodes = partition.nodes.clone();
        if self.scope == NodeScope::BuyInsOnly {
            nodes.clear();
        }
        for (index, buy_in) in config.buy_ins.iter().enumerate() {
            let guest_partitions = buy_in.rules.guests_from.as_ref();
            if !self.buy_ins.contains(&index) {
                nodes.difference_with(&buy_in.nodes);
            } else if guest_partitions
                .is_none_or(|guest_partitions| guest_partitions.contains(&partition.name))
            {
                nodes.union_with(&buy_in.nodes);
            } else {
                nodes.extend(buy_in.nodes.intersection(&partition.nodes));
            }
        }
        if let (NodeScope::PoolOnly, Some(pool)) = (self.scope, &config.pool) {
            nodes.intersect_with(&pool.nodes);
        }
        if let NodeScope::Reservation(index) = self.scope {
            nodes.intersect_with(&config.windows[index].nodes);
        }
        let node_types = config.node_type_indexes.iter().enumerate();
        node_types
            .filter(|(_, node_type)| self.oversized_node_types.contains(node_type))
            .for_each(|(node, _)| nodes.remove(node));
        nodes
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct ShapeCache {
    shapes: FxHashMap<(Request, NodeFilter), Arc<Shape>>,
    free_ids: Vec<usize>,
    eviction_threshold: usize,
}

impl ShapeCache {
    pub(super) fn get_or_insert(
        &mut self,
        request: &Request,
        node_filter: NodeFilter,
        config: &Arc<ResolvedConfig>,
    ) -> Result<Arc<Shape>, AdmissionError> {
        let key = (request.clone(), node_filter);
        if let Some(shape) = self.shapes.get(&key) {
            return Ok(shape.clone());
        }
        if self.shapes.len() >= self.eviction_threshold {
            self.evict_unused();
        }
        let id = self.free_ids.last().copied().unwrap_or(self.shapes.len());
        let memory = config.partitions[key.1.partition].rules.default_memory_per_cpu;
        let memory = memory.map(|size| size.0.try_into().unwrap_or(u32::MAX));
        let mut shape = Shape::new(id, request, key.1.select_nodes(config), memory, config)?;
        shape.fits_beside_pool =
            config.pool.as_ref().is_none_or(|pool| pool.can_coexist_with(&shape));
        let shape = Arc::new(shape);
        self.free_ids.pop();
        self.shapes.insert(key, shape.clone());
        Ok(shape)
    }

    fn evict_unused(&mut self) {
        let unused = self.shapes.extract_if(|_, shape| Arc::strong_count(shape) == 1);
        self.free_ids.extend(unused.map(|(_, shape)| shape.id));
        self.eviction_threshold = 2 * self.shapes.len() + 1024;
    }
}
