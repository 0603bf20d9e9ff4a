//! The record and state of every pending or running job.

mod arrays;
mod task;
mod task_map;

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(crate) use arrays::{ArrayOutcomes, ArrayState};
pub(crate) use task::{BlockReason, RunningJob, Task, TaskState};
use task_map::TaskMap;

use crate::admission::Admission;
use crate::queue::Eligibility;
use crate::{Job, JobId, JobRef, Time};

#[derive(Clone, Debug, Default)]
pub(crate) struct JobTable {
    /// Every job and every split array task. An array's own record has a key with no task index.
    tasks: TaskMap,
    arrays: FxHashMap<JobId, ArrayState>,
    /// The arrays that may be able to queue another task.
    arrays_to_refill: BTreeSet<JobId>,
    /// When to re-evaluate each job that is blocked until some time.
    timers: BTreeSet<(Time, JobRef)>,
}

impl JobTable {
    pub fn record_count(&self) -> usize {
        self.tasks.len()
    }

    /// Iterates in arbitrary order.
    pub fn iter(&self) -> impl Iterator<Item = (&JobRef, &Task)> {
        self.tasks.iter()
    }

    /// Returns the record that has exactly the key `id`.
    #[inline]
    pub fn get(&self, id: JobRef) -> Option<&Task> {
        self.tasks.get(&id)
    }

    /// Like [`JobTable::get`], except that an unsplit task shares the record of its array.
    pub fn get_record(&self, id: JobRef) -> Option<&Task> {
        let is_unsplit = |task| self.get_array(id.id).is_some_and(|it| it.unsplit.contains(task));
        self.get(id).or_else(|| self.get(id.id.into()).filter(|_| id.task.is_some_and(is_unsplit)))
    }

    pub fn get_running(&self, id: JobRef) -> Option<(&Task, &RunningJob)> {
        let task = self.get(id)?;
        if let TaskState::Running(running) = &task.state { Some((task, running)) } else { None }
    }

    pub fn get_running_mut(&mut self, id: JobRef) -> Option<(&Admission, &mut RunningJob)> {
        let Task { admission, state, .. } = self.tasks.get_mut(&id)?;
        if let TaskState::Running(running) = state { Some((admission, running)) } else { None }
    }

    pub fn is_running(&self, id: JobRef) -> bool {
        self.get_running(id).is_some()
    }

    /// `None` if job `id` is not queued.
    pub fn get_eligibility(&self, id: JobRef) -> Option<Eligibility> {
        if let TaskState::Queued(eligibility) = self.get(id)?.state {
            Some(eligibility)
        } else {
            None
        }
    }

    /// Returns the record and its previous eligibility, or `None` if job `id` is not queued.
    pub fn replace_eligibility(
        &mut self,
        id: JobRef,
        new: Eligibility,
    ) -> Option<(&Task, Eligibility)> {
        let task = self.tasks.get_mut(&id)?;
        let TaskState::Queued(eligibility) = &mut task.state else { return None };
        let previous = std::mem::replace(eligibility, new);
        Some((task, previous))
    }

    pub fn insert(&mut self, job: Arc<Job>, admission: Arc<Admission>) {
        self.tasks.insert(job.id.into(), Task { job, admission, state: TaskState::Unblocked });
    }

    /// The job must be `Unblocked`.
    pub fn remove(&mut self, id: JobRef) -> Option<Task> {
        self.tasks.remove(&id)
    }

    /// The job must not be queued, because the queue indexes it by both values.
    pub fn replace_record(&mut self, id: JobRef, job: Arc<Job>, admission: Arc<Admission>) {
        if let Some(task) = self.tasks.get_mut(&id) {
            (task.job, task.admission) = (job, admission);
        }
    }

    /// Returns the record with its new `state`, and the previous state.
    pub fn set_state(&mut self, id: JobRef, state: TaskState) -> Option<(&Task, TaskState)> {
        let task = self.tasks.get_mut(&id)?;
        let previous = std::mem::replace(&mut task.state, state);
        if let Some(index) = id.task
            && let Some(array) = self.arrays.get_mut(&id.id)
        {
            array.record_transition(index, &previous, &task.state);
            self.arrays_to_refill.insert(id.id);
        }
        if let Some(at) = previous.wakeup_time() {
            self.timers.remove(&(at, id));
        }
        self.timers.extend(task.state.wakeup_time().map(|at| (at, id)));
        Some((task, previous))
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn pop_due_timer(&mut self, now: Time) -> Option<JobRef> {
        self.next_timer().filter(|at| *at <= now)?;
        self.timers.pop_first().map(|(_, job)| job)
    }
}
