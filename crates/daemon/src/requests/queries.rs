//! Listings of jobs, nodes and shares, limited to what the site lets the caller see.

use std::collections::BTreeMap;

use slotwise_api::{
    ClusterView, IdleNode, JobView, MaintenanceView, NodeView, PartitionView, PendingStatus,
    PriorityView, ShareView,
};
use slotwise_core::insight::IdleCause;
use slotwise_core::policy::{Maintenance, NodeList, Partition};
use slotwise_core::{JobRef, Name, NameInterner, NodeId, PendingReason, Scheduler, Share, Time};
use slotwise_engine::Capabilities;
use slotwise_render::{Describe, ReasonCode};
use slotwise_store::JobRecord;

use crate::config::Config;
use crate::jobs::{JobTable, Jobs, resolve_job_ref};
use crate::privacy;
use crate::requester::Requester;
use crate::selection::JobSelector;
use crate::view::{QueueStatus, ViewBuilder};

pub struct Queries<'a> {
    core: &'a Scheduler,
    table: &'a JobTable,
    config: &'a Config,
    capabilities: Capabilities,
    requester: Requester,
    /// Reported for a job that could start but for a store failure.
    storage_reason: Option<PendingReason>,
    /// Why no job can start on any node.
    launch_failure: Option<Name>,
    now: Time,
}

impl<'a> Queries<'a> {
    pub fn new(
        jobs: &'a mut Jobs,
        config: &'a Config,
        capabilities: Capabilities,
        requester: Requester,
        storage_reason: Option<PendingReason>,
    ) -> Self {
        let now = jobs.now();
        let (core, table) = (jobs.core(), jobs.table());
        // With several nodes, a refused start says nothing of the other nodes.
        let refusal = || jobs.get_current_refusal().filter(|_| capabilities.is_single_node);
        let launch_failure = match storage_reason.clone().or_else(refusal) {
            Some(PendingReason::StartRefused { cause }) => Some(cause),
            _ => None,
        };
        Queries {
            core,
            table,
            config,
            capabilities,
            requester,
            storage_reason,
            launch_failure,
            now,
        }
    }

    /// Returns the selected pending and running jobs. Restricts `selector` to what the caller
    /// may see.
    pub fn list_job_views(&mut self, selector: &mut JobSelector, details: bool) -> Vec<JobView> {
        self.requester.restrict_to_visible(selector);
        let (mut view_builder, mut codes) = (ViewBuilder::new(details), NameInterner::default());

        let visibility = self.requester.visibility();
        // A long queue consists mostly of jobs over an eligibility limit. Those under the same
        // limit have the same status, so reuse it.
        let mut previous: Option<(JobRef, QueueStatus)> = None;
        let view = |(record, job_ref): (&JobRecord, JobRef)| {
            let job = resolve_job_ref(record, job_ref);
            if let Some((first, status)) = &previous
                && record.run_state.external_status.is_none()
                && self.core.are_equivalent_backlog_jobs([*first, job])
            {
                return view_builder.build_view(record, job_ref, status.clone());
            }
            let is_unconfirmed = record.is_running() && !record.run_state.is_start_confirmed;
            if is_unconfirmed && !self.capabilities.accepts_submissions {
                return view_builder.build_view(record, job_ref, QueueStatus::starting());
            }
            let mut status =
                get_queue_status(self.core, record, job, self.storage_reason.as_ref(), &mut codes);
            let reason = status.pending.iter_mut().flat_map(|pending| &mut pending.reason);
            reason.for_each(|reason| privacy::redact_reason(reason, visibility));
            let reason = status.pending.as_ref().and_then(|pending| pending.reason.as_ref());
            previous = matches!(reason, Some(PendingReason::NotEligible { .. }))
                .then(|| (job, status.clone()));
            view_builder.build_view(record, job_ref, status)
        };
        selector.iter_selected(self.table).map(view).collect()
    }

    pub fn list_priorities(&mut self, mut selector: JobSelector) -> Vec<PriorityView> {
        self.requester.restrict_to_visible(&mut selector);
        let view = |(record, job): (&JobRecord, JobRef)| {
            let factors = self.core.get_priority(resolve_job_ref(record, job))?;
            let resolved = &record.metadata.resolved;
            Some(PriorityView {
                job,
                user: record.job.user.clone(),
                account: resolved.account.clone(),
                qos: resolved.qos.clone(),
                partitions: resolved.partitions.clone(),
                tier: factors.tier,
                eligible: factors.eligible,
                parts: factors
                    .parts
                    .iter()
                    .map(|(it, value)| (it.describe().into(), *value))
                    .collect(),
                total: factors.total(),
            })
        };
        let pending = selector.iter_selected(self.table).filter(|(it, _)| !it.is_running());
        pending.filter_map(view).collect()
    }

    pub fn get_cluster_view(&self) -> ClusterView {
        let (visibility, cluster, policy) =
            (self.requester.visibility(), self.core.cluster(), self.core.policy());
        let names = |list: Option<&NodeList>| {
            let ids =
                NodeList::resolve(list, cluster).into_iter().filter(|_| !visibility.private_nodes);
            ids.map(|id| cluster.node(id).name.clone()).collect()
        };
        let partition = |(name, rules): (Name, Partition)| {
            let nodes = names(rules.nodes.as_ref());
            let listed = rules.nodes.clone().filter(|_| !visibility.private_nodes);
            PartitionView { name, nodes, rules: Partition { nodes: listed, ..rules } }
        };
        let window = |(name, window): (&Name, &Maintenance)| MaintenanceView {
            name: name.clone(),
            nodes: window.nodes.as_ref().map(|list| names(Some(list))).unwrap_or_default(),
            start: window.start.0,
            end: window.end.0,
            is_reservation: window.reservation.as_ref().is_some_and(|it| !it.is_maintenance),
        };
        let is_shown = |(_, it): &(&Name, &Maintenance)| {
            it.end.0 > self.now && !visibility.private_reservations
        };
        ClusterView {
            name: self.config.inventory().cluster_name.clone(),
            nodes: if visibility.private_nodes { Vec::new() } else { self.list_node_views() },
            partitions: policy.resolve_partitions().into_iter().map(partition).collect(),
            maintenance: policy.maintenance.iter().filter(is_shown).map(window).collect(),
            interactive_pool: self.core.pool_state().filter(|_| !visibility.private_nodes),
            licenses: (self.core.list_licenses().into_iter())
                .filter(|it| {
                    self.capabilities.uses_policy_licenses
                        || self.config.inventory().config.licenses.contains_key(&it.name)
                })
                .collect(),
        }
    }

    fn list_node_views(&self) -> Vec<NodeView> {
        let cluster = self.core.cluster();
        let view = |id: NodeId| {
            let node = cluster.node(id).clone();
            let (withheld, unrecorded_runs) = self.config.get_withheld(&node.name);
            NodeView {
                state: self.core.node_state(id),
                note: self.config.get_unavailability(&node.name).map(|(_, note)| note.clone()),
                free: self.core.get_free_resources(id),
                withheld,
                unrecorded_runs,
                launch_failure: self.launch_failure.clone(),
                enforcement: self.config.inventory().enforcement.clone(),
                node,
                ..NodeView::default()
            }
        };
        let mut views: Vec<NodeView> = cluster.ids().map(view).collect();

        for record in self.table.iter().filter(|record| record.is_running()) {
            let is_visible = self.requester.can_see(record);
            for (node, amounts) in
                self.core.get_run(record.reference()).iter().flat_map(|run| &run.allocation)
            {
                views[node.index()].allocated += &cluster.node(*node).to_resources(amounts);
                views[node.index()].jobs.extend(is_visible.then(|| record.reference()));
            }
        }
        views
    }

    pub fn list_shares(&mut self) -> Vec<ShareView> {
        let is_private = self.requester.visibility().private_usage;
        let is_visible =
            |share: &Share| !is_private || share.user.as_ref() == Some(self.requester.name());
        let view = |share: Share| ShareView {
            account: share.account,
            user: share.user,
            depth: share.depth,
            shares: share.shares,
            share: share.normalized_shares,
            usage: share.usage,
            usage_share: share.effective_usage,
            level: Some(share.level_factor).filter(|level| *level < f64::MAX),
            factor: share.factor,
        };
        self.core.list_shares().into_iter().filter(is_visible).map(view).collect()
    }

    pub fn list_idle_nodes(&mut self) -> Vec<IdleNode> {
        let visibility = self.requester.visibility();
        if visibility.private_nodes {
            return Vec::new();
        }
        let mut nodes: BTreeMap<NodeId, Vec<_>> = BTreeMap::new();
        for (node, mut part) in self.core.explain_idle_resources() {
            part.reserved_for.iter_mut().for_each(|owner| privacy::redact_owner(owner, visibility));
            let could_be_used = part.cause == IdleCause::NoDemand
                || (part.cause == IdleCause::Reserved && part.reserved_for.is_none());
            if could_be_used && self.launch_failure.is_some() {
                part.cause = IdleCause::LaunchFailure;
            }
            nodes.entry(node).or_default().push(part);
        }
        let to_idle_node =
            |(id, parts)| IdleNode { node: self.core.cluster().node(id).name.clone(), parts };
        nodes.into_iter().map(to_idle_node).collect()
    }
}

/// `codes` interns the reason codes.
fn get_queue_status(
    core: &Scheduler,
    record: &JobRecord,
    job: JobRef,
    storage_reason: Option<&PendingReason>,
    codes: &mut NameInterner,
) -> QueueStatus {
    if record.is_running() {
        return QueueStatus::default();
    }
    let pending = match record.run_state.external_status.as_deref() {
        Some(external_status) => PendingStatus {
            code: external_status.code.clone(),
            reason: None,
            planned_start: external_status.expected_start,
            is_external: true,
        },
        None => {
            let reason = core.get_pending_reason(job).or_else(|| storage_reason.cloned());
            let code = codes.intern(
                reason.as_ref().map_or(PendingStatus::NO_REASON_CODE, PendingReason::reason_code),
            );
            PendingStatus {
                code,
                reason,
                planned_start: core.get_earliest_reserved_start(job),
                is_external: false,
            }
        }
    };
    let (tier, priority) = core.get_priority(job).map_or((0, 0.0), |it| (it.tier, it.total()));
    QueueStatus { pending: Some(pending), tier, priority }
}
