//! State transitions of array tasks.

use super::Scheduler;
use crate::dependencies::FinalState;
use crate::jobs::TaskState;
use crate::{JobId, JobRef, Outcome};

/// The number of tasks of one array that may be queued at once, unless flood control allows more.
const MIN_QUEUED_TASK_LIMIT: u32 = 32;

impl Scheduler {
    pub(super) fn add_pending_task(&mut self, id: JobId, task: u32) {
        if self.jobs.add_unsplit_task(id, task) {
            self.adjust_job_count(id.into(), 1);
        }
    }

    /// Marks the array or task `id` as blocked by nothing except possibly the throttle.
    pub(super) fn unblock_in_array(&mut self, id: JobRef) {
        self.set_state(id, TaskState::Unblocked);
        self.jobs.mark_ready(id);
    }

    /// Queues one more task of array `id`, if it may have one.
    pub(super) fn enqueue_next_task(&mut self, id: JobId) {
        let flood_control = &self.config.policy.flood_control;
        let max_eligible = if flood_control.enabled { flood_control.per_user } else { 0 };
        match self.jobs.find_next_task(id, max_eligible.max(MIN_QUEUED_TASK_LIMIT)) {
            Some(task) if self.jobs.get(task).is_some() => self.enqueue(task),
            Some(task) => {
                self.jobs.split_task(task);
                self.reevaluate_job(task);
            }
            None => {}
        }
    }

    /// Dequeues the tasks that exceed the throttle after an external start.
    pub(super) fn enforce_array_throttle(&mut self, id: JobId) {
        for task in self.jobs.list_tasks_over_throttle(id).unwrap_or_default() {
            self.unblock_in_array(task);
        }
    }

    /// Removes the pending task `id`, or all pending tasks of array `id`.
    pub(super) fn remove_from_array(&mut self, id: JobRef, outcome: Outcome) {
        self.jobs.split_task(id);
        let tasks = match id.task {
            Some(_) => vec![id],
            None => {
                let count = self.jobs.end_unsplit_tasks(id.id, outcome);
                self.adjust_job_count(id, -(count as i64));
                self.jobs.iter_pending_split_tasks(id.id).collect()
            }
        };
        for task in tasks {
            if self.remove_pending(task, 1).is_some() {
                self.jobs.end_split_task(task, outcome);
            }
        }
        self.dependencies.notify_dependents(id, &self.jobs);
        if let Some(outcomes) = self.jobs.remove_array_if_finished(id.id)
            && let Some(record) = self.remove_pending(id.id.into(), 0)
        {
            self.dependencies.remove_job(&record.job, FinalState::Array(outcomes), &self.jobs);
        }
    }
}
