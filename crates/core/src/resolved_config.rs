//! The policy resolved against the cluster: everything that is constant between two reloads.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::billing::NodeBilling;
use crate::cluster::NodeCapacity;
use crate::interactive_pool::InteractivePool;
use crate::policy::{BuyIn, Limits, NodeList, Partition};
use crate::resolved_window::ResolvedWindow;
use crate::{Cluster, Name, Node, NodeId, Policy, Request, ResourceKind, ResourceVector};

/// A named set of nodes with the rules that apply to it.
#[derive(Debug)]
pub(crate) struct NodeGroup<Rules> {
    pub name: Name,
    pub rules: Rules,
    pub nodes: FixedBitSet,
}

impl<Rules> NodeGroup<Rules> {
    fn new(cluster: &Cluster, name: &Name, list: Option<&NodeList>, rules: Rules) -> Self {
        let nodes = cluster.build_node_set(NodeList::resolve(list, cluster));
        NodeGroup { name: name.clone(), rules, nodes }
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes.contains(node.index())
    }
}

/// What the nodes with the same hardware have in common.
#[derive(Debug)]
pub(crate) struct NodeType {
    pub example: NodeId,
    pub capacity: NodeCapacity,
    billing: NodeBilling,
}

#[derive(Debug)]
pub(crate) struct ResolvedConfig {
    pub cluster: Cluster,
    pub policy: Policy,
    pub node_types: Vec<NodeType>,
    /// Each node's index in `node_types`.
    pub node_type_indexes: Vec<usize>,
    pub cpus: u64,
    pub gpus: u64,
    /// The count of each of the policy's licenses, in order of name.
    pub licenses: ResourceVector,
    /// The kinds of resource that some hard limit of the policy counts.
    pub limited_kinds: BTreeSet<ResourceKind>,
    /// Billing units per hour of all nodes.
    pub total_billing_rate: f64,
    pub partitions: Vec<NodeGroup<Partition>>,
    pub buy_ins: Vec<NodeGroup<BuyIn>>,
    /// Maintenance windows and advance reservations.
    pub windows: Vec<ResolvedWindow>,
    pub pool: Option<InteractivePool>,
}

impl ResolvedConfig {
    pub fn new(cluster: Cluster, policy: Policy) -> ResolvedConfig {
        let gpus = cluster.nodes().iter().map(|node| u64::from(node.gpu_count())).sum();
        let (node_types, node_type_indexes) = find_node_types(&cluster, &policy, gpus > 0);
        let partitions = policy.resolve_partitions().into_iter().map(|(name, rules)| {
            NodeGroup::new(&cluster, &name, rules.nodes.as_ref(), rules.clone())
        });
        let buy_ins = (policy.buy_in.iter())
            .map(|(name, rules)| NodeGroup::new(&cluster, name, Some(&rules.nodes), rules.clone()));
        let windows = policy
            .maintenance
            .iter()
            .map(|(name, rules)| ResolvedWindow::new(name, rules, &cluster));
        let get_node_rate = |index: &usize| {
            let NodeType { capacity, billing, .. } = &node_types[*index];
            billing.compute_rate(&capacity.amounts, capacity)
        };
        ResolvedConfig {
            cpus: cluster.nodes().iter().map(|node| u64::from(node.cpus)).sum(),
            gpus,
            licenses: policy.licenses.values().map(|count| i64::from(*count)).collect(),
            limited_kinds: (policy.iter_limits().map(|(_, limits)| limits))
                .chain(policy.external.iter_limits())
                .flat_map(Limits::iter_running)
                .map(|(kind, _)| kind)
                .collect(),
            total_billing_rate: node_type_indexes.iter().map(get_node_rate).sum(),
            partitions: partitions.collect(),
            buy_ins: buy_ins.collect(),
            windows: windows.collect(),
            pool: policy.reserve.as_ref().map(|it| InteractivePool::new(it, &policy, &cluster)),
            node_types,
            node_type_indexes,
            cluster,
            policy,
        }
    }

    pub fn get_node_type(&self, node: NodeId) -> &NodeType {
        &self.node_types[self.node_type_indexes[node.index()]]
    }

    /// One node of each type.
    pub fn iter_example_nodes(&self) -> impl Iterator<Item = &Node> + Clone {
        self.node_types.iter().map(|node_type| self.cluster.node(node_type.example))
    }

    /// Converts the licenses of `request` to a vector, which is empty if it requests none.
    /// Licenses that the policy does not declare are omitted.
    pub fn resolve_licenses(&self, request: &Request) -> ResourceVector {
        if request.licenses.is_empty() {
            return ResourceVector::default();
        }
        self.policy.licenses.keys().map(|name| request.get_license_count(name).into()).collect()
    }

    /// The amount of `kind` that a job with `request` holds while it runs on `allocation`.
    pub fn measure_usage(
        &self,
        kind: &ResourceKind,
        request: &Request,
        allocation: &[(NodeId, ResourceVector)],
    ) -> u64 {
        let get_amount = |(node, amounts): &(NodeId, ResourceVector)| {
            self.cluster.node(*node).get_amount(kind, amounts) as u64
        };
        request
            .get_job_wide_amount(kind, allocation.len())
            .unwrap_or_else(|| allocation.iter().map(get_amount).fold(0, u64::saturating_add))
    }

    /// Billing units per hour of `allocated` on `node`.
    pub fn compute_node_billing_rate(&self, node: NodeId, allocated: &[i64]) -> f64 {
        let NodeType { capacity, billing, .. } = self.get_node_type(node);
        billing.compute_rate(allocated, capacity)
    }

    pub fn compute_license_billing_rate(&self, request: &Request) -> f64 {
        let get_weight = |name| self.policy.billing.get_license_weight(name);
        request.licenses.iter().map(|(name, count)| f64::from(*count) * get_weight(name)).sum()
    }

    /// Billing units per hour of a job with `request` that runs on `allocation`.
    pub fn compute_billing_rate(
        &self,
        request: &Request,
        allocation: &[(NodeId, ResourceVector)],
    ) -> f64 {
        let rates = allocation.iter().map(|(node, it)| self.compute_node_billing_rate(*node, it));
        rates.sum::<f64>() + self.compute_license_billing_rate(request)
    }
}

/// Returns the distinct node types, and each node's index among them.
fn find_node_types(
    cluster: &Cluster,
    policy: &Policy,
    cluster_has_gpus: bool,
) -> (Vec<NodeType>, Vec<usize>) {
    let (mut index_by_hardware, mut node_types) = (FxHashMap::default(), Vec::new());
    let intern_type = |example| {
        let node = cluster.node(example);
        let hardware = (node.cpus, node.memory_mb, &node.gpus, &node.gres);
        *index_by_hardware.entry(hardware).or_insert_with(|| {
            let billing = NodeBilling::new(&policy.billing, node, cluster_has_gpus);
            node_types.push(NodeType { example, capacity: NodeCapacity::new(node), billing });
            node_types.len() - 1
        })
    };
    let indexes = cluster.ids().map(intern_type).collect();
    (node_types, indexes)
}
