//! Scheduler state, other than the jobs, that survives a restart or a policy change.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Scheduler;
use crate::access_class::AccessClass;
use crate::admission::Candidate;
use crate::fair_share::MemberSnapshot;
use crate::guarantees::{Guarantee, GuaranteeReason, ReservationDelay};
use crate::jobs::{BlockReason, Task, TaskState};
use crate::plan::Slot;
use crate::policy::ValidationError;
use crate::predictor::UserHistory;
use crate::queue::Eligibility;
use crate::{Cluster, JobRef, Name, NodeId, Policy, ResourceVector, Resources, Run, Time, Window};

/// Fair-share usage, run-time history, and the ages and guarantees of eligible jobs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulerSnapshot {
    #[serde(rename = "made")]
    created_at: Time,
    members: Vec<MemberSnapshot>,
    run_times: BTreeMap<Name, UserHistory>,
    #[serde(rename = "standings")]
    pending_jobs: Vec<PendingJobSnapshot>,
    /// The units of the interactive pool on each node. The guarantees were planned around them.
    #[serde(rename = "reserve")]
    pool_units: Vec<(Name, u32)>,
    /// The running jobs that are being preempted, with their deadlines.
    preempted: Vec<(JobRef, Time)>,
}

/// The eligible time and the guarantee of a pending job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct PendingJobSnapshot {
    job: JobRef,
    since: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "promise")]
    pub guarantee: Option<GuaranteeSnapshot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct GuaranteeSnapshot {
    start: Time,
    nodes: Vec<(Name, Resources)>,
    partition: Name,
    #[serde(rename = "right")]
    access_class: AccessClass,
    #[serde(rename = "grounds")]
    reason: GuaranteeReason,
    #[serde(rename = "moved")]
    last_delay: Option<ReservationDelay>,
}

impl Scheduler {
    pub fn create_snapshot(&self) -> SchedulerSnapshot {
        let eligible = self.queue.iter_classes().filter(|(group, _)| group.may_guarantee());
        let mut jobs: Vec<JobRef> =
            eligible.flat_map(|(_, class)| &class.jobs).map(|(_, job)| *job).collect();
        jobs.sort_unstable();
        jobs.dedup();
        SchedulerSnapshot {
            created_at: self.plan.now,
            members: self.accounting.fair_share.snapshot_members(),
            run_times: self.accounting.snapshot_run_times(),
            pending_jobs: jobs
                .into_iter()
                .filter_map(|job| self.snapshot_pending_job(job))
                .collect(),
            pool_units: (self.cluster().ids())
                .map(|node| {
                    (self.cluster().node(node).name.clone(), self.pool_layout.get_node_units(node))
                })
                .filter(|(_, units)| *units > 0)
                .collect(),
            preempted: (self.running.iter())
                .filter_map(|(_, job)| {
                    Some((job, self.jobs.get_running(job)?.1.preemption_deadline?))
                })
                .collect(),
        }
    }

    /// Call after restoring the jobs. Running jobs are charged for the time since `snapshot` was
    /// created.
    pub fn restore_snapshot(&mut self, snapshot: SchedulerSnapshot) {
        self.apply_event(snapshot.created_at, |scheduler| scheduler.apply_snapshot(snapshot));
    }

    fn apply_snapshot(&mut self, snapshot: SchedulerSnapshot) {
        self.accounting.fair_share.restore(
            &snapshot.members,
            snapshot.created_at,
            &self.config.policy,
        );
        for (task, running) in self.running.iter().filter_map(|(_, job)| self.jobs.get_running(job))
        {
            let (member, from) =
                (task.admission.association.member, running.run.start.max(snapshot.created_at));
            self.accounting.fair_share.charge_past_run(
                member,
                running.charge_rate,
                from,
                self.plan.now,
            );
        }
        self.accounting.restore_run_times(snapshot.run_times);
        for (name, units) in snapshot.pool_units {
            self.cluster()
                .find_node(&name)
                .into_iter()
                .for_each(|node| self.pool_layout.restore_node_units(node, units));
        }
        for (job, deadline) in snapshot.preempted {
            // The job may have been requeued and restarted since the snapshot.
            if self.get_run(job).is_some_and(|run| run.start <= snapshot.created_at) {
                self.preempt(job, deadline);
            }
        }
        self.restore_pending_jobs(snapshot.pending_jobs);
    }

    /// Applies a new `policy` or `cluster`. Nodes are matched by name. On an error nothing changes.
    pub fn reconfigure(
        &mut self,
        cluster: Cluster,
        policy: Policy,
        now: Time,
    ) -> Result<(), ValidationError> {
        self.apply_event(now, |_| ());
        let mut new = Scheduler::new(cluster, policy, self.plan.now)?;
        new.dependencies = self.dependencies.clone_for_reconfigure(&self.jobs);
        for node in self.cluster().ids() {
            let Some(new_node) = new.cluster().find_node(&self.cluster().node(node).name) else {
                continue;
            };
            new.set_node_state(new_node, self.node_state(node), now);

            if let Some(usage) = self.plan.get_external_usage(node) {
                new.set_external_usage(
                    new_node,
                    &self.cluster().node(node).to_resources(usage),
                    now,
                );
            }
        }
        let mut tasks: Vec<(&JobRef, &Task)> = self.jobs.iter().collect();
        tasks.sort_unstable_by_key(|(id, _)| **id);
        tasks.into_iter().for_each(|(id, task)| new.migrate_task(*id, task, self));
        new.propagate_changes();
        new.restore_snapshot(self.create_snapshot());
        new.accounting.peak_utilization = self.accounting.peak_utilization;
        new.decisions = std::mem::take(&mut self.decisions);
        *self = new;
        Ok(())
    }

    fn migrate_task(&mut self, id: JobRef, task: &Task, old: &Scheduler) {
        let mut admission = self.admitter.admit_unconditionally(&task.job, &mut self.accounting);
        if matches!(task.state, TaskState::Running(_)) {
            admission.time_limit = task.admission.time_limit;
        }
        match id.task {
            None => self.insert_job(
                task.job.clone(),
                admission.into(),
                old.jobs.get_array(id.id).map(|array| array.unsplit.clone()),
            ),
            Some(index) => {
                self.add_pending_task(id.id, index);
                self.jobs.split_task(id);
                self.replace_record(id, &task.job, &Arc::new(admission), 1);
            }
        }
        match &task.state {
            TaskState::Running(running) => {
                let nodes = old.cluster().to_named_allocation(&running.run.allocation);
                self.start_running(
                    id,
                    Run {
                        allocation: self.cluster().resolve_allocation(&nodes),
                        ..running.run.clone()
                    },
                );
            }
            TaskState::Blocked(
                block @ (BlockReason::StartRejected { .. }
                | BlockReason::DependencyNeverSatisfied(_)),
            ) => self.block_job(id, block.clone()),
            _ => {}
        }
    }

    pub(super) fn snapshot_pending_job(&self, job: JobRef) -> Option<PendingJobSnapshot> {
        let since =
            self.jobs.get_eligibility(job).filter(|eligibility| eligibility.eligible)?.since;
        let guarantee = self.guarantees.get(job).map(|guarantee| GuaranteeSnapshot {
            start: guarantee.slot.window.start,
            nodes: self.cluster().to_named_allocation(&guarantee.slot.allocation),
            partition: self.config.partitions[guarantee.candidate.route.partition].name.clone(),
            access_class: guarantee.candidate.route.access_class,
            reason: guarantee.reason,
            last_delay: guarantee.last_delay,
        });
        Some(PendingJobSnapshot { job, since, guarantee })
    }

    pub(super) fn restore_pending_jobs(&mut self, pending_jobs: Vec<PendingJobSnapshot>) {
        self.restore_eligibility(&pending_jobs.iter().map(|pending_job| pending_job.job).collect());
        for PendingJobSnapshot { job, since, guarantee } in pending_jobs {
            if self.jobs.get_eligibility(job).is_some_and(|eligibility| eligibility.eligible) {
                self.set_eligibility(job, Eligibility { since, eligible: true });
                let guarantee = guarantee.and_then(|record| self.rebuild_guarantee(job, record));
                guarantee.into_iter().for_each(|guarantee| self.guarantees.insert(guarantee));
            }
        }
    }

    fn rebuild_guarantee(&self, job: JobRef, record: GuaranteeSnapshot) -> Option<Guarantee> {
        let admission = self.jobs.get(job)?.admission.clone();
        let routes = admission.routes.iter().filter(|route| {
            route.access_class == record.access_class
                && self.config.partitions[route.partition].name == record.partition
        });
        let route = routes.min_by_key(|route| route.shape.nodes != record.nodes.len())?.clone();
        let mut allocation = self.cluster().resolve_allocation(&record.nodes);
        allocation.sort_by_key(|(node, _)| *node);
        let is_still_valid = |(node, amount): &(NodeId, ResourceVector)| {
            let demand = route.shape.demand(*node);
            route.shape.allows(*node)
                && demand.fits(amount)
                && demand.allocate_from(amount) == *amount
        };
        let has_node = |needed| allocation.iter().any(|(node, _)| node == needed);
        if allocation.len() != route.shape.nodes
            || !allocation.iter().all(is_still_valid)
            || !route.shape.required.iter().all(has_node)
        {
            // The next cycle selects other nodes.
            allocation.clear();
        }
        let slot = Slot {
            window: Window::from_duration(record.start, admission.min_duration()),
            allocation,
        };
        let candidate = Candidate { job, admission, route };
        Some(Guarantee {
            candidate,
            slot,
            reason: record.reason,
            last_delay: record.last_delay,
            compressed_at_generation: 0,
        })
    }
}
