//! State transitions of pending jobs: from submission into the queue, and removal from the
//! scheduler.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Scheduler;
use crate::admission::Admission;
use crate::dependencies::FinalState;
use crate::jobs::{BlockReason, Task, TaskState};
use crate::queue::Eligibility;
use crate::{AdmissionError, Decision, Duration, Job, JobRef, Outcome, ResolvedJob, TaskSet};

impl Scheduler {
    pub(super) fn insert_job(
        &mut self,
        job: Arc<Job>,
        admission: Arc<Admission>,
        pending_tasks: Option<TaskSet>,
    ) {
        let id = job.id;
        let tasks = job.array.as_ref().map(|it| pending_tasks.unwrap_or_else(|| it.tasks.clone()));
        self.accounting.adjust_job_count(
            &admission.submit_quotas,
            tasks.as_ref().map_or(1, TaskSet::len) as i64,
        );
        if let Some(tasks) = tasks {
            self.jobs.insert_array(id, tasks, self.dependencies.take_array_outcomes(id));
        }
        self.dependencies.add_job(&job, &self.jobs);
        self.jobs.insert(job, admission);
        self.reevaluate_job(id.into());
    }

    /// Adds `delta` to the number of jobs that record `id` represents.
    pub(super) fn adjust_job_count(&mut self, id: JobRef, delta: i64) {
        if let Some(task) = self.jobs.get(id) {
            self.accounting.adjust_job_count(&task.admission.submit_quotas, delta);
        }
    }

    /// Re-evaluates what blocks job `id`, and queues it if nothing does.
    pub(super) fn reevaluate_job(&mut self, id: JobRef) {
        let Some(Task { job, admission, state }) = self.jobs.get(id) else { return };
        let previous_cause = match *state {
            TaskState::Running(_) => return,
            TaskState::Blocked(BlockReason::StartRejected { retry_at, .. })
                if retry_at > self.plan.now && job.hold.is_none() =>
            {
                return;
            }
            TaskState::Blocked(BlockReason::DependencyNeverSatisfied(cause)) => Some(cause),
            _ => None,
        };
        let block_reason = match self.dependency_evaluator().evaluate(job, id.task) {
            Some(BlockReason::DependencyNeverSatisfied(cause)) => {
                if previous_cause.is_none() {
                    self.decisions.push(Decision::DependencyNeverSatisfied { job: id, cause });
                    self.dependencies.notify_dependents(id, &self.jobs);
                }
                Some(BlockReason::DependencyNeverSatisfied(previous_cause.unwrap_or(cause)))
            }
            _ if job.hold.is_some() => job.hold.map(BlockReason::Held),
            _ if admission.error.is_some() => admission.error.clone().map(BlockReason::Invalid),
            Some(unmet) => Some(unmet),
            None if self.dependencies.needs_external_confirmation(job) => {
                Some(BlockReason::Unconfirmed)
            }
            None => job.begin.filter(|begin| *begin > self.plan.now).map(BlockReason::Begin),
        };
        match block_reason {
            Some(block_reason) => self.block_job(id, block_reason),
            None if matches!(state, TaskState::Queued(_)) => {}
            None if job.array.is_some() => self.unblock_in_array(id),
            None => self.enqueue(id),
        }
    }

    pub(super) fn block_job(&mut self, id: JobRef, reason: BlockReason) {
        self.set_state(id, TaskState::Blocked(reason));
    }

    pub(super) fn enqueue(&mut self, id: JobRef) {
        let Some(task) = self.jobs.get(id) else { return };
        let eligibility = self.queue.insert(id, &task.job, &task.admission, self.plan.now);
        self.set_state(id, TaskState::Queued(eligibility));
        self.schedule_overdue_check(eligibility);
    }

    /// Sets the state of job `id`. If it was queued, it loses its queue entry and its guarantee.
    pub(super) fn set_state(&mut self, id: JobRef, state: TaskState) -> Option<TaskState> {
        let (task, previous) = self.jobs.set_state(id, state)?;
        if let TaskState::Queued(eligibility) = previous {
            self.queue.remove(id, &task.job, &task.admission, eligibility);
            self.guarantees.remove(id);
        }
        Some(previous)
    }

    /// Replaces the eligibility of a queued job without consulting flood control.
    pub(super) fn set_eligibility(&mut self, id: JobRef, new: Eligibility) {
        if let Some((task, old)) = self.jobs.replace_eligibility(id, new) {
            self.queue.move_job(id, &task.job, &task.admission, old, new);
            self.schedule_overdue_check(new);
        }
    }

    fn schedule_overdue_check(&mut self, eligibility: Eligibility) {
        if eligibility.eligible {
            let threshold = self.config.policy.backfill.starvation_threshold;
            self.guarantees.schedule_overdue_check(eligibility.since + threshold);
        }
    }

    /// Propagates a change's effects to other jobs until a fixed point.
    pub(crate) fn propagate_changes(&mut self) {
        loop {
            if let Some(job) = self.queue.promote_next() {
                self.set_eligibility(job, Eligibility { since: self.plan.now, eligible: true });
            } else if let Some(job) = self.dependencies.pop_job_to_reevaluate() {
                self.reevaluate_job(job);
            } else if let Some(array) = self.jobs.pop_array_to_refill() {
                self.enqueue_next_task(array);
            } else {
                return;
            }
        }
    }

    pub(crate) fn fire_timers(&mut self) {
        while let Some(job) = self.jobs.pop_due_timer(self.plan.now) {
            self.reevaluate_job(job);
        }
    }

    /// Removes a pending job, or the pending tasks of an array.
    pub(super) fn remove_job(&mut self, id: JobRef, outcome: Outcome) {
        if self.jobs.get_array(id.id).is_some() {
            self.remove_from_array(id, outcome);
        } else if let Some(task) = self.remove_pending(id, 1) {
            self.dependencies.remove_job(&task.job, FinalState::Job(outcome), &self.jobs);
        }
    }

    /// Removes record `id`, which represents `job_count` jobs, unless it is running.
    pub(super) fn remove_pending(&mut self, id: JobRef, job_count: i64) -> Option<Task> {
        match self.jobs.get(id)?.state {
            TaskState::Running(_) => return None,
            _ => self.set_state(id, TaskState::Unblocked),
        };
        let task = self.jobs.remove(id)?;
        self.accounting.adjust_job_count(&task.admission.submit_quotas, -job_count);
        Some(task)
    }

    /// The job keeps its age, and also its guarantee if it requests no more than before.
    pub(super) fn update_pending(
        &mut self,
        id: JobRef,
        old: &Task,
        job: Arc<Job>,
    ) -> Result<ResolvedJob, AdmissionError> {
        if job.array.is_some() != old.job.array.is_some() {
            return Err(AdmissionError::ArraySize);
        }
        job.count_tasks()?;
        let admission = Arc::new(self.admitter.admit_unconditionally(&job, &mut self.accounting));
        // A job that already fails admission can still be held or renamed.
        if let Some(error) =
            admission.error.as_ref().filter(|_| admission.error != old.admission.error)
        {
            return Err((**error).clone());
        }
        self.dependency_evaluator().validate(&job, Some(&old.job))?;
        self.dependencies.update_job(&old.job, &job, id.task.is_none(), &self.jobs);
        self.jobs.split_task(id);
        let whole_array = self.jobs.get_array(id.id).filter(|_| id.task.is_none());
        let job_count = whole_array.map_or(1, |array| array.unsplit.len());
        let split_tasks: Vec<_> = whole_array
            .into_iter()
            .flat_map(|_| self.jobs.iter_pending_split_tasks(id.id))
            .collect();
        let mut snapshots: Vec<_> = split_tasks
            .iter()
            .chain([&id])
            .filter_map(|it| self.snapshot_pending_job(*it))
            .collect();
        let get_limit = |job: &Job| job.time_limit.unwrap_or(Duration::MAX);
        if job.request != old.job.request
            || get_limit(&job) > get_limit(&old.job)
            || job.nice > old.job.nice
        {
            snapshots.iter_mut().for_each(|snapshot| snapshot.guarantee = None);
        }
        self.replace_record(id, &job, &admission, job_count);
        split_tasks.into_iter().for_each(|task| self.replace_record(task, &job, &admission, 1));
        self.propagate_changes();
        self.restore_pending_jobs(snapshots);
        Ok(admission.resolve_job(&job, &self.config))
    }

    /// `job_count` is the number of pending jobs that the record represents.
    pub(super) fn replace_record(
        &mut self,
        id: JobRef,
        job: &Arc<Job>,
        admission: &Arc<Admission>,
        job_count: usize,
    ) {
        let Some(old) = self.jobs.get(id) else { return };
        if matches!(old.state, TaskState::Queued(_)) || old.job.dependency != job.dependency {
            self.set_state(id, TaskState::Unblocked);
        }
        self.adjust_job_count(id, -(job_count as i64));
        self.jobs.replace_record(id, job.clone(), admission.clone());
        self.adjust_job_count(id, job_count as i64);
        self.reevaluate_job(id);
        self.dependencies.notify_dependents(id, &self.jobs);
    }

    /// Restores to `jobs` the eligibility that other jobs took while they were out of the queue.
    pub(super) fn restore_eligibility(&mut self, jobs: &BTreeSet<JobRef>) {
        let is_in_backlog =
            |job: &&JobRef| self.jobs.get_eligibility(**job).is_some_and(|it| !it.eligible);
        let displaced: Vec<JobRef> = jobs.iter().filter(is_in_backlog).copied().collect();
        if displaced.is_empty() {
            return;
        }
        let now = self.plan.now;
        let eligible = self.queue.iter_classes().filter(|(group, _)| group.may_guarantee());
        let newest = eligible.flat_map(|(_, class)| class.jobs.range((now, JobRef::default())..));
        let newly_eligible: BTreeSet<JobRef> = newest
            .map(|(_, job)| *job)
            .filter(|job| !jobs.contains(job) && self.guarantees.get(*job).is_none())
            .collect();
        let moved = || displaced.iter().chain(&newly_eligible);
        moved().for_each(|job| _ = self.set_state(*job, TaskState::Unblocked));
        moved().for_each(|job| self.enqueue(*job));
        self.propagate_changes();
    }
}
