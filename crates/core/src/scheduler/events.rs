//! The events that change a scheduler.

use std::sync::Arc;

use super::Scheduler;
use crate::admission::Admission;
use crate::dependencies::FinalState;
use crate::jobs::{ArrayOutcomes, BlockReason, TaskState};
use crate::predictor::JobFeatures;
use crate::{
    AdmissionError, Job, JobId, JobRef, Name, NodeId, NodeState, Outcome, PendingReason,
    ResolvedJob, Resources, Run, TaskSet, Time,
};

impl Scheduler {
    /// Adds `user` to the fair-share tree before their first job.
    pub fn declare_user(&mut self, user: &Name, account: Option<&Name>) {
        let job = Job { user: user.clone(), account: account.cloned(), ..Job::default() };
        self.admitter.admit_without_routes(&job, &mut self.accounting);
    }

    /// Returns what [`Scheduler::submit`] would return, without submitting `job`.
    pub fn validate_job(&mut self, job: &Job) -> Result<ResolvedJob, AdmissionError> {
        Ok(self.admit_new_job(&Arc::new(job.clone()))?.resolve_job(job, &self.config))
    }

    pub fn submit(&mut self, job: Arc<Job>, now: Time) -> Result<ResolvedJob, AdmissionError> {
        self.apply_event(now, |scheduler| {
            if scheduler.jobs.get(job.id.into()).is_some() {
                return Err(AdmissionError::Duplicate(job.id));
            }
            let admission = scheduler.admit_new_job(&job)?;
            let resolved = admission.resolve_job(&job, &scheduler.config);
            scheduler.insert_job(job, admission, None);
            Ok(resolved)
        })
    }

    /// Adds a job that was accepted earlier or externally, even if it would now fail admission.
    /// `pending_tasks` lists an array's pending tasks, which are merged with the known ones; `None`
    /// means all.
    pub fn restore_job(&mut self, job: Arc<Job>, pending_tasks: Option<TaskSet>, now: Time) {
        self.apply_event(now, |scheduler| {
            if scheduler.jobs.get(job.id.into()).is_none() {
                let admission =
                    scheduler.admitter.admit_unconditionally(&job, &mut scheduler.accounting);
                scheduler.insert_job(job, admission.into(), pending_tasks);
            } else if let Some(tasks) = pending_tasks {
                tasks.iter().for_each(|task| scheduler.add_pending_task(job.id, task));
            }
        });
    }

    /// Records a run that no cycle started: one adopted after a restart, or started by an external
    /// scheduler.
    pub fn adopt_running_job(&mut self, job: JobRef, run: Run, now: Time) {
        self.apply_event(now, |scheduler| {
            if let Some(task) = job.task {
                scheduler.add_pending_task(job.id, task);
            }
            scheduler.stop_running(job);
            scheduler.jobs.split_task(job);
            scheduler.start_running(job, run);
            scheduler.propagate_changes();
            scheduler.enforce_array_throttle(job.id);
        });
    }

    /// The engine rejected the start of `job`. It leaves the queue, blocking no other job, until
    /// `retry_at`.
    pub fn reject_start(&mut self, job: JobRef, reason: PendingReason, retry_at: Time, now: Time) {
        self.apply_event(now, |scheduler| {
            if scheduler.stop_running(job).is_some() {
                scheduler
                    .block_job(job, BlockReason::StartRejected { reason: reason.into(), retry_at });
                scheduler.readmit(job);
            }
        });
    }

    /// Records that a job or task has ended.
    pub fn finish(&mut self, job: JobRef, outcome: Outcome, now: Time) {
        self.apply_event(now, |scheduler| {
            if let Some(running) = scheduler.stop_running(job)
                && running.preemption_deadline.is_none()
                && let Some(task) = scheduler.jobs.get(job)
            {
                let user_id = task.admission.association.user_id;
                let features = JobFeatures::new(&task.job, task.admission.planned_duration());
                scheduler.accounting.predictor.record_run(
                    user_id,
                    features,
                    running.run.start,
                    scheduler.plan.now,
                );
            }
            scheduler.remove_job(job, outcome);
        });
    }

    /// Returns a running job to the pending state.
    pub fn requeue(&mut self, job: JobRef, now: Time) {
        self.apply_event(now, |scheduler| {
            if scheduler.stop_running(job).is_some() {
                scheduler.readmit(job);
            }
        });
    }

    /// Removes a pending job, a pending task, or all pending tasks of an array.
    pub fn cancel(&mut self, job: JobRef, now: Time) {
        self.apply_event(now, |scheduler| scheduler.remove_job(job, Outcome::Failed));
    }

    /// Replaces the record of a job, or of one task of an array.
    pub fn update(
        &mut self,
        job: Arc<Job>,
        task: Option<u32>,
        now: Time,
    ) -> Result<ResolvedJob, AdmissionError> {
        let id = JobRef { id: job.id, task };
        self.apply_event(now, |scheduler| {
            let old = scheduler.jobs.get_record(id).ok_or(AdmissionError::NoSuchJob(id))?.clone();
            match old.state {
                TaskState::Running(_) => scheduler.update_running(id, &old, job),
                _ => scheduler.update_pending(id, &old, job),
            }
        })
    }

    pub fn set_node_state(&mut self, node: NodeId, state: NodeState, now: Time) {
        self.apply_event(now, |scheduler| {
            scheduler.plan.set_state(node, state);
            scheduler.guarantees.record_release();
        });
    }

    /// Sets the nodes that must boot before they run a job, and are therefore used last. A
    /// [`Scheduler::reconfigure`] clears them.
    pub fn set_powered_down_nodes(&mut self, nodes: impl IntoIterator<Item = NodeId>, now: Time) {
        self.apply_event(now, |it| it.plan.set_powered_down(it.cluster().build_node_set(nodes)));
    }

    /// Sets the `usage` of `node` outside the scheduler, until the next call for that node.
    pub fn set_external_usage(&mut self, node: NodeId, usage: &Resources, now: Time) {
        self.apply_event(now, |scheduler| {
            scheduler
                .plan
                .set_external_usage(node, scheduler.config.cluster.node(node).to_vector(usage));
            scheduler.guarantees.record_release();
        });
    }

    /// Adds a job that ran externally to the fair-share usage and the run-time predictor. Call in
    /// order of `end`.
    pub fn record_external_run(&mut self, job: &Job, run: &Run, end: Time) {
        self.apply_event(self.plan.now, |Scheduler { admitter, accounting, config, .. }| {
            let admission = admitter.admit_without_routes(job, accounting);
            let association = &admission.association;
            let rate = config.compute_billing_rate(&job.request, &run.allocation)
                * association.rules.charge;
            accounting.fair_share.charge_past_run(association.member, rate, run.start, end);
            let features = JobFeatures::new(job, admission.planned_duration());
            accounting.predictor.record_run(association.user_id, features, run.start, end);
        });
    }

    /// Restores the outcome of a finished job. The scheduler drops jobs that finish with no
    /// dependents, so call this before submitting a job that depends on one.
    pub fn restore_outcome(&mut self, job: JobId, outcome: Outcome) {
        self.apply_event(self.plan.now, |Scheduler { dependencies, jobs, .. }| {
            dependencies.restore_final_state(job, FinalState::Job(outcome), jobs);
        });
    }

    /// Like [`Scheduler::restore_outcome`], for finished tasks of an array. Merges with the known
    /// outcomes.
    pub fn restore_task_outcomes(&mut self, array: JobId, succeeded: TaskSet, failed: TaskSet) {
        let add_outcomes = |outcomes: &mut ArrayOutcomes| {
            outcomes.record_all(succeeded, Outcome::Succeeded);
            outcomes.record_all(failed, Outcome::Failed);
        };
        self.apply_event(self.plan.now, |Scheduler { dependencies, jobs, .. }| {
            if let Some(outcomes) = jobs.get_outcomes_mut(array) {
                add_outcomes(outcomes);
                dependencies.notify_dependents(array.into(), jobs);
            } else {
                let mut outcomes = dependencies.take_array_outcomes(array);
                add_outcomes(&mut outcomes);
                dependencies.restore_final_state(array, FinalState::Array(outcomes), jobs);
            }
        });
    }

    /// For jobs that an external scheduler accepts: no job starts until an update removes its
    /// dependency. Dependencies are still used for pending reasons and forecasts.
    pub fn use_external_dependency_evaluation(&mut self) {
        self.dependencies.use_external_evaluation();
    }

    /// Undoes [`Scheduler::use_external_dependency_evaluation`], for simulation on a clone.
    pub fn use_internal_dependency_evaluation(&mut self) {
        self.apply_event(self.plan.now, |it| it.dependencies.use_internal_evaluation(&it.jobs));
    }

    /// Advances the clock to `now`, which may be long after the last event, before a query.
    pub fn advance_for_query(&mut self, now: Time) {
        if now > self.plan.now {
            self.apply_event(now, Scheduler::fire_timers);
        }
    }

    fn admit_new_job(&mut self, job: &Arc<Job>) -> Result<Arc<Admission>, AdmissionError> {
        let task_count = job.count_tasks()?;
        let admission = self.admitter.admit_cached(job, &mut self.accounting)?;
        admission.require_open_partition(&self.config)?;
        self.dependency_evaluator().validate(job, None)?;
        match self
            .accounting
            .limits
            .find_submit_violation(&admission.submit_quotas, task_count as u64)
        {
            Some(violation) => Err(AdmissionError::Limit(violation.into())),
            None => Ok(admission),
        }
    }
}
