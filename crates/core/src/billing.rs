//! The billing rate of resources, in billing units per hour.

use crate::cluster::NodeCapacity;
use crate::policy::{Billing, BillingMode};
use crate::resources::{CPUS, FIRST_GRES, MEMORY_MB};
use crate::{Name, Node};

/// The billing policy resolved for one node type.
#[derive(Debug)]
pub(crate) struct NodeBilling {
    /// The indexes of each resource, with all types of a generic resource in one group.
    groups: Vec<Vec<usize>>,
    formula: Formula,
}

#[derive(Debug)]
enum Formula {
    /// The largest fraction of any group, times the node's cores.
    DominantShare,
    /// The sum of each amount times the weight at its index.
    Sum(Vec<f64>),
    /// Like `Sum`, counting only the most expensive group.
    Max(Vec<f64>),
}

impl NodeBilling {
    pub fn new(policy: &Billing, node: &Node, cluster_has_gpus: bool) -> NodeBilling {
        let gres_groups = node.list_gres_kinds().into_iter().map(|kind| node.list_indexes(&kind));
        let groups = [vec![CPUS], vec![MEMORY_MB]].into_iter().chain(gres_groups).collect();
        let formula = match policy.combine {
            BillingMode::Count => Formula::Sum(list_count_weights(node, cluster_has_gpus)),
            _ if !policy.has_node_weights() => Formula::DominantShare,
            BillingMode::Sum => Formula::Sum(list_weights(policy, node)),
            BillingMode::Max => Formula::Max(list_weights(policy, node)),
        };
        NodeBilling { groups, formula }
    }

    pub fn compute_rate(&self, allocated: &[i64], capacity: &NodeCapacity) -> f64 {
        let weigh = |group: &[usize], weights: &[f64]| -> f64 {
            group.iter().map(|index| allocated[*index] as f64 * weights[*index]).sum()
        };
        let to_cores = |group: &Vec<usize>| {
            let sum = |amounts: &[i64]| group.iter().map(|index| amounts[*index]).sum::<i64>();
            capacity.cpus() as f64 * sum(allocated) as f64 / sum(&capacity.amounts).max(1) as f64
        };
        let groups = self.groups.iter();
        match &self.formula {
            Formula::DominantShare => groups.map(to_cores).fold(0.0, f64::max),
            Formula::Sum(weights) => groups.map(|group| weigh(group, weights)).sum(),
            Formula::Max(weights) => groups.map(|group| weigh(group, weights)).fold(0.0, f64::max),
        }
    }
}

/// Counts GPUs, or cores on a cluster that has no GPU.
fn list_count_weights(node: &Node, cluster_has_gpus: bool) -> Vec<f64> {
    let counted = if cluster_has_gpus { node.gpu_indexes() } else { CPUS..CPUS + 1 };
    (0..node.resource_count()).map(|index| counted.contains(&index).into()).collect()
}

fn list_weights(policy: &Billing, node: &Node) -> Vec<f64> {
    let mut weights = vec![0.0; FIRST_GRES];
    weights[CPUS] = policy.cpu.unwrap_or(0.0);
    weights[MEMORY_MB] = policy.memory_gb.unwrap_or(0.0) / 1024.0;
    weights.extend(node.iter_gres().map(|gres| {
        // A weight for the type takes precedence over one for the name.
        let listed = policy.gres.iter().filter(|(id, _)| id.includes(&gres.id));
        let listed = listed.max_by_key(|(id, _)| id.model.is_some()).map(|(_, weight)| *weight);
        if !gres.id.is_gpu() {
            return listed.unwrap_or(0.0);
        }
        let is_model = |name: &Name| gres.id.model.iter().any(|it| it.eq_ignore_ascii_case(name));
        let by_model = policy.gpu_models.iter().find(|(name, _)| is_model(name));
        by_model.map(|(_, weight)| *weight).or(listed).or(policy.gpu).unwrap_or(0.0)
    }));
    weights
}

impl Billing {
    /// Licenses are billed in addition to a job's nodes, however those are combined.
    pub(crate) fn get_license_weight(&self, name: &Name) -> f64 {
        let weight = self.licenses.get(name).filter(|_| self.combine != BillingMode::Count);
        weight.copied().unwrap_or(0.0)
    }

    pub fn has_node_weights(&self) -> bool {
        self.cpu.or(self.memory_gb).or(self.gpu).is_some()
            || !self.gpu_models.is_empty()
            || !self.gres.is_empty()
    }
}
