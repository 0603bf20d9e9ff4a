//! A request resolved against the cluster. Jobs with equal requests share one [`Shape`], so one
//! plan lookup covers all of them.

mod flexible_cpus;
mod matching;

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use matching::{
    check_named_resources, compute_demand, diagnose_unsatisfiable, find_matching_nodes,
};

use crate::resolved_config::ResolvedConfig;
use crate::resources::Demand;
use crate::{AdmissionError, NodeId, Request, ResourceKind, Resources};

#[derive(Debug)]
pub(crate) struct Shape {
    /// Dense index, unique among the shapes in use.
    pub id: usize,
    pub nodes: usize,
    /// The nodes that could ever run this shape.
    pub allowed: FixedBitSet,
    /// The size of `allowed` minus `nodes`.
    pub spare_node_count: usize,
    pub required: Vec<NodeId>,
    pub requests_gpus: bool,
    /// The demand on the cluster's licenses, if any.
    pub licenses: Option<Demand>,
    /// The allocation on the first allowed node.
    pub per_node: Resources,
    /// The minimum total number of cores over all placements.
    pub min_cpus: i64,
    /// The fraction of the cluster's GPUs or, if no GPU is requested, of its cores.
    pub size: f64,
    /// Billing units per hour, based on the first allowed node.
    pub billing_rate: f64,
    /// The shape could still run if the interactive pool were always active.
    pub fits_beside_pool: bool,
    request: Request,
    config: Arc<ResolvedConfig>,
    default_memory_per_cpu: Option<u32>,
    demand_by_node_type: Vec<Demand>,
    /// Exceeds `demand_by_node_type` if the scheduler chooses the cores.
    max_demand_by_node_type: Vec<Demand>,
    /// The node types with a kind of generic resource that the request does not name.
    types_with_unneeded_gres: FixedBitSet,
    /// One allowed node of each type.
    example_nodes: Vec<NodeId>,
    /// [`Shape::get_max_amount`] for each kind that the policy limits.
    max_amounts: Vec<(ResourceKind, u64)>,
}

impl Shape {
    /// Resolves `request` on `permitted_nodes`, the nodes that the job may use.
    pub fn new(
        id: usize,
        request: &Request,
        permitted_nodes: FixedBitSet,
        default_memory_per_cpu: Option<u32>,
        config: &Arc<ResolvedConfig>,
    ) -> Result<Shape, AdmissionError> {
        check_named_resources(request, config)?;
        let nodes = request.nodes as usize;
        let (matching, required) = find_matching_nodes(request, permitted_nodes, config)?;
        let demands: Vec<Option<Demand>> = (config.iter_example_nodes())
            .map(|node| compute_demand(node, request, default_memory_per_cpu))
            .collect();
        let get_demand = |node: usize| demands[config.node_type_indexes[node]].as_ref();
        let mut allowed = FixedBitSet::with_capacity(matching.len());
        allowed.extend(matching.ones().filter(|node| get_demand(*node).is_some()));
        let has_enough_nodes = allowed.count_ones(..) >= nodes
            && required.iter().all(|node| allowed.contains(node.index()));
        let first = allowed.minimum().filter(|_| has_enough_nodes);
        let Some((first, first_demand)) = first.and_then(|it| Some((it, get_demand(it)?))) else {
            let cause = diagnose_unsatisfiable(&matching, &required, config);
            return Err(AdmissionError::Unsatisfiable(cause));
        };

        let first = NodeId(first as u32);
        let allocated = first_demand.allocate_from(&config.get_node_type(first).capacity.amounts);
        let per_node = config.cluster.node(first).to_resources(&allocated);
        let requests_gpus = request.gpus > 0;
        let (requested, total) = match requests_gpus {
            true => (per_node.gpu_count(), config.gpus),
            false => (per_node.cpus, config.cpus),
        };
        let licenses = config.resolve_licenses(request);
        let is_requested = |kind: &ResourceKind| match kind {
            ResourceKind::Gres(id) => request.gres.iter().any(|gres| id.includes(&gres.id)),
            _ => requests_gpus,
        };
        let types_with_unneeded_gres = (config.iter_example_nodes().enumerate())
            .filter(|(_, node)| !node.list_gres_kinds().iter().all(is_requested))
            .map(|(index, _)| index)
            .collect();
        let mut seen_types = FixedBitSet::with_capacity(demands.len());
        let examples = allowed.ones().filter(|it| !seen_types.put(config.node_type_indexes[*it]));
        let mut shape = Shape {
            id,
            nodes,
            spare_node_count: allowed.count_ones(..) - nodes,
            required,
            requests_gpus,
            licenses: (!licenses.is_zero()).then(|| Demand::new(&licenses)),
            per_node,
            min_cpus: demands.iter().flatten().map(Demand::cpus).min().unwrap_or(0) * nodes as i64,
            size: nodes as f64 * f64::from(requested) / total as f64,
            billing_rate: nodes as f64 * config.compute_node_billing_rate(first, &allocated)
                + config.compute_license_billing_rate(request),
            fits_beside_pool: true,
            request: request.clone(),
            config: config.clone(),
            default_memory_per_cpu,
            demand_by_node_type: demands.iter().map(|it| it.clone().unwrap_or_default()).collect(),
            max_demand_by_node_type: demands.into_iter().map(Option::unwrap_or_default).collect(),
            example_nodes: examples.map(|node| NodeId(node as u32)).collect(),
            types_with_unneeded_gres,
            max_amounts: Vec::new(),
            allowed,
        };
        let with_max_amount = |kind: &ResourceKind| (kind.clone(), shape.get_max_amount(kind));
        shape.max_amounts = config.limited_kinds.iter().map(with_max_amount).collect();
        shape.reduce_to_min_cpus();

        Ok(shape)
    }

    /// The demand on `node`, which must be in `allowed`.
    #[inline]
    pub fn demand(&self, node: NodeId) -> &Demand {
        &self.demand_by_node_type[self.config.node_type_indexes[node.index()]]
    }

    fn get_max_demand(&self, node: NodeId) -> &Demand {
        &self.max_demand_by_node_type[self.config.node_type_indexes[node.index()]]
    }

    /// The amount of each license, or an empty slice if none is requested.
    pub fn license_counts(&self) -> &[i64] {
        self.licenses.as_ref().map_or(&[], Demand::fixed)
    }

    /// Whether `node` has a kind of generic resource that the request does not name.
    pub fn leaves_gres_unused(&self, node: NodeId) -> bool {
        self.types_with_unneeded_gres.contains(self.config.node_type_indexes[node.index()])
    }

    /// Whether `node` lacks the features that the request prefers.
    #[inline]
    pub fn lacks_preferred_features(&self, node: NodeId) -> bool {
        let prefer = self.request.placement.as_ref().and_then(|it| it.prefer.as_ref());
        prefer.is_some_and(|prefer| !prefer.is_met_by(&self.config.cluster.node(node).features))
    }

    pub fn cluster_has_gpus(&self) -> bool {
        self.config.gpus > 0
    }

    pub fn allows(&self, node: NodeId) -> bool {
        self.allowed.contains(node.index())
    }

    pub fn allowed_nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.allowed.ones().map(|node| NodeId(node as u32))
    }

    /// The most of `kind` that a job can hold, so that a limit holds on any placement.
    pub fn get_max_amount(&self, kind: &ResourceKind) -> u64 {
        let cached = self.max_amounts.iter().find(|(cached_kind, _)| cached_kind == kind);
        cached.map(|(_, amount)| *amount).unwrap_or_else(|| {
            let amounts = self.example_nodes.iter().map(|it| self.get_max_amount_on(*it, kind));
            amounts.max().unwrap_or(0)
        })
    }

    /// The most of `kind` that a job can hold if all its nodes have the type of `node`.
    pub fn get_max_amount_on(&self, node: NodeId, kind: &ResourceKind) -> u64 {
        self.request.get_job_wide_amount(kind, self.nodes).unwrap_or_else(|| {
            let indexes = self.config.cluster.node(node).list_indexes(kind);
            let capacity = &self.config.get_node_type(node).capacity.amounts;
            let per_node = self.get_max_demand(node).get_max_amount(&indexes, capacity);
            let total = self.request.placement().totals.and_then(|it| it.get_bound(kind));
            (per_node as u64).saturating_mul(self.nodes as u64).min(total.unwrap_or(u64::MAX))
        })
    }
}
