//! The usage of one resource in one scope.

use std::collections::BTreeMap;

use super::RunUsage;
use crate::policy::LimitKind;
use crate::{LimitScope, LimitViolation, Name, NodeId, ResourceKind, Time};

/// Rates are integers in this fraction of a unit, so that removing a run leaves no rounding error.
const RATE_SCALE: i128 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct CounterKey {
    pub scope: LimitScope,
    /// The user or account, if `scope` is each user or account of a QOS.
    pub member: Option<Name>,
    pub kind: LimitKind,
    pub resource_kind: ResourceKind,
    /// The external scheduler's scopes may cover other jobs than the policy's of the same name.
    pub is_external: bool,
}

#[derive(Clone, Debug)]
enum Usage {
    Sum(u64),
    /// The number of jobs on each node.
    DistinctNodes(BTreeMap<NodeId, i64>),
    /// The sum over the runs of `rate`, and of `rate` times the due time.
    RunMinutes {
        rate: i128,
        weighted_due_time: i128,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Counter {
    key: CounterKey,
    usage: Usage,
}

impl Counter {
    pub fn new(key: CounterKey) -> Counter {
        let usage = if key.kind.counts_minutes() {
            Usage::RunMinutes { rate: 0, weighted_due_time: 0 }
        } else if key.is_external && key.resource_kind == ResourceKind::Nodes {
            Usage::DistinctNodes(BTreeMap::new())
        } else {
            Usage::Sum(0)
        };
        Counter { key, usage }
    }

    #[inline]
    pub fn check(
        &self,
        max: u64,
        reserved: u64,
        requested: u64,
        now: Time,
    ) -> Option<LimitViolation> {
        let used = match &self.usage {
            Usage::Sum(used) => *used,
            Usage::DistinctNodes(nodes) => nodes.len() as u64,
            Usage::RunMinutes { rate, weighted_due_time } => {
                let remaining = weighted_due_time.saturating_sub(rate.saturating_mul(now.0.into()));
                (remaining / (RATE_SCALE * 60)).clamp(0, u64::MAX.into()) as u64
            }
        };
        let total = used.saturating_add(reserved).saturating_add(requested);
        (requested > 0 && total > max).then(|| LimitViolation {
            scope: self.key.scope.clone(),
            limit_kind: self.key.kind,
            resource_kind: self.key.resource_kind.clone(),
            limit: max,
            used,
            reserved,
            requested,
        })
    }

    fn get_nodes(&self) -> Option<&BTreeMap<NodeId, i64>> {
        if let Usage::DistinctNodes(nodes) = &self.usage { Some(nodes) } else { None }
    }

    /// `None` unless this counts distinct nodes.
    pub fn count_nodes(&self) -> Option<u64> {
        self.get_nodes().map(|nodes| nodes.len() as u64)
    }

    pub fn iter_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.get_nodes().into_iter().flat_map(|nodes| nodes.keys().copied())
    }

    pub fn has_node(&self, node: NodeId) -> bool {
        self.get_nodes().is_some_and(|nodes| nodes.contains_key(&node))
    }

    pub fn adjust(&mut self, delta: i64) {
        if let Usage::Sum(used) = &mut self.usage {
            *used = used.saturating_add_signed(delta);
        }
    }

    pub fn count_run(&mut self, run: &RunUsage, usage_factor: f64, sign: i64) {
        let amount = (run.get_amount)(&self.key.resource_kind);
        match &mut self.usage {
            Usage::Sum(used) if sign > 0 => *used = used.saturating_add(amount),
            Usage::Sum(used) => *used = used.saturating_sub(amount),
            Usage::DistinctNodes(nodes) => {
                for (node, _) in run.allocation {
                    let job_count = nodes.entry(*node).or_default();
                    *job_count += sign;
                    if *job_count <= 0 {
                        nodes.remove(node);
                    }
                }
            }
            Usage::RunMinutes { rate, weighted_due_time } => {
                let run_rate = (amount as f64 * usage_factor * RATE_SCALE as f64) as i64;
                let delta = i128::from(run_rate) * i128::from(sign);
                *rate += delta;
                *weighted_due_time =
                    weighted_due_time.wrapping_add(delta.wrapping_mul(run.due_time.0.into()));
            }
        }
    }
}
