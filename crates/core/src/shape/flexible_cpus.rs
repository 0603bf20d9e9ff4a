//! The cores of a GPU job that requests none.
//!
//! The job is planned with its minimum, so that it never waits for cores that it did not request.
//! When it starts it gets up to its share of the node, and default memory to match.

use std::cmp::Ordering;

use super::Shape;
use super::matching::{compute_cpus_and_memory, compute_demand};
use crate::resources::{CPUS, MEMORY_MB};
use crate::{Cpus, NodeId, Request, ResourceVector};

impl Shape {
    /// Returns the minimum number of cores, if the scheduler may choose the number.
    fn get_flexible_min_cpus(&self) -> Option<u32> {
        let Cpus::Share { at_least } = self.request.cpus else { return None };
        let is_enabled = self.config.policy.flexible_defaults.cpus;
        (is_enabled && self.requests_gpus && !self.request.exclusive).then_some(at_least)
    }

    fn build_request_with_cpus(&self, cpus: u32) -> Request {
        Request { cpus: Cpus::Exactly(cpus), ..self.request.clone() }
    }

    /// Lowers the demand on each node type to the minimum.
    pub(super) fn reduce_to_min_cpus(&mut self) {
        let Some(min_cpus) = self.get_flexible_min_cpus() else { return };
        let request = self.build_request_with_cpus(min_cpus);
        for (node, demand) in self.config.iter_example_nodes().zip(&mut self.demand_by_node_type) {
            if demand.cpus() > 0
                && let Some(min) = compute_demand(node, &request, self.default_memory_per_cpu)
            {
                *demand = min;
            }
        }
        self.min_cpus = i64::from(min_cpus) * self.nodes as i64;
    }

    /// Raises the cores and memory of `allocated`, a minimal allocation on `node`. `get_free`
    /// returns what is free there for the whole run, `allocated` included.
    pub fn grow_allocation(
        &self,
        node: NodeId,
        allocated: &mut ResourceVector,
        get_free: impl FnOnce() -> ResourceVector,
    ) {
        let Some(min_cpus) = self.get_flexible_min_cpus() else { return };
        let (hardware, free) = (self.config.cluster.node(node), get_free());
        let get_memory_mb = |cpus: u32| {
            let request = self.build_request_with_cpus(cpus);
            compute_cpus_and_memory(hardware, &request, self.default_memory_per_cpu).1 as i64
        };
        let fits =
            |cpus: &u32| i64::from(*cpus) <= free[CPUS] && get_memory_mb(*cpus) <= free[MEMORY_MB];
        let share = self.get_max_demand(node).cpus() as u32;
        let available = (min_cpus..=share + 1).rev().find(fits).unwrap_or(min_cpus);
        let capacity = &self.config.get_node_type(node).capacity;
        let leaves_free_gpus = capacity.count_gpus(&free) > capacity.count_gpus(allocated);
        let cpus = choose_cpu_count(share, available, leaves_free_gpus).max(min_cpus);
        (allocated[CPUS], allocated[MEMORY_MB]) = (cpus.into(), get_memory_mb(cpus));
    }
}

fn choose_cpu_count(share: u32, available: u32, leaves_free_gpus: bool) -> u32 {
    match available.cmp(&share) {
        Ordering::Greater => share,
        // The next GPU job needs cores too.
        _ if leaves_free_gpus => available.div_ceil(2),
        // Default sizes alone must not keep out a job that needs one core.
        Ordering::Equal => share - 1,
        // Leaving a core every time would shrink GPU jobs for as long as CPU jobs are pending.
        Ordering::Less => available,
    }
}
