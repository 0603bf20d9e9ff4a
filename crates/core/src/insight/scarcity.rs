//! The resource that a pending job lacks, and who holds it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::cycle::DryRunView;
use crate::shape::Shape;
use crate::workspace::UsageByNode;
use crate::{NodeCounts, NodeId, ResourceHolder, ResourceKind, ScarceResource, Scheduler};

impl DryRunView<'_> {
    /// Returns the resource that most nodes in `counts` lack or, if none lacks any, the job's main
    /// resource.
    pub(super) fn find_scarce_resource<'s>(
        &mut self,
        shapes: impl Iterator<Item = &'s Shape>,
        counts: &NodeCounts,
    ) -> Option<ScarceResource> {
        let (plan, mut nodes) = (self.plan, BTreeMap::new());
        nodes.extend(shapes.flat_map(|shape| shape.allowed_nodes().map(move |it| (it, shape))));
        let shortages = counts.iter_shortages().filter(|(_, count)| *count > 0);
        let kind = match shortages.min_by_key(|(_, count)| Reverse(*count)) {
            Some((kind, _)) => kind,
            None if nodes.values().next()?.requests_gpus => ResourceKind::Gpus,
            None => ResourceKind::Cpus,
        };
        let get_amounts = |(node, shape): (&NodeId, &&Shape)| {
            let (demand, idle) = (shape.demand(*node), plan.get_idle(*node));
            let indexes = plan.cluster().node(*node).list_indexes(&kind);
            let usable = indexes.iter().filter(|index| demand.accepts(**index));
            let free: i64 = usable.map(|index| idle[*index].max(0)).sum();
            let requested = demand.get_max_amount(&indexes, &plan.get_capacity(*node).amounts);
            (if plan.is_up(*node) { free as u64 } else { 0 }, requested as u64)
        };
        let (free, requested) = nodes.iter().map(get_amounts).max_by_key(|(free, _)| *free)?;
        let holder = self.find_main_holder(nodes.into_keys(), &kind);
        Some(ScarceResource { kind, requested, free, holder })
    }

    fn find_main_holder(
        &mut self,
        nodes: impl Iterator<Item = NodeId>,
        kind: &ResourceKind,
    ) -> Option<ResourceHolder> {
        let scheduler = self.scheduler;
        let usage = self.result.usage.get_or_insert_with(|| scheduler.sum_usage_by_node());
        let mut amounts = FxHashMap::default();
        for (node, users) in nodes.filter_map(|node| Some((node, usage.get(&node)?))) {
            let indexes = scheduler.cluster().node(node).list_indexes(kind);
            for (user, held) in users {
                let amount: i64 = indexes.iter().map(|index| held[*index]).sum();
                *amounts.entry(user).or_insert(0) += amount as u64;
            }
        }
        let (user, amount) =
            amounts.into_iter().max_by_key(|(user, amount)| (*amount, Reverse(*user)))?;
        (amount > 0).then(|| ResourceHolder { user: user.clone(), amount })
    }
}

impl Scheduler {
    fn sum_usage_by_node(&self) -> UsageByNode {
        let mut usage = UsageByNode::default();
        let running = self.running.iter().filter_map(|(_, id)| self.jobs.get_running(id));
        for (task, running) in running {
            for (node, amounts) in &running.run.allocation {
                let users = usage.entry(*node).or_default();
                match users.iter_mut().find(|(user, _)| *user == task.job.user) {
                    Some((_, held)) => held.iter_mut().zip(&**amounts).for_each(|(a, b)| *a += b),
                    None => users.push((task.job.user.clone(), amounts.clone())),
                }
            }
        }
        usage
    }
}
