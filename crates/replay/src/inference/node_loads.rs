//! The peak cores and memory of nodes that multi-node jobs share.
//!
//! Accounting has only a job's totals, which are divided evenly here, as in the replay. If that would
//! make a node larger than any of the job's nodes is known to be, the real division was probably
//! uneven, and the excess moves to those of them that have free capacity.

use std::rc::Rc;

use slotwise_core::Time;

/// Cores and megabytes.
pub(super) type Amounts = [u64; 2];

pub(super) struct NodeLoads(Vec<NodeLoad>);

struct NodeLoad {
    /// What the node is known to have had.
    known_size: Amounts,
    /// The largest known size among the nodes with which it shared a job.
    plausible_size: Amounts,
    peak: Amounts,
    shares: Vec<Share>,
}

/// What one job holds on one node.
struct Share {
    /// Identifies the job by its address.
    job_nodes: Rc<[usize]>,
    end: Time,
    amounts: Amounts,
}

impl NodeLoads {
    pub fn new(known_sizes: impl Iterator<Item = Amounts>) -> NodeLoads {
        let to_load = |size| NodeLoad {
            known_size: size,
            plausible_size: size,
            peak: size,
            shares: Vec::new(),
        };
        NodeLoads(known_sizes.map(to_load).collect())
    }

    pub fn get_peak(&self, node: usize) -> Amounts {
        self.0[node].peak
    }

    /// Adds a job that holds `amounts` on each node of `ends`, until the time beside it. Jobs must be
    /// added in order of `start`.
    pub fn add_job(&mut self, amounts: Amounts, start: Time, ends: &[(usize, Time)]) {
        let job_nodes: Rc<[usize]> = ends.iter().map(|(node, _)| *node).collect();
        let largest_size =
            job_nodes.iter().map(|node| self.0[*node].known_size).fold([0; 2], max_each);
        for &(node, end) in ends {
            let load = &mut self.0[node];
            load.plausible_size = max_each(load.plausible_size, largest_size);
            load.shares.retain(|share| share.end > start);
            load.shares.push(Share { job_nodes: job_nodes.clone(), end, amounts });
        }
        for &node in job_nodes.iter() {
            for resource in 0..amounts.len() {
                self.move_excess(node, resource, start);
                self.0[node].record_peak(resource, start);
            }
        }
    }

    fn move_excess(&mut self, node: usize, resource: usize, now: Time) {
        let mut excess =
            self.0[node].sum_shares(resource, now).saturating_sub(self.0[node].get_limit(resource));
        for index in 0..self.0[node].shares.len() {
            if excess == 0 {
                return;
            }
            let job_nodes = self.0[node].shares[index].job_nodes.clone();
            for &peer in job_nodes.iter().filter(|peer| **peer != node) {
                // A job has something on each of its nodes.
                let movable = self.0[node].shares[index].amounts[resource].saturating_sub(1);
                let moved = self.0[peer].accept(&job_nodes, resource, excess.min(movable), now);
                self.0[node].shares[index].amounts[resource] -= moved;
                excess -= moved;
            }
        }
    }
}

impl NodeLoad {
    fn sum_shares(&self, resource: usize, now: Time) -> u64 {
        self.shares.iter().filter(|share| share.end > now).map(|it| it.amounts[resource]).sum()
    }

    fn get_limit(&self, resource: usize) -> u64 {
        self.plausible_size[resource].max(self.peak[resource])
    }

    fn record_peak(&mut self, resource: usize, now: Time) {
        self.peak[resource] = self.peak[resource].max(self.sum_shares(resource, now));
    }

    /// Adds as much of `amount` as fits to the share of the job with `job_nodes`, and returns that.
    fn accept(&mut self, job_nodes: &Rc<[usize]>, resource: usize, amount: u64, now: Time) -> u64 {
        let amount =
            amount.min(self.get_limit(resource).saturating_sub(self.sum_shares(resource, now)));
        let is_of_job =
            |share: &&mut Share| share.end > now && Rc::ptr_eq(&share.job_nodes, job_nodes);
        let Some(share) = self.shares.iter_mut().find(is_of_job).filter(|_| amount > 0) else {
            return 0;
        };
        share.amounts[resource] += amount;
        self.record_peak(resource, now);
        amount
    }
}

fn max_each(one: Amounts, other: Amounts) -> Amounts {
    std::array::from_fn(|index| one[index].max(other[index]))
}
